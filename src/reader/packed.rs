//! Cells as a reader keeps them: most buckets are empty, and a thousand sessions' worth of zeros cost more to
//! store than to read.

use std::collections::BTreeMap;
use std::ops::Range;

use super::names::Names;
use crate::Result;
use crate::histogram::Distribution;
use crate::model::{EventName, EventStats};
use crate::shared::key::EventKey;
use crate::units::Nanos;

struct Cell {
    key: EventKey,
    total: Nanos,
    max: Nanos,
    first_bucket: usize,
    /// Where the buckets from the first in use to the last are, in `counts`.
    counts: Range<usize>,
}

/// The cells of one session that have any waits.
#[derive(Default)]
pub struct Packed {
    cells: Vec<Cell>,
    counts: Vec<u64>,
}

impl Packed {
    pub fn push(&mut self, key: EventKey, stats: &Distribution) {
        let is_used = |&count: &u64| count != 0;
        let Some(first_bucket) = stats.buckets.iter().position(is_used) else { return };
        let last_bucket = stats.buckets.iter().rposition(is_used).unwrap_or(first_bucket);
        let start = self.counts.len();
        self.counts.extend_from_slice(&stats.buckets[first_bucket..=last_bucket]);
        let counts = start..self.counts.len();
        self.cells.push(Cell { key, total: stats.total, max: stats.max, first_bucket, counts });
    }

    pub fn named(&self, names: &Names) -> Result<Vec<EventStats>> {
        let mut sums = ByKey::default();
        sums.add_packed(self);
        sums.into_named(names)
    }

    /// The time and number of the waits that were not idle.
    pub fn active(&self) -> (Nanos, u64) {
        let active = || self.cells.iter().filter(|cell| !cell.key.is_idle());
        let counts = active().flat_map(|cell| &self.counts[cell.counts.clone()]);
        (active().map(|cell| cell.total).sum(), counts.fold(0, |sum, &count| sum.wrapping_add(count)))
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
        for cell in &packed.cells {
            let sum = self.0.entry(cell.key).or_default();
            for (count, more) in
                sum.buckets[cell.first_bucket..].iter_mut().zip(&packed.counts[cell.counts.clone()])
            {
                *count = count.wrapping_add(*more);
            }
            sum.total += cell.total;
            sum.max = sum.max.max(cell.max);
        }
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
