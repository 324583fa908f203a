//! Circular logs. Position p is in row p mod capacity, of the log's table and of each of its companions.
//!
//! A log has one writer at a time: the monitor, or whoever holds the lock. Its memory is set aside, but the file
//! system may still have none to give. Then the log skips the rest of its lap, and so wraps in the rows that it
//! has. Positions always rise, but not always by one, and a position that was skipped has no row.

use super::{Locked, PATIENCE, Segment};
use crate::format::plain::Plain;
use crate::format::stamped::Stamped;
use crate::format::tables::{Row, Table};
use crate::{Error, Result};

impl Segment {
    /// The row for a position, in a log or in a companion of one. It may hold another lap's entry. Safe in a hook.
    pub fn log_row<T: Row>(&self, position: u64) -> Option<&T> {
        self.store.row(position.checked_rem(self.store.capacity(T::TABLE) as u64)? as usize)
    }

    /// The positions that a log may still hold, oldest first.
    pub fn log_positions(&self, table: Table) -> impl DoubleEndedIterator<Item = u64> + use<> {
        let head = self.length(table).acquire();
        let (capacity, rows) = (self.store.capacity(table) as u64, self.store.plausible_rows(table) as u64);
        let written = head.checked_rem(capacity).unwrap_or(0);
        let lap = head - written;
        let lap_before = lap.checked_sub(capacity).map_or(0..0, |start| start + written..start + rows);
        lap_before.chain(lap..lap + written.min(rows))
    }

    /// The entries of a log, oldest first.
    pub fn log<'a, T: Plain + 'a>(&'a self) -> impl DoubleEndedIterator<Item = T>
    where
        Stamped<T>: Row,
    {
        let positions = self.log_positions(<Stamped<T>>::TABLE);
        positions.filter_map(|position| self.log_row::<Stamped<T>>(position)?.read(position))
    }

    /// Appends to a log that only the caller writes, and returns the position. `write` is given the row and the
    /// position, at which [`Segment::log_row`] finds the companions' rows too. Takes the lock only to grow.
    pub fn append<T: Row>(&self, write: impl FnOnce(&T, u64)) -> Result<u64> {
        self.append_with(|index| self.lock(PATIENCE)?.commit_row(T::TABLE, index), write)
    }

    fn append_with<T: Row>(
        &self,
        grow: impl FnOnce(usize) -> Result<()>,
        write: impl FnOnce(&T, u64),
    ) -> Result<u64> {
        let capacity = self.store.capacity(T::TABLE) as u64;
        let mut position = self.length(T::TABLE).get();
        let index = position.checked_rem(capacity).ok_or(Error::Full)? as usize;
        if !T::TABLE.with_companions().all(|table| self.store.has_row(table, index)) {
            match grow(index) {
                Err(Error::Full | Error::NoSpace) if index != 0 => {
                    position = position.next_multiple_of(capacity)
                }
                grown => grown?,
            }
        }
        write(self.log_row(position).ok_or(Error::Full)?, position);
        self.length(T::TABLE).release(position + 1);
        Ok(position)
    }
}

impl Locked<'_> {
    /// Like [`Segment::append`], for a log that the holder of the lock writes.
    pub fn append<T: Row>(&self, write: impl FnOnce(&T, u64)) -> Result<u64> {
        self.append_with(|index| self.commit_row(T::TABLE, index), write)
    }
}
