//! Reading all sessions and the totals so that each wait is counted exactly once.
//!
//! Slots are read first and totals last. A session that is folded in between shows in both, and the totals
//! say so; one that is folded before its slot is reached shows in the totals alone.

use super::packed::Packed;
use crate::format::stats::{FullReset, Sample, Wait};
use crate::model::SessionState;
use crate::segment::totals::Total;
use crate::segment::{Claim, Segment};
use crate::units::{Nanos, Ticks};
use crate::{Error, Result};

/// A census is taken again only when everything was reset during it.
const ATTEMPTS: usize = 20;

/// What follows from a session's cells as a whole.
pub struct Vitals {
    pub state: SessionState,
    /// When it was read, or when it ended.
    pub at: Ticks,
    pub sample: Sample,
    pub unfinished: Option<Wait>,
    /// The finished waits of its life.
    pub calls: u64,
    pub waited: Nanos,
    pub cpu: Nanos,
    /// All of its time outside waits, whether or not that counts as `cpu`.
    pub unwaited: Nanos,
}

impl Vitals {
    /// Reads a session's cells into `cells`. The caller checks the owner afterwards.
    pub fn read(
        segment: &Segment,
        claim: &Claim<'_>,
        full_reset: &FullReset,
        cells: &mut Packed,
    ) -> Result<Self> {
        let (state, stats) = (segment.state(claim.slot), &claim.body.stats);
        let is_over = state != SessionState::Live;
        let (mut calls, mut waited) = (0u64, Nanos(0));
        let read = stats.read(is_over, full_reset, segment.clock, |cell| match cell {
            Some(cell) => {
                (calls, waited) = (calls.wrapping_add(cell.calls), waited + cell.waited);
                cells.push(cell);
            }
            None => {
                (calls, waited) = (0, Nanos(0));
                cells.restart(stats.used());
            }
        });
        let (sample, now) = read.ok_or(Error::Busy)?;
        let at = if is_over { segment.ended_at(claim) } else { now };
        let unfinished = sample.wait.filter(|wait| !wait.is_finished);
        let (calls, waited) = (calls.wrapping_add(sample.ledger.calls), waited + sample.ledger.waited);
        let unwaited = segment.collected_time(claim, unfinished.map_or(at, |wait| wait.start)) - waited;
        Ok(Self {
            state,
            at,
            sample,
            unfinished,
            calls,
            waited,
            cpu: claim.body.cpu.read(unwaited),
            unwaited,
        })
    }

    /// The age of the unfinished wait at `now`, or when the session ended if it has.
    pub fn age(&self, segment: &Segment, now: Ticks) -> Nanos {
        let until = if self.state == SessionState::Live { now } else { self.at };
        self.unfinished
            .map_or(Nanos(0), |wait| segment.clock.scale.between(wait.start, wait.end.unwrap_or(until)))
    }
}

pub struct Census<S> {
    pub full_reset: FullReset,
    /// What was read of each session, and whether `totals` includes it.
    pub sessions: Vec<(S, bool)>,
    pub totals: Vec<Total>,
}

impl<S> Census<S> {
    /// `read` gives `None` for a session that is of no interest.
    pub fn take(
        segment: &Segment,
        mut read: impl FnMut(&Claim<'_>, &FullReset) -> Result<Option<S>>,
    ) -> Result<Self> {
        for _ in 0..ATTEMPTS {
            let full_reset = segment.full_reset()?;
            let (mut claims, mut sessions) = (Vec::new(), Vec::new());
            for claim in segment.sessions() {
                crate::headroom::ensure()?;
                let session = read(&claim, &full_reset);
                // One that has lost its slot is in the totals, and what was read may be its successor's.
                if claim.slot.is_still(claim.id)
                    && let Some(session) = session?
                {
                    sessions.try_reserve(1)?;
                    claims.try_reserve(1)?;
                    sessions.push((session, false));
                    claims.push(claim);
                }
            }
            crate::headroom::ensure()?;
            let mut is_folded = vec![false; claims.len()];
            let totals = segment.read_totals(&full_reset, &claims, &mut is_folded)?;
            if segment.header().full_reset.version() == full_reset.number {
                sessions.iter_mut().zip(is_folded).for_each(|(session, is_folded)| session.1 = is_folded);
                crate::headroom::ensure()?;
                return Ok(Self { full_reset, sessions, totals });
            }
        }
        Err(Error::Busy)
    }
}
