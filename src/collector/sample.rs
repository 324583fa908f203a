//! One reading of all sessions, straight from the segment.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::format::files::FileTally;
use crate::format::key::EventKey;
use crate::format::lane::{LANES, Lane, LaneState};
use crate::format::record::Subject;
use crate::format::reports::{LaneReport, Who};
use crate::format::slot::Progress;
use crate::format::stats::{FullReset, Wait};
use crate::format::tables::Table;
use crate::histogram::Distribution;
use crate::load::sums::Sums;
use crate::model::{SessionState, Text};
use crate::reader::census::{Census, Vitals};
use crate::reader::names::Names;
use crate::reader::packed::{ByKey, Packed};
use crate::segment::names::NameKind;
use crate::segment::reports::lane_report;
use crate::segment::{Claim, Segment};
use crate::units::{Nanos, SessionId, Ticks};
use crate::{Error, Result};

/// A session as it was read: first its cells, then its progress, then its lanes. So whatever is in the cells belongs
/// to the part in progress, or is in the lanes, or has been written to the journal.
pub struct Seen {
    pub id: SessionId,
    pub slot: usize,
    pub pid: u32,
    full_reset: u64,
    pub vitals: Vitals,
    pub cells: Packed,
    pub progress: Progress,
    /// Its time outside waits when its execution began.
    pub unwaited_before: Nanos,
    pub is_collecting: bool,
    pub who: Who,
    /// That of its identity.
    pub version: u64,
    backend_type: Option<Text>,
    /// Those that have changed since it was last seen.
    pub lanes: Vec<LaneReport>,
    marks: Marks,
    /// Each with its turn.
    pub files: Vec<(FileTally, u64)>,
    /// Its unfinished wait, if that has a subject.
    pub lock: Option<(Wait, Subject)>,
}

/// The state and the activity of each lane that was read whole. While these stay, it need not be read again.
type Marks = [Option<(LaneState, u64)>; LANES];

/// The lanes that are not as `earlier` says. One that `progress` may be added to meanwhile gets no mark.
fn read_lanes(lanes: &[Lane], earlier: &Marks, progress: &Progress) -> (Vec<LaneReport>, Marks) {
    let (mut changed, mut marks) = (Vec::new(), Marks::default());
    for (number, lane) in lanes.iter().enumerate() {
        marks[number] = Some((lane.state(), lane.activity()));
        if marks[number] != earlier[number] {
            let copy = lane.copy().filter(|copy| lane.is_still(copy.state));
            if copy.is_none_or(|copy| progress.start.0 != 0 && copy.purpose.query == progress.query) {
                marks[number] = None;
            }
            changed.extend(copy.map(|copy| lane_report(number, &copy)));
        }
    }
    (changed, marks)
}

impl Seen {
    fn read(segment: &Segment, claim: &Claim<'_>, full_reset: &FullReset, earlier: &Marks) -> Result<Self> {
        let (body, mut cells) = (claim.body, Packed::default());
        let vitals = Vitals::read(segment, claim, full_reset, &mut cells)?;
        let (steps, progress) = body.progress.read_versioned().ok_or(Error::Busy)?;
        let (lanes, marks) = read_lanes(segment.lanes_in_use(claim), earlier, &progress);
        // Each lane that was copied has been followed by a fence.
        let marks = if body.progress.version() == steps { marks } else { Marks::default() };
        let files = segment.file_tallies(claim).into_iter();
        let files =
            files.flat_map(|it| it.turns().filter_map(move |turn| Some((it.read(turn)?, turn)))).collect();
        let lock =
            claim.subject_wait().filter(|(wait, _)| !wait.is_finished).map(|(wait, it)| (wait, it.subject));
        let (version, identity) = body.identity.read_versioned().ok_or(Error::Busy)?;
        Ok(Self {
            id: claim.id,
            slot: claim.index,
            pid: claim.slot.pid.get() as u32,
            full_reset: full_reset.number,
            vitals,
            cells,
            progress,
            unwaited_before: segment.collected_time(claim, progress.start) - progress.waited_before,
            is_collecting: body.capture.read().is_some_and(|capture| capture.level != 0),
            who: Who::new(&identity, body.client_addr.read().ok_or(Error::Busy)?),
            version,
            backend_type: identity.backend_type.text(),
            lanes,
            marks,
            files,
            lock,
        })
    }

    /// Whether it is still in the wait that it was found in, and so has done nothing since.
    pub fn is_current(&self, segment: &Segment, claim: &Claim<'_>) -> bool {
        claim.id == self.id
            && segment.state(claim.slot) == SessionState::Live
            && claim.body.stats.is_in_same_wait(&self.vitals.sample)
            && claim.body.identity.version() == self.version
    }

