//! Statistics by event: adding them up, and drawing their histograms.

use std::collections::BTreeMap;
use std::ops::Range;

use waitscope::Nanos;
use waitscope::histogram::{self, Distribution};
use waitscope::model::{EventName, EventStats, Totals};

/// One distribution for each event.
pub fn merged<'a>(waits: impl IntoIterator<Item = &'a EventStats>) -> BTreeMap<EventName, Distribution> {
    let mut events = BTreeMap::<_, Distribution>::new();
    for waits in waits {
        events.entry(waits.event.clone()).or_default().merge(&waits.stats);
    }
    events
}

/// The waits of all types of process that are load.
pub fn active(totals: &[Totals]) -> impl Iterator<Item = &EventStats> {
    totals.iter().flat_map(|totals| &totals.waits).filter(|waits| !waits.idle)
}

/// A bar of a histogram.
pub struct Bar {
    pub lower: Nanos,
    /// Exclusive. The last bucket has none.
    pub upper: Option<Nanos>,
    pub calls: u64,
}

/// The buckets from the first that has waits to the last.
pub fn occupied(stats: &Distribution) -> Range<usize> {
    let first = stats.buckets.iter().position(|&count| count != 0).unwrap_or(0);
    first..stats.buckets.iter().rposition(|&count| count != 0).map_or(0, |last| last + 1)
}

/// The occupied buckets, joined in twos or fours if there would be more than `most`.
pub fn bars(stats: &Distribution, most: usize) -> Vec<Bar> {
    let buckets = occupied(stats);
    let step = [1, 2].into_iter().find(|&step| buckets.len().div_ceil(step) <= most).unwrap_or(4);
    let bar = |first: usize| Bar {
        lower: histogram::lower_edge(first),
        upper: histogram::upper_edge(first + step - 1),
        calls: stats.buckets[first..].iter().take(step).fold(0, |sum, &count| count.saturating_add(sum)),
    };
    (buckets.start / step * step..buckets.end).step_by(step).map(bar).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::waits;

    #[test]
    fn joined_bars_lose_no_wait() {
        let stats = waits("IO:WalSync", &[300, 5_000, 5_001, 1 << 50]).stats;
        for most in [10, 70, 200] {
            let bars = bars(&stats, most);
            assert_eq!(bars.iter().map(|bar| bar.calls).sum::<u64>(), 4);
            assert!(bars.windows(2).all(|pair| pair[0].upper == Some(pair[1].lower)));
        }
    }
}
