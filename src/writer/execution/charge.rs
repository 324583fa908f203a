//! Adding what has ended to the totals and to history. All of this runs in hooks.
//!
//! A short execution of a query that has a lane goes there, and the monitor reads the lane. Any other goes to its
//! query's row, and is reported in the journal.

use super::Writer;
use crate::format::cell::Tally;
use crate::format::key::EventKey;
use crate::format::lane::{LONG, Lane, Purpose};
use crate::format::plain::Plain;
use crate::format::reports::{Bounds, Part, PartId};
use crate::model::{Counter, LaterCounter, Outcome};
use crate::segment::query_row::QueryRow;
use crate::segment::{Claim, Segment};
use crate::units::Nanos;

impl Writer {
    /// Drains the tallies into a lane, and returns their sums.
    #[inline(always)]
    pub(super) fn charge_lane<const MAY_HAVE_WAITED: bool>(
        &mut self,
        lane: &Lane,
        elapsed: Nanos,
        outcome: Outcome,
    ) -> (u64, Nanos) {
        let add = |gain| {
            if !lane.add_waits(gain) {
                charge_beside_lane(self.segment, &self.claim, lane, gain);
            }
        };
        let (waits, waited) = if MAY_HAVE_WAITED { self.tallies.drain(add) } else { (0, Nanos(0)) };
        lane.add_execution(outcome, elapsed - waited, elapsed);
        (waits, waited)
    }

    /// The same for the query's row.
    #[inline(never)]
    pub(super) fn charge_row(&mut self, elapsed: Nanos, outcome: Outcome) -> (u64, Nanos) {
        let (segment, query) = (self.segment, self.tracker.query);
        let waited: Nanos = self.tallies.gains().map(|gain| gain.time).sum();
        let (cpu, elapsed) = (elapsed - waited, elapsed.max(waited));
        let bounds = (elapsed >= LONG).then(|| self.bounds(true));
        self.report(&Part { query: Some(query), outcome, cpu, bounds });

        let destination = &mut self.tracker.destination;
        let row = destination.pinned().or_else(|| pin_row_of(segment, &self.claim, destination.lane()?));
        if row.is_some() && elapsed < LONG {
            destination.count(&query);
        }
        let row = row.or_else(|| {
            segment.counter(Counter::QueriesFolded).add(1);
            segment.spill_row(&query)
        });
        let sums = self.tallies.drain(|gain| _ = row.map(|row| add_waits(segment, &row, gain)));
        if let Some(row) = row {
            row.add_execution(outcome, cpu, elapsed);
        }
        self.claim.slot.pinned_query.release(0);
        sums
    }

    /// Drains the tallies of what came between two executions, before the second is opened.
    #[inline(always)]
    pub(super) fn charge_background(&mut self) {
        if self.tallies.has_gains() {
            self.report_background();
        }
    }

    #[cold]
    #[inline(never)]
    fn report_background(&mut self) {
        self.report(&Part {
            query: None,
            outcome: Outcome::Ok,
            cpu: Nanos(0),
            bounds: Some(self.bounds(false)),
        });
        self.tallies.drain(drop);
    }

    #[cold]
    fn bounds(&self, is_execution: bool) -> Bounds {
        Bounds {
            id: PartId::new(self.tracker.last_execution, is_execution),
            unwaited: self.segment.collected_time(&self.claim, self.tracker.start) - self.tallies.before().1,
        }
    }

    fn report(&self, part: &Part) {
        let Some(journal) = self.segment.journal() else { return };
        let after = |gain: Tally| {
            let cell = part.bounds.map(|_| self.claim.body.stats.sums_of(gain.key)).unwrap_or_default();
            [cell.calls, cell.time.0]
        };
        journal.report_part(self.claim.id, part, || self.tallies.gains().map(|gain| (gain, after(gain))));
    }
}

/// Says whether they kept their name.
fn add_waits(segment: &Segment, row: &QueryRow<'_>, gain: Tally) -> bool {
    let is_named = row.add_waits(EventKey(gain.key), gain.calls, gain.time);
    if !is_named {
        segment.later_counter(LaterCounter::OverflowQueryWaits).add(gain.calls);
    }
    is_named
}

fn pin_row_of<'a>(segment: &'a Segment, claim: &Claim<'_>, lane: &Lane) -> Option<QueryRow<'a>> {
    let purpose = Purpose::load(&lane.purpose);
    segment
        .query_row(purpose.row as usize)
        .filter(|row| row.pin(claim.slot, &purpose.query, purpose.full_reset))
}

/// For an event that has no tally in the lane. It gets one only once it has its place in the row, so that folding
/// the lane takes no name away.
#[cold]
#[inline(never)]
fn charge_beside_lane(segment: &Segment, claim: &Claim<'_>, lane: &Lane, gain: Tally) {
    let query = Purpose::load(&lane.purpose).query;
    if let Some(journal) = segment.journal() {
        // A part with this outcome counts as no execution.
        let part = Part { query: Some(query), outcome: Outcome::Commit, cpu: Nanos(0), bounds: None };
        journal.report_part(claim.id, &part, || [(gain, [0; 2])].into_iter());
    }
    let row = pin_row_of(segment, claim, lane).or_else(|| segment.spill_row(&query));
    if row.is_some_and(|row| add_waits(segment, &row, gain)) {
        lane.admit(gain.key);
    }
    claim.slot.pinned_query.release(0);
}