    /// The cell and the age of its unfinished wait, if that is load.
    pub fn active_wait(&self, segment: &Segment, now: Ticks) -> Option<(EventKey, Nanos)> {
        let key = self.cells.key(self.vitals.unfinished?.descriptor.cell())?;
        (!key.is_idle()).then(|| (key, self.vitals.age(segment, now)))
    }
}

/// The sums of all sessions, past and present.
pub struct Sample {
    pub at: Ticks,
    /// The reports before this position in the journal are from about then, or earlier.
    pub reported: u64,
    /// Sums from another epoch, or from before a reset of everything, cannot be compared.
    pub epoch: u32,
    full_reset: u64,
    active: Sums<EventKey>,
    /// The finished waits, by the type of process.
    finished: BTreeMap<Option<Text>, ByKey>,
}

/// The sums, and the sessions that are not in the totals.
pub type Reading = (Sample, Vec<Arc<Seen>>);

impl Sample {
    /// Reads the sums at `now`, and the sessions that are not in the totals. `earlier` gives what was last seen of
    /// one. `None` if that failed, or was held up so that it stands for no one moment.
    pub fn take(
        segment: &Segment,
        now: Ticks,
        names: &mut Names,
        earlier: impl Fn(SessionId) -> Option<Arc<Seen>>,
    ) -> Option<Reading> {
        let census = Census::take(segment, |claim, full_reset| {
            if segment.is_in_totals(claim) {
                return Ok(None);
            }
            let last = earlier(claim.id);
            if last
                .as_ref()
                .is_some_and(|it| it.full_reset == full_reset.number && it.is_current(segment, claim))
            {
                return Ok(last);
            }
            let marks = last.map(|last| last.marks).unwrap_or_default();
            Ok(Some(Arc::new(Seen::read(segment, claim, full_reset, &marks)?)))
        });
        let reported = segment.journal().map_or(0, |journal| journal.head());
        let allowed = Nanos(20_000_000 + 30_000 * segment.used(Table::Slots) as u64);
        let census =
            census.ok().filter(|_| segment.clock.scale.between(now, segment.clock.now()) <= allowed)?;
        if names.is_outdated(segment) {
            *names = Names::of(segment);
        }

        let (epoch, full_reset) = (segment.epoch(), census.full_reset.number);
        let mut sample =
            Self { at: now, reported, epoch, full_reset, active: Sums::new(), finished: BTreeMap::new() };
        for total in &census.totals {
            let backend_type = names.get(NameKind::BackendType, total.backend_type);
            match total.key {
                EventKey::CPU => sample.active.cpu += total.stats.total,
                key => sample.finished.entry(backend_type).or_default().add(key, &total.stats),
            }
        }
        let sessions: Vec<_> = census.sessions.into_iter().filter(|it| !it.1).map(|it| it.0).collect();
        for seen in &sessions {
            sample.active.cpu += seen.vitals.cpu;
            sample.finished.entry(seen.backend_type.clone()).or_default().add_packed(&seen.cells);
            if let Some((key, age)) =
                seen.active_wait(segment, now).filter(|_| seen.vitals.state == SessionState::Live)
            {
                sample.active.waits.add(key, 0, age);
            }
        }
        for (key, calls, time) in
            sample.finished.values().flat_map(ByKey::sums).filter(|sum| !sum.0.is_idle())
        {
            sample.active.waits.add(key, calls, time);
        }
        Some((sample, sessions))
    }

    /// The load since `earlier`, unless a reset, a restart or a death makes that unknowable.
    pub fn load_since(&self, earlier: &Self, interval: Nanos) -> Option<Sums<EventKey>> {
        let is_same_series = (self.epoch, self.full_reset) == (earlier.epoch, earlier.full_reset);
        self.active.since(&earlier.active, interval).filter(|_| is_same_series)
    }

    /// The waits that have finished since `earlier` or, if everything was reset in between, since that.
    pub fn finished_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a Option<Text>, EventKey, Distribution)> {
        self.finished.iter().flat_map(move |(backend_type, now)| {
            let then = earlier.finished.get(backend_type).filter(|_| earlier.full_reset == self.full_reset);
            let added = now.iter().map(move |(key, waits)| {
                (
                    backend_type,
                    key,
                    then.and_then(|it| it.get(key)).map_or_else(|| waits.clone(), |it| waits.since(it)),
                )
            });
            added.filter(|(.., waits)| waits.calls() != 0)
        })
    }
}
