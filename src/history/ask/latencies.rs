//! How long waits or executions took, step by step.

use std::collections::BTreeMap;

use super::answer::{Answer, Summing};
use super::coverage::Coverage;
use super::dimension::Dimension;
use super::question::Question;
use super::sieve::{Sieve, Verdict};
use super::steps::Steps;
use super::window::{Period, Window};
use crate::histogram::Distribution;
use crate::history::Store;
use crate::history::codec::Lists;
use crate::history::model::{Interval, Names, Work};
use crate::history::read::scan::Wanted;
use crate::units::Nanos;
use crate::{Error, Result};

const MAX_STEPS: u64 = 10_000;

/// What finished in one step, each with all of its time.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StepLatency {
    /// The step. On disk, histograms are kept by the minute.
    pub period: Period,
    /// How long they took.
    pub durations: Distribution,
}

impl Question {
    /// The waits that are load, for each [`step`](Self::step) that was watched. It takes the filters of
    /// [`waits`](Self::waits).
    pub fn wait_latencies(&self, store: &Store) -> Result<(Vec<StepLatency>, Coverage)> {
        self.filter.only_by(Dimension::OF_WAITS, "the histograms of waits")?;
        self.latencies(store, Lists::EventLatencies)
    }

    /// The same for executions, with a filter by query alone. A step is left out unless its histograms have nine in ten
    /// of its executions: a light query has one only in its heavier minutes, which would make it seem slow.
    pub fn query_latencies(&self, store: &Store) -> Result<(Vec<StepLatency>, Coverage)> {
        self.filter.only_by(&[Dimension::Query], "the histograms of queries")?;
        let (mut steps, coverage) = self.latencies(store, Lists::QueryLatencies)?;
        let Some(Period { window, .. }) = coverage.period else { return Ok((steps, coverage)) };
        let (mut executions, step) = (BTreeMap::new(), coverage.step);
        for row in (Self { window, group_by: vec![], step, ..self.clone() }).load(store)? {
            let row = row?;
            executions.insert(row.period.window.middle(), row.executions);
        }
        steps.retain(|StepLatency { period, durations }| {
            let all = executions.range(period.window.since..period.window.until).map(|it| *it.1);
            let all = all.fold(0, u64::saturating_add);
            durations.calls() >= (all - all / 10).max(1)
        });
        Ok((steps, coverage))
    }

    fn latencies(&self, store: &Store, lists: Lists) -> Result<(Vec<StepLatency>, Coverage)> {
        let wanted = self.wanted(lists)?;
        let steps = Steps::new(self.step.unwrap_or(self.window.length()).max(Nanos(1)), self.align);
        if self.window.length().0 / steps.length.0 > MAX_STEPS {
            return Err(Error::BadQuestion(format!("latencies take at most {MAX_STEPS} steps")));
        }
        let (sieve, is_leader, open, closed) = Default::default();
        let summing = Latencies { question: self.clone(), steps, sieve, is_leader, open, closed };
        Answer::new(store, Wanted { step: Some(steps.length), origin: steps.align, ..wanted }, summing)?
            .read_all()
    }
}

struct Latencies {
    question: Question,
    steps: Steps,
    sieve: Sieve,
    /// By the place of a query.
    is_leader: Vec<bool>,
    open: Option<StepLatency>,
    closed: Option<StepLatency>,
}

impl Summing<StepLatency> for Latencies {
    fn begin(&mut self, names: Names) -> Result<()> {
        self.sieve = Sieve::new(&self.question, &names)?;
        self.is_leader =
            names.queries.iter().map(|it| matches!(it.0, Work::Query(key) if !key.worker)).collect();
        Ok(())
    }

    fn add(&mut self, interval: Interval, coverage: &mut Coverage) -> Result<()> {
        let window = self.steps.place(Window::of(&interval));
        coverage.step = Some(self.steps.length);
        self.closed = self.open.take_if(|open| !open.period.window.overlaps(window));
        let period = Period { window, watched: Nanos(0) };
        let StepLatency { period, durations } =
            self.open.get_or_insert(StepLatency { period, ..Default::default() });
        *period = Period { window: period.window.joined(window), watched: period.watched + interval.watched };
        for it in interval.event_latencies.iter().filter(|it| !it.is_idle) {
            if self
                .sieve
                .events
                .at(it.event)
                .max(self.sieve.origins.at(it.origin))
                .tally(it.waits.total, coverage)
            {
                durations.merge(&it.waits);
            }
        }
        for it in &interval.query_latencies {
            let is_leader = self.is_leader.get(it.query as usize) == Some(&true);
            if is_leader && self.sieve.queries.at(it.query) == Verdict::Passes {
                coverage.total += it.executions.total;
                durations.merge(&it.executions);
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Coverage) -> Result<()> {
        self.closed = self.open.take();
        Ok(())
    }

    fn next_row(&mut self) -> Option<StepLatency> {
        self.closed.take()
    }
}
