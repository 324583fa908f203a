//! Sessions and cluster totals, by name.

use std::collections::BTreeMap;

use super::census::{Census, Vitals};
use super::names::Names;
use super::{Legend, Reader};
use crate::histogram::Distribution;
use crate::model::{
    Activity, CurrentWait, EventName, EventStats, Execution, Level, Outcome, Session, SessionState, Snapshot,
    Text, Totals,
};
use crate::segment::names::NameKind;
use crate::segment::{Claim, Segment};
use crate::shared::key::EventKey;
use crate::shared::plain::nonzero;
use crate::shared::slot::Body;
use crate::shared::stats::{CellReading, Clearing, What};
use crate::sync::before_recheck;
use crate::units::{Nanos, SessionId, Ticks};
use crate::{Error, Result};

/// A session is read again only when it was reset meanwhile.
const ATTEMPTS: usize = 100;

/// Waits merged by name: one event may have had several numbers, and several numbers one name.
#[derive(Default)]
struct ByName(BTreeMap<(EventName, bool), Box<Distribution>>);

impl ByName {
    fn add(&mut self, names: &Names, key: EventKey, stats: &Distribution) {
        if stats.calls() != 0 {
            self.0.entry((names.key(key), key.is_idle())).or_default().merge(stats);
        }
    }

    fn into_sorted(self) -> Result<Vec<EventStats>> {
        let mut sorted = Vec::new();
        sorted.try_reserve_exact(self.0.len())?;
        sorted.extend(self.0.into_iter().map(|((event, idle), stats)| EventStats {
            event,
            idle,
            stats: *stats,
        }));
        crate::headroom::ensure()?;
        Ok(sorted)
    }
}

/// A session, and the cells behind it that the totals need, since those ignore its resets.
struct Reading {
    session: Session,
    cells: Vec<CellReading>,
}

pub(super) fn snapshot(reader: &Reader) -> Result<Snapshot> {
    let segment = &*reader.0;
    let (mut legend, now) = (Legend::of(segment), reader.now());
    let census = Census::take(segment, |claim, clearing| {
        let mut reading = read(segment, claim, clearing, now, &legend)?;
        if segment.is_in_totals(claim) {
            reading.cells = Vec::new();
        }
        Ok(Some(reading))
    })?;
    // A backend type is named by its first fold, which may have come meanwhile.
    if legend.names.is_outdated(segment) {
        legend.names = Names::of(segment);
    }

    let mut by_type: BTreeMap<Text, (Nanos, ByName)> = BTreeMap::new();
    for total in &census.totals {
        crate::headroom::ensure()?;
        let backend_type =
            legend.names.get(NameKind::BackendType, total.backend_type).unwrap_or_else(unknown);
        let (cpu, waits) = by_type.entry(backend_type).or_default();
        match total.key {
            EventKey::CPU => *cpu += total.stats.total,
            key => waits.add(&legend.names, key, &total.stats),
        }
    }
    let mut sessions = Vec::new();
    sessions.try_reserve_exact(census.sessions.len())?;
    for (Reading { session, cells }, is_folded) in census.sessions {
        if !is_folded {
            crate::headroom::ensure()?;
            let (cpu, waits) = by_type.entry(session.backend_type.clone()).or_default();
            *cpu += session.cpu;
            cells.iter().for_each(|cell| waits.add(&legend.names, cell.key, &cell.stats));
        }
        // One that exited without a ring is only waiting to be folded.
        if session.has_ring || session.state != SessionState::Exited {
            sessions.push(session);
        }
    }
    sessions.sort_unstable_by_key(|session| session.id);
    let totals = by_type
        .into_iter()
        .map(|(backend_type, (cpu, waits))| Ok(Totals { backend_type, cpu, waits: waits.into_sorted()? }));
    crate::headroom::ensure()?;
    let mut info = reader.info_at(now, &legend);
    info.reset_at = (census.clearing.number != 0).then_some(census.clearing.time);
    Ok(Snapshot { info, sessions, totals: totals.collect::<Result<_>>()? })
}

pub(super) fn one(segment: &Segment, id: SessionId, now: Ticks, legend: &Legend) -> Result<Session> {
    let claim = segment.session(id)?;
    for _ in 0..ATTEMPTS {
        let clearing = segment.clearing()?;
        let reading = read(segment, &claim, &clearing, now, legend);
        if !claim.slot.is_still(id) {
            return Err(Error::NoSuchSession(id));
        }
        if segment.header().clearing.version() == clearing.number {
            return Ok(reading?.session);
        }
    }
    Err(Error::Busy)
}

fn unknown() -> Text {
    "unknown".into()
}

