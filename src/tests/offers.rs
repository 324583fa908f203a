//! Tracing another session for a time.

use std::cell::Cell;

use super::*;
use crate::Error;
use crate::model::{Execution, Executions, TraceKind};

const HOUR: Nanos = Nanos::from_millis(3_600_000);

impl Host {
    fn start_trace(&self, writer: &Writer, duration: Nanos) {
        self.lock().start_trace(writer.claim().id, duration).unwrap();
    }

    fn stop_trace(&self, writer: &Writer) -> bool {
        self.lock().stop_trace(writer.claim().id).unwrap()
    }

    fn level(&self, writer: &Writer) -> Level {
        self.reader.session(writer.claim().id).unwrap().capture
    }

    fn traced(&self, writer: &Writer) -> Vec<WaitEvent> {
        self.trace(writer.claim().id).iter().flat_map(|entry| &entry.event).map(event_of).collect()
    }

    fn executions(&self, writer: &Writer) -> Vec<Execution> {
        let mut executions = Executions::default();
        self.trace(writer.claim().id).iter().filter_map(|entry| executions.feed(entry)).collect()
    }
}

fn waits_and_lost(executions: &[Execution]) -> Vec<(Outcome, u64, u64)> {
    executions.iter().map(|it| (it.outcome, it.waits, it.lost_waits)).collect()
}

#[test]
fn an_execution_that_is_traced_in_its_middle_is_listed_whole_with_the_rest_as_lost() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    start(&mut writer, 7);
    (0..5).for_each(|_| wait(&mut writer, READ));
    writer.begin(WRITE);
    host.start_trace(&writer, HOUR);
    assert_eq!((host.level(&writer), host.traced(&writer)), (Level::Trace, vec![WRITE]));
    writer.end();
    (0..2).for_each(|_| wait(&mut writer, WRITE));
    assert_eq!((host.stop_trace(&writer), host.stop_trace(&writer)), (true, false));
    (0..4).for_each(|_| wait(&mut writer, READ));
    assert_eq!(waits_and_lost(&host.executions(&writer)), [(Outcome::Running, 12, 9)]);

    writer.end_execution(Outcome::Ok);
    execute(&mut writer, 8, &[READ]);
    assert_eq!((host.level(&writer), host.traced(&writer)), (Level::Stats, vec![WRITE; 3]));
    assert_eq!(waits_and_lost(&host.executions(&writer)), [(Outcome::Ok, 12, 9)]);
    assert!(host.trace(writer.claim().id).iter().all(|entry| entry.queryid == Some(7)));
    assert_eq!(calls(&host.waits(&writer)), [(READ, 10), (WRITE, 3)].into());
}

#[test]
fn waits_between_two_traces_of_one_execution_are_lost_though_its_start_is_in_the_ring() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    host.start_trace(&writer, HOUR);
    start(&mut writer, 7);
    writer.begin_nested(9);
    host.stop_trace(&writer);
    (0..4).for_each(|_| wait(&mut writer, READ));
    writer.end_nested(9);
    assert_eq!(waits_and_lost(&host.executions(&writer)), [(Outcome::Running, 4, 4)]);
    writer.begin(WRITE);
    host.start_trace(&writer, HOUR);
    writer.end();
    writer.end_execution(Outcome::Ok);

    assert_eq!(waits_and_lost(&host.executions(&writer)), [(Outcome::Ok, 5, 4)]);
    let trace = Vec::from_iter(host.trace(writer.claim().id).iter().map(|entry| (entry.kind, entry.depth)));
    use TraceKind::*;
    assert_eq!(trace, [(ExecutionStart, 0), (NestedStart, 1), (NestedEnd, 1), (Wait, 0), (ExecutionEnd, 0)]);
}

#[test]
fn a_wait_that_outlasts_the_time_is_traced_with_its_subject_and_no_reset_brings_tracing_back() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    start(&mut writer, 7);
    writer.begin(LOCK);
    host.start_trace(&writer, Nanos(1));
    writer.end();
    wait(&mut writer, READ);
    host.lock().reset_all();
    wait(&mut writer, READ);
    writer.end_execution(Outcome::Ok);
    assert_eq!((host.level(&writer), host.traced(&writer)), (Level::Stats, vec![LOCK]));
    assert!(host.trace(writer.claim().id)[0].detail.is_some());
}

#[test]
fn a_second_start_extends_the_time_and_never_shortens_it() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    for duration in [Nanos(1), HOUR, Nanos(1)] {
        host.start_trace(&writer, duration);
    }
    execute(&mut writer, 7, &[READ, READ]);
    assert_eq!((host.level(&writer), host.traced(&writer)), (Level::Trace, vec![READ; 2]));
}

