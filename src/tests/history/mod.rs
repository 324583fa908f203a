//! History from the recorder to the files and back, in made-up time.

mod codec;
mod damage;
mod disk;
mod fixture;
mod thinning;
mod tiers;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use fastrand::Rng;
use tempfile::TempDir;

use crate::history::Store;
use crate::history::codec::Lists;
use crate::history::codec::block::Kind;
use crate::history::folder::{self, FileName};
use crate::history::model::*;
use crate::history::read::scan::Wanted;
use crate::history::synthetic::{Run, Workload};
use crate::model::EventName;
use crate::units::{Nanos, Timestamp};

/// 2026-03-29 00:00 UTC. An hour later, Europe's clocks go forward.
const START: i64 = 1_774_742_400 * SECOND;
const ALWAYS: Range<Timestamp> = Timestamp(i64::MIN)..Timestamp(i64::MAX);

fn at(seconds: i64) -> Timestamp {
    Timestamp(START + seconds * SECOND)
}

fn seconds(count: i64) -> Nanos {
    Nanos((count * SECOND) as u64)
}

/// A data directory, and a place for its segments.
struct Server {
    data: TempDir,
    memory: TempDir,
}

impl Server {
    fn new() -> Self {
        let folder = || tempfile::Builder::new().prefix("test-waitscope-").tempdir_in("/dev/shm").unwrap();
        Self { data: folder(), memory: folder() }
    }

    fn start(&self) -> Run {
        Run::start(self.memory.path(), self.data.path(), 1 << 30).unwrap()
    }

    /// The files and any segments.
    fn store(&self) -> Store {
        Store::open_data_directory(self.data.path()).unwrap()
    }

    fn folder(&self) -> PathBuf {
        folder::find(self.data.path()).unwrap().unwrap()
    }

    /// The files alone.
    fn disk(&self) -> Store {
        Store::open_folder(&self.folder()).unwrap()
    }

    fn files(&self) -> Vec<(FileName, PathBuf)> {
        let folder = self.folder();
        folder::list(&folder)
            .unwrap()
            .into_iter()
            .map(|name| (name.clone(), folder.join(name.spelled())))
            .collect()
    }

    fn remove(&self, kinds: &[Kind]) {
        let files = self.files().into_iter().filter(|(name, _)| kinds.contains(&name.kind));
        files.for_each(|(_, path)| fs::remove_file(path).unwrap());
    }
}

/// An interval that can be found in any sum: its one call is of an event that has its number for a name.
fn marked(number: i64, start: Timestamp, length: Nanos) -> Batch {
    let event = EventName { class: "Mark".into(), name: number.to_string().into() };
    let cell = Cell {
        event: 0,
        query: OTHER,
        origin: OTHER,
        session: OTHER,
        calls: 1,
        time: length,
        ..Cell::default()
    };
    let interval =
        Interval { start, end: start + length, watched: length, cells: vec![cell], ..Interval::default() };
    Batch {
        names: Names { events: vec![event], ..Names::default() },
        intervals: vec![interval],
        late_names: Vec::new(),
    }
}

/// Records these seconds as intervals of `length`, each marked with its first second.
fn record_marks(run: &mut Run, during: Range<i64>, length: i64) -> Vec<i64> {
    let marks: Vec<_> = during.step_by(length as usize).collect();
    marks.iter().for_each(|&mark| run.record(marked(mark, at(mark), seconds(length))).unwrap());
    marks
}

/// What the intervals of a scan cover.
struct Coverage {
    period: Option<Range<Timestamp>>,
    watched: Nanos,
    /// That of the longest.
    step: Nanos,
    damaged_blocks: u64,
    is_unreadable: bool,
}

fn scan(store: &Store, window: Range<Timestamp>, step: Option<i64>, lists: Lists) -> (Vec<Batch>, Coverage) {
    let mut scan =
        store.scan(Wanted { window, step: step.map(seconds), origin: Timestamp(0), lists }).unwrap();
    let batches: Vec<_> = scan.by_ref().map(Result::unwrap).collect();
    let intervals = || batches.iter().flat_map(|batch| &batch.intervals);
    let (start, end) = (intervals().map(|it| it.start).min(), intervals().map(|it| it.end).max());
    let coverage = Coverage {
        period: start.zip(end).map(|(start, end)| start..end),
        watched: intervals().map(|it| it.watched).sum(),
        step: intervals().map(|it| it.end.since(it.start)).max().unwrap_or_default(),
        damaged_blocks: scan.damaged_blocks(),
        is_unreadable: scan.unreadable().is_some(),
    };
    (batches, coverage)
}

/// The marks in a window, in order, each as often as it is found.
fn marks(store: &Store, window: Range<Timestamp>, step: Option<i64>) -> (Vec<i64>, Coverage) {
    let (batches, coverage) = scan(store, window, step, Lists::Cells);
    let found = sums(&batches, false, |names, cell| {
        Some(names.events[cell.event as usize].name.parse::<i64>().unwrap())
    });
    (found.into_iter().flat_map(|(mark, [_, calls, _])| vec![mark; calls as usize]).collect(), coverage)
}

/// Time, calls and errors by a key. Cells for which there is none are left out.
fn sums<K: Ord>(
    batches: &[Batch],
    with_small: bool,
    key: impl Fn(&Names, &Cell) -> Option<K>,
) -> BTreeMap<K, [u64; 3]> {
    let mut sums = BTreeMap::<K, [u64; 3]>::new();
    for Batch { names, intervals, .. } in batches {
        let cells = intervals
            .iter()
            .flat_map(|it| it.cells.iter().chain(it.small_queries.iter().filter(|_| with_small)));
        for (key, cell) in cells.filter_map(|cell| Some((key(names, cell)?, cell))) {
            let [time, calls, errors] = sums.entry(key).or_default();
            (*time, *calls, *errors) = (*time + cell.time.0, *calls + cell.calls, *errors + cell.errors);
        }
    }
    sums
}

fn by_event(batches: &[Batch]) -> BTreeMap<EventName, [u64; 3]> {
    sums(batches, false, |names, cell| Some(names.events[cell.event as usize].clone()))
}

fn by_query(batches: &[Batch]) -> BTreeMap<Work, [u64; 3]> {
    sums(batches, true, |names, cell| Some(names.queries.get(cell.query as usize)?.0))
}

fn by_origin(batches: &[Batch]) -> BTreeMap<Origin, [u64; 3]> {
    sums(batches, false, |names, cell| names.origins.get(cell.origin as usize).cloned())
}

/// A workload's batch in whole microseconds, which is what is kept.
fn rounded(workload: &mut Workload, start: i64, length: i64) -> Batch {
    let mut batch = workload.batch(at(start), seconds(length));
    batch.intervals[0].cells.iter_mut().for_each(|cell| cell.time.0 -= cell.time.0 % 1000);
    batch
}

/// Runs a property for several seeds, and names the one that fails.
fn for_seeds(count: u64, property: impl Fn(&mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        property(&mut Rng::with_seed(seed));
    }
}
