//! The row of `waitscope_info`.

use super::declaration::{Audience, row};
use crate::model::{Counter, FullInfo, Info};

/// Declares a row that has the columns of an [`Info`], and then any more.
macro_rules! info_row {
    ($type:ty, |$row:ident| $info:expr, { $($more:tt)* }) => {
        info_row!($type, |$row| $info, { $($more)* }, [
            SessionsRefused, RingsRefused, OrphansReused, NoSpace, LockTimeouts, OverflowWaits, OverflowTotals,
            UnendedWaits, RingWraps, QueriesFolded, NamesDropped, HistoryGaps, BlockersDropped, SessionsDied,
            BlockerLookups
        ]);
    };
    ($type:ty, |$row:ident| $info:expr, { $($more:tt)* }, [$($counter:ident),+]) => {
        row!($type, Audience::Everyone, |$row| {
            "source": Text => $info.source.clone(),
            "reason": Text => $info.reason.clone(),
            "clock": Text => $info.clock.clone(),
            "segment": Text for Audience::Settings => $info.segment.clone(),
            "segment_id": Text => $info.segment_id.clone(),
            "format_version": Int4 => $info.format_version,
            "server_version": Text => $info.server_version.clone(),
            "data_directory": Text for Audience::Settings => $info.data_directory.clone(),
            "query_ids": Text => $info.query_ids.clone(),
            "running": Bool => $info.running,
            "created_at": Time => $info.created_at,
            "at": Time => $info.at,
            "reset_at": Time => $info.reset_at,
            "crash_restarts": Int8 => $info.crash_restarts,
            "memory_bytes": Int8 in Bytes => $info.memory_bytes,
            "max_memory_bytes": Int8 in Bytes => $info.max_memory_bytes,
            "ring_bytes": Int8 in Bytes => $info.ring_bytes,
            "max_queries": Int8 => $info.max_queries,
            "history_seconds": Int8 in Seconds => $info.history_seconds,
            $((Counter::$counter.name()): Int8 => $info.counter(Counter::$counter),)+
            $($more)*
        });
        const _: () = assert!([$(Counter::$counter),+].len() == Counter::ALL.len());
    };
}

info_row!(Info, |info| info, {});

info_row!(FullInfo, |full| full.info, {
    "blocker_lookups_failed": Int8 => full.blocker_lookups_failed,
    "overflow_query_waits": Int8 => full.overflow_query_waits,
    "overflow_points": Int8 => full.overflow_points,
    "lock_sleeps": Int8 => full.lock_sleeps,
    "cores": Int4 => full.cores,
});
