//! The segment's tables, and the rows of those that all sessions share.

use super::blockers::{BlockerRow, BlockingDetails, StatementList};
use super::cell::{Cell, Tally};
use super::files::{FILE_TALLIES, FilePlace};
use super::journal::JournalLine;
use super::kept::KEPT_PLACES;
use super::lane::{LANES, Lane};
use super::plain::{FixedText, Label, plain_struct};
use super::published::Published;
use super::ring::Place;
use super::slot::{Body, QueryKey, SharedQueryKey, Slot};
use super::stamped::Stamped;
use crate::clock::Scale;
use crate::histogram::BUCKETS;
use crate::model::RelationKey;
use crate::sync::{Word, sized};
use crate::units::{Nanos, Ticks, Timestamp};

/// A type whose values are the rows of one table.
///
/// # Safety
///
/// Any bytes must be a valid value, and every byte that is used must be in a [`Word`] or a mutex.
pub unsafe trait Row: Sync {
    const TABLE: Table;
}

/// What follows each row of one table. In an older file the stride is shorter, and there is none.
///
/// # Safety
///
/// As for a [`Row`].
pub unsafe trait Tail: Sync {
    const TABLE: Table;
}

/// How many rows a host would like a table to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Always(u64),
    Queries,
    HistorySeconds,
    HistoryPieces,
    JournalLines,
}

/// What decides a table's capacity and its budget. `segment::plan` does the sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The rows that are wanted, or as many chunks as fit, with their companions, in one `share`th of the limit.
    Rows {
        wanted: Wanted,
        share: u64,
    },
    /// The same, for a circular log. Its first chunk is there from the start.
    Log {
        wanted: Wanted,
        share: u64,
    },
    /// The same, but a power of two, and all there from the start: hooks write to any of it.
    Whole {
        wanted: Wanted,
        share: u64,
    },
    /// A companion: it has a row for each row of that table, and they are committed together.
    Beside(Table),
    /// A hash table over that table's rows, in one chunk.
    IndexOf(Table),
    One,
    /// Sessions and rings divide what the other tables leave.
    Pooled,
}

/// Declares each table: its number, its row and any [`Tail`], how many rows are committed at a time (a power of two), its
/// [`Size`], and the methods of `Locked` that repair it after a holder of the lock has died.
macro_rules! tables {
    ($($(#[$doc:meta])* $number:literal $table:ident: $row:ty $(| $tail:ty)?, chunk $per_chunk:literal, $size:expr
        $(, repair $repair:ident)*;)+) => {
        /// A table's number in the header. New tables take the next number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Table { $($(#[$doc])* $table = $number),+ }

        impl Table {
            pub const ALL: &[Self] = &[$(Self::$table),+];

            /// The least size of a row, and its alignment.
            pub const fn row_layout(self) -> std::alloc::Layout {
                match self { $(Self::$table => std::alloc::Layout::new::<$row>()),+ }
            }

            /// The size of a row and its tail.
            pub const fn stride(self) -> u64 {
                (match self { $(Self::$table => size_of::<$row>() $(+ size_of::<$tail>())?),+ }) as u64
            }

            /// The least number of rows in a chunk.
            pub const fn rows_per_chunk(self) -> u64 {
                match self { $(Self::$table => $per_chunk),+ }
            }

            pub const fn size(self) -> Size {
                use {Size::*, Table::*, Wanted::*};
                match self { $(Self::$table => $size),+ }
            }
        }

        $(
            // SAFETY: each of these is `repr(C)` and made of words and mutexes alone.
            unsafe impl Row for $row {
                const TABLE: Table = Table::$table;
            }
            $(
                // SAFETY: likewise.
                unsafe impl Tail for $tail {
                    const TABLE: Table = Table::$table;
                }
            )?
            const _: () = assert!(Table::ALL[$number] as usize == $number && u64::is_power_of_two($per_chunk));
        )+

        macro_rules! repair_tables {
            ($locked:expr) => { $($($locked.$repair();)*)+ };
        }
        pub(crate) use repair_tables;
    };
}

tables! {
    0 Slots: Slot, chunk 128, Pooled, repair wake_writers;
    1 Bodies: Body | OwnTotals, chunk 1, Beside(Slots), repair finish_lane_fold;
    2 RingOwners: RingOwner, chunk 512, Pooled;
    /// Here a row is a whole ring, of as many places as its stride holds.
    3 Rings: Place, chunk 1, Beside(RingOwners);
    4 NameKeys: NameKey, chunk 512, Rows { wanted: Always(8192), share: 32 };
    5 NameTexts: NameText, chunk 64, Beside(NameKeys);
    6 TotalKeys: TotalKey, chunk 32, Rows { wanted: Always(4096), share: 16 }, repair undo_fold;
    7 TotalRows: TotalRow, chunk 16, Beside(TotalKeys);
    8 QueryHeads: QueryHead, chunk 32, Rows { wanted: Queries, share: 8 }, repair undo_eviction;
    9 QueryTotals: SharedQueryTotals | SharedLatency, chunk 16, Beside(QueryHeads), repair clear_spilled_queries;
    10 QueryTexts: QueryText | SharedQueryNames, chunk 32, Beside(QueryHeads);
    11 QueryIndex: QueryBucket, chunk 1, IndexOf(QueryHeads);
    12 FoldedQueries: Published<FoldedQueries> | FoldedLatencies, chunk 1, One;
    13 Anchors: Stamped<Anchor>, chunk 128, Log { wanted: Always(4096), share: 256 };
    14 History: Stamped<Point>, chunk 64, Log { wanted: HistorySeconds, share: 8 };
    15 Blockers: BlockerRow, chunk 16, Log { wanted: Always(2048), share: 16 };
    16 BlockerDetails: Published<BlockingDetails>, chunk 16, Beside(Blockers);
    17 HistoryLog: Stamped<Piece>, chunk 64, Log { wanted: HistoryPieces, share: 16 };
    18 Journal: JournalLine, chunk 1, Whole { wanted: JournalLines, share: 64 };
    19 Relations: Stamped<NamedRelation>, chunk 16, Log { wanted: Always(8192), share: 128 };
    20 Transactions: Stamped<StatementList>, chunk 1, Log { wanted: Always(256), share: 256 };
}

impl Table {
    /// Its companions, and then itself.
    pub fn with_companions(self) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |table| table.size() == Size::Beside(self)).chain([self])
    }
}

