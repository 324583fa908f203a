//! The collector's cells, against a tally that the tests keep of each wait.

use fastrand::Rng;

use super::*;
use crate::collector::{Collector, Turn};
use crate::format::lane::LONG;
use crate::format::reports::{Standing, Who};
use crate::history::model::{Batch, Cell, ExecutionName, Work};
use crate::units::Timestamp;

/// Whose some time was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum For {
    Background,
    Query(u64),
    Other,
}

/// Calls and time by query, application and event. No application is `<other>`, and no event `CPU*`.
type Sums = BTreeMap<(For, Option<String>, Option<WaitEvent>), (u64, Nanos)>;

struct Watched {
    host: Host,
    collector: Collector,
    batches: Vec<Batch>,
}

impl Watched {
    fn new(config: Config) -> Self {
        Self::of(Host::new(config))
    }

    fn of(host: Host) -> Self {
        let mut watched = Self { collector: Collector::new(&host.segment), host, batches: Vec::new() };
        watched.collect();
        watched
    }

    /// Gives the cells of the interval that this ends.
    fn collect(&mut self) -> Sums {
        let segment = &self.host.segment;
        let mut attempts =
            (0..100).map(|_| self.collector.collect(segment, segment.clock.now(), Timestamp::now()));
        self.batches.push(attempts.find_map(|it| it).unwrap().batch);
        sums(&self.batches[self.batches.len() - 1..])
    }

    /// The same, with `meanwhile` between reading the sessions and draining the journal.
    fn collect_around(&mut self, meanwhile: impl FnOnce()) -> Sums {
        let segment = &self.host.segment;
        let reading = (0..100).find_map(|_| self.collector.read(segment, segment.clock.now())).unwrap();
        meanwhile();
        self.batches.push(self.collector.end_interval(segment, reading, Timestamp::now(), Turn::Usual).batch);
        sums(&self.batches[self.batches.len() - 1..])
    }

    fn all(&mut self) -> Sums {
        self.collect();
        sums(&self.batches)
    }
}

fn sums(batches: &[Batch]) -> Sums {
    let late: BTreeMap<ExecutionName, _> = batches.iter().flat_map(|it| it.late_names.clone()).collect();
    let mut sums = Sums::new();
    for Batch { names, intervals, .. } in batches {
        for &Cell { event, query, origin, calls, time, .. } in intervals.iter().flat_map(|it| &it.cells) {
            let id = |key: &crate::load::QueryKey| For::Query(key.queryid.unwrap_or(0) as u64);
            let query = names.queries.get(query as usize).map_or(For::Other, |(work, _)| match work {
                Work::Background => For::Background,
                Work::Query(key) => id(key),
                Work::Unnamed(name) => late.get(name).map_or(For::Query(0), id),
            });
            let origin = names.origins.get(origin as usize).filter(|origin| !origin.lost_application);
            let application =
                origin.map(|origin| origin.application_name.as_deref().unwrap_or("").to_owned());
            let event = Some(&names.events[event as usize]).filter(|&name| *name != EventName::cpu());
            let sum = sums.entry((query, application, event.map(event_of))).or_default();
            *sum = (sum.0 + calls, sum.1 + time);
        }
    }
    sums
}

fn waits_of(mut sums: Sums) -> Sums {
    sums.retain(|key, _| key.2.is_some());
    sums
}

fn total(sums: &Sums, is_wanted: impl Fn(For, Option<&str>, Option<WaitEvent>) -> bool) -> (u64, Nanos) {
    let wanted = sums
        .iter()
        .filter(|((query, application, event), _)| is_wanted(*query, application.as_deref(), *event));
    wanted.fold((0, Nanos(0)), |sum, (_, more)| (sum.0 + more.0, sum.1 + more.1))
}

fn rename(writer: &Writer, application: &str) {
    let claim = writer.claim();
    let identity =
        Identity { application_name: Label::new(application.as_bytes()), ..claim.body.identity.current() };
    writer.segment().set_identity(&claim, &identity, Label::default());
}

/// The length of the wait that has just ended.
fn latest(writer: &Writer) -> Nanos {
    let wait = writer.claim().body.stats.sample(false).unwrap().wait.unwrap();
    writer.segment().clock.scale.between(wait.start, wait.end.unwrap())
}

fn sleep(duration: Nanos) {
    std::thread::sleep(std::time::Duration::from_nanos(duration.0));
}

struct Client {
    writer: Box<Writer>,
    application: String,
    /// The query in progress, and whether the writer has been told of it.
    query: Option<(u64, bool)>,
    waiting: Option<WaitEvent>,
}

