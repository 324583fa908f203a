//! Claiming, releasing, resetting and sweeping slots.

use super::memory::{Bound, check, race};
use super::store::Room;
use super::{READ, WRITE, lock, open, pass, segment, sum_of, wait};
use crate::model::{Level, Session, SessionState};
use crate::reader::cursor::Cursor;
use crate::segment::PATIENCE;
use crate::units::{Nanos, SessionId};
use crate::{Error, Reader};

const FIRST: SessionId = SessionId(1);

/// A segment whose first session has left an orphan, after two waits.
fn orphaned(slots: usize) -> Reader {
    let reader = segment(Room { slots, places: 2, ..Room::default() });
    let mut writer = open(&reader, Level::Trace).unwrap();
    wait(&mut writer, READ, 1);
    wait(&mut writer, READ, 2);
    reader
}

fn summary(session: &Session) -> (u64, SessionState, (u64, u64)) {
    (session.id.0, session.state, sum_of(&session.waits))
}

#[test]
fn a_successor_never_shows_its_predecessors_counters() {
    let (orphan, successor) = ((1, SessionState::Exited, (2, 3)), |sum| (2, SessionState::Live, sum));
    check(Bound::leaps(3), &[vec![orphan], vec![], vec![successor((0, 0))], vec![successor((1, 4))]], || {
        let (reader, mut writer, mut seen) = (orphaned(1), None, Vec::new());
        let mut succeed = || wait(writer.insert(open(&reader, Level::Stats).unwrap()).as_mut(), WRITE, 4);
        race(&mut [&mut succeed, &mut || {
            seen.push(reader.snapshot().unwrap().sessions.iter().map(summary).collect::<Vec<_>>())
        }]);
        seen
    });
}

#[test]
fn a_swept_session_is_gone_and_never_shows_its_successors_counters() {
    check(Bound::leaps(2), &[Some((1, SessionState::Exited, (2, 3))), None], || {
        let (reader, mut writer, mut seen) = (orphaned(1), None, Vec::new());
        let mut succeed = || {
            lock(&reader).sweep();
            wait(writer.insert(open(&reader, Level::Stats).unwrap()).as_mut(), READ, 4);
        };
        race(&mut [&mut succeed, &mut || seen.push(reader.session(FIRST).ok().as_ref().map(summary))]);
        seen
    });
}

#[test]
fn an_orphans_trace_is_whole_or_gone_when_its_ring_is_reused() {
    check(Bound::NONE, &[Some((0, vec![1, 2])), None], || {
        let reader = orphaned(2);
        let mut writer = open(&reader, Level::Stats).unwrap();
        trace_during(&reader, &mut || {
            writer.set_level(Level::Trace).unwrap();
            wait(&mut writer, WRITE, 4);
            writer.begin(WRITE);
        })
    });
}

#[test]
fn an_offered_ring_goes_to_its_owner_or_to_whoever_needs_it_and_never_to_both() {
    // Whether the other session got the ring, and how many records the first wrote.
    check(Bound { preemptions: 2, leaps: 1 }, &[(true, 0), (true, 1), (false, 1)], || {
        let reader = segment(Room { slots: 2, places: 2, ..Room::default() });
        let [mut first, mut second] = [(); 2].map(|()| open(&reader, Level::Stats).unwrap());
        wait(&mut first, READ, 1);
        lock(&reader).start_trace(FIRST, Nanos(1)).unwrap();
        pass(2);
        let mut has_ring = false;
        race(&mut [&mut || first.begin(READ), &mut || {
            has_ring = second.set_level(Level::Trace).is_ok();
            wait(&mut second, WRITE, 4);
            second.begin(WRITE);
        }]);
        let (holder, duration) = if has_ring { (second.claim().id, 4) } else { (FIRST, 1) };
        let (mut cursor, mut durations) = (Cursor::open(reader.0.clone(), holder).unwrap(), Vec::new());
        cursor.read(9, u64::MAX, |_, record| durations.push(record.duration().0)).unwrap();
        vec![(has_ring, if durations == [duration] { first.claim().body.head.get() } else { u64::MAX })]
    });
}

/// How often the first session was reset, and its calls and total since.
fn since_reset(reader: &Reader) -> (u64, (u64, u64)) {
    let session = reader.session(FIRST).unwrap();
    (session.resets, sum_of(&session.waits))
}

#[test]
fn a_reset_shows_whole_while_the_slot_of_its_baseline_is_reused() {
    check(Bound::leaps(3), &[(1, (1, 2)), (2, (0, 0)), (2, (1, 4)), (3, (0, 0))], || {
        let reader = segment(Room { slots: 3, ..Room::default() });
        let (mut writer, mut seen) = (open(&reader, Level::Stats).unwrap(), Vec::new());
        wait(&mut writer, READ, 1);
        lock(&reader).reset(FIRST).unwrap();
        wait(&mut writer, READ, 2);
        let mut reset_twice = || {
            lock(&reader).reset(FIRST).unwrap();
            wait(&mut writer, READ, 4);
            lock(&reader).reset(FIRST).unwrap();
        };
        race(&mut [&mut reset_twice, &mut || seen.push(since_reset(&reader))]);
        seen
    });
}

