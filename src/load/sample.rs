//! The active time of all sessions, read straight from a segment without naming anything. The history takes one
//! each second.

use super::sums::Sums;
use crate::format::key::EventKey;
use crate::format::tables::Table;
use crate::model::SessionState;
use crate::reader::census::{Census, Vitals};
use crate::reader::packed::Packed;
use crate::segment::Segment;
use crate::units::{Nanos, Ticks};

pub(crate) struct Sample {
    at: Ticks,
    /// Sums from another epoch, or from before a reset of everything, cannot be compared.
    pub epoch: u32,
    full_reset: u64,
    sums: Sums<EventKey>,
}

impl Sample {
    /// Reads the sums at `now`. `None` if that failed, or was held up so that they stand for no one moment.
    pub fn take(segment: &Segment, now: Ticks) -> Option<Self> {
        let mut packed = Packed::default();
        let census = Census::take(segment, |claim, full_reset| {
            if segment.is_in_totals(claim) {
                return Ok(None);
            }
            let vitals = Vitals::read(segment, claim, full_reset, &mut packed)?;
            let mut cells: Vec<_> = packed.sums().collect();
            if let Some(wait) = vitals.unfinished.filter(|_| vitals.state == SessionState::Live)
                && let Some(cell) = cells.get_mut(wait.descriptor.cell())
            {
                cell.2 += vitals.age(segment, now);
            }
            Ok(Some((vitals.cpu, cells)))
        })
        .ok()?;
        let mut sums = Sums::new();
        let mut add = |(key, calls, time): (EventKey, u64, Nanos)| match key {
            EventKey::CPU => sums.cpu += time,
            _ if key.is_idle() => {}
            _ => sums.waits.add(key, calls, time),
        };
        census.totals.iter().for_each(|total| add((total.key, total.stats.calls(), total.stats.total)));
        for ((cpu, cells), _) in census.sessions.into_iter().filter(|(_, is_folded)| !is_folded) {
            cells.into_iter().chain([(EventKey::CPU, 0, cpu)]).for_each(&mut add);
        }
        let allowed = Nanos(20_000_000 + 30_000 * segment.used(Table::Slots) as u64);
        (segment.clock.scale.between(now, segment.clock.now()) <= allowed).then(|| Self {
            at: now,
            epoch: segment.epoch(),
            full_reset: census.full_reset.number,
            sums,
        })
    }

    /// The interval since `earlier` and its load, unless a reset, a restart or a death makes that unknowable.
    pub fn since(&self, earlier: &Self, segment: &Segment) -> Option<(Nanos, Sums<EventKey>)> {
        let interval = segment.clock.scale.between(earlier.at, self.at);
        let is_same_series = (self.epoch, self.full_reset) == (earlier.epoch, earlier.full_reset);
        Some((interval, self.sums.since(&earlier.sums, interval).filter(|_| is_same_series)?))
    }
}
