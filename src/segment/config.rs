//! What a host asks for, and the table sizes that follow from it.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::store::{MAX_SEGMENT_BYTES, is_tmpfs};
use crate::format::ring::Place;
use crate::format::tables::Table;
use crate::{Error, Result};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// How to make a segment.
#[derive(Clone, Debug)]
pub struct Config {
    /// A directory on tmpfs.
    pub directory: PathBuf,
    /// The directory that the host serves, if the segment is to be found through it.
    pub data_directory: Option<PathBuf>,
    pub group_readable: bool,
    pub monotonic_clock: bool,
    /// `None` is 256 MiB, or a quarter of the directory's free space if that is less.
    pub max_bytes: Option<u64>,
    pub ring_bytes: u64,
    /// Live sessions and orphans together.
    pub max_sessions: u64,
    pub max_queries: u64,
    pub history_seconds: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            directory: "/dev/shm".into(),
            data_directory: None,
            group_readable: false,
            monotonic_clock: false,
            max_bytes: None,
            ring_bytes: MIB,
            max_sessions: 4096,
            max_queries: 5000,
            history_seconds: 3600,
        }
    }
}

/// The size of one table.
#[derive(Clone, Copy, Debug)]
pub struct TablePlan {
    pub stride: u64,
    pub capacity: u64,
}

pub struct Plan {
    pub max_bytes: u64,
    pub reserved_bytes: u64,
    /// In the order of [`Table::ALL`].
    pub tables: Vec<TablePlan>,
}

impl Config {
    pub(super) fn plan(&self) -> Result<Plan> {
        if !(8 * KIB..=32 * MIB).contains(&self.ring_bytes) {
            return Err(Error::InvalidArgument("the ring size must be from 8 kB to 32 MB"));
        }
        if self.max_bytes.is_some_and(|bytes| !(MIB..=MAX_SEGMENT_BYTES).contains(&bytes)) {
            return Err(Error::InvalidArgument("the memory limit must be from 1 MB to 64 GB"));
        }
        let free = free_bytes(&self.directory)?;
        let max_bytes = self.max_bytes.unwrap_or((free / 4).clamp(MIB, 256 * MIB));

        let size = |table: Table| table.row_layout().size() as u64;
        let ring_stride = self.ring_bytes - self.ring_bytes % size_of::<Place>() as u64;
        // No table that fills by itself may crowd out the sessions.
        let within_an_eighth = |rows: u64, row_bytes: u64| rows.min(max_bytes / 8 / row_bytes);
        let slots = self.max_sessions.min(max_bytes / size(Table::Bodies));
        let query_bytes = size(Table::QueryHeads) + size(Table::QueryTotals) + size(Table::QueryTexts);
        let queries = within_an_eighth(self.max_queries, query_bytes) + super::queries::FIRST_ROW as u64;
        let capacity = |table| match table {
            Table::Slots | Table::Bodies => slots,
            Table::RingOwners | Table::Rings => {
                slots.min(max_bytes / 4 * 3 / ring_stride.next_multiple_of(4096))
            }
            Table::NameKeys | Table::NameTexts => 8192,
            Table::TotalKeys | Table::TotalRows => 4096,
            Table::QueryHeads | Table::QueryTotals | Table::QueryTexts => queries,
            Table::QueryIndex => (queries * 3 / 2).next_power_of_two(),
            Table::FoldedQueries => 1,
            Table::Anchors => 4096,
            Table::History => within_an_eighth(self.history_seconds, size(table)),
            Table::Blockers | Table::BlockerDetails => {
                within_an_eighth(2048, size(Table::Blockers) + size(Table::BlockerDetails))
            }
        };
        let stride = |table| if table == Table::Rings { ring_stride } else { size(table) };
        let shared = Table::ALL.iter().filter(|table| !table.is_per_session());
        let shared_bytes: u64 = shared.map(|&table| stride(table) * capacity(table)).sum();
        Ok(Plan {
            max_bytes,
            reserved_bytes: shared_bytes.min(max_bytes / 8),
            tables: Table::ALL
                .iter()
                .map(|&t| TablePlan { stride: stride(t), capacity: capacity(t) })
                .collect(),
        })
    }
}

impl Table {
    pub(super) fn is_per_session(self) -> bool {
        matches!(self, Self::Slots | Self::Bodies | Self::RingOwners | Self::Rings)
    }
}

/// The free space in `directory`, which must be on tmpfs.
fn free_bytes(directory: &Path) -> Result<u64> {
    let failure = Error::io("use the directory", directory);
    let name = CString::new(directory.as_os_str().as_bytes())
        .map_err(|_| Error::InvalidArgument("the directory's name holds a zero byte"))?;
    let mut facts = MaybeUninit::uninit();
    // SAFETY: the name is a C string, and the call fills `facts` when it returns 0.
    let facts = match unsafe { libc::statfs(name.as_ptr(), facts.as_mut_ptr()) } {
        // SAFETY: as above.
        0 => unsafe { facts.assume_init() },
        _ => return Err(failure(std::io::Error::last_os_error())),
    };
    if !is_tmpfs(&facts) {
        return Err(failure(std::io::Error::other(
            "it is not on tmpfs, and writing back to a disk would stall the waits that are timed",
        )));
    }
    // A tmpfs with no size limit reports no blocks at all.
    Ok(if facts.f_blocks == 0 { u64::MAX } else { facts.f_bavail.saturating_mul(facts.f_bsize as u64) })
}
