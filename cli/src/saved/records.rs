//! The records of a saved file. They are spelled out apart from the model, so that no change to the model
//! changes the format by accident. A field that is added must be optional.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use waitscope::histogram::Distribution;
use waitscope::model::{self, Activity, Counter, EventName, Level, Outcome, SessionState, Text, TraceKind};
use waitscope::{Nanos, SessionId, Timestamp, history};

/// The saved form of a value of the model.
pub trait Record: Serialize + DeserializeOwned {
    type Model;

    fn save(model: &Self::Model) -> Self;

    fn load(self) -> Result<Self::Model>;

    /// The memory that its lists take once loaded.
    fn list_bytes(&self) -> usize {
        0
    }
}

/// Converts one field, in both directions.
trait Field<Saved>: Sized {
    fn to_saved(&self) -> Saved;

    fn from_saved(saved: Saved) -> Result<Self>;

    fn list_bytes(_: &Saved) -> usize {
        0
    }
}

macro_rules! fields {
    ($($model:ty as $saved:ty: $save:expr, $load:expr;)+) => {$(
        impl Field<$saved> for $model {
            fn to_saved(&self) -> $saved {
                let save: fn(&Self) -> $saved = $save;
                save(self)
            }

            fn from_saved(saved: $saved) -> Result<Self> {
                let load: fn($saved) -> Result<Self> = $load;
                load(saved)
            }
        }
    )+};
}

macro_rules! named_fields {
    ($($model:ident),+) => {
        fields! {$(
            $model as String: |value| value.name().into(), |name| {
                let unknown = || anyhow!("\"{name:.40}\" is no known {}", stringify!($model));
                $model::from_name(&name).ok_or_else(unknown)
            };
        )+}
    };
}

type Counters = [u64; Counter::ALL.len()];

fields! {
    bool as bool: |&value| value, Ok;
    u32 as u32: |&value| value, Ok;
    u64 as u64: |&value| value, Ok;
    i64 as i64: |&value| value, Ok;
    Text as Text: Text::clone, Ok;
    Nanos as u64: |length| length.0, |nanos| Ok(Nanos(nanos));
    Timestamp as i64: |at| at.0, |nanos| Ok(Timestamp(nanos));
    SessionId as u64: |id| id.0, |id| Ok(SessionId(id));
    EventName as (Text, Text):
        |event| (event.class.clone(), event.name.clone()),
        |(class, name)| Ok(EventName { class, name });
    Counters as BTreeMap<String, u64>:
        |values| Counter::ALL.iter().map(|counter| counter.name().into()).zip(*values).collect(),
        |named| Ok(std::array::from_fn(|at| named.get(Counter::ALL[at].name()).copied().unwrap_or(0)));
    Distribution as Durations: Durations::of, Durations::distribution;
}

named_fields!(Activity, Level, Outcome, SessionState, TraceKind);

impl<Saved, Model: Field<Saved>> Field<Option<Saved>> for Option<Model> {
    fn to_saved(&self) -> Option<Saved> {
        self.as_ref().map(Model::to_saved)
    }

    fn from_saved(saved: Option<Saved>) -> Result<Self> {
        saved.map(Model::from_saved).transpose()
    }
}

impl<Saved, Model: Field<Saved>> Field<Vec<Saved>> for Vec<Model> {
    fn to_saved(&self) -> Vec<Saved> {
        self.iter().map(Model::to_saved).collect()
    }

    fn from_saved(saved: Vec<Saved>) -> Result<Self> {
        let mut list = Self::with_capacity(saved.len());
        for item in saved {
            list.push(Model::from_saved(item)?);
        }
        Ok(list)
    }

    fn list_bytes(saved: &Vec<Saved>) -> usize {
        // Each item has an event's name, which is two allocations.
        saved.len() * (size_of::<Model>() + 64)
    }
}

#[derive(Serialize, Deserialize, PartialEq)]
struct Durations {
    total: u64,
    max: u64,
    /// The number and the count of each bucket that is not empty.
    buckets: Vec<(usize, u64)>,
}