/// What a session adds up by itself, beside its cells.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct OwnTotals {
    pub lanes: [Lane; LANES],
    pub files: [FilePlace; FILE_TALLIES],
}

/// How often a ring has been taken, above the slot that last took it. It is in use if that slot still says so.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct RingOwner(pub Word);

impl RingOwner {
    pub fn slot(&self) -> usize {
        self.0.get() as u32 as usize
    }

    pub fn pass_to(&self, slot: usize) {
        // TURN: whoever sees this also sees that the ring's last holder has lost it.
        self.0.release(((self.0.get() >> 32) + 1) << 32 | slot as u64);
    }
}

/// What a name is for: a kind in the top byte, and a number that depends on the kind.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct NameKey(pub Word);

pub type Name = FixedText<{ sized(16, 1) }>;

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct NameText(pub [Word; sized(16, 1)]);

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct TotalKey {
    /// An event key.
    pub event: Word,
    /// The number of the backend type's name.
    pub backend_type: Word,
    /// The fold that wrote each version of the row, or 0.
    pub folds: [Word; 2],
}

/// Two versions. The later one that a committed fold wrote is the one that counts.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct TotalRow(pub [Cell; 2]);

#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct QueryHead {
    /// Different for each query that the row ever holds, and 0 while it holds none.
    pub serial: Word,
    pub key: SharedQueryKey,
    /// The number of the last reset of everything before the row was made.
    pub full_reset: Word,
    /// The version of the folded queries that includes this row, or 0.
    pub folded_in: Word,
    /// Not 0 once the row's text is whole.
    pub has_text: Word,
    /// Grows with each execution and decays at each eviction. The lightest rows are evicted.
    pub weight: Word,
    /// The scheduler's figures: nanoseconds on a processor, and in the run queue.
    pub kernel: [Word; 2],
}

/// The query rows before this one take the executions that could get no row: a leader's, then a worker's.
pub const FIRST_ROW: usize = 2;

/// Events that a query's row tells apart. The last is for overflow.
pub const QUERY_EVENTS: usize = sized(42, 2);
/// Those that any event may take. The rest are [kept](super::kept) for heavy ones.
pub const OPEN_QUERY_EVENTS: usize = QUERY_EVENTS - 1 - sized(KEPT_PLACES, 0);

