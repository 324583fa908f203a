//! The rows of the blocker log.

use super::plain::{FixedText, Label, ShortStatement, plain_struct};
use super::record::Subject;
use super::stamped::Stamped;
use crate::sync::{Word, sized};
use crate::units::{SessionId, Ticks, Timestamp};

plain_struct! {
    /// One side of a blocked wait. A number that it lacks is 0.
    #[derive(Default)]
    Party / SharedParty { session: SessionId, pid: u64, userid: u64, query: ShortStatement }
}

plain_struct! {
    /// One session kept waiting by one other.
    #[derive(Default)]
    Blocking / SharedBlocking {
        waiter: Party,
        /// The start of the waiter's episode.
        episode: Ticks,
        /// When this blocker began to block it, as far as is known.
        start: Ticks,
        dbid: u64,
        subject: Subject,
        blocker: Party,
        blocker_xid: u64,
        blocker_state: Label,
        blocker_application_name: Label,
    }
}

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct BlockerRow {
    /// The latest ticks at which it is known to have blocked. Raised by the monitor and by the waiter.
    pub until: Word,
    pub entry: Stamped<Blocking>,
}

plain_struct! {
    /// The rest of an entry. The monitor publishes it before the entry, and again whenever it changes.
    #[derive(Default)]
    BlockingDetails / SharedBlockingDetails {
        /// Of the entry that these belong to.
        position_plus_one: u64,
        flags: u64,
        /// The sessions that the entry stands for: now while it is open, and afterwards the most at once.
        waiters: u64,
        /// If the waiter is a member of another process's group, that one.
        waiter_leader_pid: u64,
        blocker_xact_start: Timestamp,
        blocker_usename: Label,
        blocker_backend_type: Label,
        blocker_client_addr: Label,
        /// What the blocker is doing while the entry is open, and afterwards what it did longest.
        blocker_state: Label,
        blocker_query: ShortStatement,
        /// Where the log of transactions has the blocker's statements then.
        statements_plus_one: u64,
    }
}

pub const STATEMENT_LIST_WORDS: usize = sized(511, 0);

/// The statements of a transaction, one to a line.
pub type StatementList = FixedText<STATEMENT_LIST_WORDS>;

impl BlockingDetails {
    /// The entry is open, and its waiter's slot does not say so: it has several waiters, or one with no slot.
    pub const IS_OPEN: u64 = 1;
    /// The blocker was waiting itself whenever it was looked at.
    pub const BLOCKER_WAITS: u64 = 2;
    /// The entry stands for the waiters that have none of their own.
    pub const IS_REST: u64 = 4;
}
