//! Finding memory for a session's body and for its ring, and what gives way when there is none.
//!
//! There is no free list to lose memory from: a ring or a baseline is in use exactly while a session points to it.
//! A block (see [`super::plan`]) holds either rings or lent bodies, and can change over whenever none is in use.
//! Whoever was reading the old contents finds, as after any reuse, that their session has lost its slot or its ring.

use super::orphans::is_orphan;
use super::{Claim, Locked, PATIENCE, Segment};
use crate::format::ring::Place;
use crate::format::slot::{Body, Owner, Slot};
use crate::format::tables::{RingOwner, Table};
use crate::model::Level;
use crate::sync::before_overwrite;
use crate::units::Ticks;
use crate::{Error, Result};

impl Segment {
    /// Stores into another process's body, unless its session has gone. A successor must be able to tell that the
    /// stores were not meant for it. A ring could not, so a body that was lent is written under the lock.
    pub fn write_to_body(&self, claim: &Claim<'_>, write: impl FnOnce(&Body)) {
        let locked = self.pool.lender(claim.index).map(|_| self.lock(PATIENCE)).transpose();
        if locked.is_ok() && claim.slot.is_still(claim.id) {
            write(claim.body);
        }
    }
}

/// When a session stopped tracing, unless it may be writing its ring. It starts again only under the lock, or on
/// an offer.
fn stopped_tracing(claim: &Claim<'_>, now: Ticks) -> Option<Ticks> {
    let (capture, offer) = (claim.body.capture.read()?, &claim.body.offer);
    (capture.level != Level::Trace as u64 && !offer.keeps_ring(now)).then(|| capture.since.max(offer.until()))
}

/// Takes the ring of a session that has stopped tracing, unless it has just taken it up again.
fn take_ring(claim: &Claim<'_>, now: Ticks) -> Option<()> {
    claim.body.offer.withdraw(now).then(|| claim.slot.ring.set(0))
}

impl<'a> Locked<'a> {
    /// A slot that is nobody's, and whose body may be overwritten.
    pub(super) fn vacant_slot(&self) -> Result<(usize, &'a Slot)> {
        let (used, kept) = (self.used(Table::Slots), self.pool.kept_blocks);
        let at_hand = || self.free_slot(kept).filter(|&index| index < used);
        let index = match at_hand().or_else(|| self.retire_ended().then(at_hand)?) {
            Some(index) => self.commit_slot(index),
            None => self.free_slot(kept).map_or(Err(Error::Full), |index| self.commit_slot(index)),
        };
        // An orphan gives way first, then the blocks that are kept for rings, then rings that nobody writes.
        let index = index.or_else(|error| {
            let index = match (self.reuse_orphan(|_| true), &error) {
                (Some(()), _) => self.free_slot(0),
                (None, Error::Full) => self.free_slot(0).or_else(|| self.take_unwritten_block()),
                (None, _) => None,
            };
            self.commit_slot(index.ok_or(error)?)
        })?;
        Ok((index, self.row(index)?))
    }

    /// Takes the rings of the block that has gone unwritten for longest, and gives a slot whose body is there.
    fn take_unwritten_block(&self) -> Option<usize> {
        if self.pool.bodies_per_block == 0 || !self.may_add_session() {
            return None;
        }
        let now = self.clock.now();
        let latest_stop = |block| {
            self.ring_holders(block)
                .try_fold(Ticks(0), |latest, it| Some(stopped_tracing(&it, now)?.max(latest)))
        };
        let held = (0..self.pool.blocks).filter(|&block| self.has_rings(block));
        let (_, block) = held.filter_map(|block| Some((latest_stop(block)?, block))).min()?;
        self.ring_holders(block).try_for_each(|holder| take_ring(&holder, now))?;
        self.pool.borrowers(block).next()
    }

    /// The first vacant slot whose body is its own, or is in a block from `first_block` on that holds no ring.
    fn free_slot(&self, first_block: usize) -> Option<usize> {
        let lenders = (first_block..self.pool.blocks).rev().filter(|&block| !self.has_rings(block));
        let mut slots = (0..self.pool.own_bodies).chain(lenders.flat_map(|block| self.pool.borrowers(block)));
        slots.find(|&index| self.is_vacant(index)).filter(|_| self.may_add_session())
    }

    fn may_add_session(&self) -> bool {
        let (used, most) = (self.used(Table::Slots), self.pool.max_sessions);
        used < most || (0..used).filter(|&index| !self.is_vacant(index)).count() < most
    }

    /// Puts memory behind a vacant slot and its body, and shuts out the readers of its last session.
    fn commit_slot(&self, index: usize) -> Result<usize> {
        let lender = self.pool.lender(index).map(|(block, nth)| (self.pool.rings(block).start, nth));
        match lender {
            Some((ring, _)) => self.commit(Table::Rings, ring)?,
            None => self.commit(Table::Bodies, index)?,
        }
        self.extend(Table::Slots, index)?;
        self.row::<Slot>(index)?.set_owner(Owner::Nobody);
        // OWNER: a reader that sees anything of the successor also sees that its session has lost the slot, or
        // the ring that was here.
        before_overwrite();
        if let Some((ring, nth)) = lender {
            self.store.lend(ring, nth, index).ok_or(Error::Damaged("a ring is missing"))?;
        }
        Ok(index)
    }

