//! The figures that `top` shows, from two readings. Time in a wait or a statement counts in each interval
//! that it spans, not in the one where it ends.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use waitscope::histogram::Distribution;
use waitscope::model::{CurrentWait, EventName, HistoryPoint, Query, Session, SessionState};
use waitscope::{Load, Nanos, Overview, SessionId};

use crate::analysis::queries::{self, QueryKey, Texts};
use crate::analysis::{events, history};
use crate::source::Source;

pub struct Reading {
    pub overview: Overview,
    pub texts: Texts,
    /// Whether it can change: it is neither of a saved file nor of a dead server.
    pub is_live: bool,
    queries: Vec<Query>,
    load: Load,
}

impl Reading {
    pub fn new(overview: Overview, source: &Source) -> Result<Self> {
        let is_live = source.is_live(&overview.snapshot.info);
        Ok(Self::of(overview, source.queries()?, is_live))
    }

    fn of(overview: Overview, queries: Vec<Query>, is_live: bool) -> Self {
        Self { texts: Texts::new(&queries), load: Load::of(&overview.snapshot), is_live, overview, queries }
    }

    pub fn load_since(&self, earlier: &Self) -> Option<HistoryPoint> {
        self.load.since(&earlier.load).filter(|point| self.is_live && point.interval.0 > 0)
    }

    pub fn session(&self, id: SessionId) -> Option<&Session> {
        let sessions = &self.overview.snapshot.sessions;
        sessions.binary_search_by_key(&id, |session| session.id).ok().map(|at| &sessions[at])
    }

    /// The same, with its waits.
    pub fn whole_session(&self, id: SessionId) -> Option<Session> {
        self.overview.complete(self.session(id)?).ok()
    }

    /// The live sessions or, if the server is dead, those that died with it.
    fn present(&self) -> impl Iterator<Item = &Session> {
        let state = if self.overview.snapshot.info.running { SessionState::Live } else { SessionState::Died };
        self.overview.snapshot.sessions.iter().filter(move |session| session.state == state)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Time,
    Calls,
    Longest,
    Name,
}

impl Sort {
    pub fn next(self) -> Self {
        match self {
            Self::Time => Self::Calls,
            Self::Calls => Self::Longest,
            Self::Longest => Self::Name,
            Self::Name => Self::Time,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Calls => "calls",
            Self::Longest => "longest",
            Self::Name => "name",
        }
    }

    /// The rows come in order of name, which settles ties.
    fn key(self, figures: &Figures) -> Reverse<u64> {
        Reverse(match self {
            Self::Time => figures.time.0,
            Self::Calls => figures.calls,
            Self::Longest => figures.longest.0,
            Self::Name => 0,
        })
    }
}

/// What every row has.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    /// Time within the interval.
    pub time: Nanos,
    /// Waits, or executions, that finished in it.
    pub calls: u64,
    /// Those in progress at its end.
    pub in_progress: u64,
    /// The age of the oldest of those.
    pub longest: Nanos,
}

impl Figures {
    fn add_in_progress(&mut self, age: Nanos) {
        self.in_progress += 1;
        self.longest = self.longest.max(age);
    }
}

#[derive(Default)]
pub struct EventRow {
    pub figures: Figures,
    pub finished: Option<Distribution>,
}

/// Whether an event is idle, and its name.
pub type EventKey = (bool, EventName);

#[derive(Default)]
pub struct QueryRow {
    pub figures: Figures,
    pub label: String,
    /// The whole time of the executions that finished.
    pub finished: Nanos,
    by_event: BTreeMap<EventName, Nanos>,
}

impl QueryRow {
    pub fn main_event(&self) -> Option<&EventName> {
        self.by_event.iter().max_by_key(|&(_, time)| time).map(|(event, _)| event)
    }
}

pub struct SessionRow {
    pub id: SessionId,
    pub pid: u32,
    pub figures: Figures,
}

