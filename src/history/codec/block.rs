//! A block: a header that says what it covers, and a payload. Each has a checksum of its own.

use std::ops::Range;

use crate::units::Timestamp;

pub const MAGIC: [u8; 4] = *b"wsH1";
pub const HEADER_BYTES: usize = 60;
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// What a block holds. Readers pass over kinds that they do not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Days = 1,
    Hours = 2,
    /// A minute in more detail than is kept for long.
    RecentMinute = 3,
    Minutes = 4,
    /// A second with its latencies.
    RecentSecond = 5,
    Seconds = 6,
    Texts = 7,
    LateNames = 8,
    Incidents = 9,
}

impl Kind {
    pub const ALL: [Self; 9] = {
        use Kind::*;
        [Days, Hours, RecentMinute, Minutes, RecentSecond, Seconds, Texts, LateNames, Incidents]
    };
    /// The kinds that hold intervals: the coarsest first, and of two alike the more detailed.
    pub const TIERS: &[Self] = Self::ALL.split_at(6).0;

    pub fn is_tier(self) -> bool {
        Self::TIERS.contains(&self)
    }
}

/// Consecutive seconds of one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    /// A run numbers its seconds as they come, whatever the wall clock does.
    pub numbers: Range<u64>,
    /// The earliest and the latest of their middles. A window holds a second if it holds its middle.
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Span {
    pub fn join(&self, next: &Self) -> Self {
        let numbers = self.numbers.start..next.numbers.end;
        Self { numbers, first: self.first.min(next.first), last: self.last.max(next.last) }
    }

    pub fn touches(&self, window: &Range<Timestamp>) -> bool {
        window.start <= self.last && self.first < window.end
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    /// `None` for a kind from a later release.
    pub kind: Option<Kind>,
    /// The id of the segment that it was recorded in.
    pub run: u64,
    pub span: Span,
    pub payload_bytes: usize,
    checksum: u32,
}

impl Head {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let half = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]));
        let word = |at: usize| u64::from(half(at)) | u64::from(half(at + 4)) << 32;
        if bytes[..4] != MAGIC || half(56) != crc32fast::hash(&bytes[..56]) {
            return None;
        }
        let [first, last] = [32, 40].map(|at| Timestamp(word(at) as i64));
        let head = Self {
            kind: Kind::ALL.into_iter().find(|&kind| kind as u32 == half(4)),
            run: word(8),
            span: Span { numbers: word(16)..word(24), first, last },
            payload_bytes: half(48) as usize,
            checksum: half(52),
        };
        (head.payload_bytes <= MAX_PAYLOAD_BYTES && word(16) <= word(24) && first <= last).then_some(head)
    }

    /// With the header.
    pub fn bytes(&self) -> usize {
        HEADER_BYTES + self.payload_bytes
    }
}

/// A block whose checksums hold.
#[derive(Clone)]
pub struct Block {
    pub head: Head,
    pub bytes: Vec<u8>,
}

impl Block {
    pub fn new(kind: Kind, run: u64, span: Span, payload: &[u8]) -> Self {
        let checksum = crc32fast::hash(payload);
        let mut bytes = Vec::with_capacity(HEADER_BYTES + payload.len());
        bytes.extend(MAGIC);
        bytes.extend((kind as u32).to_le_bytes());
        for word in [run, span.numbers.start, span.numbers.end, span.first.0 as u64, span.last.0 as u64] {
            bytes.extend(word.to_le_bytes());
        }
        bytes.extend((payload.len() as u32).to_le_bytes());
        bytes.extend(checksum.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes.extend(payload);
        Self { head: Head { kind: Some(kind), run, span, payload_bytes: payload.len(), checksum }, bytes }
    }

    pub fn check(bytes: Vec<u8>) -> Option<Self> {
        let head = Head::parse(&bytes)?;
        let is_whole =
            bytes.len() == head.bytes() && crc32fast::hash(&bytes[HEADER_BYTES..]) == head.checksum;
        is_whole.then_some(Self { head, bytes })
    }

    pub fn payload(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }
}
