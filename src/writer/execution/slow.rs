//! Keeps the details of a slow execution until the host takes them.

use super::Writer;
use crate::Result;
use crate::format::cell::Tally;
use crate::format::plain::ShortStatement;
use crate::format::record::EndedExecution;
use crate::format::stats::CELLS;
use crate::format::tables::StatementText;
use crate::units::Nanos;

/// An execution that took longer than the host's threshold.
pub struct Slow {
    pub threshold: Nanos,
    pub ended: Option<EndedExecution>,
    pub waits: Vec<Tally>,
    pub text: StatementText,
}

impl Writer {
    /// Keeps the details of each execution that takes at least `threshold`, for [`Writer::take_slow`].
    pub fn set_slow_threshold(&mut self, threshold: Option<Nanos>) -> Result<()> {
        match (threshold, &mut self.tracker.slow) {
            (None, slow) => *slow = None,
            (Some(threshold), Some(slow)) => slow.threshold = threshold,
            (Some(threshold), slow) => {
                crate::headroom::ensure()?;
                let waits = Vec::with_capacity(CELLS);
                *slow =
                    Some(Box::new(Slow { threshold, ended: None, waits, text: StatementText::default() }));
            }
        }
        Ok(())
    }

    /// The latest slow execution, once, with its longest waits first.
    pub fn take_slow(&mut self) -> Option<(EndedExecution, &Slow)> {
        let slow = self.tracker.slow.as_mut()?;
        let ended = slow.ended.take()?;
        slow.waits.sort_unstable_by_key(|wait| std::cmp::Reverse(wait.time));
        Some((ended, slow))
    }

    #[cold]
    pub(super) fn keep_slow_details(&mut self, statement: Option<ShortStatement>) {
        let text = statement.map(|text| StatementText::new(text.bytes())).or_else(|| self.query_text());
        let Some(slow) = &mut self.tracker.slow else { return };
        slow.text = text.unwrap_or_default();
        slow.waits.clear();
        // There is room for every cell, so this does not allocate.
        slow.waits.extend(self.tallies.gains().take(CELLS));
    }
}
