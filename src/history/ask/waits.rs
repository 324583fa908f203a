//! The waits that finished in a window, with their histograms.

use std::collections::BTreeMap;

use super::answer::{Answer, Summing};
use super::coverage::Coverage;
use super::dimension::Dimension;
use super::question::Question;
use super::sieve::Sieve;
use super::window::Period;
use crate::Result;
use crate::histogram::Distribution;
use crate::history::Store;
use crate::history::codec::Lists;
use crate::history::model::{Interval, Names};
use crate::model::{EventName, EventStats, IdleInTransaction, Text, Totals};
use crate::units::Nanos;

/// Beyond so many histograms, new events go to `Overflow`.
const MAX_HISTOGRAMS: usize = 20_000;

/// The waits that the processes of one type finished in a period, each with all of its time.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowTotals {
    /// What was found of the window, or of the whole minutes around it.
    pub period: Period,
    /// The waits. There is no `CPU*`.
    pub totals: Totals,
    /// How much of the idle ones was inside a transaction.
    pub idle_in_transaction: Vec<IdleInTransaction>,
}

impl Question {
    /// The waits that finished, idle ones included, for each type of process. They are kept by event and type
    /// alone, so any other filter is refused.
    pub fn waits(&self, store: &Store) -> Result<Answer<WindowTotals>> {
        self.filter.only_by(Dimension::OF_WAITS, "the histograms of waits")?;
        let summing = Waits {
            question: self.clone(),
            names: Names::default(),
            sieve: Sieve::default(),
            sums: BTreeMap::new(),
            period: None,
        };
        Answer::new(store, self.wanted(Lists::EventLatencies)?, summing)
    }
}

#[derive(Default)]
struct Sum {
    waits: Distribution,
    in_transaction: (u64, Nanos),
}

struct Waits {
    question: Question,
    names: Names,
    sieve: Sieve,
    /// By backend type, event, and whether they were idle.
    sums: BTreeMap<(Text, EventName, bool), Box<Sum>>,
    /// Known once all is summed.
    period: Option<Period>,
}

impl Summing<WindowTotals> for Waits {
    fn begin(&mut self, names: Names) -> Result<()> {
        self.sieve = Sieve::new(&self.question, &names)?;
        self.names = names;
        Ok(())
    }

    fn add(&mut self, interval: Interval, coverage: &mut Coverage) -> Result<()> {
        for latency in &interval.event_latencies {
            let verdict = self.sieve.events.at(latency.event).max(self.sieve.origins.at(latency.origin));
            if !verdict.tally(latency.waits.total, coverage) {
                continue;
            }
            let origin = self.names.origins.get(latency.origin as usize);
            let backend_type = origin.and_then(|origin| origin.backend_type.clone()).unwrap_or_default();
            let event = self.names.events.get(latency.event as usize).cloned();
            let mut key = (backend_type, event.unwrap_or_else(EventName::overflow), latency.is_idle);
            if self.sums.len() >= MAX_HISTOGRAMS && !self.sums.contains_key(&key) {
                key.1 = EventName::overflow();
            }
            let sum = self.sums.entry(key).or_default();
            sum.waits.merge(&latency.waits);
            if latency.is_in_transaction {
                let (calls, total) = sum.in_transaction;
                sum.in_transaction =
                    (calls.saturating_add(latency.waits.calls()), total + latency.waits.total);
            }
        }
        Ok(())
    }

    fn finish(&mut self, coverage: &mut Coverage) -> Result<()> {
        self.period = coverage.period;
        Ok(())
    }

    fn next_row(&mut self) -> Option<WindowTotals> {
        let mut row = WindowTotals { period: self.period?, ..WindowTotals::default() };
        row.totals.backend_type = self.sums.first_key_value()?.0.0.clone();
        while let Some(entry) = self.sums.first_entry().filter(|it| it.key().0 == row.totals.backend_type) {
            let ((backend_type, event, idle), sum) = entry.remove_entry();
            if idle {
                let (of, (calls, total)) = ((None, backend_type, event.clone()), sum.in_transaction);
                row.idle_in_transaction.push(IdleInTransaction { of, calls, total });
            }
            row.totals.waits.push(EventStats { event, idle, stats: sum.waits });
        }
        Some(row)
    }
}
