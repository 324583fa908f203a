//! Queries: their text, and their time by event.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use waitscope::SessionId;
use waitscope::history::QueryTotals;
use waitscope::load::QueryKey;
use waitscope::model::{EventName, Execution, Query, QueryWait, QueuedSession, Session, Text};

use crate::source::Source;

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

/// `role@database`, with the OID of either that has no name.
pub fn who(QueryTotals { query, datname, usename, .. }: &QueryTotals) -> Option<String> {
    let name = |name: &Option<Text>, oid: Option<u32>| name.clone().or_else(|| Some(oid?.to_string().into()));
    Some(format!("{}@{}", name(usename, query.userid)?, name(datname, query.dbid)?))
}

fn marked(is_workers: bool, title: String) -> String {
    if is_workers { format!("[workers] {title}") } else { title }
}

/// Finds the text of an execution.
#[derive(Default)]
pub struct Texts {
    /// An id means something only in its own database.
    by_id: HashMap<(Option<u32>, i64), Text>,
    /// Of the executions in progress that queued before they had an id.
    queued: HashMap<(SessionId, u64), Text>,
}

impl Texts {
    pub fn new(queries: &[Query], queued: &[QueuedSession]) -> Self {
        let by_id =
            queries.iter().filter_map(|query| Some(((query.dbid, query.queryid?), query.text.clone()?)));
        let queued =
            queued.iter().filter_map(|it| Some(((it.session_id, it.execution_id), it.statement.clone()?)));
        Self { by_id: by_id.collect(), queued: queued.collect() }
    }

    pub fn of(source: &Source) -> Result<Self> {
        let queued = source.queued_sessions()?;
        Ok(Self::new(&source.queries()?, &queued))
    }

    pub fn get(&self, session: &Session, execution: &Execution) -> Option<&Text> {
        match execution.queryid {
            Some(id) => self.by_id.get(&(session.dbid, id)),
            None => self.queued.get(&(session.id, execution.id)),
        }
    }

    pub fn title(&self, session: &Session, execution: &Execution) -> String {
        title(self.get(session, execution), execution.queryid)
    }

    /// What [`label`] gives for this key's row, which need not exist yet. The row of the executions with no id is
    /// named after those of `sessions` that are queueing.
    pub fn label(&self, key: QueryKey, sessions: &[Session]) -> String {
        let words = match key.queryid {
            _ if key.other => "<other>".into(),
            Some(id) => title(self.by_id.get(&(key.dbid, id)), key.queryid),
            None => {
                let own = sessions
                    .iter()
                    .filter(|session| (session.dbid, session.userid) == (key.dbid, key.userid));
                let queued = own.filter_map(|it| self.queued.get(&(it.id, it.execution.as_ref()?.id)));
                let texts = BTreeSet::from_iter(queued);
                let count = if texts.len() > 1 { format!("[1 of {}] ", texts.len()) } else { String::new() };
                count + &title(texts.first().copied(), None)
            }
        };
        marked(key.worker, words)
    }
}
