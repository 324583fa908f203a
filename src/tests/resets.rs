//! Resets of one session, and of everything.

use super::*;
use crate::Error;

const LONG: Nanos = Nanos::from_millis(20);

#[test]
fn a_reset_shows_at_once_in_an_idle_session_and_leaves_the_totals() {
    let host = Host::new(small());
    let (mut writer, mut other) = (host.open(Level::Stats), host.open(Level::Stats));
    execute(&mut writer, 1, &[READ, WRITE]);
    wait(&mut other, READ);
    writer.begin(CLIENT);
    let totals = host.totals();
    host.lock().reset(writer.claim().id).unwrap();

    let session = host.reader.session(writer.claim().id).unwrap();
    assert_eq!((session.waits, session.resets), (vec![], 1));
    assert_eq!((host.totals(), calls(&host.waits(&other))), (totals, [(READ, 1)].into()));
    writer.end();
    assert_eq!(calls(&host.waits(&writer)), [(CLIENT, 1)].into());
    drop(writer);
    assert_eq!(calls(&host.totals()), [(CLIENT, 1), (READ, 2), (WRITE, 1)].into());
}

#[test]
fn the_maximum_after_a_reset_is_exactly_that_of_the_waits_since() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    start(&mut writer, 1);
    wait_at_least(&mut writer, READ, LONG);
    host.lock().reset(writer.claim().id).unwrap();
    for _ in 0..5 {
        wait(&mut writer, READ);
        let durations: Vec<_> =
            host.trace(writer.claim().id).iter().filter_map(|entry| entry.duration).collect();
        assert_eq!(Some(&host.waits(&writer)[0].stats.max), durations[1..].iter().max());
        assert_eq!(Some(&host.totals()[0].stats.max), durations.iter().max());
    }
}

#[test]
fn resets_do_not_pile_up_baselines() {
    let host = Host::new(Config { max_sessions: 3, ..small() });
    let mut writer = host.open(Level::Stats);
    for resets in 1..=20 {
        host.lock().reset(writer.claim().id).unwrap();
        wait(&mut writer, READ);
        let session = host.reader.session(writer.claim().id).unwrap();
        assert_eq!((session.resets, calls(&session.waits)), (resets, [(READ, 1)].into()));
    }
    drop(writer);
    let successors = [(); 3].map(|()| host.open(Level::Stats));
    assert!(successors.iter().all(|successor| host.waits(successor).is_empty()));
}

#[test]
fn a_session_that_has_ended_cannot_be_reset() {
    let host = Host::new(small());
    let id = host.die(Level::Stats, |writer| wait(writer, READ));
    assert!(matches!(host.lock().reset(id), Err(Error::NoSuchSession(_))));
    assert_eq!(calls(&host.reader.session(id).unwrap().waits), [(READ, 1)].into());
}

#[test]
fn a_reset_of_everything_drops_a_finished_wait_and_keeps_one_in_progress() {
    let host = Host::new(small());
    execute(&mut host.open(Level::Trace), 1, &[READ]);
    host.die(Level::Stats, |writer| wait(writer, READ));
    let (mut finished, mut waiting) = (host.open(Level::Stats), host.open(Level::Stats));
    for writer in [&mut finished, &mut waiting] {
        start(writer, 2);
        (0..3).for_each(|_| wait(writer, READ));
    }
    waiting.begin(READ);
    host.lock().reset_all();

    let snapshot = host.reader.snapshot().unwrap();
    assert_eq!(Vec::from_iter(snapshot.sessions.iter().map(|it| (it.resets, it.waits.len()))), [(1, 0); 4]);
    assert!(snapshot.info.reset_at.is_some());
    assert_eq!((host.totals(), host.reader.queries().unwrap()), (vec![], vec![]));
    waiting.end();
    assert_eq!(calls(&host.totals()), [(READ, 1)].into());
    wait(&mut waiting, READ);
    wait(&mut finished, WRITE);
    let totals = host.totals();
    assert_eq!(calls(&totals), [(READ, 2), (WRITE, 1)].into());
    // The execution in progress is not cut in two.
    assert_eq!(host.reader.session(waiting.claim().id).unwrap().execution.unwrap().waits, 5);
    drop((finished, waiting));
    host.lock().sweep();
    assert_eq!(host.totals(), totals);
}

#[test]
fn a_writer_that_outruns_every_attempt_is_still_read_and_nothing_falls() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    start(&mut writer, 1);
    wait(&mut writer, READ);
    let segment = &host.reader.0;
    let stats = &segment.session(writer.claim().id).unwrap().body.stats;
    let (mut finished, mut read) = (1, 0);
    let sample = stats.read(false, &segment.full_reset().unwrap(), segment.clock, |cell| match cell {
        None => {
            wait(&mut writer, READ);
            finished += 1;
        }
        Some(cell) => read = cell.stats.calls(),
    });
    assert!(sample.is_some() && finished > 2);
    assert_eq!(read, finished - 1);
}
