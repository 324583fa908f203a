//! The monitor's part in keeping history: each second, and the sum of each minute, goes to the segment's log.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::codec::block::{Block, Kind, Span};
use super::codec::{KERNEL_UNIT, Lists, Stretch, decode_intervals, decode_late_names};
use super::codec::{encode_intervals, encode_late_names, encode_texts};
use super::dictionary::{Dictionary, LateNames};
use super::log;
use super::model::{Batch, HOUR, Interval, MINUTE, Names, SECOND, Work};
use super::sum::Sum;
use super::thin::{Room, thin};
use crate::format::tables::Table;
use crate::load::QueryKey;
use crate::model::{Counter, RelationKey};
use crate::segment::Segment;
use crate::units::{Nanos, Timestamp};

const SECOND_ROOM: Room = Room { cells: 2048, queries: 1000, query_latencies: 512, objects: 512, slow: 64 };
const MINUTE_ROOM: Room =
    Room { cells: 4096, queries: 2000, query_latencies: 1000, objects: 2048, slow: 512 };
/// A clock that keeps stepping back must not hold a minute open for ever.
const LONGEST_MINUTE: u64 = 90;
const TEXT_BYTES_A_SECOND: usize = 256 << 10;
/// Texts are told again before the log loses them, but not so often that they crowd out the rest.
const SECONDS_BETWEEN_TEXTS: u64 = 300;
const MOST_TOLD: usize = 1 << 16;

/// The seconds of a minute that is not over.
#[derive(Default)]
pub struct OpenMinute {
    sum: Sum,
    late_names: LateNames,
}

impl OpenMinute {
    /// Finds it in the log, as a monitor that died left it.
    pub fn recover(segment: &Segment) -> Self {
        let heads: Vec<_> = log::heads(segment, 0).collect();
        let open = heads.rsplit(|(_, head)| head.kind == Some(Kind::RecentMinute)).next().unwrap_or_default();
        let mut minute = Self::default();
        for block in open.iter().filter_map(|(position, head)| log::read(segment, *position, head)) {
            if block.head.kind == Some(Kind::LateNames) {
                minute.late_names.extend(decode_late_names(block.payload()).unwrap_or_default());
            } else if block.head.kind == Some(Kind::RecentSecond) {
                let Stretch { names, intervals } = decode_intervals(&block, Lists::All).unwrap_or_default();
                for (span, second) in intervals {
                    if !minute.admits(&span) {
                        minute.sum = Sum::default();
                    }
                    minute.sum.add(&names, &span, second);
                }
            }
        }
        minute
    }

    fn admits(&self, next: &Span) -> bool {
        self.sum.span().is_none_or(|span| {
            span.numbers.end == next.numbers.start
                && span.numbers.end - span.numbers.start < LONGEST_MINUTE
                && span.first.0.div_euclid(MINUTE) == next.first.0.div_euclid(MINUTE)
        })
    }

    pub fn close(&mut self, segment: &Segment) -> Option<Block> {
        let minute = self.sum.take(&std::mem::take(&mut self.late_names), within(segment, MINUTE_ROOM))?;
        Some(encode_intervals(Kind::RecentMinute, segment.creation.segment_id, &minute))
    }
}

/// In a small log, one block must not push out all others.
fn within(segment: &Segment, room: Room) -> Room {
    let most = log::capacity_bytes(segment) / 128;
    Room {
        cells: room.cells.min(most),
        queries: room.queries.min(most / 4),
        query_latencies: room.query_latencies.min(most / 4),
        objects: room.objects.min(most / 4),
        slow: room.slow.min(most / 16),
    }
}

fn relations_in(Stretch { names, intervals }: &Stretch) -> Vec<(RelationKey, u32)> {
    let mut from = vec![0; names.objects.len()];
    for cell in intervals.iter().flat_map(|(_, interval)| &interval.objects) {
        let dbid = names.origins.get(cell.origin as usize).and_then(|origin| origin.dbid);
        from.get_mut(cell.object as usize).zip(dbid).into_iter().for_each(|(from, dbid)| *from = dbid);
    }
    names.objects.iter().map(|(object, _)| object.key).zip(from).collect()
}

/// The queries whose texts the log has been given, since this second, hour and position.
#[derive(Default)]
struct Told {
    queries: HashSet<QueryKey>,
    second: u64,
    hour: i64,
    position: u64,
}

pub struct Recorder {
    segment: Arc<Segment>,
    next_second: u64,
    minute: OpenMinute,
    told: Told,
    /// Those of the last second, each with the database of a process that used it.
    relations: Vec<(RelationKey, u32)>,
    /// The nanoseconds that rounding has yet to give to some cell: of time, of objects' time, on a processor, and in the
    /// run queue.
    remainders: [u64; 4],
}

impl Recorder {
    pub fn new(segment: Arc<Segment>) -> Self {
        let (minute, next_second) = (OpenMinute::recover(&segment), log::next_second(&segment));
        Self {
            segment,
            next_second,
            minute,
            told: Told::default(),
            relations: Vec::new(),
            remainders: [0; 4],
        }
    }