struct Run {
    clients: Vec<Client>,
    watched: Watched,
    random: Rng,
    truth: Sums,
}

impl Run {
    fn count(&mut self, at: usize, event: Option<WaitEvent>, time: Nanos) {
        let client = &self.clients[at];
        let query = client.query.map_or(For::Background, |(id, _)| For::Query(id));
        let sum = self.truth.entry((query, Some(client.application.clone()), event)).or_default();
        *sum = (sum.0 + 1, sum.1 + time);
    }

    fn end_wait(&mut self, at: usize) {
        let client = &mut self.clients[at];
        if let Some(event) = client.waiting.take() {
            client.writer.end();
            if event != CLIENT {
                let time = latest(&client.writer);
                self.count(at, Some(event), time);
            }
        }
    }

    fn begin_wait(&mut self, at: usize, event: WaitEvent) {
        self.end_wait(at);
        self.clients[at].writer.begin(event);
        self.clients[at].waiting = Some(event);
    }

    fn end_execution(&mut self, at: usize) {
        self.end_wait(at);
        let client = &mut self.clients[at];
        if let Some((id, is_named)) = client.query {
            if !is_named {
                start(&mut client.writer, id);
            }
            client.writer.end_execution(Outcome::Ok);
            self.count(at, None, Nanos(0));
            self.clients[at].query = None;
        }
    }

    fn begin_execution(&mut self, at: usize, id: u64, is_named: bool) {
        self.end_execution(at);
        let client = &mut self.clients[at];
        if is_named {
            start(&mut client.writer, id)
        } else {
            client.writer.begin_execution()
        }
        client.query = Some((id, is_named));
    }

    fn leave(&mut self, at: usize) {
        self.end_execution(at);
        self.clients.swap_remove(at);
    }

    fn step(&mut self, may_reset: bool) {
        if self.clients.len() < 3 {
            let writer = self.watched.host.open(Level::Stats);
            self.clients.push(Client { writer, application: String::new(), query: None, waiting: None });
        }
        let (at, id) = (self.random.usize(..self.clients.len()), self.random.u64(1..30));
        let event = WaitEvent(READ.0 + self.random.u32(..12));
        match self.random.u32(..100) {
            0..10 => self.begin_execution(at, id, true),
            10..15 => self.begin_execution(at, id, false),
            15..40 => self.begin_wait(at, event),
            40..48 => self.end_wait(at),
            48..54 => self.end_execution(at),
            54..60 => {
                self.end_execution(at);
                self.begin_wait(at, CLIENT);
            }
            60..70 => (0..40).for_each(|_| {
                self.begin_execution(at, id % 4 + 1, true);
                self.begin_wait(at, event);
            }),
            70..74 => {
                self.end_execution(at);
                // Waits outside executions are reported as the next one starts.
                self.begin_execution(at, id, true);
                self.end_execution(at);
                let client = &mut self.clients[at];
                client.application = format!("application {}", id % 5);
                rename(&client.writer, &client.application);
            }
            74..76 => self.leave(at),
            76..79 => sleep(LONG),
            79..81 if may_reset => self.watched.host.lock().reset_all(),
            81..85 => _ = self.watched.collector.drain(&self.watched.host.segment),
            _ => _ = self.watched.collect(),
        }
    }

    fn new(seed: u64, may_reset: bool) -> Self {
        let (watched, random) = (Watched::new(small()), Rng::with_seed(seed));
        let mut run = Self { clients: Vec::new(), watched, random, truth: Sums::new() };
        (0..1000).for_each(|_| run.step(may_reset));
        (0..run.clients.len()).for_each(|_| run.leave(0));
        run
    }
}

#[test]
fn each_wait_and_execution_counts_once_under_its_query_and_origin_whatever_is_reset() {
    for seed in 1..=6 {
        let mut run = Run::new(seed, seed % 2 == 0);
        let mut cells = run.watched.all();
        cells.iter_mut().filter(|(key, _)| key.2.is_none()).for_each(|(_, sum)| sum.1 = Nanos(0));
        cells.retain(|_, sum| *sum != (0, Nanos(0)));
        let keys = cells.keys().chain(run.truth.keys());
        let wrong = keys.map(|key| (key, cells.get(key), run.truth.get(key))).filter(|it| it.1 != it.2);
        assert_eq!(Vec::from_iter(wrong), [], "seed {seed}");
    }
}

