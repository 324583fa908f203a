//! One session's statistics against a reader that looks twice.

use super::memory::{Bound, check, race};
use super::store::Room;
use super::{READ, WRITE, lock, open, pass, segment, sum, totals, wait};
use crate::Reader;
use crate::model::Level;
use crate::reader::census::Vitals;
use crate::reader::packed::Packed;
use crate::units::WaitEvent;
use crate::writer::Writer;

/// The calls and total since the last reset, and those of the session's life.
type Counts = ((u64, u64), (u64, u64));

fn counts(reader: &Reader) -> Counts {
    let (segment, mut cells) = (&*reader.0, Packed::default());
    let (claim, full_reset) = (segment.session_at(0).unwrap(), segment.full_reset().unwrap());
    let vitals = Vitals::read(segment, &claim, &full_reset, &mut cells).unwrap();
    (sum(&cells.distributions().collect::<Vec<_>>()), (vitals.calls, vitals.waited.0))
}

fn read_twice(before: fn(&Reader, &mut Writer), during: fn(&mut Writer)) -> Vec<Counts> {
    let reader = segment(Room { slots: 1, ..Room::default() });
    let mut writer = open(&reader, Level::Stats).unwrap();
    before(&reader, &mut writer);
    let mut seen = Vec::new();
    race(&mut [&mut || during(&mut writer), &mut || seen = vec![counts(&reader), counts(&reader)]]);
    seen
}

fn never_reset<const N: usize>(sums: [(u64, u64); N]) -> [Counts; N] {
    sums.map(|sum| (sum, sum))
}

#[test]
fn statistics_never_fall_or_count_twice() {
    check(Bound::leaps(3), &never_reset([(1, 1), (2, 3), (3, 7)]), || {
        read_twice(
            |_, writer| wait(writer, READ, 1),
            |writer| {
                wait(writer, READ, 2);
                wait(writer, READ, 4);
            },
        )
    });
}

#[test]
fn a_first_wait_for_an_event_is_counted_once() {
    check(Bound::leaps(3), &never_reset([(1, 1), (2, 3), (3, 7)]), || {
        read_twice(
            |_, writer| wait(writer, READ, 1),
            |writer| {
                wait(writer, WRITE, 2);
                wait(writer, READ, 4);
            },
        )
    });
}

fn pause_after(writer: &mut Writer, nanos: u64) {
    pass(nanos);
    writer.announce_pause();
    writer.end();
}

#[test]
fn a_paused_wait_counts_once_when_it_is_over() {
    check(Bound::leaps(3), &never_reset([(0, 0), (1, 3), (2, 7)]), || {
        read_twice(
            |_, writer| writer.begin(READ),
            |writer| {
                pause_after(writer, 1);
                writer.announce_resume();
                writer.begin(READ);
                pause_after(writer, 2);
                wait(writer, READ, 4);
            },
        )
    });
}

#[test]
fn a_wait_that_ends_after_a_reset_of_everything_survives_the_zeroing() {
    check(Bound::leaps(3), &[((0, 0), (2, 3)), ((1, 5), (3, 8)), ((2, 13), (4, 16))], || {
        read_twice(
            |reader, writer| {
                wait(writer, READ, 1);
                wait(writer, READ, 2);
                writer.begin(READ);
                lock(reader).reset_all();
            },
            |writer| {
                pass(4);
                writer.end();
                wait(writer, READ, 8);
            },
        )
    });
}

#[test]
fn a_wait_that_ended_before_a_reset_of_everything_never_comes_back() {
    check(Bound::leaps(3), &[((0, 0), (2, 3)), ((1, 4), (3, 7))], || {
        read_twice(
            |reader, writer| {
                wait(writer, READ, 1);
                wait(writer, READ, 2);
                lock(reader).reset_all();
            },
            |writer| wait(writer, READ, 4),
        )
    });
}

#[test]
fn a_writer_that_is_asked_to_look_for_a_reset_finds_it() {
    check(Bound::NONE, &[(true, (1, 4)), (true, (2, 6))], || {
        let reader = segment(Room { slots: 1, ..Room::default() });
        let mut writer = open(&reader, Level::Stats).unwrap();
        wait(&mut writer, READ, 1);
        // Until the request arrives, the reset has not happened to this writer.
        race(&mut [&mut || lock(&reader).reset_all(), &mut || {
            wait(&mut writer, READ, 2);
            writer.begin(READ);
        }]);
        pass(4);
        writer.end();
        writer.begin(READ);
        vec![totals(&reader)]
    });
}

#[test]
fn a_wait_that_earns_a_cell_is_never_counted_as_overflow() {
    check(Bound::leaps(3), &[(0, 1), (1, 1)], || {
        let reader = segment(Room { slots: 1, ..Room::default() });
        let mut writer = open(&reader, Level::Stats).unwrap();
        [READ, WRITE, WaitEvent(3)].into_iter().for_each(|event| wait(&mut writer, event, 1));
        writer.begin(WaitEvent(4));
        pass(2_000_000);
        let (id, mut seen) = (writer.claim().id, Vec::new());
        race(&mut [&mut || writer.end(), &mut || {
            let waits = reader.session(id).unwrap().waits;
            let calls =
                |name| waits.iter().find(|it| &*it.event.name == name).map_or(0, |it| it.stats.calls());
            seen.push((calls("0x00000004"), calls("Overflow")));
        }]);
        seen
    });
}
