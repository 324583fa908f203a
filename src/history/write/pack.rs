//! Joining intervals in one block, where each name stands once and each figure is stored against the ones before.

use crate::history::codec::block::{Block, Kind, Span};
use crate::history::codec::{Stretch, encode_intervals, has_room_for};
use crate::history::dictionary::{Dictionary, LateNames, name_late};
use crate::history::model::{HOUR, Interval, MINUTE, Names};
use crate::history::sum::Sum;
use crate::history::thin::{Room, thin};

/// These decide what history takes on disk. `docs/history-format.md` has them too.
const SECOND_ROOM: Room = Room { cells: 176, queries: 10, query_latencies: 0 };
const MINUTE_ROOM: Room = Room { cells: 840, queries: 1000, query_latencies: 200 };
const HOUR_ROOM: Room = Room { cells: 4096, queries: 2000, query_latencies: 500 };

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

/// Turns a file's recent minutes into the minutes and the hour that are kept for long.
pub fn pack_minutes(run: u64, recent: impl Iterator<Item = Stretch>) -> Vec<Block> {
    let (mut blocks, mut minutes, mut hour) = (Vec::new(), Pack::new(Kind::Minutes, run), Sum::default());
    let close = |hour: &mut Sum| {
        hour.take(&LateNames::default(), HOUR_ROOM).map(|sum| encode_intervals(Kind::Hours, run, &sum))
    };
    for Stretch { names, intervals } in recent {
        for (span, minute) in intervals {
            if hour.span().is_some_and(|before| !follows(before, &span, HOUR)) {
                blocks.extend(close(&mut hour));
            }
            hour.add(&names, &span, minute.clone());
            blocks.extend(minutes.add(&names, span, minute));
        }
    }
    blocks.extend(minutes.take(&LateNames::default()));
    blocks.extend(close(&mut hour));
    blocks
}
