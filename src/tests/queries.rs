//! The query table when it is full.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;
use crate::format::key::EventKey;
use crate::format::tables::{OPEN_QUERY_EVENTS, QueryBucket};
use crate::model::{LaterCounter, Query};
use crate::postgres::SEGMENT_LOCK;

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
fn a_storm_of_new_queries_does_not_keep_a_reader_from_finishing() {
    let host = Host::new(Config { max_queries: 10 * ROWS, ..small() });
    let ended = AtomicU64::new(0);
    std::thread::scope(|scope| {
        let storm = scope.spawn(|| {
            let mut writer = host.open(Level::Stats);
            for queryid in 1..=1000 * ROWS {
                execute(&mut writer, queryid, &[]);
                ended.store(queryid, SeqCst);
            }
        });
        let mut latest = 0;
        while !storm.is_finished() {
            let read = host.segment.read_queries().unwrap().iter().map(|it| it.executions).sum();
            assert!((latest..=ended.load(SeqCst) + 1).contains(&read), "{read} after {latest}");
            latest = read;
        }
    });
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

fn light_events(class: u32, count: usize) -> Vec<WaitEvent> {
    (0..count as u32).map(|number| WaitEvent(class << 24 | number)).collect()
}

fn calls_of(query: &Query, event: &EventName) -> u64 {
    query.waits.iter().find(|wait| wait.event == *event).map_or(0, |wait| wait.calls)
}

fn name_of(event: WaitEvent) -> EventName {
    EventName { class: format!("{:#04x}", event.class()).into(), name: format!("{:#010x}", event.0).into() }
}

#[test]
fn heavy_events_keep_their_names_in_a_full_row() {
    let host = host();
    let mut writer = host.open(Level::Stats);
    execute(&mut writer, 1, &[]);
    let shared = host.segment.find_query(&QueryKey { queryid: 1, ..QueryKey::default() }, 0).unwrap();
    let add = |event, micros: u64| shared.add_waits(EventKey::new(event, false, 0), 1, Nanos(micros * 1000));
    let named =
        |class, count, micros| light_events(class, count).into_iter().filter(|&it| add(it, micros)).count();
    assert_eq!(named(1, 100, 1), OPEN_QUERY_EVENTS);
    // Short and many: it is named once the overflow has come to 10 ms.
    assert_eq!((0..1000).filter(|_| !add(READ, 100)).count(), 99);
    // Middling events leave the dearer places free.
    assert_eq!((named(2, 20, 2_000), named(4, 20, 20_000)), (1, 1));
    assert!(add(LOCK, 900_000) && add(LOCK, 1));
    let row = row(&host, 1).unwrap();
    assert_eq!((calls_of(&row, &name_of(LOCK)), calls_of(&row, &name_of(READ))), (2, 901));
    assert_eq!(row.waits.iter().map(|wait| wait.calls).sum::<u64>(), 1142);
}

#[test]
fn the_other_row_counts_what_it_cannot_name_and_never_takes_a_name_back() {
    let host = Host::new(Config { max_queries: 1, ..small() });
    let other = || host.reader.queries().unwrap().pop().unwrap();
    for class in [1, 2] {
        execute(&mut host.open(Level::Stats), class.into(), &light_events(class, 30));
    }
    let mut holder = host.open(Level::Stats);
    start(&mut holder, 3);
    wait_at_least(&mut holder, LOCK, Nanos::from_millis(110));
    holder.end_execution(Outcome::Ok);
    start(&mut holder, 4);
    let before = other();
    assert_eq!(calls_of(&before, &name_of(LOCK)), 1);
    // The only row is in use, so this goes straight there.
    execute(&mut host.open(Level::Stats), 5, &light_events(4, 50));
    let (after, overflow) = (other(), EventName::overflow());
    assert!(before.waits.iter().all(|wait| calls_of(&after, &wait.event) >= wait.calls));
    assert_eq!(after.waits.iter().map(|wait| wait.calls).sum::<u64>(), 111);
    assert!(calls_of(&after, &overflow) > calls_of(&before, &overflow));
    assert_eq!(host.reader.full_info().unwrap().overflow_query_waits, calls_of(&after, &overflow));
}

#[test]
fn an_eviction_that_loses_no_name_dates_no_warning() {
    let (host, _writer) = crowded(Level::Stats);
    assert_ne!(host.counter(Counter::QueriesFolded), 0);
    assert_eq!(host.segment.later_counter(LaterCounter::OverflowQueryWaits).span(), None);
}

/// A session on a table that has begun to evict.
fn crowded(level: Level) -> (Host, Box<Writer>) {
    let host = host();
    let mut writer = host.open(level);
    (1000..1000 + 2 * ROWS).for_each(|queryid| execute(&mut writer, queryid, &[]));
    (host, writer)
}

fn lock_sleeps(host: &Host) -> u64 {
    host.reader.full_info().unwrap().lock_sleeps
}

/// Runs `work` while another thread holds the lock, which it does until somebody has slept for it.
fn sleeping_once(host: &Host, work: impl FnOnce()) {
    let (held, segment) = (std::sync::Barrier::new(2), &host.segment);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _locked = segment.lock(PATIENCE).unwrap();
            held.wait();
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(30);
            while segment.later_counter(LaterCounter::LockSleeps).get() == 0 {
                assert!(std::time::Instant::now() < deadline, "nobody slept");
                std::thread::yield_now();
            }
        });
        held.wait();
        work();
    });
}

