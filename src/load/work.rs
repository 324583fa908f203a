//! The time that was spent between two readings: by event, by query and by session.

use super::change::Change;
use super::events::{self, EventWork};
use super::figures::{Figures, active_wait};
use super::queries::{self, QueryWork};
use super::reading::Reading;
use crate::model::{HistoryPoint, Session};
use crate::units::{Nanos, SessionId};

/// The active time of one session.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SessionWork {
    /// Which.
    pub id: SessionId,
    /// Its process.
    pub pid: u32,
    /// Its active time and active waits. The wait in progress counts as one even if it is idle.
    pub figures: Figures,
    /// Whether that wait is idle.
    pub is_idle_now: bool,
}

/// Where the time of an interval went, and what is in progress at its end.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Work {
    /// The interval, and its active time by event.
    pub load: Option<HistoryPoint>,
    /// Idle events too.
    pub events: Vec<EventWork>,
    /// In no order.
    pub queries: Vec<QueryWork>,
    /// The live sessions or, if the host is dead, those that died with it.
    pub sessions: Vec<SessionWork>,
}

impl Work {
    /// What one reading tells: what is in progress. Only events have any time, which is that of `load`.
    pub fn in_progress(now: &Reading, load: Option<HistoryPoint>) -> Self {
        Self::new(now, None, load)
    }

    fn new(now: &Reading, change: Option<Change>, load: Option<HistoryPoint>) -> Self {
        let interval = change.and(load.as_ref()).map_or(Nanos(0), |load| load.interval);
        Self {
            events: events::of_all(now, change, load.as_ref()),
            queries: queries::of_all(now, change, interval),
            sessions: now.present().map(|session| of_session(session, change, interval)).collect(),
            load,
        }
    }
}

impl Change<'_> {
    /// The time that was spent in between, unless a crash or a death makes that unknowable.
    pub fn work(&self) -> Option<Work> {
        let load = self.later.load.since(&self.earlier.load)?;
        Some(Work::new(self.later, Some(*self), Some(load)))
    }
}

fn of_session(session: &Session, change: Option<Change>, interval: Nanos) -> SessionWork {
    let mut figures = Figures::default();
    if let Some(Change { earlier, later }) = change {
        let (time, calls) = so_far(later, session);
        let (time_then, calls_then) = match earlier.session(session.id) {
            Some(then) if then.resets == session.resets => so_far(earlier, then),
            Some(then) => (then.cpu, 0),
            None => (Nanos(0), 0),
        };
        (figures.time, figures.calls) = ((time - time_then).min(interval), calls.saturating_sub(calls_then));
    }
    session.wait.iter().for_each(|wait| figures.add_in_progress(wait.age));
    let is_idle_now = session.wait.as_ref().is_some_and(|wait| wait.activity.is_idle());
    SessionWork { id: session.id, pid: session.pid, figures, is_idle_now }
}

/// A session's active time and its active waits.
fn so_far(reading: &Reading, session: &Session) -> (Nanos, u64) {
    let (waited, calls) = reading.overview.active_waits(session);
    (session.cpu + waited + active_wait(session).map_or(Nanos(0), |wait| wait.age), calls)
}
