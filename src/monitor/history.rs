//! Writing the history: for each second of the wall clock its cells, and a point of the load by event.

use crate::collector::{Collected, Collector, LONGEST_INTERVAL};
use crate::format::key::EventKey;
use crate::format::stamped::Stamped;
use crate::format::tables::{Point, PointEvent, Table};
use crate::history::recorder::Recorder;
use crate::load::sums::Sums;
use crate::model::{Counter, LaterCounter};
use crate::segment::Segment;
use crate::units::{Nanos, Ticks, Timestamp};

/// A small journal is overrun sooner than the monitor is kept from sleeping.
const SHORTEST_SLEEP: Nanos = Nanos::from_millis(5);

pub struct Historian {
    collector: Collector,
    /// When the last reading was taken, and in which second of the wall clock.
    last: Option<(Ticks, i64)>,
}

impl Historian {
    pub fn new(segment: &Segment) -> Self {
        Self { collector: Collector::new(segment), last: None }
    }

    /// Says how soon the journal needs the next tick.
    pub fn tick(&mut self, segment: &Segment, recorder: &mut Recorder) -> Option<Nanos> {
        let due_in = self.collector.drain(segment);
        let (ticks, at) = (segment.clock.now(), Timestamp::now());
        let second = at.0.div_euclid(1_000_000_000);
        // If the reading fails, the next tick tries again.
        if segment.store.capacity(Table::History) != 0
            && self.last.is_none_or(|last| last.1 != second)
            && let Some(Collected { load, epoch, batch }) = self.collector.collect(segment, ticks, at)
        {
            let point = load.map(|(interval, load)| point(segment, at, interval, epoch, load));
            let is_written = point.is_some_and(|point| {
                segment.append(|row: &Stamped<Point>, at| row.write(at, &point)).is_ok()
            });
            // A new monitor leaves a gap after the points of the one before.
            if !is_written && (self.last.is_some() || segment.length(Table::History).get() != 0) {
                self.count_gap(segment, ticks, at, point.is_none());
            }
            recorder.record(batch);
            self.last = Some((ticks, second));
        }
        due_in.map(|due_in| due_in.max(SHORTEST_SLEEP))
    }

    /// Keeps the part of a second that has passed since the last reading.
    pub fn finish(&mut self, segment: &Segment, recorder: &mut Recorder) {
        if let Some(batch) = self.collector.finish(segment) {
            recorder.record(batch);
        }
    }

    /// A short gap that has no figures, as around a reset, is no cause for a warning.
    fn count_gap(&self, segment: &Segment, ticks: Ticks, at: Timestamp, has_no_figures: bool) {
        segment.counter(Counter::HistoryGaps).add(1);
        let scale = segment.clock.scale;
        let sampled_at = self.last.map(|last| last.0);
        let is_short = sampled_at.is_some_and(|start| scale.between(start, ticks) <= LONGEST_INTERVAL);
        if !(is_short && has_no_figures) {
            let last_point = || Some(scale.before(ticks, at.since(segment.log::<Point>().next_back()?.at)));
            segment.later_counter(LaterCounter::HistoryLapses).add_since(1, sampled_at.or_else(last_point));
        }
    }
}

fn point(segment: &Segment, at: Timestamp, interval: Nanos, epoch: u32, added: Sums<EventKey>) -> Point {
    let mut loads: Vec<_> = added.waits.0.into_iter().collect();
    loads.sort_unstable_by_key(|&(key, (_, time))| (key.event().0 == 0, std::cmp::Reverse(time)));

    let mut point = Point { at, interval, epoch: epoch.into(), cpu: added.cpu, ..Point::default() };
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
    point
}
