//! The reader: turns a segment into the values of [`crate::model`].
//!
//! It writes nothing, takes no lock, and gives up rather than wait for a writer.

mod blockers;
pub(crate) mod census;
pub(crate) mod cursor;
mod history;
mod names;
pub(crate) mod packed;
mod queries;
mod sessions;
mod trace;

use std::path::Path;
use std::sync::Arc;

pub use sessions::Overview;
pub use trace::Trace;

use crate::Result;
use crate::format::plain::readable;
use crate::format::tables::Table;
use crate::model::{Blocker, Counter, HistoryPoint, Info, Query, Session, Snapshot};
use crate::segment::Segment;
use crate::segment::files::{self, Generation};
use crate::segment::names::{NameKind, Property};
use crate::segment::queries::FIRST_ROW;
use crate::units::{SessionId, Ticks};
use names::Legend;

/// A segment, open for reading.
#[derive(Clone)]
pub struct Reader(pub(crate) Arc<Segment>);

/// The segments in `directory` that this user can read and has reason to trust, oldest first.
pub fn discover(directory: &Path) -> Vec<Reader> {
    files::discover(directory).into_iter().map(Reader::new).collect()
}

impl Reader {
    fn new(segment: Segment) -> Self {
        Self(Arc::new(segment))
    }

    /// Opens a segment's file, or a copy of one.
    pub fn open(path: &Path) -> Result<Self> {
        files::open_named(path).map(Self::new)
    }

    /// Opens a data directory's segment, after checking that it really is that directory's.
    pub fn open_data_directory(directory: &Path, generation: Generation) -> Result<Self> {
        files::open_generation(directory, generation).map(Self::new)
    }

    /// Facts about the segment.
    pub fn info(&self) -> Result<Info> {
        Ok(self.info_at(self.now(), &Legend::of(&self.0)))
    }

    /// All sessions, and the totals that go with them.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.overview()?.into_snapshot()
    }

    /// The same, for those who need the waits of few sessions or none.
    pub fn overview(&self) -> Result<Overview> {
        sessions::overview(self)
    }

    /// One session.
    pub fn session(&self, id: SessionId) -> Result<Session> {
        sessions::one(&self.0, id, self.0.clock.now(), &Legend::of(&self.0))
    }

    /// The totals of each query.
    pub fn queries(&self) -> Result<Vec<Query>> {
        queries::read(&self.0)
    }

    /// The load history, oldest first.
    pub fn history(&self) -> Result<Vec<HistoryPoint>> {
        history::read(&self.0)
    }

    /// The blocker log, oldest first.
    pub fn blockers(&self) -> Result<Vec<Blocker>> {
        blockers::read(&self.0)
    }

    /// A session's ring as it stands now, and then what the session has not finished.
    pub fn trace(&self, id: SessionId) -> Result<Trace> {
        Trace::open(self, id, false)
    }

    /// A session's ring, and all that is added to it later.
    pub fn follow(&self, id: SessionId) -> Result<Trace> {
        Trace::open(self, id, true)
    }

    /// The clock, or the last sign of life if nothing runs any more.
    fn now(&self) -> Ticks {
        let segment = &*self.0;
        let is_alive = || !segment.is_copy && segment.sessions().any(|claim| claim.slot.life.is_held());
        if segment.is_running() || is_alive() {
            return segment.clock.now();
        }
        segment
            .sessions()
            .map(|claim| segment.ended_at(&claim))
            .fold(Ticks(segment.header().heartbeat.get()), Ord::max)
    }

    fn info_at(&self, now: Ticks, legend: &Legend) -> Info {
        let (segment, header) = (&*self.0, self.0.header());
        let property = |property: Property| legend.names.get(NameKind::Property, property as u64);
        let path = |path: &Path| readable(path.as_os_str().as_encoded_bytes());
        let counters = std::array::from_fn(|number| header.counters.0[number].get());
        let count = |counter: Counter| counters[counter as usize];
        let trouble = if count(Counter::NoSpace) != 0 {
            Some("the file system that holds the segment has been full")
        } else if count(Counter::LockTimeouts) != 0 {
            Some("a process was stopped while it held the segment's lock")
        } else {
            (count(Counter::SessionsRefused) != 0 || count(Counter::RingsRefused) != 0)
                .then_some("the segment has been at its memory limit")
        };
        Info {
            source: property(Property::Source),
            reason: property(Property::Reason).or(trouble.map(Into::into)),
            clock: segment.clock.name().into(),
            segment: path(&segment.path),
            segment_id: format!("{:016x}", segment.creation.segment_id).into(),
            format_version: header.version.get() as u32,
            server_version: property(Property::ServerVersion),
            data_directory: segment.data_directory().as_deref().map(path),
            query_ids: property(Property::QueryIds),
            running: segment.is_running(),
            created_at: segment.creation.created_at,
            at: legend.timeline.time_of(now),
            reset_at: header
                .full_reset
                .read()
                .filter(|full_reset| full_reset.number != 0)
                .map(|full_reset| full_reset.time),
            crash_restarts: header.epoch.get().saturating_sub(1),
            memory_bytes: segment.store.bytes(),
            max_memory_bytes: segment.creation.max_bytes,
            ring_bytes: segment.store.stride(Table::Rings),
            max_queries: segment.store.capacity(Table::QueryHeads).saturating_sub(FIRST_ROW) as u64,
            history_seconds: segment.store.capacity(Table::History) as u64,
            counters,
        }
    }
}
