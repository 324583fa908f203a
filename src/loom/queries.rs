//! The query table: pins against eviction, and both against a reader.

use super::memory::{Bound, check, race};
use super::store::Room;
use super::{READ, lock, open, segment, wait};
use crate::Reader;
use crate::format::slot::QueryKey;
use crate::format::tables::StatementText;
use crate::model::{EventName, Level, Outcome};
use crate::writer::Writer;

/// Starts a query whose text is its id, as a letter.
pub fn start(writer: &mut Writer, query: char) {
    if !writer.identify(QueryKey { queryid: query.into(), ..QueryKey::default() }, true) {
        writer.add_query(Some(&StatementText::new(&[query as u8])));
    }
}

pub fn execute(writer: &mut Writer, query: char, nanos: u64) {
    start(writer, query);
    wait(writer, READ, nanos);
    writer.end_execution(Outcome::Ok);
}

/// Each row as its id, its text in brackets, and the time that it waited. `*` is the row for the others.
pub fn rows(reader: &Reader) -> String {
    let rows = reader.queries().unwrap().into_iter().map(|query| {
        let waited: u64 = query.waits.iter().map(|wait| wait.total.0).sum();
        match query.queryid {
            Some(id) => format!("{}[{}]{waited}", char::from(id as u8), query.text.unwrap_or_default()),
            None => format!("*{waited}"),
        }
    });
    rows.collect::<Vec<_>>().join(" ")
}

/// The executions in the row for `a`, and in the row for the others.
fn executions_of_a(reader: &Reader) -> (u64, u64) {
    let queries = reader.queries().unwrap();
    let of = |id| queries.iter().filter(|query| query.queryid == id).map(|query| query.executions).sum();
    (of(Some(b'a'.into())), of(None))
}

/// One writer runs the query that has the only row, while another needs a row.
fn pin_against_eviction(is_evictor_first: bool) -> Vec<(u64, u64)> {
    let reader = segment(Room { slots: 2, queries: 1, ..Room::default() });
    let [mut pinner, mut evictor] = [(); 2].map(|()| open(&reader, Level::Stats).unwrap());
    execute(&mut pinner, 'a', 1);
    let mut parties: [&mut dyn FnMut(); 2] =
        [&mut || execute(&mut pinner, 'a', 2), &mut || start(&mut evictor, 'b')];
    parties.rotate_left(is_evictor_first.into());
    race(&mut parties);
    vec![executions_of_a(&reader)]
}

#[test]
fn an_execution_is_never_added_to_a_row_that_has_been_summed() {
    let bound = Bound { preemptions: 2, leaps: 1 };
    check(bound, &[(2, 0), (0, 2), (1, 1)], || pin_against_eviction(false));
    check(bound, &[(2, 0), (0, 2), (1, 1)], || pin_against_eviction(true));
}

#[test]
fn a_row_is_summed_whole_when_its_pin_has_moved_on() {
    check(Bound { preemptions: 1, leaps: 1 }, &[(2, 0), (0, 2)], || {
        let reader = segment(Room { slots: 2, queries: 2, ..Room::default() });
        let [mut pinner, mut evictor] = [(); 2].map(|()| open(&reader, Level::Stats).unwrap());
        fill(&reader, &mut pinner);
        start(&mut pinner, 'a');
        race(&mut [&mut || start(&mut evictor, 'c'), &mut || {
            pinner.end_execution(Outcome::Ok);
            start(&mut pinner, 'b');
        }]);
        vec![executions_of_a(&reader)]
    });
}

fn read_during(before: fn(&Reader, &mut Writer), during: fn(&Reader, &mut Writer)) -> Vec<String> {
    let reader = segment(Room { slots: 1, queries: 2, ..Room::default() });
    let (mut writer, mut seen) = (open(&reader, Level::Stats).unwrap(), Vec::new());
    before(&reader, &mut writer);
    race(&mut [&mut || during(&reader, &mut writer), &mut || seen.push(rows(&reader))]);
    seen
}

fn fill(_: &Reader, writer: &mut Writer) {
    execute(writer, 'a', 1);
    execute(writer, 'b', 2);
}

#[test]
fn an_evicted_query_counts_once() {
    let states = ["a[a]1 b[b]2", "b[b]2 *1", "b[b]2 c[]0 *1", "b[b]2 c[c]0 *1"];
    check(Bound::leaps(3), &states.map(String::from), || read_during(fill, |_, writer| start(writer, 'c')));
}

#[test]
fn a_reused_row_shows_nothing_of_its_last_query() {
    let states = ["c[c]4", "c[c]4 d[]0", "c[c]4 d[d]0"];
    check(Bound::leaps(3), &states.map(String::from), || {
        let leave_a_row_free = |reader: &Reader, writer: &mut Writer| {
            fill(reader, writer);
            lock(reader).reset_all();
            execute(writer, 'c', 4);
        };
        read_during(leave_a_row_free, |_, writer| start(writer, 'd'))
    });
}

#[test]
fn queries_from_before_and_after_a_reset_of_everything_never_mix() {
    check(Bound::leaps(3), &["a[a]1 *2", ""].map(String::from), || {
        let spill = |reader: &Reader, writer: &mut Writer| {
            execute(writer, 'a', 1);
            let _held = lock(reader);
            execute(writer, 'b', 2);
        };
        read_during(spill, |reader, _| lock(reader).reset_all())
    });
}

#[test]
fn a_place_that_is_being_taken_never_passes_for_overflow() {
    check(Bound::leaps(3), &[false], || {
        let reader = segment(Room { slots: 1, queries: 1, ..Room::default() });
        let (mut writer, mut seen) = (open(&reader, Level::Stats).unwrap(), Vec::new());
        start(&mut writer, 'a');
        wait(&mut writer, READ, 1);
        race(&mut [&mut || writer.end_execution(Outcome::Ok), &mut || {
            seen.push(
                reader.queries().unwrap()[0].waits.iter().any(|wait| wait.event == EventName::overflow()),
            );
        }]);
        seen
    });
}
