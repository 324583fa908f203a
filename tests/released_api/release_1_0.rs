//! What release 1.0 offered.

use std::collections::TryReserveError;
use std::fmt::Display;
use std::hash::Hash;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use waitscope::histogram::{self, Distribution};
use waitscope::model::{
    Activity, Blocker, Counter, CurrentWait, EventLoad, EventName, EventStats, Execution, Executions,
    HistoryPoint, Info, Level, Outcome, Query, QueryWait, Session, SessionState, Snapshot, Text, Totals,
    TraceEntry, TraceKind,
};
use waitscope::rows::{ClusterWaits, Column, HistoryRow, QueryWaits, Row, SessionWaits, Value};
use waitscope::{
    Error, Generation, Load, Nanos, Overview, Reader, Result, SessionId, Timestamp, Trace, WaitEvent,
};

use super::Plain;

// Units

traits!(Nanos, Timestamp, SessionId, WaitEvent => Plain + Copy + Default + Ord + Hash);
traits!(Nanos => Add<Output = Nanos> + Sub<Output = Nanos> + AddAssign + Sum);
traits!(Timestamp => Add<Nanos, Output = Timestamp> + Sub<Nanos, Output = Timestamp>);
traits!(SessionId => Display);
signatures! {
    Nanos => fn(u64) -> Nanos;
    Timestamp => fn(i64) -> Timestamp;
    SessionId => fn(u64) -> SessionId;
    WaitEvent => fn(u32) -> WaitEvent;
    Nanos::from_millis => fn(u64) -> Nanos;
    Nanos::millis => fn(Nanos) -> f64;
    Nanos::seconds => fn(Nanos) -> f64;
    Timestamp::now => fn() -> Timestamp;
    Timestamp::since => fn(Timestamp, Timestamp) -> Nanos;
    WaitEvent::class => fn(WaitEvent) -> u8;
    (Nanos::from_millis(1), WaitEvent(0).class()) => (Nanos, u8);
}

// Errors. The enum may grow, but its variants keep their fields.

