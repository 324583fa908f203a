//! Decoding a ring: what a lap takes away, and what can still be told.

use super::*;
use crate::model::TraceKind::*;
use crate::model::{Execution, Executions, TraceKind};
use crate::{Error, Trace};

fn lap(writer: &mut Writer) {
    (0..2 * PLACES).for_each(|_| wait(writer, READ));
}

fn kinds(trace: &[TraceEntry]) -> Vec<TraceKind> {
    trace.iter().map(|entry| entry.kind).collect()
}

fn executions(trace: &[TraceEntry]) -> Vec<Execution> {
    let mut executions = Executions::default();
    trace.iter().filter_map(|entry| executions.feed(entry)).collect()
}

/// The query, nested query and depth of each stretch of waits.
fn places(trace: &[TraceEntry]) -> Vec<(Option<i64>, Option<i64>, u32)> {
    let waits = trace.iter().filter(|entry| matches!(entry.kind, Wait | UnfinishedWait));
    let mut places: Vec<_> = waits.map(|entry| (entry.queryid, entry.nested_queryid, entry.depth)).collect();
    places.dedup();
    places
}

#[test]
fn an_execution_that_laps_the_ring_keeps_its_query_and_says_what_is_lost() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    start(&mut writer, u64::MAX - 6);
    lap(&mut writer);
    writer.end_execution(Outcome::Ok);
    let waited = host.waits(&writer)[0].stats.total;
    execute(&mut writer, 8, &[WRITE]);

    let trace = host.trace(writer.claim().id);
    assert_eq!(places(&trace), [(Some(-7), None, 0), (Some(8), None, 0)]);
    let kept = trace.iter().filter(|entry| entry.execution_id == Some(1)).filter_map(|entry| entry.duration);
    let [lapped, whole] = &executions(&trace)[..] else { panic!("{trace:?}") };
    assert_eq!((lapped.queryid, lapped.waits, lapped.waited), (Some(-7), 2 * PLACES, waited));
    assert_eq!((lapped.lost_waits, lapped.lost), (PLACES + 6, waited - kept.sum()));
    assert_eq!((whole.id, whole.waits, whole.lost_waits), (2, 1, 0));
}

#[test]
fn nesting_whose_start_is_overwritten_is_told_from_its_ends() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    start(&mut writer, 1);
    writer.begin_nested(2);
    writer.begin_nested(3);
    lap(&mut writer);
    for nested in [3, 2] {
        writer.begin_nested(9);
        wait(&mut writer, READ);
        writer.end_nested(9);
        writer.end_nested(nested);
        wait(&mut writer, READ);
    }
    writer.end_execution(Outcome::Ok);
    let expected = [(Some(3), 2), (Some(9), 3), (Some(2), 1), (Some(9), 2), (None, 0)];
    assert_eq!(
        places(&host.trace(writer.claim().id)),
        expected.map(|(nested, depth)| (Some(1), nested, depth))
    );
}

#[test]
fn a_death_after_a_lap_shows_the_query_the_nesting_and_the_wait() {
    let host = Host::new(small());
    let id = host.die(Level::Trace, |writer| {
        start(writer, 1);
        writer.begin_nested(2);
        lap(writer);
        writer.begin(LOCK);
    });
    let trace = host.trace(id);
    assert_eq!(places(&trace), [(Some(1), Some(2), 1)]);
    let [.., wait, _] = &trace[..] else { panic!("{trace:?}") };
    assert_eq!((wait.kind, wait.detail.as_deref()), (UnfinishedWait, Some("subject 1 (5, 6, 7, 8)")));
    let [died] = &executions(&trace)[..] else { panic!("{trace:?}") };
    assert_eq!((died.outcome, died.waits, died.lost_waits), (Outcome::Died, 2 * PLACES + 1, PLACES + 1));
}

#[test]
fn a_wait_whose_subject_is_overwritten_has_no_detail() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    start(&mut writer, 1);
    (0..PLACES).for_each(|_| wait(&mut writer, LOCK));
    writer.mark(Commit);
    let trace = host.trace(writer.claim().id);
    assert_eq!((trace[0].kind, trace[1].kind, &trace[1].detail), (Lost, Wait, &None));
    assert_eq!(trace.iter().filter(|entry| entry.detail.is_some()).count() as u64, PLACES / 2 - 1);
}

