//! The queries that a session's open transaction has run: its first, and its latest.
//!
//! A query is added as its execution ends, unless the host has zeroed `state` since that began, as it does when a
//! transaction ends. A place is written again only after the session has published its progress, so a reader checks
//! that this has not changed.

use super::plain::Plain;
use crate::sync::{Word, sized};

const FIRST: usize = sized(12, 1);
/// One of these may be in mid-change, and is never read.
const LATEST: usize = sized(8, 2);

/// An execution has begun in this transaction, and not ended.
const IS_RUNNING: u64 = 1;
/// The host sets this if the transaction began before the session collected.
pub const IS_JOINED_LATE: u64 = 2;
const COUNT_SHIFT: u32 = 2;

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Transaction {
    /// How many executions have ended, above the two flags.
    pub state: Word,
    pub(super) queries: [[Word; 2]; FIRST + LATEST],
}

/// One line of a transaction's story.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Executions from before the session collected.
    Unknown,
    /// A query's id, and its database and role.
    Ran([u64; 2]),
    /// So many that there was no room for.
    More(u64),
    Running,
}

#[inline(always)]
fn place(number: u64) -> usize {
    if number < FIRST as u64 { number as usize } else { FIRST + number as usize % LATEST }
}

impl Transaction {
    #[inline(always)]
    pub fn begin_execution(&self) {
        self.state.set(self.state.get() | IS_RUNNING);
    }

    /// Unless it `counts`, the execution only prepared or committed a statement.
    #[inline(always)]
    pub fn end_execution(&self, query: [u64; 2], counts: bool) {
        let state = self.state.get();
        if state & IS_RUNNING != 0 {
            query.store(&self.queries[place(state >> COUNT_SHIFT)]);
            self.state.release(state - IS_RUNNING + (u64::from(counts) << COUNT_SHIFT));
        }
    }

    pub fn read(&self) -> Vec<Step> {
        let state = self.state.acquire();
        let count = state >> COUNT_SHIFT;
        let ran = |number| Step::Ran(Plain::load(&self.queries[place(number)]));
        let first = 0..count.min(FIRST as u64);
        let latest = count.saturating_sub(LATEST as u64 - 1).max(first.end)..count;
        let more = latest.start - first.end;
        let mut steps = Vec::from_iter((state & IS_JOINED_LATE != 0).then_some(Step::Unknown));
        steps.extend(first.map(ran).chain((more != 0).then_some(Step::More(more))).chain(latest.map(ran)));
        steps.extend((state & IS_RUNNING != 0).then_some(Step::Running));
        steps
    }
}