#[test]
fn the_host_hears_the_level_in_force_while_the_session_changes_its_own() {
    thread_local!(static HEARD: Cell<u32> = const { Cell::new(9) });
    unsafe extern "C" fn hear(level: u32, _: *mut c_void) {
        HEARD.set(level);
    }
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    // SAFETY: the callback ignores its argument.
    unsafe { writer.set_level_callback(Some(hear), std::ptr::null_mut()) };
    let mut traced = 0;
    let mut expect = |writer: &mut Writer, own, in_force: Level| {
        writer.set_level(own).unwrap();
        execute(writer, 7, &[READ]);
        traced += usize::from(in_force == Level::Trace);
        assert_eq!((host.level(writer), HEARD.get()), (in_force, in_force as u32));
        assert_eq!(host.traced(writer).len(), traced);
    };
    use Level::*;
    host.start_trace(&writer, HOUR);
    for (own, in_force) in [(Stats, Trace), (Off, Off), (Stats, Trace), (Trace, Trace)] {
        expect(&mut writer, own, in_force);
    }
    host.stop_trace(&writer);
    expect(&mut writer, Trace, Trace);
    expect(&mut writer, Stats, Stats);
    host.start_trace(&writer, HOUR);
    expect(&mut writer, Stats, Trace);
    host.stop_trace(&writer);
    expect(&mut writer, Stats, Stats);
}

#[test]
fn a_session_that_is_off_or_gone_and_a_bad_duration_are_refused_and_take_no_ring() {
    let host = Host::new(small());
    let (off, writer) = (host.open(Level::Off), host.open(Level::Stats));
    let dead = host.die(Level::Stats, |_| ());
    let start = |id, duration| host.lock().start_trace(id, duration).unwrap_err();
    assert!(start(off.claim().id, HOUR).to_string().contains("capture is off"));
    assert!(matches!(start(dead, HOUR), Error::NoSuchSession(_)));
    for duration in [Nanos(0), Nanos(24 * HOUR.0 + 1), Nanos(u64::MAX)] {
        assert!(start(writer.claim().id, duration).to_string().contains("duration"));
    }
    assert!(host.segment.sessions().all(|claim| claim.slot.ring().is_none()));
}

#[test]
fn a_successor_does_not_inherit_the_time() {
    let host = Host::new(small());
    let mut first = host.open(Level::Stats);
    host.start_trace(&first, HOUR);
    execute(&mut first, 7, &[READ]);
    let (id, index) = (first.claim().id, first.claim().index);
    drop(first);
    assert_eq!((host.trace(id).len(), host.lock().sweep()), (3, 1));
    let second = host.open(Level::Stats);
    assert_eq!((second.claim().index, host.level(&second)), (index, Level::Stats));
}

fn with_one_ring() -> Host {
    let config = Config { max_bytes: Some(4 << 20), ring_bytes: 1 << 20, max_processes: Some(64), ..small() };
    let host = Host::new(config);
    assert_eq!((host.segment.pool.blocks, host.segment.pool.rings_per_block), (1, 1));
    host
}

#[test]
fn at_the_limit_a_ring_stays_for_its_time_and_then_gives_way_though_its_session_sleeps_on() {
    let host = with_one_ring();
    let (mut first, mut second) = (host.open(Level::Stats), host.open(Level::Stats));
    let is_refused =
        |writer: &Writer| matches!(host.lock().start_trace(writer.claim().id, HOUR), Err(Error::Full));
    host.start_trace(&first, HOUR);
    assert!(is_refused(&second));
    start(&mut first, 7);
    first.begin(READ);
    // It is in mid-wait, and will write that without a look at anything.
    host.stop_trace(&first);
    assert!(is_refused(&second));
    first.end();
    first.end_execution(Outcome::Ok);

    host.start_trace(&first, HOUR);
    first.begin(CLIENT);
    assert!(is_refused(&second));
    host.stop_trace(&first);
    host.start_trace(&second, HOUR);
    execute(&mut second, 8, &[WRITE]);
    first.end();
    execute(&mut first, 7, &[READ; 9]);
    assert_eq!(host.traced(&second), [WRITE]);
    assert!(matches!(host.reader.trace(first.claim().id), Err(Error::NoRing(_))));
}

#[test]
fn an_execution_whose_ring_went_to_statistics_does_not_write_its_end_there() {
    let host = with_one_ring();
    let mut first = host.open(Level::Stats);
    start(&mut first, 7);
    host.start_trace(&first, Nanos(1));
    wait(&mut first, READ);
    let written = first.claim().body.head.get();
    let others = Vec::from_iter(std::iter::from_fn(|| open(&host.segment, Level::Stats).ok()));
    assert!(others.len() > 8 && first.claim().slot.ring().is_none());
    first.end_execution(Outcome::Ok);
    assert_eq!(first.claim().body.head.get(), written);
}
