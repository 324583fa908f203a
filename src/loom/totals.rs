//! Folding sessions into the totals, against a census.

use super::memory::{Bound, check, race};
use super::store::Room;
use super::{READ, WRITE, lock, open, segment, sum, totals, wait};
use crate::Reader;
use crate::format::key::EventKey;
use crate::model::{Level, Outcome};
use crate::reader::census::{Census, Vitals};
use crate::reader::packed::Packed;
use crate::units::WaitEvent;
use crate::writer::Writer;

/// How many sessions are yet to be folded, and the calls and total of all.
fn census(reader: &Reader) -> (usize, (u64, u64)) {
    let census = Census::take(&reader.0, |claim, full_reset| {
        let mut cells = Packed::default();
        Vitals::read(&reader.0, claim, full_reset, &mut cells)
            .map(|_| Some(cells.distributions().collect::<Vec<_>>()))
    });
    let Census { sessions, totals, .. } = census.unwrap();
    let unfolded = || sessions.iter().filter(|(_, is_folded)| !is_folded).map(|(cells, _)| cells);
    let folded = totals.iter().filter(|total| total.key != EventKey::CPU).map(|total| &total.stats);
    (unfolded().count(), sum(folded.chain(unfolded().flatten())))
}

fn session(reader: &Reader, level: Level, event: WaitEvent, nanos: u64) -> Option<Box<Writer>> {
    let mut writer = open(reader, level).unwrap();
    wait(&mut writer, event, nanos);
    Some(writer)
}

#[test]
fn two_folds_into_one_row_count_each_session_once() {
    check(Bound::leaps(2), &[(2, (3, 7)), (1, (3, 7)), (0, (3, 7))], || {
        let reader = segment(Room { slots: 2, ..Room::default() });
        drop(session(&reader, Level::Stats, READ, 1));
        let mut writers = [2, 4].map(|nanos| session(&reader, Level::Stats, READ, nanos));
        // Adding a last wait has fences, which would stand in for the fold's.
        writers.iter_mut().flatten().for_each(|writer| writer.end_execution(Outcome::Ok));
        let mut seen = Vec::new();
        race(&mut [&mut || writers.fill_with(|| None), &mut || seen.push(census(&reader))]);
        seen
    });
}

#[test]
fn an_orphan_counts_once_while_it_is_folded_swept_and_succeeded() {
    check(Bound::leaps(2), &[(false, (1, 1))], || {
        let reader = segment(Room { slots: 1, places: 2, ..Room::default() });
        let mut writer = session(&reader, Level::Trace, WRITE, 1);
        let mut seen = Vec::new();
        let mut succeed = || {
            writer = None;
            lock(&reader).sweep();
            writer = open(&reader, Level::Stats).ok();
        };
        race(&mut [&mut succeed, &mut || seen.push(totals(&reader))]);
        seen
    });
}

#[test]
fn a_session_that_another_folds_has_its_last_wait_counted() {
    check(Bound::NONE, &[(1, (2, 3)), (0, (2, 3))], || {
        let reader = segment(Room { slots: 1, ..Room::default() });
        let mut writer = session(&reader, Level::Stats, READ, 1);
        let locked = lock(&reader);
        let mut leave = || writer.take().into_iter().for_each(|mut writer| wait(&mut writer, READ, 2));
        race(&mut [&mut leave, &mut || _ = locked.retire_ended()]);
        vec![census(&reader)]
    });
}

#[test]
fn totals_from_before_and_after_a_reset_of_everything_never_mix() {
    check(Bound::leaps(2), &[(false, (2, 3)), (true, (0, 0)), (true, (1, 4))], || {
        let reader = segment(Room { slots: 1, ..Room::default() });
        drop(session(&reader, Level::Stats, READ, 1));
        let mut writer = session(&reader, Level::Stats, READ, 2);
        let mut seen = Vec::new();
        let mut reset_and_leave = || {
            lock(&reader).reset_all();
            writer.take().into_iter().for_each(|mut writer| wait(&mut writer, READ, 4));
        };
        race(&mut [&mut reset_and_leave, &mut || seen.push(totals(&reader))]);
        seen
    });
}
