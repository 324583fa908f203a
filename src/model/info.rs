//! Facts about a segment as a whole.

use super::warnings::{Kind, Warning};
use super::{Text, named};
use crate::units::Timestamp;

/// Something that a segment counts: each kind of loss, and a few other events. No reset clears these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Counter {
    /// Processes that could not start collecting.
    SessionsRefused = 0,
    /// Times that a session got statistics but no ring.
    RingsRefused = 1,
    /// Orphans given up to make room.
    OrphansReused = 2,
    /// Times that the file system had no room for the segment to grow.
    NoSpace = 3,
    /// Times that the segment's lock was not to be had in time.
    LockTimeouts = 4,
    /// Waits counted in the overflow row because their session had seen too many events.
    OverflowWaits = 5,
    /// Rows of ended sessions that the cluster totals could keep only in their overflow row.
    OverflowTotals = 6,
    /// Waits that were closed by the next begin, for want of an end.
    UnendedWaits = 7,
    /// Times that a ring came round and began to overwrite its oldest records.
    RingWraps = 8,
    /// Queries folded into the "other" row, and executions that went straight there.
    QueriesFolded = 9,
    /// Names that there was no room for.
    NamesDropped = 10,
    /// Intervals that the history leaves out.
    HistoryGaps = 11,
    /// Blockers that were found but not kept, or were overwritten by newer ones.
    BlockersDropped = 12,
    /// Sessions that ended without saying so.
    SessionsDied = 13,
    /// Times that the host asked its lock manager for blockers.
    BlockerLookups = 14,
}

named!(Counter {
    SessionsRefused => "sessions_refused",
    RingsRefused => "rings_refused",
    OrphansReused => "orphans_reused",
    NoSpace => "no_space",
    LockTimeouts => "lock_timeouts",
    OverflowWaits => "overflow_waits",
    OverflowTotals => "overflow_totals",
    UnendedWaits => "unended_waits",
    RingWraps => "ring_wraps",
    QueriesFolded => "queries_folded",
    NamesDropped => "names_dropped",
    HistoryGaps => "history_gaps",
    BlockersDropped => "blockers_dropped",
    SessionsDied => "sessions_died",
    BlockerLookups => "blocker_lookups",
});

impl Counter {
    /// Whether it counts something that is missing from the record.
    pub const fn is_loss(self) -> bool {
        !matches!(self, Self::SessionsDied | Self::BlockerLookups)
    }
}

/// A segment, at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Info {
    /// Where the waits come from, in the host's words: `hooks`, `calls` or `none`.
    pub source: Option<Text>,
    /// Why the host is not collecting, or else the gravest warning that keeps something from being collected.
    pub reason: Option<Text>,
    /// `tsc`, `cntvct` or `monotonic`.
    pub clock: Text,
    /// The file's path.
    pub segment: Text,
    /// Random, and so different after each full restart of the host.
    pub segment_id: Text,
    /// The version of the file's format.
    pub format_version: u32,
    /// The host's version.
    pub server_version: Option<Text>,
    /// The directory that the host serves.
    pub data_directory: Option<Text>,
    /// Whether the host computes query ids, in its words: `on` or `off`.
    pub query_ids: Option<Text>,
    /// Whether the process that made the segment still runs.
    pub running: bool,
    /// When the segment was made.
    pub created_at: Timestamp,
    /// The moment that this describes: when it was read, or the last sign of life if nothing runs.
    pub at: Timestamp,
    /// When everything was last reset.
    pub reset_at: Option<Timestamp>,
    /// Crash restarts that the segment has lived through.
    pub crash_restarts: u64,
    /// Memory that the segment holds.
    pub memory_bytes: u64,
    /// The most it may hold.
    pub max_memory_bytes: u64,
    /// The size of each ring.
    pub ring_bytes: u64,
    /// Queries that can have a row of their own.
    pub max_queries: u64,
    /// Seconds of history that fit.
    pub history_seconds: u64,
    /// The value of each [`Counter`], at its number.
    pub counters: [u64; Counter::ALL.len()],
}

impl Info {
    /// The value of one counter.
    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters[counter as usize]
    }
}

/// A counter that [`Counter`], whose values are fixed, has no room for. The numbers follow its last; those
/// that are left out are free.
#[derive(Clone, Copy)]
pub(crate) enum LaterCounter {
    BlockerLookupsFailed = 15,
    OverflowQueryWaits = 16,
    OverflowPoints = 17,
    LockSleeps = 18,
    /// Those who were refused and are still without. This and the next fall as well as rise.
    WithoutSession = 20,
    WithoutRing = 21,
    /// The gaps in the history that are more than the second around a reset.
    HistoryLapses = 22,
    MonitorStalls = 23,
    /// Times that lookups of blockers kept failing.
    LookupOutages = 24,
    /// 1 while the kernel does not use the counter that the segment does.
    ClockDistrusted = 25,
    /// The earlier segments that are still kept because they cannot be read.
    UnreadableSegments = 26,
    /// Times that sessions wrote over reports that the monitor had yet to read.
    JournalOverruns = 27,
    /// Times that history could not be saved to disk.
    DiskOutages = 31,
}

/// All that a segment says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct FullInfo {
    /// Most of it.
    pub info: Info,
    /// Times that a lock could not be copied without queueing, and was left for the next try.
    pub blocker_lookups_failed: u64,
    /// Waits that a query's row, or the "other" row, had no room to keep by name.
    pub overflow_query_waits: u64,
    /// Points of history that had more events than they could keep by name.
    pub overflow_points: u64,
    /// Times that a process slept because another held the segment's lock.
    pub lock_sleeps: u64,
    /// The processors that the host could use when it started, within any limit of its container.
    pub cores: Option<u32>,
    /// The ways in which the figures are incomplete. In ordinary running there are none.
    pub warnings: Vec<Warning>,
}

/// With the warnings that its counters allow, which is all that a file saved by release 1.0 has.
impl From<Info> for FullInfo {
    fn from(info: Info) -> Self {
        // A reset leaves a gap too, and how many there were is not known.
        let gaps = info.reset_at.map_or(info.counter(Counter::HistoryGaps), |_| 0);
        let counts = [
            (Kind::NoSpace, info.counter(Counter::NoSpace)),
            (Kind::LockTimeouts, info.counter(Counter::LockTimeouts)),
            (Kind::SessionsRefused, info.counter(Counter::SessionsRefused)),
            (Kind::RingsRefused, info.counter(Counter::RingsRefused)),
            (Kind::HistoryGaps, gaps),
            (Kind::QueryIdsOff, (info.query_ids.as_deref() == Some("off")).into()),
            (Kind::OverflowWaits, info.counter(Counter::OverflowWaits)),
            (Kind::OverflowTotals, info.counter(Counter::OverflowTotals)),
            (Kind::NamesDropped, info.counter(Counter::NamesDropped)),
        ];
        let counted = counts
            .into_iter()
            .filter(|&(_, count)| count != 0)
            .map(|(kind, count)| kind.warning(count, None));
        let warnings =
            info.reason.as_deref().and_then(Warning::not_collecting).into_iter().chain(counted).collect();
        Self { info, warnings, ..Self::default() }
    }
}
