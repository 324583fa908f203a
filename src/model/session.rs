//! Sessions and their statistics.

use super::{Activity, EventName, Execution, Info, Text, named};
use crate::histogram::Distribution;
use crate::units::{Nanos, SessionId, Timestamp};

/// How much a session collects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nothing more; what it has stays readable.
    #[default]
    Off = 0,
    /// Statistics.
    Stats = 1,
    /// Statistics, and each wait in a ring.
    Trace = 2,
}
named!(Level { Off => "off", Stats => "stats", Trace => "trace" });

/// Whether a session's process still runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionState {
    /// It runs.
    #[default]
    Live = 0,
    /// It said that it was leaving.
    Exited = 1,
    /// It ended without saying so.
    Died = 2,
}
named!(SessionState { Live => "live", Exited => "exited", Died => "died" });

/// The finished waits for one event. An event that is idle at times and not at others, as `ClientRead` is,
/// has one of these for each.
#[derive(Clone, Debug, PartialEq)]
pub struct EventStats {
    /// What was waited for.
    pub event: EventName,
    /// Whether these were idle or main-loop waits, which are not load.
    pub idle: bool,
    /// How long they took.
    pub stats: Distribution,
}

/// How much of the idle waits for one event was inside a transaction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IdleInTransaction {
    /// Whose waits they are.
    pub of: IdleWaits,
    /// How many.
    pub calls: u64,
    /// How long.
    pub total: Nanos,
}

/// Names the idle waits for one event of a session or, with no session, of the totals of a type.
pub type IdleWaits = (Option<SessionId>, Text, EventName);

impl From<IdleWaits> for IdleInTransaction {
    fn from(of: IdleWaits) -> Self {
        Self { of, calls: 0, total: Nanos(0) }
    }
}

impl IdleInTransaction {
    pub(crate) fn find<'a>(sorted: &'a [Self], of: &IdleWaits) -> Option<&'a Self> {
        sorted.binary_search_by(|it| it.of.cmp(of)).ok().map(|at| &sorted[at])
    }
}

/// A wait that has not finished, and so is in no statistics yet.
#[derive(Clone, Debug, PartialEq)]
pub struct CurrentWait {
    /// What is waited for.
    pub event: EventName,
    /// What the wait belongs to.
    pub activity: Activity,
    /// Its age. For a session that died, its age at the last sign of life.
    pub age: Nanos,
    /// For a lock, which one and in what mode.
    pub detail: Option<Text>,
}

/// One process that collects, or did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Session {
    /// Never used twice in a segment.
    pub id: SessionId,
    /// In the process's own PID namespace.
    pub pid: u32,
    /// The host's number for the process.
    pub procnumber: Option<u32>,
    /// For a parallel worker, its leader.
    pub leader_pid: Option<u32>,
    /// The leader's session, if it collects.
    pub leader_session_id: Option<SessionId>,
    /// What kind of process it is.
    pub backend_type: Text,
    /// Its database.
    pub dbid: Option<u32>,
    /// That database's name.
    pub datname: Option<Text>,
    /// Its role.
    pub userid: Option<u32>,
    /// That role's name.
    pub usename: Option<Text>,
    /// What its client calls itself.
    pub application_name: Option<Text>,
    /// What it collects. A session that asked to trace and got no ring shows [`Level::Stats`].
    pub capture: Level,
    /// Whether it still runs.
    pub state: SessionState,
    /// When the process started.
    pub started_at: Timestamp,
    /// When it exited. For a session that died, the last sign of life.
    pub ended_at: Option<Timestamp>,
    /// The wait in progress, or the one that it died in.
    pub wait: Option<CurrentWait>,
    /// The execution in progress, or the one that it died in.
    pub execution: Option<Execution>,
    /// Whether it has a ring to read.
    pub has_ring: bool,
    /// How often its statistics were reset, alone or with all others.
    pub resets: u64,
    /// Time that it collected and was in no wait. No reset clears this. A busy session is not read in one
    /// instant, so a later reading can be lower by as long as the reading took.
    pub cpu: Nanos,
    /// Its finished waits since the last reset, sorted by name.
    pub waits: Vec<EventStats>,
    /// Of the waits in its overflow row, how many were of class 1, PostgreSQL's lightweight locks.
    pub lwlock_overflow_waits: u64,
}

/// The finished waits of all sessions of one type, past and present.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// The type.
    pub backend_type: Text,
    /// The sum of [`Session::cpu`]. Only differences between two readings mean anything.
    pub cpu: Nanos,
    /// Sorted by name. These never fall, unless [`Info::reset_at`] or [`Info::segment_id`] changes.
    pub waits: Vec<EventStats>,
}

/// The sessions and totals of a segment, read together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// The segment.
    pub info: Info,
    /// Live sessions and orphans, oldest first.
    pub sessions: Vec<Session>,
    /// Sorted by backend type.
    pub totals: Vec<Totals>,
}
