//! Who kept whom waiting.

use super::Text;
use crate::units::{Nanos, SessionId, Timestamp};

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
    /// What the blocker is doing or, once the wait is over, what it did for longest.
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

/// An entry of the blocker log, with all that is known of it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BlockerEntry {
    /// Who waited for whom. The session is 0 for a waiter that does not collect.
    pub edge: Blocker,
    /// The row of the relation, such as `(0,1)`.
    pub tuple: Option<Text>,
    /// Whether it stands for the waiters that have no entry of their own. The edge's waiter is the first of them.
    pub is_rest: bool,
    /// The sessions that it stands for: now while it is ongoing, and afterwards the most at once.
    pub waiters: u64,
    /// If the waiter is a parallel worker, its leader, in whose name it blocks others.
    pub leader_pid: Option<u32>,
    /// Whether the blocker was waiting itself whenever it was looked at.
    pub blocker_waits: bool,
    /// The name of the blocker's role.
    pub blocker_usename: Option<Text>,
    /// What kind of process the blocker is.
    pub blocker_backend_type: Option<Text>,
    /// Where its client is: an address, or `local`.
    pub blocker_client_addr: Option<Text>,
    /// When its transaction began.
    pub blocker_xact_start: Option<Timestamp>,
    /// The name of the waiter's database, once it has been looked up.
    pub datname: Option<Text>,
    /// The same for the relation, with its schema.
    pub relname: Option<Text>,
    /// What the blocker's transaction had run, in order, if the blocker collects. Of many, the first and the latest.
    pub blocker_statements: Option<Vec<Text>>,
}

impl BlockerEntry {
    /// The statements in a text that has one to a line, and at most 32.
    pub(crate) fn statements_in(lines: &str) -> Vec<Text> {
        lines.split('\n').take(32).map(Text::from).collect()
    }
}

impl From<Blocker> for BlockerEntry {
    fn from(edge: Blocker) -> Self {
        Self {
            edge,
            tuple: None,
            is_rest: false,
            waiters: 1,
            leader_pid: None,
            blocker_waits: false,
            blocker_usename: None,
            blocker_backend_type: None,
            blocker_client_addr: None,
            blocker_xact_start: None,
            datname: None,
            relname: None,
            blocker_statements: None,
        }
    }
}

/// What is known of a session that waits for a lock, or whose execution has.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QueuedSession {
    /// The session.
    pub session_id: SessionId,
    /// Its execution in progress, or 0.
    pub execution_id: u64,
    /// That one's text without literals, if it queued before it had a query id.
    pub statement: Option<Text>,
    /// Whether it waits now, and its blockers have been found.
    pub is_blocked: bool,
    /// The first of them. A prepared transaction has no process.
    pub blocker_pid: Option<u32>,
    /// The process that is found by going from each to its first blocker.
    pub root_pid: Option<u32>,
}

impl From<SessionId> for QueuedSession {
    fn from(session_id: SessionId) -> Self {
        Self { session_id, ..Self::default() }
    }
}
