//! Subtracting statistics: the waits and executions that finished between two readings of one series.

use std::collections::BTreeMap;

use crate::format::plain::nonzero;
use crate::format::slot;
use crate::model::{EventName, EventStats, Query, Snapshot, Totals};
use crate::units::Nanos;

/// The waits that finished between two readings of a session or of one type's totals.
pub(super) fn waits(later: &[EventStats], earlier: &[EventStats]) -> Vec<EventStats> {
    let mut added = Vec::new();
    for now in later {
        let first = earlier.partition_point(|then| then.event < now.event);
        let then =
            earlier[first..].iter().take(2).find(|then| then.event == now.event && then.idle == now.idle);
        if then.is_some_and(|then| then.stats.total == now.stats.total && then.stats == now.stats) {
            continue;
        }
        let stats = then.map_or_else(|| now.stats.clone(), |then| now.stats.since(&then.stats));
        if stats.calls() > 0 {
            added.push(EventStats { event: now.event.clone(), idle: now.idle, stats });
        }
    }
    added
}

/// The same for each type of process.
pub(super) fn totals(later: &Snapshot, earlier: &Snapshot) -> Vec<Totals> {
    let since = |now: &Totals| {
        let then = earlier.totals.iter().find(|then| then.backend_type == now.backend_type);
        Totals {
            backend_type: now.backend_type.clone(),
            cpu: now.cpu - then.map_or(Nanos(0), |then| then.cpu),
            waits: waits(&now.waits, then.map_or(&[], |then| &then.waits)),
        }
    };
    later.totals.iter().map(since).collect()
}

/// What tells one row of the query totals from another: the fields of a [`Query`] that have these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct QueryKey {
    /// The query's id, if it has one.
    pub queryid: Option<i64>,
    /// The database.
    pub dbid: Option<u32>,
    /// The role that ran it, which need not be its session's.
    pub userid: Option<u32>,
    /// Whether this is the time of parallel workers.
    pub worker: bool,
    /// Whether this is the row that rare queries are folded into.
    pub other: bool,
}

impl QueryKey {
    /// The key of a row.
    pub fn of(query: &Query) -> Self {
        let &Query { queryid, dbid, userid, worker, other, .. } = query;
        Self { queryid, dbid, userid, worker, other }
    }

    pub(crate) fn of_slot(query: &slot::QueryKey) -> Self {
        Self {
            queryid: Some(query.queryid as i64).filter(|&id| id != 0),
            dbid: nonzero(query.database_and_role >> 32),
            userid: nonzero(query.database_and_role & 0xFFFF_FFFF),
            worker: query.worker != 0,
            other: false,
        }
    }
}

/// The executions that finished between two readings with no reset in between, for each query that had any.
/// Those of a query that was folded away meanwhile are in the "other" row.
pub(super) fn queries(later: &[Query], earlier: &[Query]) -> Vec<Query> {
    let row_of = |query: &Query| (QueryKey::of(query), query.serial);
    let mut gains: BTreeMap<_, _> = later.iter().map(|query| (row_of(query), query.clone())).collect();
    for then in earlier {
        let other = Query { worker: then.worker, other: true, ..Query::default() };
        // Folding a row moves all of its past to the "other" row.
        let heir = if gains.contains_key(&row_of(then)) { then } else { &other };
        if let Some(now) = gains.get_mut(&row_of(heir)) {
            take_off(now, then);
        }
    }
    let has_gained = |mut query: Query| {
        query.waits.retain(|wait| wait.calls > 0 || wait.total.0 > 0);
        (query.executions > 0 || query.elapsed().0 > 0).then_some(query)
    };
    gains.into_values().filter_map(has_gained).collect()
}

fn take_off(now: &mut Query, then: &Query) {
    now.executions = now.executions.saturating_sub(then.executions);
    now.cpu = now.cpu - then.cpu;
    for before in &then.waits {
        let (mut calls, mut total) = (before.calls, before.total);
        // The "other" row may have had no room for the event when these came.
        for event in [&before.event, &EventName::overflow()] {
            if let Ok(at) = now.waits.binary_search_by(|wait| wait.event.cmp(event)) {
                let wait = &mut now.waits[at];
                (wait.calls, calls) = (wait.calls.saturating_sub(calls), calls.saturating_sub(wait.calls));
                (wait.total, total) = (wait.total - total, total - wait.total);
            }
        }
    }
}
