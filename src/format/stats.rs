//! One session's statistics: a cell for each event, and the latest wait, which is in no cell yet.
//!
//! The end of a wait stores one word. The wait is added to its cell when the next one begins, so readers add
//! a finished wait themselves. To add it the writer
//!
//! 1. stores the cell's new count and total in two *redo* words,
//! 2. makes the sequence odd, naming the cell and bucket in it,
//! 3. stores both in the cell, and describes the next wait,
//! 4. makes the sequence even again.
//!
//! A reader that finds the sequence odd takes those for that cell. So it never has to wait for
//! the writer, and a writer that dies at any step has counted the wait exactly once.

use super::cell::{Cell, Sparse, Tally};
use super::kept::KEPT_PLACES;
use super::key::EventKey;
use super::plain::plain_struct;
use super::published::Published;
use crate::clock::{Clock, Scale};
use crate::histogram::{BUCKETS, bucket_of};
use crate::model::Activity;
use crate::sync::{Word, before_overwrite, before_recheck, sized};
use crate::units::{Nanos, Ticks, Timestamp, WaitEvent};

/// Cells in a session.
pub const CELLS: usize = sized(92, 5);
/// Those that any event may take. Two more are for overflow, idle and not, and the rest are [kept](super::kept).
pub const OPEN_CELLS: usize = CELLS - 2 - sized(KEPT_PLACES, 1);

/// Each failed attempt means that the sequence or the ledger has moved. So many are enough for a whole wait
/// to have been added.
const ATTEMPTS: usize = 8;
/// The sequence counts in these steps. Below, while it is odd: the cell's index, then the bucket's.
const STEP: u64 = 1 << 16;
/// Set in `end` for a wait that is expected to resume.
const PAUSED: u64 = 1 << 63;

/// Describes the latest wait. 0 means that there is none.
///
/// ```text
///     51        50        49      48     47     40  39  32  31    0
/// | request | subject | traced | valid | activity | cell | event |
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct Descriptor(pub u64);

impl Descriptor {
    const VALID: u64 = 1 << 48;
    /// The wait will be written to the ring.
    pub const TRACED: u64 = 1 << 49;
    /// The slot's episode describes the wait's subject.
    pub const HAS_SUBJECT: u64 = 1 << 50;
    /// The host said what it had asked for. Only the writer looks at this.
    pub const IS_REQUEST: u64 = 1 << 51;

    /// The part that is the same for each wait for one event.
    pub fn of_cell(event: WaitEvent, cell: usize) -> u64 {
        u64::from(event.0) | (cell as u64) << 32 | Self::VALID
    }

    pub fn of_activity(activity: Activity) -> u64 {
        (activity as u64) << 40
    }

    #[inline(always)]
    pub fn event(self) -> WaitEvent {
        WaitEvent(self.0 as u32)
    }

    #[inline(always)]
    pub fn cell(self) -> usize {
        usize::from((self.0 >> 32) as u8)
    }

    pub fn with_cell(self, cell: usize) -> Self {
        Self(self.0 & !(0xFF << 32) | (cell as u64) << 32)
    }

