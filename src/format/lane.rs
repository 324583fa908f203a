//! Lanes: a session's own totals for its most frequent queries, which it adds to with plain stores.
//!
//! ```text
//! unused ─take─▶ open ─under the lock─▶ folding ─▶ folded ─take─▶ open ...
//! ```
//!
//! LANE: a lane's state says how many the session had taken with it, and how far it is on this way. What it is for
//! is fixed while it is open, and its sums only grow. A reader loads the state before and after all else.

use super::cell::Tally;
use super::plain::{Plain, plain_struct};
use super::slot::QueryKey;
use crate::histogram::bucket_of;
use crate::model::Outcome;
use crate::sync::{Word, before_overwrite, before_recheck, sized};
use crate::units::Nanos;

pub const LANES: usize = sized(16, 1);
pub const LANE_EVENTS: usize = sized(8, 1);
pub const LANE_BUCKETS: usize = sized(56, 2);

/// An execution that takes this long, about 8 ms, goes into no lane. It is the upper edge of a lane's last bucket.
pub const LONG: Nanos = Nanos(1 << 23);

plain_struct! {
    /// A tally's key is set once, before it counts anything.
    LaneSums / SharedLaneSums {
        cpu: Nanos,
        /// The time of the executions in `buckets`, and the longest of them.
        elapsed: Nanos,
        max: Nanos,
        errors: u64,
        waits: [Tally; LANE_EVENTS],
        buckets: [u64; LANE_BUCKETS],
    }
}

impl Default for LaneSums {
    fn default() -> Self {
        let (cpu, elapsed, max, errors, waits) = Default::default();
        Self { cpu, elapsed, max, errors, waits, buckets: [0; LANE_BUCKETS] }
    }
}

plain_struct! {
    /// The query that a lane is for, and the row that this had when the lane was taken.
    #[derive(Default)]
    Purpose / SharedPurpose { query: QueryKey, row: u64, serial: u64, full_reset: u64 }
}

plain_struct! {
    /// What it takes to finish a fold that was cut short. `segment::lanes` says how.
    #[derive(Default)]
    Redo / SharedRedo {
        /// A byte for each of the lane's tallies: which of the row's it goes to.
        places: u64,
        /// The top bit of each of the row's figures before the fold.
        parities: [u64; sized(3, 1)],
    }
}

#[repr(C, align(64))]
#[cfg_attr(loom, derive(Default))]
pub struct Lane {
    pub sums: SharedLaneSums,
    pub(super) state: Word,
    pub purpose: SharedPurpose,
    /// Lock holder.
    pub redo: SharedRedo,
    /// Its [`Lane::activity`] when it was last written to the journal.
    pub reported: Word,
}

/// The lane's turn, above its stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneState(u64);

const OPEN: u64 = 1;
const FOLDING: u64 = 2;
const STAGE: u64 = 3;

impl LaneState {
    /// Counts the lanes that the session has taken, from 1.
    pub fn turn(self) -> u64 {
        self.0 >> 2
    }

    pub fn is_open(self) -> bool {
        self.0 & STAGE == OPEN
    }

    pub fn is_folding(self) -> bool {
        self.0 & STAGE == FOLDING
    }
}

/// A lane that is open or folding, as a reader finds it.
#[derive(Clone, Copy, Debug)]
pub struct LaneCopy {
    pub state: LaneState,
    pub purpose: Purpose,
    pub sums: LaneSums,
    pub redo: Redo,
}

/// The owner's half.
impl Lane {
    /// For a lane that is unused or folded.
    pub fn open(&self, turn: u64, purpose: &Purpose) {
        // LANE: a reader that sees any of this also sees that the lane's last turn is over.
        before_overwrite();
        LaneSums::default().store(&self.sums);
        purpose.store(&self.purpose);
        self.reported.set(0);
        self.state.release(turn << 2 | OPEN);
    }

    /// Says whether the event has a tally here.
    #[inline(always)]
    pub fn add_waits(&self, gain: Tally) -> bool {
        let tally = self.sums.waits.iter().find(|tally| tally.key.get() == gain.key);
        tally.inspect(|tally| (tally.calls.grow(gain.calls), tally.time.grow(gain.time.0)).0).is_some()
    }

    /// Gives an event a tally, if one is left.
    pub fn admit(&self, key: u64) {
        if let Some(tally) = self.sums.waits.iter().find(|tally| tally.key.get() == 0) {
            tally.key.set(key);
        }
    }

    /// For one that took less than [`LONG`].
    #[inline(always)]
    pub fn add_execution(&self, outcome: Outcome, cpu: Nanos, elapsed: Nanos) {
        let sums = &self.sums;
        sums.cpu.grow(cpu.0);
        if outcome != Outcome::Ok {
            std::hint::cold_path();
            if !outcome.is_execution() {
                return;
            }
        }
        if elapsed.0 > sums.max.get() {
            std::hint::cold_path();
            sums.max.set(elapsed.0);
        }
        sums.elapsed.grow(elapsed.0);
        if let Some(bucket) = sums.buckets.get(bucket_of(elapsed)) {
            bucket.grow(1);
        }
        if outcome == Outcome::Error {
            std::hint::cold_path();
            sums.errors.grow(1);
        }
    }

    /// Grows with all that is added.
    pub fn activity(&self) -> u64 {
        self.sums.cpu.get().wrapping_add(self.sums.elapsed.get())
    }
}

/// The half of whoever holds the lock, when the owner does or has gone.
impl Lane {
    pub fn begin_fold(&self, redo: &Redo) {
        redo.store(&self.redo);
        self.state.release(self.state.get() & !STAGE | FOLDING);
    }

    pub fn end_fold(&self) {
        self.state.release(self.state.get() & !STAGE);
    }
}

/// The reader's half.
impl Lane {
    pub fn state(&self) -> LaneState {
        LaneState(self.state.acquire())
    }

    /// A copy, unless the lane counts for nothing. It holds if [`Lane::is_still`].
    pub fn copy(&self) -> Option<LaneCopy> {
        let state = Some(self.state()).filter(|state| state.is_open() || state.is_folding())?;
        let mut sums = LaneSums::load(&self.sums);
        // A tally that got its key during the copy is left for the next.
        sums.waits.iter_mut().filter(|tally| tally.key == 0).for_each(|tally| *tally = Tally::default());
        let redo = if state.is_folding() { Redo::load(&self.redo) } else { Redo::default() };
        Some(LaneCopy { state, purpose: Purpose::load(&self.purpose), sums, redo })
    }

    /// Whether all that was read since the lane was found in `state` was read while it was.
    pub fn is_still(&self, state: LaneState) -> bool {
        // LANE: pairs with the fence in `open`, and with the additions of a fold.
        before_recheck();
        self.state.get() == state.0
    }
}
