//! The life of a slot.
//!
//! ```text
//! nobody's ─claim─▶ live ─exit or death─▶ ended ─fold─▶ orphan ─sweep or reuse─▶ nobody's
//! ```
//!
//! Here it is claimed. [`super::pool`] finds it, and [`super::orphans`] has the rest.

use super::{Claim, Locked};
use crate::format::slot::{Baseline, Body, Capture, Episode, Identity, Nesting, Owner, Progress};
use crate::units::{Nanos, SessionId};
use crate::{Error, Result};

impl<'a> Locked<'a> {
    /// Gives the calling thread a slot, which it holds until it unlocks the slot's `life` or dies.
    pub fn claim(&self, identity: &Identity) -> Result<Claim<'a>> {
        let (index, slot) = self.vacant_slot()?;
        let body: &Body = self.row(index)?;
        let full_reset = self.header().full_reset.current().number;
        let id = SessionId(self.guarded().last_session.get() + 1);
        self.guarded().last_session.set(id.0);

        let counts = [&slot.exited_at, &slot.died_at, &slot.folded_in, &slot.ring, &slot.pinned_query];
        let more = [&body.head, &body.reset_at, &body.leader, &body.lwlock_overflows, &body.lanes_taken];
        let causes = [&body.files_taken, &body.transaction.state];
        counts.into_iter().chain(more).chain(causes).chain(&body.watches).for_each(|word| word.set(0));
        slot.pid.set(std::process::id().into());
        slot.set_baseline(Baseline::default());
        body.epoch.set(self.epoch().into());
        body.first_full_reset.set(full_reset);
        body.identity.publish(identity);
        body.client_addr.publish(&Default::default());
        body.capture.publish(&Capture { since: self.clock.now(), ..Capture::default() });
        body.progress.publish(&Progress::default());
        body.nesting.publish(&Nesting::default());
        body.episode.publish(&Episode::default());
        body.kernel_offset.publish(&Default::default());
        body.statement.clear();
        body.cpu.clear();
        body.offer.clear();
        body.stats.init(full_reset);

        slot.life.init();
        slot.life.lock(Nanos(0)).ok_or(Error::Damaged("a free slot's mutex cannot be taken"))?;
        // OWNER: all of the above is visible to whoever sees the new owner.
        slot.set_owner(Owner::Session(id));
        Ok(Claim { index, id, slot, body })
    }
}