#[derive(Default)]
pub struct View {
    /// `None` before the second reading, and after a reset, a restart or a death.
    pub interval: Option<Nanos>,
    /// Whether queries and sessions have figures for the interval. A record that cannot change has only
    /// events.
    pub is_measured: bool,
    /// All active time in the interval.
    pub active: Nanos,
    pub events: Vec<(EventKey, EventRow)>,
    pub queries: Vec<QueryRow>,
    pub sessions: Vec<SessionRow>,
}

impl View {
    /// `last` is the newest point of the chart.
    pub fn new(
        now: &Reading,
        earlier: Option<&Reading>,
        last: Option<&HistoryPoint>,
        shows_idle: bool,
    ) -> Self {
        let measured = earlier.and_then(|earlier| now.load_since(earlier));
        let earlier = earlier.filter(|_| measured.is_some());
        let point = measured.as_ref().or(last.filter(|_| !now.is_live));
        let interval = point.map(|point| point.interval);
        Self {
            interval,
            is_measured: earlier.is_some(),
            active: point.map(history::active_time).unwrap_or_default(),
            events: cluster_events(now, earlier, point, shows_idle),
            queries: query_rows(now, earlier, interval.unwrap_or_default()),
            sessions: session_rows(now, earlier, interval.unwrap_or_default(), shows_idle),
        }
    }

    pub fn sort(&mut self, sort: Sort) {
        sort_events(&mut self.events, sort);
        self.queries.sort_by(|a, b| (sort.key(&a.figures), &a.label).cmp(&(sort.key(&b.figures), &b.label)));
        // Stuck sessions all have the whole interval, give or take the time to read them.
        let percent = self.interval.map_or(1, |interval| interval.0 / 100).max(1);
        self.sessions.sort_by_key(|row| {
            let time = Nanos(row.figures.time.0.saturating_add(percent / 2) / percent);
            (sort.key(&Figures { time, ..row.figures }), row.pid)
        });
    }
}

pub fn sort_events(events: &mut [(EventKey, EventRow)], sort: Sort) {
    events.sort_by(|(a, of_a), (b, of_b)| {
        (a.0, sort.key(&of_a.figures), &a.1).cmp(&(b.0, sort.key(&of_b.figures), &b.1))
    });
}

fn key_of(wait: &CurrentWait) -> EventKey {
    (wait.activity.is_idle(), wait.event.clone())
}

/// Rows from the waits that finished in an interval, and those in progress at its end and at its start.
fn event_rows<'a>(
    finished: impl Iterator<Item = waitscope::model::EventStats>,
    at_end: impl Iterator<Item = &'a Session>,
    at_start: impl Iterator<Item = &'a Session>,
) -> BTreeMap<EventKey, EventRow> {
    let mut rows = BTreeMap::<_, EventRow>::new();
    for waits in finished {
        let row = rows.entry((waits.idle, waits.event)).or_default();
        row.figures.time += waits.stats.total;
        row.figures.calls = row.figures.calls.saturating_add(waits.stats.calls());
        row.finished.get_or_insert_default().merge(&waits.stats);
    }
    for wait in at_end.filter_map(|session| session.wait.as_ref()) {
        let figures = &mut rows.entry(key_of(wait)).or_default().figures;
        figures.time += wait.age;
        figures.add_in_progress(wait.age);
    }
    for wait in at_start.filter_map(|session| session.wait.as_ref()) {
        rows.entry(key_of(wait)).and_modify(|row| row.figures.time = row.figures.time - wait.age);
    }
    rows
}

