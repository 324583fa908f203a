//! Small values of the model, for unit tests.

use std::ops::Range;

use waitscope::histogram::Distribution;
use waitscope::model::{
    Blocker, BlockerEntry, EventLoad, EventName, EventStats, HistoryPoint, Query, QueryWait,
};
use waitscope::{Nanos, Timestamp};

pub fn second(number: u64) -> Timestamp {
    Timestamp(0) + Nanos::from_millis(1000 * number)
}

/// From `Type:Name`.
pub fn event(name: &str) -> EventName {
    let (class, name) = name.split_once(':').unwrap_or((name, name));
    EventName { class: class.into(), name: name.into() }
}

/// Active waits of so many nanoseconds.
pub fn waits(name: &str, durations: &[u64]) -> EventStats {
    let mut stats = Distribution::default();
    durations.iter().for_each(|&nanos| stats.record(Nanos(nanos)));
    EventStats { event: event(name), idle: false, stats }
}

/// One second, with so many milliseconds for each event.
pub fn point(at: u64, load: &[(&str, u64)]) -> HistoryPoint {
    let one = |&(name, millis): &(&str, u64)| EventLoad {
        event: event(name),
        calls: 1,
        time: Nanos::from_millis(millis),
    };
    HistoryPoint { at: second(at), interval: Nanos::from_millis(1000), load: load.iter().map(one).collect() }
}

/// A query with one wait for each execution, which took so many milliseconds in all.
pub fn query(id: i64, executions: u64, name: &str, millis: u64) -> Query {
    let waits = vec![QueryWait { event: event(name), calls: executions, total: Nanos::from_millis(millis) }];
    Query { queryid: Some(id), executions, waits, ..Query::default() }
}

pub fn blocked(pid: u32, by: u32, seconds: Range<u64>) -> BlockerEntry {
    let (started_at, ended_at) = (second(seconds.start), second(seconds.end));
    Blocker {
        pid,
        blocker_pid: Some(by),
        started_at,
        duration: ended_at.since(started_at),
        ..Blocker::default()
    }
    .into()
}
