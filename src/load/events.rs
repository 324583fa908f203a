//! The time that was spent on each event.

use std::collections::BTreeMap;

use super::change::Change;
use super::figures::Figures;
use super::reading::Reading;
use crate::histogram::Distribution;
use crate::model::{EventName, EventStats, HistoryPoint, Session};
use crate::units::{Nanos, SessionId};

/// The time that was spent on one event, or on `CPU*`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EventWork {
    /// The event.
    pub event: EventName,
    /// Whether these were idle or main-loop waits, which are not load.
    pub idle: bool,
    /// Its time and its waits.
    pub figures: Figures,
    /// The whole durations of the waits that finished, if any did.
    pub finished: Option<Distribution>,
}

#[derive(Default)]
struct Events(BTreeMap<(bool, EventName), EventWork>);

impl Events {
    /// From the waits that finished in an interval, and those in progress at its end and at its start.
    fn new<'a>(
        finished: impl IntoIterator<Item = &'a EventStats>,
        at_end: impl IntoIterator<Item = &'a Session>,
        at_start: impl IntoIterator<Item = &'a Session>,
    ) -> Self {
        let mut events = Self::default();
        for waits in finished {
            let row = events.row(waits.idle, &waits.event);
            row.figures.time += waits.stats.total;
            row.figures.calls = row.figures.calls.saturating_add(waits.stats.calls());
            row.finished.get_or_insert_default().merge(&waits.stats);
        }
        for wait in at_end.into_iter().filter_map(|session| session.wait.as_ref()) {
            let figures = &mut events.row(wait.activity.is_idle(), &wait.event).figures;
            figures.time += wait.age;
            figures.add_in_progress(wait.age);
        }
        for wait in at_start.into_iter().filter_map(|session| session.wait.as_ref()) {
            if let Some(row) = events.0.get_mut(&(wait.activity.is_idle(), wait.event.clone())) {
                row.figures.time = row.figures.time - wait.age;
            }
        }
        events
    }

    fn row(&mut self, idle: bool, event: &EventName) -> &mut EventWork {
        let new = || EventWork { event: event.clone(), idle, figures: Figures::default(), finished: None };
        self.0.entry((idle, event.clone())).or_insert_with(new)
    }

    fn with_cpu(mut self, cpu: Option<Nanos>) -> Vec<EventWork> {
        if let Some(cpu) = cpu {
            self.row(false, &EventName::cpu()).figures.time = cpu;
        }
        self.0.into_values().collect()
    }
}

/// The events of all sessions. Active time is `load`'s, and so the same as in the history.
pub(super) fn of_all(now: &Reading, change: Option<Change>, load: Option<&HistoryPoint>) -> Vec<EventWork> {
    let totals = change.map(|change| change.totals()).unwrap_or_default();
    let at_start = change.into_iter().flat_map(|change| change.earlier.present());
    let mut events = Events::new(totals.iter().flat_map(|totals| &totals.waits), now.present(), at_start);
    for row in events.0.values_mut().filter(|row| !row.idle || change.is_none()) {
        row.figures.time = Nanos(0);
    }
    for load in load.iter().flat_map(|point| &point.load) {
        let figures = &mut events.row(false, &load.event).figures;
        (figures.time, figures.calls) = (load.time, load.calls);
    }
    events.0.into_values().collect()
}

impl EventWork {
    /// All of a session's time since it started, or was last reset.
    pub fn of_session(session: &Session) -> Vec<Self> {
        // No reset clears a session's CPU*, so after one it has no total that goes with the waits.
        Events::new(&session.waits, [session], None).with_cpu((session.resets == 0).then_some(session.cpu))
    }
}

impl Change<'_> {
    /// The time that a session spent on each event, if [`Change::session`] has it.
    pub fn session_events(&self, id: SessionId) -> Option<Vec<EventWork>> {
        let gained = self.session(id)?;
        Some(Events::new(&gained.waits, [&gained], self.earlier.session(id)).with_cpu(Some(gained.cpu)))
    }
}
