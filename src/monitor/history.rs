//! Writing the load history: one point for each second of the wall clock.

use crate::format::key::EventKey;
use crate::format::stamped::Stamped;
use crate::format::tables::{Point, PointEvent, Table};
use crate::model::Counter;
use crate::reader::load::Sums;
use crate::segment::Segment;
use crate::units::{Nanos, Ticks, Timestamp};

/// A longer interval is left out, rather than shown as its average.
const LONGEST_INTERVAL: Nanos = Nanos::from_millis(10_000);

struct Reading {
    ticks: Ticks,
    second: i64,
    /// Sums from another epoch, or from before a reset, cannot be compared.
    series: (u32, u64),
    sums: Sums<EventKey>,
}

#[derive(Default)]
pub struct Historian {
    last: Option<Reading>,
}

impl Historian {
    pub fn tick(&mut self, segment: &Segment) {
        let (ticks, at) = (segment.clock.now(), Timestamp::now());
        let second = at.0.div_euclid(1_000_000_000);
        if segment.store.capacity(Table::History) == 0
            || self.last.as_ref().is_some_and(|last| last.second == second)
        {
            return;
        }
        // The sums stand for one moment. If reading them was held up, the next tick tries again.
        let allowed = Nanos(20_000_000 + 30_000 * segment.used(Table::Slots) as u64);
        let Ok((sums, full_reset)) = Sums::read(segment, ticks) else { return };
        if segment.clock.scale.between(ticks, segment.clock.now()) > allowed {
            return;
        }
        let reading = Reading { ticks, second, series: (segment.epoch(), full_reset), sums };
        let is_written = self.last.as_ref().map(|last| {
            let point = point_between(segment, last, &reading, at);
            point
                .is_some_and(|point| segment.append(|row: &Stamped<Point>, at| row.write(at, &point)).is_ok())
        });
        // A new monitor leaves a gap after the points of the one before.
        if !is_written.unwrap_or(segment.length(Table::History).get() == 0) {
            segment.counter(Counter::HistoryGaps).add(1);
        }
        self.last = Some(reading);
    }
}

fn point_between(segment: &Segment, last: &Reading, next: &Reading, at: Timestamp) -> Option<Point> {
    let interval = segment.clock.scale.between(last.ticks, next.ticks);
    let added = next
        .sums
        .since(&last.sums, interval)
        .filter(|_| last.series == next.series && interval <= LONGEST_INTERVAL)?;
    let mut loads: Vec<_> = added.waits.into_iter().collect();
    loads.sort_unstable_by_key(|&(key, (_, time))| (key.event().0 == 0, std::cmp::Reverse(time)));

    let mut point = Point { at, interval, epoch: next.series.0.into(), cpu: added.cpu, ..Point::default() };
    let [named @ .., rest] = &mut point.waits;
    let pack = |event: u32, calls: u64, time| PointEvent {
        calls_above_event: calls.min(u32::MAX.into()) << 32 | u64::from(event),
        time,
    };
    let mut loads = loads.into_iter();
    for (place, (key, (calls, time))) in named.iter_mut().zip(&mut loads) {
        *place = pack(key.event().0, calls, time);
    }
    let (calls, time) = loads.fold((0, Nanos(0)), |sum, (_, (calls, time))| (sum.0 + calls, sum.1 + time));
    *rest = pack(0, calls, time);
    Some(point)
}
