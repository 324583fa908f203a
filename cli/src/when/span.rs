//! A stretch of time.

use waitscope::{Nanos, Timestamp};

/// A stretch of time, both ends included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Span {
    pub const ALWAYS: Self = Self { from: Timestamp(i64::MIN), to: Timestamp(i64::MAX) };

    pub fn starting(from: Timestamp, length: Nanos) -> Self {
        Self { from, to: from + length }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}

/// The start of the second that a moment is in.
pub fn second_of(at: Timestamp) -> Timestamp {
    at - Nanos(at.0.rem_euclid(1_000_000_000) as u64)
}

/// History's seconds end a little after the clock's.
pub fn nearest_second(at: Timestamp) -> Timestamp {
    second_of(at + Nanos::from_millis(500))
}
