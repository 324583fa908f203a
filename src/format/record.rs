//! The three words of a ring record.
//!
//! ```text
//!            first           second (56 bits | 8)             third (32 | 32)
//! wait       start ticks     nanoseconds      | activity:kind  execution | event
//! marker     ticks           0                | kind           execution | 0
//! nested     ticks           query id, low 56 | kind           execution | depth:query id, top 8
//! subject    fields 1:0      field 2:mode:type| kind           execution | field 3      before its wait
//! text       bytes 0-7       bytes 8-14       | kind           execution | piece:bytes 15-17  before its id or totals
//! text's id  query id        0                | kind           execution | 0            after a nested one's text
//! totals     query id        nanoseconds waited | kind         execution | waits, low 32  before its end
//! end        start ticks     nanoseconds elapsed | kind        execution | waits, top 24:outcome
//! ```
//!
//! The kind has the low five bits of its byte. `execution` is the low half of the id, or 0 outside any.

use super::plain::plain_struct;
use crate::model::{Activity, Outcome, TraceKind};
use crate::units::{Nanos, Ticks, WaitEvent};

/// Says which nested statement the text before it is of.
pub const NESTED_TEXT: u8 = 28;
/// A piece of the text of a nested statement, or of an execution that ends with no query.
pub const TEXT: u8 = 29;
const TEXT_BYTES: usize = 18;
/// The first half of a wait that has a subject.
pub const SUBJECT: u8 = 30;
/// The first half of an execution's end.
pub const TOTALS: u8 = 31;

plain_struct! {
    #[derive(Default)]
    Record / SharedRecord { first: u64, second: u64, third: u64 }
}

plain_struct! {
    /// What a wait is for, such as which lock. The host gives each type a name and a description.
    #[derive(Default)]
    Subject / SharedSubject {
        /// The type in the low byte, where 0 means that there is no subject, and the mode in the next.
        type_and_mode: u64,
        /// Four 32-bit numbers.
        packed_fields: [u64; 2],
    }
}

impl Subject {
    pub fn new(subject_type: u8, mode: u8, fields: [u32; 4]) -> Self {
        let pair = |at: usize| u64::from(fields[at]) | u64::from(fields[at + 1]) << 32;
        Self {
            type_and_mode: u64::from(subject_type) | u64::from(mode) << 8,
            packed_fields: [pair(0), pair(2)],
        }
    }

    pub fn subject_type(&self) -> u8 {
        self.type_and_mode as u8
    }

    pub fn mode(&self) -> u8 {
        (self.type_and_mode >> 8) as u8
    }

    pub fn in_mode(self, mode: u8) -> Self {
        Self { type_and_mode: u64::from(self.subject_type()) | u64::from(mode) << 8, ..self }
    }

    pub fn field(&self, index: usize) -> Option<u32> {
        self.packed_fields.get(index / 2).map(|pair| (pair >> (index % 2 * 32)) as u32)
    }
}

impl Record {
    #[inline(always)]
    fn new(kind: u8, execution: u64, first: u64, wide: u64, narrow: u32) -> Self {
        Self { first, second: wide << 8 | u64::from(kind), third: execution << 32 | u64::from(narrow) }
    }

    #[inline(always)]
    pub fn wait(execution: u64, event: WaitEvent, activity: Activity, start: Ticks, duration: Nanos) -> Self {
        Self::new(TraceKind::Wait as u8 | (activity as u8) << 5, execution, start.0, duration.0, event.0)
    }

    pub fn marker(execution: u64, kind: TraceKind, at: Ticks) -> Self {
        Self::new(kind as u8, execution, at.0, 0, 0)
    }

    pub fn nested(execution: u64, kind: TraceKind, at: Ticks, queryid: u64, depth: u32) -> Self {
        Self::new(kind as u8, execution, at.0, queryid, depth << 8 | (queryid >> 56) as u32)
    }

    pub fn subject(execution: u64, subject: &Subject) -> Self {
        let [low, high] = subject.packed_fields;
        let wide = (high & 0xFFFF_FFFF) << 16 | subject.type_and_mode & 0xFFFF;
        Self::new(SUBJECT, execution, low, wide, (high >> 32) as u32)
    }

    /// The records that hold `text`, numbered from 0.
    pub fn text(execution: u64, text: &[u8]) -> impl Iterator<Item = Self> {
        text.chunks(TEXT_BYTES).zip(0u32..).map(move |(piece, number)| {
            let word = |bytes: std::ops::Range<usize>| {
                bytes.rev().fold(0, |word, at| word << 8 | u64::from(piece.get(at).copied().unwrap_or(0)))
            };
            Self::new(TEXT, execution, word(0..8), word(8..15), number << 24 | word(15..TEXT_BYTES) as u32)
        })
    }

