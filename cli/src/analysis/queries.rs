//! Queries: their identity, their text, and their time by event.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use waitscope::model::{EventName, Query, QueryWait, Session, Text};

/// What tells one row of the query totals from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryKey {
    pub queryid: Option<i64>,
    pub dbid: Option<u32>,
    pub userid: Option<u32>,
    pub worker: bool,
    pub other: bool,
}

impl QueryKey {
    pub fn of(query: &Query) -> Self {
        let &Query { queryid, dbid, userid, worker, other, .. } = query;
        Self { queryid, dbid, userid, worker, other }
    }
}

/// Sorts queries by their time, most first.
pub fn heaviest_first(mut queries: Vec<Query>) -> Vec<Query> {
    queries.sort_by_cached_key(|query| (Reverse(query.elapsed()), QueryKey::of(query)));
    queries
}

/// `CPU*` and the waits of a query, most time first. `CPU*` has no calls.
pub fn parts(query: &Query) -> Vec<QueryWait> {
    let mut parts = query.waits.clone();
    parts.push(QueryWait { event: EventName::cpu(), calls: 0, total: query.cpu });
    parts.sort_by_key(|part| Reverse(part.total));
    parts
}

/// A query's text, or what stands for it.
pub fn title(text: Option<&Text>, queryid: Option<i64>) -> String {
    match (text, queryid) {
        (Some(text), _) => text.to_string(),
        (None, Some(id)) => format!("<query {id}>"),
        (None, None) => "<no query id>".into(),
    }
}

/// The same for a row of the totals, marked if it is the time of parallel workers.
pub fn label(query: &Query) -> String {
    format!("{}{}", if query.worker { "[workers] " } else { "" }, title(query.text.as_ref(), query.queryid))
}

/// The executions that finished between two readings with no reset in between, for each query that had any.
/// Those of a query that was folded away meanwhile are in the "other" row.
pub fn added(later: &[Query], earlier: &[Query]) -> Vec<Query> {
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

/// Finds the text for a query id. An id means something only in its own database.
#[derive(Default)]
pub struct Texts(HashMap<(Option<u32>, i64), Text>);

impl Texts {
    pub fn new(queries: &[Query]) -> Self {
        Self(
            queries
                .iter()
                .filter_map(|query| Some(((query.dbid, query.queryid?), query.text.clone()?)))
                .collect(),
        )
    }

    pub fn get(&self, session: &Session, queryid: Option<i64>) -> Option<&Text> {
        self.0.get(&(session.dbid, queryid?))
    }

    pub fn title(&self, session: &Session, queryid: Option<i64>) -> String {
        title(self.get(session, queryid), queryid)
    }
}
