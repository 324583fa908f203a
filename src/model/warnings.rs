//! The ways in which the figures are incomplete, and what to do about each.
//!
//! What happens in ordinary running is no warning, even if it is counted: a ring or the blocker log that comes
//! round, an orphan that is reused, a rare query that is folded, the second around a reset, a lookup that is retried.

use std::ops::RangeInclusive;

use super::Text;
use super::names::named;
use crate::units::Timestamp;

/// One way in which the figures are incomplete.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Warning {
    /// Its name, such as `sessions_refused`. Later releases may add more.
    pub kind: Text,
    /// How often it has happened.
    pub count: u64,
    /// When it first did. Release 1.0 kept no times.
    pub first_at: Option<Timestamp>,
    /// When it last did. While it is ongoing, that is the moment of the reading.
    pub last_at: Option<Timestamp>,
    /// Whether it is known to be so still.
    pub ongoing: bool,
    /// What is missing, and what to do. It names no path.
    pub message: Text,
}

/// The figures that a warning can bear on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic {
    /// Sessions, and the statistics of their waits.
    Waits,
    /// The totals of each query.
    Queries,
    /// The load history.
    History,
    /// The blocker log.
    Blockers,
    /// The rings, and the executions in them.
    Traces,
}

impl Topic {
    /// Every value.
    pub const ALL: &'static [Self] =
        &[Self::Waits, Self::Queries, Self::History, Self::Blockers, Self::Traces];
}

/// In the order in which warnings are listed. A segment keeps a bit for each number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    NotCollecting,
    NoSpace,
    LockTimeouts,
    SessionsRefused,
    RingsRefused,
    NoWorker,
    WorkerStopped,
    NoRobustFutexes,
    ClockDistrusted,
    HistoryShortened,
    HistoryGaps,
    HistoryOverrun,
    HistoryNotSaved,
    BlockerLookupsFailing,
    QueryIdsOff,
    MaxQueriesCut,
    OverflowWaits,
    OverflowTotals,
    OverflowQueryWaits,
    NamesDropped,
    UnreadableSegments,
}

named!(Kind {
    NotCollecting => "not_collecting",
    NoSpace => "no_space",
    LockTimeouts => "lock_timeouts",
    SessionsRefused => "sessions_refused",
    RingsRefused => "rings_refused",
    NoWorker => "no_worker",
    WorkerStopped => "worker_stopped",
    NoRobustFutexes => "no_robust_futexes",
    ClockDistrusted => "clock_distrusted",
    HistoryShortened => "history_shortened",
    HistoryGaps => "history_gaps",
    HistoryOverrun => "history_overrun",
    HistoryNotSaved => "history_not_saved",
    BlockerLookupsFailing => "blocker_lookups_failing",
    QueryIdsOff => "query_ids_off",
    MaxQueriesCut => "max_queries_cut",
    OverflowWaits => "overflow_waits",
    OverflowTotals => "overflow_totals",
    OverflowQueryWaits => "overflow_query_waits",
    NamesDropped => "names_dropped",
    UnreadableSegments => "unreadable_segments",
});

