//! Steps, gaps, and what an answer says that it covers.

use super::*;

/// Each row's start, end, watched seconds and active sessions.
fn shape(rows: &[LoadRow]) -> Vec<(i64, i64, f64, f64)> {
    let second = |time: Timestamp| time.0 / SECOND - START;
    let of = |LoadRow { period, time, .. }: &LoadRow| {
        let Window { since, until } = period.window;
        (second(since), second(until), period.watched.seconds(), period.active_sessions(*time))
    };
    rows.iter().map(of).collect()
}

/// One active session throughout.
fn busy(since: i64, until: i64) -> Interval {
    interval(since, until, vec![cell(CPU, 0, (until - since) as u64, 1000 * (until - since) as u64)])
}

fn between(since: i64, until: i64, step: Option<u64>) -> Question {
    Question { window: window(since, until), step: step.map(seconds), ..ask(&[], &[]) }
}

#[test]
fn an_idle_second_is_a_zero_and_an_unwatched_one_a_gap() {
    let mut made = Made::default();
    for second in [busy(1, 2), interval(2, 3, Vec::new()), busy(7, 8), busy(8, 12)] {
        made.add(Kind::Seconds, &names(), second);
    }
    let by_event = Question { group_by: vec![Dimension::Event], ..between(0, 20, Some(1)) };
    let (rows, coverage) = load(&by_event, &made.store());
    assert_eq!(shape(&rows), [(1, 2, 1.0, 1.0), (2, 3, 1.0, 0.0), (7, 8, 1.0, 1.0), (8, 12, 4.0, 1.0)]);
    assert_eq!((&coverage.gaps[..], coverage.step), (&[window(3, 7)][..], Some(seconds(1))));
    assert!(!coverage.is_widened());
    assert_eq!(shape(&load(&between(0, 8, Some(4)), &made.store()).0), [(0, 4, 2.0, 0.5), (4, 8, 1.0, 1.0)]);
    assert_eq!(shape(&load(&between(0, 8, None), &made.store()).0), [(1, 8, 3.0, 2.0 / 3.0)]);
    assert_eq!(load(&between(3, 7, None), &made.store()).1.period, None);

    let within = Window { since: at(1) + Nanos(900_000_000), until: at(2) - Nanos(1) };
    assert_eq!(shape(&load(&Question::new(within), &made.store()).0), [(1, 2, 1.0, 1.0)]);
}

/// An hour, then two minutes, then a minute that still has its seconds.
fn aging() -> Made {
    let mut made = Made::default();
    made.add(Kind::Hours, &names(), busy(0, 3600));
    for minute in [3600, 3660, 3720] {
        made.add(Kind::Minutes, &names(), busy(minute, minute + 60));
    }
    (3720..3780).for_each(|second| _ = made.add(Kind::Seconds, &names(), busy(second, second + 1)));
    made
}

#[test]
fn a_step_or_a_window_is_widened_only_where_nothing_finer_is_left_and_says_so() {
    let store = aging().store();
    let (rows, coverage) = load(&between(3725, 3745, Some(10)), &store);
    assert_eq!(shape(&rows), [(3720, 3730, 5.0, 1.0), (3730, 3740, 10.0, 1.0), (3740, 3750, 5.0, 1.0)]);
    assert!(!coverage.is_widened());

    let (rows, coverage) = load(&between(3670, 3750, Some(10)), &store);
    assert_eq!(shape(&rows), [(3660, 3720, 60.0, 1.0), (3720, 3780, 30.0, 1.0)]);
    assert!(coverage.is_widened() && coverage.step == Some(seconds(60)));

    let (rows, coverage) = load(&between(0, 4000, Some(60)), &store);
    assert_eq!(shape(&rows), [(0, 3600, 3600.0, 1.0), (3600, 7200, 180.0, 1.0)]);
    assert_eq!(coverage.step, Some(seconds(3600)));

    let (rows, coverage) = load(&between(3600, 3780, Some(90)), &store);
    assert_eq!(shape(&rows), [(3600, 3720, 120.0, 1.0), (3720, 3840, 60.0, 1.0)]);
    assert_eq!(coverage.step, Some(seconds(120)));
}

#[test]
fn a_damaged_block_is_counted_and_is_a_gap() {
    let mut made = Made::default();
    made.add(Kind::Seconds, &names(), busy(0, 1)).add(Kind::Seconds, &names(), busy(1, 2));
    *made.0.last_mut().unwrap() ^= 1;
    let store = made.add(Kind::Seconds, &names(), busy(2, 3)).store();
    for coverage in [load(&ask(&[], &[]), &store).1, queries(&ask(&[], &[]), &store).1] {
        assert_eq!(
            (coverage.damaged_blocks, coverage.gaps, coverage.total),
            (1, vec![window(1, 2)], seconds(2))
        );
    }
}

#[test]
fn quantiles_say_what_they_cover_and_are_left_out_where_they_would_mislead() {
    let mut executions = Distribution::default();
    (0..60).for_each(|_| executions.record(seconds(1)));
    let timed = Interval { query_latencies: vec![QueryLatency { query: 0, executions }], ..busy(0, 60) };
    let mut made = Made::default();
    made.add(Kind::Minutes, &names(), timed).add(Kind::Minutes, &names(), busy(60, 120));
    (0..60).for_each(|second| _ = made.add(Kind::Seconds, &names(), busy(second, second + 1)));
    let only = |question: Question| queries(&question, &made.store()).0.pop().unwrap();

    let row = only(between(10, 20, None));
    assert_eq!((row.query.executions, row.period.unwrap().window), (10, window(10, 20)));
    assert_eq!((row.latency.unwrap().calls(), row.latency_window), (60, Some(window(0, 60))));
    assert_eq!(row.query.text.as_deref(), Some("text of role0"));
    assert!(only(Question { window: window(10, 20), ..ask(&[], &[("user", "role0")]) }).latency.is_some());
    assert!(
        only(Question { window: window(10, 20), ..ask(&[], &[("application", "app0")]) }).latency.is_none()
    );
    assert!(only(between(0, 120, None)).latency.is_none());
}
