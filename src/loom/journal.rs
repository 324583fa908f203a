//! The journal against its reader, and the collector against a session that it is reading.

use super::memory::{Bound, check, race};
use super::queries::{execute, start};
use super::store::Room;
use super::{counter, open, pass, segment};
use crate::Reader;
use crate::collector::Collector;
use crate::format::journal::{Journal, LINE_WORDS};
use crate::history::model::Work;
use crate::model::{EventName, Level, Outcome};
use crate::sync::Word;
use crate::units::{Ticks, Timestamp};

fn with_journal<T>(lines: usize, work: impl FnOnce(Journal<'_>) -> T) -> T {
    let (head, words) = (Word::default(), Vec::from_iter((0..lines * LINE_WORDS).map(|_| Word::default())));
    work(Journal::new(&head, &words).unwrap())
}

fn append(journal: Journal<'_>, value: u64) {
    journal.append(0, || [value; 2].into_iter());
}

fn read(journal: Journal<'_>, position: u64) -> Option<Vec<u64>> {
    let mut words = Vec::new();
    journal.read(position, &mut words).map(|_| words)
}

#[test]
fn only_a_writers_last_entry_can_be_unfinished() {
    check(Bound::NONE, &[None, Some(Some(vec![1, 1]))], || {
        with_journal(2, |journal| {
            let mut seen = Vec::new();
            race(&mut [&mut || [1, 2].into_iter().for_each(|value| append(journal, value)), &mut || {
                seen.push((journal.head() == 2).then(|| read(journal, 0)));
            }]);
            seen
        })
    });
}

#[test]
fn two_writers_a_lap_apart_never_make_one_entry() {
    let states = [None, Some(vec![1, 1]), Some(vec![2, 2])];
    check(Bound { preemptions: 3, leaps: 3 }, &states, || {
        with_journal(1, |journal| {
            race(&mut [&mut || append(journal, 1), &mut || append(journal, 2)]);
            vec![read(journal, 0).or_else(|| read(journal, 1))]
        })
    });
}

/// The waits in the next interval's cells: those under a query, and any others.
fn collect(reader: &Reader, collector: &mut Collector, now: Ticks) -> [u64; 2] {
    let Some(collected) = collector.collect(&reader.0, now, Timestamp(0)) else { return [0; 2] };
    let (names, mut sums) = (&collected.batch.names, [0; 2]);
    let cells = collected.batch.intervals.iter().flat_map(|interval| &interval.cells);
    for cell in cells.filter(|cell| names.events[cell.event as usize] != EventName::cpu()) {
        let has_query = matches!(names.queries.get(cell.query as usize), Some((Work::Query(_), _)));
        sums[usize::from(!has_query)] += cell.time.0;
    }
    sums
}

/// Whenever a reading comes, each wait goes to its query, once.
fn collect_during(earlier_executions: usize, ends: bool) {
    check(Bound::leaps(2), &[[3, 0]], move || {
        let reader = segment(Room { slots: 1, queries: 1, journal_lines: 16, ..Room::default() });
        let mut writer = Some(open(&reader, Level::Stats).unwrap());
        (0..earlier_executions).for_each(|_| execute(writer.as_mut().unwrap(), 'a', 0));
        let mut collector = Collector::new(&reader.0);
        // The first reading starts the history, and the second ends the doubt about what came before.
        (0..2).for_each(|_| _ = collect(&reader, &mut collector, counter()));
        // A reading is dated before it is made, which the one clock of a model would not show.
        let (mut during, now) = ([0; 2], counter());
        race(&mut [
            &mut || {
                [1, 2].into_iter().for_each(|nanos| execute(writer.as_mut().unwrap(), 'a', nanos));
                writer.take_if(|_| ends);
            },
            &mut || during = collect(&reader, &mut collector, now),
        ]);
        pass(1);
        let after = collect(&reader, &mut collector, counter());
        vec![[during[0] + after[0], during[1] + after[1]]]
    });
}

#[test]
fn a_reported_execution_is_collected_once() {
    collect_during(0, false);
}

#[test]
fn an_execution_in_a_lane_is_collected_once() {
    collect_during(4, false);
}

#[test]
fn a_lane_is_collected_once_while_its_session_ends() {
    collect_during(4, true);
}

#[test]
fn a_lane_that_is_read_in_the_middle_of_an_addition_is_read_again() {
    check(Bound::leaps(3), &[1], || {
        let reader = segment(Room { slots: 1, queries: 1, journal_lines: 16, ..Room::default() });
        let mut writer = open(&reader, Level::Stats).unwrap();
        (0..4).for_each(|_| execute(&mut writer, 'a', 0));
        let mut collector = Collector::new(&reader.0);
        let mut executions = |now| {
            let intervals = collector.collect(&reader.0, now, Timestamp(0)).unwrap().batch.intervals;
            intervals.iter().flat_map(|interval| &interval.cells).map(|cell| cell.calls).sum::<u64>()
        };
        executions(counter());
        start(&mut writer, 'a');
        pass(1);
        let (mut during, now) = (0, counter());
        race(&mut [&mut || writer.end_execution(Outcome::Ok), &mut || during = executions(now)]);
        vec![during + executions(now)]
    });
}
