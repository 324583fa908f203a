//! Folding a lane into its query's row, so that a kill neither loses nor doubles it.
//!
//! Other sessions add to the row meanwhile, so it cannot be given a second version. Instead, each addition of a fold
//! also flips the top bit of its word, which nothing else does. The lane first notes what those bits were. From then
//! on anybody can tell which additions have been made: a reader makes the rest in its copy, and whoever inherits the
//! lock makes them in the row.

use super::query_row::{PARITY, QueryRow, QuerySums};
use super::{Claim, Locked, Segment};
use crate::format::key::EventKey;
use crate::format::lane::{LANE_EVENTS, Lane, LaneCopy, Redo};
use crate::format::tables::{Latency, QUERY_EVENTS};
use crate::model::LaterCounter;

impl LaneCopy {
    pub fn latency(&self) -> Latency {
        let mut latency = Latency {
            elapsed: self.sums.elapsed,
            max: self.sums.max,
            errors: self.sums.errors,
            ..Latency::default()
        };
        latency.buckets[..self.sums.buckets.len()].copy_from_slice(&self.sums.buckets);
        latency
    }

    /// Gives `add` each of a row's figures, what the fold adds to it, and the parity that it has until then.
    fn additions<F>(&self, figures: impl Iterator<Item = F>, mut add: impl FnMut(F, u64, u64)) {
        let mut sums = QuerySums { latency: self.latency(), ..QuerySums::default() };
        sums.totals.cpu = self.sums.cpu;
        for (tally, place) in self.sums.waits.iter().zip(self.redo.places.to_le_bytes()) {
            let sum = &mut sums.totals.waits[usize::from(place).min(QUERY_EVENTS - 1)];
            (sum.calls, sum.time) = (sum.calls.wrapping_add(tally.calls), sum.time + tally.time);
        }
        let parities =
            self.redo.parities.into_iter().flat_map(|bits| (0..64).map(move |bit| bits >> bit << 63));
        for ((figure, &mut amount), parity) in figures.zip(sums.figures()).zip(parities) {
            if amount != 0 {
                add(figure, amount, parity);
            }
        }
    }

    /// For a lane that is folding: finishes that in a raw copy of the row.
    pub(super) fn finish_in(&self, row: &mut QuerySums) {
        row.latency.max = row.latency.max.max(self.sums.max);
        self.additions(row.figures(), |figure, amount, parity| {
            if *figure & PARITY == parity {
                *figure = figure.wrapping_add(amount);
            }
        });
    }
}

impl Locked<'_> {
    /// Folds the lanes of a session that has ended.
    pub(super) fn fold_lanes(&self, claim: &Claim<'_>) {
        self.lanes_in_use(claim)
            .iter()
            .enumerate()
            .for_each(|(number, lane)| self.fold_lane(claim, number, lane));
    }

    /// The caller is the lane's owner, or that has gone.
    pub fn fold_lane(&self, claim: &Claim<'_>, number: usize, lane: &Lane) {
        self.report_lane(claim, number, lane);
        let Some(copy) = lane.copy() else { return };
        let Some(row) = heir(self, &copy) else { return lane.end_fold() };
        let mut redo = Redo::default();
        let mut places = [QUERY_EVENTS as u8 - 1; 8];
        const { assert!(LANE_EVENTS <= 8) };
        for (place, tally) in places.iter_mut().zip(copy.sums.waits).filter(|(_, tally)| tally.calls != 0) {
            match row.place_for(EventKey(tally.key), tally.time) {
                Some(named) => *place = named as u8,
                None => self.later_counter(LaterCounter::OverflowQueryWaits).add(tally.calls),
            }
        }
        redo.places = u64::from_le_bytes(places);
        for (number, figure) in row.figures().enumerate().take(64 * redo.parities.len()) {
            redo.parities[number / 64] |= figure.get() >> 63 << (number % 64);
        }
        lane.begin_fold(&redo);
        finish_fold(lane, &LaneCopy { redo, ..copy }, &row);
    }

    /// Finishes the fold that a holder of the lock died in.
    pub(super) fn finish_lane_fold(&self) {
        for claim in self.sessions() {
            for lane in self.lanes_in_use(&claim).iter().filter(|lane| lane.state().is_folding()) {
                if let Some(copy) = lane.copy()
                    && let Some(row) = heir(self, &copy)
                {
                    finish_fold(lane, &copy, &row);
                }
            }
        }
    }
}

/// Where a lane's sums go: to its row, to the "other" row once that has been evicted, and nowhere after a reset.
fn heir<'a>(segment: &'a Segment, lane: &LaneCopy) -> Option<QueryRow<'a>> {
    let purpose = Some(lane.purpose).filter(|it| it.full_reset == segment.header().full_reset.version())?;
    let row = segment.query_row(purpose.row as usize);
    row.filter(|row| row.serial() == purpose.serial && row.head.folded_in.get() == 0)
        .or_else(|| segment.spill_row(&purpose.query))
}

fn finish_fold(lane: &Lane, copy: &LaneCopy, row: &QueryRow<'_>) {
    row.raise_max(copy.sums.max);
    copy.additions(row.figures(), |figure, amount, parity| {
        if figure.get() & PARITY == parity {
            // LANE: a reader that sees this also sees that the lane is folding.
            figure.add(amount ^ PARITY);
        }
    });
    lane.end_fold();
}
