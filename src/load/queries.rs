//! The time that was spent on each query.
//!
//! An execution gives its query all of its time when it ends. So the part that earlier intervals have shown is
//! taken off again, and that needs the very row that it was charged to.

use std::collections::{BTreeMap, HashMap};

use super::change::Change;
use super::figures::{Figures, active_wait};
use super::finished::QueryKey;
use super::reading::{Reading, session_key};
use crate::model::{EventName, Execution, Query, Session};
use crate::units::Nanos;

/// The time that was spent on one query.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QueryWork {
    /// Which. An execution whose query is not known yet has no id, and its session's database and role.
    pub key: QueryKey,
    /// Its time and its executions.
    pub figures: Figures,
    /// The whole time of the executions that finished.
    pub finished: Nanos,
    by_event: BTreeMap<EventName, Nanos>,
}

impl QueryWork {
    /// The event, or `CPU*`, that had most of its time.
    pub fn main_event(&self) -> Option<&EventName> {
        self.by_event.iter().max_by_key(|&(_, time)| time).map(|(event, _)| event)
    }

    fn of_finished(query: Query) -> Self {
        let (key, finished) = (QueryKey::of(&query), query.elapsed());
        let figures = Figures { time: finished, calls: query.executions, ..Figures::default() };
        let waits = query.waits.into_iter().map(|wait| (wait.event, wait.total));
        Self { key, figures, finished, by_event: waits.chain([(EventName::cpu(), query.cpu)]).collect() }
    }

    /// Takes off what an execution had by the start of the interval.
    fn take_off(&mut self, session: &Session, execution: &Execution) {
        self.figures.time = self.figures.time - execution.elapsed;
        let waited = active_wait(session).map(|wait| (wait.event.clone(), wait.age));
        for (event, earlier) in waited.into_iter().chain([(EventName::cpu(), execution.cpu())]) {
            self.by_event.entry(event).and_modify(|time| *time = *time - earlier);
        }
    }
}

type Rows = HashMap<QueryKey, QueryWork>;

pub(super) fn of_all(now: &Reading, change: Option<Change>, interval: Nanos) -> Vec<QueryWork> {
    let mut rows = change.map(|change| of_ended(change, interval)).unwrap_or_default();
    let cpu = EventName::cpu();
    for (session, execution, key) in now.running() {
        let key = key.unwrap_or(session_key(session, None));
        let row = rows.entry(key).or_insert_with(|| QueryWork { key, ..QueryWork::default() });
        let within = execution.elapsed.min(interval);
        row.figures.time += within;
        row.figures.add_in_progress(execution.elapsed);
        let (event, time) = active_wait(session).map_or((&cpu, within), |wait| (&wait.event, wait.age));
        *row.by_event.entry(event.clone()).or_default() += time.min(within);
    }
    rows.into_values().collect()
}

/// The time within the interval of the executions that ended in it.
fn of_ended(change: Change, interval: Nanos) -> Rows {
    let finished = change.queries().into_iter().map(QueryWork::of_finished);
    let mut rows: Rows = finished.map(|row| (row.key, row)).collect();
    let mut ended = Vec::new();
    for (session, execution, key) in change.earlier.running() {
        // Until its next execution, a session still says which query this one turned out to be.
        match change.later.charge(session.id).filter(|charge| charge.execution == execution.id) {
            Some(charge) if charge.is_running => {}
            charge => ended.push((session, execution, charge.and_then(|charge| charge.key).or(key))),
        }
    }
    // Those whose rows are known go first, so that a search sees only the time that they leave.
    ended.sort_by_key(|(_, _, key)| key.is_none());
    for (session, execution, key) in ended {
        let charged = match key {
            Some(key) => [key, QueryKey { worker: key.worker, other: true, ..QueryKey::default() }]
                .into_iter()
                .find(|key| rows.get(key).is_some_and(|row| could_hold(row, execution))),
            None if execution.elapsed.0 < interval.0 / 1000 => None,
            None => likeliest(&rows, session, execution),
        };
        if let Some(row) = charged.and_then(|key| rows.get_mut(&key)) {
            row.take_off(session, execution);
        }
    }
    rows
}

/// An execution that was seen after its last step ends a little before that sight, so less than all will do.
fn could_hold(row: &QueryWork, execution: &Execution) -> bool {
    row.figures.time.0 >= execution.elapsed.0 / 2
}

/// The row of an execution that was last seen before its query was known, as one is that waits for a table's
/// lock, and whose session has gone on since. It is one that has gained that wait.
fn likeliest(rows: &Rows, session: &Session, execution: &Execution) -> Option<QueryKey> {
    let own = session_key(session, None);
    let (event, time) = active_wait(session)
        .map_or((EventName::cpu(), execution.cpu()), |wait| (wait.event.clone(), wait.age));
    let candidates = rows.values().filter(|row| {
        row.key.worker == own.worker
            && (row.key.dbid == own.dbid || row.key.other)
            && could_hold(row, execution)
    });
    let gains = candidates
        .filter_map(|row| Some((row.key.userid == own.userid, *row.by_event.get(&event)?, row.key)));
    gains.filter(|&(_, gained, _)| gained >= time).max().map(|(_, _, key)| key)
}