impl Durations {
    fn of(stats: &Distribution) -> Self {
        let buckets = stats.buckets.iter().copied().enumerate().filter(|&(_, count)| count != 0).collect();
        Self { total: stats.total.0, max: stats.max.0, buckets }
    }

    fn distribution(self) -> Result<Distribution> {
        let mut stats = Distribution { total: Nanos(self.total), max: Nanos(self.max), ..Default::default() };
        for (bucket, count) in self.buckets {
            *stats.buckets.get_mut(bucket).context("a histogram has too many buckets")? = count;
        }
        Ok(stats)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares records whose fields have the names of the model's. Those after `optional` are left out when they
/// are null, zero, false or empty.
macro_rules! records {
    ($($name:ident {
        $($field:ident: $type:ty),* ;
        optional $($optional:ident: $optional_type:ty),* $(,)?
    })+) => {$(
        #[derive(Serialize, Deserialize, PartialEq)]
        pub struct $name {
            $($field: $type,)*
            $(#[serde(default, skip_serializing_if = "is_default")] $optional: $optional_type,)*
        }

        impl Record for $name {
            type Model = model::$name;

            fn save(model: &Self::Model) -> Self {
                Self { $($field: model.$field.to_saved(),)* $($optional: model.$optional.to_saved(),)* }
            }

            fn load(self) -> Result<Self::Model> {
                Ok(model::$name {
                    $($field: Field::from_saved(self.$field)?,)*
                    $($optional: Field::from_saved(self.$optional)?,)*
                })
            }

            fn list_bytes(&self) -> usize {
                0 $(+ list_bytes(|model: &Self::Model| &model.$field, &self.$field))*
            }
        }

        fields! { model::$name as $name: $name::save, $name::load; }
    )+};
}

/// Declares records of types that hold another and more. The saved form is that of the `base`, with more optional
/// fields; one that is left out keeps the value that the model starts with.
macro_rules! extended_records {
    ($($name:ident extends $base:ident: $base_type:ty { $($field:ident: $type:ty),* $(,)? })+) => {$(
        #[derive(Serialize, Deserialize)]
        pub struct $name {
            #[serde(flatten)]
            $base: $base_type,
            $(#[serde(default, skip_serializing_if = "Option::is_none")] $field: Option<$type>,)*
        }

        impl Record for $name {
            type Model = model::$name;

            fn save(model: &Self::Model) -> Self {
                let plain = model::$name::from(model.$base.clone());
                Self {
                    $base: model.$base.to_saved(),
                    $($field: (model.$field != plain.$field).then(|| model.$field.to_saved()),)*
                }
            }

            fn load(self) -> Result<Self::Model> {
                let mut model = model::$name::from(from_saved_as(|model: &Self::Model| &model.$base, self.$base)?);
                $(if let Some(saved) = self.$field {
                    model.$field = Field::from_saved(saved)?;
                })*
                Ok(model)
            }

            fn list_bytes(&self) -> usize {
                0 $(+ self.$field.as_ref().map_or(0, |saved| list_bytes(|model: &Self::Model| &model.$field, saved)))*
            }
        }
    )+};
}

/// The first argument only names the field's type in the model.
fn from_saved_as<Owner, Saved, Model: Field<Saved>>(_: fn(&Owner) -> &Model, saved: Saved) -> Result<Model> {
    Model::from_saved(saved)
}

/// Likewise.
fn list_bytes<Owner, Saved, Model: Field<Saved>>(_: fn(&Owner) -> &Model, saved: &Saved) -> usize {
    Model::list_bytes(saved)
}

impl TraceEntry {
    /// A later release may have more kinds of marker.
    pub fn is_of_known_kind(&self) -> bool {
        TraceKind::from_name(&self.kind).is_some()
    }
}

records! {
    Info {
        clock: Text, segment: Text, segment_id: Text, format_version: u32, running: bool, created_at: i64,
        at: i64, counters: BTreeMap<String, u64>;
        optional source: Option<Text>, reason: Option<Text>, server_version: Option<Text>,
        data_directory: Option<Text>, query_ids: Option<Text>, reset_at: Option<i64>, crash_restarts: u64,
        memory_bytes: u64, max_memory_bytes: u64, ring_bytes: u64, max_queries: u64, history_seconds: u64,
    }
    Session {
        id: u64, pid: u32, backend_type: Text, capture: String, state: String, started_at: i64,
        waits: Vec<EventStats>;
        optional wait: Option<CurrentWait>, execution: Option<Execution>, procnumber: Option<u32>,
        leader_pid: Option<u32>, leader_session_id: Option<u64>, dbid: Option<u32>, datname: Option<Text>,
        userid: Option<u32>, usename: Option<Text>, application_name: Option<Text>, ended_at: Option<i64>,
        has_ring: bool, resets: u64, cpu: u64, lwlock_overflow_waits: u64,
    }
    CurrentWait {
        event: (Text, Text), activity: String, age: u64;
        optional detail: Option<Text>,
    }
    EventStats {
        event: (Text, Text), stats: Durations;
        optional idle: bool,
    }
    Totals {
        backend_type: Text, waits: Vec<EventStats>;
        optional cpu: u64,
    }
    Query {
        serial: u64, executions: u64, cpu: u64, waits: Vec<QueryWait>;
        optional dbid: Option<u32>, userid: Option<u32>, queryid: Option<i64>, worker: bool, other: bool,
        text: Option<Text>,
    }
    QueryWait {
        event: (Text, Text), calls: u64, total: u64;
        optional
    }
    HistoryPoint {
        at: i64, interval: u64, load: Vec<EventLoad>;
        optional
    }
    EventLoad {
        event: (Text, Text), time: u64;
        optional calls: u64,
    }
    Blocker {
        session_id: u64, pid: u32, started_at: i64, duration: u64;
        optional dbid: Option<u32>, userid: Option<u32>, query: Option<Text>, blocker_session_id: Option<u64>,
        blocker_pid: Option<u32>, blocker_xid: Option<u32>, blocker_userid: Option<u32>,
        blocker_application_name: Option<Text>, blocker_state: Option<Text>, blocker_query: Option<Text>,
        locktype: Option<Text>, mode: Option<Text>, relation: Option<u32>, detail: Option<Text>,
        ongoing: bool,
    }
    TraceEntry {
        seq: u64, kind: String;
        optional started_at: Option<i64>, event: Option<(Text, Text)>, duration: Option<u64>,
        activity: Option<String>, execution_id: Option<u64>, queryid: Option<i64>,
        nested_queryid: Option<i64>, depth: u32, detail: Option<Text>, lost_records: u64,
        execution: Option<Execution>,
    }
    Execution {
        id: u64, started_at: i64, elapsed: u64, outcome: String;
        optional queryid: Option<i64>, waited: u64, waits: u64, lost_waits: u64, lost: u64,
    }
}

/// The part of a record that says whose it is.
#[derive(Serialize, Deserialize)]
struct OfSession {
    session_id: u64,
}

#[derive(Serialize, Deserialize)]
struct OfIdleWaits {
    session_id: Option<u64>,
    backend_type: Text,
    event: (Text, Text),
}

fields! {
    model::IdleWaits as OfIdleWaits:
        |(id, kind, event)| OfIdleWaits { session_id: id.to_saved(), backend_type: kind.clone(), event: event.to_saved() },
        |of| Ok((of.session_id.map(SessionId), of.backend_type, Field::from_saved(of.event)?));
    SessionId as OfSession: |id| OfSession { session_id: id.0 }, |of| Ok(SessionId(of.session_id));
}

#[derive(Serialize, Deserialize)]
struct Warning {
    kind: Text,
    count: u64,
    message: Text,
    #[serde(default, skip_serializing_if = "is_default")]
    first_at: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    last_at: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    ongoing: bool,
}

fields! {
    model::Warning as Warning:
        |it| Warning {
            kind: it.kind.clone(),
            count: it.count,
            message: it.message.clone(),
            first_at: it.first_at.to_saved(),
            last_at: it.last_at.to_saved(),
            ongoing: it.ongoing,
        },
        |saved| {
            let mut it = model::Warning::default();
            (it.kind, it.count, it.message, it.ongoing) = (saved.kind, saved.count, saved.message, saved.ongoing);
            (it.first_at, it.last_at) = (saved.first_at.map(Timestamp), saved.last_at.map(Timestamp));
            Ok(it)
        };
}

/// A query's record, with what release 1.0 did not know.
#[derive(Serialize, Deserialize)]
pub struct QueryTotals {
    #[serde(flatten)]
    query: Query,
    #[serde(default, skip_serializing_if = "is_default")]
    datname: Option<Text>,
    #[serde(default, skip_serializing_if = "is_default")]
    usename: Option<Text>,
    #[serde(default, skip_serializing_if = "is_default")]
    errors: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    latency: Option<Durations>,
    #[serde(default, skip_serializing_if = "is_default")]
    on_cpu: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    run_queue: Option<u64>,
}

impl Record for QueryTotals {
    type Model = history::QueryTotals;

    fn save(it: &Self::Model) -> Self {
        let (datname, usename) = (it.datname.clone(), it.usename.clone());
        let latency = it.latency.as_deref().map(Durations::of);
        let (on_cpu, run_queue) = (it.on_cpu.to_saved(), it.run_queue.to_saved());
        Self {
            query: Query::save(&it.query),
            datname,
            usename,
            errors: it.errors,
            latency,
            on_cpu,
            run_queue,
        }
    }

    fn load(self) -> Result<Self::Model> {
        let mut it = Self::Model::default();
        (it.query, it.errors) = (self.query.load()?, self.errors);
        (it.datname, it.usename) = (self.datname, self.usename);
        (it.on_cpu, it.run_queue) = (self.on_cpu.map(Nanos), self.run_queue.map(Nanos));
        it.latency = self.latency.map(Durations::distribution).transpose()?.map(Box::new);
        Ok(it)
    }

    fn list_bytes(&self) -> usize {
        self.query.list_bytes() + self.latency.as_ref().map_or(0, |_| size_of::<Distribution>())
    }
}

#[derive(Serialize, Deserialize)]
pub struct RelationName {
    dbid: Option<u32>,
    datname: Option<Text>,
    relation: Option<u32>,
    relname: Option<Text>,
}

impl Record for RelationName {
    type Model = model::RelationName;

    fn save(it: &Self::Model) -> Self {
        Self {
            dbid: it.dbid,
            datname: it.datname.clone(),
            relation: it.relation,
            relname: it.relname.clone(),
        }
    }

    fn load(self) -> Result<Self::Model> {
        let mut it = Self::Model::default();
        (it.dbid, it.datname, it.relation, it.relname) =
            (self.dbid, self.datname, self.relation, self.relname);
        Ok(it)
    }
}

extended_records! {
    FullInfo extends info: Info {
        blocker_lookups_failed: u64, overflow_query_waits: u64, overflow_points: u64, lock_sleeps: u64,
        cores: Option<u32>, warnings: Vec<Warning>,
    }
    BlockerEntry extends edge: Blocker {
        tuple: Option<Text>, is_rest: bool, waiters: u64, leader_pid: Option<u32>, blocker_waits: bool,
        blocker_usename: Option<Text>, blocker_backend_type: Option<Text>, blocker_client_addr: Option<Text>,
        blocker_xact_start: Option<i64>, datname: Option<Text>, relname: Option<Text>,
        blocker_statements: Option<Vec<Text>>,
    }
    IdleInTransaction extends of: OfIdleWaits { calls: u64, total: u64 }
    QueuedSession extends session_id: OfSession {
        execution_id: u64, statement: Option<Text>, is_blocked: bool, blocker_pid: Option<u32>,
        root_pid: Option<u32>,
    }
}