#[test]
fn a_reset_moves_the_sessions_maximum_and_not_the_clusters() {
    check(Bound::leaps(3), &[(0, 8), (1, 8), (2, 8)], || {
        let reader = segment(Room { slots: 2, ..Room::default() });
        let (mut writer, mut seen) = (open(&reader, Level::Stats).unwrap(), Vec::new());
        wait(&mut writer, READ, 8);
        writer.begin(READ);
        lock(&reader).reset(FIRST).unwrap();
        let mut write = || {
            writer.end();
            wait(&mut writer, READ, 2);
        };
        race(&mut [&mut write, &mut || {
            let snapshot = reader.snapshot().unwrap();
            let longest = [&snapshot.sessions[0].waits, &snapshot.totals[0].waits]
                .map(|waits| waits.iter().map(|waits| waits.stats.max.0).max().unwrap_or(0));
            seen.push(longest.into());
        }]);
        seen
    });
}

#[test]
fn a_reset_never_hits_a_successor() {
    let untouched = Some((0, (1, 2)));
    // Whoever finds the lock held gives up.
    let states =
        [("reset", untouched), ("reset", None), ("gone", untouched), ("gone", None), ("busy", untouched)];
    check(Bound { preemptions: 2, leaps: 1 }, &states, || {
        let reader = segment(Room { slots: 2, ..Room::default() });
        let (mut writer, mut answer) = (open(&reader, Level::Stats).ok(), "");
        wait(writer.as_mut().unwrap(), READ, 1);
        let mut succeed = || {
            writer = None;
            writer = open(&reader, Level::Stats).ok();
            writer.iter_mut().for_each(|writer| wait(writer, READ, 2));
        };
        let mut reset = || {
            answer = match reader.0.lock(PATIENCE).map(|locked| locked.reset(FIRST)) {
                Ok(Ok(())) => "reset",
                Ok(Err(Error::NoSuchSession(_))) => "gone",
                Ok(Err(_)) => "failed",
                Err(_) => "busy",
            }
        };
        race(&mut [&mut reset, &mut succeed]);
        let successor = writer.as_ref().and_then(|writer| reader.session(writer.claim().id).ok());
        vec![(answer, successor.map(|session| (session.resets, sum_of(&session.waits))))]
    });
}

/// Reads the first session's ring while `change` runs. Gives how many records were lost, and the others' durations.
fn trace_during(reader: &Reader, change: &mut dyn FnMut()) -> Vec<Option<(u64, Vec<u64>)>> {
    let (mut cursor, mut seen) = (Cursor::open(reader.0.clone(), FIRST).unwrap(), Vec::new());
    race(&mut [change, &mut || {
        let mut durations = Vec::new();
        let run = cursor.read(9, u64::MAX, |_, record| durations.push(record.duration().0));
        seen.push(run.ok().map(|run| (run.start, durations)));
    }]);
    seen
}

#[test]
fn a_live_sessions_trace_is_its_own_or_gone_while_its_ring_is_taken_and_given_back() {
    check(Bound::leaps(3), &[Some((0, vec![1])), None, Some((1, vec![]))], || {
        let reader = segment(Room { slots: 2, places: 2, ..Room::default() });
        let (mut first, mut second) =
            (open(&reader, Level::Trace).unwrap(), open(&reader, Level::Stats).unwrap());
        wait(&mut first, READ, 1);
        first.set_level(Level::Stats).unwrap();
        trace_during(&reader, &mut || {
            second.set_level(Level::Trace).unwrap();
            wait(&mut second, WRITE, 4);
            second.set_level(Level::Stats).unwrap();
            first.set_level(Level::Trace).unwrap();
        })
    });
}

#[test]
fn a_ring_is_taken_only_after_its_last_record_is_written() {
    check(Bound::leaps(3), &[None, Some(vec![4])], || {
        let reader = segment(Room { slots: 2, places: 2, ..Room::default() });
        let (mut first, mut second) =
            (open(&reader, Level::Trace).unwrap(), open(&reader, Level::Stats).unwrap());
        wait(&mut first, READ, 1);
        let mut take = || {
            if second.set_level(Level::Trace).is_ok() {
                wait(&mut second, WRITE, 4);
                second.set_level(Level::Stats).unwrap();
            }
        };
        race(&mut [&mut || first.set_level(Level::Stats).unwrap(), &mut take]);
        let durations = Cursor::open(reader.0.clone(), second.claim().id).ok().map(|mut cursor| {
            let mut durations = Vec::new();
            cursor.read(9, u64::MAX, |_, record| durations.push(record.duration().0)).unwrap();
            durations
        });
        vec![durations]
    });
}
