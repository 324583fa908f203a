//! Having another session trace for a time. The caller finds the ring, and the owner takes it up in
//! `writer/remote.rs`.
//!
//! A caller that dies before the offer leaves a ring that nobody writes, which gives way like any other. One that
//! dies after it leaves the lock, whose next holder wakes every writer.

use super::{Claim, Locked};
use crate::model::Level;
use crate::units::{Nanos, SessionId, Ticks};
use crate::{Error, Result};

const LONGEST: Nanos = Nanos::from_millis(24 * 3600 * 1000);

impl Claim<'_> {
    /// What it collects at `now`: its own level, unless it has been asked to trace.
    pub fn level(&self, now: Ticks) -> Level {
        match self.body.capture.read().and_then(|capture| Level::from_code(capture.level)) {
            Some(Level::Stats) if now < self.body.offer.until() => Level::Trace,
            own => own.unwrap_or_default(),
        }
    }

    fn set_offer(&self, until: Ticks) {
        self.body.offer.set_until(until);
        self.body.stats.latest.requests.add(2);
    }
}

impl Locked<'_> {
    /// Has a live session trace for at least `duration` from now.
    pub fn start_trace(&self, id: SessionId, duration: Nanos) -> Result<()> {
        if duration.0 == 0 || duration > LONGEST {
            return Err(Error::InvalidArgument("the duration must be above zero, and at most 24 hours"));
        }
        let claim = self.live_session(id)?;
        if claim.level(self.clock.now()) == Level::Off {
            return Err(Error::InvalidArgument("the session's capture is off"));
        }
        self.claim_ring(&claim)?;
        // Making room retires the ended, and this one may have ended meanwhile.
        if !claim.slot.is_still(id) {
            return Err(Error::NoSuchSession(id));
        }
        claim.set_offer(self.clock.scale.after(self.clock.now(), duration).max(claim.body.offer.until()));
        Ok(())
    }

    /// Ends that time now. Says whether any was left.
    pub fn stop_trace(&self, id: SessionId) -> Result<bool> {
        let (claim, now) = (self.live_session(id)?, self.clock.now());
        let is_on = now < claim.body.offer.until();
        if is_on {
            claim.set_offer(now);
        }
        Ok(is_on)
    }
}
