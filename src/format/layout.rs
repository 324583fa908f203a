//! The segment's layout, frozen: the library does not compile if a field moves. `docs/format.md` has the
//! same numbers. A new field goes in padding or in a new table, and gets a line here.

use std::mem::offset_of;

use super::blockers::*;
use super::cell::{Cell, SharedTally};
use super::files::{FilePlace, SharedFileTally};
use super::header::{Guarded, Header, Saving, SharedFileId, SharedGeometry, SharedSetup, TableEntry};
use super::journal::JournalLine;
use super::lane::{Lane, SharedLaneSums, SharedPurpose, SharedRedo};
use super::mutex::RobustMutex;
use super::published::Published;
use super::record::{SharedRecord, SharedSubject};
use super::ring::Place;
use super::slot::*;
use super::stamped::Stamped;
use super::stats::{LatestWait, SharedFullReset, SharedLedger, Stats};
use super::tables::*;
use super::transaction::Transaction;

/// Sizes are frozen too: a struct that had grown would not fit the rows of an older file.
macro_rules! frozen {
    ($($type:ty: size == $size:literal { $($($field:tt).+ = $offset:literal),* })+) => {$(
        const _: () = assert!(size_of::<$type>() == $size);
        $(const _: () = assert!(offset_of!($type, $($field).+) == $offset);)*
    )+};
}

