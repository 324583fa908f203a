//! Tracing because another session has asked for it. All of this runs in hooks.
//!
//! The offer comes as a request, like a reset. While it lasts the writer keeps off the short paths, and looks at
//! the clock whenever it settles. So it needs nobody to stop it, and other sessions pay nothing.

#![allow(non_camel_case_types)]

use std::ffi::c_void;

use super::Writer;
use crate::format::record::Record;
use crate::format::stats::Descriptor;
use crate::model::Level;
use crate::units::Ticks;

/// Hears the `WAITSCOPE_LEVEL_` that is in force. It may run inside a hook, under the same contract, and may call no
/// function of this library.
pub type waitscope_level_callback = Option<unsafe extern "C" fn(level: u32, argument: *mut c_void)>;

#[derive(Default)]
pub(super) struct Remote {
    /// It traces on an offer. It does not hold the ring during an idle wait, which may outlast the offer by days.
    is_on: bool,
    /// The end of the latest offer that it has dealt with.
    seen: Ticks,
    callback: waitscope_level_callback,
    argument: *mut c_void,
}

impl Writer {
    /// # Safety
    ///
    /// The callback must be safe to call with `argument` for as long as the writer has it.
    pub unsafe fn set_level_callback(&mut self, callback: waitscope_level_callback, argument: *mut c_void) {
        (self.remote.callback, self.remote.argument) = (callback, argument);
        self.tell_level();
    }

    pub(super) fn tell_level(&self) {
        let level = if self.remote.is_on { Level::Trace } else { self.level };
        if let Some(callback) = self.remote.callback {
            // SAFETY: promised to `set_level_callback`.
            unsafe { callback(level as u32, self.remote.argument) };
        }
    }

    #[inline(always)]
    pub(super) fn is_tracing(&self) -> bool {
        self.ring.is_some() || self.remote.is_on
    }

    /// Takes up the ring if there is a new offer, or one in force. This comes before the latest wait is added, so
    /// the wait during which the offer came is traced, even if it has outlasted the offer.
    pub(super) fn take_offer(&mut self, unsettled: Option<Descriptor>) {
        if self.level != Level::Stats || self.ring.is_some() {
            return;
        }
        let (until, was_on) = (self.claim.body.offer.until(), self.remote.is_on);
        let is_new = std::mem::replace(&mut self.remote.seen, until) != until;
        self.remote.is_on = (is_new || was_on) && self.hold_ring();
        if self.remote.is_on != was_on {
            self.tell_level();
        }
        if unsettled.is_some_and(|wait| wait.has(Descriptor::HAS_SUBJECT) && !wait.has(Descriptor::TRACED)) {
            let subject = self.claim.body.episode.current().subject;
            self.trace(|execution| Record::subject(execution, &subject));
        }
    }

    /// Returns to the session's own level if the time is up. All waits must be settled.
    pub(super) fn review_offer(&mut self) {
        if !self.remote.is_on {
            return;
        }
        let until = self.claim.body.offer.until();
        if self.clock().now() >= until {
            (self.remote.is_on, self.remote.seen) = (false, until);
            self.leave_execution_untraced();
            self.let_go_of_ring();
            self.tell_level();
        }
        self.latest.look_again();
    }

    /// For when an idle wait has begun.
    #[inline(always)]
    pub(super) fn rest_from_offer(&mut self) {
        if self.remote.is_on {
            self.let_go_of_ring();
        }
    }

    /// For when the session's own level changes.
    pub(super) fn leave_offer(&mut self) {
        self.rest_from_offer();
        self.remote.is_on = false;
    }

    /// For when it has changed: an offer that has time left holds at the new level too.
    pub(super) fn return_to_offer(&mut self) {
        let until = self.claim.body.offer.until();
        self.remote.seen = until;
        if until.0 != 0 && self.clock().now() < until {
            self.remote.seen = Ticks(0);
            self.latest.look_again();
            self.settle();
        }
    }

    /// Says whether the ring that was offered is still to be had.
    pub(super) fn hold_ring(&mut self) -> bool {
        let is_held = self.claim.body.offer.hold();
        let ring = self.claim.slot.ring().filter(|_| is_held);
        if let Some(places) = ring.and_then(|ring| self.segment.store.ring(ring)) {
            self.write_to(places);
        }
        self.ring.is_some()
    }

    pub(super) fn let_go_of_ring(&mut self) {
        self.ring = None;
        self.claim.body.offer.let_go();
    }
}
