//! What release 1.1 added.

use std::hash::Hash;
use std::io::Write;
use std::ops::{Range, RangeInclusive};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use waitscope::histogram::Distribution;
use waitscope::history::{
    Answer, BlockerLog, CellRow, Comparison, Coverage, Dimension, Filter, Group, LoadChange, LoadRow,
    ObjectName, ObjectRow, Origin, Period, QueryTotals, Question, SlowExecution, SlowWait, StepLatency,
    Store, Window, WindowTotals,
};
use waitscope::load::{Break, Change, EventWork, Figures, QueryKey, QueryWork, Reading, SessionWork, Work};
use waitscope::model::{
    Blocker, BlockerEntry, EventName, Execution, FullInfo, HistoryPoint, IdleInTransaction, IdleWaits, Info,
    Outcome, Query, QueuedSession, RelationName, Session, Text, Topic, Totals, TraceEntry, Warning,
};
use waitscope::rows::{
    Audience, ClusterWaits, Declared, Field, HistoryRow, QueryWaits, Row, SessionWaits, Type, Unit,
    WindowQuery, WindowWaits,
};
use waitscope::{Error, Nanos, Overview, Reader, Result, SessionId, Timestamp};

use super::Plain;

traits!(Origin, Group, ObjectName, RelationName => Plain + Clone + Default + Hash + Ord);
traits!(Store => Clone + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
traits!(Answer<LoadRow> => Iterator<Item = Result<LoadRow>> + Send + Unpin);
traits!(CellRow, ObjectRow => Plain + Clone + Declared + PartialEq + Row);
traits!(Comparison, Question, SlowExecution, SlowWait, EventWork, SessionWork => Plain + Clone + PartialEq);
traits!(LoadChange, LoadRow, QueryTotals, Warning => Plain + Clone + Declared + Default + PartialEq + Row);
traits!(BlockerLog, Coverage, StepLatency, WindowTotals, QueryWork => Plain + Clone + Default + PartialEq);
traits!(Dimension => Plain + Copy + FromStr + Hash + Ord);
traits!(Filter => Plain + Clone + Default + Eq);
traits!(Period, Figures => Plain + Copy + Default + Eq);
traits!(Window => Plain + Copy + Default + Eq + From<Range<Timestamp>>);
traits!(Break, Topic, Audience, Field, Type, Unit => Plain + Copy + Eq);
traits!(Change<'static> => Copy + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
traits!(QueryKey => Plain + Copy + Default + Hash + Ord);
traits!(Work => Plain + Clone + Default);
traits!(Blocker, Info, Session, Execution, TraceEntry, HistoryRow, QueryWaits, ClusterWaits, SessionWaits => Declared);
traits!(BlockerEntry => Plain + Clone + Declared + From<Blocker> + PartialEq + Row);
traits!(QueuedSession => Plain + Clone + Default + From<SessionId> + PartialEq);
traits!(FullInfo => Plain + Clone + Declared + Default + From<Info> + PartialEq + Row);
traits!(WindowWaits, WindowQuery => Plain + Clone + Declared + Row);
traits!(Range<Timestamp> => From<Window>);
traits!(IdleInTransaction => Plain + Clone + From<IdleWaits> + PartialEq);
traits!(Reading => Send + Sync + Unpin);

fields!(Window { since: Timestamp, until: Timestamp });
some_fields! {
    IdleInTransaction { of: IdleWaits, calls: u64, total: Nanos }
    Reading { overview: Overview, queries: Vec<Query> }
    Overview { idle_in_transaction: Vec<IdleInTransaction> }
    Origin {
        backend_type: Option<Text>, dbid: Option<u32>, datname: Option<Text>, userid: Option<u32>,
        usename: Option<Text>, application_name: Option<Text>, client_addr: Option<Text>,
        lost_application: bool, lost_client: bool,
    }
    CellRow {
        period: Period, event: EventName, in_statement: Option<bool>, key: Option<QueryKey>,
        query: Option<Text>, origin: Option<Origin>, session: Option<(SessionId, u32)>, calls: u64,
        errors: u64, time: Nanos, on_cpu: Option<Nanos>, run_queue: Option<Nanos>,
    }
    BlockerLog { entries: Vec<BlockerEntry>, damaged_blocks: u64 }
    Comparison { changes: Vec<LoadChange>, before: Coverage, after: Coverage }
    LoadChange {
        group: Group, active_sessions: [f64; 2], execution_rate: [f64; 2], wait_rate: [f64; 2],
        more_executions: f64, more_waits: f64, longer_waits: f64,
    }
    Coverage {
        asked: Window, period: Option<Period>, step: Option<Nanos>, gaps: Vec<Window>, damaged_blocks: u64,
        unreadable: Option<Text>, total: Nanos, unseen: Nanos, cores: Option<u32>,
    }
    StepLatency { period: Period, durations: Distribution }
    Group {
        wait_event_type: Option<Text>, wait_event: Option<Text>, in_statement: Option<bool>,
        queryid: Option<i64>, query: Option<Text>, datname: Option<Text>, usename: Option<Text>,
        application_name: Option<Text>, client_addr: Option<Text>, backend_type: Option<Text>,
        session_id: Option<SessionId>, pid: Option<u32>, lost: Vec<Dimension>,
    }
    LoadRow {
        period: Period, group: Group, time: Nanos, calls: Option<u64>, on_cpu: Option<Nanos>,
        run_queue: Option<Nanos>,
    }
    ObjectName { name: RelationName, file: Option<u32>, page: Option<u32>, row: Option<u32> }
    ObjectRow {
        period: Period, object: Option<ObjectName>, in_statement: Option<bool>, queryid: Option<i64>,
        query: Option<Text>, backend_type: Option<Text>, event: EventName, calls: u64, time: Nanos,
    }
    QueryTotals {
        query: Query, datname: Option<Text>, usename: Option<Text>, errors: Option<u64>,
        on_cpu: Option<Nanos>, run_queue: Option<Nanos>, latency: Option<Box<Distribution>>,
        period: Option<Period>, latency_window: Option<Window>,
    }
    Question {
        window: Window, filter: Filter, group_by: Vec<Dimension>, step: Option<Nanos>, align: Timestamp,
    }
    SlowExecution {
        session_id: SessionId, pid: u32, execution_id: u64, origin: Origin, queryid: Option<i64>,
        query: Option<Text>, started_at: Timestamp, elapsed: Nanos, outcome: Outcome, on_cpu: Option<Nanos>,
        run_queue: Option<Nanos>, more: u64, waits: Vec<SlowWait>, objects: Vec<SlowWait>,
    }
    SlowWait { event: EventName, object: Option<ObjectName>, calls: u64, time: Nanos }
    WindowTotals { period: Period, totals: Totals, idle_in_transaction: Vec<IdleInTransaction> }
    Period { window: Window, watched: Nanos }
    EventWork { event: EventName, idle: bool, figures: Figures, finished: Option<Distribution> }
    Figures { time: Nanos, calls: u64, in_progress: u64, longest: Nanos }
    QueryKey { queryid: Option<i64>, dbid: Option<u32>, userid: Option<u32>, worker: bool, other: bool }
    QueryWork { key: QueryKey, figures: Figures, finished: Nanos }
    SessionWork { id: SessionId, pid: u32, figures: Figures, is_idle_now: bool }
    Work {
        load: Option<HistoryPoint>, events: Vec<EventWork>, queries: Vec<QueryWork>,
        sessions: Vec<SessionWork>,
    }
    BlockerEntry {
        edge: Blocker, tuple: Option<Text>, is_rest: bool, waiters: u64, leader_pid: Option<u32>,
        blocker_waits: bool, blocker_usename: Option<Text>, blocker_backend_type: Option<Text>,
        blocker_client_addr: Option<Text>, blocker_xact_start: Option<Timestamp>, datname: Option<Text>,
        relname: Option<Text>, blocker_statements: Option<Vec<Text>>,
    }
    QueuedSession {
        session_id: SessionId, execution_id: u64, statement: Option<Text>, is_blocked: bool,
        blocker_pid: Option<u32>, root_pid: Option<u32>,
    }
    FullInfo {
        info: Info, blocker_lookups_failed: u64, overflow_query_waits: u64, overflow_points: u64,
        lock_sleeps: u64, cores: Option<u32>, warnings: Vec<Warning>,
    }
    RelationName { dbid: Option<u32>, datname: Option<Text>, relation: Option<u32>, relname: Option<Text> }
    Warning {
        kind: Text, count: u64, first_at: Option<Timestamp>, last_at: Option<Timestamp>, ongoing: bool,
        message: Text,
    }
    Field { name: &'static str, value_type: Type, unit: Option<Unit>, audience: Audience }
    WindowWaits { waits: ClusterWaits }
}

signatures! {
    Store::of => fn(&Reader) -> Result<Store>;
    Store::open_data_directory => fn(&Path) -> Result<Store>;
    Store::open_folder => fn(&Path) -> Result<Store>;
    Store::from_bytes => fn(Vec<u8>) -> Result<Store>;
    Store::folder => fn(&Store) -> Option<&Path>;
    Store::span => fn(&Store) -> Result<Option<Range<Timestamp>>>;
    Store::blockers => fn(&Store, Range<Timestamp>) -> Result<BlockerLog>;
    LoadChange::change => fn(&LoadChange) -> f64;
    LoadChange::waits_each => fn(&LoadChange) -> [Option<f64>; 2];
    LoadChange::wait_ms => fn(&LoadChange) -> [Option<f64>; 2];
    Coverage::is_widened => fn(&Coverage) -> bool;
    [Dimension::Type, Dimension::Event, Dimension::Query, Dimension::Database, Dimension::User,
     Dimension::Application, Dimension::Client, Dimension::BackendType, Dimension::Session]
        => [Dimension; 9];
    Dimension::ALL => &[Dimension];
    Dimension::name => fn(Dimension) -> &'static str;
    Filter::add => fn(&mut Filter, &str, &str) -> Result<()>;
    Filter::is_empty => fn(&Filter) -> bool;
    Filter::without => fn(&Filter, &[Dimension]) -> Filter;
    Filter::only_by => fn(&Filter, &[Dimension], &str) -> Result<()>;
    Filter::admits_event => fn(&Filter, &EventName) -> bool;
    Filter::admits_query => fn(&Filter, Option<i64>) -> bool;
    Filter::admits_origin => fn(&Filter, &Origin) -> bool;
    Filter::admits_session => fn(&Filter, SessionId, u32) -> bool;
    ObjectName::relname => fn(&ObjectName) -> Option<Text>;
    ObjectName::datname => fn(&ObjectName) -> Option<Text>;
    ObjectName::tuple => fn(&ObjectName) -> Option<Text>;
    Question::cells => fn(&Question, &Store) -> Result<Answer<CellRow>>;
    Question::compare => fn(&Question, &Store, Window) -> Result<Comparison>;
    Question::wait_latencies => fn(&Question, &Store) -> Result<(Vec<StepLatency>, Coverage)>;
    Question::query_latencies => fn(&Question, &Store) -> Result<(Vec<StepLatency>, Coverage)>;
    Question::load => fn(&Question, &Store) -> Result<Answer<LoadRow>>;
    Question::objects => fn(&Question, &Store) -> Result<Answer<ObjectRow>>;
    Question::queries => fn(&Question, &Store) -> Result<Answer<QueryTotals>>;
    Question::new => fn(Window) -> Question;
    Question::slow => fn(&Question, &Store) -> Result<Answer<SlowExecution>>;
    Question::waits => fn(&Question, &Store) -> Result<Answer<WindowTotals>>;
    SlowExecution::cpu => fn(&SlowExecution) -> Nanos;
    Period::active_sessions => fn(Period, Nanos) -> f64;
    Window::ALL => Window;
    Window::length => fn(Window) -> Nanos;
    Window::earlier_by => fn(Window, Nanos) -> Window;
    Window::in_whole_seconds => fn(Window) -> Window;
    [Break::Reset, Break::Restart, Break::OtherCluster] => [Break; 3];
    Break::name => fn(Break) -> &'static str;
    Change::totals => fn(&Change<'static>) -> Vec<Totals>;
    Change::idle_in_transaction => fn(&Change<'static>) -> Vec<IdleInTransaction>;
    Change::queries => fn(&Change<'static>) -> Vec<Query>;
    Change::session => fn(&Change<'static>, SessionId) -> Option<Session>;
    Change::session_events => fn(&Change<'static>, SessionId) -> Option<Vec<EventWork>>;
    Change::work => fn(&Change<'static>) -> Option<Work>;
    EventWork::of_session => fn(&Session) -> Vec<EventWork>;
    QueryKey::of => fn(&Query) -> QueryKey;
    QueryWork::main_event => fn(&QueryWork) -> Option<&EventName>;
    Reading::since => for<'a> fn(&'a Reading, &'a Reading) -> std::result::Result<Change<'a>, Break>;
    Reading::take => fn(&Reader, Overview) -> Result<Reading>;
    Reading::new => fn(Overview, Vec<Query>) -> Reading;
    Reading::session => fn(&Reading, SessionId) -> Option<&Session>;
    Work::in_progress => fn(&Reading, Option<HistoryPoint>) -> Work;
    EventName::is_cpu => fn(&EventName) -> bool;
    [Topic::Waits, Topic::Queries, Topic::History, Topic::Blockers, Topic::Traces] => [Topic; 5];
    Topic::ALL => &[Topic];
    Warning::bears_on => fn(&Warning, Topic, &RangeInclusive<Timestamp>) -> bool;
    Field::new => fn(&'static str, Type) -> Field;
    Field::in_unit => fn(Field, Unit) -> Field;
    [Type::Bool, Type::Int4, Type::Int8, Type::Oid, Type::Xid, Type::Tid, Type::Float, Type::Text,
     Type::Time, Type::Counts, Type::Lines]
        => [Type; 11];
    [Unit::Millis, Unit::Seconds, Unit::Bytes, Unit::Calls, Unit::Share] => [Unit; 5];
    ClusterWaits::with_idle_split => fn(ClusterWaits, &[IdleInTransaction]) -> ClusterWaits;
    SessionWaits::with_idle_split => fn(SessionWaits, &[IdleInTransaction]) -> SessionWaits;
    WindowQuery::of => fn(QueryTotals) -> WindowQuery;
    Overview::completed => fn(Overview) -> Result<Overview>;
    Reader::query_totals => fn(&Reader) -> Result<Vec<QueryTotals>>;
    Reader::full_info => fn(&Reader) -> Result<FullInfo>;
    Reader::warnings => fn(&Reader) -> Result<Vec<Warning>>;
    Reader::blocker_entries => fn(&Reader) -> Result<Vec<BlockerEntry>>;
    Reader::queued_sessions => fn(&Reader) -> Result<Vec<QueuedSession>>;
    Reader::relation_names => fn(&Reader) -> Result<Vec<RelationName>>;
    Answer::coverage => fn(&Answer<LoadRow>) -> &Coverage;
    Answer::read_all => fn(Answer<LoadRow>) -> Result<(Vec<LoadRow>, Coverage)>;
    Question::save => fn(&Question, &Store, &dyn Fn(&BlockerEntry) -> bool, &mut dyn Write) -> Result<u64>;
    |filter| filter.dimensions().next() => fn(&Filter) -> Option<Dimension>;
    |totals| WindowWaits::of(totals).next() => fn(&WindowTotals) -> Option<WindowWaits>;
    || Warning::kinds().next() => fn() -> Option<&'static str>;
    |idle| idle => fn(IdleWaits) -> (Option<SessionId>, Text, EventName);
    [Audience::Everyone, Audience::Statistics, Audience::RoleIn("userid"), Audience::SessionRole,
     Audience::Settings, Audience::SummedRoles] => [Audience; 6];
    (Info::FIELDS, Info::AUDIENCE) => (&[Field], Audience);
    Error::NoHistory => fn(PathBuf, String) -> Error;
    Error::BadQuestion => fn(String) -> Error;
    Error::OtherClock => fn(PathBuf) -> Error;
}