    pub fn activity(self) -> Activity {
        Activity::from_code((self.0 >> 40) & 0xFF).unwrap_or_default()
    }

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

plain_struct! {
    /// Which reset of everything the cells have seen, and what they held before it.
    #[derive(Default)]
    Ledger / SharedLedger {
        /// That reset's number.
        full_reset: u64,
        /// Not 0 while the cells are being zeroed: their contents are in the sums already.
        zeroing: u64,
        calls: u64,
        waited: Nanos,
    }
}

plain_struct! {
    /// The latest reset of everything.
    #[derive(Default)]
    FullReset / SharedFullReset {
        /// How many there have been, which is also the version that this is published as.
        number: u64,
        at: Ticks,
        time: Timestamp,
        /// The folds up to this one no longer count.
        fold: u64,
    }
}

/// The words that each wait touches, in one cache line.
#[repr(C, align(64))]
#[cfg_attr(loom, derive(Default))]
pub struct LatestWait {
    pub(super) sequence: Word,
    pub(super) descriptor: Word,
    pub(super) start: Word,
    /// 0 while the wait is in progress.
    pub(super) end: Word,
    pub(super) redo_count: Word,
    pub(super) redo_total: Word,
    /// Where in the ring the wait will be written.
    pub(super) position: Word,
    /// The lock's holder changes this to make the writer look for resets and offers, and keeps it odd while a reset is
    /// under way.
    pub requests: Word,
}

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct Stats {
    pub latest: LatestWait,
    /// Cells in use.
    pub(super) used: Word,
    /// The time of the session's reset that each cell's `max` starts from.
    pub max_since: Word,
    pub ledger: Published<Ledger>,
    pub(super) keys: [Word; CELLS],
    pub(super) cells: Cells,
}

#[repr(C, align(1024))]
#[cfg_attr(loom, derive(Default))]
pub(super) struct Cells([Cell; CELLS]);

/// The writer's half.
impl LatestWait {
    /// Adds a finished wait to its cell, and leaves the sequence odd for [`LatestWait::open`].
    #[inline(always)]
    pub fn add(&self, sequence: u64, index: usize, cell: &Cell, duration: Nanos) {
        let bucket = bucket_of(duration);
        let count = cell.buckets[bucket].get().wrapping_add(1);
        let total = cell.total.get().wrapping_add(duration.0);
        // Readers count this wait already, so its length may show early.
        if duration.0 > cell.max.get() {
            std::hint::cold_path();
            cell.max.set(duration.0);
        }
        // SEQUENCE: a reader that sees the new redo words also sees that the last odd sequence is over.
        before_overwrite();
        self.redo_count.set(count);
        self.redo_total.set(total);
        self.sequence.release(sequence | (index as u64) << 8 | (bucket as u64) << 1 | 1);
        // SEQUENCE: a reader that sees the cell or the wait change also sees the odd sequence.
        before_overwrite();
        cell.buckets[bucket].set(count);
        cell.total.set(total);
    }

    /// Describes a new wait, after [`LatestWait::add`]. Returns the new sequence.
    #[inline(always)]
    pub fn open(&self, sequence: u64, descriptor: Descriptor, start: Ticks) -> u64 {
        self.descriptor.set(descriptor.0);
        self.start.set(start.0);
        self.end.set(0);
        self.advance(sequence)
    }

    /// Says that there is no latest wait, after [`LatestWait::add`]. Returns the new sequence.
    #[inline(always)]
    pub fn rest(&self, sequence: u64) -> u64 {
        self.descriptor.set(0);
        self.advance(sequence)
    }

    /// Describes a new wait, after [`LatestWait::rest`]. Returns the new sequence.
    #[inline(always)]
    pub fn wake(&self, sequence: u64, descriptor: Descriptor, start: Ticks, position: u64) -> u64 {
        // SEQUENCE: the last fence in `add` keeps these from a reader that is still on the wait before.
        self.position.set(position);
        self.start.set(start.0);
        self.end.set(0);
        self.descriptor.release(descriptor.0);
        self.advance(sequence)
    }

    /// Gives a wait that has not finished another cell. Returns the new sequence.
    pub fn redirect(&self, sequence: u64, descriptor: Descriptor) -> u64 {
        self.descriptor.release(descriptor.0);
        let next = self.advance(sequence);
        // SEQUENCE: a reader that has the old cell, and sees the wait finish, also sees the new sequence.
        before_overwrite();
        next
    }

    #[inline(always)]
    fn advance(&self, sequence: u64) -> u64 {
        let next = sequence.wrapping_add(STEP);
        self.sequence.release(next);
        next
    }

    /// Goes between [`LatestWait::add`] and [`LatestWait::open`] for a traced wait.
    #[inline(always)]
    pub fn set_position(&self, position: u64) {
        self.position.set(position);
    }

    #[inline(always)]
    pub fn finish(&self, end: Ticks) {
        self.end.set(end.0 & !PAUSED);
    }

    /// Stops the wait's clock without counting it, so that resuming it lowers nothing.
    pub fn pause(&self, end: Ticks) {
        self.end.set(end.0 | PAUSED);
    }

    pub fn resume(&self) {
        self.end.set(0);
    }
}

/// The writer's half.
impl Stats {
    /// Makes these a new session's, or a new baseline's. Nobody may trust what they read meanwhile.
    pub fn init(&self, full_reset: u64) {
        for word in [
            &self.latest.sequence,
            &self.latest.descriptor,
            &self.latest.requests,
            &self.used,
            &self.max_since,
        ] {
            word.set(0);
        }
        self.ledger.publish(&Ledger { full_reset, ..Ledger::default() });
    }

    pub fn used(&self) -> usize {
        // CELLS: pairs with `add_cell`.
        (self.used.acquire() as usize).min(CELLS)
    }

