//! Which step an interval belongs to.

use super::window::{SECOND, Window};
use crate::history::model::{DAY, HOUR, MINUTE};
use crate::units::{Nanos, Timestamp};

/// A worker that was held up makes a second longer, by no more than this.
const SLACK: Nanos = Nanos(15 * SECOND.0);

/// Steps of one length, of which one starts at `align`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Steps {
    pub length: Nanos,
    pub align: Timestamp,
}

impl Steps {
    pub fn new(length: Nanos, align: Timestamp) -> Self {
        Self { length, align }.in_whole(SECOND)
    }

    /// The step that holds an interval's middle, stretched to hold all of it.
    ///
    /// A minute, an hour or a day that does not fit is all that is left of its time, and the steps are widened from there
    /// on. History only gets finer towards the present, so that is nearly always from the start.
    pub fn place(&mut self, interval: Window) -> Window {
        let half = Nanos(SECOND.0 / 2);
        let rounded =
            Window { since: interval.since + half, until: interval.until - half }.in_whole_seconds();
        for (grain, finer) in
            [(MINUTE as u64, SECOND.0), (HOUR as u64, MINUTE as u64), (DAY as u64, HOUR as u64)]
        {
            let step = self.around(interval.middle());
            if interval.length() > Nanos(finer) + SLACK && step.joined(rounded) != step {
                *self = self.in_whole(Nanos(grain));
            }
        }
        let step = self.around(interval.middle());
        if interval.length() > self.length + SECOND { step.joined(rounded) } else { step }
    }

    fn around(self, moment: Timestamp) -> Window {
        let into = (i128::from(moment.0) - i128::from(self.align.0)).rem_euclid(self.length.0.into());
        let since = moment - Nanos(into as u64);
        Window { since, until: since + self.length }
    }

    fn in_whole(self, grain: Nanos) -> Self {
        Self {
            length: Nanos(self.length.0.min(i64::MAX as u64).next_multiple_of(grain.0)),
            align: self.align - Nanos(self.align.0.rem_euclid(grain.0 as i64) as u64),
        }
    }
}