#[test]
fn a_wait_before_the_query_is_known_gets_it_afterwards() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    wait(&mut writer, LOCK);
    execute(&mut writer, 5, &[]);
    wait(&mut writer, CLIENT);
    execute(&mut writer, 6, &[]);
    assert_eq!(places(&host.trace(writer.claim().id)), [(Some(5), None, 0), (None, None, 0)]);
}

#[test]
fn execution_ids_run_on_past_32_bits() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    writer.skip_executions((1 << 32) - 3);
    (1..=4).for_each(|queryid| execute(&mut writer, queryid, &[READ]));
    let trace = host.trace(writer.claim().id);
    let waits = trace.iter().filter(|entry| entry.kind == Wait);
    // An id whose low half is 0 would read as none, so it is never used.
    let expected = [((1 << 32) - 2, 1), ((1 << 32) - 1, 2), ((1 << 32) + 1, 3), ((1 << 32) + 2, 4)];
    assert_eq!(
        Vec::from_iter(waits.map(|wait| (wait.execution_id.unwrap(), wait.queryid.unwrap()))),
        expected
    );
    assert_eq!(Vec::from_iter(executions(&trace).iter().map(|it| (it.id, it.queryid.unwrap()))), expected);
}

fn news(trace: &mut Trace) -> Vec<TraceEntry> {
    trace.map(Result::unwrap).collect()
}

#[test]
fn following_gives_each_entry_once_as_soon_as_it_is_finished() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    let mut trace = host.reader.follow(writer.claim().id).unwrap();
    writer.begin(LOCK);
    assert_eq!(kinds(&news(&mut trace)), [ExecutionStart]);
    writer.end();
    let lock = news(&mut trace);
    assert_eq!((kinds(&lock), lock[0].detail.is_some(), lock[0].queryid), (vec![Wait], true, None));
    start(&mut writer, 4);
    assert_eq!(news(&mut trace), []);
    wait(&mut writer, READ);
    assert_eq!(places(&news(&mut trace)), [(Some(4), None, 0)]);

    lap(&mut writer);
    let lapped = news(&mut trace);
    assert_eq!(lapped[0].lost_records + lapped[1..].len() as u64, 2 * PLACES);
    assert_eq!((places(&lapped), trace.is_finished()), (vec![(Some(4), None, 0)], false));
    drop(writer);
    assert_eq!((kinds(&news(&mut trace)), trace.is_finished()), (vec![ExecutionEnd], true));
}

#[test]
fn following_ends_with_an_error_when_the_session_is_swept() {
    let host = Host::new(small());
    let writer = host.open(Level::Trace);
    let mut trace = host.reader.follow(writer.claim().id).unwrap();
    drop(writer);
    host.lock().sweep();
    execute(&mut host.open(Level::Trace), 1, &[READ]);
    assert!(matches!(trace.next(), Some(Err(Error::NoSuchSession(_)))));
    assert!(trace.next().is_none() && trace.is_finished());
}

fn begin_with_text(writer: &mut Writer, queryid: u64) {
    if writer.lacks_nested_text(queryid) {
        writer.add_nested_text(queryid, format!("SELECT 'secret' FROM table_{queryid}").as_bytes()).unwrap();
    }
    writer.begin_nested(queryid);
}

#[test]
fn every_nested_marker_has_its_own_text_wherever_the_ring_was_lapped() {
    for (waits, distinct) in (0..40).map(|waits| (waits, 2)).chain([(0, 3000)]) {
        let host = Host::new(small());
        let mut writer = host.open(Level::Trace);
        start(&mut writer, 1);
        begin_with_text(&mut writer, 2);
        for inner in (0..(2 * PLACES).max(distinct)).map(|round| 3 + round % distinct) {
            begin_with_text(&mut writer, inner);
            writer.end_nested(inner);
        }
        (0..waits % 8).for_each(|_| wait(&mut writer, READ));
        writer.end_nested(2);
        (0..waits / 8).for_each(|_| wait(&mut writer, READ));

        let trace = host.trace(writer.claim().id);
        let markers = Vec::from_iter(trace.iter().filter(|it| matches!(it.kind, NestedStart | NestedEnd)));
        assert_eq!((trace[0].kind, markers.last().unwrap().nested_queryid), (Lost, Some(2)));
        // The oldest statement's text may be gone for good, if it never runs again.
        for marker in markers.iter().skip_while(|marker| distinct > 2 && marker.detail.is_none()) {
            let expected = format!("SELECT ? FROM table_{}", marker.nested_queryid.unwrap());
            assert_eq!(marker.detail.as_deref(), Some(&*expected), "{waits}");
        }
        assert!(markers.last().unwrap().detail.is_some());
    }
}