    pub fn nested_text(execution: u64, queryid: u64) -> Self {
        Self::new(NESTED_TEXT, execution, queryid, 0, 0)
    }

    /// Adds a piece to a text. A text whose start was overwritten stays empty.
    pub fn add_to_text(self, text: &mut Vec<u8>) {
        if text.len() == (self.third as u32 >> 24) as usize * TEXT_BYTES {
            let [first, second, third] = [self.first, self.second, self.third].map(u64::to_le_bytes);
            text.extend(first.iter().chain(&second[1..]).chain(&third[..3]).take_while(|&&byte| byte != 0));
        }
    }

    /// The two records that end an execution.
    pub fn end(execution: u64, ended: &EndedExecution) -> [Self; 2] {
        let narrow = ((ended.waits >> 32) as u32) << 8 | ended.outcome as u32;
        [
            Self::new(TOTALS, execution, ended.queryid, ended.waited.0, ended.waits as u32),
            Self::new(TraceKind::ExecutionEnd as u8, execution, ended.start.0, ended.elapsed.0, narrow),
        ]
    }

    #[inline(always)]
    pub fn kind(&self) -> u8 {
        self.second as u8 & 31
    }

    #[inline(always)]
    pub fn activity_code(&self) -> u8 {
        self.second as u8 >> 5
    }

    #[inline(always)]
    pub fn execution(&self) -> u32 {
        (self.third >> 32) as u32
    }

    #[inline(always)]
    pub fn ticks(&self) -> Ticks {
        Ticks(self.first)
    }

    #[inline(always)]
    pub fn duration(&self) -> Nanos {
        Nanos(self.second >> 8)
    }

    #[inline(always)]
    pub fn event(&self) -> WaitEvent {
        WaitEvent(self.third as u32)
    }

    /// The query id and depth of a nested marker.
    pub fn to_nested(self) -> (u64, u32) {
        (self.third << 56 | self.second >> 8, self.third as u32 >> 8)
    }

    pub fn to_subject(self) -> Subject {
        let high = self.third << 32 | (self.second >> 24) & 0xFFFF_FFFF;
        Subject { type_and_mode: (self.second >> 8) & 0xFFFF, packed_fields: [self.first, high] }
    }

    /// The query id in a totals record, or in the one after a nested statement's text.
    pub fn queryid(&self) -> u64 {
        self.first
    }

    /// What an end record and the totals record before it say.
    pub fn to_ended(self, totals: Self) -> EndedExecution {
        EndedExecution {
            queryid: totals.queryid(),
            start: self.ticks(),
            elapsed: self.duration(),
            waited: totals.duration(),
            waits: u64::from(self.third as u32 >> 8) << 32 | u64::from(totals.third as u32),
            outcome: Outcome::from_code(self.third & 0xFF).unwrap_or(Outcome::Error),
        }
    }
}

/// All that the ring says of an execution at its end, so that it can be listed when its start is overwritten.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EndedExecution {
    pub queryid: u64,
    pub start: Ticks,
    pub elapsed: Nanos,
    pub waited: Nanos,
    pub waits: u64,
    pub outcome: Outcome,
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_record_gives_back_what_went_in() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let (execution, at, queryid) = (random.u64(..), Ticks(random.u64(..)), random.u64(..));
            let (long, event) = (Nanos(random.u64(..1 << 56)), WaitEvent(random.u32(..)));

            let wait = Record::wait(execution, event, Activity::MainLoop, at, long);
            assert_eq!((wait.event(), wait.ticks(), wait.duration()), (event, at, long));
            assert_eq!((wait.kind(), wait.activity_code(), wait.execution()), (0, 4, execution as u32));

            let depth = random.u32(..1 << 24);
            let nested = Record::nested(execution, TraceKind::NestedEnd, at, queryid, depth);
            assert_eq!(nested.to_nested(), (queryid, depth));

            let fields = [(); 4].map(|()| random.u32(..));
            let subject = Subject::new(random.u8(..), random.u8(..), fields);
            assert_eq!(Record::subject(execution, &subject).to_subject(), subject);
            assert_eq!([0, 1, 2, 3].map(|index| subject.field(index)), fields.map(Some));

            let (text, mut copy) = (Vec::from_iter((0..random.usize(..400)).map(|_| random.u8(1..))), vec![]);
            Record::text(execution, &text).skip(1).for_each(|piece| piece.add_to_text(&mut copy));
            assert_eq!(copy, []);
            Record::text(execution, &text).for_each(|piece| piece.add_to_text(&mut copy));
            assert_eq!(copy, text);

            let (waited, waits) = (Nanos(long.0 / 2), random.u64(..1 << 56));
            let ended =
                EndedExecution { queryid, start: at, elapsed: long, waited, waits, outcome: Outcome::Commit };
            let [totals, end] = Record::end(execution, &ended);
            assert_eq!(end.to_ended(totals), ended);
        }
    }
}
