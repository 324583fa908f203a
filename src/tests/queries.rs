//! The query table when it is full.

use super::*;
use crate::model::Query;

const ROWS: u64 = 20;

fn host() -> Host {
    Host::new(Config { max_queries: ROWS, ..small() })
}

fn row(host: &Host, queryid: i64) -> Option<Query> {
    host.reader.queries().unwrap().into_iter().find(|query| query.queryid == Some(queryid))
}

#[test]
fn eviction_keeps_every_execution_call_and_nanosecond() {
    let host = host();
    let mut writer = host.open(Level::Stats);
    for queryid in 1..=10 * ROWS {
        execute(&mut writer, queryid, &[READ, WRITE, READ]);
        let queries = host.reader.queries().unwrap();
        assert!(queries.iter().filter(|query| !query.other).count() as u64 <= ROWS);
        assert_eq!(queries.iter().map(|query| query.executions).sum::<u64>(), queryid);
        for waits in host.waits(&writer) {
            let shares = queries.iter().flat_map(|query| &query.waits).filter(|it| it.event == waits.event);
            let sum = shares.fold((0, Nanos(0)), |sum, share| (sum.0 + share.calls, sum.1 + share.total));
            assert_eq!(sum, (waits.stats.calls(), waits.stats.total));
        }
    }
    let other = host.reader.queries().unwrap().pop().unwrap();
    assert_eq!((other.other, other.executions), (true, host.counter(Counter::QueriesFolded)));
}

#[test]
fn a_heavy_query_that_comes_late_gets_a_row_and_keeps_it() {
    let host = host();
    let (mut light, mut heavy) = (host.open(Level::Stats), host.open(Level::Stats));
    let mut ids = 1000..;
    let mut churn = || ids.by_ref().take(3 * ROWS as usize).for_each(|id| execute(&mut light, id, &[READ]));
    churn();
    start(&mut heavy, 7);
    // It weighs nothing until it ends.
    churn();
    wait_at_least(&mut heavy, LOCK, Nanos::from_millis(50));
    heavy.end_execution(Outcome::Ok);
    churn();
    let row = row(&host, 7).unwrap();
    assert_eq!((row.executions, row.text.as_deref()), (1, Some("query 7")));
    assert!(row.waits[0].total >= Nanos::from_millis(49));
}

#[test]
fn a_frequent_query_outlives_rare_ones() {
    let host = host();
    let mut writer = host.open(Level::Stats);
    for rare in 1000..1000 + 10 * ROWS {
        (0..20).for_each(|_| execute(&mut writer, 7, &[]));
        execute(&mut writer, rare, &[]);
    }
    assert_eq!(row(&host, 7).unwrap().executions, 200 * ROWS);
}

#[test]
fn when_every_row_is_in_use_an_execution_goes_to_the_other_row() {
    let host = Host::new(Config { max_queries: 1, ..small() });
    let (mut holder, mut latecomer) = (host.open(Level::Stats), host.open(Level::Stats));
    start(&mut holder, 1);
    execute(&mut latecomer, 2, &[READ]);
    holder.end_execution(Outcome::Ok);
    let queries = host.reader.queries().unwrap();
    let rows = queries.iter().map(|query| (query.queryid, query.other, query.executions));
    assert_eq!(Vec::from_iter(rows), [(Some(1), false, 1), (None, true, 1)]);
}

#[test]
fn a_dead_sessions_pin_holds_no_row() {
    let host = Host::new(Config { max_queries: 1, ..small() });
    host.die(Level::Stats, |writer| start(writer, 1));
    execute(&mut host.open(Level::Stats), 2, &[READ]);
    assert_eq!(row(&host, 2).unwrap().executions, 1);
}