    /// Puts a table's rows up to `index` in use. Those that are passed over stay empty.
    fn extend(&self, table: Table, index: usize) -> Result<()> {
        let used = self.used(table);
        (used..=index).try_for_each(|index| self.commit(table, index))?;
        if index >= used {
            self.publish_row(table, index);
        }
        Ok(())
    }

    fn is_vacant(&self, index: usize) -> bool {
        match self.store.row::<Slot>(index).map_or(Owner::Nobody, Slot::owner) {
            Owner::Nobody => true,
            Owner::Session(_) => false,
            Owner::BaselineOf(session) => {
                self.session_at(session).is_none_or(|claim| claim.slot.baseline().slot != Some(index))
            }
        }
    }

    fn ring_holder(&self, ring: usize) -> Option<Claim<'_>> {
        let holder = self.session_at(self.store.row::<RingOwner>(ring)?.slot())?;
        (holder.slot.ring() == Some(ring)).then_some(holder)
    }

    fn ring_holders(&self, block: usize) -> impl Iterator<Item = Claim<'_>> {
        self.pool.rings(block).filter_map(|ring| self.ring_holder(ring))
    }

    fn has_rings(&self, block: usize) -> bool {
        self.ring_holders(block).next().is_some()
    }

    /// The slots in use whose bodies are in a block.
    fn borrowers(&self, block: usize) -> impl Iterator<Item = &Slot> {
        self.pool.borrowers(block).filter(|&index| !self.is_vacant(index)).filter_map(|it| self.store.row(it))
    }

    /// Gives a live session the ring that it still has, or another. It must publish that it traces, or get an
    /// offer, before the lock is released: until then the ring can be taken from it.
    pub fn claim_ring(&self, claim: &Claim<'_>) -> Result<&'a [Place]> {
        let places = |ring| self.segment().store.ring(ring).ok_or(Error::Damaged("a ring is missing"));
        if let Some(ring) = claim.slot.ring() {
            return places(ring);
        }
        let ring = self.commit_free_ring().or_else(|error| {
            self.make_room_for_ring().ok_or(error)?;
            self.commit_free_ring()
        })?;
        let places = places(ring)?;
        self.row::<RingOwner>(ring)?.pass_to(claim.index);
        // OWNER: a reader of what was here that sees any change also sees that it is no longer its session's.
        before_overwrite();
        // What the session wrote to an earlier ring is lost, and nothing here may pass for it.
        places.iter().take(claim.body.head.get() as usize).for_each(Place::clear);
        claim.slot.ring.release(ring as u64 + 1);
        Ok(places)
    }

    /// The first ring that nobody has, in a block that is not lent. One that has memory comes before any other.
    fn commit_free_ring(&self) -> Result<usize> {
        let free = || {
            let blocks = (0..self.pool.blocks).filter(|&block| self.borrowers(block).next().is_none());
            blocks.flat_map(|block| self.pool.rings(block)).filter(|&ring| self.ring_holder(ring).is_none())
        };
        let ring = free().find(|&ring| self.store.has_row(Table::Rings, ring)).or_else(|| free().next());
        let ring = ring.ok_or(Error::Full)?;
        self.commit(Table::Rings, ring)?;
        self.extend(Table::RingOwners, ring).map(|()| ring)
    }

    /// An orphan's ring gives way first, then the one that has gone unwritten for longest, then the orphans that
    /// alone keep a block lent.
    fn make_room_for_ring(&self) -> Option<()> {
        if self.retire_ended() && self.commit_free_ring().is_ok() {
            return Some(());
        }
        let take_unwritten = || {
            let now = self.clock.now();
            let holders = self.sessions().filter(|claim| claim.slot.ring().is_some());
            let stopped = holders.filter_map(|claim| Some((stopped_tracing(&claim, now)?, claim)));
            stopped.min_by_key(|&(since, _)| since).and_then(|(_, claim)| take_ring(&claim, now))
        };
        let recall_block = || {
            let can_go = |slot: &Slot| slot.session().is_some() && is_orphan(slot);
            let blocks = (0..self.pool.blocks).filter(|&block| self.borrowers(block).all(can_go));
            let counted = blocks.map(|block| (self.borrowers(block).count(), block));
            let (_, block) = counted.filter(|&(orphans, _)| orphans != 0).min()?;
            self.borrowers(block).for_each(|orphan| self.displace(orphan));
            Some(())
        };
        self.reuse_orphan(|slot| slot.ring().is_some()).or_else(take_unwritten).or_else(recall_block)
    }
}