plain_struct! {
    /// Only format 1 has `executions` here. Since then they are the sum of the [`Latency`].
    QueryTotals / SharedQueryTotals { executions: u64, cpu: Nanos, waits: [Tally; QUERY_EVENTS] }
}

impl Default for QueryTotals {
    fn default() -> Self {
        Self { executions: 0, cpu: Nanos(0), waits: [Tally::default(); QUERY_EVENTS] }
    }
}

plain_struct! {
    /// How long a query's executions took.
    Latency / SharedLatency { elapsed: Nanos, max: Nanos, errors: u64, buckets: [u64; BUCKETS] }
}

impl Default for Latency {
    fn default() -> Self {
        Self { elapsed: Nanos(0), max: Nanos(0), errors: 0, buckets: [0; BUCKETS] }
    }
}

impl Latency {
    pub fn add(&mut self, other: &Self) {
        self.buckets
            .iter_mut()
            .zip(other.buckets)
            .for_each(|(count, more)| *count = count.wrapping_add(more));
        self.errors = self.errors.wrapping_add(other.errors);
        (self.elapsed, self.max) = (self.elapsed + other.elapsed, self.max.max(other.max));
    }
}

plain_struct! {
    /// What a query's database and role were called when its row was made, where its session knew.
    #[derive(Default)]
    QueryNames / SharedQueryNames { datname: Label, usename: Label }
}

pub type StatementText = FixedText<{ sized(128, 1) }>;

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct QueryText(pub [Word; sized(128, 1)]);

/// A query row's number, or 0. The index is an open-addressed hash table of these, and only a hint.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct QueryBucket(pub Word);

plain_struct! {
    /// The sums of the evicted queries.
    #[derive(Default)]
    FoldedQueries / SharedFoldedQueries {
        /// The reset of everything that they date from.
        full_reset: u64,
        /// For leaders, and for workers.
        totals: [QueryTotals; 2],
    }
}

/// For each copy of the [`FoldedQueries`], the leaders' and the workers'.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct FoldedLatencies([[SharedLatency; 2]; 2]);

impl FoldedLatencies {
    pub fn of_version(&self, version: u64) -> &[SharedLatency; 2] {
        &self.0[version as usize & 1]
    }
}

plain_struct! {
    /// Ties the clock to the wall clock, from this moment until the next anchor.
    #[derive(Default)]
    Anchor / SharedAnchor { ticks: Ticks, at: Timestamp, scale: Scale }
}

/// Events that a point of history tells apart. The last takes the rest, if there are more.
pub const POINT_EVENTS: usize = sized(29, 1);

plain_struct! {
    /// One event's load. Zeros if unused; event 0 with any load is the rest.
    #[derive(Default)]
    PointEvent / SharedPointEvent { calls_above_event: u64, time: Nanos }
}

plain_struct! {
    /// The load in one interval.
    #[derive(Default)]
    Point / SharedPoint {
        at: Timestamp,
        interval: Nanos,
        epoch: u64,
        cpu: Nanos,
        waits: [PointEvent; POINT_EVENTS],
    }
}

pub const PIECE_WORDS: usize = sized(30, 1);

plain_struct! {
    /// Some bytes of a block of history, and which of the block's pieces they are.
    #[derive(Default)]
    Piece / SharedPiece { index: u64, words: [u64; PIECE_WORDS] }
}

plain_struct! {
    /// What the host has said a relation or a file is. Of two entries with one key, the later counts.
    #[derive(Default)]
    NamedRelation / SharedNamedRelation {
        database_and_number: u64,
        tablespace_and_relation: u64,
        datname: Label,
        relname: FixedText<{ sized(32, 0) }>,
    }
}

impl SharedNamedRelation {
    pub fn key(&self) -> RelationKey {
        let (ids, tablespace) = (self.database_and_number.get(), self.tablespace_and_relation.get() >> 32);
        RelationKey { dbid: (ids >> 32) as u32, tablespace: tablespace as u32, number: ids as u32 }
    }
}

impl QueryKey {
    /// The head's key is this one.
    pub fn is(&self, head: &QueryHead) -> bool {
        let key = &head.key;
        key.queryid.get() == self.queryid
            && key.database_and_role.get() == self.database_and_role
            && key.worker.get() == self.worker
    }
}
