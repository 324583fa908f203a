use super::reading::Charge;
use super::{QueryKey, Reading, finished};
use crate::histogram::Distribution;
use crate::model::{
    Activity, CurrentWait, EventName, EventStats, Execution, Info, Query, QueryWait, Session, Snapshot,
    Totals,
};
use crate::units::{Nanos, SessionId, Timestamp};

fn event(name: &str) -> EventName {
    EventName { class: "Test".into(), name: name.into() }
}

fn waits(name: &str, idle: bool, millis: &[u64]) -> EventStats {
    let mut stats = Distribution::default();
    millis.iter().for_each(|&millis| stats.record(Nanos::from_millis(millis)));
    EventStats { event: event(name), idle, stats }
}

#[test]
fn idle_and_active_waits_are_subtracted_apart() {
    let earlier = [waits("read", false, &[5]), waits("read", true, &[900])];
    let later = [waits("read", false, &[5]), waits("read", true, &[900, 70]), waits("sync", false, &[3])];
    assert_eq!(finished::waits(&later, &earlier), [waits("read", true, &[70]), waits("sync", false, &[3])]);
}

const SESSION: SessionId = SessionId(1);
/// Its role is not its session's.
const QUERY: QueryKey =
    QueryKey { queryid: Some(7), dbid: None, userid: Some(20), worker: false, other: false };
const OTHER: QueryKey = QueryKey { queryid: None, userid: None, other: true, ..QUERY };

fn reading(
    second: u64,
    session: Session,
    totals: Vec<Totals>,
    queries: Vec<Query>,
    charge: Charge,
) -> Reading {
    let info =
        Info { running: true, at: Timestamp(0) + Nanos::from_millis(1000 * second), ..Info::default() };
    let sessions = vec![Session { id: SESSION, userid: Some(10), ..session }];
    let mut reading = Reading::new(Snapshot { info, sessions, totals }.into(), queries);
    reading.charges = vec![(SESSION, charge)];
    reading
}

/// The session's first execution has waited for a lock since second 0.
fn stuck(second: u64, key: Option<QueryKey>) -> Reading {
    let age = Nanos::from_millis(1000 * second);
    let wait = CurrentWait { event: event("lock"), activity: Activity::Execution, age, detail: None };
    let execution = Execution { id: 1, elapsed: age, waited: age, ..Execution::default() };
    let session = Session { wait: Some(wait), execution: Some(execution), ..Session::default() };
    reading(second, session, vec![], vec![], Charge { execution: 1, is_running: true, key })
}

/// One execution that only waited.
fn query(key: QueryKey, name: &str, millis: u64) -> Query {
    let QueryKey { queryid, userid, other, .. } = key;
    let waits = vec![QueryWait { event: event(name), calls: 1, total: Nanos::from_millis(millis) }];
    Query { queryid, userid, other, executions: 1, waits, ..Query::default() }
}

/// At second 61, when the wait has ended after 60.25 seconds.
fn done(queries: Vec<Query>, latest_execution: u64, key: QueryKey) -> Reading {
    let totals = Totals { waits: vec![waits("lock", false, &[60_250])], ..Totals::default() };
    let charge = Charge { execution: latest_execution, is_running: false, key: Some(key) };
    reading(61, Session::default(), vec![totals], queries, charge)
}

fn millis_by_query(now: &Reading, earlier: &Reading) -> Vec<(QueryKey, u64)> {
    let queries = now.since(earlier).unwrap().work().unwrap().queries;
    let mut millis: Vec<_> = queries.iter().map(|row| (row.key, row.figures.time.0 / 1_000_000)).collect();
    millis.sort();
    millis
}

#[test]
fn a_stuck_statement_counts_in_each_interval_under_the_row_that_will_get_its_time() {
    assert_eq!(millis_by_query(&stuck(60, Some(QUERY)), &stuck(59, Some(QUERY))), [(QUERY, 1000)]);
    let unknown = QueryKey { userid: Some(10), ..QueryKey::default() };
    assert_eq!(millis_by_query(&stuck(60, None), &stuck(59, None)), [(unknown, 1000)]);
}

#[test]
fn a_stuck_statement_makes_no_spike_when_it_ends_wherever_it_is_charged() {
    let next = QueryKey { queryid: Some(8), userid: Some(10), ..QUERY };
    for known in [Some(QUERY), None] {
        for (latest_execution, latest_key) in [(1, QUERY), (2, next)] {
            for charged in [QUERY, OTHER] {
                let queries = vec![query(charged, "lock", 60_250), query(next, "sync", 90_000)];
                let millis = millis_by_query(&done(queries, latest_execution, latest_key), &stuck(60, known));
                assert_eq!(millis, [(charged, 250), (next, 90_000)], "{known:?} {latest_execution}");
            }
        }
    }
}

#[test]
fn a_session_that_has_not_gone_on_says_which_of_two_like_queries_was_its_own() {
    let neighbour = QueryKey { queryid: Some(8), userid: Some(10), ..QUERY };
    let queries = vec![query(QUERY, "lock", 60_250), query(neighbour, "lock", 70_000)];
    assert_eq!(
        millis_by_query(&done(queries, 1, QUERY), &stuck(60, None)),
        [(QUERY, 250), (neighbour, 70_000)]
    );
}
