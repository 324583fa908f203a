//! The life of a slot.
//!
//! ```text
//! nobody's ─claim─▶ live ─exit or death─▶ ended ─fold─▶ orphan ─sweep or reuse─▶ nobody's
//! ```
//!
//! A session that exited without a ring is freed as soon as it is folded. Bodies and rings are pooled, and
//! there is no free list to lose them from: a ring or baseline is in use exactly while a session points to it.

use super::{Locked, PATIENCE, Segment};
use crate::format::ring::Place;
use crate::format::slot::{Baseline, Body, Capture, Episode, Identity, Nesting, Owner, Progress, Slot};
use crate::format::stats::{Descriptor, Wait};
use crate::format::tables::{RingOwner, Table};
use crate::model::{Counter, SessionState};
use crate::sync::before_overwrite;
use crate::units::{Nanos, SessionId, Ticks};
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

    pub fn session(&self, id: SessionId) -> Result<Claim<'_>> {
        self.sessions().find(|claim| claim.id == id).ok_or(Error::NoSuchSession(id))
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

    /// Notes a crash restart of the host, after which its custom events may have other numbers.
    pub fn begin_epoch(&self) {
        self.header().epoch.add(1);
        // Without the lock, the dead are left to its next holder.
        if let Ok(locked) = self.lock(PATIENCE) {
            locked.retire_ended();
        }
    }

    /// Whether [`Locked::retire_ended`] has anything to do.
    pub fn has_unretired(&self) -> bool {
        self.sessions().any(|claim| !claim.slot.life.is_held() && !is_orphan(claim.slot))
    }
}

fn is_worth_keeping(slot: &Slot) -> bool {
    slot.ring().is_some() || slot.state() == SessionState::Died
}

fn is_orphan(slot: &Slot) -> bool {
    slot.folded_in.get() != 0 && is_worth_keeping(slot)
}

impl<'a> Locked<'a> {
    /// Gives the calling thread a slot, which it holds until it unlocks the slot's `life` or dies.
    pub fn claim(&self, identity: &Identity) -> Result<Claim<'a>> {
        let (index, slot) = self.vacant_slot()?;
        let body: &Body = self.row(index)?;
        let full_reset = self.header().full_reset.current().number;
        let id = SessionId(self.guarded().last_session.get() + 1);
        self.guarded().last_session.set(id.0);

        let counts = [&slot.exited_at, &slot.died_at, &slot.folded_in, &slot.ring, &slot.pinned_query];
        let more = [&body.head, &body.reset_at, &body.leader, &body.lwlock_overflows];
        counts.into_iter().chain(more).chain(&body.watches).for_each(|word| word.set(0));
        slot.pid.set(std::process::id().into());
        slot.set_baseline(Baseline::default());
        body.epoch.set(self.epoch().into());
        body.first_full_reset.set(full_reset);
        body.identity.publish(identity);
        body.capture.publish(&Capture { since: self.clock.now(), ..Capture::default() });
        body.progress.publish(&Progress::default());
        body.nesting.publish(&Nesting::default());
        body.episode.publish(&Episode::default());
        body.statement.clear();
        body.stats.init(full_reset);

