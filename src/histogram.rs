//! The latency histogram: its buckets, and what can be told from them.
//!
//! ```text
//! bucket   0..4            4..124                                124
//! covers   0 to 1,024 ns   2^10 to 2^40 ns, four to an octave    2^40 ns and over
//! ```

use crate::units::Nanos;

/// Buckets in a histogram.
pub const BUCKETS: usize = if cfg!(loom) { 2 } else { 125 };

/// Buckets in the coarse form, which has one to an octave.
pub const OCTAVES: usize = 32;

/// The bucket that holds a duration.
#[inline(always)]
pub fn bucket_of(duration: Nanos) -> usize {
    let shift = (duration.0 >> 10 | 1).ilog2();
    let bucket = shift as usize * 4 + (duration.0 >> 8 >> shift) as usize;
    if bucket >= BUCKETS {
        std::hint::cold_path();
        return BUCKETS - 1;
    }
    bucket
}

/// The shortest duration in a bucket, which is also the exclusive upper edge of the one before.
pub fn lower_edge(bucket: usize) -> Nanos {
    let (octave, quarter) = (bucket / 4, (bucket % 4) as u64);
    Nanos(if octave == 0 { quarter << 8 } else { (4 + quarter) << (octave + 7) })
}

/// The exclusive upper edge of a bucket. The last has none.
pub fn upper_edge(bucket: usize) -> Option<Nanos> {
    (bucket + 1 < BUCKETS).then(|| lower_edge(bucket + 1))
}

/// The durations of a set of finished waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Distribution {
    /// Their sum.
    pub total: Nanos,
    /// The longest.
    pub max: Nanos,
    /// How many fell in each bucket.
    pub buckets: [u64; BUCKETS],
}

impl Default for Distribution {
    fn default() -> Self {
        Self { total: Nanos(0), max: Nanos(0), buckets: [0; BUCKETS] }
    }
}

impl Distribution {
    /// How many waits there were. It is stored nowhere, so it cannot disagree with the buckets.
    pub fn calls(&self) -> u64 {
        self.buckets.iter().fold(0, |sum, &count| sum.wrapping_add(count))
    }

    /// Adds one wait.
    pub fn record(&mut self, duration: Nanos) {
        let count = &mut self.buckets[bucket_of(duration)];
        *count = count.wrapping_add(1);
        self.total += duration;
        self.max = self.max.max(duration);
    }

    /// Adds all the waits of `other`.
    pub fn merge(&mut self, other: &Self) {
        for (count, more) in self.buckets.iter_mut().zip(&other.buckets) {
            *count = count.wrapping_add(*more);
        }
        self.total += other.total;
        self.max = self.max.max(other.max);
    }

    /// The waits that were added after `earlier` was read. If the longest wait is not among them, `max` is
    /// only as exact as its bucket.
    pub fn since(&self, earlier: &Self) -> Self {
        let buckets = std::array::from_fn(|at| self.buckets[at].saturating_sub(earlier.buckets[at]));
        let mut added = Self { total: self.total - earlier.total, max: self.max, buckets };
        added.max = added.within_longest_bucket(self.max);
        added
    }

    /// The nearest value to `max` that the buckets and the total allow.
    fn within_longest_bucket(&self, max: Nanos) -> Nanos {
        let Some(last) = self.buckets.iter().rposition(|&count| count != 0) else { return Nanos(0) };
        if self.calls() == 1 {
            return self.total;
        }
        let ceiling = upper_edge(last).map_or(self.total, |edge| self.total.min(edge - Nanos(1)));
        max.max(lower_edge(last)).min(ceiling)
    }

    /// The duration that the share `quantile` of the waits did not exceed: within 12.5% from 1,024 ns to
    /// 2^40 ns, and within 256 ns below. `None` if there are no waits.
    pub fn quantile(&self, quantile: f64) -> Option<Nanos> {
        let calls = self.calls();
        let rank = ((quantile * calls as f64).ceil() as u64).max(1);
        let mut seen = 0u64;
        let bucket = self.buckets.iter().position(|&count| {
            seen = seen.saturating_add(count);
            seen >= rank
        })?;
        Some(match upper_edge(bucket) {
            Some(upper) if rank < calls => Nanos((lower_edge(bucket).0 + upper.0) / 2).min(self.max),
            _ => self.max,
        })
    }

    /// The counts by octave: under 1,024 ns, then `[2^(i+9), 2^(i+10))` ns, then 2^40 ns and over.
    pub fn octaves(&self) -> [u64; OCTAVES] {
        let mut octaves = [0u64; OCTAVES];
        for (bucket, &count) in self.buckets.iter().enumerate() {
            octaves[bucket / 4] = octaves[bucket / 4].wrapping_add(count);
        }
        octaves
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn of(durations: &[u64]) -> Distribution {
        let mut distribution = Distribution::default();
        durations.iter().for_each(|&nanos| distribution.record(Nanos(nanos)));
        distribution
    }

    #[test]
    fn each_edge_separates_two_buckets() {
        for bucket in 1..BUCKETS {
            assert_eq!(bucket_of(lower_edge(bucket)), bucket);
            assert_eq!(bucket_of(lower_edge(bucket) - Nanos(1)), bucket - 1);
        }
        assert_eq!(bucket_of(Nanos(u64::MAX)), BUCKETS - 1);
    }

    #[test]
    fn buckets_nest_in_octaves() {
        assert_eq!(of(&[0, 1023]).octaves()[0], 2);
        for octave in 1..=30 {
            assert_eq!(of(&[1 << (octave + 9), (1 << (octave + 10)) - 1]).octaves()[octave], 2);
        }
        assert_eq!(of(&[1 << 40, 1 << 60]).octaves()[31], 2);
    }

    #[test]
    fn quantiles_are_within_an_eighth_of_the_sorted_truth() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut durations: Vec<u64> =
                (0..random.usize(1..400)).map(|_| 2f64.powf(10.0 + 30.0 * random.f64()) as u64).collect();
            let distribution = of(&durations);
            durations.sort_unstable();
            for quantile in [0.5, 0.95, 0.99] {
                let truth = durations[(quantile * durations.len() as f64).ceil() as usize - 1] as f64;
                let shown = distribution.quantile(quantile).unwrap().0 as f64;
                assert!((shown - truth).abs() <= truth / 8.0, "{shown} for {truth}");
            }
        }
        assert_eq!(of(&[]).quantile(0.5), None);
    }

    #[test]
    fn a_difference_does_not_inherit_an_earlier_maximum() {
        let earlier = of(&[9_000_000]);
        assert_eq!(of(&[9_000_000, 5_000]).since(&earlier), of(&[5_000]));
        assert_eq!(of(&[9_000_000, 5_000, 4_200]).since(&earlier).max, Nanos(5_119));
    }
}
