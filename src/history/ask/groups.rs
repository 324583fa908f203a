//! Sums of cells by group, in bounded memory.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::labels::{Id, LOST, Labels};
use super::sieve::ByPlace;
use crate::Result;
use crate::history::model::{Cell, Names, Origin, Work};
use crate::load::QueryKey;
use crate::model::EventName;
use crate::scheduler::KernelTime;
use crate::units::{Nanos, SessionId};

/// With more memory than this in labels, or more groups than are allowed, the lightest go to `<other>`.
const MAX_LABEL_BYTES: usize = 16 << 20;

/// What a group's work was for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Job {
    Background,
    Query(QueryKey),
    /// Executions that have yet to get a name, and so have a database and a role only in their origin.
    Unnamed,
}

impl Job {
    pub fn of(work: &Work) -> Self {
        match work {
            Work::Background => Self::Background,
            Work::Query(key) => Self::Query(*key),
            Work::Unnamed(_) => Self::Unnamed,
        }
    }
}

/// What cells are told apart by. Each method gives `None` for what must go to `<other>`.
pub(super) trait Grouping {
    fn event(&self, event: &EventName) -> EventName;
    fn job(&self, job: Job) -> Option<Job>;
    fn origin(&self, origin: &Origin) -> Option<Origin>;
    /// Whether events, queries, origins and sessions are told apart at all. If not, all theirs are [`LOST`].
    fn uses(&self) -> [bool; 4];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub event: Id,
    pub job: Id,
    pub origin: Id,
    pub session: Id,
}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let parts = [self.event, self.job, self.origin, self.session];
        state.write_u128(parts.into_iter().fold(0, |all, id| all << 32 | u128::from(id)));
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub time: Nanos,
    pub waits: u64,
    pub executions: u64,
    pub errors: u64,
    pub kernel: KernelTime,
}

impl Sums {
    fn add(&mut self, more: Self) {
        self.time += more.time;
        self.kernel += more.kernel;
        self.waits = self.waits.saturating_add(more.waits);
        self.executions = self.executions.saturating_add(more.executions);
        self.errors = self.errors.saturating_add(more.errors);
    }
}

#[derive(Default)]
pub(super) struct Groups {
    sums: HashMap<Key, Sums>,
    pub events: Labels<EventName>,
    /// Each with a key that its text can be found by.
    pub jobs: Labels<Job, QueryKey>,
    pub origins: Labels<Origin>,
    pub sessions: Labels<(SessionId, u32)>,
    /// Those of the current batch, and whether each is `CPU*`.
    event_ids: ByPlace<(Id, bool)>,
    job_ids: ByPlace<Id>,
    origin_ids: ByPlace<Id>,
    session_ids: ByPlace<Id>,
}

impl Groups {
    /// Looks up the names of the next batch. Keys from earlier mean nothing afterwards.
    pub fn begin(&mut self, names: &Names, grouping: &impl Grouping, max_groups: usize) -> Result<()> {
        if self.sums.len() > max_groups || self.label_bytes() > MAX_LABEL_BYTES {
            self.shrink(max_groups)?;
        }
        let [events, jobs, origins, sessions] = grouping.uses();
        fn only<T>(is_used: bool, names: &[T]) -> &[T] {
            if is_used { names } else { &[] }
        }
        self.events.reserve(names.events.len())?;
        self.event_ids = ByPlace::of(&names.events, (LOST, false), |event| {
            (if events { self.events.add(grouping.event(event), 64).0 } else { LOST }, event.is_cpu())
        })?;
        self.jobs.reserve(names.queries.len())?;
        self.job_ids = ByPlace::of(only(jobs, &names.queries), LOST, |(work, _)| {
            let Some(job) = grouping.job(Job::of(work)) else { return LOST };
            let (id, key) = self.jobs.add(job, 0);
            if let Work::Query(own) = work {
                *key = *own;
            }
            id
        })?;
        self.origins.reserve(names.origins.len())?;
        self.origin_ids = ByPlace::of(only(origins, &names.origins), LOST, |origin| {
            grouping.origin(origin).map_or(LOST, |origin| self.origins.add(origin, 200).0)
        })?;
        self.sessions.reserve(names.sessions.len())?;
        self.session_ids =
            ByPlace::of(only(sessions, &names.sessions), LOST, |&it| self.sessions.add(it, 0).0)?;
        Ok(())
    }

    /// The group of a cell of the current batch, and what the cell adds to it.
    pub fn place(&self, cell: &Cell) -> (Key, Sums) {
        let (event, is_cpu) = self.event_ids.at(cell.event);
        let (job, origin) = (self.job_ids.at(cell.query), self.origin_ids.at(cell.origin));
        let (waits, executions, errors) =
            if is_cpu { (0, cell.calls, cell.errors) } else { (cell.calls, 0, 0) };
        let key = Key { event, job, origin, session: self.session_ids.at(cell.session) };
        (key, Sums { time: cell.time, waits, executions, errors, kernel: cell.kernel })
    }

    pub fn add(&mut self, key: Key, sums: Sums) -> Result<()> {
        self.sums.try_reserve(1)?;
        self.sums.entry(key).or_default().add(sums);
        Ok(())
    }

    /// Takes all the sums, the heaviest first.
    pub fn take(&mut self) -> Result<Vec<(Key, Sums)>> {
        let mut all = Vec::new();
        all.try_reserve_exact(self.sums.len())?;
        all.extend(self.sums.drain());
        all.sort_unstable_by_key(|&(key, sums)| (Reverse(sums.time), key));
        Ok(all)
    }

    fn label_bytes(&self) -> usize {
        self.events.bytes() + self.jobs.bytes() + self.origins.bytes() + self.sessions.bytes()
    }

    /// Forgets the labels that no group has. If that leaves too much, the lightest groups keep only their event.
    fn shrink(&mut self, max_groups: usize) -> Result<()> {
        let mut all = self.take()?;
        let mut kept = if all.len() > max_groups { max_groups / 2 } else { all.len() };
        loop {
            for (key, _) in &mut all[kept..] {
                *key = Key { event: key.event, job: LOST, origin: LOST, session: LOST };
            }
            self.events.keep_only(all.iter_mut().map(|(key, _)| &mut key.event))?;
            self.jobs.keep_only(all.iter_mut().map(|(key, _)| &mut key.job))?;
            self.origins.keep_only(all.iter_mut().map(|(key, _)| &mut key.origin))?;
            self.sessions.keep_only(all.iter_mut().map(|(key, _)| &mut key.session))?;
            if kept == 0 || self.label_bytes() <= MAX_LABEL_BYTES / 4 * 3 {
                return all.into_iter().try_for_each(|(key, sums)| self.add(key, sums));
            }
            kept = kept * 3 / 4;
        }
    }
}
