//! Finding the sessions in a segment. None of this takes the lock.

use super::Segment;
use crate::format::slot::{Body, Episode, Slot};
use crate::format::stats::{Descriptor, Wait};
use crate::format::tables::{RingOwner, Table};
use crate::model::SessionState;
use crate::units::{SessionId, Ticks};
use crate::{Error, Result};

/// A slot, and the session that had it when it was looked at.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub index: usize,
    pub id: SessionId,
    pub slot: &'a Slot,
    pub body: &'a Body,
}

impl Claim<'_> {
    /// The latest wait and its episode, if that wait has a subject.
    pub fn subject_wait(&self) -> Option<(Wait, Episode)> {
        let stats = &self.body.stats;
        let sample = stats.sample(false)?;
        let wait = sample.wait.filter(|wait| wait.descriptor.has(Descriptor::HAS_SUBJECT))?;
        let episode = self.body.episode.read()?;
        stats.is_unchanged(&sample).then_some((wait, episode))
    }
}

impl Segment {
    fn slots(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.rows::<Slot>().take(self.store.plausible_rows(Table::Bodies))
    }

    fn claim_at<'a>(&'a self, index: usize, slot: &'a Slot) -> Option<Claim<'a>> {
        Some(Claim { index, id: slot.session()?, slot, body: self.store.row(index)? })
    }

    pub fn session_at(&self, index: usize) -> Option<Claim<'_>> {
        self.claim_at(index, self.store.row(index)?)
    }

    /// The sessions that have a slot. This touches no body.
    pub fn sessions(&self) -> impl Iterator<Item = Claim<'_>> {
        self.slots().filter_map(|(index, slot)| self.claim_at(index, slot))
    }

    /// Whether the host or any of its sessions is alive.
    pub fn has_life(&self) -> bool {
        self.is_running() || !self.is_copy && self.sessions().any(|claim| claim.slot.life.is_held())
    }

    pub fn session(&self, id: SessionId) -> Result<Claim<'_>> {
        self.sessions().find(|claim| claim.id == id).ok_or(Error::NoSuchSession(id))
    }

    pub fn live_session(&self, id: SessionId) -> Result<Claim<'_>> {
        Some(self.session(id)?).filter(|claim| claim.slot.life.is_held()).ok_or(Error::NoSuchSession(id))
    }

    /// The live session of a process.
    pub fn session_of_pid(&self, pid: u32) -> Option<Claim<'_>> {
        self.sessions().find(|claim| {
            claim.slot.pid.get() == u64::from(pid)
                && claim.slot.life.is_held()
                && claim.slot.is_still(claim.id)
        })
    }

    pub fn state(&self, slot: &Slot) -> SessionState {
        match slot.state() {
            SessionState::Live if self.is_copy => SessionState::Died,
            state => state,
        }
    }

    /// When a session that is not live ended. For a death, that is the last sign of life.
    pub fn ended_at(&self, claim: &Claim<'_>) -> Ticks {
        let recorded = claim.slot.exited_at.get().max(claim.slot.died_at.get());
        if recorded != 0 {
            return Ticks(recorded);
        }
        let wait = claim.body.stats.sample(true).and_then(|sample| sample.wait);
        [
            wait.map(|wait| wait.end.unwrap_or(wait.start)),
            claim.body.progress.read().map(|progress| progress.start),
            claim.body.capture.read().map(|capture| capture.since),
        ]
        .into_iter()
        .flatten()
        .fold(Ticks(self.header().heartbeat.get()), Ord::max)
    }

    /// Which ring a slot has, and how often that has been taken. A live session can lose its ring and get it back,
    /// so records are its own only if this is the same before and after they are copied.
    // Inlined, its result takes registers from the loop that copies them.
    #[inline(never)]
    pub fn ring_turn(&self, slot: usize) -> Option<(usize, u64)> {
        let ring = self.store.row::<Slot>(slot)?.ring()?;
        // TURN: pairs with `RingOwner::pass_to`, for the reader's next look at the slot.
        Some((ring, self.store.row::<RingOwner>(ring)?.0.acquire()))
    }
}
