//! The writer's private view of its lanes: which query each is for, and which query has earned the next.
//!
//! A query earns a lane by being a large share of the latest executions that had none. An unused lane is taken without
//! the lock. Another is given up only once it has rested through a whole round of those executions, so queries that
//! outnumber the lanes do not keep displacing each other.

use super::kept::Threshold;
use crate::format::lane::{LANES, Lane, Purpose};
use crate::format::published::Published;
use crate::format::slot::QueryKey;
use crate::format::stats::FullReset;
use crate::format::tables::{FoldedQueries, OwnTotals};
use crate::segment::query_row::{EXECUTION_WEIGHT, QueryRow};
use crate::segment::{Claim, Segment};
use crate::sync::sized;
use crate::units::Nanos;

const HASHES: usize = 256;
/// So many short executions in one round earn a lane.
pub const PRICE: u8 = sized(32, 2) as u8;
/// A round is so many executions that had no lane.
pub const ROUND: u32 = sized(1024, 4) as u32;
/// A lane passes its weight on to its row each time that it has doubled, and at least after so many executions.
const MOST_UNWEIGHED: u64 = 8192;

/// Changes whenever a row may have been evicted or reset.
#[derive(Clone, Copy)]
pub struct Generation {
    resets: &'static Published<FullReset>,
    evictions: &'static Published<FoldedQueries>,
    seen: u64,
}

impl Generation {
    pub fn now(segment: &'static Segment) -> Option<Self> {
        let (resets, evictions) = (&segment.header().full_reset, segment.store.row::<Published<_>>(0)?);
        Some(Self { resets, evictions, seen: resets.version().wrapping_add(evictions.version()) })
    }

    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.resets.version().wrapping_add(self.evictions.version()) == self.seen
    }
}

/// An open lane, in one cache line.
#[repr(align(64))]
pub struct Held {
    query: QueryKey,
    pub lane: &'static Lane,
    /// In which its row was last found to be there.
    generation: Generation,
    /// Whether that had its text.
    has_text: bool,
    /// The executions until it is next weighed.
    countdown: i32,
    /// What [`Threshold::limit_of`] gave then, rounded down.
    limit: u16,
}

const LIMIT_SHIFT: u32 = 8;

impl Held {
    #[inline(always)]
    pub fn limit(&self) -> Nanos {
        Nanos(u64::from(self.limit) << LIMIT_SHIFT)
    }
}

fn limit_of(threshold: Threshold, segment: &Segment, lane: &Lane) -> u16 {
    (threshold.limit_of(segment, lane).0 >> LIMIT_SHIFT) as u16
}

#[repr(C)]
pub struct OwnLanes {
    held: [Option<Held>; LANES],
    /// The lane that was last found at each hash.
    hints: [u8; HASHES],
    pub threshold: Threshold,
    /// The executions of this round, and of each hash in it.
    round: u32,
    counts: [u8; HASHES],
    /// Each lane's activity when the last round began, and when this one did.
    activity: [[u64; 2]; LANES],
    /// The weight that each has passed on.
    weighed: [Nanos; LANES],
}

impl Default for OwnLanes {
    fn default() -> Self {
        let (held, threshold, round, activity, weighed) = Default::default();
        Self { held, hints: [0; HASHES], threshold, round, counts: [0; HASHES], activity, weighed }
    }
}

#[inline(always)]
fn hash(query: &QueryKey) -> usize {
    query.queryid as usize % HASHES
}

impl OwnLanes {
    #[inline(always)]
    fn get_mut(&mut self, number: u8) -> Option<&mut Held> {
        self.held[usize::from(number) % LANES].as_mut()
    }

    /// The query's lane, if its hint leads there and nothing about it needs looking into.
    #[inline(always)]
    pub fn ready(&mut self, query: &QueryKey, has_text: bool) -> Option<&Held> {
        let held = self.get_mut(self.hints[hash(query)]).filter(|held| held.query == *query)?;
        held.countdown -= 1;
        (held.countdown >= 0 && held.generation.is_current() && (held.has_text || !has_text)).then_some(held)
    }

    /// Each lane follows it from its next execution on.
    pub fn set_threshold(&mut self, threshold: Threshold) {
        self.threshold = threshold;
        self.held.iter_mut().flatten().for_each(|held| held.countdown = 0);
    }

    /// For the query that was last found ready.
    pub fn lacks_text(&self, query: &QueryKey) -> bool {
        self.held[usize::from(self.hints[hash(query)]) % LANES].as_ref().is_some_and(|held| !held.has_text)
    }