fn read(
    segment: &Segment,
    claim: &Claim<'_>,
    clearing: &Clearing,
    now: Ticks,
    legend: &Legend,
) -> Result<Reading> {
    let (slot, body) = (claim.slot, claim.body);
    let mut cells = Vec::new();
    let (vitals, waits, resets) = read_since_reset(segment, claim, clearing, &mut cells, &legend.names)?;
    let identity = body.identity.read().ok_or(Error::Busy)?;
    let wait = vitals.unfinished.map(|wait| CurrentWait {
        event: legend.names.event(wait.what.event(), body.epoch.get() as u32),
        activity: wait.what.activity(),
        age: vitals.age(segment, now),
        detail: (wait.what.has(What::HAS_SUBJECT).then(|| body.episode.read()).flatten())
            .filter(|episode| episode.start <= wait.start)
            .map(|episode| legend.names.describe(&episode.subject)),
    });
    let session = Session {
        id: claim.id,
        pid: slot.pid.get() as u32,
        procnumber: nonzero(identity.procnumber_plus_one).map(|number| number.wrapping_sub(1)),
        leader_pid: nonzero(identity.leader_pid),
        leader_session_id: Some(SessionId(body.leader.get())).filter(|id| id.0 != 0),
        backend_type: identity.backend_type.text().unwrap_or_else(unknown),
        dbid: nonzero(identity.dbid),
        datname: identity.datname.text(),
        userid: nonzero(identity.userid),
        usename: identity.usename.text(),
        application_name: identity.application_name.text(),
        capture: body.capture.read().and_then(|capture| Level::from_code(capture.level)).unwrap_or_default(),
        state: vitals.state,
        started_at: identity.started_at,
        ended_at: (vitals.state != SessionState::Live).then(|| legend.timeline.time_of(vitals.at)),
        wait,
        execution: execution_in_progress(segment, body, &vitals, legend),
        has_ring: slot.ring().is_some(),
        resets: clearing.number.saturating_sub(body.first_clearing.get()).saturating_add(resets.into()),
        cpu: vitals.cpu,
        waits: waits.into_sorted()?,
        lwlock_overflow_waits: body.lwlock_overflows.get(),
    };
    Ok(Reading { session, cells })
}

/// Reads a session's cells, and takes its baseline from them if it has been reset.
fn read_since_reset(
    segment: &Segment,
    claim: &Claim<'_>,
    clearing: &Clearing,
    cells: &mut Vec<CellReading>,
    names: &Names,
) -> Result<(Vitals, ByName, u32)> {
    let body = claim.body;
    for _ in 0..ATTEMPTS {
        let baseline = claim.slot.baseline();
        let is_max_fresh = body.stats.max_since.acquire() == body.reset_at.get();
        let vitals = Vitals::read(segment, claim, clearing, cells, |cell| cell)?;
        let before = baseline.slot.and_then(|index| segment.store.row::<Body>(index)).map(|body| &body.stats);
        let before = before.filter(|stats| stats.ledger.current().clearing == clearing.number);
        let mut waits = ByName::default();
        for (index, cell) in cells.iter().enumerate() {
            match before.and_then(|stats| stats.cells().get(index)) {
                None => waits.add(names, cell.key, &cell.stats),
                Some(before) => {
                    let added = if is_max_fresh { cell.recent_max } else { Nanos(0) };
                    let latest = cell.latest.filter(|&(end, _)| end.0 > body.reset_at.get());
                    let max = latest.map_or(added, |(_, duration)| duration.max(added));
                    waits.add(
                        names,
                        cell.key,
                        &Distribution { max, ..cell.stats.clone() }.since(&before.load()),
                    );
                }
            }
        }
        // OWNER: the old baseline's slot is reused only after the session has stopped pointing to it.
        before_recheck();
        if claim.slot.baseline() == baseline {
            return Ok((vitals, waits, baseline.resets));
        }
    }
    Err(Error::Busy)
}

fn execution_in_progress(
    segment: &Segment,
    body: &Body,
    vitals: &Vitals,
    legend: &Legend,
) -> Option<Execution> {
    let progress = body.progress.read().filter(|progress| progress.start.0 != 0)?;
    let is_waiting = vitals.unfinished.is_some_and(|wait| wait.what.activity() == Activity::Execution);
    let waiting = if is_waiting { vitals.age(segment, vitals.at) } else { Nanos(0) };
    let elapsed = segment.clock.scale.between(progress.start, vitals.at);
    Some(Execution {
        id: progress.execution,
        queryid: Some(progress.query.queryid as i64).filter(|&id| id != 0),
        started_at: legend.timeline.time_of(progress.start),
        elapsed,
        waited: (vitals.waited - progress.waited_before + waiting).min(elapsed),
        waits: vitals.calls.saturating_sub(progress.calls_before).saturating_add(is_waiting.into()),
        outcome: if vitals.state == SessionState::Live { Outcome::Running } else { Outcome::Died },
        ..Execution::default()
    })
}