fn cluster_events(
    now: &Reading,
    earlier: Option<&Reading>,
    point: Option<&HistoryPoint>,
    shows_idle: bool,
) -> Vec<(EventKey, EventRow)> {
    let finished = earlier
        .into_iter()
        .flat_map(|earlier| events::added_totals(&now.overview.snapshot, &earlier.overview.snapshot));
    let at_start = earlier.into_iter().flat_map(Reading::present);
    let mut rows = event_rows(finished.flat_map(|totals| totals.waits), now.present(), at_start);
    // Active time is the library's, the same as in the chart and the history.
    rows.iter_mut()
        .filter(|((idle, _), _)| !idle || earlier.is_none())
        .for_each(|(_, row)| row.figures.time = Nanos(0));
    for load in point.iter().flat_map(|point| &point.load) {
        let figures = &mut rows.entry((false, load.event.clone())).or_default().figures;
        (figures.time, figures.calls) = (load.time, load.calls);
    }
    rows.into_iter().filter(|((idle, _), _)| shows_idle || !idle).collect()
}

/// One session's events since `earlier`, or else since it started.
pub fn session_events(
    now: &Session,
    earlier: Option<&Session>,
    shows_idle: bool,
) -> Vec<(EventKey, EventRow)> {
    let finished = events::added(&now.waits, earlier.map_or(&[], |earlier| &earlier.waits));
    let mut rows = event_rows(finished.into_iter(), [now].into_iter(), earlier.into_iter());
    // No reset clears a session's CPU*, so after one it has no total that goes with the waits.
    if let Some(start) = earlier.map(|earlier| earlier.cpu).or((now.resets == 0).then_some(Nanos(0))) {
        rows.entry((false, EventName::cpu())).or_default().figures.time = now.cpu - start;
    }
    rows.into_iter().filter(|((idle, _), _)| shows_idle || !idle).collect()
}

fn active_wait(session: &Session) -> Option<&CurrentWait> {
    session.wait.as_ref().filter(|wait| !wait.activity.is_idle())
}

/// A session's active time and its active waits so far.
fn work_of(reading: &Reading, session: &Session) -> (Nanos, u64) {
    let (waited, calls) = reading.overview.active_waits(session);
    (session.cpu + waited + active_wait(session).map_or(Nanos(0), |wait| wait.age), calls)
}

fn session_rows(
    now: &Reading,
    earlier: Option<&Reading>,
    interval: Nanos,
    shows_idle: bool,
) -> Vec<SessionRow> {
    let row = |session: &Session| {
        let mut figures = Figures::default();
        if let Some(earlier) = earlier {
            let (time, calls) = work_of(now, session);
            let (time_then, calls_then) = match earlier.session(session.id) {
                Some(then) if then.resets == session.resets => work_of(earlier, then),
                Some(then) => (then.cpu, 0),
                None => (Nanos(0), 0),
            };
            (figures.time, figures.calls) =
                ((time - time_then).min(interval), calls.saturating_sub(calls_then));
        }
        session
            .wait
            .iter()
            .filter(|wait| shows_idle || !wait.activity.is_idle())
            .for_each(|wait| figures.add_in_progress(wait.age));
        let is_idle =
            session.wait.is_some() && figures.in_progress == 0 && figures.time.0 <= interval.0 / 200;
        (!is_idle).then_some(SessionRow { id: session.id, pid: session.pid, figures })
    };
    now.present().filter_map(row).collect()
}

fn running_key(session: &Session, queryid: Option<i64>) -> QueryKey {
    QueryKey {
        queryid,
        dbid: session.dbid,
        userid: session.userid,
        worker: session.leader_pid.is_some(),
        other: false,
    }
}

