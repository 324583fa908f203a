//! The load history, cut to a span and averaged over steps.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use waitscope::model::{EventLoad, EventName, HistoryPoint};
use waitscope::{Nanos, Timestamp};

use crate::output::human;
use crate::when::Span;

/// The points whose intervals reach into a span.
pub fn within(mut points: Vec<HistoryPoint>, span: Span) -> Vec<HistoryPoint> {
    points.retain(|point| span.overlaps(Span { from: point.at - point.interval, to: point.at }));
    points
}

/// Several points as one. Its interval is the time that they cover, so a gap lowers no average.
pub fn sum(points: &[HistoryPoint]) -> HistoryPoint {
    let cpu = EventName::cpu();
    let mut events = BTreeMap::<_, (u64, Nanos)>::new();
    for load in points.iter().flat_map(|point| &point.load) {
        let (calls, time) = events.entry((load.event != cpu, &load.event)).or_default();
        (*calls, *time) = (calls.saturating_add(load.calls), *time + load.time);
    }
    let load = |((_, event), (calls, time)): ((bool, &EventName), _)| EventLoad {
        event: event.clone(),
        calls,
        time,
    };
    HistoryPoint {
        at: points.last().map_or(Timestamp(0), |point| point.at),
        interval: points.iter().map(|point| point.interval).sum(),
        load: events.into_iter().map(load).collect(),
    }
}

/// One point for each step of the clock that has any.
pub fn stepped(points: &[HistoryPoint], step: Nanos) -> Vec<HistoryPoint> {
    let step_of = |point: &HistoryPoint| i128::from(point.at.0).div_euclid(step.0.max(1).into());
    points.chunk_by(|a, b| step_of(a) == step_of(b)).map(sum).collect()
}

/// All the active time of a point.
pub fn active_time(point: &HistoryPoint) -> Nanos {
    point.load.iter().map(|load| load.time).sum()
}

/// The same, as a number of sessions.
pub fn active_sessions(point: &HistoryPoint) -> f64 {
    human::ratio(active_time(point), point.interval)
}

/// The events of a point that had any time, most first.
pub fn busiest(point: &HistoryPoint) -> Vec<&EventLoad> {
    let mut events: Vec<_> = point.load.iter().filter(|load| load.time.0 > 0).collect();
    events.sort_by_key(|load| Reverse(load.time));
    events
}

/// The top of a chart's axis: a round number, at least `peak`, whose half is round too.
pub fn axis_top(peak: f64) -> f64 {
    let decade = 10f64.powf(peak.max(0.1).log10().floor());
    let tops = [1.0, 2.0, 3.0, 4.0, 6.0, 8.0].map(|multiple| multiple * decade);
    // A load of exactly 2 may be measured a hair above it.
    let top = tops.into_iter().find(|&top| top * 1.002 >= peak).unwrap_or(10.0 * decade);
    (top * 10.0).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::point;

    #[test]
    fn a_gap_does_not_lower_the_average_of_its_step() {
        let points =
            [point(61, &[("Lock:tuple", 2000)]), point(119, &[("Lock:tuple", 2000)]), point(120, &[])];
        let steps = stepped(&points, Nanos::from_millis(60_000));
        assert_eq!(steps.len(), 2);
        assert_eq!((active_time(&steps[0]).millis(), steps[0].interval.millis()), (4000.0, 2000.0));
    }

    #[test]
    fn an_axis_ends_on_a_round_number() {
        assert_eq!([0.0, 0.25, 2.001, 2.1, 81.0].map(axis_top), [0.1, 0.3, 2.0, 3.0, 100.0]);
    }
}
