//! Sessions that have ended. Each is folded into the totals. One that had a ring, or that died, then stays as an
//! *orphan* until it is swept or its memory is needed; any other is freed at once.

use super::{Claim, Locked, PATIENCE, Segment};
use crate::format::slot::{Owner, Slot};
use crate::model::{Counter, SessionState};

impl Segment {
    /// Notes a crash restart of the host, after which its custom events may have other numbers.
    pub fn begin_epoch(&self) {
        self.header().epoch.add(1);
        self.forget_lacks();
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

pub(super) fn is_orphan(slot: &Slot) -> bool {
    slot.folded_in.get() != 0 && is_worth_keeping(slot)
}

impl Locked<'_> {
    /// Frees the orphan that is least worth keeping: clean exits before deaths, earlier crashes before later
    /// ones, the idle before the busy, and then the oldest.
    pub(super) fn reuse_orphan(&self, suits: impl Fn(&Slot) -> bool) -> Option<()> {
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
        self.displace(orphan.slot);
        Some(())
    }

    /// Frees an orphan's slot because its memory is needed.
    pub(super) fn displace(&self, orphan: &Slot) {
        orphan.set_owner(Owner::Nobody);
        self.counter(Counter::OrphansReused).add(1);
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
            self.fold_lanes(claim);
            self.fold_session(claim);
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
