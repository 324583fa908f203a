//! The segment's lock, and access to its tables.

use std::ops::Deref;

use super::Segment;
use crate::format::header::Guarded;
use crate::format::mutex::Acquired;
use crate::format::tables::{Row, Table};
use crate::model::Counter;
use crate::sync::Word;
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
        let Some(acquired) = mutex.lock(if is_stalled { Nanos(0) } else { patience }) else {
            if patience >= PATIENCE {
                guarded.stalled_turn.set(turn.wrapping_add(1));
                self.counter(Counter::LockTimeouts).add(1);
            }
            return Err(Error::Busy);
        };
        guarded.turn.set(guarded.turn.get().wrapping_add(1));
        let locked = Locked(self);
        if acquired == Acquired::Abandoned {
            self.store.finish_commit();
            locked.undo_fold();
            locked.undo_eviction();
            locked.clear_spilled_queries();
            locked.wake_writers();
        }
        Ok(locked)
    }

    /// The word that says how much of a table is in use.
    pub fn length(&self, table: Table) -> &Word {
        &self.header().tables.0[table as usize].length
    }

    /// How many rows of a table are in use.
    pub fn used(&self, table: Table) -> usize {
        (self.length(table).acquire() as usize).min(self.store.plausible_rows(table))
    }

    /// The rows of a table that are in use, with their numbers.
    pub fn rows<'a, T: Row + 'a>(&'a self) -> impl DoubleEndedIterator<Item = (usize, &'a T)> {
        (0..self.used(T::TABLE)).filter_map(|index| Some((index, self.store.row(index)?)))
    }
}

impl<'a> Locked<'a> {
    pub fn segment(&self) -> &'a Segment {
        self.0
    }

    pub fn guarded(&self) -> &'a Guarded {
        &self.0.header().guarded.0
    }

    /// Makes sure that a row has memory behind it.
    pub fn commit(&self, table: Table, index: usize) -> Result<()> {
        let reserved = if table.is_per_session() { self.creation.reserved_bytes } else { 0 };
        let committed = self.store.commit(table, index, self.creation.max_bytes - reserved);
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
