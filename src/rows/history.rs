//! The rows of `waitscope_history`.

use super::declaration::{Audience, row};
use crate::model::{EventName, HistoryPoint};
use crate::units::{Nanos, Timestamp};

/// A row of `waitscope_history`.
#[derive(Clone, Debug)]
pub struct HistoryRow {
    at: Timestamp,
    interval: Nanos,
    event: EventName,
    calls: Option<u64>,
    time: Nanos,
}

impl HistoryRow {
    /// One row for `CPU*`, and one for each event that had any load.
    pub fn of(point: &HistoryPoint) -> impl Iterator<Item = Self> {
        let cpu = EventName::cpu();
        point.load.iter().map(move |load| Self {
            at: point.at,
            interval: point.interval,
            event: load.event.clone(),
            calls: (load.event != cpu).then_some(load.calls),
            time: load.time,
        })
    }
}

row!(HistoryRow, Audience::Statistics, |row| {
    "at": Time => row.at,
    "wait_event_type": Text => row.event.class.clone(),
    "wait_event": Text => row.event.name.clone(),
    "calls": Int8 in Calls => row.calls,
    "active_sessions": Float => row.time.0 as f64 / row.interval.0.max(1) as f64,
    "interval_ms": Float in Millis => row.interval,
});
