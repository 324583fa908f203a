//! One reading of the sessions and the query totals, taken so that an execution is in one or the other.

use super::active::Load;
use super::finished::QueryKey;
use crate::Result;
use crate::format::slot::{self, Progress};
use crate::model::{Execution, Query, Session, SessionState};
use crate::reader::{Overview, Reader};
use crate::segment::Claim;
use crate::units::{Nanos, SessionId};

/// If an execution of this age ends while the query totals are read, they are read again, since they may or may
/// not include it. A younger one can move no more than its own time from one interval to the next.
const WORTH_READING_AGAIN: Nanos = Nanos::from_millis(50);
const ATTEMPTS: usize = 3;

/// A session's latest execution, as it stood when the query totals were read.
#[derive(Clone, Copy)]
pub(super) struct Charge {
    pub execution: u64,
    /// If not, the query totals include it.
    pub is_running: bool,
    /// The row that gets its time. `None` until the host has said which query it is.
    pub key: Option<QueryKey>,
}

impl Charge {
    fn of(progress: &Progress) -> Self {
        let query = progress.query;
        let key = (query != slot::QueryKey::default()).then(|| QueryKey::of_slot(&query));
        Self { execution: progress.execution, is_running: progress.start.0 != 0, key }
    }
}

/// The row of a session's own database and role.
pub(super) fn session_key(session: &Session, queryid: Option<i64>) -> QueryKey {
    let worker = session.leader_pid.is_some();
    QueryKey { queryid, dbid: session.dbid, userid: session.userid, worker, other: false }
}

/// The sessions, the totals and the query totals at one moment.
#[non_exhaustive]
pub struct Reading {
    /// The sessions and the totals.
    pub overview: Overview,
    /// The totals of each query.
    pub queries: Vec<Query>,
    pub(super) load: Load,
    /// The executions that the overview shows in progress, by session.
    pub(super) charges: Vec<(SessionId, Charge)>,
}

impl Reading {
    /// Completes an overview that `reader` has just given.
    pub fn take(reader: &Reader, overview: Overview) -> Result<Self> {
        let mut reading = Self::new(overview, Vec::new());
        let mut claims = vec![None; reading.charges.len()];
        for claim in reader.0.sessions() {
            if let Ok(at) = reading.charges.binary_search_by_key(&claim.id, |entry| entry.0) {
                claims[at] = Some(claim);
            }
        }
        reading.catch_up(&claims);
        for _ in 0..ATTEMPTS {
            reading.queries = reader.queries()?;
            if reading.catch_up(&claims) < WORTH_READING_AGAIN {
                break;
            }
        }
        Ok(reading)
    }

    /// A reading from values that were kept. A plain snapshot does not say under which role an execution in
    /// progress runs, so that is taken to be its session's.
    pub fn new(overview: Overview, queries: Vec<Query>) -> Self {
        let charges = overview.snapshot.sessions.iter().filter_map(|session| {
            let execution = session.execution.as_ref()?;
            let key = execution.queryid.map(|id| session_key(session, Some(id)));
            let assumed = Charge { execution: execution.id, is_running: true, key };
            Some((session.id, overview.progress(session.id).map_or(assumed, Charge::of)))
        });
        Self { load: Load::of(&overview.snapshot), charges: charges.collect(), overview, queries }
    }

    /// Notes which executions have ended since the last look, and returns the age of the oldest of them.
    /// `claims` has the slot of each of the charges, unless it has gone.
    fn catch_up(&mut self, claims: &[Option<Claim<'_>>]) -> Nanos {
        let mut oldest = Nanos(0);
        for (at, claim) in claims.iter().enumerate() {
            let (id, charge) = self.charges[at];
            let progress =
                claim.and_then(|claim| claim.body.progress.read().filter(|_| claim.slot.is_still(id)));
            let progress = progress.filter(|progress| progress.execution == charge.execution);
            let latest = progress.as_ref().map_or(Charge { is_running: false, ..charge }, Charge::of);
            if charge.is_running && !latest.is_running {
                let ended = self.session(id).and_then(|session| session.execution.as_ref());
                oldest = oldest.max(ended.map_or(Nanos(0), |execution| execution.elapsed));
            }
            self.charges[at].1 = latest;
        }
        oldest
    }

    /// A session's latest execution, even if that has ended.
    pub(super) fn charge(&self, id: SessionId) -> Option<Charge> {
        match self.charges.binary_search_by_key(&id, |entry| entry.0) {
            Ok(at) => Some(self.charges[at].1),
            Err(_) => self.overview.progress(id).map(Charge::of),
        }
    }

    /// One session. [`Overview::complete`] adds its waits.
    pub fn session(&self, id: SessionId) -> Option<&Session> {
        let sessions = &self.overview.snapshot.sessions;
        sessions.binary_search_by_key(&id, |session| session.id).ok().map(|at| &sessions[at])
    }

    /// The same, with its waits.
    pub(super) fn whole_session(&self, id: SessionId) -> Option<Session> {
        self.overview.complete(self.session(id)?).ok()
    }

    /// The live sessions or, if the server is dead, those that died with it.
    pub(super) fn present(&self) -> impl Iterator<Item = &Session> {
        let state = if self.overview.snapshot.info.running { SessionState::Live } else { SessionState::Died };
        self.overview.snapshot.sessions.iter().filter(move |session| session.state == state)
    }

    /// Their executions that the query totals do not include yet, each with the row that will, if that is known.
    pub(super) fn running(&self) -> impl Iterator<Item = (&Session, &Execution, Option<QueryKey>)> {
        self.present().filter_map(|session| {
            let execution = session.execution.as_ref()?;
            let charge = self.charge(session.id).filter(|charge| charge.is_running)?;
            Some((session, execution, charge.key))
        })
    }
}
