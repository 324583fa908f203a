//! The rows of the answers from history.

use super::declaration::{Audience, row};
use super::value::Value;
use crate::history::{CellRow, Dimension, Group, LoadChange, LoadRow, Origin, QueryTotals};
use crate::model::{Query, Text};
use crate::units::Nanos;

fn or_other(group: &Group, dimension: Dimension, name: &Option<Text>) -> Option<Text> {
    if group.lost.contains(&dimension) { Some(Query::OTHER.into()) } else { name.clone() }
}

fn query_text(group: &Group) -> Option<Text> {
    let lacks_id = group.in_statement == Some(true) && group.queryid.is_none();
    if lacks_id { Some(Query::NO_ID.into()) } else { or_other(group, Dimension::Query, &group.query) }
}

row!(LoadRow, Audience::SummedRoles, |row| {
    "at": Time => row.period.window.until,
    "interval_ms": Float in Millis => row.period.watched,
    "wait_event_type": Text => row.group.wait_event_type.clone(),
    "wait_event": Text => row.group.wait_event.clone(),
    "queryid": Int8 => row.group.queryid.map(Value::QueryId),
    "query": Text => query_text(&row.group),
    "datname": Text => or_other(&row.group, Dimension::Database, &row.group.datname),
    "usename": Text => or_other(&row.group, Dimension::User, &row.group.usename),
    "application_name": Text => or_other(&row.group, Dimension::Application, &row.group.application_name),
    "client_addr": Text => or_other(&row.group, Dimension::Client, &row.group.client_addr),
    "backend_type": Text => or_other(&row.group, Dimension::BackendType, &row.group.backend_type),
    "session_id": Int8 => row.group.session_id,
    "pid": Int4 => row.group.pid,
    "other": Bool => !row.group.lost.is_empty(),
    "calls": Int8 in Calls => row.calls,
    "total_ms": Float in Millis => row.time,
    "active_sessions": Float => row.period.active_sessions(row.time),
    "on_cpu_ms": Float in Millis => row.on_cpu,
    "run_queue_ms": Float in Millis => row.run_queue,
    "in_statement": Bool => row.group.in_statement,
    "started_at": Time => row.period.window.since,
});

/// Declares a row that has the columns of a [`QueryTotals`], and then any more.
macro_rules! query_row {
    ($type:ty, $audience:expr, |$row:ident| $totals:expr, { $($more:tt)* }) => {
        row!($type, $audience, |$row| {
            "dbid": Oid => $totals.query.dbid,
            "datname": Text => $totals.datname.clone(),
            "userid": Oid => $totals.query.userid,
            "usename": Text => $totals.usename.clone(),
            "queryid": Int8 => $totals.query.queryid.map(Value::QueryId),
            "query": Text => $totals.query.text.clone(),
            "executions": Int8 => $totals.query.executions,
            "errors": Int8 => $totals.errors,
            "total_ms": Float in Millis => $totals.query.elapsed(),
            "wait_ms": Float in Millis => $totals.query.elapsed() - $totals.query.cpu,
            "on_cpu_ms": Float in Millis => $totals.on_cpu,
            "run_queue_ms": Float in Millis => $totals.run_queue,
            "p50_ms": Float in Millis => quantile(&$totals, 0.5),
            "p95_ms": Float in Millis => quantile(&$totals, 0.95),
            "p99_ms": Float in Millis => quantile(&$totals, 0.99),
            "max_ms": Float in Millis => quantile(&$totals, 1.0),
            "worker": Bool => $totals.query.worker,
            "other": Bool => $totals.query.other,
            $($more)*
        });
    };
}

fn quantile(totals: &QueryTotals, quantile: f64) -> Option<Nanos> {
    totals.latency.as_ref()?.quantile(quantile)
}

query_row!(QueryTotals, Audience::RoleIn("userid"), |row| *row, {});

/// A row of `waitscope_queries_between`.
#[derive(Clone, Debug)]
pub struct WindowQuery(QueryTotals);

impl WindowQuery {
    /// The row of a query's figures in a window.
    pub fn of(totals: QueryTotals) -> Self {
        Self(totals)
    }
}

query_row!(WindowQuery, Audience::SummedRoles, |row| row.0, {
    "started_at": Time => row.0.period.map(|period| period.window.since),
    "at": Time => row.0.period.map(|period| period.window.until),
    "interval_ms": Float in Millis => row.0.period.map(|period| period.watched),
    "quantiles_since": Time => row.0.latency_window.map(|window| window.since),
    "quantiles_until": Time => row.0.latency_window.map(|window| window.until),
    "quantiles_of": Int8 => row.0.latency.as_ref().map(|latency| latency.calls()),
});

row!(CellRow, Audience::Statistics, |row| {
    "started_at": Time => row.period.window.since,
    "at": Time => row.period.window.until,
    "interval_ms": Float in Millis => row.period.watched,
    "wait_event_type": Text => row.event.class.clone(),
    "wait_event": Text => row.event.name.clone(),
    "in_statement": Bool => row.in_statement,
    "queryid": Int8 => row.key.and_then(|key| key.queryid).map(Value::QueryId),
    "query": Text => row.query.clone(),
    "worker": Bool => row.key.map(|key| key.worker),
    "dbid": Oid => row.origin.as_ref().and_then(|it| it.dbid),
    "datname": Text => row.origin.as_ref().and_then(|it| it.datname.clone()),
    "userid": Oid => row.origin.as_ref().and_then(|it| it.userid),
    "usename": Text => row.origin.as_ref().and_then(|it| it.usename.clone()),
    "application_name": Text => row.origin.as_ref().and_then(Origin::shown_application),
    "client_addr": Text => row.origin.as_ref().and_then(Origin::shown_client),
    "backend_type": Text => row.origin.as_ref().and_then(|it| it.backend_type.clone()),
    "session_id": Int8 => row.session.map(|(id, _)| id),
    "pid": Int4 => row.session.map(|(_, pid)| pid),
    "other": Bool => row.in_statement.is_none()
        || row.origin.as_ref().is_none_or(|it| it.lost_application || it.lost_client),
    "calls": Int8 in Calls => (!row.event.is_cpu()).then_some(row.calls),
    "executions": Int8 => row.event.is_cpu().then_some(row.calls),
    "errors": Int8 => row.event.is_cpu().then_some(row.errors),
    "total_ms": Float in Millis => row.time,
    "on_cpu_ms": Float in Millis => row.on_cpu,
    "run_queue_ms": Float in Millis => row.run_queue,
});

row!(LoadChange, Audience::Statistics, |row| {
    "queryid": Int8 => row.group.queryid.map(Value::QueryId),
    "query": Text => query_text(&row.group),
    "in_statement": Bool => row.group.in_statement,
    "other": Bool => !row.group.lost.is_empty(),
    "wait_event_type": Text => row.group.wait_event_type.clone(),
    "wait_event": Text => row.group.wait_event.clone(),
    "active_sessions_before": Float => row.active_sessions[0],
    "active_sessions_after": Float => row.active_sessions[1],
    "change": Float => row.change(),
    "more_executions": Float => row.more_executions,
    "more_waits": Float => row.more_waits,
    "longer_waits": Float => row.longer_waits,
    "execution_rate_before": Float => row.execution_rate[0],
    "execution_rate_after": Float => row.execution_rate[1],
    "waits_each_before": Float => row.waits_each()[0],
    "waits_each_after": Float => row.waits_each()[1],
    "wait_before_ms": Float in Millis => row.wait_ms()[0],
    "wait_after_ms": Float in Millis => row.wait_ms()[1],
});
