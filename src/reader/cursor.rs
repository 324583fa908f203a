//! A reader's place in one session's ring.

use std::ops::Range;
use std::sync::Arc;

use crate::format::record::Record;
use crate::format::ring::{Place, read_run};
use crate::format::stats::Descriptor;
use crate::model::{Activity, SessionState};
use crate::segment::{Claim, Segment};
use crate::units::SessionId;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Cursor {
    pub segment: Arc<Segment>,
    slot: usize,
    id: SessionId,
    /// Every position before this has been read or counted as lost.
    pub position: u64,
}

impl Cursor {
    pub fn open(segment: Arc<Segment>, id: SessionId) -> Result<Self> {
        let cursor = Self { slot: segment.session(id)?.index, segment, id, position: 0 };
        cursor.ring()?;
        Ok(cursor)
    }

    pub fn id(&self) -> SessionId {
        self.id
    }

    pub fn ring(&self) -> Result<(Claim<'_>, &[Place])> {
        let claim = self.segment.session_at(self.slot).filter(|claim| claim.id == self.id);
        let claim = claim.ok_or(Error::NoSuchSession(self.id))?;
        let places = claim.slot.ring().and_then(|ring| self.segment.store.ring(ring));
        Ok((claim, places.ok_or(Error::NoRing(self.id))?))
    }

    /// How many records the session has written, counting a finished wait that it has yet to write.
    pub fn written(&self) -> Result<u64> {
        let (claim, _) = self.ring()?;
        let pending = self.pending(&claim).map_or(0, |(position, _)| position.wrapping_add(1));
        Ok(pending.max(claim.body.head.acquire()))
    }

    /// Hands `take` the next unbroken run of at most `most` records before `limit`, and returns their positions.
    /// All between the cursor and the run's start is lost. After an error, what `take` got is not to be trusted.
    #[inline(always)]
    pub fn read(&mut self, most: usize, limit: u64, mut take: impl FnMut(u64, Record)) -> Result<Range<u64>> {
        let turn = self.segment.ring_turn(self.slot);
        let (claim, places) = self.ring()?;
        // Looked at first: if the wait is written meanwhile, the head covers it.
        let pending = self.pending(&claim);
        let head = claim.body.head.acquire();
        let from = self.position.max(head.saturating_sub(places.len() as u64).min(limit));
        let mut run = read_run(places, from, head.min(limit), most, &mut take);
        if let Some((position, record)) = pending
            && position == run.end
            && position < limit
            && run.end - run.start < most as u64
        {
            take(position, record);
            run.end += 1;
        }
        if !claim.slot.is_still(self.id) {
            return Err(Error::NoSuchSession(self.id));
        }
        if turn.is_none() || self.segment.ring_turn(self.slot) != turn {
            return Err(Error::NoRing(self.id));
        }
        self.position = run.end;
        Ok(run)
    }

    /// The record that the latest wait will become, if it has finished, and its position.
    fn pending(&self, claim: &Claim<'_>) -> Option<(u64, Record)> {
        let stats = &claim.body.stats;
        let sample = stats.sample(self.segment.state(claim.slot) != SessionState::Live)?;
        let wait = sample.wait.filter(|wait| wait.is_finished && wait.descriptor.has(Descriptor::TRACED))?;
        let activity = wait.descriptor.activity();
        // The writer settles the wait before it moves on to another execution.
        let execution =
            if activity == Activity::Execution { claim.body.progress.read()?.execution } else { 0 };
        let duration = self.segment.clock.scale.between(wait.start, wait.end?);
        let record = Record::wait(execution, wait.descriptor.event(), activity, wait.start, duration);
        stats.is_unchanged(&sample).then_some((wait.position, record))
    }
}
