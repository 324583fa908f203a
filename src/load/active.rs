//! The active time of all sessions, by the events' names.

use super::sums::Sums;
use crate::model::{EventName, HistoryPoint, SessionState, Snapshot, Text};
use crate::units::Timestamp;

/// The active time of a snapshot's sessions so far. Two of these give the load between them.
#[derive(Clone, Debug)]
pub struct Load {
    at: Timestamp,
    /// Sums from different series cannot be compared.
    series: (Text, u64, Option<Timestamp>),
    sums: Sums<EventName>,
}

impl Load {
    /// Sums a snapshot, leaving out idle and main-loop waits.
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut sums = Sums::new();
        for totals in &snapshot.totals {
            sums.cpu += totals.cpu;
            for waits in totals.waits.iter().filter(|waits| !waits.idle) {
                sums.waits.add(waits.event.clone(), waits.stats.calls(), waits.stats.total);
            }
        }
        let live = snapshot.sessions.iter().filter(|session| session.state == SessionState::Live);
        for wait in live.filter_map(|session| session.wait.as_ref()).filter(|wait| !wait.activity.is_idle()) {
            sums.waits.add(wait.event.clone(), 0, wait.age);
        }
        let info = &snapshot.info;
        Self { at: info.at, series: (info.segment_id.clone(), info.crash_restarts, info.reset_at), sums }
    }

    /// The load since `earlier`, unless a reset, a restart or a death makes that unknowable.
    pub fn since(&self, earlier: &Self) -> Option<HistoryPoint> {
        let interval = self.at.since(earlier.at);
        let added = self.sums.since(&earlier.sums, interval).filter(|_| self.series == earlier.series)?;
        Some(HistoryPoint::new(self.at, interval, added.cpu, added.waits))
    }
}