#[test]
fn in_a_crowded_table_a_statement_goes_ahead_of_its_row() {
    let (host, mut writer) = crowded(Level::Stats);
    let locked = host.lock();
    execute(&mut writer, 1, &[READ]);
    start(&mut writer, 2);
    drop(locked);
    writer.end_execution(Outcome::Ok);
    assert_eq!((lock_sleeps(&host), row(&host, 1)), (0, None));
    assert_eq!(row(&host, 2).map(|row| (row.executions, row.text)), Some((1, Some("query 2".into()))));
    let executions = host.reader.queries().unwrap().into_iter().map(|query| query.executions);
    assert_eq!(executions.sum::<u64>(), 2 * ROWS + 2);
}

#[test]
fn a_long_execution_sleeps_for_its_row_and_that_is_one_of_its_waits() {
    let (host, mut writer) = crowded(Level::Trace);
    sleeping_once(&host, || {
        start(&mut writer, 1);
        wait_at_least(&mut writer, READ, Nanos::from_millis(110));
        assert_eq!(lock_sleeps(&host), 0);
        writer.end_execution(Outcome::Ok);
    });
    let row = row(&host, 1).unwrap();
    assert_eq!((row.text.as_deref(), calls_of(&row, &name_of(SEGMENT_LOCK))), (Some("query 1"), 1));
    assert_eq!(calls(&host.waits(&writer)), [(SEGMENT_LOCK, 1), (READ, 1)].into());
}

#[test]
fn while_nothing_is_evicted_every_execution_gets_its_row() {
    let (host, mut writer) = crowded(Level::Stats);
    host.lock().reset_all();
    execute(&mut writer, 1, &[]);
    sleeping_once(&host, || execute(&mut writer, 2, &[]));
    assert_eq!(calls_of(&row(&host, 2).unwrap(), &name_of(SEGMENT_LOCK)), 1);
}

#[test]
fn the_index_holds_exactly_the_rows_that_eviction_leaves() {
    let (host, mut writer) = crowded(Level::Stats);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        execute(&mut writer, rng.u64(1..), &[]);
        let ids =
            Vec::from_iter(host.reader.queries().unwrap().into_iter().filter_map(|query| query.queryid));
        let key = |id| QueryKey { queryid: id as u64, ..QueryKey::default() };
        assert!(ids.iter().all(|&id| host.segment.find_query(&key(id), 0).is_some()));
        let buckets = (0..).map_while(|at| host.segment.store.row::<QueryBucket>(at));
        assert_eq!(buckets.filter(|bucket| bucket.0.get() != 0).count(), ids.len());
    }
}
