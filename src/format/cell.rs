//! The waits for one event, as they are stored and as they are copied out. [`super::stats`] has the protocol.

use super::plain::{Plain, plain_struct};
use crate::histogram::{BUCKETS, Distribution, bucket_of};
use crate::sync::Word;
use crate::units::Nanos;

plain_struct! {
    /// So many waits for one event key, taking so long.
    #[derive(Default)]
    Tally / SharedTally { key: u64, calls: u64, time: Nanos }
}

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Cell {
    /// Nanoseconds.
    pub(super) total: Word,
    /// The longest since the session was last reset.
    pub(super) max: Word,
    /// The longest before that.
    pub(super) earlier_max: Word,
    pub(super) buckets: [Word; BUCKETS],
}

impl Cell {
    /// For its writer, who needs no protocol.
    pub fn total(&self) -> Nanos {
        Nanos(self.total.get())
    }

    /// Likewise.
    pub(super) fn tally(&self, key: u64) -> Tally {
        let calls = self.buckets.iter().fold(0u64, |sum, count| sum.wrapping_add(count.get()));
        Tally { key, calls, time: self.total() }
    }

    fn longest(&self) -> Nanos {
        // `forget_max` raises the second before it lowers the first.
        Nanos(self.max.acquire().max(self.earlier_max.get()))
    }

    pub fn load(&self) -> Distribution {
        Distribution {
            total: Nanos::load(&self.total),
            max: self.longest(),
            buckets: Plain::load(&self.buckets),
        }
    }

    pub fn store(&self, stats: &Distribution) {
        stats.total.store(&self.total);
        stats.max.store(&self.max);
        self.earlier_max.set(0);
        stats.buckets.store(&self.buckets);
    }

    pub(super) fn clear(&self) {
        [&self.total, &self.max, &self.earlier_max]
            .into_iter()
            .chain(&self.buckets)
            .for_each(|word| word.set(0));
    }
}

/// A bucket, and so many waits in it.
pub type Count = (usize, u64);

/// A copy of a cell that leaves out the empty buckets, which are nearly all.
pub struct Sparse {
    pub total: Nanos,
    pub max: Nanos,
    length: usize,
    /// There is room for one wait to be recorded after a cell is copied.
    counts: [Count; BUCKETS + 1],
}

impl Default for Sparse {
    fn default() -> Self {
        Self { total: Nanos(0), max: Nanos(0), length: 0, counts: [(0, 0); BUCKETS + 1] }
    }
}

impl Sparse {
    pub(super) fn clear(&mut self) {
        (self.total, self.max, self.length) = (Nanos(0), Nanos(0), 0);
    }

    pub(super) fn copy(&mut self, cell: &Cell) {
        /// So many buckets are passed over with one comparison.
        const STRIDE: usize = if cfg!(loom) { 1 } else { 5 };
        const { assert!(BUCKETS.is_multiple_of(STRIDE)) };

        (self.total, self.max, self.length) = (Nanos::load(&cell.total), cell.longest(), 0);
        for (number, words) in cell.buckets.as_chunks::<STRIDE>().0.iter().enumerate() {
            let counts = <[u64; STRIDE]>::load(words);
            if counts.iter().fold(0, |any, count| any | count) != 0 {
                let buckets = (number * STRIDE..).zip(counts);
                buckets.filter(|&(_, waits)| waits != 0).for_each(|count| self.push(count));
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, count: Count) {
        self.counts[self.length] = count;
        self.length += 1;
    }

    /// Replaces what was copied of one bucket.
    pub(super) fn correct(&mut self, count: Count) {
        match self.counts[..self.length].iter_mut().find(|(bucket, _)| *bucket == count.0) {
            Some(copied) => *copied = count,
            None => self.push(count),
        }
    }

    /// Adds one wait.
    pub(super) fn record(&mut self, duration: Nanos) {
        self.push((bucket_of(duration), 1));
        self.total += duration;
        self.max = self.max.max(duration);
    }

    /// A bucket may be listed twice.
    pub fn counts(&self) -> &[Count] {
        &self.counts[..self.length]
    }

    pub fn calls(&self) -> u64 {
        calls_in(self.counts())
    }

    pub fn to_distribution(&self) -> Distribution {
        let mut whole = Distribution::default();
        whole.merge_counts(self.total, self.max, self.counts());
        whole
    }
}

pub fn calls_in(counts: &[Count]) -> u64 {
    counts.iter().fold(0, |sum, &(_, waits)| sum.wrapping_add(waits))
}

impl Distribution {
    /// Like [`Distribution::merge`], for waits whose buckets are listed.
    pub(crate) fn merge_counts(&mut self, total: Nanos, max: Nanos, counts: &[Count]) {
        for &(bucket, waits) in counts {
            self.buckets[bucket] = self.buckets[bucket].wrapping_add(waits);
        }
        self.total += total;
        self.max = self.max.max(max);
    }
}
