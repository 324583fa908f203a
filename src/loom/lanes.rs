//! Lanes: adding, folding and reusing one, against a reader and against its row's other users.

use super::memory::{Bound, check, race};
use super::queries::{execute, rows, start};
use super::store::Room;
use super::{lock, open, segment};
use crate::Reader;
use crate::format::slot::QueryKey;
use crate::format::tables::{FIRST_ROW, StatementText};
use crate::model::{Level, Outcome};
use crate::segment::Segment;
use crate::writer::Writer;

/// A session whose query `a` is one execution short of a lane. Its row has waited 3 ns.
fn warm(queries: usize) -> (Reader, Box<Writer>) {
    let reader = segment(Room { slots: 2, queries, ..Room::default() });
    let mut writer = open(&reader, Level::Stats).unwrap();
    execute(&mut writer, 'a', 1);
    execute(&mut writer, 'a', 2);
    (reader, writer)
}

/// The same, with 7 ns in the row and 8 in the lane.
fn hot(queries: usize) -> (Reader, Box<Writer>) {
    let (reader, mut writer) = warm(queries);
    execute(&mut writer, 'a', 4);
    // An event's first waits go beside the lane.
    execute(&mut writer, 'a', 0);
    execute(&mut writer, 'a', 8);
    assert_eq!(reader.0.lanes_in_use(&writer.claim())[0].sums.waits[0].time.get(), 8);
    (reader, writer)
}

fn strings<const N: usize>(states: [&str; N]) -> [String; N] {
    states.map(String::from)
}

fn read_during(reader: &Reader, mut work: impl FnMut()) -> Vec<String> {
    let mut seen = Vec::new();
    race(&mut [&mut work, &mut || seen.push(rows(reader))]);
    seen
}

#[test]
fn what_is_added_to_a_lane_never_falls() {
    check(Bound::leaps(3), &strings(["a[a]15", "a[a]31", "a[a]63"]), || {
        let ((reader, mut writer), mut seen) = (hot(1), Vec::new());
        race(&mut [
            &mut || [16, 32].into_iter().for_each(|nanos| execute(&mut writer, 'a', nanos)),
            &mut || {
                seen.extend([rows(&reader), rows(&reader)]);
            },
        ]);
        seen
    });
}

#[test]
fn a_lane_counts_once_while_its_session_ends() {
    check(Bound::leaps(3), &strings(["a[a]15"]), || {
        let (reader, writer) = hot(1);
        let mut writer = Some(writer);
        read_during(&reader, || drop(writer.take()))
    });
}

#[test]
fn a_lane_whose_row_was_evicted_counts_once_while_its_session_ends() {
    check(Bound::leaps(3), &strings(["b[b]16 *15"]), || {
        let (reader, mut writer) = hot(1);
        execute(&mut writer, 'b', 16);
        let mut writer = Some(writer);
        read_during(&reader, || drop(writer.take()))
    });
}

#[test]
fn a_lane_goes_with_its_row_when_that_is_evicted() {
    check(Bound::leaps(3), &strings(["a[a]15", "*15", "b[]0 *15", "b[b]0 *15"]), || {
        let (reader, mut writer) = hot(1);
        read_during(&reader, || start(&mut writer, 'b'))
    });
}

#[test]
fn a_reused_lane_shows_nothing_of_its_last_query() {
    check(Bound::leaps(3), &strings(["a[a]15 b[b]0"]), || {
        let (reader, mut writer) = hot(2);
        // The lane rests for a round, and then `b` earns it.
        (0..7).for_each(|_| execute(&mut writer, 'b', 0));
        start(&mut writer, 'b');
        let taken = |writer: &Writer| writer.claim().body.lanes_taken.get();
        let before = taken(&writer);
        let seen = read_during(&reader, || writer.complete(Outcome::Ok));
        assert_eq!((before, taken(&writer)), (1, 2));
        seen
    });
}

#[test]
fn a_new_session_shows_nothing_of_the_lanes_that_it_inherits() {
    check(Bound::leaps(3), &strings(["a[a]18"]), || {
        let (reader, writer) = hot(1);
        drop(writer);
        let mut heir = open(&reader, Level::Stats).unwrap();
        execute(&mut heir, 'a', 1);
        execute(&mut heir, 'a', 2);
        start(&mut heir, 'a');
        let seen = read_during(&reader, || heir.complete(Outcome::Ok));
        assert_eq!(heir.claim().body.lanes_taken.get(), 1);
        seen
    });
}

#[test]
fn a_fold_loses_nothing_that_another_session_adds_to_the_row_meanwhile() {
    check(Bound { preemptions: 2, leaps: 1 }, &strings(["a[a]31"]), || {
        let (reader, writer) = hot(1);
        let mut other = open(&reader, Level::Stats).unwrap();
        start(&mut other, 'a');
        super::wait(&mut other, super::READ, 16);
        let claim = writer.claim();
        let lane = &reader.0.lanes_in_use(&claim)[0];
        race(&mut [&mut || lock(&reader).fold_lane(&claim, 0, lane), &mut || {
            other.end_execution(Outcome::Ok)
        }]);
        vec![rows(&reader)]
    });
}

#[test]
fn a_wait_that_goes_beside_its_lane_is_never_added_to_a_row_that_has_been_summed() {
    check(Bound { preemptions: 2, leaps: 1 }, &[15], || {
        let (reader, mut writer) = warm(1);
        let mut evictor = open(&reader, Level::Stats).unwrap();
        execute(&mut writer, 'a', 4);
        start(&mut writer, 'a');
        super::wait(&mut writer, super::READ, 8);
        race(&mut [&mut || writer.end_execution(Outcome::Ok), &mut || start(&mut evictor, 'b')]);
        vec![
            reader
                .queries()
                .unwrap()
                .iter()
                .flat_map(|query| &query.waits)
                .map(|wait| wait.total.0)
                .sum::<u64>(),
        ]
    });
}

/// `read` looks for the text of `a`, with no pin, while its row goes to `b`.
fn text_during_eviction(read: fn(&Segment) -> Option<StatementText>) {
    check(Bound::leaps(3), &[false], move || {
        let ((reader, mut writer), mut text) = (warm(1), None);
        assert_eq!(read(&reader.0), Some(StatementText::new(b"a")));
        race(&mut [&mut || start(&mut writer, 'b'), &mut || text = read(&reader.0)]);
        vec![text.is_some_and(|text| text.bytes() != b"a")]
    });
}

#[test]
fn a_lanes_query_never_gets_the_text_of_its_rows_next() {
    text_during_eviction(|segment| segment.text_in_row(FIRST_ROW, 1));
}

#[test]
fn history_never_gives_a_query_the_text_of_its_rows_next() {
    text_during_eviction(|segment| {
        segment.describe_query(&QueryKey { queryid: 'a'.into(), ..QueryKey::default() })?.0
    });
}
