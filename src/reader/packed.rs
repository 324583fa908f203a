//! Cells as a reader keeps them: most buckets are empty, and a thousand sessions' worth of zeros cost more to
//! store than to read.

use std::collections::BTreeMap;
use std::ops::Range;

use super::names::Names;
use crate::Result;
use crate::format::cell::{Cell, Count, calls_in};
use crate::format::key::EventKey;
use crate::format::stats::CellReading;
use crate::histogram::Distribution;
use crate::model::{EventName, EventStats};
use crate::units::{Nanos, Ticks};

/// A [`CellReading`] whose buckets are kept elsewhere.
struct Head {
    key: EventKey,
    total: Nanos,
    max: Nanos,
    recent_max: Nanos,
    latest: Option<(Ticks, Nanos)>,
    calls: u64,
    waited: Nanos,
    counts: Range<usize>,
}

/// The cells of one session, in their order.
#[derive(Default)]
pub struct Packed {
    heads: Vec<Head>,
    counts: Vec<Count>,
}

impl Packed {
    /// Empties it, and makes room for so many usual cells.
    pub fn restart(&mut self, cells: usize) {
        self.heads.clear();
        self.heads.reserve(cells);
        self.counts.clear();
        self.counts.reserve(4 * cells);
    }

    pub fn push(&mut self, cell: &CellReading) {
        let &CellReading { key, ref stats, recent_max, latest, calls, waited } = cell;
        let start = self.counts.len();
        self.counts.extend_from_slice(stats.counts());
        let counts = start..self.counts.len();
        self.heads.push(Head {
            key,
            total: stats.total,
            max: stats.max,
            recent_max,
            latest,
            calls,
            waited,
            counts,
        });
    }

    fn counts_of(&self, head: &Head) -> &[Count] {
        &self.counts[head.counts.clone()]
    }

    /// Each cell's key, calls and time.
    pub fn sums(&self) -> impl Iterator<Item = (EventKey, u64, Nanos)> {
        self.heads.iter().map(|head| (head.key, calls_in(self.counts_of(head)), head.total))
    }

    /// The same, even if a reset of everything has hidden them, until the writer zeroes its cells.
    pub fn held_sums(&self) -> impl Iterator<Item = (EventKey, u64, Nanos)> + Clone {
        self.heads.iter().map(|head| (head.key, head.calls, head.waited))
    }

    pub fn key(&self, index: usize) -> Option<EventKey> {
        self.heads.get(index).map(|head| head.key)
    }

    pub fn distributions(&self) -> impl Iterator<Item = Distribution> {
        self.heads.iter().map(|head| {
            let mut stats = Distribution::default();
            stats.merge_counts(head.total, head.max, self.counts_of(head));
            stats
        })
    }

    /// What the cells have gained since `baseline` was copied from them, at `reset_at`. Their recent maximums
    /// count only if the writer has started them afresh for that reset.
    pub fn since(&self, baseline: &[Cell], reset_at: Ticks, is_max_fresh: bool) -> Self {
        let mut gains = Self::default();
        for (index, (head, mut stats)) in self.heads.iter().zip(self.distributions()).enumerate() {
            if let Some(before) = baseline.get(index) {
                let added = if is_max_fresh { head.recent_max } else { Nanos(0) };
                let latest = head.latest.filter(|&(end, _)| end > reset_at);
                stats.max = latest.map_or(added, |(_, duration)| duration.max(added));
                stats = stats.since(&before.load());
            }
            let start = gains.counts.len();
            gains.counts.extend(stats.buckets.into_iter().enumerate().filter(|&(_, waits)| waits != 0));
            let counts = start..gains.counts.len();
            gains.heads.push(Head { total: stats.total, max: stats.max, counts, ..*head });
        }
        gains
    }

    pub fn named(&self, names: &Names) -> Result<Vec<EventStats>> {
        let mut sums = ByKey::default();
        sums.add_packed(self);
        sums.into_named(names)
    }

    /// The time and number of the waits that were not idle.
    pub fn active(&self) -> (Nanos, u64) {
        let active = self.sums().filter(|&(key, calls, _)| calls != 0 && !key.is_idle());
        active.fold((Nanos(0), 0), |sum, (_, calls, time)| (sum.0 + time, sum.1.wrapping_add(calls)))
    }
}

/// Sums of cells, which are named only at the end.
#[derive(Default)]
pub struct ByKey(BTreeMap<EventKey, Box<Distribution>>);

impl ByKey {
    pub fn add(&mut self, key: EventKey, stats: &Distribution) {
        self.0.entry(key).or_default().merge(stats);
    }

    pub fn add_packed(&mut self, packed: &Packed) {
        for head in packed.heads.iter().filter(|head| !head.counts.is_empty()) {
            self.0.entry(head.key).or_default().merge_counts(head.total, head.max, packed.counts_of(head));
        }
    }

    pub fn get(&self, key: EventKey) -> Option<&Distribution> {
        self.0.get(&key).map(|stats| &**stats)
    }

    pub fn iter(&self) -> impl Iterator<Item = (EventKey, &Distribution)> {
        self.0.iter().map(|(&key, stats)| (key, &**stats))
    }

    /// Each key, with its calls and time.
    pub fn sums(&self) -> impl Iterator<Item = (EventKey, u64, Nanos)> {
        self.0.iter().map(|(&key, stats)| (key, stats.calls(), stats.total))
    }

    /// Merged and sorted by name: one event may have had several numbers, and several numbers one name.
    pub fn into_named(self, names: &Names) -> Result<Vec<EventStats>> {
        let mut by_name = BTreeMap::<(EventName, bool), Box<Distribution>>::new();
        for (key, stats) in self.0.into_iter().filter(|(_, stats)| stats.calls() != 0) {
            by_name
                .entry((names.key(key), key.is_idle()))
                .and_modify(|sum| sum.merge(&stats))
                .or_insert(stats);
        }
        let mut named = Vec::new();
        named.try_reserve_exact(by_name.len())?;
        named.extend(by_name.into_iter().map(|((event, idle), stats)| EventStats {
            event,
            idle,
            stats: *stats,
        }));
        crate::headroom::ensure()?;
        Ok(named)
    }
}
