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
