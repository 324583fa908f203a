//! What history is made of: intervals of cells, and the names that the cells point to.

use crate::histogram::Distribution;
use crate::load::QueryKey;
use crate::model::{EventName, Object, Outcome, Query, RelationName, Text};
use crate::scheduler::KernelTime;
use crate::units::{Nanos, SessionId, Timestamp};

/// In nanoseconds.
pub(crate) const SECOND: i64 = 1_000_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// Who did some work, as they were at the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Origin {
    /// The type of process.
    pub backend_type: Option<Text>,
    /// The database.
    pub dbid: Option<u32>,
    /// Its name.
    pub datname: Option<Text>,
    /// The role that ran the statement, or outside one the session's.
    pub userid: Option<u32>,
    /// Its name.
    pub usename: Option<Text>,
    /// What the client called itself.
    pub application_name: Option<Text>,
    /// The client's address, or `local` for a socket.
    pub client_addr: Option<Text>,
    /// Whether it stands for many small applications, whose names were not kept.
    pub lost_application: bool,
    /// The same for clients and their addresses.
    pub lost_client: bool,
}

impl Origin {
    /// The application as a row shows it.
    pub(crate) fn shown_application(&self) -> Option<Text> {
        if self.lost_application { Some(Query::OTHER.into()) } else { self.application_name.clone() }
    }

    /// The client as a row shows it.
    pub(crate) fn shown_client(&self) -> Option<Text> {
        if self.lost_client { Some(Query::OTHER.into()) } else { self.client_addr.clone() }
    }
}

/// Which query some work was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Work {
    /// None: it was done outside statements.
    Background,
    Query(QueryKey),
    /// That of an execution which had yet to be named. A later [`Batch::late_names`] may say which.
    Unnamed(ExecutionName),
}

/// One execution, told from all others of its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExecutionName {
    pub started_at: Timestamp,
    pub pid: u32,
}

/// A place in one of the lists of [`Names`], or [`OTHER`].
pub type Place = u32;

/// Stands for what was too small to keep, or could not be told.
pub const OTHER: Place = Place::MAX;

pub type NamedObject = (Object, Option<RelationName>);

/// What the cells of one batch point to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub events: Vec<EventName>,
    /// Each with its text, where that is known and wanted.
    pub queries: Vec<(Work, Option<Text>)>,
    pub origins: Vec<Origin>,
    /// Each with its process id.
    pub sessions: Vec<(SessionId, u32)>,
    /// The segment's log has them without their names, which come later.
    pub objects: Vec<NamedObject>,
}

/// The active time and the calls of one interval for one event, query, origin and session.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell {
    pub event: Place,
    pub query: Place,
    pub origin: Place,
    pub session: Place,
    /// The waits that finished. For `CPU*`, the executions that did.
    pub calls: u64,
    /// For `CPU*`, how many of those failed.
    pub errors: u64,
    pub time: Nanos,
    /// For `CPU*`, the scheduler's figures of all that query's work.
    pub kernel: KernelTime,
}

impl Cell {
    pub fn add_figures(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.errors = self.errors.saturating_add(other.errors);
        self.time += other.time;
        self.kernel += other.kernel;
    }
}

/// The waits for one event that were for one object. Their time is in the cells too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ObjectCell {
    pub event: Place,
    pub query: Place,
    pub origin: Place,
    pub object: Place,
    pub calls: u64,
    pub time: Nanos,
}

/// One execution, in the interval in which it ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Slow {
    pub query: Place,
    pub origin: Place,
    pub session: Place,
    pub execution: u64,
    pub started_at: Timestamp,
    pub elapsed: Nanos,
    pub outcome: Outcome,
    pub kernel: KernelTime,
    /// How many quicker ones of its query there was no room for.
    pub more: u64,
    /// If it had no query id.
    pub statement: Option<Text>,
    /// All its waits, with [`OTHER`] for an object; and some of those once more, by object.
    pub parts: Vec<SlowPart>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowPart {
    pub event: Place,
    pub object: Place,
    pub calls: u64,
    pub time: Nanos,
}

/// The waits for one event that the processes of one type finished in an interval.
#[derive(Clone, Debug, PartialEq)]
pub struct EventLatency {
    pub event: Place,
    /// An origin that has nothing but its type.
    pub origin: Place,
    pub is_idle: bool,
    pub is_in_transaction: bool,
    pub waits: Distribution,
}

/// The executions of one query that finished in an interval, each with all of its time.
#[derive(Clone, Debug, PartialEq)]
pub struct QueryLatency {
    pub query: Place,
    pub executions: Distribution,
}

/// What happened in a second, a minute or longer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    /// By the wall clock.
    pub start: Timestamp,
    pub end: Timestamp,
    /// How much of it was watched, by a clock that never steps.
    pub watched: Nanos,
    /// The processors that the host could use, or 0.
    pub cores: u32,
    /// Together they hold all of its active time.
    pub cells: Vec<Cell>,
    /// The time of the cells whose query is [`OTHER`] once more, by query and with no origin or session.
    /// The smallest may be missing here too.
    pub small_queries: Vec<Cell>,
    pub event_latencies: Vec<EventLatency>,
    pub query_latencies: Vec<QueryLatency>,
    pub objects: Vec<ObjectCell>,
    pub slow: Vec<Slow>,
}

impl Interval {
    pub fn middle(&self) -> Timestamp {
        Timestamp(self.start.0.midpoint(self.end.0))
    }
}

/// Intervals that share their names. The collector gives one of these each second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub names: Names,
    pub intervals: Vec<Interval>,
    /// The queries that executions of earlier intervals turned out to be.
    pub late_names: Vec<(ExecutionName, QueryKey)>,
}