impl Kind {
    /// The figures that it bears on, what is wrong with them, and what to do.
    const fn facts(self) -> (&'static [Topic], &'static str) {
        use Topic::*;
        match self {
            Self::NotCollecting => (Topic::ALL, "Mend that, and restart the server."),
            Self::NoSpace => (
                Topic::ALL,
                "The file system that holds the segment has been full, so sessions, rings and logs may have \
                 gone without memory. Free some space in waitscope.directory.",
            ),
            Self::LockTimeouts => (
                Topic::ALL,
                "The segment's lock was held for over a second, and meanwhile new sessions and queries were \
                 turned away. Look for a server process that is stopped or being debugged.",
            ),
            Self::SessionsRefused => (
                Topic::ALL,
                "Processes were refused a session, and the figures lack all that they did without one. Raise \
                 waitscope.max_memory and restart, unless no_space or lock_timeouts is the cause.",
            ),
            Self::RingsRefused => (
                &[Traces],
                "Sessions that asked to trace got no ring, and kept only statistics. Raise \
                 waitscope.max_memory or lower waitscope.ring_size and restart, or trace fewer sessions.",
            ),
            Self::NoWorker => (
                &[History, Blockers],
                "The background worker got no slot, so no history and no blockers are recorded. Raise \
                 max_worker_processes, and restart.",
            ),
            Self::WorkerStopped => (
                &[History, Blockers],
                "The background worker did not run for over 5 s, and recorded no history and no blockers \
                 meanwhile. See whether the process \"waitscope worker\" is stopped or starved, and look for \
                 its exit in the server's log.",
            ),
            Self::NoRobustFutexes => (
                Topic::ALL,
                "The kernel, an emulator or a seccomp filter denies the server set_robust_list, so a process \
                 that dies is shown as live, and its last wait goes on counting. Run the server where that \
                 call works, or restart it in full after each crash.",
            ),
            Self::ClockDistrusted => (
                Topic::ALL,
                "The kernel stopped using the processor's counter, with which waits are timed, so durations \
                 may be wrong. Restart the server, which then chooses another clock.",
            ),
            Self::HistoryShortened => {
                (&[History], "Raise waitscope.max_memory or lower waitscope.history, and restart.")
            }
            Self::HistoryGaps => (
                &[History],
                "The history leaves out times when the background worker was not running, as during a crash \
                 restart. Do not take a gap for a quiet server; the server's log may say what happened.",
            ),
            Self::HistoryOverrun => (
                &[History],
                "Statements came faster than the worker could take note of them, so in those seconds some of the \
                 load is under <other>. Its sums by event are whole. Raise waitscope.max_memory, up to 256MB, \
                 or find what held the worker up.",
            ),
            Self::HistoryNotSaved => (
                &[History, Blockers],
                "While the disk is full, read-only or slow, history waits in memory, and what that cannot hold \
                 becomes a gap. See that waitscope.history_directory is the server's own to write to, and that \
                 its file system has over 1 GB or 5% free; or set waitscope.retention = 0.",
            ),
            Self::BlockerLookupsFailing => (
                &[Blockers],
                "The lock manager was too busy to be read for over a second, so some lock waits lack their \
                 blockers. Look for LWLock:LockManager waits, or for a process that is stopped.",
            ),
            Self::QueryIdsOff => (
                &[Queries],
                "The server computes no query ids, so all statements share one row. Set compute_query_id = on, \
                 and reload.",
            ),
            Self::MaxQueriesCut => (
                &[Queries],
                "The rest are counted in <other>. Raise waitscope.max_memory or lower waitscope.max_queries, \
                 and restart.",
            ),
            Self::OverflowWaits => (
                &[Waits, History],
                "A session met more events than it can tell apart, and counts the rest as Overflow. \
                 Reconnect it, or trace it to see them by name.",
            ),
            Self::OverflowTotals => (
                &[Waits, History],
                "The cluster totals had no row for some events of sessions that ended, and count them as \
                 Overflow. Raise waitscope.max_memory, and restart.",
            ),
            Self::OverflowQueryWaits => (
                &[Queries],
                "A query met more events than it can tell apart, and counts some as Overflow. Trace its \
                 session to see them by name.",
            ),
            Self::NamesDropped => (
                Topic::ALL,
                "There was no room for some names, so events show as numbers or processes lack their type. \
                 Raise waitscope.max_memory, and restart.",
            ),
            Self::UnreadableSegments => (
                &[],
                "An earlier segment cannot be read, and keeps its memory. The server's log names the file at \
                 each start: read it with the release that made it, or remove it.",
            ),
        }
    }

    /// The warning that it has happened, at times that are not known. A `detail` is a sentence to begin with.
    pub fn warning(self, count: u64, detail: Option<String>) -> Warning {
        let message =
            detail.map_or(self.facts().1.into(), |detail| format!("{detail}. {}", self.facts().1).into());
        Warning { kind: self.name().into(), count, message, ..Warning::default() }
    }
}

impl Warning {
    /// Each kind that this release gives.
    pub fn kinds() -> impl Iterator<Item = &'static str> {
        Kind::ALL.iter().map(|kind| kind.name())
    }

    /// Whether it bears on a topic's figures for a period. One of an unknown kind or time bears on all.
    pub fn bears_on(&self, topic: Topic, period: &RangeInclusive<Timestamp>) -> bool {
        let kind = Kind::from_name(&self.kind);
        // A name that was dropped stays missing.
        let last_at = self.last_at.filter(|_| !self.ongoing && kind != Some(Kind::NamesDropped));
        kind.is_none_or(|kind| kind.facts().0.contains(&topic))
            && self.first_at.is_none_or(|first_at| first_at <= *period.end())
            && last_at.is_none_or(|last_at| *period.start() <= last_at)
    }

    /// It in a few words, for the `reason` of a segment's info, if it keeps something from being collected.
    pub(crate) fn reason(&self) -> Option<&'static str> {
        let kind = Kind::from_name(&self.kind).filter(|&kind| self.ongoing || kind != Kind::WorkerStopped)?;
        REASONS.iter().find(|(known, _)| *known == kind).map(|&(_, reason)| reason)
    }

    /// That the host gives a reason for not collecting. `None` if the reason only sums up another warning.
    pub(crate) fn not_collecting(reason: &str) -> Option<Self> {
        let detail = || Some(format!("Waits are not being collected: {reason}"));
        REASONS.iter().all(|(_, known)| *known != reason).then(|| Kind::NotCollecting.warning(1, detail()))
    }
}

const REASONS: [(Kind, &str); 6] = [
    (Kind::NoSpace, "the file system that holds the segment has been full"),
    (Kind::LockTimeouts, "a process was stopped while it held the segment's lock"),
    (Kind::SessionsRefused, "the segment has been at its memory limit"),
    (Kind::RingsRefused, "the segment has been at its memory limit"),
    (Kind::NoWorker, "the background worker got no slot; raise max_worker_processes"),
    (Kind::WorkerStopped, "the background worker is stopped or dead"),
];