fn query_rows(now: &Reading, earlier: Option<&Reading>, interval: Nanos) -> Vec<QueryRow> {
    let mut rows = HashMap::<_, QueryRow>::new();
    if let Some(earlier) = earlier {
        for query in &queries::added(&now.queries, &earlier.queries) {
            let figures = Figures { time: query.elapsed(), calls: query.executions, ..Figures::default() };
            let by_event = queries::parts(query).into_iter().map(|part| (part.event, part.total)).collect();
            rows.insert(
                QueryKey::of(query),
                QueryRow { figures, label: queries::label(query), finished: figures.time, by_event },
            );
        }
        for then in earlier.present() {
            let running = |session: &Session| session.execution.as_ref().map(|execution| execution.id);
            if now.session(then.id).and_then(running) != running(then) {
                take_off_earlier_time(&mut rows, then);
            }
        }
    }
    for session in now.present() {
        let Some(execution) = &session.execution else { continue };
        let key = running_key(session, execution.queryid);
        let row = rows.entry(key).or_insert_with(|| {
            let text = now.texts.get(session, key.queryid).cloned();
            let label =
                queries::label(&Query { queryid: key.queryid, worker: key.worker, text, ..Query::default() });
            QueryRow { label, ..QueryRow::default() }
        });
        let within = execution.elapsed.min(interval);
        row.figures.time += within;
        row.figures.add_in_progress(execution.elapsed);
        let (event, time) =
            active_wait(session).map_or((EventName::cpu(), within), |wait| (wait.event.clone(), wait.age));
        *row.by_event.entry(event).or_default() += time.min(within);
    }
    rows.into_values().collect()
}

/// An execution that has finished since the earlier reading gave its query all its time, the earlier part
/// too.
fn take_off_earlier_time(rows: &mut HashMap<QueryKey, QueryRow>, then: &Session) {
    let Some(execution) = &then.execution else { return };
    let (mut key, wait) = (running_key(then, execution.queryid), active_wait(then));
    if let (None, Some(wait)) = (key.queryid, wait) {
        // It waited before its query was known, so it belongs to one that has since gained that wait.
        let of_same_role = rows.iter().filter(|(other, _)| QueryKey { queryid: None, ..**other } == key);
        let gained = of_same_role.filter_map(|(other, row)| Some((*row.by_event.get(&wait.event)?, *other)));
        key = gained.filter(|&(time, _)| time >= wait.age).max().map_or(key, |(_, other)| other);
    }
    let Some(row) = rows.get_mut(&key) else { return };
    row.figures.time = row.figures.time - execution.elapsed;
    let waited = wait.map(|wait| (wait.event.clone(), wait.age));
    for (event, earlier) in waited.into_iter().chain([(EventName::cpu(), execution.cpu())]) {
        row.by_event.entry(event).and_modify(|time| *time = *time - earlier);
    }
}

#[cfg(test)]
mod tests {
    use waitscope::model::{Activity, Execution, Info, Snapshot};

    use super::*;
    use crate::samples::{event, query, second};

    /// At a second, with one session that has waited for a lock since second 0, or else is done.
    fn reading(at: u64, stuck_in: Option<Option<i64>>, queries: Vec<Query>) -> Reading {
        let age = second(at).since(second(0));
        let wait =
            CurrentWait { event: event("Lock:relation"), activity: Activity::Execution, age, detail: None };
        let execution = stuck_in.map(|queryid| Execution {
            id: 1,
            queryid,
            elapsed: age,
            waited: age,
            ..Execution::default()
        });
        let session = Session { wait: stuck_in.map(|_| wait), execution, ..Session::default() };
        let info = Info { running: true, at: second(at), ..Info::default() };
        Reading::of(Snapshot { info, sessions: vec![session], totals: vec![] }.into(), queries, true)
    }

    fn query_millis(now: &Reading, earlier: &Reading) -> Vec<f64> {
        query_rows(now, Some(earlier), Nanos::from_millis(1000))
            .iter()
            .map(|row| row.figures.time.millis())
            .collect()
    }

    #[test]
    fn a_stuck_statement_counts_in_each_interval_with_no_spike_when_it_ends() {
        for queryid in [Some(7), None] {
            let stuck = reading(60, Some(queryid), vec![]);
            assert_eq!(query_millis(&stuck, &reading(59, Some(queryid), vec![])), [1000.0]);
            assert_eq!(
                query_millis(&reading(61, None, vec![query(7, 1, "Lock:relation", 60_250)]), &stuck),
                [250.0]
            );
        }
    }
}
