//! Made-up history, for the tests and the benchmark: a seeded workload, and a server that records and saves it in the
//! workload's own time. None of this is in the library that a server loads.

use std::io;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;

use super::folder::default_directory;
use super::model::{
    Batch, Cell, EventLatency, Interval, MINUTE, Names, OTHER, Origin, Place, QueryLatency, Work,
};
use super::model::{ObjectCell, SECOND, Slow, SlowPart};
use super::recorder::Recorder;
use super::write::limits::Limits;
use super::write::saver::Saver;
use crate::Error;
use crate::histogram::{BUCKETS, Distribution, bucket_of, lower_edge};
use crate::load::QueryKey;
use crate::model::{EventName, Object, Outcome, RelationKey, RelationName};
use crate::scheduler::KernelTime;
use crate::segment::{Config, Segment};
use crate::units::{Nanos, SessionId, Timestamp};

const WAITS: [(&str, &str); 12] = [
    ("IO", "DataFileRead"),
    ("IO", "DataFileWrite"),
    ("IO", "DataFileExtend"),
    ("IO", "WALWrite"),
    ("IO", "WALSync"),
    ("IO", "BufFileWrite"),
    ("Lock", "transactionid"),
    ("Lock", "tuple"),
    ("LWLock", "WALWrite"),
    ("LWLock", "BufferContent"),
    ("LWLock", "LockManager"),
    ("Client", "ClientWrite"),
];
/// Each query reads and writes one of so many tables.
const TABLES: u32 = 100;
/// Each session is replaced by a new one after so long.
const SESSION_LIFE: i64 = 30 * MINUTE;

struct Query {
    /// The active sessions that it keeps busy.
    load: f64,
    nanoseconds: f64,
    /// Each with its share of the time, and its calls in an execution. The first is `CPU*`.
    events: Vec<(Place, f64, f64)>,
    /// The sessions that run it.
    sessions: Vec<usize>,
}

/// Sessions that are always active. A query's load falls with its rank, it takes from 0.2 to 50 ms, and it has two or
/// three waits besides `CPU*`. All the sessions of one application run it, or for every fifth query those of two. Counts
/// scatter as random arrivals do, and times by up to a half on top of that. One execution in each ten seconds is slow.
pub struct Workload {
    random: Rng,
    names: Names,
    queries: Vec<Query>,
    applications: usize,
}

impl Workload {
    /// The same seed gives the same batches.
    pub fn new(seed: u64, sessions: usize, queries: usize, applications: usize) -> Self {
        let mut random = Rng::with_seed(seed);
        let ranks: f64 = (1..=queries).map(|rank| 1.0 / rank as f64).sum();
        let query = |at: usize| {
            let waits = random.usize(2..=3);
            let waits = random.choose_multiple(1..=WAITS.len() as Place, waits);
            let share = 0.6 / waits.len() as f64;
            let waits = waits.into_iter().map(|event| (event, share, 0.5 + 4.0 * random.f64()));
            let runs_it = |session: &usize| {
                (0..=usize::from(at % 5 == 4))
                    .any(|next| (at + next) % applications == session % applications)
            };
            Query {
                load: sessions as f64 / ranks / (at + 1) as f64,
                events: [(0, 0.4, 1.0)].into_iter().chain(waits).collect(),
                nanoseconds: 2e5 * 250f64.powf(random.f64()),
                sessions: (0..sessions).filter(runs_it).collect(),
            }
        };
        let all: Vec<_> = (0..queries).map(query).collect();
        let names = names(&mut random, sessions, queries, applications);
        Self { random, names, queries: all, applications }
    }

