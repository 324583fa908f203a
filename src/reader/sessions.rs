//! Sessions and cluster totals, by name.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::census::{Census, Vitals};
use super::idle::IdleSplit;
use super::info;
use super::names::{Legend, Names};
use super::packed::{ByKey, Packed};
use crate::format::key::EventKey;
use crate::format::plain::nonzero;
use crate::format::slot::{Body, Progress};
use crate::format::stats::{Descriptor, FullReset};
use crate::model::{
    Activity, CurrentWait, Execution, IdleInTransaction, Outcome, Session, SessionState, Snapshot, Text,
    Totals,
};
use crate::segment::names::NameKind;
use crate::segment::{Claim, Segment};
use crate::sync::before_recheck;
use crate::units::{Nanos, SessionId, Ticks};
use crate::{Error, Result};

/// A session is read again only when everything was reset meanwhile.
const ATTEMPTS: usize = 100;

/// A session, with its waits still packed.
struct Reading {
    session: Session,
    /// All its cells, as the totals count them.
    cells: Packed,
    /// What they have gained since it was reset, if it has been.
    since_reset: Option<Packed>,
    progress: Option<Progress>,
}

/// A snapshot in which each session's [`Session::waits`] is worked out only on request. With many sessions that
/// is several times cheaper.
pub struct Overview {
    /// Complete, but for the sessions' `waits`.
    pub snapshot: Snapshot,
    /// One for each idle [`EventStats`](crate::model::EventStats) of the snapshot, sorted, or none at all if the
    /// segment's writers did not tell the two kinds of idle wait apart.
    pub idle_in_transaction: Vec<IdleInTransaction>,
    /// Each with its active waits, once asked for: a reading ends one interval and starts the next.
    waits: BTreeMap<SessionId, (Packed, OnceLock<(Nanos, u64)>)>,
    /// The latest execution of each session, by id.
    progress: Vec<(SessionId, Progress)>,
    names: Names,
}

impl From<Snapshot> for Overview {
    fn from(snapshot: Snapshot) -> Self {
        let (idle_in_transaction, waits, progress, names) = Default::default();
        Self { snapshot, idle_in_transaction, waits, progress, names }
    }
}

impl Overview {
    /// One of the snapshot's sessions, with its waits.
    pub fn complete(&self, session: &Session) -> Result<Session> {
        let Some((waits, _)) = self.waits.get(&session.id) else { return Ok(session.clone()) };
        Ok(Session { waits: waits.named(&self.names)?, ..session.clone() })
    }

    /// The time and number of those of a session's waits that were not idle.
    pub fn active_waits(&self, session: &Session) -> (Nanos, u64) {
        let packed =
            self.waits.get(&session.id).map(|(waits, active)| *active.get_or_init(|| waits.active()));
        let named = session.waits.iter().filter(|waits| !waits.idle);
        named.fold(packed.unwrap_or_default(), |(time, calls), waits| {
            (time + waits.stats.total, calls.wrapping_add(waits.stats.calls()))
        })
    }

    pub(crate) fn progress(&self, id: SessionId) -> Option<&Progress> {
        self.progress.binary_search_by_key(&id, |entry| entry.0).ok().map(|at| &self.progress[at].1)
    }

    /// The snapshot, with every session's waits.
    pub fn into_snapshot(self) -> Result<Snapshot> {
        Ok(self.completed()?.snapshot)
    }

    /// The same, as part of the overview.
    pub fn completed(mut self) -> Result<Self> {
        for session in &mut self.snapshot.sessions {
            if let Some((waits, _)) = self.waits.remove(&session.id) {
                session.waits = waits.named(&self.names)?;
            }
        }
        Ok(self)
    }
}

pub(super) fn overview(segment: &Segment) -> Result<Overview> {
    let (mut legend, now) = (Legend::of(segment), info::now(segment));
    let census =
        Census::take(segment, |claim, full_reset| read(segment, claim, full_reset, now, &legend).map(Some))?;
    // A backend type is named by its first fold, which may have come meanwhile.
    if legend.names.is_outdated(segment) {
        legend.names = Names::of(segment);
    }

    let mut by_type: BTreeMap<Text, (Nanos, ByKey)> = BTreeMap::new();
    for total in &census.totals {
        crate::headroom::ensure()?;
        let backend_type =
            legend.names.get(NameKind::BackendType, total.backend_type).unwrap_or_else(unknown);
        let (cpu, sums) = by_type.entry(backend_type).or_default();
        match total.key {
            EventKey::CPU => *cpu += total.stats.total,
            key => sums.add(key, &total.stats),
        }
    }
    let (mut sessions, mut waits, mut latest) = (Vec::new(), BTreeMap::new(), Vec::new());
    let mut idle = IdleSplit::new(segment, &legend.names);
    latest.try_reserve_exact(census.sessions.len())?;
    sessions.try_reserve_exact(census.sessions.len())?;
    for (Reading { session, cells, since_reset, progress }, is_folded) in census.sessions {
        crate::headroom::ensure()?;
        if !is_folded {
            let (cpu, sums) = by_type.entry(session.backend_type.clone()).or_default();
            *cpu += session.cpu;
            sums.add_packed(&cells);
        }
        // One that exited without a ring is only waiting to be folded.
        if session.has_ring || session.state != SessionState::Exited {
            let own = since_reset.unwrap_or(cells);
            idle.add(Some(session.id), &session.backend_type, own.sums())?;
            waits.insert(session.id, (own, OnceLock::new()));
            latest.extend(progress.map(|progress| (session.id, progress)));
            sessions.push(session);
        }
    }
    sessions.sort_unstable_by_key(|session| session.id);
    by_type.iter().try_for_each(|(backend_type, (_, sums))| idle.add(None, backend_type, sums.sums()))?;
    let idle_in_transaction = idle.finish();
    latest.sort_unstable_by_key(|entry| entry.0);
    let mut info = info::read(segment, now, &legend);
    info.reset_at = (census.full_reset.number != 0).then_some(census.full_reset.time);
    let totals = by_type.into_iter().map(|(backend_type, (cpu, sums))| {
        Ok(Totals { backend_type, cpu, waits: sums.into_named(&legend.names)? })
    });
    let snapshot = Snapshot { info, sessions, totals: totals.collect::<Result<_>>()? };
    Ok(Overview { snapshot, idle_in_transaction, waits, progress: latest, names: legend.names })
}

