//! The three parts of a change.

use super::*;

/// The parts of each change in thousandths of a session, by query id and event. The second window is twice as long,
/// with twice the cells.
fn parts(
    before: Vec<Cell>,
    after: Vec<Cell>,
    filter: &[(&str, &str)],
) -> Vec<(Option<i64>, String, [i64; 3])> {
    let mut made = Made::default();
    for (second, cells) in [(0, before), (1, after.clone()), (2, after)] {
        made.add(Kind::Seconds, &names(), interval(second, second + 1, cells));
    }
    let question = Question { window: window(1, 3), ..ask(&[], filter) };
    let changes = question.compare(&made.store(), window(0, 1)).unwrap().changes;
    let of = |it: LoadChange| {
        let parts = [it.more_executions, it.more_waits, it.longer_waits];
        assert!((parts.iter().sum::<f64>() - it.change()).abs() < 1e-9, "{it:?}");
        (
            it.group.queryid,
            it.group.wait_event.unwrap().to_string(),
            parts.map(|it| (it * 1000.0).round() as i64),
        )
    };
    changes.into_iter().map(of).collect()
}

/// A query's executions, and its reads and their milliseconds.
fn run(query: u32, executions: u64, reads: u64, millis: u64) -> Vec<Cell> {
    vec![cell(CPU, query, executions, executions), cell(READ, query, reads, millis)]
}

#[test]
fn each_cause_shows_in_its_own_part() {
    let reads = |before, after| parts(before, after, &[("event", "IO")]).pop().unwrap().2;
    let usual = || run(0, 10, 20, 100);
    assert_eq!(reads(usual(), run(0, 30, 60, 300)), [200, 0, 0]);
    assert_eq!(reads(usual(), run(0, 10, 60, 300)), [0, 200, 0]);
    assert_eq!(reads(usual(), run(0, 10, 20, 300)), [0, 0, 200]);
    assert_eq!(reads(usual(), run(0, 5, 20, 400)), [-50, 50, 300]);
    // New, gone, a new event, an event that has gone, stuck, and outside statements.
    assert_eq!(reads(vec![], usual()), [100, 0, 0]);
    assert_eq!(reads(usual(), vec![]), [-100, 0, 0]);
    assert_eq!(reads(vec![cell(CPU, 0, 5, 5)], usual()), [0, 100, 0]);
    assert_eq!(reads(usual(), vec![cell(CPU, 0, 10, 5)]), [0, -100, 0]);
    assert_eq!(reads(usual(), run(0, 0, 0, 1000)), [0, 0, 900]);
    assert_eq!(reads(run(BACKGROUND, 0, 10, 100), run(BACKGROUND, 0, 20, 400)), [0, 100, 200]);

    let cpu = parts(vec![cell(CPU, 0, 10, 100)], vec![cell(CPU, 0, 20, 600)], &[]);
    assert_eq!(cpu, [(Some(-3), "CPU*".into(), [100, 0, 400])]);
}

#[test]
fn the_parts_always_add_up_to_the_change_in_load() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut some = || -> Vec<_> {
            let mut one =
                || cell(random.u32(..4), random.u32(24..=BACKGROUND), random.u64(..3), 100 * random.u64(..4));
            (0..8).map(|_| one()).collect()
        };
        let (before, after) = (some(), some());
        let millis = |cells: &[Cell]| cells.iter().map(|cell| cell.time.millis()).sum::<f64>() as i64;
        let change = millis(&after) - millis(&before);
        let all = parts(before, after, &[]);
        assert!((all.iter().flat_map(|it| it.2).sum::<i64>() - change).abs() <= all.len() as i64);
    }
}

#[test]
fn nothing_is_compared_with_a_window_that_was_not_watched() {
    let store = Made::default().add(Kind::Seconds, &names(), interval(5, 6, run(0, 1, 1, 1))).store();
    let comparison = Question::new(window(5, 6)).compare(&store, window(4, 5)).unwrap();
    assert_eq!((comparison.changes, comparison.before.period), (vec![], None));
}
