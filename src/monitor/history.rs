//! Writing the load history: one point for each second of the wall clock.

use crate::format::stamped::Stamped;
use crate::format::tables::{Point, PointEvent, Table};
use crate::load::sample::Sample;
use crate::model::{Counter, LaterCounter};
use crate::segment::Segment;
use crate::units::{Nanos, Ticks, Timestamp};

/// A longer interval is left out, rather than shown as its average.
const LONGEST_INTERVAL: Nanos = Nanos::from_millis(10_000);

#[derive(Default)]
pub struct Historian {
    /// With the second of the wall clock in which it was taken.
    last: Option<(i64, Sample)>,
    /// When that was taken.
    sampled_at: Option<Ticks>,
}

impl Historian {
    pub fn tick(&mut self, segment: &Segment) {
        let (ticks, at) = (segment.clock.now(), Timestamp::now());
        let second = at.0.div_euclid(1_000_000_000);
        if segment.store.capacity(Table::History) == 0
            || self.last.as_ref().is_some_and(|last| last.0 == second)
        {
            return;
        }
        // If this fails, the next tick tries again.
        let Some(sample) = Sample::take(segment, ticks) else { return };
        let point = self.last.as_ref().and_then(|(_, last)| point_between(segment, last, &sample, at));
        let is_written = point
            .is_some_and(|point| segment.append(|row: &Stamped<Point>, at| row.write(at, &point)).is_ok());
        // A new monitor leaves a gap after the points of the one before.
        if !is_written && (self.last.is_some() || segment.length(Table::History).get() != 0) {
            self.count_gap(segment, ticks, at, point.is_none());
        }
        self.sampled_at = Some(ticks);
        self.last = Some((second, sample));
    }

    /// A short gap that has no figures, as around a reset, is no cause for a warning.
    fn count_gap(&self, segment: &Segment, ticks: Ticks, at: Timestamp, has_no_figures: bool) {
        segment.counter(Counter::HistoryGaps).add(1);
        let scale = segment.clock.scale;
        let is_short = self.sampled_at.is_some_and(|start| scale.between(start, ticks) <= LONGEST_INTERVAL);
        if !(is_short && has_no_figures) {
            let last_point = || Some(scale.before(ticks, at.since(segment.log::<Point>().next_back()?.at)));
            segment
                .later_counter(LaterCounter::HistoryLapses)
                .add_since(1, self.sampled_at.or_else(last_point));
        }
    }
}

fn point_between(segment: &Segment, last: &Sample, next: &Sample, at: Timestamp) -> Option<Point> {
    let (interval, added) =
        next.since(last, segment).filter(|&(interval, _)| interval <= LONGEST_INTERVAL)?;
    let mut loads: Vec<_> = added.waits.0.into_iter().collect();
    loads.sort_unstable_by_key(|&(key, (_, time))| (key.event().0 == 0, std::cmp::Reverse(time)));

    let mut point = Point { at, interval, epoch: next.epoch.into(), cpu: added.cpu, ..Point::default() };
    let [named @ .., rest] = &mut point.waits;
    let pack = |event: u32, calls: u64, time| PointEvent {
        calls_above_event: calls.min(u32::MAX.into()) << 32 | u64::from(event),
        time,
    };
    if loads.get(named.len()).is_some_and(|(key, _)| !key.is_overflow()) {
        segment.later_counter(LaterCounter::OverflowPoints).add(1);
    }
    let mut loads = loads.into_iter();
    for (place, (key, (calls, time))) in named.iter_mut().zip(&mut loads) {
        *place = pack(key.event().0, calls, time);
    }
    let (calls, time) = loads.fold((0, Nanos(0)), |sum, (_, (calls, time))| (sum.0 + calls, sum.1 + time));
    *rest = pack(0, calls, time);
    Some(point)
}
