//! The rows of `waitscope_objects` and `waitscope_slow`.

use std::sync::Arc;

use super::declaration::{Audience, row};
use super::value::Value;
use crate::history::{ObjectName, ObjectRow, SlowExecution};
use crate::model::{EventName, Query, Text};
use crate::units::Nanos;

fn query_text(row: &ObjectRow) -> Option<Text> {
    match row.in_statement {
        None => Some(Query::OTHER.into()),
        Some(true) if row.queryid.is_none() => Some(Query::NO_ID.into()),
        _ => row.query.clone(),
    }
}

row!(ObjectRow, Audience::SummedRoles, |row| {
    "datname": Text => row.object.as_ref().and_then(ObjectName::datname),
    "relation": Oid => row.object.as_ref().and_then(|it| it.name.relation),
    "relname": Text => row.object.as_ref().map_or(Some(Query::OTHER.into()), ObjectName::relname),
    "page": Int8 => row.object.as_ref().and_then(|it| it.page),
    "tuple": Tid => row.object.as_ref().and_then(ObjectName::tuple),
    "queryid": Int8 => row.queryid.map(Value::QueryId),
    "query": Text => query_text(row),
    "backend_type": Text => row.backend_type.clone().unwrap_or_else(|| Query::OTHER.into()),
    "wait_event_type": Text => row.event.class.clone(),
    "wait_event": Text => row.event.name.clone(),
    "calls": Int8 in Calls => row.calls,
    "total_ms": Float in Millis => row.time,
    "other": Bool => row.object.is_none() || row.in_statement.is_none() || row.backend_type.is_none(),
    "dbid": Oid => row.object.as_ref().and_then(|it| it.name.dbid),
    "started_at": Time => row.period.window.since,
    "at": Time => row.period.window.until,
});

/// A row of `waitscope_slow`.
#[derive(Clone, Debug)]
pub struct SlowRow {
    execution: Arc<SlowExecution>,
    event: EventName,
    calls: Option<u64>,
    time: Nanos,
}

impl SlowRow {
    /// The execution's `CPU*`, then one row for each event that it waited for.
    pub fn of(execution: SlowExecution) -> Vec<Self> {
        let execution = Arc::new(execution);
        let waits = execution.waits.iter().map(|wait| (wait.event.clone(), Some(wait.calls), wait.time));
        let parts = [(EventName::cpu(), None, execution.cpu())].into_iter().chain(waits);
        parts.map(|(event, calls, time)| Self { execution: execution.clone(), event, calls, time }).collect()
    }

    /// What it waited for longest, with this event.
    fn object(&self) -> Option<&ObjectName> {
        self.execution.objects.iter().find(|wait| wait.event == self.event)?.object.as_ref()
    }
}

row!(SlowRow, Audience::SummedRoles, |row| {
    "session_id": Int8 => row.execution.session_id,
    "pid": Int4 => row.execution.pid,
    "execution_id": Int8 => row.execution.execution_id,
    "backend_type": Text => row.execution.origin.backend_type.clone(),
    "datname": Text => row.execution.origin.datname.clone(),
    "usename": Text => row.execution.origin.usename.clone(),
    "application_name": Text => row.execution.origin.shown_application(),
    "client_addr": Text => row.execution.origin.shown_client(),
    "queryid": Int8 => row.execution.queryid.map(Value::QueryId),
    "query": Text => row.execution.query.clone(),
    "started_at": Time => row.execution.started_at,
    "elapsed_ms": Float in Millis => row.execution.elapsed,
    "outcome": Text => row.execution.outcome.name(),
    "on_cpu_ms": Float in Millis => row.execution.on_cpu,
    "run_queue_ms": Float in Millis => row.execution.run_queue,
    "more": Int8 => row.execution.more,
    "wait_event_type": Text => row.event.class.clone(),
    "wait_event": Text => row.event.name.clone(),
    "calls": Int8 in Calls => row.calls,
    "total_ms": Float in Millis => row.time,
    "relname": Text => row.object().and_then(ObjectName::relname),
    "tuple": Tid => row.object().and_then(ObjectName::tuple),
});