    /// Hands out the next cell, zeroed.
    pub fn add_cell(&self, key: EventKey) -> Option<(usize, &Cell)> {
        let index = self.used();
        let cell = self.cells.0.get(index)?;
        cell.clear();
        self.keys[index].set(key.0);
        // CELLS: a reader that counts the cell sees its key and its zeros.
        self.used.release(index as u64 + 1);
        Some((index, cell))
    }

    pub fn cells(&self) -> &[Cell] {
        &self.cells.0[..self.used()]
    }

    /// Each cell's key, calls and time.
    pub fn sums(&self) -> impl Iterator<Item = Tally> {
        self.keys.iter().zip(self.cells()).map(|(key, cell)| cell.tally(key.get()))
    }

    /// Those of the cell for one key.
    pub fn sums_of(&self, key: u64) -> Tally {
        let cell = self.keys.iter().zip(self.cells()).find(|(held, _)| held.get() == key);
        cell.map(|(_, cell)| cell.tally(key)).unwrap_or_default()
    }

    /// Any cell, for a reference that has to point somewhere.
    pub fn first_cell(&self) -> &Cell {
        &self.cells.0[0]
    }

    /// Starts each cell's maximum afresh, for the session's reset at `reset_at`.
    pub fn forget_max(&self, reset_at: Ticks) {
        for cell in self.cells() {
            cell.earlier_max.set(cell.earlier_max.get().max(cell.max.get()));
            // Not a releasing store, which would say nothing to a reader that sees the next maximum.
            before_overwrite();
            cell.max.set(0);
        }
        self.max_since.release(reset_at.0);
    }

    /// Zeroes the cells for a reset of everything. `calls` and `waited` are the sums of the session's life.
    pub fn clear(&self, full_reset: u64, calls: u64, waited: Nanos) {
        let ledger = Ledger { zeroing: 1, calls, waited, ..self.ledger.current() };
        self.ledger.publish(&ledger);
        // VERSION: a reader that sees a zero also sees that the ledger has changed.
        before_overwrite();
        self.cells().iter().for_each(Cell::clear);
        self.ledger.publish(&Ledger { full_reset, zeroing: 0, ..ledger });
    }
}

/// The latest wait, as a reader finds it.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub descriptor: Descriptor,
    pub start: Ticks,
    /// When it finished or paused.
    pub end: Option<Ticks>,
    /// Whether it counts in the statistics.
    pub is_finished: bool,
    pub position: u64,
}

/// What the cells lack at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    sequence: u64,
    ledger_version: u64,
    pub ledger: Ledger,
    pub used: usize,
    pub wait: Option<Wait>,
    /// The count and total that the writer is in the middle of storing.
    redo: Option<(u64, u64)>,
}

impl Sample {
    /// For a writer that is too quick to catch at rest: takes the cells as they are. Its latest wait has only
    /// just begun, and may be in them by the time they are read.
    fn without_overlay(self) -> Self {
        Self { wait: None, redo: None, ..self }
    }
}

/// One cell, with the latest wait added.
#[derive(Default)]
pub struct CellReading {
    pub key: EventKey,
    /// Its waits since the last reset of everything.
    pub stats: Sparse,
    /// The longest that the writer has added since [`Stats::max_since`].
    pub recent_max: Nanos,
    /// When the wait that the reader has added ended, and how long it took.
    pub latest: Option<(Ticks, Nanos)>,
    /// Its share of the session's life that is not in the ledger.
    pub calls: u64,
    pub waited: Nanos,
}

/// The reader's half. Take a sample, read cells, and trust them if [`Stats::is_unchanged`].
impl Stats {
    /// `is_over` says that the owner has gone, so that a paused wait will never resume.
    pub fn sample(&self, is_over: bool) -> Option<Sample> {
        let (ledger_version, ledger) = self.ledger.read_versioned()?;
        let latest = &self.latest;
        let sequence = latest.sequence.acquire();
        let is_adding = sequence & 1 == 1;
        let descriptor = if is_adding { Descriptor(0) } else { Descriptor(latest.descriptor.acquire()) };
        let wait = descriptor.has(Descriptor::VALID).then(|| {
            let end = latest.end.get();
            Wait {
                descriptor,
                start: Ticks(latest.start.get()),
                end: (end != 0).then_some(Ticks(end & !PAUSED)),
                is_finished: end != 0 && (is_over || end & PAUSED == 0),
                position: latest.position.get(),
            }
        });
        let redo = is_adding.then(|| (latest.redo_count.get(), latest.redo_total.get()));
        Some(Sample { sequence, ledger_version, ledger, used: self.used(), wait, redo })
    }

