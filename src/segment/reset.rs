//! Resets. Neither kind writes to a session's cells, which are its owner's alone, and both show at once.
//!
//! A session is reset by copying its counts into a spare slot, as a baseline that readers subtract. The cells
//! keep growing, so the cluster totals do not notice. Everything is reset by publishing a new number:
//! readers ignore whatever dates from an earlier one, and each writer zeroes its cells at its next wait.

use super::{Claim, Locked};
use crate::format::slot::{Baseline, Body, Owner};
use crate::format::stats::FullReset;
use crate::sync::{before_overwrite, store_then_load};
use crate::units::{SessionId, Timestamp};
use crate::{Error, Result};

impl Locked<'_> {
    /// Resets the statistics of one live session.
    pub fn reset(&self, id: SessionId) -> Result<()> {
        let claim = self.live_session(id)?;
        let (index, slot) = self.vacant_slot()?;
        // Making room retires the ended, and this one may have ended meanwhile.
        if !claim.slot.is_still(id) {
            return Err(Error::NoSuchSession(id));
        }
        let now = self.clock.now();
        self.copy_counts(&claim, self.row(index)?)?;
        slot.set_owner(Owner::BaselineOf(claim.index));
        claim.slot.set_baseline(Baseline {
            resets: claim.slot.baseline().resets.wrapping_add(1),
            slot: Some(index),
        });
        claim.body.reset_at.release(now.0);
        claim.body.stats.latest.requests.add(2);
        Ok(())
    }

    fn copy_counts(&self, claim: &Claim<'_>, baseline: &Body) -> Result<()> {
        let full_reset = self.header().full_reset.current();
        let read = claim.body.stats.read(false, &full_reset, self.clock, |cell| match cell {
            None => baseline.stats.init(full_reset.number),
            Some(cell) => {
                if let Some((_, copy)) = baseline.stats.add_cell(cell.key) {
                    copy.store(&cell.stats.to_distribution());
                }
            }
        });
        read.map(drop).ok_or(Error::Busy)
    }

    /// Resets every session's statistics, the cluster totals and the query totals.
    pub fn reset_all(&self) {
        let header = self.header();
        let number = header.full_reset.current().number + 1;
        // Otherwise a writer could add a wait that readers have shown to cells that they ignore.
        self.change_requests(|requests| requests | 1);
        store_then_load();
        header.full_reset.publish(&FullReset {
            number,
            at: self.clock.now(),
            time: Timestamp::now(),
            fold: self.guarded().folds.get(),
        });
        before_overwrite();
        self.wake_writers();
        self.clear_spilled_queries();
    }

    /// Makes every writer look for resets at its next wait.
    pub(super) fn wake_writers(&self) {
        self.change_requests(|requests| (requests | 1).wrapping_add(1));
    }

    fn change_requests(&self, change: impl Fn(u64) -> u64) {
        for claim in self.sessions().filter(|claim| claim.slot.life.is_held()) {
            let requests = &claim.body.stats.latest.requests;
            requests.release(change(requests.get()));
        }
    }
}