pub(super) fn one(segment: &Segment, id: SessionId, now: Ticks, legend: &Legend) -> Result<Session> {
    overview_of(segment, id, now, legend)?.snapshot.sessions.pop().ok_or(Error::NoSuchSession(id))
}

pub(super) fn overview_of(segment: &Segment, id: SessionId, now: Ticks, legend: &Legend) -> Result<Overview> {
    let claim = segment.session(id)?;
    for _ in 0..ATTEMPTS {
        let full_reset = segment.full_reset()?;
        let reading = read(segment, &claim, &full_reset, now, legend);
        if !claim.slot.is_still(id) {
            return Err(Error::NoSuchSession(id));
        }
        if segment.header().full_reset.version() == full_reset.number {
            let Reading { session, cells, since_reset, .. } = reading?;
            let (own, mut idle) = (since_reset.unwrap_or(cells), IdleSplit::new(segment, &legend.names));
            idle.add(Some(id), &session.backend_type, own.sums())?;
            let sessions = vec![Session { waits: own.named(&legend.names)?, ..session }];
            let snapshot = Snapshot { sessions, ..Snapshot::default() };
            return Ok(Overview { idle_in_transaction: idle.finish(), ..snapshot.into() });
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
    full_reset: &FullReset,
    now: Ticks,
    legend: &Legend,
) -> Result<Reading> {
    let (slot, body) = (claim.slot, claim.body);
    let mut cells = Packed::default();
    let (vitals, since_reset, resets) = read_since_reset(segment, claim, full_reset, &mut cells)?;
    let identity = body.identity.read().ok_or(Error::Busy)?;
    let wait = vitals.unfinished.map(|wait| CurrentWait {
        event: legend.names.event(wait.descriptor.event(), body.epoch.get() as u32),
        activity: wait.descriptor.activity(),
        age: vitals.age(segment, now),
        detail: (wait.descriptor.has(Descriptor::HAS_SUBJECT).then(|| body.episode.read()).flatten())
            .filter(|episode| episode.start <= wait.start)
            .map(|episode| legend.names.describe(&episode.subject)),
    });
    let has_applied_resets = body.stats.max_since.acquire() == body.reset_at.get()
        && body.stats.ledger.read().is_some_and(|ledger| ledger.full_reset == full_reset.number);
    let progress = body.progress.read();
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
        capture: claim.level(if vitals.state == SessionState::Live { now } else { vitals.at }),
        state: vitals.state,
        started_at: identity.started_at,
        ended_at: (vitals.state != SessionState::Live).then(|| legend.timeline.time_of(vitals.at)),
        wait,
        execution: execution_in_progress(segment, progress, &vitals, legend),
        has_ring: slot.ring().is_some(),
        resets: full_reset.number.saturating_sub(body.first_full_reset.get()).saturating_add(resets.into()),
        cpu: vitals.cpu,
        waits: Vec::new(),
        lwlock_overflow_waits: if has_applied_resets { body.lwlock_overflows.get() } else { 0 },
    };
    Ok(Reading { session, cells, since_reset, progress })
}

/// Reads a session's cells, and takes its baseline from them if it has been reset.
fn read_since_reset(
    segment: &Segment,
    claim: &Claim<'_>,
    full_reset: &FullReset,
    cells: &mut Packed,
) -> Result<(Vitals, Option<Packed>, u32)> {
    let body = claim.body;
    let baseline = claim.slot.baseline();
    let is_max_fresh = body.stats.max_since.acquire() == body.reset_at.get();
    let vitals = Vitals::read(segment, claim, full_reset, cells)?;
    let before = baseline.slot.and_then(|index| segment.store.row::<Body>(index)).map(|body| &body.stats);
    let before = before.filter(|stats| stats.ledger.current().full_reset == full_reset.number);
    let waits = before.map(|before| cells.since(before.cells(), Ticks(body.reset_at.get()), is_max_fresh));
    // OWNER: the old baseline's slot is reused only after the session has stopped pointing to it.
    before_recheck();
    let latest = claim.slot.baseline();
    // If it was reset meanwhile, then at that moment it had no waits. Trying again would let a session that
    // resets itself in a loop keep everybody from reading.
    Ok((vitals, if latest == baseline { waits } else { Some(Packed::default()) }, latest.resets))
}

fn execution_in_progress(
    segment: &Segment,
    progress: Option<Progress>,
    vitals: &Vitals,
    legend: &Legend,
) -> Option<Execution> {
    let progress = progress.filter(|progress| progress.start.0 != 0)?;
    let is_waiting = vitals.unfinished.is_some_and(|wait| wait.descriptor.activity() == Activity::Execution);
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