#[test]
fn the_cells_hold_all_time_outside_waits_and_no_query_has_more_than_its_own() {
    let mut run = Run::new(7, false);
    let (cells, reader) = (run.watched.all(), &run.watched.host.reader);
    let cpu: Nanos = reader.snapshot().unwrap().totals.iter().map(|totals| totals.cpu).sum();
    let (_, in_cells) = total(&cells, |_, _, event| event.is_none());
    assert!(in_cells.0.abs_diff(cpu.0) < 10_000, "{in_cells:?} for {cpu:?}");
    for query in reader.queries().unwrap() {
        let id = For::Query(query.queryid.unwrap() as u64);
        let (calls, time) = total(&cells, |query, _, event| query == id && event.is_none());
        assert!(calls == query.executions && time.0 <= query.cpu.0 + 10_000, "{time:?} for {query:?}");
    }
}

#[test]
fn work_in_progress_counts_in_each_interval_that_it_spans() {
    let mut watched = Watched::new(small());
    let (mut waiter, mut worker) = (watched.host.open(Level::Stats), watched.host.open(Level::Stats));
    start(&mut waiter, 7);
    waiter.begin(READ);
    start(&mut worker, 8);
    for _ in 0..3 {
        sleep(LONG + LONG);
        let cells = watched.collect();
        let waited = total(&cells, |query, _, event| (query, event) == (For::Query(7), Some(READ)));
        let worked = total(&cells, |query, _, event| (query, event) == (For::Query(8), None));
        assert!(waited.0 + worked.0 == 0 && waited.1 >= LONG && worked.1 >= LONG, "{cells:?}");
    }
}

#[test]
fn the_wait_that_a_session_dies_in_stays_in_history() {
    let mut watched = Watched::new(small());
    watched.host.die(Level::Stats, |writer| {
        start(writer, 7);
        writer.begin(READ);
    });
    sleep(LONG + LONG);
    watched.host.segment.header().heartbeat.set(watched.host.segment.clock.now().0);
    watched.host.lock().retire_ended();
    let (calls, time) = waits_of(watched.all())[&(For::Query(7), Some(String::new()), Some(READ))];
    assert!(calls == 0 && time >= LONG);
}

#[test]
fn a_new_collector_counts_nothing_from_before_its_time() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    (0..100).for_each(|_| execute(&mut writer, 7, &[READ]));
    start(&mut writer, 8);
    wait_at_least(&mut writer, WRITE, LONG);
    let mut watched = Watched::of(host);
    wait(&mut writer, READ);
    let time = latest(&writer);
    drop(writer);
    assert_eq!(
        waits_of(watched.all()),
        [((For::Query(8), Some(String::new()), Some(READ)), (1, time))].into()
    );
}

#[test]
fn what_an_overrun_journal_has_lost_is_other_and_all_of_it_is_there() {
    let mut watched = Watched::new(Config { max_bytes: Some(2 << 20), ..small() });
    let mut survivor = watched.host.open(Level::Stats);
    rename(&survivor, "survivor");
    watched.collect();
    execute(&mut watched.host.open(Level::Stats), 1, &[WRITE]);
    (0..2000).for_each(|number| execute(&mut survivor, 1 + number % 50, &[READ]));
    survivor.begin(CLIENT);
    let cells = watched.collect();
    assert!(watched.host.reader.warnings().unwrap().iter().any(|it| &*it.kind == "history_overrun"));
    let of = |wanted| {
        watched.host.totals().into_iter().find(|it| event_of(&it.event) == wanted).unwrap().stats.total
    };
    assert_eq!(
        total(&cells, |_, name, event| (name, event) == (Some("survivor"), Some(READ))),
        (2000, of(READ))
    );
    assert_eq!(cells[&(For::Other, None, Some(WRITE))], (1, of(WRITE)));
    assert!(total(&cells, |query, _, _| query == For::Other).0 > 1000);
    assert_eq!(total(&cells, |query, _, event| query == For::Background && event.is_some()), (0, Nanos(0)));
}

#[test]
fn a_writer_that_stops_in_the_middle_of_a_report_holds_nobody_up() {
    let mut watched = Watched::new(small());
    let mut writer = watched.host.open(Level::Stats);
    watched.host.segment.length(crate::format::tables::Table::Journal).add(3);
    execute(&mut writer, 7, &[READ]);
    assert_eq!(
        total(&watched.collect(), |query, _, event| (query, event) == (For::Query(7), Some(READ))).0,
        1
    );
}

