//! Which step an interval belongs to.

use super::window::{SECOND, Window};
use crate::units::{Nanos, Timestamp};

/// The lengths of the intervals that history is kept in.
const GRAINS: [Nanos; 3] = [SECOND, Nanos(60 * SECOND.0), Nanos(3600 * SECOND.0)];

/// A worker that was held up makes an interval that is longer than its grain, by no more than this.
const SLACK: Nanos = Nanos(15 * SECOND.0);

/// Steps of one length, of which one starts at `align`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Steps {
    pub length: Nanos,
    align: Timestamp,
}

impl Steps {
    pub fn new(length: Nanos, align: Timestamp) -> Self {
        Self { length, align }.in_whole(SECOND)
    }

    /// The longest intervals that none of the steps cuts through.
    pub fn grain(self) -> Nanos {
        let fits =
            |grain: &Nanos| self.length.0.is_multiple_of(grain.0) && self.align.0 % grain.0 as i64 == 0;
        GRAINS.into_iter().rfind(fits).unwrap_or(SECOND)
    }

    /// The step of an interval. If that is too coarse for the steps, they are widened from here on: history only
    /// gets finer towards the present, so this is nearly always at the first interval.
    pub fn place(&mut self, interval: Window) -> Window {
        let grain = GRAINS.into_iter().find(|&grain| interval.length() <= grain + SLACK);
        *self = self.in_whole(grain.unwrap_or(GRAINS[GRAINS.len() - 1]));
        let middle = interval.middle();
        let into = (i128::from(middle.0) - i128::from(self.align.0)).rem_euclid(self.length.0.into());
        let since = middle - Nanos(into as u64);
        let step = Window { since, until: since + self.length };
        let half = Nanos(SECOND.0 / 2);
        let rounded =
            Window { since: interval.since + half, until: interval.until - half }.in_whole_seconds();
        if interval.length() > self.length + SECOND { step.joined(rounded) } else { step }
    }

    fn in_whole(self, grain: Nanos) -> Self {
        Self {
            length: Nanos(self.length.0.min(i64::MAX as u64).next_multiple_of(grain.0)),
            align: self.align - Nanos(self.align.0.rem_euclid(grain.0 as i64) as u64),
        }
    }
}
