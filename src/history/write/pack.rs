//! Joining intervals in one block, where each name stands once and each figure is stored against the ones before.

use crate::history::codec::block::{Block, Kind, Span};
use crate::history::codec::{Stretch, encode_intervals, has_room_for};
use crate::history::dictionary::{Dictionary, LateNames, name_late};
use crate::history::model::{DAY, HOUR, Interval, MINUTE, Names};
use crate::history::sum::Sum;
use crate::history::thin::{Room, thin};

/// These decide what history takes on disk. `docs/history-format.md` has them too.
const SECOND_ROOM: Room = Room { cells: 180, queries: 10, query_latencies: 0, objects: 0, slow: 0 };
const MINUTE_ROOM: Room = Room { cells: 840, queries: 1000, query_latencies: 200, objects: 96, slow: 32 };
const SUM_ROOM: Room = Room { cells: 3000, queries: 2000, query_latencies: 500, objects: 512, slow: 256 };

fn follows(before: &Span, next: &Span, period: i64) -> bool {
    before.numbers.end == next.numbers.start
        && before.last.0.div_euclid(period) == next.last.0.div_euclid(period)
}

/// The seconds of a minute, or the minutes of an hour.
pub struct Pack {
    kind: Kind,
    run: u64,
    dictionary: Dictionary,
    intervals: Vec<(Span, Interval)>,
}

impl Pack {
    pub fn new(kind: Kind, run: u64) -> Self {
        Self { kind, run, dictionary: Dictionary::default(), intervals: Vec::new() }
    }

    /// Adds an interval. If it cannot join those so far, they are returned.
    pub fn add(&mut self, names: &Names, span: Span, mut interval: Interval) -> Option<Block> {
        let (room, period) =
            if self.kind == Kind::Seconds { (SECOND_ROOM, MINUTE) } else { (MINUTE_ROOM, HOUR) };
        if self.kind == Kind::Seconds {
            (interval.event_latencies, interval.query_latencies) = Default::default();
            (interval.objects, interval.slow) = Default::default();
        }
        let mut own = Dictionary::default();
        thin(names, &mut interval, room, &mut own);
        let joins = self.intervals.last().is_some_and(|(before, _)| follows(before, &span, period))
            && has_room_for(self.intervals.iter().map(|it| &it.1).chain([&interval]));
        let before = if joins { None } else { self.take(&LateNames::default()) };
        self.dictionary.adopt(&own.into_names(), &mut interval);
        self.intervals.push((span, interval));
        before
    }

    pub fn take(&mut self, late_names: &LateNames) -> Option<Block> {
        let Self { dictionary, intervals, kind, run } =
            std::mem::replace(self, Self::new(self.kind, self.run));
        let mut names = dictionary.into_names();
        name_late(&mut names, late_names);
        (!intervals.is_empty()).then(|| encode_intervals(kind, run, &Stretch { names, intervals }))
    }
}

/// Turns a file's recent minutes into those that are kept for long.
pub fn minutes(run: u64, recent: impl Iterator<Item = Stretch>) -> Vec<Block> {
    let (mut blocks, mut pack) = (Vec::new(), Pack::new(Kind::Minutes, run));
    for Stretch { names, intervals } in recent {
        blocks.extend(intervals.into_iter().filter_map(|(span, minute)| pack.add(&names, span, minute)));
    }
    blocks.extend(pack.take(&LateNames::default()));
    blocks
}

/// Adds intervals up to hours or to days.
pub fn sums(kind: Kind, run: u64, finer: impl Iterator<Item = Stretch>) -> Vec<Block> {
    let (mut blocks, mut sum, period) =
        (Vec::new(), Sum::default(), if kind == Kind::Days { DAY } else { HOUR });
    let close =
        |sum: &mut Sum| sum.take(&LateNames::default(), SUM_ROOM).map(|it| encode_intervals(kind, run, &it));
    for Stretch { names, intervals } in finer {
        for (span, interval) in intervals {
            if sum.span().is_some_and(|before| !follows(before, &span, period)) {
                blocks.extend(close(&mut sum));
            }
            sum.add(&names, &span, interval);
        }
    }
    blocks.extend(close(&mut sum));
    blocks
}
