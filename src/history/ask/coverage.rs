//! What an answer really covers.

use super::window::{Period, SECOND, Window};
use crate::model::Text;
use crate::units::Nanos;

const MAX_GAPS: usize = 1000;

/// What an answer really covers. It is complete once the last row has been read.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Coverage {
    /// The window that was asked for, in whole seconds.
    pub asked: Window,
    /// From the start of the first interval that was found to the end of the last. `None` if there was none.
    pub period: Option<Period>,
    /// The step of the rows. It is longer than was asked for where nothing finer is kept.
    pub step: Option<Nanos>,
    /// The first thousand stretches within the period that nobody watched, or that were damaged.
    pub gaps: Vec<Window>,
    /// The blocks that could not be read.
    pub damaged_blocks: u64,
    /// Why the history's folder, or a file in it, could not be read.
    pub unreadable: Option<Text>,
    /// The time that passed the filter.
    pub total: Nanos,
    /// Time in `<other>` that the filter could not see into. It is in no row, though some of it may belong there.
    pub unseen: Nanos,
    /// The processors that the host could use at the end of the period, if that is known.
    pub cores: Option<u32>,
}

impl Coverage {
    /// Whether the period reaches beyond the window, because only coarser sums are left there.
    pub fn is_widened(&self) -> bool {
        self.period.is_some_and(|Period { window, .. }| {
            self.asked.since.since(window.since) >= SECOND || window.until.since(self.asked.until) >= SECOND
        })
    }

    pub(super) fn add(&mut self, window: Window, watched: Nanos) {
        let period = self.period.get_or_insert(Period { window, watched: Nanos(0) });
        let gap = Window { since: period.window.until, until: window.since };
        if gap.length().0 >= SECOND.0 / 2 && self.gaps.len() < MAX_GAPS {
            self.gaps.push(gap);
        }
        *period = Period { window: period.window.joined(window), watched: period.watched + watched };
    }
}
