//! The segment's tables, and the rows of those that all sessions share.

use super::blockers::{BlockerRow, BlockingDetails};
use super::cell::Cell;
use super::plain::{FixedText, plain_struct};
use super::published::Published;
use super::ring::Place;
use super::slot::{Body, QueryKey, SharedQueryKey, Slot};
use super::stamped::Stamped;
use crate::clock::Scale;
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

macro_rules! tables {
    ($($(#[$doc:meta])* $number:literal $table:ident: $row:ty, $per_chunk:literal $(, beside $leader:ident)?;)+) => {
        /// A table's number in the header. New tables take the next number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Table { $($(#[$doc])* $table = $number),+ }

        impl Table {
            pub const ALL: &[Self] = &[$(Self::$table),+];

            /// The least size of a row, and its alignment.
            pub const fn row_layout(self) -> std::alloc::Layout {
                match self { $(Self::$table => std::alloc::Layout::new::<$row>()),+ }
            }

            /// How many rows are committed at a time: a power of two, or 0 for all.
            pub const fn rows_per_chunk(self) -> usize {
                match self { $(Self::$table => $per_chunk),+ }
            }

            /// The table that this one has a row for each row of. That is itself, unless it is a companion.
            pub const fn leader(self) -> Self {
                match self { $(Self::$table => [$(Self::$leader,)? self][0]),+ }
            }

            /// Its companions, and then itself.
            pub fn with_companions(self) -> impl Iterator<Item = Self> {
                Self::ALL.iter().copied().rev().filter(move |table| table.leader() == self)
            }
        }

        $(
            // SAFETY: each of these is `repr(C)` and made of words and mutexes alone.
            unsafe impl Row for $row {
                const TABLE: Table = Table::$table;
            }
        )+
    };
}

tables! {
    0 Slots: Slot, 128;
    /// One for each slot.
    1 Bodies: Body, 1, beside Slots;
    2 RingOwners: RingOwner, 512;
    /// One for each ring owner. Here a row is a whole ring, of as many places as its stride holds.
    3 Rings: Place, 1, beside RingOwners;
    4 NameKeys: NameKey, 512;
    /// One for each name key.
    5 NameTexts: NameText, 64, beside NameKeys;
    6 TotalKeys: TotalKey, 128;
    /// One for each total key.
    7 TotalRows: TotalRow, 16, beside TotalKeys;
    8 QueryHeads: QueryHead, 32;
    /// One for each query head.
    9 QueryTotals: SharedQueryTotals, 16, beside QueryHeads;
    /// One for each query head.
    10 QueryTexts: QueryText, 16, beside QueryHeads;
    11 QueryIndex: QueryBucket, 0;
    /// One row.
    12 FoldedQueries: Published<FoldedQueries>, 1;
    /// A circular log.
    13 Anchors: Stamped<Anchor>, 128;
    /// A circular log.
    14 History: Stamped<Point>, 64;
    /// A circular log.
    15 Blockers: BlockerRow, 16;
    /// One for each row of the blockers.
    16 BlockerDetails: Published<BlockingDetails>, 16, beside Blockers;
}

/// The number of the slot that last took a ring. The ring is in use if that slot still says so.
#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct RingOwner(pub Word);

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
}

/// Events that a query's row tells apart. The last is for overflow.
pub const QUERY_EVENTS: usize = sized(42, 2);

plain_struct! {
    /// So many waits for one event key, taking so long.
    #[derive(Default)]
    Tally / SharedTally { key: u64, calls: u64, time: Nanos }
}

plain_struct! {
    QueryTotals / SharedQueryTotals { executions: u64, cpu: Nanos, waits: [Tally; QUERY_EVENTS] }
}

impl Default for QueryTotals {
    fn default() -> Self {
        Self { executions: 0, cpu: Nanos(0), waits: [Tally::default(); QUERY_EVENTS] }
    }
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

impl QueryKey {
    /// The head's key is this one.
    pub fn is(&self, head: &QueryHead) -> bool {
        let key = &head.key;
        key.queryid.get() == self.queryid
            && key.database_and_role.get() == self.database_and_role
            && key.worker.get() == self.worker
    }
}
