//! The load over time.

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
