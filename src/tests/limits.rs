//! What gives way at the memory limit, and in what order.

use super::*;
use crate::Error;
use crate::model::SessionState;

fn sessions(host: &Host) -> Vec<SessionId> {
    host.reader.snapshot().unwrap().sessions.iter().map(|session| session.id).collect()
}

fn exit(host: &Host) -> SessionId {
    let mut writer = host.open(Level::Trace);
    wait(&mut writer, READ);
    writer.claim().id
}

/// The order in which new sessions displace the orphans that fill a segment.
fn order_of_reuse(host: &Host) -> Vec<SessionId> {
    let (mut orphans, mut order, mut writers) = (sessions(host), Vec::new(), Vec::new());
    let totals = host.totals();
    for _ in 0..orphans.len() {
        writers.push(host.open(Level::Stats));
        let left = sessions(host);
        order.extend(orphans.extract_if(.., |orphan| !left.contains(orphan)));
        assert_eq!(
            (order.len(), host.counter(Counter::OrphansReused)),
            (writers.len(), writers.len() as u64)
        );
    }
    assert_eq!(host.totals(), totals);
    order
}

#[test]
fn clean_exits_give_way_before_deaths_and_idle_deaths_before_busy_ones() {
    let host = Host::new(Config { max_sessions: 6, ..small() });
    let busy = host.die(Level::Trace, |writer| writer.begin(LOCK));
    let idle = host.die(Level::Trace, |writer| writer.begin(CLIENT));
    let exited = exit(&host);
    let running = host.die(Level::Stats, |writer| wait(writer, CLIENT));
    let idle_later = host.die(Level::Stats, |writer| writer.begin(CLIENT));
    let exited_later = exit(&host);
    assert_eq!(order_of_reuse(&host), [exited, exited_later, idle, idle_later, busy, running]);
    assert_eq!(host.counter(Counter::SessionsDied), 4);
}

#[test]
fn an_earlier_crash_gives_way_before_a_later_one() {
    let host = Host::new(Config { max_sessions: 2, ..small() });
    let earlier = host.die(Level::Stats, |writer| writer.begin(LOCK));
    host.segment.begin_epoch();
    let later = host.die(Level::Stats, |writer| writer.begin(CLIENT));
    assert_eq!(order_of_reuse(&host), [earlier, later]);
}

#[test]
fn a_session_without_a_ring_leaves_an_orphan_only_if_it_dies() {
    let host = Host::new(small());
    wait(&mut host.open(Level::Stats), READ);
    let died = host.die(Level::Stats, |writer| wait(writer, READ));
    assert_eq!(sessions(&host), [died]);
    assert_eq!(host.reader.session(died).unwrap().state, SessionState::Died);
    assert_eq!((host.lock().sweep(), sessions(&host)), (1, vec![]));
    assert_eq!(calls(&host.totals()), [(READ, 2)].into());
}

#[test]
fn at_the_limit_orphans_go_first_then_rings_then_sessions() {
    const LIMIT: u64 = 7 << 20;
    let host =
        Host::new(Config { max_bytes: Some(LIMIT), ring_bytes: 1 << 20, max_processes: Some(5), ..small() });
    let steps = || {
        [Counter::OrphansReused, Counter::RingsRefused, Counter::SessionsRefused].map(|it| host.counter(it))
    };
    let mut writers = vec![host.open(Level::Trace), host.open(Level::Trace)];
    wait(&mut writers[0], WRITE);
    let orphan = exit(&host);
    assert_eq!(steps(), [0, 0, 0]);

    writers.push(host.open(Level::Trace));
    assert_eq!(steps(), [1, 0, 0]);
    assert!(matches!(host.reader.session(orphan), Err(Error::NoSuchSession(_))));

    let mut ringless = host.open(Level::Off);
    assert!(matches!(ringless.set_level(Level::Trace), Err(Error::Full)));
    wait(&mut ringless, READ);
    let shown = host.reader.session(ringless.claim().id).unwrap();
    assert_eq!(
        (shown.capture, shown.has_ring, calls(&shown.waits)),
        (Level::Stats, false, [(READ, 1)].into())
    );
    assert_eq!(steps(), [1, 1, 0]);

    writers.extend(std::iter::from_fn(|| open(&host.segment, Level::Stats).ok()));
    assert_eq!(steps(), [1, 1, 1]);
    let info = host.reader.info().unwrap();
    assert_eq!(info.reason.as_deref(), Some("the segment has been at its memory limit"));
    assert!(info.memory_bytes == host.segment.path.metadata().unwrap().len() && info.memory_bytes <= LIMIT);

    // The live rings were never touched, and room that is given back is used again.
    assert_eq!(host.trace(writers[0].claim().id).len(), 1);
    drop(ringless);
    wait(&mut host.open(Level::Stats), READ);
    assert_eq!(calls(&host.totals()), [(READ, 3), (WRITE, 1)].into());
}

#[test]
fn memory_is_flat_while_sessions_come_and_go() {
    let host = Host::new(Config { max_sessions: 4, ..small() });
    let churn = || {
        (0..50).for_each(|_| _ = exit(&host));
        host.reader.info().unwrap().memory_bytes
    };
    assert_eq!(churn(), churn());
    assert_eq!(calls(&host.totals()), [(READ, 100)].into());
}

/// A segment with one ring, which holds two bodies when it is lent.
fn one_ring() -> Host {
    Host::new(Config { max_bytes: Some(1 << 20), ring_bytes: 224 << 10, max_processes: Some(100), ..small() })
}

#[test]
fn a_session_that_has_stopped_tracing_gives_its_ring_up_and_later_counts_its_records_as_lost() {
    let host = one_ring();
    let (mut first, mut second) = (host.open(Level::Trace), host.open(Level::Stats));
    let id = first.claim().id;
    (0..3).for_each(|_| wait(&mut first, READ));
    assert!(matches!(second.set_level(Level::Trace), Err(Error::Full)));
    first.set_level(Level::Stats).unwrap();
    assert_eq!(host.trace(id).len(), 3);

    second.set_level(Level::Trace).unwrap();
    (0..5).for_each(|_| wait(&mut second, WRITE));
    assert!(matches!(host.reader.trace(id), Err(Error::NoRing(_))));

    second.set_level(Level::Off).unwrap();
    first.set_level(Level::Trace).unwrap();
    wait(&mut first, READ);
    let shown = |entry: &TraceEntry| (entry.seq, entry.lost_records, entry.event.as_ref().map(event_of));
    assert_eq!(host.trace(id).iter().map(shown).collect::<Vec<_>>(), [(0, 3, None), (3, 0, Some(READ))]);
}

#[test]
fn the_rings_eighth_is_lent_only_when_no_orphan_is_left_and_comes_back_from_the_dead() {
    let host = one_ring();
    let orphan = host.die(Level::Stats, |writer| wait(writer, READ));
    let mut writers: Vec<_> = (0..host.segment.pool.own_bodies).map(|_| host.open(Level::Stats)).collect();
    assert!(!sessions(&host).contains(&orphan));

    let borrower = host.open(Level::Stats);
    assert!(matches!(writers[0].set_level(Level::Trace), Err(Error::Full)));
    host.die(Level::Stats, |writer| wait(writer, READ));
    drop(borrower);
    writers[0].set_level(Level::Trace).unwrap();
    assert_eq!((host.counter(Counter::OrphansReused), calls(&host.totals())), (2, [(READ, 2)].into()));
}
