//! Telling the monitor, through the journal, what it could no longer read from a slot. All of it is safe in a hook.

use super::{Claim, Segment};
use crate::format::cell::{Cell, Tally};
use crate::format::files::FileTallies;
use crate::format::journal::Journal;
use crate::format::key::EventKey;
use crate::format::lane::{LONG, Lane, LaneCopy};
use crate::format::plain::Label;
use crate::format::reports::{End, LaneReport, Standing, Who};
use crate::format::slot::Identity;
use crate::format::tables::{OwnTotals, Table};
use crate::units::Nanos;

impl Segment {
    #[inline]
    pub fn journal(&self) -> Option<Journal<'_>> {
        Journal::new(self.length(Table::Journal), self.store.journal()?)
    }

    /// The lanes that a session has ever used. The rest hold whatever their last user left.
    pub fn lanes_in_use(&self, claim: &Claim<'_>) -> &[Lane] {
        // LANE: pairs with the owner's store, once a lane is open.
        let taken = claim.body.lanes_taken.acquire() as usize;
        let lanes = (taken != 0).then(|| self.store.tail::<OwnTotals>(claim.index)).flatten();
        lanes.map_or(&[], |own| &own.lanes[..taken.min(own.lanes.len())])
    }

    pub fn file_tallies<'a>(&'a self, claim: &Claim<'a>) -> Option<FileTallies<'a>> {
        let places = &self.store.tail::<OwnTotals>(claim.index)?.files;
        Some(FileTallies { taken: &claim.body.files_taken, places })
    }

    /// Reports a tally of a file, if it has grown. The caller is its owner, or that has gone.
    pub fn report_file(&self, claim: &Claim<'_>, tallies: FileTallies<'_>, turn: u64) {
        if let Some((journal, tally)) = self.journal().zip(tallies.read(turn))
            && tallies.place(turn).mark_reported()
        {
            journal.report_file(claim.id, turn, &tally);
        }
    }

    fn report_files(&self, claim: &Claim<'_>) {
        if let Some(tallies) = self.file_tallies(claim) {
            tallies.turns().for_each(|turn| self.report_file(claim, tallies, turn));
        }
    }

    /// Reports a lane's sums, if they have grown. The caller is its owner, or that has gone.
    pub(super) fn report_lane(&self, claim: &Claim<'_>, number: usize, lane: &Lane) {
        if lane.reported.get() != lane.activity()
            && let Some((journal, copy)) = self.journal().zip(lane.copy())
        {
            journal.report_lane(claim.id, &lane_report(number, &copy));
            lane.reported.set(lane.activity());
        }
    }

    /// For the owner. If that makes it somebody else, what it has done so far stays with who it was.
    pub fn set_identity(&self, claim: &Claim<'_>, identity: &Identity, client_addr: Label) {
        let body = claim.body;
        if let Some(journal) = self.journal()
            && who(claim).is_replaced_by(&Who::new(identity, client_addr))
        {
            let lanes = self.lanes_in_use(claim).iter().enumerate();
            lanes.for_each(|(number, lane)| self.report_lane(claim, number, lane));
            self.report_files(claim);
            journal.report_change(claim.id, &standing(claim, self.unwaited_outside_execution(claim)));
        }
        body.client_addr.publish(&client_addr);
        body.identity.publish(identity);
    }

    /// The owner's time outside waits, without what is or may yet be an execution's.
    fn unwaited_outside_execution(&self, claim: &Claim<'_>) -> Nanos {
        let progress = claim.body.progress.current();
        if progress.start.0 != 0 {
            return self.collected_time(claim, progress.start) - progress.waited_before;
        }
        let (stats, now) = (&claim.body.stats, self.clock.now());
        let settled = stats.ledger.current().waited + stats.cells().iter().map(Cell::total).sum();
        let latest = stats.sample(false).and_then(|sample| sample.wait);
        let unsettled = latest.map(|wait| self.clock.scale.between(wait.start, wait.end.unwrap_or(now)));
        // The next one may be dated back. Only a long one says how far.
        self.collected_time(claim, now) - settled - unsettled.unwrap_or_default() - LONG
    }

    /// For the owner, before it zeroes its cells.
    pub fn report_zeroing(&self, claim: &Claim<'_>) {
        let (Some(journal), stats) = (self.journal(), &claim.body.stats) else { return };
        let load = || stats.sums().filter(|cell| !EventKey(cell.key).is_idle());
        journal.report_zeroing(claim.id, stats.ledger.current().full_reset, load);
    }

    /// For a session whose fold is about to be committed. If that is cut short, it is reported twice.
    pub(super) fn report_end(&self, claim: &Claim<'_>, unwaited: Nanos, cells: &[Tally]) {
        let Some(journal) = self.journal() else { return };
        let progress = claim.body.progress.current();
        let end = End {
            standing: standing(claim, unwaited),
            full_reset: claim.body.stats.ledger.current().full_reset,
            query: (progress.start.0 != 0).then_some(progress.query),
        };
        self.report_files(claim);
        journal.report_end(claim.id, &end, cells);
    }
}

pub fn lane_report(number: usize, copy: &LaneCopy) -> LaneReport {
    LaneReport { number, turn: copy.state.turn(), query: copy.purpose.query, sums: copy.sums }
}

fn who(claim: &Claim<'_>) -> Who {
    Who::new(&claim.body.identity.current(), claim.body.client_addr.current())
}

fn standing(claim: &Claim<'_>, unwaited: Nanos) -> Standing {
    let (pid, version) = (claim.slot.pid.get() as u32, claim.body.identity.version());
    Standing { pid, who: who(claim), version, unwaited, cpu: claim.body.cpu.read(unwaited) }
}
