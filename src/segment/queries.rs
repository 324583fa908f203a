//! Totals by query, in fixed memory.
//!
//! Executions find their query's row through an index, and add to it or to a [lane](super::lanes) without the lock.
//! Only a query that has no row takes the lock. When the table is full, that evicts the lightest tenth of the
//! rows into the folded queries, by the same kind of commit as a fold of the totals: each victim is stamped
//! with the version of the folded queries that will include it, and publishing that version commits.
//!
//! PIN: a writer stores the row's number in its slot and then checks that the row is unstamped. The evictor
//! stamps the row and then checks the slots. One of them sees the other and backs off, so nothing is added to
//! a row after it has been summed. A dead session's pin is ignored.

use super::query_row::{EXECUTION_WEIGHT, QueryRow, QuerySums};
use super::{Locked, Segment};
use crate::format::plain::Plain;
use crate::format::published::Published;
use crate::format::slot::{QueryKey, Slot};
use crate::format::tables::{
    FIRST_ROW, FoldedLatencies, FoldedQueries, Latency, QueryBucket, QueryNames, QueryText, QueryTotals,
    SharedQueryNames, StatementText, Table,
};
use crate::model::{Counter, LaterCounter};
use crate::sync::{before_overwrite, store_then_load};
use crate::{Error, Result};

#[inline]
fn first_bucket(key: &QueryKey) -> usize {
    let mixed = key.queryid ^ key.database_and_role.rotate_left(17) ^ key.worker;
    (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize
}

impl Segment {
    /// The buckets in which to look for a key, with their numbers before those wrap.
    #[inline]
    fn buckets(&self, key: &QueryKey) -> impl Iterator<Item = (usize, &QueryBucket)> + use<'_> {
        let capacity = self.store.capacity(Table::QueryIndex);
        let first = first_bucket(key);
        (first..first + capacity).map_while(move |at| Some((at, self.store.row(at & (capacity - 1))?)))
    }

    /// The row for a query, if it has one. Safe in a hook.
    #[inline]
    pub fn find_query(&self, key: &QueryKey, full_reset: u64) -> Option<QueryRow<'_>> {
        let indexes =
            self.buckets(key).map(|(_, bucket)| bucket.0.acquire() as usize).take_while(|&index| index != 0);
        indexes.filter_map(|index| self.query_row(index)).find(|row| row.serves(key, full_reset))
    }

    /// Whether any query has been evicted since the last reset of everything.
    pub fn has_evicted_queries(&self) -> bool {
        let folded = self.store.row::<Published<FoldedQueries>>(0).and_then(Published::read_versioned);
        folded.is_some_and(|(version, folded)| {
            let sums = self.evicted_sums(version, &folded, self.header().full_reset.version());
            sums.iter().any(|sums| sums.executions() != 0)
        })
    }

    /// The leaders' and the workers' sums in one version of the folded queries. They hold if it is still the latest.
    pub(super) fn evicted_sums(
        &self,
        version: u64,
        folded: &FoldedQueries,
        full_reset: u64,
    ) -> [QuerySums; 2] {
        if folded.full_reset != full_reset {
            return Default::default();
        }
        let latencies = self.store.tail::<FoldedLatencies>(0).map(|it| Plain::load(it.of_version(version)));
        let latencies: [Latency; 2] = latencies.unwrap_or_default();
        [0, 1].map(|worker| QuerySums { totals: folded.totals[worker], latency: latencies[worker] })
    }

    pub(super) fn query_rows(&self) -> impl Iterator<Item = QueryRow<'_>> {
        let used = self.used(Table::QueryHeads).min(self.store.plausible_rows(Table::QueryTotals));
        (FIRST_ROW..used).filter_map(|index| self.query_row(index))
    }
}

impl<'a> Locked<'a> {
    pub(super) fn set_up_queries(&self) -> Result<()> {
        self.commit(Table::FoldedQueries, 0)?;
        (0..FIRST_ROW).try_for_each(|_| {
            let index = self.next_row(Table::QueryHeads)?;
            self.publish_row(Table::QueryHeads, index);
            Ok(())
        })
    }

