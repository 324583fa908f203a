//! Totals by query, in fixed memory.
//!
//! Executions find their query's row through an index and add to it with atomic additions, without the lock.
//! Only a query that has no row takes the lock. When the table is full, that evicts the lightest tenth of the
//! rows into the folded queries, by the same kind of commit as a fold of the totals: each victim is stamped
//! with the version of the folded queries that will include it, and publishing that version commits.
//!
//! PIN: a writer stores the row's number in its slot and then checks that the row is unstamped. The evictor
//! stamps the row and then checks the slots. One of them sees the other and backs off, so nothing is added to
//! a row after it has been summed. A dead session's pin is ignored.

use super::{Locked, Segment};
use crate::format::kept;
use crate::format::key::EventKey;
use crate::format::plain::Plain;
use crate::format::published::Published;
use crate::format::slot::{QueryKey, Slot};
use crate::format::tables::{
    FIRST_ROW, FoldedQueries, OPEN_QUERY_EVENTS, QueryBucket, QueryHead, QueryText, QueryTotals,
    SharedQueryTotals, SharedTally, StatementText, Table, Tally,
};
use crate::model::{Counter, LaterCounter};
use crate::sync::{attempts, before_overwrite, before_recheck, store_then_load};
use crate::units::Nanos;
use crate::{Error, Result};

/// Each execution weighs this much besides its time, so that a frequent query is not a light one.
const EXECUTION_WEIGHT: Nanos = Nanos::from_millis(1);
const ATTEMPTS: usize = 200;

/// A row of the query table.
#[derive(Clone, Copy)]
pub struct QueryRow<'a> {
    index: usize,
    head: &'a QueryHead,
    totals: &'a SharedQueryTotals,
}

impl QueryRow<'_> {
    /// Whether it is the row for `key` since the reset of everything that has this number.
    #[inline]
    pub fn serves(&self, key: &QueryKey, full_reset: u64) -> bool {
        let head = self.head;
        head.folded_in.acquire() == 0
            && head.serial.acquire() != 0
            && self.dates_from(full_reset)
            && key.is(head)
    }

    #[inline]
    pub fn dates_from(&self, full_reset: u64) -> bool {
        self.head.full_reset.get() == full_reset
    }

    /// Keeps the row from eviction for as long as the slot says so, if it still serves `key`.
    #[inline]
    pub fn pin(&self, slot: &Slot, key: &QueryKey, full_reset: u64) -> bool {
        slot.pinned_query.release(self.index as u64 + 1);
        // PIN: pairs with the fence in `evict`.
        store_then_load();
        let is_pinned = self.serves(key, full_reset);
        if !is_pinned {
            // Otherwise this would spare the very row that may have to make room for `key`.
            slot.pinned_query.set(0);
        }
        is_pinned
    }

    pub fn has_text(&self) -> bool {
        self.head.has_text.acquire() != 0
    }

    /// Says whether the waits kept their name. Safe in a hook.
    #[inline]
    pub fn add_waits(&self, key: EventKey, calls: u64, time: Nanos) -> bool {
        let [named @ .., overflow] = &self.totals.waits;
        let open = named[..OPEN_QUERY_EVENTS].iter().find(|tally| tally.takes(key));
        let named = open.or_else(|| self.kept_tally(key, time));
        let tally = named.unwrap_or(overflow);
        tally.calls.add(calls);
        tally.time.add(time.0);
        named.is_some()
    }

    /// Two writers may each take a place for one event. Readers add those up.
    #[cold]
    fn kept_tally(&self, key: EventKey, time: Nanos) -> Option<&SharedTally> {
        let [named @ .., overflow] = &self.totals.waits;
        let places = &named[OPEN_QUERY_EVENTS..];
        let mut earned = kept::earned(time, Nanos(overflow.time.get())).filter_map(|place| places.get(place));
        places.iter().find(|tally| tally.key.get() == key.0).or_else(|| earned.find(|tally| tally.takes(key)))
    }

    /// A copy of the totals. A place that was taken during the copy is left for the next: with no key, its waits
    /// would pass for overflow.
    fn load_totals(&self) -> QueryTotals {
        let mut totals = QueryTotals::load(self.totals);
        let [named @ .., _] = &mut totals.waits;
        named.iter_mut().filter(|tally| tally.key == 0).for_each(|tally| *tally = Tally::default());
        totals
    }

    /// Safe in a hook.
    #[inline]
    pub fn add_execution(&self, is_counted: bool, cpu: Nanos, elapsed: Nanos) {
        self.totals.cpu.add(cpu.0);
        self.totals.executions.add(is_counted.into());
        self.head.weight.add((elapsed + EXECUTION_WEIGHT).0);
    }
}

impl SharedTally {
    /// Whether it is for `key`, or was free and is now.
    #[inline]
    fn takes(&self, key: EventKey) -> bool {
        let held = self.key.get();
        held == key.0 || held == 0 && self.key.claim(key.0) == key.0
    }
}

impl QueryTotals {
    /// Adds an evicted row. Returns how many of its waits lost their names.
    fn merge(&mut self, other: &Self) -> u64 {
        self.executions = self.executions.wrapping_add(other.executions);
        self.cpu += other.cpu;
        let [named @ .., overflow] = &mut self.waits;
        let mut lost = 0u64;
        for tally in other.waits.iter().filter(|tally| tally.calls != 0) {
            let earned = kept::earned(tally.time, overflow.time).map(|place| OPEN_QUERY_EVENTS + place);
            let mut allowed = (0..OPEN_QUERY_EVENTS).chain(earned);
            let place = (named.iter().position(|held| held.key == tally.key))
                .or_else(|| allowed.find(|&place| named.get(place).is_some_and(|held| held.key == 0)));
            let (sum, key) = match place {
                _ if tally.key == 0 => (&mut *overflow, 0),
                Some(place) => (&mut named[place], tally.key),
                None => {
                    lost = lost.wrapping_add(tally.calls);
                    (&mut *overflow, 0)
                }
            };
            *sum = Tally { key, calls: sum.calls.wrapping_add(tally.calls), time: sum.time + tally.time };
        }
        lost
    }
}

