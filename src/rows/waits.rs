//! The rows of `waitscope_waits` and `waitscope_session_waits`.

use super::declaration::{Audience, row};
use super::value::Value;
use crate::histogram::Distribution;
use crate::history::{Period, WindowTotals};
use crate::model::{
    EventName, EventStats, IdleInTransaction, IdleWaits, Session, SessionState, Text, Totals,
};
use crate::units::{Nanos, SessionId};

/// The part of a row's waits that were no load on the server.
#[derive(Clone, Debug)]
struct Idle {
    calls: u64,
    total: Nanos,
    /// The calls and time of that which were inside a transaction, if that is known.
    in_transaction: Option<(u64, Nanos)>,
}

impl Idle {
    fn split(&mut self, parts: &[IdleInTransaction], of: IdleWaits) {
        if self.calls != 0 {
            self.in_transaction = IdleInTransaction::find(parts, &of).map(|part| (part.calls, part.total));
        }
    }
}

/// Idle and active waits for the same event as one row. `waits` is sorted by name.
fn by_event(waits: &[EventStats]) -> impl Iterator<Item = (EventName, Distribution, Idle)> {
    waits.chunk_by(|a, b| a.event == b.event).map(|same| {
        let mut stats = Distribution::default();
        same.iter().for_each(|part| stats.merge(&part.stats));
        let idle = same.iter().find(|part| part.idle);
        let idle = idle.map(|part| Idle {
            calls: part.stats.calls(),
            total: part.stats.total,
            in_transaction: None,
        });
        let none = Idle { calls: 0, total: Nanos(0), in_transaction: Some((0, Nanos(0))) };
        (same[0].event.clone(), stats, idle.unwrap_or(none))
    })
}

/// Declares a row that has the statistics of one event, with any more columns before, among and after them.
macro_rules! wait_row {
    ($type:ty, $audience:expr, |$row:ident| $waits:expr, { $($first:tt)* } { $($middle:tt)* } { $($last:tt)* }) => {
        row!($type, $audience, |$row| {
            $($first)*
            "backend_type": Text => $waits.backend_type.clone(),
            "wait_event_type": Text => $waits.event.class.clone(),
            "wait_event": Text => $waits.event.name.clone(),
            "calls": Int8 in Calls => $waits.stats.calls(),
            "total_ms": Float in Millis => $waits.stats.total,
            "max_ms": Float in Millis => $waits.stats.max,
            "p50_ms": Float in Millis => $waits.stats.quantile(0.5),
            "p95_ms": Float in Millis => $waits.stats.quantile(0.95),
            "p99_ms": Float in Millis => $waits.stats.quantile(0.99),
            "histogram": Counts => Value::Counts($waits.stats.octaves().into()),
            "idle_calls": Int8 => $waits.idle.calls,
            "idle_ms": Float in Millis => $waits.idle.total,
            $($middle)*
            "idle_in_transaction_calls": Int8 => $waits.idle.in_transaction.map(|(calls, _)| calls),
            "idle_in_transaction_ms": Float in Millis => $waits.idle.in_transaction.map(|(_, total)| total),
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

    /// Fills in the time that was idle in a transaction, from [`Overview`](crate::Overview)'s list.
    pub fn with_idle_split(mut self, parts: &[IdleInTransaction]) -> Self {
        self.idle.split(parts, (Some(self.session_id), self.backend_type.clone(), self.event.clone()));
        self
    }
}

wait_row!(SessionWaits, Audience::RoleIn("userid"), |row| row, {
    "session_id": Int8 => row.session_id,
    "pid": Int4 => row.pid,
} {
    "procnumber": Int4 => row.procnumber,
    "userid": Oid => row.userid,
    "state": Text => row.state.name(),
} {});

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

    /// Fills in the time that was idle in a transaction, from [`Overview`](crate::Overview)'s list.
    pub fn with_idle_split(mut self, parts: &[IdleInTransaction]) -> Self {
        self.idle.split(parts, (None, self.backend_type.clone(), self.event.clone()));
        self
    }
}

wait_row!(ClusterWaits, Audience::Statistics, |row| row, {} {} {});

/// A row of `waitscope_waits_between`.
#[derive(Clone, Debug)]
pub struct WindowWaits {
    period: Period,
    /// What it has in common with a row of `waitscope_waits`.
    pub waits: ClusterWaits,
}

impl WindowWaits {
    /// One row for each event that this type of process waited for.
    pub fn of(window: &WindowTotals) -> impl Iterator<Item = Self> {
        let rows =
            ClusterWaits::of(&window.totals).map(|row| row.with_idle_split(&window.idle_in_transaction));
        rows.map(|waits| Self { period: window.period, waits })
    }
}

wait_row!(WindowWaits, Audience::Statistics, |row| row.waits, {} {} {
    "started_at": Time => row.period.window.since,
    "at": Time => row.period.window.until,
    "interval_ms": Float in Millis => row.period.watched,
});
