//! What the cluster as a whole has done: queries, load history and blockers.

use super::{EventName, Text};
use crate::units::{Nanos, SessionId, Timestamp};

/// One query's waits for one event.
#[derive(Clone, Debug, PartialEq)]
pub struct QueryWait {
    /// What was waited for.
    pub event: EventName,
    /// How often.
    pub calls: u64,
    /// How long in all.
    pub total: Nanos,
}

/// The finished executions of one query, by one role in one database.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// The database.
    pub dbid: Option<u32>,
    /// The role.
    pub userid: Option<u32>,
    /// `None` for the executions that had no id, and for the "other" row.
    pub queryid: Option<i64>,
    /// Whether this is the time of parallel workers, which overlaps their leader's.
    pub worker: bool,
    /// Whether this is the row that rare queries are folded into. There is one for leaders, one for workers.
    pub other: bool,
    /// Tells this row from an earlier one of the same query, which was folded away. 0 for the "other" row.
    pub serial: u64,
    /// The statement, without its literals and comments.
    pub text: Option<Text>,
    /// How many executions.
    pub executions: u64,
    /// Their `CPU*`.
    pub cpu: Nanos,
    /// Their waits, sorted by name.
    pub waits: Vec<QueryWait>,
}

impl Query {
    /// The time that the executions took.
    pub fn elapsed(&self) -> Nanos {
        self.cpu + self.waits.iter().map(|wait| wait.total).sum()
    }
}

/// The time that all sessions together spent on one event, or on `CPU*`, in one interval.
#[derive(Clone, Debug, PartialEq)]
pub struct EventLoad {
    /// The event.
    pub event: EventName,
    /// Waits that finished in the interval.
    pub calls: u64,
    /// Divided by the interval's length, this is the number of active sessions.
    pub time: Nanos,
}

/// The load in one interval, usually a second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HistoryPoint {
    /// When the interval ended.
    pub at: Timestamp,
    /// How long it was.
    pub interval: Nanos,
    /// `CPU*` first, then the events that had any load.
    pub load: Vec<EventLoad>,
}

/// One session kept waiting by one other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blocker {
    /// The session that waited.
    pub session_id: SessionId,
    /// Its process.
    pub pid: u32,
    /// Its database.
    pub dbid: Option<u32>,
    /// Its role.
    pub userid: Option<u32>,
    /// Its statement, without literals.
    pub query: Option<Text>,
    /// The blocker's session, if it collects.
    pub blocker_session_id: Option<SessionId>,
    /// The blocker's process. A prepared transaction has none.
    pub blocker_pid: Option<u32>,
    /// The blocker's transaction, if it has an id.
    pub blocker_xid: Option<u32>,
    /// The blocker's role.
    pub blocker_userid: Option<u32>,
    /// What the blocker's client calls itself.
    pub blocker_application_name: Option<Text>,
    /// What the blocker was doing when it was found.
    pub blocker_state: Option<Text>,
    /// Its last statement then, without literals.
    pub blocker_query: Option<Text>,
    /// The kind of lock.
    pub locktype: Option<Text>,
    /// The mode that was asked for.
    pub mode: Option<Text>,
    /// The relation, where the lock names one.
    pub relation: Option<u32>,
    /// The lock and mode in words.
    pub detail: Option<Text>,
    /// When the wait began, or when this blocker took over from an earlier one.
    pub started_at: Timestamp,
    /// How long it has blocked.
    pub duration: Nanos,
    /// Whether it still does.
    pub ongoing: bool,
}