/// A query's row as a reader finds it. Without a key, it is a part of the sum of the queries that have no row,
/// and the other part is next to it.
pub struct QueryReading {
    pub key: Option<QueryKey>,
    pub serial: u64,
    pub is_worker: bool,
    pub totals: QueryTotals,
    pub text: Option<StatementText>,
}

#[inline]
fn first_bucket(key: &QueryKey) -> usize {
    let mixed = key.queryid ^ key.database_and_role.rotate_left(17) ^ key.worker;
    (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize
}

impl Segment {
    #[inline]
    fn query_row(&self, index: usize) -> Option<QueryRow<'_>> {
        Some(QueryRow { index, head: self.store.row(index)?, totals: self.store.row(index)? })
    }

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
        let sums = self.store.row::<Published<FoldedQueries>>(0).and_then(Published::read);
        let current = sums.filter(|sums| sums.full_reset == self.header().full_reset.version());
        current.is_some_and(|sums| sums.totals.iter().any(|totals| totals.executions != 0))
    }

    /// The row for executions like this one that could get no other. It needs no pin.
    pub fn spill_row(&self, key: &QueryKey) -> Option<QueryRow<'_>> {
        self.query_row(usize::from(key.worker != 0))
    }

    pub fn query_text(&self, row: &QueryRow<'_>) -> Option<StatementText> {
        let text = self.store.row::<QueryText>(row.index).filter(|_| row.has_text())?;
        Some(StatementText::load(&text.0))
    }

    fn query_rows(&self) -> impl Iterator<Item = QueryRow<'_>> {
        let used = self.used(Table::QueryHeads).min(self.store.plausible_rows(Table::QueryTotals));
        (FIRST_ROW..used).filter_map(|index| self.query_row(index))
    }

    /// Reads all rows, as of one eviction.
    pub fn read_queries(&self) -> Result<Vec<QueryReading>> {
        let Some(folded) = self.store.row::<Published<FoldedQueries>>(0) else { return Ok(Vec::new()) };
        let mut readings = Vec::new();
        for _ in attempts(ATTEMPTS) {
            let full_reset = self.full_reset()?.number;
            let (version, other) = folded.read_versioned().ok_or(Error::Busy)?;
            readings.clear();
            for row in self.query_rows() {
                let serial = row.head.serial.acquire();
                let is_folded = (1..=version).contains(&row.head.folded_in.get());
                if serial == 0 || is_folded || !row.dates_from(full_reset) {
                    continue;
                }
                let key = QueryKey::load(&row.head.key);
                let (totals, text) = (row.load_totals(), self.query_text(&row));
                before_recheck();
                if row.head.serial.get() == serial {
                    readings.try_reserve(1)?;
                    let is_worker = key.worker != 0;
                    readings.push(QueryReading { key: Some(key), serial, is_worker, totals, text });
                }
            }
            for (worker, evicted) in other.totals.iter().enumerate() {
                let spilled =
                    self.query_row(worker).filter(|row| row.head.full_reset.acquire() == full_reset);
                let evicted = Some(*evicted).filter(|_| other.full_reset == full_reset);
                for totals in spilled.map(|row| row.load_totals()).into_iter().chain(evicted) {
                    readings.try_reserve(1)?;
                    readings.push(QueryReading {
                        key: None,
                        serial: 0,
                        is_worker: worker != 0,
                        totals,
                        text: None,
                    });
                }
            }
            before_recheck();
            if folded.version() == version && self.full_reset()?.number == full_reset {
                return Ok(readings);
            }
        }
        Err(Error::Busy)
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
        text: Option<&StatementText>,
    ) -> Result<QueryRow<'a>> {
        let full_reset = self.header().full_reset.current().number;
        let row = match self.segment().find_query(key, full_reset) {
            Some(row) => row,
            None => self.add_query(key, full_reset)?,
        };
        slot.pinned_query.release(row.index as u64 + 1);
        if let Some(text) = text.filter(|_| !row.has_text()) {
            text.store(&self.row::<QueryText>(row.index)?.0);
            row.head.has_text.release(1);
        }
        Ok(row)
    }

    fn add_query(&self, key: &QueryKey, full_reset: u64) -> Result<QueryRow<'a>> {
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
        head.full_reset.set(full_reset);
        head.has_text.set(0);
        head.weight.set(0);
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
        let mut sums =
            Some(folded.current()).filter(|sums| sums.full_reset == full_reset).unwrap_or_default();
        sums.full_reset = full_reset;
        for row in self.query_rows().filter(|row| row.head.folded_in.get() == stamp) {
            self.unindex_query(&row);
            if row.dates_from(full_reset) {
                let lost = sums.totals[usize::from(row.head.key.worker.get() != 0)].merge(&row.load_totals());
                self.later_counter(LaterCounter::OverflowQueryWaits).add(lost);
                self.counter(Counter::QueriesFolded).add(1);
            }
        }
        folded.publish(&sums);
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
            let waits = row.totals.waits.iter().flat_map(|cell| [&cell.calls, &cell.time]);
            waits.chain([&row.totals.executions, &row.totals.cpu]).for_each(|word| word.set(0));
            row.head.full_reset.release(full_reset);
        }
    }
}
