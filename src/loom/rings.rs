//! Published values, names, rings, and a cursor over a session's ring.

use super::memory::{Bound, check, race};
use super::store::Room;
use super::{READ, open, segment, wait};
use crate::format::published::Published;
use crate::format::record::Record;
use crate::format::ring::{Place, RingWriter, read_run};
use crate::model::{Level, Outcome, TraceKind};
use crate::reader::cursor::Cursor;
use crate::segment::names::NameKind;
use crate::sync::Word;

#[test]
fn a_published_value_is_whole_and_never_goes_back() {
    check(Bound::NONE, &[(1, [1, 1]), (2, [2, 2]), (3, [3, 3])], || {
        let published = Published::<[u64; 2]>::default();
        published.publish(&[1, 1]);
        let mut seen = Vec::new();
        race(&mut [&mut || (2..=3).for_each(|value| published.publish(&[value; 2])), &mut || {
            seen.extend([published.read_versioned(), published.read_versioned()].map(Option::unwrap))
        }]);
        seen
    });
}

#[test]
fn a_name_is_whole_or_missing() {
    check(Bound::NONE, &[None, Some(b"IO".to_vec())], || {
        let (segment, mut seen) = (segment(Room::default()).0, Vec::new());
        race(&mut [&mut || segment.set_name(NameKind::Class, 1, b"IO").unwrap(), &mut || {
            seen.push(segment.name(NameKind::Class, 1).map(|name| name.bytes().to_vec()))
        }]);
        seen
    });
}

fn numbered(position: u64) -> Record {
    Record { first: position + 1, second: position + 1, third: position + 1 }
}

#[test]
fn a_place_is_whole_or_missing_without_the_heads_help() {
    check(Bound::NONE, &[None, Some(numbered(1))], || {
        let (place, mut seen) = (Place::default(), Vec::new());
        place.write(0, &numbered(0));
        race(&mut [&mut || place.write(1, &numbered(1)), &mut || seen.push(place.read(1))]);
        seen
    });
}

/// Writes `during` records after `before`, while a reader reads one run. Gives how many that reader had been
/// told were written, and how many it lost and read whole.
fn ring_of_two(before: u64, during: u64) -> Vec<(u64, u64, u64)> {
    let (places, head, wraps) = (<[Place; 2]>::default(), Word::default(), Word::default());
    let mut ring = RingWriter::new(&places, &head, &wraps);
    (0..before).for_each(|position| ring.push(numbered(position)));
    let mut seen = Vec::new();
    race(&mut [&mut || (before..before + during).for_each(|at| ring.push(numbered(at))), &mut || {
        let (written, mut whole) = (head.acquire(), 0);
        let run = read_run(&places, 0, written, 9, |at, record| whole += u64::from(record == numbered(at)));
        seen.push((written, run.start, if whole == run.end - run.start { whole } else { u64::MAX }));
    }]);
    seen
}

#[test]
fn a_ring_that_has_not_wrapped_loses_nothing() {
    check(Bound::NONE, &[(0, 0, 0), (1, 0, 1), (2, 0, 2)], || ring_of_two(0, 2));
}

#[test]
fn a_wrapped_ring_gives_whole_records_and_read_plus_lost_is_written() {
    // In the second, the run stops at a record that is being overwritten, which the next run counts as lost.
    let states = [(2, 0, 2), (2, 0, 1), (2, 1, 1), (2, 2, 0), (3, 1, 2), (3, 2, 1), (4, 2, 2)];
    check(Bound::NONE, &states, || ring_of_two(2, 2));
}

#[test]
fn a_cursor_gives_each_wait_once_with_its_execution_whether_or_not_it_is_in_the_ring_yet() {
    let (first, second, third) = ((1, 1), (1, 2), (2, 4));
    let states = [vec![first], vec![first, second], vec![first, second, third]].map(|waits| (0, waits));
    check(Bound::leaps(3), &states, || {
        let reader = segment(Room { slots: 1, places: 8, queries: 1, ..Room::default() });
        let mut writer = open(&reader, Level::Trace).unwrap();
        let mut cursor = Cursor::open(reader.0.clone(), writer.claim().id).unwrap();
        writer.begin_execution();
        wait(&mut writer, READ, 1);
        let (mut lost, mut waits) = (0, Vec::new());
        let mut write = || {
            wait(&mut writer, READ, 2);
            writer.end_execution(Outcome::Ok);
            writer.begin_execution();
            wait(&mut writer, READ, 4);
        };
        race(&mut [&mut write, &mut || {
            for _ in 0..2 {
                let (from, mut records) = (cursor.position, Vec::new());
                lost += cursor.read(9, u64::MAX, |_, record| records.push(record)).unwrap().start - from;
                records.retain(|record| record.kind() == TraceKind::Wait as u8);
                waits.extend(records.iter().map(|record| (record.execution(), record.duration().0)));
            }
        }]);
        vec![(lost, waits)]
    });
}
