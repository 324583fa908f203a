//! The reader: turns a segment into the values of [`crate::model`].
//!
//! It writes nothing, takes no lock, and gives up rather than wait for a writer.

pub(crate) mod blockers;
pub(crate) mod census;
pub(crate) mod cursor;
mod history;
mod idle;
mod info;
pub(crate) mod names;
pub(crate) mod packed;
mod queries;
mod sessions;
mod trace;
pub(crate) mod warnings;

use std::path::Path;
use std::sync::Arc;

pub use sessions::Overview;
pub use trace::Trace;

use crate::Result;
use crate::format::plain::nonzero;
use crate::model::{
    Blocker, BlockerEntry, FullInfo, HistoryPoint, Info, LaterCounter, Query, QueryDetails, QueuedSession,
    RelationName, Session, Snapshot, Warning,
};
use crate::segment::Segment;
use crate::segment::files::{self, Generation};
use crate::segment::relations::Relations;
use crate::units::SessionId;
use names::Legend;

/// A segment, open for reading.
#[derive(Clone)]
pub struct Reader(pub(crate) Arc<Segment>);

/// The segments in `directory` that this user can read and has reason to trust, oldest first.
pub fn discover(directory: &Path) -> Vec<Reader> {
    files::discover(directory).into_iter().filter_map(|segment| Reader::new(segment).ok()).collect()
}

impl Reader {
    fn new(segment: Segment) -> Result<Self> {
        Ok(Self(Arc::new(segment.with_hosts_clock()?)))
    }

    /// Opens a segment's file, or a copy of one.
    pub fn open(path: &Path) -> Result<Self> {
        files::open_named(path).and_then(Self::new)
    }

    /// Opens a data directory's segment, after checking that it really is that directory's.
    pub fn open_data_directory(directory: &Path, generation: Generation) -> Result<Self> {
        files::open_generation(directory, generation).and_then(Self::new)
    }

    /// Facts about the segment.
    pub fn info(&self) -> Result<Info> {
        Ok(info::read(&self.0, info::now(&self.0), &Legend::of(&self.0)))
    }

    /// The same, and the facts that [`Info`] has no room for.
    pub fn full_info(&self) -> Result<FullInfo> {
        let count = |counter| self.0.later_counter(counter).get();
        Ok(FullInfo {
            info: self.info()?,
            blocker_lookups_failed: count(LaterCounter::BlockerLookupsFailed),
            overflow_query_waits: count(LaterCounter::OverflowQueryWaits),
            overflow_points: count(LaterCounter::OverflowPoints),
            lock_sleeps: count(LaterCounter::LockSleeps),
            cores: nonzero(self.0.header().cores.get()),
            warnings: self.warnings()?,
        })
    }

    /// The ways in which the figures are incomplete, the gravest first. In ordinary running there are none.
    pub fn warnings(&self) -> Result<Vec<Warning>> {
        Ok(warnings::read(&self.0, info::now(&self.0)))
    }

    /// All sessions, and the totals that go with them.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.overview()?.into_snapshot()
    }

    /// The same, for those who need the waits of few sessions or none.
    pub fn overview(&self) -> Result<Overview> {
        sessions::overview(&self.0)
    }

    /// One session.
    pub fn session(&self, id: SessionId) -> Result<Session> {
        sessions::one(&self.0, id, self.0.clock.now(), &Legend::of(&self.0))
    }

    /// One session, as an overview that has nothing else.
    pub(crate) fn overview_of(&self, id: SessionId) -> Result<Overview> {
        sessions::overview_of(&self.0, id, self.0.clock.now(), &Legend::of(&self.0))
    }

    /// The totals of each query.
    pub fn queries(&self) -> Result<Vec<Query>> {
        queries::read(&self.0)
    }

    /// The same, with each query's latencies, errors and names.
    pub(crate) fn query_details(&self) -> Result<Vec<QueryDetails>> {
        queries::read_details(&self.0)
    }

    /// The load history, oldest first.
    pub fn history(&self) -> Result<Vec<HistoryPoint>> {
        history::read(&self.0)
    }

    /// The blocker log, oldest first, without the entries that stand for several waiters.
    pub fn blockers(&self) -> Result<Vec<Blocker>> {
        Ok(self
            .blocker_entries()?
            .into_iter()
            .filter(|entry| !entry.is_rest)
            .map(|entry| entry.edge)
            .collect())
    }

    /// The whole blocker log, with all that is known of each entry.
    pub fn blocker_entries(&self) -> Result<Vec<BlockerEntry>> {
        blockers::read(&self.0)
    }

    /// The sessions whose blockers are known, or whose statement queued before it had a query id. Oldest first.
    pub fn queued_sessions(&self) -> Result<Vec<QueuedSession>> {
        blockers::queued_sessions(&self.0)
    }

    /// The names of the relations and databases that locks have lately been awaited on.
    pub fn relation_names(&self) -> Result<Vec<RelationName>> {
        crate::headroom::ensure_for(8 << 20)?;
        let mut names = Vec::from_iter(Relations::of(&self.0).by_oid(&self.0));
        names.sort_unstable();
        Ok(names)
    }

    /// A session's ring as it stands now, and then what the session has not finished.
    pub fn trace(&self, id: SessionId) -> Result<Trace> {
        Trace::open(&self.0, id, false)
    }

    /// A session's ring, and all that is added to it later.
    pub fn follow(&self, id: SessionId) -> Result<Trace> {
        Trace::open(&self.0, id, true)
    }
}
