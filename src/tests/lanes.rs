//! Which queries get a lane, and that the totals cannot tell.

use super::*;
use crate::format::lane::{LANES, LONG};
use crate::histogram::Distribution;
use crate::model::{Query, QueryDetails, TraceKind};
use crate::writer::execution::lanes::{PRICE, ROUND};

/// Ample for a lane, even if some executions lose the processor and so do not count.
const HOT: u64 = 3 * PRICE as u64;

fn details(host: &Host, queryid: u64) -> Option<QueryDetails> {
    host.reader.query_details().unwrap().into_iter().find(|it| it.query.queryid == Some(queryid as i64))
}

fn executions(host: &Host) -> u64 {
    host.reader.queries().unwrap().iter().map(|query| query.executions).sum()
}

fn repeat(writer: &mut Writer, queryid: u64, times: u64) {
    (0..times).for_each(|_| execute(writer, queryid, &[READ]));
}

fn lanes_taken(writer: &Writer) -> u64 {
    writer.claim().body.lanes_taken.get()
}

fn lock_turns(host: &Host) -> u64 {
    host.segment.header().guarded.0.turn.get()
}

#[test]
fn a_hot_query_writes_nothing_outside_its_sessions_own_memory() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    repeat(&mut writer, 7, 20 * HOT);
    let shared = |writer: &Writer| {
        let mut bytes = std::fs::read(&host.segment.path).unwrap();
        let own = (&raw const *writer.claim().body).addr() - (&raw const *host.segment.header()).addr();
        bytes.drain(own..own + crate::format::tables::Table::Bodies.stride() as usize);
        bytes
    };
    // Now and then one passes its weight on, or loses the processor for long enough to go to the row.
    let is_private = (0..10).any(|_| {
        let before = shared(&writer);
        start(&mut writer, 7);
        let is_pinned = writer.claim().slot.pinned_query.get() != 0;
        writer.end_execution(Outcome::Ok);
        repeat(&mut writer, 7, 20);
        !is_pinned && before == shared(&writer)
    });
    assert!(is_private);
}

#[test]
fn five_hundred_queries_in_rotation_never_take_the_lock() {
    let host = Host::new(small());
    let (mut writer, mut random) = (host.open(Level::Stats), fastrand::Rng::with_seed(1));
    let ids: Vec<_> = (0..500).map(|_| random.u64(1..)).collect();
    ids.iter().for_each(|&id| execute(&mut writer, id, &[]));
    let turns = lock_turns(&host);
    (0..100).for_each(|_| ids.iter().for_each(|&id| execute(&mut writer, id, &[])));
    assert_eq!((lock_turns(&host), executions(&host)), (turns, 101 * 500));
}

#[test]
fn hot_queries_that_outnumber_the_lanes_do_not_displace_each_other() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    (0..2 * ROUND).for_each(|_| (1..=LANES as u64 + 4).for_each(|id| execute(&mut writer, id, &[])));
    assert_eq!(lanes_taken(&writer), LANES as u64);
}

#[test]
fn a_lane_that_rests_goes_to_another_query_and_the_totals_do_not_notice() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    (1..=LANES as u64).for_each(|id| repeat(&mut writer, id, HOT));
    let before = host.reader.query_details().unwrap();
    repeat(&mut writer, 100, 3 * u64::from(ROUND));
    assert_eq!(lanes_taken(&writer), LANES as u64 + 1);
    let after = host.reader.query_details().unwrap();
    assert_eq!((&after[..LANES], after[LANES].query.executions), (&before[..], 3 * u64::from(ROUND)));
    drop(writer);
    assert_eq!(host.reader.query_details().unwrap(), after);
}

#[test]
fn a_query_has_the_latency_of_each_execution_and_counts_its_errors() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    let (mut truth, mut trace) = (Distribution::default(), host.reader.follow(writer.claim().id).unwrap());
    for number in 0..HOT {
        start(&mut writer, 7);
        if number == HOT - 3 {
            wait_at_least(&mut writer, WRITE, LONG);
        }
        writer.end_execution([Outcome::Ok, Outcome::Error, Outcome::Prepared][number as usize % 3]);
        for end in trace.by_ref().map(Result::unwrap).filter(|it| it.kind == TraceKind::ExecutionEnd) {
            if number % 3 != 2 {
                truth.record(end.execution.unwrap().elapsed);
            }
        }
    }
    let QueryDetails { query, latency, errors, .. } = details(&host, 7).unwrap();
    assert_eq!((lanes_taken(&writer), query.executions, errors), (1, 2 * HOT / 3, Some(HOT / 3)));
    assert!(truth.max >= LONG);
    assert_eq!(latency, Some(truth));
}

#[test]
fn a_lane_whose_row_is_evicted_counts_as_other_and_its_query_starts_again() {
    let host = Host::new(Config { max_queries: 1, ..small() });
    let (mut hot, mut evictor) = (host.open(Level::Stats), host.open(Level::Stats));
    repeat(&mut hot, 7, HOT);
    execute(&mut evictor, 8, &[]);
    let rows = || {
        let row = |query: Query| (query.queryid, query.executions);
        Vec::from_iter(host.reader.queries().unwrap().into_iter().map(row))
    };
    assert_eq!(rows(), [(Some(8), 1), (None, HOT)]);
    repeat(&mut hot, 7, HOT);
    assert_eq!(rows(), [(Some(7), HOT), (None, HOT + 1)]);
    drop(hot);
    assert_eq!(rows(), [(Some(7), HOT), (None, HOT + 1)]);
}

#[test]
fn a_reset_empties_the_lanes_and_keeps_the_execution_in_progress() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    repeat(&mut writer, 7, HOT);
    start(&mut writer, 7);
    host.lock().reset_all();
    assert_eq!(executions(&host), 0);
    writer.end_execution(Outcome::Ok);
    repeat(&mut writer, 7, HOT);
    drop(writer);
    let query = details(&host, 7).unwrap().query;
    assert_eq!(
        (executions(&host), query.executions, query.text.as_deref()),
        (HOT + 1, HOT + 1, Some("query 7"))
    );
}

#[test]
fn a_dead_sessions_lanes_count_before_and_after_its_fold() {
    let host = Host::new(small());
    host.die(Level::Stats, |writer| repeat(writer, 7, HOT));
    let before = details(&host, 7).unwrap();
    host.lock().sweep();
    assert_eq!((before.query.executions, before.query.waits[0].calls), (HOT, HOT));
    assert_eq!(details(&host, 7), Some(before));
}

#[test]
fn a_lane_loses_no_wait_of_a_query_that_has_more_events_than_it() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    let events: Vec<_> = (0..20).map(|number| WaitEvent(READ.0 + number)).collect();
    (0..HOT).for_each(|_| execute(&mut writer, 7, &events));
    let waits = details(&host, 7).unwrap().query.waits;
    let by_session = host.waits(&writer).into_iter().map(|it| (it.event, it.stats.calls(), it.stats.total));
    assert_eq!(
        Vec::from_iter(waits.into_iter().map(|it| (it.event, it.calls, it.total))),
        Vec::from_iter(by_session)
    );
}