#[test]
fn an_application_name_for_each_request_floods_nothing_and_takes_no_other_name_along() {
    let mut watched = Watched::new(small());
    let mut writer = watched.host.open(Level::Stats);
    for request in 0..20_000 {
        rename(&writer, &format!("request {request}"));
        execute(&mut writer, 7, &[READ]);
        if request % 100 == 0 {
            watched.collector.drain(&watched.host.segment);
        }
    }
    drop(writer);
    assert_eq!(
        total(&watched.all(), |query, _, event| (query, event) == (For::Query(7), Some(READ))).0,
        20_000
    );
    let Batch { names, intervals, .. } = watched.batches.last().unwrap();
    assert!(names.origins.len() < 10_000);
    let backend_type = |cell: &Cell| names.origins[cell.origin as usize].backend_type.as_deref();
    assert!(intervals[0].cells.iter().all(|cell| backend_type(cell) == Some("client backend")));
}

#[test]
fn five_hundred_queries_of_twenty_applications_in_one_interval_each_have_their_cell() {
    let mut watched = Watched::new(small());
    let mut writers: Vec<_> = (0..20).map(|_| watched.host.open(Level::Stats)).collect();
    for (application, writer) in writers.iter_mut().enumerate() {
        rename(writer, &format!("application {application}"));
        (1..=500).for_each(|queryid| execute(writer, queryid, &[READ]));
        watched.collector.drain(&watched.host.segment);
    }
    let cells = waits_of(watched.all());
    let is_whole = |(key, sum): (&(For, Option<String>, _), &(u64, _))| {
        matches!(key, (For::Query(_), Some(_), _)) && sum.0 == 1
    };
    assert_eq!((cells.len(), cells.iter().all(is_whole)), (20 * 500, true));
}

#[test]
fn each_interval_has_what_each_lane_gained_in_it() {
    let mut watched = Watched::new(small());
    let mut writer = watched.host.open(Level::Stats);
    for counts in [[100, 100], [1, 0], [0, 0], [0, 2], [3, 1]] {
        for (queryid, count) in (1..).zip(counts) {
            (0..count).for_each(|_| execute(&mut writer, queryid, &[READ]));
        }
        let cells = watched.collect();
        let calls =
            |event| [1, 2].map(|id| total(&cells, |query, _, of| (query, of) == (For::Query(id), event)).0);
        assert_eq!([calls(None), calls(Some(READ))], [counts; 2]);
    }
}

fn overrun(writer: &mut Writer) {
    (0..2000).for_each(|number| execute(writer, 1 + number % 50, &[READ]));
}

#[test]
fn work_before_a_change_of_name_that_was_lost_is_never_given_to_the_new_name() {
    let mut watched = Watched::new(Config { max_bytes: Some(2 << 20), ..small() });
    let mut writer = watched.host.open(Level::Stats);
    rename(&writer, "first");
    watched.collect();
    execute(&mut writer, 99, &[WRITE]);
    watched.collector.drain(&watched.host.segment);
    rename(&writer, "second");
    overrun(&mut writer);
    let cells = watched.all();
    assert_eq!(total(&cells, |_, name, event| (name, event) == (None, Some(WRITE))).0, 1);
    assert_eq!(total(&cells, |_, _, event| event == Some(READ)).0, 2000);
}

#[test]
fn what_was_made_up_for_a_session_whose_reading_came_too_late_does_not_follow_again() {
    let mut watched = Watched::new(Config { max_bytes: Some(2 << 20), ..small() });
    let mut writer = watched.host.open(Level::Stats);
    overrun(&mut writer);
    // As in the instant between its report of a change and the change itself.
    let identity = &writer.claim().body.identity;
    let standing = Standing {
        pid: 1,
        who: Who::default(),
        version: identity.version(),
        unwaited: Nanos(0),
        cpu: Nanos(0),
    };
    watched.host.segment.journal().unwrap().report_change(writer.claim().id, &standing);
    watched.collect();
    identity.publish(&identity.current());
    assert_eq!(total(&watched.all(), |_, _, event| event == Some(READ)).0, 2000);
}

#[test]
fn a_collector_that_is_held_up_after_its_reading_leaves_later_work_for_the_next_interval() {
    let mut watched = Watched::new(small());
    let mut writer = watched.host.open(Level::Stats);
    assert_eq!(waits_of(watched.collect_around(|| execute(&mut writer, 7, &[READ]))), Sums::new());
    assert_eq!(
        total(&watched.collect(), |query, _, event| (query, event) == (For::Query(7), Some(READ))).0,
        1
    );
}
