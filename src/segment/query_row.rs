//! One query's row: adding to it with atomic additions, and copying it.

use super::Segment;
use crate::format::cell::{SharedTally, Tally};
use crate::format::kept;
use crate::format::key::EventKey;
use crate::format::plain::Plain;
use crate::format::slot::{QueryKey, Slot};
use crate::format::tables::{
    Latency, OPEN_QUERY_EVENTS, QUERY_EVENTS, QueryHead, QueryNames, QueryText, QueryTotals, SharedLatency,
    SharedQueryNames, SharedQueryTotals, StatementText,
};
use crate::histogram::bucket_of;
use crate::model::Outcome;
use crate::scheduler::KernelTime;
use crate::sync::{Word, store_then_load};
use crate::units::Nanos;

/// Each execution weighs this much besides its time, so that a frequent query is not a light one.
pub const EXECUTION_WEIGHT: Nanos = Nanos::from_millis(1);

/// No part of a figure's value. Folding a lane flips it: see [`super::lanes`].
pub(super) const PARITY: u64 = 1 << 63;

/// A row of the query table.
#[derive(Clone, Copy)]
pub struct QueryRow<'a> {
    pub index: usize,
    pub(super) head: &'a QueryHead,
    pub(super) totals: &'a SharedQueryTotals,
    /// Format 1 has none.
    pub(super) latency: Option<&'a SharedLatency>,
}

/// All that a row counts.
#[derive(Clone, Copy, Default)]
pub struct QuerySums {
    pub totals: QueryTotals,
    pub latency: Latency,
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

    /// Holds while the row is pinned.
    pub fn serial(&self) -> u64 {
        self.head.serial.get()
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
        let place = self.place_for(key, time);
        let tally = &self.totals.waits[place.unwrap_or(QUERY_EVENTS - 1)];
        tally.calls.add(calls);
        tally.time.add(time.0);
        place.is_some()
    }

    /// The tally that an event has, or gets with `time`.
    #[inline]
    pub(super) fn place_for(&self, key: EventKey, time: Nanos) -> Option<usize> {
        let open = self.totals.waits[..OPEN_QUERY_EVENTS].iter().position(|tally| tally.takes(key));
        open.or_else(|| self.kept_place(key, time))
    }

    /// Two writers may each take a place for one event. Readers add those up.
    #[cold]
    fn kept_place(&self, key: EventKey, time: Nanos) -> Option<usize> {
        let [named @ .., overflow] = &self.totals.waits;
        let places = &named[OPEN_QUERY_EVENTS..];
        let mut earned = kept::earned(time, Nanos(overflow.time.get() & !PARITY));
        let held = places.iter().position(|tally| tally.key.get() == key.0);
        let place = held.or_else(|| earned.find(|&place| places.get(place).is_some_and(|it| it.takes(key))));
        Some(OPEN_QUERY_EVENTS + place?)
    }

    /// Safe in a hook.
    #[inline]
    pub fn add_execution(&self, outcome: Outcome, cpu: Nanos, elapsed: Nanos) {
        self.totals.cpu.add(cpu.0);
        if let Some(latency) = self.latency.filter(|_| outcome.is_execution()) {
            self.raise_max(elapsed);
            latency.elapsed.add(elapsed.0);
            latency.buckets[bucket_of(elapsed)].add(1);
            if outcome == Outcome::Error {
                latency.errors.add(1);
            }
        }
        self.add_weight(elapsed + EXECUTION_WEIGHT);
    }

    pub(super) fn raise_max(&self, elapsed: Nanos) {
        if let Some(latency) = self.latency.filter(|latency| elapsed.0 > latency.max.get()) {
            latency.max.raise(elapsed.0);
        }
    }

    /// Safe in a hook.
    pub fn add_kernel_time(&self, time: KernelTime) {
        self.head.kernel[0].add(time.on_cpu.0);
        self.head.kernel[1].add(time.run_queue.0);
    }

    /// How many executions it has in one bucket of its histogram.
    pub fn executions_in(&self, bucket: usize) -> u64 {
        self.latency.and_then(|latency| latency.buckets.get(bucket)).map_or(0, |count| count.get() & !PARITY)
    }

    /// It needs no pin: at worst a newer query is kept a little longer.
    pub fn add_weight(&self, weight: Nanos) {
        self.head.weight.add(weight.0);
    }

    /// The words that are added to, in the order of [`QuerySums::figures`].
    pub(super) fn figures(&self) -> impl Iterator<Item = &Word> {
        let waits = self.totals.waits.iter().flat_map(|tally| [&tally.calls, &tally.time]);
        let latency = self.latency.into_iter();
        let latency = latency.flat_map(|it| [&it.elapsed, &it.errors].into_iter().chain(&it.buckets));
        [&self.totals.cpu].into_iter().chain(waits).chain(latency)
    }

    /// A copy whose figures still have their parities.
    pub(super) fn load_raw(&self) -> QuerySums {
        let totals = QueryTotals::load(self.totals);
        QuerySums { totals, latency: self.latency.map(Latency::load).unwrap_or_default() }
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

impl QuerySums {
    pub(super) fn figures(&mut self) -> impl Iterator<Item = &mut u64> {
        let waits = self.totals.waits.iter_mut().flat_map(|tally| [&mut tally.calls, &mut tally.time.0]);
        let Latency { elapsed, errors, buckets, .. } = &mut self.latency;
        [&mut self.totals.cpu.0].into_iter().chain(waits).chain([&mut elapsed.0, errors]).chain(buckets)
    }

    /// Makes values of a raw copy. A place that was taken during the copy is left for the next: with no key, its
    /// waits would pass for overflow.
    pub(super) fn cleaned(mut self) -> Self {
        self.figures().for_each(|figure| *figure &= !PARITY);
        let [named @ .., _] = &mut self.totals.waits;
        named.iter_mut().filter(|tally| tally.key == 0).for_each(|tally| *tally = Tally::default());
        self
    }

    /// Format 1 counts them in a word, and format 2 only in the histogram.
    pub fn executions(&self) -> u64 {
        self.latency.buckets.iter().fold(self.totals.executions, |sum, &count| sum.wrapping_add(count))
    }

    /// Adds an evicted row. Returns how many of its waits lost their names.
    pub(super) fn merge(&mut self, other: &Self) -> u64 {
        self.totals.cpu += other.totals.cpu;
        self.latency.add(&other.latency);
        let [named @ .., overflow] = &mut self.totals.waits;
        let mut lost = 0u64;
        for tally in other.totals.waits.iter().filter(|tally| tally.calls != 0) {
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

impl Segment {
    #[inline]
    pub fn query_row(&self, index: usize) -> Option<QueryRow<'_>> {
        let store = &self.store;
        Some(QueryRow {
            index,
            head: store.row(index)?,
            totals: store.row(index)?,
            latency: store.tail(index),
        })
    }

    /// The row for executions like this one that could get no other. It needs no pin.
    pub fn spill_row(&self, key: &QueryKey) -> Option<QueryRow<'_>> {
        self.query_row(usize::from(key.worker != 0))
    }

    pub fn query_text(&self, row: &QueryRow<'_>) -> Option<StatementText> {
        let text = self.store.row::<QueryText>(row.index).filter(|_| row.has_text())?;
        Some(StatementText::load(&text.0))
    }

    pub fn query_names(&self, row: &QueryRow<'_>) -> QueryNames {
        self.store.tail::<SharedQueryNames>(row.index).map(QueryNames::load).unwrap_or_default()
    }
}