    /// Whether all that was read since `sample` belongs to that moment.
    pub fn is_unchanged(&self, sample: &Sample) -> bool {
        self.is_same_ledger(sample) && self.latest.sequence.get() == sample.sequence
    }

    /// Whether `sample` found a wait in progress, and that is still so.
    pub fn is_in_same_wait(&self, sample: &Sample) -> bool {
        sample.wait.is_some_and(|wait| wait.end.is_none())
            && self.latest.end.get() == 0
            && self.is_unchanged(sample)
    }

    /// Whether the cells have only grown since `sample`.
    fn is_same_ledger(&self, sample: &Sample) -> bool {
        // SEQUENCE, VERSION: pairs with the fences in `LatestWait::add` and `Stats::clear`.
        before_recheck();
        self.ledger.version() == sample.ledger_version
    }

    pub fn key(&self, index: usize) -> EventKey {
        EventKey(self.keys.get(index).map_or(0, Word::get))
    }

    /// Reads all cells. `visit` gets `None` before each attempt, and then each cell in order. Returns the sample
    /// that they go with, and the time at which it held.
    ///
    /// The cells belong to one moment, unless the writer finishes a wait during each of several attempts. Then
    /// each counter is read at some moment during the call, which is enough for none to fall or count twice:
    /// the writer has by then added whatever had finished before.
    pub fn read(
        &self,
        is_over: bool,
        full_reset: &FullReset,
        clock: Clock,
        mut visit: impl FnMut(Option<&CellReading>),
    ) -> Option<(Sample, Ticks)> {
        let mut cell = CellReading::default();
        (0..2 * ATTEMPTS).find_map(|attempt| {
            let is_exact = attempt < ATTEMPTS;
            let sample = self.sample(is_over)?;
            let sample = if is_exact { sample } else { sample.without_overlay() };
            let now = clock.now();
            visit(None);
            for index in 0..sample.used {
                let mut read = || self.read_cell(index, &sample, full_reset, clock.scale, &mut cell);
                if is_exact {
                    read()
                } else {
                    self.between_waits(read)
                }
                visit(Some(&cell));
            }
            let holds = if is_exact { self.is_unchanged(&sample) } else { self.is_same_ledger(&sample) };
            holds.then_some((sample, now))
        })
    }

    /// Tries to read one cell while no wait is being added, so that its total matches its buckets.
    fn between_waits(&self, mut read: impl FnMut()) {
        for _ in 0..ATTEMPTS {
            let sequence = self.latest.sequence.acquire();
            read();
            before_recheck();
            if sequence & 1 == 0 && self.latest.sequence.get() == sequence {
                return;
            }
        }
    }

    /// Reads one of the sample's cells.
    pub fn read_cell(
        &self,
        index: usize,
        sample: &Sample,
        full_reset: &FullReset,
        scale: Scale,
        into: &mut CellReading,
    ) {
        let (cell, stats) = (&self.cells.0[index], &mut into.stats);
        if sample.ledger.zeroing == 0 {
            stats.copy(cell)
        } else {
            stats.clear()
        }
        if let Some((count, total)) =
            sample.redo.filter(|_| usize::from((sample.sequence >> 8) as u8) == index)
        {
            stats.correct(((usize::from(sample.sequence as u8) >> 1).min(BUCKETS - 1), count));
            stats.total = Nanos(total);
        }
        (into.calls, into.waited, into.latest) = (stats.calls(), stats.total, None);
        let is_stale = sample.ledger.full_reset != full_reset.number;
        if is_stale {
            stats.clear();
        }
        if let Some(&Wait { start, end: Some(end), .. }) =
            sample.wait.as_ref().filter(|wait| wait.is_finished && wait.descriptor.cell() == index)
        {
            let duration = scale.between(start, end);
            (into.calls, into.waited) = (into.calls.wrapping_add(1), into.waited + duration);
            if !is_stale || end > full_reset.at {
                stats.record(duration);
                into.latest = Some((end, duration));
            }
        }
        into.recent_max = if is_stale { Nanos(0) } else { Nanos(cell.max.get()) };
        into.key = self.key(index);
    }
}