    fn folded(&self) -> Result<&'a Published<FoldedQueries>> {
        self.row(0)
    }

    /// The row for a query, made if need be, and pinned by `slot`.
    pub fn pin_query(
        &self,
        slot: &Slot,
        key: &QueryKey,
        names: &QueryNames,
        text: Option<&StatementText>,
    ) -> Result<QueryRow<'a>> {
        let full_reset = self.header().full_reset.current().number;
        let row = match self.segment().find_query(key, full_reset) {
            Some(row) => row,
            None => self.add_query(key, names, full_reset)?,
        };
        slot.pinned_query.release(row.index as u64 + 1);
        if let Some(text) = text.filter(|_| !row.has_text()) {
            text.store(&self.row::<QueryText>(row.index)?.0);
            row.head.has_text.release(1);
        }
        Ok(row)
    }

    fn add_query(&self, key: &QueryKey, names: &QueryNames, full_reset: u64) -> Result<QueryRow<'a>> {
        self.commit(Table::QueryIndex, 0)?;
        let row = match self.free_query_row() {
            Some(row) => row,
            None => self.add_query_row().or_else(|error| {
                self.evict(full_reset)?;
                self.free_query_row().ok_or(error)
            })?,
        };
        let head = row.head;
        // A reader that finds the row empty also sees the eviction that took its counts.
        head.serial.release(0);
        // A reader that sees the row change also sees that its serial has.
        before_overwrite();
        key.store(&head.key);
        QueryTotals::default().store(row.totals);
        row.latency.inspect(|latency| Latency::default().store(latency));
        self.store.tail::<SharedQueryNames>(row.index).inspect(|place| names.store(place));
        head.full_reset.set(full_reset);
        head.has_text.set(0);
        head.weight.set(0);
        head.kernel.iter().for_each(|word| word.set(0));
        head.folded_in.release(0);
        self.guarded().last_query_serial.add(1);
        head.serial.release(self.guarded().last_query_serial.get());
        self.index_query(&row);
        Ok(row)
    }

    fn free_query_row(&self) -> Option<QueryRow<'a>> {
        let (next, used) = (&self.guarded().next_query_row, self.used(Table::QueryHeads));
        let mut rows =
            ((next.get() as usize).max(FIRST_ROW)..used).filter_map(|index| self.segment().query_row(index));
        let row = rows.find(|row| row.head.serial.get() == 0 || row.head.folded_in.get() != 0);
        next.set(row.map_or(used, |row| row.index) as u64);
        row
    }

    fn add_query_row(&self) -> Result<QueryRow<'a>> {
        let index = self.next_row(Table::QueryHeads)?;
        self.publish_row(Table::QueryHeads, index);
        self.segment().query_row(index).ok_or(Error::Damaged("a query's row is missing"))
    }

    fn index_query(&self, row: &QueryRow<'_>) {
        let mut buckets = self.buckets(&QueryKey::load(&row.head.key));
        if let Some((_, bucket)) = buckets.find(|(_, bucket)| bucket.0.get() == 0) {
            bucket.0.release(row.index as u64);
        }
    }

    /// Takes a row out of the index, and moves up each later one that the gap would hide. That is copied before
    /// its old bucket changes, so all others are found however long this is held up. A writer that looks in the
    /// very instant of a move can miss its row, and finds it at its next look.
    fn unindex_query(&self, row: &QueryRow<'_>) {
        let capacity = self.store.capacity(Table::QueryIndex);
        let mut run =
            self.buckets(&QueryKey::load(&row.head.key)).take_while(|(_, bucket)| bucket.0.get() != 0);
        let Some((mut gap_at, mut gap)) = run.find(|(_, bucket)| bucket.0.get() == row.index as u64) else {
            return;
        };
        for (at, bucket) in run {
            let Some(later) = self.query_row(bucket.0.get() as usize) else { continue };
            let from_first = at.wrapping_sub(first_bucket(&QueryKey::load(&later.head.key))) & (capacity - 1);
            if from_first >= at - gap_at {
                gap.0.release(later.index as u64);
                (gap_at, gap) = (at, bucket);
            }
        }
        gap.0.set(0);
    }

    fn held_query_rows(&self) -> impl Iterator<Item = QueryRow<'_>> {
        self.query_rows().filter(|row| row.head.serial.get() != 0 && row.head.folded_in.get() == 0)
    }

    /// Frees the rows from before the last reset of everything, and the lightest others up to a tenth of all.
    fn evict(&self, full_reset: u64) -> Result<()> {
        let folded = self.folded()?;
        let stamp = folded.version() + 1;
        let magnitude = |row: &QueryRow<'_>| match row.dates_from(full_reset) {
            true => (row.head.weight.get() | 2).ilog2() as usize,
            false => 0,
        };
        let mut quotas = [0; 64];
        self.held_query_rows().for_each(|row| quotas[magnitude(&row)] += 1);
        let mut wanted = (self.used(Table::QueryHeads) / 10).max(1).max(quotas[0]);
        for quota in &mut quotas {
            *quota = wanted.min(*quota);
            wanted -= *quota;
        }
        for row in self.held_query_rows() {
            let quota = &mut quotas[magnitude(&row)];
            if *quota > 0 {
                *quota -= 1;
                row.head.folded_in.set(stamp);
            }
            row.head.weight.add((row.head.weight.get() / 128).wrapping_neg());
        }
        // PIN: pairs with the fence in `QueryRow::pin`.
        store_then_load();
        for claim in self.sessions().filter(|claim| claim.slot.life.is_held()) {
            let pinned = (claim.slot.pinned_query.acquire() as usize).checked_sub(1);
            if let Some(row) = pinned.and_then(|index| self.query_row(index))
                && row.head.folded_in.get() == stamp
            {
                row.head.folded_in.set(0);
                // It is light only because it is still running. Spare it the next eviction too.
                row.head.weight.add(row.head.weight.get().max(EXECUTION_WEIGHT.0));
            }
        }
        let mut sums = self.evicted_sums(stamp - 1, &folded.current(), full_reset);
        for row in self.query_rows().filter(|row| row.head.folded_in.get() == stamp) {
            self.unindex_query(&row);
            if row.dates_from(full_reset) {
                let lost = sums[usize::from(row.head.key.worker.get() != 0)].merge(&row.load_raw().cleaned());
                // Adding nothing would still move the warning's times.
                if lost != 0 {
                    self.later_counter(LaterCounter::OverflowQueryWaits).add(lost);
                }
                self.counter(Counter::QueriesFolded).add(1);
            }
        }
        if let Some(latencies) = self.store.tail::<FoldedLatencies>(0) {
            // VERSION: as in publishing, which commits these too.
            before_overwrite();
            sums.map(|sums| sums.latency).store(latencies.of_version(stamp));
        }
        folded.publish(&FoldedQueries { full_reset, totals: sums.map(|sums| sums.totals) });
        self.guarded().next_query_row.set(0);
        Ok(())
    }

    /// Removes the stamps of an eviction that was never committed, and makes the index again.
    pub(super) fn undo_eviction(&self) {
        let Ok(folded) = self.folded() else { return };
        let stamps = self.query_rows().map(|row| &row.head.folded_in);
        stamps.filter(|stamp| stamp.get() > folded.version()).for_each(|stamp| stamp.set(0));
        let buckets =
            (0..self.store.capacity(Table::QueryIndex)).map_while(|at| self.store.row::<QueryBucket>(at));
        buckets.for_each(|bucket| bucket.0.set(0));
        self.held_query_rows().for_each(|row| self.index_query(&row));
        self.guarded().next_query_row.set(0);
    }

    /// The spill rows are never evicted, so a reset zeroes them. Their keys stay, since writers may be adding.
    /// Readers ignore a row until it dates from the reset, so this can be finished after a death.
    pub(super) fn clear_spilled_queries(&self) {
        let full_reset = self.header().full_reset.current().number;
        let rows = (0..FIRST_ROW).filter_map(|index| self.query_row(index));
        for row in rows.filter(|row| !row.dates_from(full_reset)) {
            row.figures().chain(row.latency.map(|latency| &latency.max)).for_each(|word| word.set(0));
            row.head.full_reset.release(full_reset);
        }
    }
}
