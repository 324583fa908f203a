//! Stretches of time.

use std::ops::Range;

use crate::history::model::{self, Interval};
use crate::units::{Nanos, Timestamp};

pub(super) const SECOND: Nanos = Nanos(model::SECOND as u64);

/// The time from `since` up to, but not including, `until`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// Its start.
    pub since: Timestamp,
    /// Its end.
    pub until: Timestamp,
}

impl Window {
    /// All time.
    pub const ALL: Self = Self { since: Timestamp(i64::MIN), until: Timestamp(i64::MAX) };

    /// How long it is.
    pub fn length(self) -> Nanos {
        self.until.since(self.since)
    }

    /// The window just as long that is `earlier` before this one.
    pub fn earlier_by(self, earlier: Nanos) -> Self {
        Self { since: self.since - earlier, until: self.until - earlier }
    }

    /// Widened to whole seconds, which is as fine as history gets.
    pub fn in_whole_seconds(self) -> Self {
        let floor = |time: Timestamp| time - Nanos(time.0.rem_euclid(SECOND.0 as i64) as u64);
        Self { since: floor(self.since), until: floor(self.until + (SECOND - Nanos(1))) }
    }

    pub(super) fn of(interval: &Interval) -> Self {
        Self { since: interval.start, until: interval.end }
    }

    pub(super) fn middle(self) -> Timestamp {
        self.since + Nanos(self.length().0 / 2)
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.since < other.until && other.since < self.until
    }

    /// The shortest window that holds both.
    pub(super) fn joined(self, other: Self) -> Self {
        Self { since: self.since.min(other.since), until: self.until.max(other.until) }
    }
}

impl From<Range<Timestamp>> for Window {
    fn from(range: Range<Timestamp>) -> Self {
        Self { since: range.start, until: range.end }
    }
}

impl From<Window> for Range<Timestamp> {
    fn from(window: Window) -> Self {
        window.since..window.until
    }
}

/// The time that a row is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Period {
    /// By the wall clock.
    pub window: Window,
    /// How much of it was watched.
    pub watched: Nanos,
}

impl Period {
    /// The number of sessions that would have spent `time` if they were active all the while.
    pub fn active_sessions(self, time: Nanos) -> f64 {
        if self.watched.0 == 0 { 0.0 } else { time.0 as f64 / self.watched.0 as f64 }
    }
}