    /// The next interval.
    pub fn batch(&mut self, start: Timestamp, length: Nanos) -> Batch {
        let Self { random, names, queries, applications } = self;
        let mut interval =
            Interval { start, end: start + length, watched: length, cores: 16, ..Interval::default() };
        let mut waits = vec![(0, Nanos(0)); names.events.len()];
        for (place, query) in (0..).zip(&*queries) {
            let usual = query.load * length.0 as f64 / query.nanoseconds / query.sessions.len() as f64;
            let mut all_runs = 0;
            for &session in &query.sessions {
                let runs = scattered(random, usual);
                all_runs += runs;
                for &(event, share, each) in query.events.iter().filter(|_| runs != 0) {
                    let calls = if event == 0 { runs } else { scattered(random, each * runs as f64).max(1) };
                    let time = Nanos((runs as f64 * query.nanoseconds * share * (0.5 + random.f64())) as u64);
                    let (origin, session) = ((session % *applications) as Place, session as Place);
                    let errors = u64::from(event == 0 && random.u32(..1000) == 0);
                    let kernel = if event == 0 { sampled(random, time) } else { KernelTime::default() };
                    interval.cells.push(Cell {
                        event,
                        query: place,
                        origin,
                        session,
                        calls,
                        errors,
                        time,
                        kernel,
                    });
                    waits[event as usize] = (waits[event as usize].0 + calls, waits[event as usize].1 + time);
                }
            }
            if all_runs != 0 {
                let executions = spread(random, all_runs, Nanos(query.nanoseconds as u64), 8);
                interval.query_latencies.push(QueryLatency { query: place, executions });
            }
        }
        for (event, (calls, time)) in (0..).zip(waits).skip(1).filter(|(_, (calls, _))| *calls != 0) {
            let (origin, waits) = (*applications as Place, spread(random, calls, Nanos(time.0 / calls), 20));
            let latency = EventLatency { event, origin, is_idle: false, is_in_transaction: false, waits };
            interval.event_latencies.push(latency);
        }
        add_causes(random, &mut interval);
        let mut names = names.clone();
        let generation = (start.0 / SESSION_LIFE) as u64 * names.sessions.len() as u64;
        for (id, pid) in &mut names.sessions {
            (id.0, *pid) = (id.0 + generation, *pid + (generation % 4_000_000) as u32);
        }
        Batch { names, intervals: vec![interval], late_names: Vec::new() }
    }
}

/// The scheduler's figures, as readings that are 5 ms apart give them.
fn sampled(random: &mut Rng, cpu: Nanos) -> KernelTime {
    let nanoseconds = scattered(random, cpu.0 as f64 / 5e6) as f64 * 5e6;
    let run_queue = Nanos((nanoseconds * 0.1 * random.f64()) as u64);
    KernelTime { on_cpu: Nanos(nanoseconds as u64) - run_queue, run_queue }
}

fn add_causes(random: &mut Rng, interval: &mut Interval) {
    let on_files = interval.cells.iter().filter(|cell| (1..=3).contains(&cell.event));
    interval.objects.extend(on_files.map(|&Cell { event, query, origin, calls, time, .. }| ObjectCell {
        event,
        query,
        origin,
        object: query % TABLES,
        calls,
        time,
    }));
    for _ in 0..scattered(random, interval.watched.0 as f64 / (10 * SECOND) as f64) {
        let Some(&Cell { query, origin, session, .. }) = random.choice(&interval.cells) else { return };
        let elapsed = Nanos(random.u64(100_000..900_000) * 1000);
        let part = |object| SlowPart {
            event: 1,
            object,
            calls: elapsed.0 / 300_000,
            time: Nanos(elapsed.0 / 2000 * 1000),
        };
        interval.slow.push(Slow {
            query,
            origin,
            session,
            execution: random.u64(..1_000_000),
            started_at: interval.start + Nanos(random.u64(..interval.watched.0) / 1000 * 1000) - elapsed,
            elapsed,
            outcome: Outcome::Ok,
            kernel: KernelTime {
                on_cpu: Nanos(elapsed.0 / 3000 * 1000),
                run_queue: Nanos(elapsed.0 / 9000 * 1000),
            },
            more: 0,
            statement: None,
            parts: vec![part(OTHER), part(query % TABLES)],
        });
    }
}