    /// Keeps what the collector has found since its last batch.
    pub fn record(&mut self, Batch { names, intervals, late_names }: Batch) {
        if log::capacity_bytes(&self.segment) == 0 {
            return;
        }
        if let Some(first) = late_names.iter().map(|(execution, _)| execution.started_at).min() {
            let last = intervals.last().map_or_else(Timestamp::now, Interval::middle).max(first);
            self.append_note(Kind::LateNames, first, last, &encode_late_names(&late_names));
            self.minute.late_names.extend(late_names);
        }
        intervals.into_iter().for_each(|second| self.record_second(&names, second));
    }

    fn record_second(&mut self, names: &Names, mut second: Interval) {
        // The wall clock has stepped.
        if second.end < second.start || second.end.since(second.start) > second.watched + Nanos(SECOND as u64)
        {
            second.start = second.end - second.watched;
        }
        self.round(&mut second);
        let (middle, end) = (second.middle(), second.end);
        let span = Span {
            numbers: self.next_second..self.next_second.saturating_add(1),
            first: middle,
            last: middle,
        };
        self.next_second = span.numbers.end;
        if !self.minute.admits(&span) {
            self.close_minute();
        }
        self.minute.sum.add(names, &span, second.clone());

        let mut kept = Dictionary::default();
        thin(names, &mut second, within(&self.segment, SECOND_ROOM), &mut kept);
        let stretch = Stretch { names: kept.into_names(), intervals: vec![(span, second)] };
        self.tell_texts(names, &stretch.names, middle);
        self.relations = relations_in(&stretch);
        if !self.append(&encode_intervals(Kind::RecentSecond, self.segment.creation.segment_id, &stretch)) {
            self.segment.counter(Counter::HistoryGaps).add(1);
        }
        if end.0.div_euclid(MINUTE) != middle.0.div_euclid(MINUTE) {
            self.close_minute();
        }
    }

    /// The relations that the last second needs names for, once.
    pub fn take_relations(&mut self) -> Vec<(RelationKey, u32)> {
        std::mem::take(&mut self.relations)
    }

    /// Nanoseconds are noise that no compression removes. Rounding once, here, gives every tier the same sums.
    fn round(&mut self, second: &mut Interval) {
        let mut carry = |time: &mut Nanos, kind: usize, unit: u64| {
            if time.0 != 0 {
                let whole = time.0.saturating_add(self.remainders[kind]);
                (self.remainders[kind], time.0) = (whole % unit, whole - whole % unit);
            }
        };
        for cell in &mut second.cells {
            carry(&mut cell.time, 0, 1000);
            carry(&mut cell.kernel.on_cpu, 2, KERNEL_UNIT);
            carry(&mut cell.kernel.run_queue, 3, KERNEL_UNIT);
        }
        second.objects.iter_mut().for_each(|cell| carry(&mut cell.time, 1, 1000));
        let executions = second.query_latencies.iter_mut().map(|it| &mut it.executions);
        for time in executions.flat_map(|it| [&mut it.total, &mut it.max]) {
            time.0 = time.0.saturating_add(500) / 1000 * 1000;
        }
    }

    /// Each hour's blocks are preceded by their texts, so that a file of texts can begin at any hour.
    fn tell_texts(&mut self, names: &Names, kept: &Names, now: Timestamp) {
        let (hour, position, told) = (now.0.div_euclid(HOUR), log::end(&self.segment), &mut self.told);
        let lap = self.segment.store.capacity(Table::HistoryLog) as u64;
        let is_fading =
            position - told.position > lap / 4 && self.next_second - told.second > SECONDS_BETWEEN_TEXTS;
        if hour != told.hour || is_fading || told.queries.len() > MOST_TOLD {
            *told = Told { queries: HashSet::new(), second: self.next_second, hour, position };
        }
        let untold = kept.queries.iter().filter_map(|(work, _)| match work {
            Work::Query(key) if !told.queries.contains(key) => Some(*key),
            _ => None,
        });
        let untold: Vec<_> = untold.collect();
        if untold.is_empty() {
            return;
        }
        let known: HashMap<_, _> =
            names.queries.iter().filter_map(|(work, text)| Some((work, text.as_ref()?))).collect();
        let mut left = TEXT_BYTES_A_SECOND.min(log::capacity_bytes(&self.segment) / 8);
        let text_of = |key| {
            let text = *known.get(&Work::Query(key))?;
            left = left.checked_sub(text.len())?;
            Some((key, text.clone()))
        };
        let texts: Vec<_> = untold.into_iter().filter_map(text_of).collect();
        if !texts.is_empty() && self.append_note(Kind::Texts, now, now, &encode_texts(&texts)) {
            self.told.queries.extend(texts.into_iter().map(|(key, _)| key));
        }
    }

    fn append_note(&self, kind: Kind, first: Timestamp, last: Timestamp, payload: &[u8]) -> bool {
        let span = Span { numbers: self.next_second..self.next_second, first, last };
        self.append(&Block::new(kind, self.segment.creation.segment_id, span, payload))
    }

    fn append(&self, block: &Block) -> bool {
        log::append(&self.segment, block).is_ok()
    }

    pub fn close_minute(&mut self) {
        if let Some(block) = self.minute.close(&self.segment) {
            self.append(&block);
        }
    }
}