    /// Makes the query's hint lead to its lane, if it has one.
    pub fn find(&mut self, query: &QueryKey) -> Option<u8> {
        let number =
            self.held.iter().position(|held| held.as_ref().is_some_and(|held| held.query == *query))?;
        self.hints[hash(query)] = number as u8;
        Some(number as u8)
    }

    /// For a lane whose query's row has been looked up since `generation`. If it has lost its own, gives the lane up.
    pub fn renew(&mut self, number: u8, row: Option<QueryRow<'_>>, generation: Generation) {
        let place = &mut self.held[usize::from(number) % LANES];
        match (place.as_mut(), row) {
            (Some(held), Some(row)) if held.lane.purpose.serial.get() == row.serial() => {
                (held.generation, held.has_text) = (generation, row.has_text());
            }
            _ => *place = None,
        }
    }

    /// Counts a short execution that had no lane. Safe in a hook.
    pub fn count(&mut self, query: &QueryKey) {
        self.counts[hash(query)] = self.counts[hash(query)].saturating_add(1);
        self.round += 1;
        if self.round == ROUND {
            (self.round, self.counts) = (0, [0; HASHES]);
            for (activity, held) in self.activity.iter_mut().zip(&self.held) {
                *activity = [activity[1], held.as_ref().map_or(0, |held| held.lane.activity())];
            }
        }
    }

    pub fn has_earned(&self, query: &QueryKey) -> bool {
        self.counts[hash(query)] >= PRICE
    }

    /// Gives a query a lane, if one is to be had without a sleep. Its row has been pinned since `generation`.
    #[cold]
    pub fn take(
        &mut self,
        segment: &'static Segment,
        claim: &Claim<'_>,
        purpose: &Purpose,
        generation: Generation,
        has_text: bool,
    ) {
        self.counts[hash(&purpose.query)] = 0;
        let turn = claim.body.lanes_taken.get() + 1;
        let Some(OwnTotals { lanes, .. }) = segment.store.tail(claim.index) else { return };
        let unused = Some(turn as usize - 1).filter(|&number| number < LANES);
        let Some(number) = unused.or_else(|| self.fold_one(segment, claim, lanes)) else { return };
        let lane = &lanes[number];
        lane.open(turn, purpose);
        // LANE: a reader that counts the lane sees it open.
        claim.body.lanes_taken.release(turn);
        let (countdown, limit) = (PRICE.into(), limit_of(self.threshold, segment, lane));
        self.held[number] = Some(Held { query: purpose.query, lane, generation, has_text, countdown, limit });
        self.hints[hash(&purpose.query)] = number as u8;
        (self.activity[number], self.weighed[number]) = ([u64::MAX; 2], Nanos(0));
    }

    fn fold_one(&mut self, segment: &Segment, claim: &Claim<'_>, lanes: &[Lane]) -> Option<usize> {
        let has_rested = |&number: &usize| self.activity[number][0] == lanes[number].activity();
        let number = self.held.iter().position(Option::is_none).or_else(|| (0..LANES).find(has_rested))?;
        let locked = segment.try_lock()?;
        self.weigh(segment, number as u8);
        locked.fold_lane(claim, number, &lanes[number]);
        Some(number)
    }

    pub fn weigh_if_due(&mut self, segment: &Segment, number: u8) {
        if self.get_mut(number).is_some_and(|held| held.countdown <= 0) {
            self.weigh(segment, number);
        }
    }

    /// Adds to the weight of a lane's row, which keeps that from eviction. Safe in a hook.
    fn weigh(&mut self, segment: &Segment, number: u8) {
        let threshold = self.threshold;
        let Some(held) = self.get_mut(number) else { return };
        held.limit = limit_of(threshold, segment, held.lane);
        let (sums, row) = (&held.lane.sums, held.lane.purpose.row.get());
        let executions = sums.buckets.iter().fold(0u64, |sum, count| sum.wrapping_add(count.get()));
        held.countdown = executions.clamp(PRICE.into(), MOST_UNWEIGHED) as i32;
        let weight = Nanos(sums.elapsed.get()) + Nanos(executions.saturating_mul(EXECUTION_WEIGHT.0));
        let before = std::mem::replace(&mut self.weighed[usize::from(number) % LANES], weight);
        if let Some(row) = segment.query_row(row as usize) {
            row.add_weight(weight - before);
        }
    }
}
