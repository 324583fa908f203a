//! The steps of the table that a frequent query takes: being named after an idle wait, completing, and ending after a
//! success. Here the phase is known, so nothing is left to decide. All other cases branch off first.
//!
//! As in the hooks, each is compiled with and without `MAY_TRACE`. Without, there must be no ring.

use super::Writer;
use super::phase::{Input, Phase};
use crate::clock::counter;
use crate::format::slot::QueryKey;
use crate::model::{Activity, Outcome};
use crate::units::WaitEvent;

impl Writer {
    /// As [`Writer::identify`], for a query that is no parallel worker's.
    #[inline(always)]
    pub fn identify_statement<const MAY_TRACE: bool>(&mut self, query: QueryKey, has_text: bool) -> bool {
        self.open_in_lane::<MAY_TRACE>(query, has_text)
            || self.identify_apart(query.queryid, query.database_and_role, has_text)
    }

    /// It takes the key in registers, so that its caller needs no stack.
    #[inline(never)]
    fn identify_apart(&mut self, queryid: u64, database_and_role: u64, has_text: bool) -> bool {
        self.identify(QueryKey { queryid, database_and_role, worker: 0 }, has_text)
    }

    /// Opens an execution if its query has a lane, and nothing has happened since the last end but the idle wait
    /// that was announced. Says whether it did.
    #[inline(always)]
    fn open_in_lane<const MAY_TRACE: bool>(&mut self, query: QueryKey, has_text: bool) -> bool {
        let is_afresh = self.has_idled() && !self.tallies.has_gains();
        if !(is_afresh && self.tracker.destination.use_lane(&query, has_text)) {
            return false;
        }
        debug_assert_eq!(self.tracker.phase, Phase::Between);
        (self.tracker.phase, self.tracker.query) = (Phase::Between.after(Input::Name).phase(), query);
        // Only with the counter, and a host that runs statements, is an idle wait foreseen.
        self.tracker.is_tidy = true;
        let duration = self.tally_latest::<MAY_TRACE>(true);
        self.start_execution::<MAY_TRACE>(self.tracker.boundary);
        self.publish_progress(self.tracker.start);
        self.add_and_rest(duration);
        true
    }

    /// Completes an execution that needs nothing else, and says whether it was one. It changes only two fields, and
    /// leaves the writer whole in between.
    #[inline(always)]
    pub fn complete_tidily(&mut self, outcome: Outcome) -> bool {
        if !(self.tracker.is_tidy && self.is_settled()) {
            return false;
        }
        let now = counter();
        if self.tracker.kernel.is_due(self.tracker.start, now) {
            return false;
        }
        self.tracker.boundary = now;
        // Every phase that has an execution leads the same way.
        self.tracker.phase = Phase::Running.after(Input::Complete(outcome)).phase();
        true
    }

    /// As [`Writer::end_execution`]. Unless `idle` is 0, the next wait for that event is of `activity`, if no
    /// execution comes first.
    #[inline(always)]
    pub fn end_statement<const MAY_TRACE: bool>(
        &mut self,
        outcome: Outcome,
        idle: WaitEvent,
        activity: Activity,
    ) {
        match self.is_settled() && !self.tallies.has_gains() && self.end_in_lane::<MAY_TRACE, false>() {
            true => self.expect_idleness(idle, activity),
            false => self.end_apart(outcome, idle, activity),
        }
    }

    #[inline(never)]
    fn end_apart(&mut self, outcome: Outcome, idle: WaitEvent, activity: Activity) {
        self.settle();
        if !self.end_in_lane::<true, true>() {
            self.end_execution(outcome);
        }
        if self.tracker.phase == Phase::Between {
            self.expect_idleness(idle, activity);
        }
    }

    /// Ends a short success whose query has a lane, and says whether it was one. All its waits must be settled.
    #[inline(always)]
    fn end_in_lane<const MAY_TRACE: bool, const MAY_HAVE_WAITED: bool>(&mut self) -> bool {
        let tracker = &self.tracker;
        let is_plain = tracker.phase == Phase::Succeeded && tracker.is_tidy && !tracker.needs_care();
        let Some(lane) = tracker.destination.lane().filter(|_| is_plain) else { return false };
        let now = counter();
        let elapsed = self.clock().scale.between(tracker.start, now);
        if elapsed >= tracker.destination.limit() {
            return false;
        }
        self.tracker.boundary = now;
        let waits = self.charge_lane::<MAY_HAVE_WAITED>(lane, elapsed, Outcome::Ok);
        self.tracker.kernel.spend(elapsed - waits.1, &self.tracker.query);
        self.finish_execution::<MAY_TRACE>(elapsed, waits, Outcome::Ok);
        self.tracker.phase = Phase::Succeeded.after(Input::End).phase();
        true
    }
}
