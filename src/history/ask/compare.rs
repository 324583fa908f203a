//! Why the load differs between two windows.
//!
//! A query's load on an event is a product: executions a second, waits for each execution, and time for each
//! wait. The three factors go from their earlier to their later values one after another, in that order, and
//! each part is what that does to the product. So the parts add up to the whole change.

use std::collections::BTreeMap;

use super::coverage::Coverage;
use super::dimension::Dimension;
use super::load::Group;
use super::question::Question;
use super::window::Window;
use crate::Result;
use crate::history::Store;
use crate::model::{EventName, Text};
use crate::units::Nanos;

/// Two windows, side by side.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// For each query and event, the greatest rise or fall first. It is empty if either window was not watched.
    pub changes: Vec<LoadChange>,
    /// What was found of the window that is compared against.
    pub before: Coverage,
    /// What was found of the question's window.
    pub after: Coverage,
}

/// How one query's load on one event changed. Loads are in active sessions, and rates are for each second that
/// was watched, so the windows need not be equally long. Each pair is before, then after.
///
/// | For | The change is |
/// |---|---|
/// | `CPU*` | executions and longer: it counts as one wait in each execution |
/// | A query that is new or gone | all executions |
/// | An event that is new to a query that ran before | all waits |
/// | Work outside statements, or a query of which no execution finished in one window | waits and longer |
/// | An event that took time in a window where no wait for it finished | all longer |
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LoadChange {
    /// The query and the event.
    pub group: Group,
    /// The load.
    pub active_sessions: [f64; 2],
    /// The query's executions a second. Those of its parallel workers do not count, though their time does.
    pub execution_rate: [f64; 2],
    /// The waits a second. For `CPU*`, the executions.
    pub wait_rate: [f64; 2],
    /// The part of the change that comes from more executions, or fewer.
    pub more_executions: f64,
    /// The part that comes from more waits in each.
    pub more_waits: f64,
    /// The part that comes from longer waits.
    pub longer_waits: f64,
}

impl LoadChange {
    /// The whole change, in active sessions.
    pub fn change(&self) -> f64 {
        self.active_sessions[1] - self.active_sessions[0]
    }

    /// The waits in one execution, if any finished.
    pub fn waits_each(&self) -> [Option<f64>; 2] {
        [0, 1].map(|side| ratio(self.wait_rate[side], self.execution_rate[side]))
    }

    /// The milliseconds of one wait, if any finished.
    pub fn wait_ms(&self) -> [Option<f64>; 2] {
        [0, 1].map(|side| ratio(1000.0 * self.active_sessions[side], self.wait_rate[side]))
    }

    /// `ran` says whether the query had any time or executions in each window.
    fn split(&mut self, ran: [bool; 2]) {
        let ([before, _], [waits_before, waits_after]) = (self.active_sessions, self.wait_rate);
        let [executions_before, executions_after] = self.execution_rate;
        let is_stuck = |side: usize| self.active_sessions[side] > 0.0 && self.wait_rate[side] == 0.0;
        if self.group.in_statement != Some(false) && ran != [true, true] {
            self.more_executions = self.change();
        } else if is_stuck(0) || is_stuck(1) {
            self.longer_waits = self.change();
        } else if waits_before == 0.0 {
            self.more_waits = self.change();
        } else {
            let growth = ratio(executions_after, executions_before).filter(|&it| it > 0.0).unwrap_or(1.0);
            let (with_executions, with_waits) = (before * growth, before * (waits_after / waits_before));
            self.more_executions = with_executions - before;
            self.more_waits = with_waits - with_executions;
            self.longer_waits = self.active_sessions[1] - with_waits;
        }
        if self.group.wait_event_type.as_deref() == Some(EventName::CPU) {
            self.more_executions += std::mem::take(&mut self.more_waits);
        }
    }
}

fn ratio(of: f64, to: f64) -> Option<f64> {
    (to > 0.0).then(|| of / to)
}

/// One query in both windows.
#[derive(Default)]
struct Both {
    text: Option<Text>,
    ran: [bool; 2],
    execution_rate: [f64; 2],
    events: BTreeMap<(Option<Text>, Option<Text>), LoadChange>,
}

impl Question {
    /// Compares the window with another, usually an earlier one. Only the filter applies to it.
    pub fn compare(&self, store: &Store, against: Window) -> Result<Comparison> {
        // Executions are counted with `CPU*`, so the events are filtered afterwards.
        let filter = self.filter.without(&[Dimension::Type, Dimension::Event]);
        let group_by = vec![Dimension::Query, Dimension::Event];
        let mut queries = BTreeMap::<Group, Both>::new();
        let mut coverages: [Coverage; 2] = Default::default();
        for (side, window) in [against, self.window].into_iter().enumerate() {
            let question = Self {
                window,
                filter: filter.clone(),
                group_by: group_by.clone(),
                step: None,
                ..self.clone()
            };
            let mut answer = question.load(store)?;
            let mut total = Nanos(0);
            for row in answer.by_ref() {
                let row = row?;
                let rate = |count: u64| ratio(count as f64, row.period.watched.seconds()).unwrap_or(0.0);
                let Group { wait_event_type, wait_event, query, .. } = row.group.clone();
                let identity =
                    Group { wait_event_type: None, wait_event: None, query: None, ..row.group.clone() };
                let both = queries.entry(identity).or_default();
                (both.text, both.ran[side]) = (query.or(both.text.take()), true);
                both.execution_rate[side] += rate(row.executions);
                let event = wait_event_type.clone().zip(wait_event.clone());
                if event.is_none_or(|(class, name)| self.filter.admits_event(&EventName { class, name })) {
                    let change = both.events.entry((wait_event_type, wait_event)).or_default();
                    change.active_sessions[side] = row.period.active_sessions(row.time);
                    change.wait_rate[side] = rate(row.calls.unwrap_or(row.executions));
                    change.group = row.group;
                    total += row.time;
                }
            }
            coverages[side] = Coverage { total, ..answer.coverage().clone() };
        }
        let [before, after] = coverages;
        let mut changes = Vec::new();
        for both in queries.into_values().filter(|_| before.period.is_some() && after.period.is_some()) {
            for mut change in both.events.into_values() {
                (change.group.query, change.execution_rate) = (both.text.clone(), both.execution_rate);
                change.split(both.ran);
                changes.push(change);
            }
        }
        changes.sort_by(|a, b| b.change().abs().total_cmp(&a.change().abs()));
        Ok(Comparison { changes, before, after })
    }
}
