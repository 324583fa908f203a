//! The segment's lock, and adding rows under it.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use super::Segment;
use crate::format::header::Guarded;
use crate::format::mutex::Acquired;
use crate::format::tables::{Row, Table};
use crate::model::{Counter, LaterCounter};
use crate::units::Nanos;
use crate::{Error, Result};

/// The longest that anyone waits for the lock. It is normally held for microseconds.
pub const PATIENCE: Nanos = Nanos::from_millis(1000);

/// A segment whose lock this thread holds.
pub struct Locked<'a>(&'a Segment);

impl Segment {
    /// Takes the lock. A holder that is stopped delays only those who come before the first of them gives up.
    pub fn lock(&self, patience: Nanos) -> Result<Locked<'_>> {
        let (mutex, guarded) = (&self.header().lock.0, &self.header().guarded.0);
        let turn = guarded.turn.get();
        let is_stalled = guarded.stalled_turn.get() == turn.wrapping_add(1);
        let sleep = || {
            self.later_counter(LaterCounter::LockSleeps).add(1);
            mutex.lock(patience)
        };
        let may_sleep = !is_stalled && patience.0 != 0;
        let Some(acquired) = mutex.lock(Nanos(0)).or_else(|| may_sleep.then(sleep)?) else {
            if patience >= PATIENCE {
                guarded.stalled_turn.set(turn.wrapping_add(1));
                self.counter(Counter::LockTimeouts).add(1);
            }
            return Err(Error::Busy);
        };
        guarded.turn.set(guarded.turn.get().wrapping_add(1));
        let locked = Locked(self);
        if acquired == Acquired::Abandoned {
            (self.repair)(self);
        }
        Ok(locked)
    }
}

impl<'a> Locked<'a> {
    /// For a lock that this thread holds further up its stack, and releases there.
    pub(super) fn already(segment: &'a Segment) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(segment))
    }

    pub fn segment(&self) -> &'a Segment {
        self.0
    }

    pub fn guarded(&self) -> &'a Guarded {
        &self.0.header().guarded.0
    }

    /// Makes sure that a row has memory behind it.
    pub fn commit(&self, table: Table, index: usize) -> Result<()> {
        let committed = self.store.commit(table, index);
        if let Err(Error::NoSpace) = committed {
            self.counter(Counter::NoSpace).add(1);
        }
        committed
    }

    /// Makes sure that a row has memory behind it, and so has the same row of each companion.
    pub fn commit_row(&self, table: Table, index: usize) -> Result<()> {
        table.with_companions().try_for_each(|table| self.commit(table, index))
    }

    /// Commits the next row of `table`. The caller fills it in, and then shows it with [`Locked::publish_row`].
    pub fn next_row(&self, table: Table) -> Result<usize> {
        let index = self.used(table);
        self.commit_row(table, index).map(|()| index)
    }

    pub fn publish_row(&self, table: Table, index: usize) {
        self.length(table).release(index as u64 + 1);
    }

    /// A row that has been committed.
    pub fn row<T: Row>(&self, index: usize) -> Result<&'a T> {
        self.0.store.row(index).ok_or(Error::Damaged("a row is missing"))
    }
}

impl Deref for Locked<'_> {
    type Target = Segment;
    fn deref(&self) -> &Segment {
        self.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.header().lock.0.unlock();
    }
}
