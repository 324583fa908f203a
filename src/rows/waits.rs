//! The rows of `waitscope_waits` and `waitscope_session_waits`.

use super::declaration::{Audience, row};
use super::value::Value;
use crate::histogram::Distribution;
use crate::model::{EventName, EventStats, Session, SessionState, Text, Totals};
use crate::units::{Nanos, SessionId};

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

/// Declares a row that has the statistics of one event, between any first and last columns.
macro_rules! wait_row {
    ($type:ty, $audience:expr, |$row:ident| { $($first:tt)* } { $($last:tt)* }) => {
        row!($type, $audience, |$row| {
            $($first)*
            "backend_type": Text => $row.backend_type.clone(),
            "wait_event_type": Text => $row.event.class.clone(),
            "wait_event": Text => $row.event.name.clone(),
            "calls": Int8 in Calls => $row.stats.calls(),
            "total_ms": Float in Millis => $row.stats.total,
            "max_ms": Float in Millis => $row.stats.max,
            "p50_ms": Float in Millis => $row.stats.quantile(0.5),
            "p95_ms": Float in Millis => $row.stats.quantile(0.95),
            "p99_ms": Float in Millis => $row.stats.quantile(0.99),
            "histogram": Counts => Value::Counts($row.stats.octaves().into()),
            "idle_calls": Int8 => $row.idle.calls,
            "idle_ms": Float in Millis => $row.idle.total,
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

wait_row!(SessionWaits, Audience::RoleIn("userid"), |row| {
    "session_id": Int8 => row.session_id,
    "pid": Int4 => row.pid,
} {
    "procnumber": Int4 => row.procnumber,
    "userid": Oid => row.userid,
    "state": Text => row.state.name(),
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

wait_row!(ClusterWaits, Audience::Statistics, |row| {} {});
