//! The rows that SQL, the C API and the command line all show: their columns, and how the model becomes them.

use crate::histogram::Distribution;
use crate::model::{
    Blocker, Counter, EventName, EventStats, Execution, HistoryPoint, Info, Query, Session, SessionState,
    Text, Totals, TraceEntry, TraceKind,
};
use crate::units::{Nanos, SessionId, Timestamp};

/// One cell of a row.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Not known, or does not apply.
    Null,
    /// True or false.
    Bool(bool),
    /// A count or an id.
    Integer(i64),
    /// A query id: an integer that needs all 64 bits.
    QueryId(i64),
    /// A duration in milliseconds, or a ratio.
    Float(f64),
    /// Text.
    Text(Text),
    /// A moment.
    Time(Timestamp),
    /// A histogram.
    Counts(Vec<u64>),
}

macro_rules! value_from {
    ($($type:ty => $make:expr),+ $(,)?) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                $make(value)
            }
        }
    )+};
}

value_from! {
    bool => Self::Bool,
    u32 => |number: u32| Self::Integer(number.into()),
    u64 => |number: u64| Self::Integer(number.try_into().unwrap_or(i64::MAX)),
    f64 => Self::Float,
    &str => |text: &str| Self::Text(text.into()),
    Text => Self::Text,
    Timestamp => Self::Time,
    Nanos => |duration: Nanos| Self::Float(duration.millis()),
    SessionId => |id: SessionId| id.0.into(),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A column: its name, and how to get its value.
pub type Column<T> = (&'static str, fn(&T) -> Value);

/// Something that is shown as a row. Columns are only ever added.
pub trait Row: Sized + 'static {
    /// Its columns, in order.
    const COLUMNS: &'static [Column<Self>];

    /// Its values, in the order of the columns.
    fn values(&self) -> impl Iterator<Item = Value> {
        Self::COLUMNS.iter().map(|(_, value)| value(self))
    }
}

macro_rules! columns {
    ($type:ty, |$row:ident| { $($name:expr => $value:expr),+ $(,)? }) => {
        impl Row for $type {
            const COLUMNS: &'static [Column<Self>] = &[$(($name, |$row| $value.into())),+];
        }
    };
}

macro_rules! info_columns {
    ($($counter:ident),+) => {
        columns!(Info, |info| {
            "source" => info.source.clone(),
            "reason" => info.reason.clone(),
            "clock" => info.clock.clone(),
            "segment" => info.segment.clone(),
            "segment_id" => info.segment_id.clone(),
            "format_version" => info.format_version,
            "server_version" => info.server_version.clone(),
            "data_directory" => info.data_directory.clone(),
            "query_ids" => info.query_ids.clone(),
            "running" => info.running,
            "created_at" => info.created_at,
            "at" => info.at,
            "reset_at" => info.reset_at,
            "crash_restarts" => info.crash_restarts,
            "memory_bytes" => info.memory_bytes,
            "max_memory_bytes" => info.max_memory_bytes,
            "ring_bytes" => info.ring_bytes,
            "max_queries" => info.max_queries,
            "history_seconds" => info.history_seconds,
            $(Counter::$counter.name() => info.counter(Counter::$counter)),+
        });
        const _: () = assert!([$(Counter::$counter),+].len() == Counter::ALL.len());
    };
}

info_columns! {
    SessionsRefused, RingsRefused, OrphansReused, NoSpace, LockTimeouts, OverflowWaits, OverflowTotals,
    UnendedWaits, RingWraps, QueriesFolded, NamesDropped, HistoryGaps, BlockersDropped, SessionsDied,
    BlockerLookups
}

columns!(Session, |session| {
    "session_id" => session.id,
    "pid" => session.pid,
    "procnumber" => session.procnumber,
    "leader_pid" => session.leader_pid,
    "leader_session_id" => session.leader_session_id,
    "backend_type" => session.backend_type.clone(),
    "dbid" => session.dbid,
    "datname" => session.datname.clone(),
    "userid" => session.userid,
    "usename" => session.usename.clone(),
    "application_name" => session.application_name.clone(),
    "capture" => session.capture.name(),
    "state" => session.state.name(),
    "started_at" => session.started_at,
    "ended_at" => session.ended_at,
    "wait_event_type" => session.wait.as_ref().map(|wait| wait.event.class.clone()),
    "wait_event" => session.wait.as_ref().map(|wait| wait.event.name.clone()),
    "waiting_ms" => session.wait.as_ref().map(|wait| wait.age),
    "activity" => session.wait.as_ref().map(|wait| wait.activity.name()),
    "detail" => session.wait.as_ref().and_then(|wait| wait.detail.clone()),
    "execution_id" => session.execution.as_ref().map(|execution| execution.id),
    "queryid" => session.execution.as_ref().and_then(|execution| execution.queryid).map(Value::QueryId),
    "elapsed_ms" => session.execution.as_ref().map(|execution| execution.elapsed),
    "has_ring" => session.has_ring,
    "resets" => session.resets,
    "overflow_waits" => overflow_waits(session),
    "lwlock_overflow_waits" => session.lwlock_overflow_waits.min(overflow_waits(session)),
});

fn overflow_waits(session: &Session) -> u64 {
    let overflow = EventName::overflow();
    let rows = session.waits.iter().filter(|waits| waits.event == overflow);
    rows.fold(0, |sum, waits| sum.saturating_add(waits.stats.calls()))
}

/// The part of a row's waits that were no load on the server.
#[derive(Clone, Debug, Default)]
struct Idle {
    calls: u64,
    total: Nanos,
}

/// Idle and active waits for the same event as one row. `waits` is sorted by name.
fn by_event(waits: &[EventStats]) -> impl Iterator<Item = (EventName, Distribution, Idle)> {
    waits.chunk_by(|a, b| a.event == b.event).map(|same| {
        let mut stats = Distribution::default();
        same.iter().for_each(|part| stats.merge(&part.stats));
        let idle = same.iter().find(|part| part.idle);
        let idle = idle.map(|part| Idle { calls: part.stats.calls(), total: part.stats.total });
        (same[0].event.clone(), stats, idle.unwrap_or_default())
    })
}

macro_rules! wait_columns {
    ($type:ty, |$row:ident| { $($first:tt)* } { $($last:tt)* }) => {
        columns!($type, |$row| {
            $($first)*
            "backend_type" => $row.backend_type.clone(),
            "wait_event_type" => $row.event.class.clone(),
            "wait_event" => $row.event.name.clone(),
            "calls" => $row.stats.calls(),
            "total_ms" => $row.stats.total,
            "max_ms" => $row.stats.max,
            "p50_ms" => $row.stats.quantile(0.5),
            "p95_ms" => $row.stats.quantile(0.95),
            "p99_ms" => $row.stats.quantile(0.99),
            "histogram" => Value::Counts($row.stats.octaves().into()),
            "idle_calls" => $row.idle.calls,
            "idle_ms" => $row.idle.total,
            $($last)*
        });
    };
}

/// A row of `waitscope_session_waits`.
#[derive(Clone, Debug)]
pub struct SessionWaits {
    session_id: SessionId,
    pid: u32,
    procnumber: Option<u32>,
    userid: Option<u32>,
    state: SessionState,
    backend_type: Text,
    idle: Idle,
    /// What was waited for.
    pub event: EventName,
    /// How long.
    pub stats: Distribution,
}

impl SessionWaits {
    /// One row for each event that the session has waited for.
    pub fn of(session: &Session) -> impl Iterator<Item = Self> {
        let &Session { id: session_id, pid, procnumber, userid, state, .. } = session;
        by_event(&session.waits).map(move |(event, stats, idle)| {
            let backend_type = session.backend_type.clone();
            Self { session_id, pid, procnumber, userid, state, backend_type, idle, event, stats }
        })
    }
}

wait_columns!(SessionWaits, |row| { "session_id" => row.session_id, "pid" => row.pid, } {
    "procnumber" => row.procnumber,
    "userid" => row.userid,
    "state" => row.state.name(),
});

/// A row of `waitscope_waits`.
#[derive(Clone, Debug)]
pub struct ClusterWaits {
    backend_type: Text,
    idle: Idle,
    /// What was waited for.
    pub event: EventName,
    /// How long.
    pub stats: Distribution,
}

impl ClusterWaits {
    /// One row for each event that this type of process has waited for.
    pub fn of(totals: &Totals) -> impl Iterator<Item = Self> {
        by_event(&totals.waits).map(|(event, stats, idle)| Self {
            idle,
            backend_type: totals.backend_type.clone(),
            event,
            stats,
        })
    }
}

wait_columns!(ClusterWaits, |row| {} {});

columns!(TraceEntry, |entry| {
    "seq" => entry.seq,
    "started_at" => entry.started_at,
    "kind" => entry.kind.name(),
    "wait_event_type" => entry.event.as_ref().map(|event| event.class.clone()),
    "wait_event" => entry.event.as_ref().map(|event| event.name.clone()),
    "duration_ms" => entry.duration,
    "execution_id" => entry.execution_id,
    "queryid" => entry.queryid.map(Value::QueryId),
    "nested_queryid" => entry.nested_queryid.map(Value::QueryId),
    "depth" => entry.depth,
    "detail" => trace_detail(entry),
    "activity" => entry.activity.map(|activity| activity.name()),
});

fn trace_detail(entry: &TraceEntry) -> Option<Text> {
    match &entry.execution {
        Some(execution) => Some(execution.outcome.name().into()),
        None if entry.kind == TraceKind::Lost => Some(format!("{} records", entry.lost_records).into()),
        None => entry.detail.clone(),
    }
}

columns!(Execution, |execution| {
    "execution_id" => execution.id,
    "queryid" => execution.queryid.map(Value::QueryId),
    "started_at" => execution.started_at,
    "elapsed_ms" => execution.elapsed,
    "wait_ms" => execution.waited,
    "outcome" => execution.outcome.name(),
    "cpu_ms" => execution.cpu(),
    "waits" => execution.waits,
    "lost_waits" => execution.lost_waits,
    "lost_ms" => execution.lost,
});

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

columns!(QueryWaits, |row| {
    "dbid" => row.dbid,
    "userid" => row.userid,
    "queryid" => row.queryid.map(Value::QueryId),
    "query" => row.text.clone(),
    "worker" => row.worker,
    "other" => row.other,
    "executions" => row.executions,
    "wait_event_type" => row.event.class.clone(),
    "wait_event" => row.event.name.clone(),
    "calls" => row.calls,
    "total_ms" => row.total,
});

/// A row of `waitscope_history`.
#[derive(Clone, Debug)]
pub struct HistoryRow {
    at: Timestamp,
    interval: Nanos,
    event: EventName,
    calls: Option<u64>,
    time: Nanos,
}

impl HistoryRow {
    /// One row for `CPU*`, and one for each event that had any load.
    pub fn of(point: &HistoryPoint) -> impl Iterator<Item = Self> {
        let cpu = EventName::cpu();
        point.load.iter().map(move |load| Self {
            at: point.at,
            interval: point.interval,
            event: load.event.clone(),
            calls: (load.event != cpu).then_some(load.calls),
            time: load.time,
        })
    }
}

columns!(HistoryRow, |row| {
    "at" => row.at,
    "wait_event_type" => row.event.class.clone(),
    "wait_event" => row.event.name.clone(),
    "calls" => row.calls,
    "active_sessions" => row.time.0 as f64 / row.interval.0.max(1) as f64,
    "interval_ms" => row.interval,
});

columns!(Blocker, |row| {
    "session_id" => row.session_id,
    "pid" => row.pid,
    "blocker_session_id" => row.blocker_session_id,
    "blocker_pid" => row.blocker_pid,
    "blocker_state" => row.blocker_state.clone(),
    "blocker_query" => row.blocker_query.clone(),
    "locktype" => row.locktype.clone(),
    "mode" => row.mode.clone(),
    "relation" => row.relation,
    "started_at" => row.started_at,
    "duration_ms" => row.duration,
    "ongoing" => row.ongoing,
    "dbid" => row.dbid,
    "userid" => row.userid,
    "query" => row.query.clone(),
    "detail" => row.detail.clone(),
    "blocker_xid" => row.blocker_xid,
    "blocker_userid" => row.blocker_userid,
    "blocker_application_name" => row.blocker_application_name.clone(),
});
