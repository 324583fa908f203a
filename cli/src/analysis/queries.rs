//! Queries: their identity, their text, and their time by event.

use std::cmp::Reverse;
use std::collections::HashMap;

use waitscope::Nanos;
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

/// The executions that finished between two readings, for each query that had any.
pub fn added(later: &[Query], earlier: &[Query]) -> Vec<Query> {
    let earlier: HashMap<_, _> = earlier.iter().map(|query| (QueryKey::of(query), query)).collect();
    let since = |now: &Query| match earlier.get(&QueryKey::of(now)) {
        Some(then) if then.executions == now.executions && then.elapsed() == now.elapsed() => None,
        Some(then) if then.executions <= now.executions && then.cpu <= now.cpu => Some(subtract(now, then)),
        // It is new, or was folded into the "other" row and has started afresh.
        _ => Some(now.clone()),
    };
    later.iter().filter_map(since).collect()
}

fn subtract(now: &Query, then: &Query) -> Query {
    let wait_since = |wait: &QueryWait| {
        let before =
            then.waits.binary_search_by(|before| before.event.cmp(&wait.event)).map(|at| &then.waits[at]);
        let (calls, total) = before.map_or((0, Nanos(0)), |before| (before.calls, before.total));
        QueryWait {
            event: wait.event.clone(),
            calls: wait.calls.saturating_sub(calls),
            total: wait.total - total,
        }
    };
    Query {
        executions: now.executions - then.executions,
        cpu: now.cpu - then.cpu,
        waits: now.waits.iter().map(wait_since).filter(|wait| wait.calls > 0 || wait.total.0 > 0).collect(),
        text: now.text.clone(),
        ..*now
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
