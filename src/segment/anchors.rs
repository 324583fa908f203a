//! From ticks to wall-clock time.
//!
//! The clock's scale is off by some parts in a million, and the wall clock is slewed and stepped. So whenever
//! the two have drifted apart, a new anchor ties them together again. It applies only to later ticks, which
//! keeps the time of an old record where it was.

use super::{Locked, Segment};
use crate::Result;
use crate::clock::{Scale, monotonic};
use crate::format::stamped::Stamped;
use crate::format::tables::{Anchor, Table};
use crate::units::{Nanos, Ticks, Timestamp};

/// Drift that calls for a new anchor.
const TOLERANCE: Nanos = Nanos(500_000);

impl Anchor {
    fn time_of(&self, ticks: Ticks) -> Timestamp {
        self.at + self.scale.between(self.ticks, ticks) - self.scale.between(ticks, self.ticks)
    }
}

/// A copy of a segment's anchors. It has at least one.
#[derive(Clone, Debug)]
pub struct Timeline(Vec<Anchor>);

impl Timeline {
    pub fn time_of(&self, ticks: Ticks) -> Timestamp {
        self.0[self.0.partition_point(|anchor| anchor.ticks <= ticks).saturating_sub(1)].time_of(ticks)
    }
}

impl Segment {
    fn first_anchor(&self) -> Anchor {
        Anchor { ticks: self.creation.created_ticks, at: self.creation.created_at, scale: self.clock.scale }
    }

    pub fn timeline(&self) -> Timeline {
        let anchors: Vec<Anchor> = self.log().collect();
        Timeline(if anchors.is_empty() { vec![self.first_anchor()] } else { anchors })
    }

    /// What [`Segment::timeline`] says of one reading, without copying it.
    pub fn time_of(&self, ticks: Ticks) -> Timestamp {
        let search = || {
            let anchor = |position| self.log_row::<Stamped<Anchor>>(position)?.read(position);
            let mut positions = self.log_positions(Table::Anchors);
            let mut low = positions.next()?;
            let mut high = positions.next_back().unwrap_or(low);
            while low < high {
                let middle = high - (high - low) / 2;
                (low, high) = if anchor(middle)?.ticks <= ticks { (middle, high) } else { (low, middle - 1) };
            }
            anchor(low)
        };
        // The search fails where it meets a position that was skipped, or that is being overwritten.
        search().map_or_else(|| self.timeline().time_of(ticks), |anchor| anchor.time_of(ticks))
    }

    /// The anchor to add, if the clocks have drifted apart.
    pub fn needed_anchor(&self) -> Option<Anchor> {
        let (ticks, at, steady, after) = (self.clock.now(), Timestamp::now(), monotonic(), self.clock.now());
        let was_interrupted = self.clock.scale.between(ticks, after).0 > TOLERANCE.0 / 10;
        let predicted = self.log::<Anchor>().next_back()?.time_of(ticks);
        let has_drifted = predicted.0.abs_diff(at.0) > TOLERANCE.0;
        (has_drifted && !was_interrupted).then(|| Anchor {
            ticks,
            at,
            scale: self.observed_scale(ticks, steady),
        })
    }

    /// The scale over the segment's life so far, where that is a better guess than the calibration.
    fn observed_scale(&self, ticks: Ticks, steady: Ticks) -> Scale {
        let nanos = u128::from(steady.0.saturating_sub(self.creation.created_monotonic.0));
        let observed =
            (nanos << 32).checked_div(ticks.0.saturating_sub(self.creation.created_ticks.0).into());
        let calibrated = u128::from(self.clock.scale.0);
        let is_credible =
            |scale: &u128| nanos > 10_000_000_000 && scale.abs_diff(calibrated) < calibrated / 1000;
        Scale(observed.filter(is_credible).unwrap_or(calibrated) as u64)
    }
}

impl Locked<'_> {
    pub(super) fn set_up_anchors(&self) -> Result<()> {
        self.add_anchor(&self.first_anchor())
    }

    /// Adds an anchor if one is needed. Without room for it, times drift but nothing else suffers.
    pub fn anchor(&self) {
        if let Some(anchor) = self.needed_anchor() {
            let _ = self.add_anchor(&anchor);
        }
    }

    fn add_anchor(&self, anchor: &Anchor) -> Result<()> {
        self.append(|row: &Stamped<Anchor>, position| row.write(position, anchor)).map(drop)
    }
}
