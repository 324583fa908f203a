//! Queries: their text, and their time by event.

use std::cmp::Reverse;
use std::collections::HashMap;

use waitscope::load::QueryKey;
use waitscope::model::{EventName, Query, QueryWait, Session, Text};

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
    marked(query.worker, title(query.text.as_ref(), query.queryid))
}

fn marked(is_workers: bool, title: String) -> String {
    if is_workers { format!("[workers] {title}") } else { title }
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

    /// What [`label`] gives for this key's row, which need not exist yet.
    pub fn label(&self, key: QueryKey) -> String {
        let text = key.queryid.and_then(|id| self.0.get(&(key.dbid, id)));
        marked(key.worker, if key.other { "<other>".into() } else { title(text, key.queryid) })
    }

    pub fn title(&self, session: &Session, queryid: Option<i64>) -> String {
        title(self.get(session, queryid), queryid)
    }
}
