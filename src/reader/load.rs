//! Load: where the active time of all sessions went between two moments.
//!
//! Each reading holds running sums that include the waits in progress. So a long wait adds to each interval
//! that it spans, and adds nothing more when it finishes.

use std::collections::BTreeMap;

use super::census::{Census, Vitals};
use super::packed::Packed;
use crate::Result;
use crate::format::key::EventKey;
use crate::model::{EventLoad, EventName, HistoryPoint, SessionState, Snapshot, Text};
use crate::segment::Segment;
use crate::units::{Nanos, Ticks, Timestamp};

/// Running sums of calls and time, by event.
#[derive(Clone, Debug)]
pub(crate) struct Sums<K> {
    pub cpu: Nanos,
    pub waits: BTreeMap<K, (u64, Nanos)>,
}

impl<K: Ord + Clone> Sums<K> {
    fn new() -> Self {
        Self { cpu: Nanos(0), waits: BTreeMap::new() }
    }

    fn add(&mut self, event: K, calls: u64, time: Nanos) {
        let sum = self.waits.entry(event).or_default();
        *sum = (sum.0.wrapping_add(calls), sum.1 + time);
    }

    /// What was added in an interval. `None` if time has gone missing, as the wait that a session dies in does.
    pub fn since(&self, earlier: &Self, interval: Nanos) -> Option<Self> {
        let now = |event| self.waits.get(event).map_or(Nanos(0), |sum| sum.1);
        if interval.0 == 0
            || earlier.waits.iter().any(|(event, sum)| (sum.1 - now(event)).0 > interval.0 / 100)
        {
            return None;
        }
        let added = self.waits.iter().map(|(event, sum)| {
            let before = earlier.waits.get(event).copied().unwrap_or_default();
            (event.clone(), (sum.0.saturating_sub(before.0), sum.1 - before.1))
        });
        Some(Self {
            cpu: self.cpu - earlier.cpu,
            waits: added.filter(|(_, sum)| *sum != (0, Nanos(0))).collect(),
        })
    }
}

impl Sums<EventKey> {
    /// Reads the sums at `now` without naming anything. Also returns the number of the last reset of everything.
    pub fn read(segment: &Segment, now: Ticks) -> Result<(Self, u64)> {
        let mut packed = Packed::default();
        let census = Census::take(segment, |claim, full_reset| {
            if segment.is_in_totals(claim) {
                return Ok(None);
            }
            let vitals = Vitals::read(segment, claim, full_reset, &mut packed)?;
            let mut cells: Vec<_> = packed.sums().collect();
            if let Some(wait) = vitals.unfinished.filter(|_| vitals.state == SessionState::Live)
                && let Some(cell) = cells.get_mut(wait.descriptor.cell())
            {
                cell.2 += vitals.age(segment, now);
            }
            Ok(Some((vitals.cpu, cells)))
        })?;
        let mut sums = Self::new();
        let mut add = |(key, calls, time): (EventKey, u64, Nanos)| match key {
            EventKey::CPU => sums.cpu += time,
            _ if key.is_idle() => {}
            _ => sums.add(key, calls, time),
        };
        census.totals.iter().for_each(|total| add((total.key, total.stats.calls(), total.stats.total)));
        for ((cpu, cells), _) in census.sessions.into_iter().filter(|(_, is_folded)| !is_folded) {
            cells.into_iter().chain([(EventKey::CPU, 0, cpu)]).for_each(&mut add);
        }
        Ok((sums, census.full_reset.number))
    }
}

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
                sums.add(waits.event.clone(), waits.stats.calls(), waits.stats.total);
            }
        }
        let live = snapshot.sessions.iter().filter(|session| session.state == SessionState::Live);
        for wait in live.filter_map(|session| session.wait.as_ref()).filter(|wait| !wait.activity.is_idle()) {
            sums.add(wait.event.clone(), 0, wait.age);
        }
        let info = &snapshot.info;
        Self { at: info.at, series: (info.segment_id.clone(), info.crash_restarts, info.reset_at), sums }
    }

    /// The load since `earlier`, unless a reset, a restart or a death makes that unknowable.
    pub fn since(&self, earlier: &Self) -> Option<HistoryPoint> {
        let interval = self.at.since(earlier.at);
        let added = self.sums.since(&earlier.sums, interval).filter(|_| self.series == earlier.series)?;
        Some(added.into_point(self.at, interval))
    }
}

impl Sums<EventName> {
    pub(super) fn from_waits(cpu: Nanos, waits: impl Iterator<Item = (EventName, u64, Nanos)>) -> Self {
        let mut sums = Self { cpu, ..Self::new() };
        waits.for_each(|(event, calls, time)| sums.add(event, calls, time));
        sums
    }

    pub(super) fn into_point(self, at: Timestamp, interval: Nanos) -> HistoryPoint {
        let waits = self.waits.into_iter().map(|(event, (calls, time))| EventLoad { event, calls, time });
        let cpu = EventLoad { event: EventName::cpu(), calls: 0, time: self.cpu };
        HistoryPoint { at, interval, load: std::iter::once(cpu).chain(waits).collect() }
    }
}