traits!(Error => std::error::Error + From<TryReserveError> + Send + Sync + Unpin + 'static);
signatures! {
    |result| result => fn(Result<u8>) -> std::result::Result<u8, Error>;
    Error::InvalidArgument => fn(&'static str) -> Error;
    |action, path, source| Error::Io { action, path, source }
        => fn(&'static str, PathBuf, std::io::Error) -> Error;
    Error::NotASegment => fn(PathBuf) -> Error;
    Error::NewerFormat => fn(PathBuf, u32) -> Error;
    Error::Damaged => fn(&'static str) -> Error;
    Error::Untrusted => fn(PathBuf, &'static str) -> Error;
    Error::NoSegment => fn(PathBuf, String) -> Error;
    [Error::Full, Error::NoSpace, Error::OutOfMemory, Error::Busy] => [Error; 4];
    Error::NoSuchSession => fn(SessionId) -> Error;
    Error::NoRing => fn(SessionId) -> Error;
    Error::CannotWrap => fn(String) -> Error;
}

// Reading

traits!(Reader => Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static);
traits!(Trace => Iterator<Item = Result<TraceEntry>> + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static);
traits!(Overview => From<Snapshot> + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static);
traits!(Load => Plain + Clone);
traits!(Generation => Plain + Copy + Eq);
signatures! {
    |(Generation::Current | Generation::Previous)| () => fn(Generation);
    waitscope::discover => fn(&Path) -> Vec<Reader>;
    Reader::open => fn(&Path) -> Result<Reader>;
    Reader::open_data_directory => fn(&Path, Generation) -> Result<Reader>;
    Reader::info => fn(&Reader) -> Result<Info>;
    Reader::snapshot => fn(&Reader) -> Result<Snapshot>;
    Reader::overview => fn(&Reader) -> Result<Overview>;
    Reader::session => fn(&Reader, SessionId) -> Result<Session>;
    Reader::queries => fn(&Reader) -> Result<Vec<Query>>;
    Reader::history => fn(&Reader) -> Result<Vec<HistoryPoint>>;
    Reader::blockers => fn(&Reader) -> Result<Vec<Blocker>>;
    Reader::trace => fn(&Reader, SessionId) -> Result<Trace>;
    Reader::follow => fn(&Reader, SessionId) -> Result<Trace>;
    Trace::is_finished => fn(&Trace) -> bool;
    |Overview { snapshot, .. }| snapshot => fn(Overview) -> Snapshot;
    Overview::complete => fn(&Overview, &Session) -> Result<Session>;
    Overview::active_waits => fn(&Overview, &Session) -> (Nanos, u64);
    Overview::into_snapshot => fn(Overview) -> Result<Snapshot>;
    Load::of => fn(&Snapshot) -> Load;
    Load::since => fn(&Load, &Load) -> Option<HistoryPoint>;
}

// Histograms

traits!(Distribution => Plain + Clone + Default + Eq);
fields!(Distribution { total: Nanos, max: Nanos, buckets: [u64; 125] });
signatures! {
    [(); histogram::BUCKETS] => [(); 125];
    [(); histogram::OCTAVES] => [(); 32];
    histogram::bucket_of => fn(Nanos) -> usize;
    histogram::lower_edge => fn(usize) -> Nanos;
    histogram::upper_edge => fn(usize) -> Option<Nanos>;
    Distribution::calls => fn(&Distribution) -> u64;
    Distribution::record => fn(&mut Distribution, Nanos);
    Distribution::merge => fn(&mut Distribution, &Distribution);
    Distribution::since => fn(&Distribution, &Distribution) -> Distribution;
    Distribution::quantile => fn(&Distribution, f64) -> Option<Nanos>;
    Distribution::octaves => fn(&Distribution) -> [u64; 32];
}

// The model

traits!(QueryWait, EventLoad, EventStats, CurrentWait => Plain + Clone + PartialEq);
traits!(
    Query, HistoryPoint, Blocker, Info, Session, Totals, Snapshot, Execution, TraceEntry
    => Plain + Clone + PartialEq + Default
);
traits!(EventName => Plain + Clone + Ord + Hash);
traits!(Counter => Plain + Copy + Ord + Hash);
traits!(Level => Plain + Copy + Default + Ord);
traits!(SessionState, Activity, Outcome, TraceKind => Plain + Copy + Default + Eq);
traits!(Executions => Plain + Default);
fields! {
    EventName { class: Text, name: Text }
    QueryWait { event: EventName, calls: u64, total: Nanos }
    Query {
        dbid: Option<u32>, userid: Option<u32>, queryid: Option<i64>, worker: bool, other: bool, serial: u64,
        text: Option<Text>, executions: u64, cpu: Nanos, waits: Vec<QueryWait>,
    }
    EventLoad { event: EventName, calls: u64, time: Nanos }
    HistoryPoint { at: Timestamp, interval: Nanos, load: Vec<EventLoad> }
    Blocker {
        session_id: SessionId, pid: u32, dbid: Option<u32>, userid: Option<u32>, query: Option<Text>,
        blocker_session_id: Option<SessionId>, blocker_pid: Option<u32>, blocker_xid: Option<u32>,
        blocker_userid: Option<u32>, blocker_application_name: Option<Text>, blocker_state: Option<Text>,
        blocker_query: Option<Text>, locktype: Option<Text>, mode: Option<Text>, relation: Option<u32>,
        detail: Option<Text>, started_at: Timestamp, duration: Nanos, ongoing: bool,
    }
    Info {
        source: Option<Text>, reason: Option<Text>, clock: Text, segment: Text, segment_id: Text,
        format_version: u32, server_version: Option<Text>, data_directory: Option<Text>,
        query_ids: Option<Text>, running: bool, created_at: Timestamp, at: Timestamp,
        reset_at: Option<Timestamp>, crash_restarts: u64, memory_bytes: u64, max_memory_bytes: u64,
        ring_bytes: u64, max_queries: u64, history_seconds: u64, counters: [u64; 15],
    }
    EventStats { event: EventName, idle: bool, stats: Distribution }
    CurrentWait { event: EventName, activity: Activity, age: Nanos, detail: Option<Text> }
    Session {
        id: SessionId, pid: u32, procnumber: Option<u32>, leader_pid: Option<u32>,
        leader_session_id: Option<SessionId>, backend_type: Text, dbid: Option<u32>, datname: Option<Text>,
        userid: Option<u32>, usename: Option<Text>, application_name: Option<Text>, capture: Level,
        state: SessionState, started_at: Timestamp, ended_at: Option<Timestamp>, wait: Option<CurrentWait>,
        execution: Option<Execution>, has_ring: bool, resets: u64, cpu: Nanos, waits: Vec<EventStats>,
        lwlock_overflow_waits: u64,
    }
    Totals { backend_type: Text, cpu: Nanos, waits: Vec<EventStats> }
    Snapshot { info: Info, sessions: Vec<Session>, totals: Vec<Totals> }
    Execution {
        id: u64, queryid: Option<i64>, started_at: Timestamp, elapsed: Nanos, waited: Nanos, waits: u64,
        outcome: Outcome, lost_waits: u64, lost: Nanos,
    }
    TraceEntry {
        seq: u64, kind: TraceKind, started_at: Option<Timestamp>, event: Option<EventName>,
        duration: Option<Nanos>, activity: Option<Activity>, execution_id: Option<u64>, queryid: Option<i64>,
        nested_queryid: Option<i64>, depth: u32, detail: Option<Text>, lost_records: u64,
        execution: Option<Execution>,
    }
}
variants! {
    Counter {
        SessionsRefused = 0, RingsRefused = 1, OrphansReused = 2, NoSpace = 3, LockTimeouts = 4,
        OverflowWaits = 5, OverflowTotals = 6, UnendedWaits = 7, RingWraps = 8, QueriesFolded = 9,
        NamesDropped = 10, HistoryGaps = 11, BlockersDropped = 12, SessionsDied = 13, BlockerLookups = 14,
    }
    Level { Off = 0, Stats = 1, Trace = 2 }
    SessionState { Live = 0, Exited = 1, Died = 2 }
    Activity { Background = 0, Execution = 1, Idle = 2, IdleInTransaction = 3, MainLoop = 4 }
    Outcome { Ok = 0, Error = 1, Suspended = 2, Prepared = 3, Commit = 4, Running = 5, Died = 6 }
    TraceKind {
        Wait = 0, ExecutionStart = 1, ExecutionEnd = 2, NestedStart = 3, NestedEnd = 4, CommitStart = 5,
        Commit = 6, Abort = 7, Idle = 8, IdleInTransaction = 9, Lost = 10, UnfinishedWait = 11,
        UnfinishedExecution = 12,
    }
}
signatures! {
    |text| text => fn(Text) -> Arc<str>;
    EventName::cpu => fn() -> EventName;
    EventName::overflow => fn() -> EventName;
    Query::elapsed => fn(&Query) -> Nanos;
    Info::counter => fn(&Info, Counter) -> u64;
    Execution::cpu => fn(&Execution) -> Nanos;
    Executions::feed => fn(&mut Executions, &TraceEntry) -> Option<Execution>;
    Counter::is_loss => fn(Counter) -> bool;
    Activity::is_idle => fn(Activity) -> bool;
    [Counter::NoSpace.is_loss(), Activity::Idle.is_idle()] => [bool; 2];
}

// Rows

traits!(Info, Session, TraceEntry, Execution, Blocker => Row);
traits!(SessionWaits, ClusterWaits, QueryWaits, HistoryRow => Row + Plain + Clone);
traits!(Value => Plain + Clone + PartialEq);
traits!(Value => From<bool> + From<u32> + From<u64> + From<f64> + for<'a> From<&'a str> + From<Text>);
traits!(Value => From<Timestamp> + From<Nanos> + From<SessionId> + From<Option<Nanos>> + From<Option<Value>>);
signatures! {
    |value| match value {
        Value::Null | Value::Bool(_) | Value::Integer(_) | Value::QueryId(_) | Value::Float(_) => (),
        Value::Text(_) | Value::Time(_) | Value::Counts(_) => (),
    } => fn(Value);
    Value::Bool => fn(bool) -> Value;
    Value::Integer => fn(i64) -> Value;
    Value::QueryId => fn(i64) -> Value;
    Value::Float => fn(f64) -> Value;
    Value::Text => fn(Text) -> Value;
    Value::Time => fn(Timestamp) -> Value;
    Value::Counts => fn(Vec<u64>) -> Value;
    |column| column => fn(Column<Info>) -> (&'static str, fn(&Info) -> Value);
    |SessionWaits { event, stats, .. }| (event, stats) => fn(SessionWaits) -> (EventName, Distribution);
    |ClusterWaits { event, stats, .. }| (event, stats) => fn(ClusterWaits) -> (EventName, Distribution);
    |session| SessionWaits::of(session).next() => fn(&Session) -> Option<SessionWaits>;
    |totals| ClusterWaits::of(totals).next() => fn(&Totals) -> Option<ClusterWaits>;
    |query| QueryWaits::of(query).next() => fn(&Query) -> Option<QueryWaits>;
    |point| HistoryRow::of(point).next() => fn(&HistoryPoint) -> Option<HistoryRow>;
}

#[test]
fn another_crate_can_make_rows_of_its_own() {
    // With no trait at all, not even an automatic one.
    struct Own(std::rc::Rc<u32>);
    impl Row for Own {
        const COLUMNS: &'static [Column<Self>] = &[("number", |own| (*own.0).into())];
    }
    struct Overriding;
    impl Row for Overriding {
        const COLUMNS: &'static [Column<Self>] = &[];
        fn values(&self) -> impl Iterator<Item = Value> {
            [Value::Null].into_iter()
        }
    }
    assert_eq!(Own(7.into()).values().collect::<Vec<_>>(), [Value::Integer(7)]);
    assert_eq!(Overriding.values().collect::<Vec<_>>(), [Value::Null]);
}