fn names(random: &mut Rng, sessions: usize, queries: usize, applications: usize) -> Names {
    let event = |(class, name): (&str, &str)| EventName { class: class.into(), name: name.into() };
    let client = Origin { backend_type: Some("client backend".into()), ..Origin::default() };
    let origin = |at: usize| Origin {
        dbid: Some(16384),
        datname: Some("shop".into()),
        userid: Some(16400),
        usename: Some("app".into()),
        application_name: Some(format!("application {at}").into()),
        client_addr: Some(format!("192.0.2.{}", at % 250).into()),
        ..client.clone()
    };
    let query = |at: usize| {
        let key = QueryKey {
            queryid: Some(random.i64(..)),
            dbid: Some(16384),
            userid: Some(16400),
            ..QueryKey::default()
        };
        let columns: Vec<_> =
            (0..random.usize(2..20)).map(|_| format!("column_{}", random.u16(..500))).collect();
        (
            Work::Query(key),
            Some(format!("SELECT {} FROM table_{at} WHERE id = $1", columns.join(", ")).into()),
        )
    };
    let table = |at: u32| {
        let (dbid, number) = (16384, 20_000 + 7 * at);
        let (datname, relname) = (Some("shop".into()), Some(format!("public.table_{at}").into()));
        let name = RelationName { dbid: Some(dbid), datname, relation: Some(number), relname };
        (Object::from(RelationKey { dbid, tablespace: 1663, number }), Some(name))
    };
    Names {
        objects: (0..TABLES).map(table).collect(),
        events: [(EventName::CPU, EventName::CPU)].into_iter().chain(WAITS).map(event).collect(),
        queries: (0..queries).map(query).collect(),
        origins: (0..applications).map(origin).chain([client.clone()]).collect(),
        sessions: (1..=sessions).map(|at| (SessionId(at as u64), 1000 + at as u32)).collect(),
    }
}

/// A count whose variance is about its mean.
fn scattered(random: &mut Rng, mean: f64) -> u64 {
    let noise = if mean < 1.0 { 0.0 } else { (random.f64() - random.f64()) * (6.0 * mean).sqrt() };
    (mean + noise + random.f64()) as u64
}

/// Durations that lie up to `reach` buckets either side of the usual one.
fn spread(random: &mut Rng, count: u64, usual: Nanos, reach: usize) -> Distribution {
    let (middle, mut spread) = (bucket_of(usual).clamp(reach, BUCKETS - 2 - reach), Distribution::default());
    let mut add = |bucket: usize, count: u64, random: &mut Rng| {
        let (low, width) = (lower_edge(bucket).0, (lower_edge(bucket + 1) - lower_edge(bucket)).0 as f64);
        let longest = random.f64().powf(1.0 / count as f64);
        let mean = if count == 1 { longest } else { 0.5 + (random.f64() - 0.5) / (count as f64).sqrt() };
        spread.buckets[bucket] += count;
        spread.total += Nanos(low * count + (mean * width * count as f64) as u64);
        spread.max = spread.max.max(Nanos(count.min(1) * (low + (longest * width) as u64)));
    };
    if count < 100 {
        (0..count).for_each(|_| add(middle + random.usize(..=reach) - random.usize(..=reach), 1, random));
    } else {
        for bucket in middle - reach..=middle + reach {
            let share = (reach + 1 - bucket.abs_diff(middle)) as f64 / (reach + 1).pow(2) as f64;
            add(bucket, scattered(random, share * count as f64), random);
        }
    }
    spread
}

/// One run of a server: the monitor's recorder and the thread's saver, taking turns.
pub struct Run {
    pub(crate) segment: Arc<Segment>,
    pub(crate) recorder: Recorder,
    pub(crate) saver: Saver,
    pub(crate) limits: Limits,
    now: Timestamp,
}

impl Run {
    /// Starts with the default settings, but for `max_bytes` on disk. The segment goes in `memory`, a folder on tmpfs.
    pub fn start(memory: &Path, data_directory: &Path, max_bytes: u64) -> io::Result<Self> {
        let (directory, data_directory) = (memory.into(), Some(data_directory.into()));
        let config = Config { directory, data_directory, max_bytes: Some(256 << 20), ..Config::default() };
        let segment = Arc::new(Segment::create(&config).map_err(Error::into_io)?);
        Ok(Self {
            recorder: Recorder::new(segment.clone()),
            saver: Saver::open(segment.clone(), &default_directory())?,
            limits: Limits { retention: Nanos(30 * super::model::DAY as u64), max_bytes },
            now: Timestamp(0),
            segment,
        })
    }

    /// Records a batch, and saves what is due by its end.
    pub fn record(&mut self, batch: Batch) -> io::Result<()> {
        self.now = batch.intervals.last().map_or(self.now, |interval| interval.end);
        self.recorder.record(batch);
        self.save()
    }

    fn save(&mut self) -> io::Result<()> {
        while self.saver.save_minute(&self.limits, self.now)? {
            while self.saver.tidy(&self.limits, self.now)? {}
        }
        Ok(())
    }

    /// Shuts down cleanly.
    pub fn stop(mut self) -> io::Result<()> {
        self.recorder.close_minute();
        self.save()?;
        self.segment.remove().map_err(Error::into_io)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.segment.release_host();
    }
}
