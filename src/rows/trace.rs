//! The rows of `waitscope_trace` and `waitscope_executions`.

use super::declaration::{Audience, row};
use super::value::Value;
use crate::model::{Execution, Text, TraceEntry, TraceKind};

row!(TraceEntry, Audience::SessionRole, |entry| {
    "seq": Int8 => entry.seq,
    "started_at": Time => entry.started_at,
    "kind": Text => entry.kind.name(),
    "wait_event_type": Text => entry.event.as_ref().map(|event| event.class.clone()),
    "wait_event": Text => entry.event.as_ref().map(|event| event.name.clone()),
    "duration_ms": Float in Millis => entry.duration,
    "execution_id": Int8 => entry.execution_id,
    "queryid": Int8 => entry.queryid.map(Value::QueryId),
    "nested_queryid": Int8 => entry.nested_queryid.map(Value::QueryId),
    "depth": Int4 => entry.depth,
    "detail": Text => trace_detail(entry),
    "activity": Text => entry.activity.map(|activity| activity.name()),
});

fn trace_detail(entry: &TraceEntry) -> Option<Text> {
    match &entry.execution {
        Some(execution) => Some(execution.outcome.name().into()),
        None if entry.kind == TraceKind::Lost => Some(format!("{} records", entry.lost_records).into()),
        None => entry.detail.clone(),
    }
}

row!(Execution, Audience::SessionRole, |execution| {
    "execution_id": Int8 => execution.id,
    "queryid": Int8 => execution.queryid.map(Value::QueryId),
    "started_at": Time => execution.started_at,
    "elapsed_ms": Float in Millis => execution.elapsed,
    "wait_ms": Float in Millis => execution.waited,
    "outcome": Text => execution.outcome.name(),
    "cpu_ms": Float in Millis => execution.cpu(),
    "waits": Int8 => execution.waits,
    "lost_waits": Int8 => execution.lost_waits,
    "lost_ms": Float in Millis => execution.lost,
});
