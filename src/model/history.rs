//! The load over time.

use std::collections::BTreeMap;

use super::EventName;
use crate::units::{Nanos, Timestamp};

/// The time that all sessions together spent on one event, or on `CPU*`, in one interval.
#[derive(Clone, Debug, PartialEq)]
pub struct EventLoad {
    /// The event.
    pub event: EventName,
    /// Waits that finished in the interval.
    pub calls: u64,
    /// Divided by the interval's length, this is the number of active sessions.
    pub time: Nanos,
}

/// The load in one interval, usually a second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HistoryPoint {
    /// When the interval ended.
    pub at: Timestamp,
    /// How long it was.
    pub interval: Nanos,
    /// `CPU*` first, then the events that had any load.
    pub load: Vec<EventLoad>,
}

impl HistoryPoint {
    pub(crate) fn new(at: Timestamp, interval: Nanos, cpu: Nanos, waits: ByEvent<EventName>) -> Self {
        let waits = waits.0.into_iter().map(|(event, (calls, time))| EventLoad { event, calls, time });
        let cpu = EventLoad { event: EventName::cpu(), calls: 0, time: cpu };
        Self { at, interval, load: std::iter::once(cpu).chain(waits).collect() }
    }
}

/// Calls and time, added up by event.
#[derive(Clone, Debug)]
pub(crate) struct ByEvent<K>(pub BTreeMap<K, (u64, Nanos)>);

impl<K: Ord> ByEvent<K> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn of(waits: impl Iterator<Item = (K, u64, Nanos)>) -> Self {
        let mut sums = Self::new();
        waits.for_each(|(event, calls, time)| sums.add(event, calls, time));
        sums
    }

    pub fn add(&mut self, event: K, calls: u64, time: Nanos) {
        let sum = self.0.entry(event).or_default();
        *sum = (sum.0.wrapping_add(calls), sum.1 + time);
    }
}
