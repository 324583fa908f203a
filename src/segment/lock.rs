//! The segment's lock, and adding rows under it.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::OnceLock;

use super::Segment;
use crate::format::header::Guarded;
use crate::format::mutex::Acquired;
use crate::format::tables::{Row, Table};
use crate::model::{Counter, LaterCounter};
use crate::sync::{attempts, sized};
use crate::units::Nanos;
use crate::{Error, Result};

/// The longest that anyone waits for the lock. It is normally held for microseconds.
pub const PATIENCE: Nanos = Nanos::from_millis(1000);

/// Looks at a held lock before sleeping or giving up. They take some tens of microseconds, which outlasts most
/// holders that are running.
const LOOKS: usize = sized(24, 1);

/// What a thread is about to do, or has done, for want of the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sleep {
    Begins,
    Ends,
}

/// Hears of the sleeps in [`Segment::lock`], so that the thread's session can count them as waits.
pub static SLEEP_LISTENER: OnceLock<fn(Sleep)> = OnceLock::new();

/// A segment whose lock this thread holds.
pub struct Locked<'a>(&'a Segment);

impl Segment {
    /// Takes the lock. A holder that is stopped delays only those who come before the first of them gives up.
    pub fn lock(&self, patience: Nanos) -> Result<Locked<'_>> {
        self.lock_telling(patience, |sleep| SLEEP_LISTENER.get().map_or((), |listener| listener(sleep)))
    }

    /// The same, with another listener.
    pub fn lock_telling(&self, patience: Nanos, mut listener: impl FnMut(Sleep)) -> Result<Locked<'_>> {
        let (mutex, guarded) = (&self.header().lock.0, &self.header().guarded.0);
        if let Some(locked) = self.try_lock() {
            return Ok(locked);
        }
        let turn = guarded.turn.get();
        // In a model, nobody sleeps.
        if !cfg!(loom) && patience.0 != 0 && guarded.stalled_turn.get() != turn.wrapping_add(1) {
            self.later_counter(LaterCounter::LockSleeps).add(1);
            listener(Sleep::Begins);
            let locked = mutex.lock(patience).map(|acquired| self.enter(acquired));
            listener(Sleep::Ends);
            if let Some(locked) = locked {
                return Ok(locked);
            }
        }
        if patience >= PATIENCE {
            guarded.stalled_turn.set(turn.wrapping_add(1));
            self.counter(Counter::LockTimeouts).add(1);
        }
        Err(Error::Busy)
    }

    /// Takes the lock if that needs no sleep.
    pub fn try_lock(&self) -> Option<Locked<'_>> {
        let mutex = &self.header().lock.0;
        let mut chances = attempts(LOOKS).filter(|&look| look == 0 || !mutex.is_held());
        chances.find_map(|_| mutex.lock(Nanos(0))).map(|acquired| self.enter(acquired))
    }

    fn enter(&self, acquired: Acquired) -> Locked<'_> {
        let locked = Locked(self);
        let turn = &locked.guarded().turn;
        turn.set(turn.get().wrapping_add(1));
        if acquired == Acquired::Abandoned {
            (self.repair)(self);
        }
        locked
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