frozen! {
    Header: size == 4096 {
        magic = 0, version = 8, creation.segment_id = 16, creation.created_at = 24, creation.created_ticks = 32,
        creation.created_monotonic = 40, creation.clock_is_counter = 48, creation.clock_scale = 56,
        creation.max_bytes = 64, creation.reserved_bytes = 72, creation.file = 80, creation.data_directory = 104, epoch = 128,
        served = 136, full_reset = 144, tables = 256, host = 1536, monitor = 1664, heartbeat = 1728,
        lock = 1792, guarded = 1920, counters = 2048, counted_at = 2304, setup = 2816, ticked_at = 2856,
        logged_warnings = 2864, cores = 2872, saving = 2944
    }
    SharedSetup: size == 40 {
        history_seconds = 0, max_queries = 8, lacks_robust_futexes = 16, knows_monotonic_offset = 24,
        monotonic_offset = 32
    }
    Saving: size == 32 { blocks = 0, blockers = 8, busy_since = 16, failure = 24 }
    SharedFileId: size == 24 { device = 0, inode = 8, born_at = 16 }
    SharedFullReset: size == 32 { number = 0, at = 8, time = 16, fold = 24 }
    TableEntry: size == 40 { geometry = 0, length = 32 }
    SharedGeometry: size == 32 { stride = 0, chunk_shift = 8, capacity = 16, directory = 24 }
    Guarded: size == 72 {
        turn = 0, stalled_turn = 8, top = 16, grant = 24, last_session = 40, folds = 48,
        last_query_serial = 56, next_query_row = 64
    }
    RobustMutex: size == 64 {}
    Published<u64>: size == 24 { version = 0, copies = 8 }
    Stamped<u64>: size == 16 { stamp = 0, payload = 8 }

    Slot: size == 128 {
        life = 0, owner = 64, pid = 72, exited_at = 80, died_at = 88, folded_in = 96, ring = 104,
        baseline = 112, pinned_query = 120
    }
    Body: size == 98304 {
        head = 0, epoch = 8, first_full_reset = 16, reset_at = 24, leader = 32, lwlock_overflows = 40,
        progress = 48, nesting = 168, capture = 224, episode = 280, watches = 352, identity = 416,
        earlier_subject_time = 1032, blocked_by = 1040, statement = 1056, cpu = 1448, lanes_taken = 1456,
        client_addr = 1464, offer = 1600, files_taken = 1608, kernel_offset = 1616, transaction = 1656, stats = 2048
    }
    Transaction: size == 328 { state = 0, queries = 8 }
    SharedProgress: size == 56 { execution = 0, start = 8, query = 16, calls_before = 40, waited_before = 48 }
    SharedQueryKey: size == 24 { queryid = 0, database_and_role = 8, worker = 16 }
    SharedNesting: size == 24 { execution = 0, depth = 8, queryid = 16 }
    SharedCapture: size == 24 { level = 0, since = 8, before = 16 }
    SharedEpisode: size == 32 { start = 0, subject = 8 }
    SharedSubject: size == 24 { type_and_mode = 0, packed_fields = 8 }
    SharedIdentity: size == 304 {
        started_at = 0, procnumber_plus_one = 8, leader_pid = 16, dbid = 24, userid = 32, hides_text = 40,
        backend_type = 48, datname = 112, usename = 176, application_name = 240
    }
    Stats: size == 95232 { latest = 0, used = 64, max_since = 72, ledger = 80, keys = 152, cells = 1024 }
    LatestWait: size == 64 {
        sequence = 0, descriptor = 8, start = 16, end = 24, redo_count = 32, redo_total = 40, position = 48,
        requests = 56
    }
    SharedLedger: size == 32 { full_reset = 0, zeroing = 8, calls = 16, waited = 24 }
    Cell: size == 1024 { total = 0, max = 8, earlier_max = 16, buckets = 24 }

    OwnTotals: size == 16384 { lanes = 0, files = 12288 }
    FilePlace: size == 64 {}
    SharedFileTally: size == 56 {
        calls = 0, time = 8, database_and_number = 16, tablespace_and_event = 24, queryid = 32, database_and_role = 40,
        flags = 48
    }
    Lane: size == 768 { sums = 0, state = 672, purpose = 680, redo = 728, reported = 760 }
    SharedLaneSums: size == 672 { cpu = 0, elapsed = 8, max = 16, errors = 24, waits = 32, buckets = 224 }
    SharedPurpose: size == 48 { query = 0, row = 24, serial = 32, full_reset = 40 }
    SharedRedo: size == 32 { places = 0, parities = 8 }
    JournalLine: size == 64 {}

    RingOwner: size == 8 {}
    Place: size == 32 {}
    SharedRecord: size == 24 { first = 0, second = 8, third = 16 }
    NameKey: size == 8 {}
    NameText: size == 128 {}
    TotalKey: size == 32 { event = 0, backend_type = 8, folds = 16 }
    TotalRow: size == 2048 {}

    QueryHead: size == 128 {
        serial = 0, key = 8, full_reset = 32, folded_in = 40, has_text = 48, weight = 56, kernel = 64
    }
    SharedQueryTotals: size == 1024 { executions = 0, cpu = 8, waits = 16 }
    SharedTally: size == 24 { key = 0, calls = 8, time = 16 }
    SharedLatency: size == 1024 { elapsed = 0, max = 8, errors = 16, buckets = 24 }
    QueryText: size == 1024 {}
    SharedQueryNames: size == 128 { datname = 0, usename = 64 }
    FoldedLatencies: size == 4096 {}
    QueryBucket: size == 8 {}
    SharedFoldedQueries: size == 2056 { full_reset = 0, totals = 8 }

    SharedAnchor: size == 24 { ticks = 0, at = 8, scale = 16 }
    SharedPoint: size == 496 { at = 0, interval = 8, epoch = 16, cpu = 24, waits = 32 }
    SharedPointEvent: size == 16 { calls_above_event = 0, time = 8 }
    SharedPiece: size == 248 { index = 0, words = 8 }
    BlockerRow: size == 1016 { until = 0, entry = 8 }
    SharedBlocking: size == 1000 {
        waiter = 0, episode = 408, start = 416, dbid = 424, subject = 432, blocker = 456, blocker_xid = 864,
        blocker_state = 872, blocker_application_name = 936
    }
    SharedParty: size == 408 { session = 0, pid = 8, userid = 16, query = 24 }
    SharedBlockingDetails: size == 688 {
        position_plus_one = 0, flags = 8, waiters = 16, waiter_leader_pid = 24, blocker_xact_start = 32,
        blocker_usename = 40, blocker_backend_type = 104, blocker_client_addr = 168, blocker_state = 232,
        blocker_query = 296, statements_plus_one = 680
    }
    Stamped<StatementList>: size == 4096 {}
    SharedNamedRelation: size == 336 { database_and_number = 0, tablespace_and_relation = 8, datname = 16, relname = 80 }
}