        slot.life.init();
        slot.life.lock(Nanos(0)).ok_or(Error::Damaged("a free slot's mutex cannot be taken"))?;
        // OWNER: all of the above is visible to whoever sees the new owner.
        slot.set_owner(Owner::Session(id));
        Ok(Claim { index, id, slot, body })
    }

    /// A slot that is nobody's, and whose body may be overwritten.
    pub(super) fn vacant_slot(&self) -> Result<(usize, &'a Slot)> {
        let find = || self.segment().slots().find(|&(index, slot)| self.is_vacant(index, slot));
        let (index, slot) = match find().or_else(|| self.retire_ended().then(find)?) {
            Some(found) => found,
            None => self
                .add_slot()
                .or_else(|error| self.reuse_orphan(|_| true).and_then(|()| find()).ok_or(error))?,
        };
        slot.set_owner(Owner::Nobody);
        // OWNER: a reader that sees anything of the successor also sees that its session has lost the slot.
        before_overwrite();
        Ok((index, slot))
    }

    fn is_vacant(&self, index: usize, slot: &Slot) -> bool {
        match slot.owner() {
            Owner::Nobody => true,
            Owner::Session(_) => false,
            Owner::BaselineOf(session) => {
                !self.is_session_with(session, |slot| slot.baseline().slot == Some(index))
            }
        }
    }

    fn is_session_with(&self, index: usize, test: impl Fn(&Slot) -> bool) -> bool {
        self.store.row::<Slot>(index).is_some_and(|slot| slot.session().is_some() && test(slot))
    }

    fn add_slot(&self) -> Result<(usize, &'a Slot)> {
        let index = self.next_row(Table::Slots)?;
        self.publish_row(Table::Slots, index);
        Ok((index, self.row(index)?))
    }

    /// Gives a live session a ring.
    pub fn claim_ring(&self, claim: &Claim<'_>) -> Result<&'a [Place]> {
        let find = || {
            let is_free = |&(ring, owner): &(usize, &RingOwner)| {
                !self.is_session_with(owner.0.get() as usize, |slot| slot.ring() == Some(ring))
            };
            self.rows().find(is_free).map(|(ring, _)| ring)
        };
        let ring = match find() {
            Some(ring) => ring,
            None => self.add_ring().or_else(|error| {
                self.retire_ended();
                self.reuse_orphan(|slot| slot.ring().is_some()).and_then(|()| find()).ok_or(error)
            })?,
        };
        self.row::<RingOwner>(ring)?.0.set(claim.index as u64);
        claim.slot.ring.release(ring as u64 + 1);
        // OWNER: a reader of the last owner's trace that sees a new record also sees that the owner has gone.
        before_overwrite();
        self.segment().store.ring(ring).ok_or(Error::Damaged("a ring is missing"))
    }

    fn add_ring(&self) -> Result<usize> {
        let ring = self.next_row(Table::RingOwners)?;
        self.publish_row(Table::RingOwners, ring);
        Ok(ring)
    }

    /// Frees the orphan that is least worth keeping: clean exits before deaths, earlier crashes before later
    /// ones, the idle before the busy, and then the oldest.
    fn reuse_orphan(&self, suits: impl Fn(&Slot) -> bool) -> Option<()> {
        let worth = |claim: &Claim<'_>| {
            let death = (claim.slot.state() == SessionState::Died).then(|| {
                let wait = claim.body.stats.sample(false).and_then(|sample| sample.wait);
                let was_idle =
                    wait.is_some_and(|wait| !wait.is_finished && wait.descriptor.activity().is_idle());
                (claim.body.epoch.get(), !was_idle)
            });
            (death, self.ended_at(claim))
        };
        let orphan =
            self.sessions().filter(|claim| is_orphan(claim.slot) && suits(claim.slot)).min_by_key(worth)?;
        orphan.slot.set_owner(Owner::Nobody);
        self.counter(Counter::OrphansReused).add(1);
        Some(())
    }

    /// Folds a session that has ended, and frees its slot unless it makes an orphan. Says whether it did free it.
    pub fn retire(&self, claim: &Claim<'_>) -> bool {
        let slot = claim.slot;
        if slot.session() != Some(claim.id) || slot.life.is_held() {
            return false;
        }
        if slot.state() == SessionState::Died && slot.died_at.get() == 0 {
            slot.died_at.set(self.ended_at(claim).0.max(1));
            self.counter(Counter::SessionsDied).add(1);
        }
        if slot.folded_in.get() == 0 {
            self.fold(claim);
        }
        let is_freed = !is_worth_keeping(slot);
        if is_freed {
            slot.set_owner(Owner::Nobody);
        }
        is_freed
    }

    /// Retires each session that has ended. Says whether that freed any slot.
    pub fn retire_ended(&self) -> bool {
        self.sessions().fold(false, |freed, claim| self.retire(&claim) | freed)
    }

    /// Frees all orphans, and says how many there were.
    pub fn sweep(&self) -> u64 {
        self.retire_ended();
        let orphans = self.sessions().filter(|claim| is_orphan(claim.slot));
        orphans.map(|claim| claim.slot.set_owner(Owner::Nobody)).count() as u64
    }
}
