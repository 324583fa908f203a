//! The rows of `waitscope_query_waits`.

use super::declaration::{Audience, row};
use super::value::Value;
use crate::model::{EventName, Query, Text};
use crate::units::Nanos;

/// A row of `waitscope_query_waits`.
#[derive(Clone, Debug)]
pub struct QueryWaits {
    dbid: Option<u32>,
    userid: Option<u32>,
    queryid: Option<i64>,
    text: Option<Text>,
    worker: bool,
    other: bool,
    executions: u64,
    event: EventName,
    calls: Option<u64>,
    total: Nanos,
}

impl QueryWaits {
    /// The query's `CPU*`, then one row for each event that it has waited for.
    pub fn of(query: &Query) -> impl Iterator<Item = Self> {
        let &Query { dbid, userid, queryid, worker, other, executions, .. } = query;
        let waits = query.waits.iter().map(|wait| (wait.event.clone(), Some(wait.calls), wait.total));
        std::iter::once((EventName::cpu(), None, query.cpu)).chain(waits).map(move |(event, calls, total)| {
            Self {
                dbid,
                userid,
                queryid,
                text: query.text.clone(),
                worker,
                other,
                executions,
                event,
                calls,
                total,
            }
        })
    }
}

row!(QueryWaits, Audience::RoleIn("userid"), |row| {
    "dbid": Oid => row.dbid,
    "userid": Oid => row.userid,
    "queryid": Int8 => row.queryid.map(Value::QueryId),
    "query": Text => row.text.clone(),
    "worker": Bool => row.worker,
    "other": Bool => row.other,
    "executions": Int8 => row.executions,
    "wait_event_type": Text => row.event.class.clone(),
    "wait_event": Text => row.event.name.clone(),
    "calls": Int8 in Calls => row.calls,
    "total_ms": Float in Millis => row.total,
});
