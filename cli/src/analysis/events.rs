//! Statistics by event: choosing them, adding them up, and subtracting an earlier reading.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use waitscope::Nanos;
use waitscope::histogram::{self, Distribution};
use waitscope::model::{EventName, EventStats, Info, Snapshot, Totals};

/// `name`, `type:name` or `type:*`, in any letter case.
#[derive(Clone, Debug)]
pub struct EventPattern(pub String);

impl FromStr for EventPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().is_empty() {
            Err("name an event, such as WALSync")
        } else {
            Ok(Self(text.trim().into()))
        }
    }
}

impl EventPattern {
    pub fn matches(&self, event: &EventName) -> bool {
        let same = |typed: &str, name: &str| typed.to_lowercase() == name.to_lowercase();
        let qualified = |(class, name)| same(class, &event.class) && (name == "*" || same(name, &event.name));
        same(&self.0, &event.name) || self.0.split_once(':').is_some_and(qualified)
    }
}

/// The waits that finished between two readings of a session or of one type's totals.
pub fn added(later: &[EventStats], earlier: &[EventStats]) -> Vec<EventStats> {
    let mut added = Vec::new();
    for now in later {
        let first = earlier.partition_point(|then| then.event < now.event);
        let then =
            earlier[first..].iter().take(2).find(|then| then.event == now.event && then.idle == now.idle);
        if then.is_some_and(|then| then.stats.total == now.stats.total && then.stats == now.stats) {
            continue;
        }
        let stats = then.map_or_else(|| now.stats.clone(), |then| now.stats.since(&then.stats));
        if stats.calls() > 0 {
            added.push(EventStats { event: now.event.clone(), idle: now.idle, stats });
        }
    }
    added
}

/// The same for each type of process.
pub fn added_totals(later: &Snapshot, earlier: &Snapshot) -> Vec<Totals> {
    let since = |now: &Totals| {
        let then = earlier.totals.iter().find(|then| then.backend_type == now.backend_type);
        Totals {
            backend_type: now.backend_type.clone(),
            cpu: now.cpu - then.map_or(Nanos(0), |then| then.cpu),
            waits: added(&now.waits, then.map_or(&[], |then| &then.waits)),
        }
    };
    later.totals.iter().map(since).collect()
}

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

/// Why one reading cannot be subtracted from another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Break {
    Reset,
    Restart,
    OtherCluster,
}

impl Break {
    pub fn between(earlier: &Info, later: &Info) -> Option<Self> {
        if earlier.segment_id == later.segment_id {
            return (earlier.reset_at != later.reset_at).then_some(Self::Reset);
        }
        Some(if earlier.data_directory == later.data_directory { Self::Restart } else { Self::OtherCluster })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::Restart => "restart",
            Self::OtherCluster => "other_cluster",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{event, waits};

    #[test]
    fn a_pattern_ignores_case_and_may_name_the_type() {
        let matches = |typed: &str| typed.parse::<EventPattern>().unwrap().matches(&event("IO:WalSync"));
        assert!(["WALSync", "walsync", "io:WALSYNC", "IO:*"].into_iter().all(matches));
        assert!(!["wal", "Lock:WalSync", "IO"].into_iter().any(matches));
    }

    #[test]
    fn idle_and_active_waits_are_subtracted_apart() {
        let idle = |durations: &[u64]| EventStats { idle: true, ..waits("Client:ClientRead", durations) };
        let earlier = [waits("Client:ClientRead", &[5]), idle(&[900])];
        let later = [waits("Client:ClientRead", &[5]), idle(&[900, 70]), waits("IO:WalSync", &[3])];
        assert_eq!(added(&later, &earlier), [idle(&[70]), waits("IO:WalSync", &[3])]);
    }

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
