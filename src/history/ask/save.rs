//! Saving the part of a window that passes a filter.

use std::io::Write;

use super::dimension::Dimension;
use super::question::Question;
use super::sieve::{Sieve, Verdict, prefer_queries};
use crate::Result;
use crate::history::Store;
use crate::history::model::{Interval, Names};
use crate::model::BlockerEntry;

impl Question {
    /// Writes the window out, for [`Store::from_bytes`]: what passes the filter in every tier, its texts, and the blockers
    /// that are wanted. Histograms that the filter cannot apply to are left out. Returns how many blocks were too
    /// damaged to copy.
    pub fn save(
        &self,
        store: &Store,
        is_wanted: &dyn Fn(&BlockerEntry) -> bool,
        out: &mut dyn Write,
    ) -> Result<u64> {
        self.check()?;
        let mut failure = None;
        let mut edit = |names: &Names, interval: &mut Interval| {
            if let Err(error) = self.narrow(names, interval) {
                (failure, *interval) = (Some(error), Interval::default());
            }
        };
        let damaged_blocks = store.save(self.window.in_whole_seconds().into(), &mut edit, is_wanted, out)?;
        failure.map_or(Ok(damaged_blocks), Err)
    }

    fn narrow(&self, names: &Names, interval: &mut Interval) -> Result<()> {
        let sieve = Sieve::new(self, names)?;
        if self.filters_by(|it| it == Dimension::Query) && !self.filters_by(Dimension::is_who) {
            prefer_queries(interval, |_| true)?;
        }
        for cells in [&mut interval.cells, &mut interval.small_queries] {
            cells.retain(|cell| sieve.verdict(cell) == Verdict::Passes);
        }
        interval.objects.retain(|cell| sieve.verdict_on_object(cell) == Verdict::Passes);
        interval.slow.retain(|slow| sieve.admits_slow(slow));
        let has_events = !self.filters_by(|it| !Dimension::OF_WAITS.contains(&it));
        interval.event_latencies.retain(|it| {
            has_events && sieve.events.at(it.event).max(sieve.origins.at(it.origin)) == Verdict::Passes
        });
        let has_queries = !self.filters_by(|it| it != Dimension::Query);
        interval.query_latencies.retain(|it| has_queries && sieve.queries.at(it.query) == Verdict::Passes);
        Ok(())
    }
}
