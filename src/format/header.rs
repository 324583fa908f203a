//! The first page of a segment, from which all else is found. `docs/format.md` has the offsets.

use super::mutex::RobustMutex;
use super::plain::plain_struct;
use super::published::Published;
use super::stats::FullReset;
use crate::clock::Scale;
use crate::sync::{Word, sized};
use crate::units::{Ticks, Timestamp};

pub const MAGIC: u64 = u64::from_le_bytes(*b"waitscop");

/// Changes only when older readers would misread. New tables, longer rows and new kinds of record and name
/// need no new version.
pub const FORMAT_VERSION: u32 = 2;

plain_struct! {
    /// Tells a file from any other on this machine, and from a later one that has its inode number.
    #[derive(Default)]
    FileId / SharedFileId { device: u64, inode: u64, born_at: Timestamp }
}

plain_struct! {
    /// What is fixed when the segment is made.
    #[derive(Default)]
    Creation / SharedCreation {
        segment_id: u64,
        created_at: Timestamp,
        /// The segment's clock and `CLOCK_MONOTONIC` at that moment.
        created_ticks: Ticks,
        created_monotonic: Ticks,
        /// 1 for the processor's counter, 0 for `CLOCK_MONOTONIC`.
        clock_is_counter: u64,
        clock_scale: Scale,
        max_bytes: u64,
        /// The budgets of the shared tables. Only other tools read it.
        reserved_bytes: u64,
        /// The segment's own file. In a copy, nothing is alive.
        file: FileId,
        /// The data directory that it belongs to, or zeros.
        data_directory: FileId,
    }
}

plain_struct! {
    /// What the host asked for and found when it made the segment. Release 1.0 left it all 0.
    #[derive(Default)]
    Setup / SharedSetup {
        history_seconds: u64,
        max_queries: u64,
        lacks_robust_futexes: u64,
        knows_monotonic_offset: u64,
        /// The nanoseconds, signed, by which its `CLOCK_MONOTONIC` is ahead of the machine's.
        monotonic_offset: u64,
    }
}

plain_struct! {
    /// Where a table's rows are. A table that the file lacks has a capacity of 0.
    #[derive(Default)]
    Geometry / SharedGeometry {
        /// Bytes from one row to the next.
        stride: u64,
        /// A chunk has two to this power rows.
        chunk_shift: u64,
        capacity: u64,
        /// The offset of an array with each chunk's offset, or 0 while the chunk is not committed.
        directory: u64,
    }
}

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct TableEntry {
    pub geometry: SharedGeometry,
    /// Rows in use; for a circular log, rows ever written.
    pub length: Word,
}

/// What the lock's holder alone changes.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Guarded {
    /// Counts the times that the lock was taken.
    pub turn: Word,
    /// The turn during which somebody last gave up waiting for it. Anyone may write this one.
    pub stalled_turn: Word,
    /// Bytes of the file that are handed out.
    pub top: Word,
    /// The directory word and the offset of the chunk that is being handed out.
    pub grant: [Word; 2],
    pub last_session: Word,
    /// How many sessions have been folded into the totals.
    pub folds: Word,
    pub last_query_serial: Word,
    /// Where to look for a free query row.
    pub next_query_row: Word,
}

/// How far the history has been saved to disk. Only the thread that saves it writes here.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Saving {
    /// The first positions in the history's log and in the blocker log that are not saved for good.
    pub blocks: Word,
    pub blockers: Word,
    /// Since when the thread has been waiting for the disk, in ticks, or 0.
    pub busy_since: Word,
    /// Why the last attempt failed, as an `errno`, or 0.
    pub failure: Word,
}

/// Gives a field cache lines of its own: x86-64 fetches them in pairs, and some of aarch64's are this long.
#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Apart<T>(pub T);

#[repr(C, align(4096))]
#[cfg_attr(loom, derive(Default))]
pub struct Header {
    pub magic: Word,
    /// Stored last, when the rest is ready.
    pub version: Word,
    pub creation: SharedCreation,
    /// Counts from 1, and again after each crash restart of the host.
    pub epoch: Word,
    /// Not 0 once the host has served a client.
    pub served: Word,
    pub full_reset: Published<FullReset>,
    pub tables: Apart<[TableEntry; 32]>,
    /// Held for life by the process that made the segment.
    pub host: Apart<RobustMutex>,
    /// Held for life by the monitor.
    pub monitor: RobustMutex,
    /// When the monitor last saw alive every session that is not marked dead, in ticks.
    pub heartbeat: Word,
    pub lock: Apart<RobustMutex>,
    pub guarded: Apart<Guarded>,
    pub counters: Apart<[Word; 32]>,
    /// When each counter first and last changed, in ticks, or zeros.
    pub counted_at: [[Word; 2]; sized(32, 0)],
    pub setup: SharedSetup,
    /// When the monitor last ran, in ticks.
    pub ticked_at: Word,
    /// A bit for each kind of warning that the host has logged.
    pub logged_warnings: Word,
    /// The processors that the host could use when it started, or 0.
    pub cores: Word,
    pub saving: Apart<Saving>,
}

const _: () = assert!(cfg!(loom) || size_of::<Header>() == 4096);
