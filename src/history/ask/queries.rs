//! Each query's figures in a window.
//!
//! Times and counts come from the cells, so they are the window's own. Histograms take a second scan, since only
//! minutes are sure to have them.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::answer::{Answer, Progress, Summing};
use super::coverage::Coverage;
use super::dimension::Dimension;
use super::groups::{Grouping, Groups, Job, Key, Sums};
use super::histograms::{Histogram, Histograms};
use super::labels::LOST;
use super::question::Question;
use super::sieve::{ByPlace, Sieve, Verdict, prefer_queries};
use super::texts::Blank;
use super::window::{Period, Window};
use crate::histogram::Distribution;
use crate::history::Store;
use crate::history::codec::Lists;
use crate::history::model::{Cell, Interval, Names, OTHER, Origin, Work};
use crate::history::read::scan::Wanted;
use crate::load::QueryKey;
use crate::model::{EventName, Query, QueryDetails, QueryWait, Text};
use crate::units::Nanos;
use crate::{Reader, Result};

const MAX_GROUPS: usize = 100_000;
/// Only so many queries, the heaviest, get a histogram.
const MAX_HISTOGRAMS: usize = 10_000;
/// More names of databases, or of roles, than this are not remembered.
const MAX_NAMES: usize = 50_000;

/// The figures of one query, by one role in one database: a row of `waitscope_queries`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QueryTotals {
    /// Its executions and times. A window's have the time that was spent in it, and no serial.
    pub query: Query,
    /// The name of its database.
    pub datname: Option<Text>,
    /// The name of its role.
    pub usename: Option<Text>,
    /// The executions that failed. Release 1.0 did not count them.
    pub errors: Option<u64>,
    /// The scheduler's time on a processor, where that is known. It overlaps the waits.
    pub on_cpu: Option<Nanos>,
    /// Its time in the run queue, likewise.
    pub run_queue: Option<Nanos>,
    /// How long executions took, each with all of its time. `None` unless that is known of nearly all.
    pub latency: Option<Box<Distribution>>,
    /// What was found of the window. `None` for the totals since the last reset.
    pub period: Option<Period>,
    /// What `latency` covers: the period, or the whole minutes around it.
    pub latency_window: Option<Window>,
}

impl Reader {
    /// Each query's figures since the last reset.
    pub fn query_totals(&self) -> Result<Vec<QueryTotals>> {
        let totals = |QueryDetails { query, datname, usename, latency, errors, on_cpu, run_queue }| {
            let latency = latency.map(Box::new);
            QueryTotals { query, datname, usename, errors, on_cpu, run_queue, latency, ..Default::default() }
        };
        Ok(self.query_details()?.into_iter().map(totals).collect())
    }
}

impl Question {
    /// Each query's figures, the heaviest first. A filter by event narrows the times, and not the executions.
    pub fn queries(&self, store: &Store) -> Result<Answer<QueryTotals>> {
        let summing = Queries {
            store: store.clone(),
            by_key: !self
                .filters_by(|it| it.is_who() && !matches!(it, Dimension::Database | Dimension::User)),
            grouping: ByKey(self.clone()),
            known: Known::default(),
            sieve: Sieve::default(),
            kinds: ByPlace::default(),
            groups: Groups::default(),
            stage: Stage::Summing,
        };
        Answer::new(store, self.wanted(Lists::Cells)?, summing)
    }
}

struct ByKey(Question);

impl Grouping for ByKey {
    fn event(&self, event: &EventName) -> EventName {
        event.clone()
    }

    fn job(&self, job: Job) -> Option<Job> {
        Some(job).filter(|job| !matches!(job, Job::Query(key) if !self.0.may_show(key.userid)))
    }

    fn origin(&self, origin: &Origin) -> Option<Origin> {
        Some(Origin { dbid: origin.dbid, userid: origin.userid, ..Origin::default() })
    }

    fn uses(&self) -> [bool; 4] {
        [true, true, true, false]
    }
}

/// The latest names of databases and roles, which a query's key has only the numbers of.
#[derive(Default)]
struct Known {
    databases: HashMap<u32, Text>,
    roles: HashMap<u32, Text>,
}

impl Known {
    fn learn(&mut self, origin: &Origin) -> Result<()> {
        let both = [
            (&mut self.databases, origin.dbid, &origin.datname),
            (&mut self.roles, origin.userid, &origin.usename),
        ];
        for (names, oid, name) in both {
            if let (Some(oid), Some(name), ..MAX_NAMES) = (oid, name, names.len()) {
                names.try_reserve(1)?;
                names.insert(oid, name.clone());
            }
        }
        Ok(())
    }

    fn origin(&self, dbid: Option<u32>, userid: Option<u32>) -> Origin {
        let datname = dbid.and_then(|oid| self.databases.get(&oid).cloned());
        let usename = userid.and_then(|oid| self.roles.get(&oid).cloned());
        Origin { dbid, datname, userid, usename, ..Origin::default() }
    }

    /// Judges a query's database and role, for a cell that has no origin.
    fn verdict(&self, question: &Question, key: &QueryKey) -> Verdict {
        let origin = self.origin(key.dbid, key.userid);
        let is_unknown = |dimension| match dimension {
            Dimension::Database => origin.datname.is_none(),
            Dimension::User => origin.usename.is_none(),
            _ => false,
        };
        match (question.may_show(key.userid), question.filter.admits_origin(&origin)) {
            (true, true) => Verdict::Passes,
            (true, false) if question.filters_by(is_unknown) => Verdict::Unseen,
            _ => Verdict::Fails,
        }
    }
}

#[derive(Clone, Copy, Default)]
enum Kind {
    Background,
    /// With the verdict on its database and role, if the filter asks for nothing else of an origin.
    Named(Option<Verdict>),
    Unnamed,
    #[default]
    Lost,
}

enum Stage {
    Summing,
    Timing(Vec<QueryTotals>, Box<Answer<Histogram>>, HashMap<QueryKey, usize>),
    Giving(std::vec::IntoIter<QueryTotals>),
}

struct Queries {
    store: Store,
    /// Whether a query's key tells all that the filter asks of an origin.
    by_key: bool,
    grouping: ByKey,
    known: Known,
    sieve: Sieve,
    kinds: ByPlace<Kind>,
    groups: Groups,
    stage: Stage,
}

impl Queries {
    /// The verdict on whose a cell is.
    fn who(&self, cell: &Cell) -> Verdict {
        match self.kinds.at(cell.query) {
            Kind::Named(Some(verdict)) if cell.origin == OTHER => verdict,
            _ => self.sieve.origins.at(cell.origin).max(self.sieve.sessions.at(cell.session)),
        }
    }

    fn add_cell(&mut self, cell: &Cell, coverage: &mut Coverage) -> Result<()> {
        let (mut key, mut sums) = self.groups.place(cell);
        let kind = self.kinds.at(cell.query);
        if matches!(kind, Kind::Background) {
            return Ok(());
        }
        let whose = self.who(cell).max(self.sieve.queries.at(cell.query));
        if !matches!(kind, Kind::Unnamed) {
            key.origin = LOST;
        }
        if !whose.max(self.sieve.events.at(cell.event)).tally(cell.time, coverage) {
            if whose != Verdict::Passes || sums.executions == 0 {
                return Ok(());
            }
            sums.time = Nanos(0);
        }
        self.groups.add(key, sums)
    }

    /// The row that a group belongs to.
    fn row_of(&self, group: Key) -> QueryKey {
        let origin = self.groups.origins.get(group.origin).map(|(origin, ())| origin);
        let (dbid, userid) = origin.map_or((None, None), |origin| (origin.dbid, origin.userid));
        match self.groups.jobs.get(group.job) {
            Some((Job::Query(key), _)) => *key,
            Some((Job::Unnamed, _)) => QueryKey { dbid, userid, ..QueryKey::default() },
            _ => QueryKey { other: true, ..QueryKey::default() },
        }
    }

    fn rows(&mut self, period: Option<Period>) -> Result<Vec<QueryTotals>> {
        let (mut rows, mut places) = (Vec::new(), HashMap::default());
        for (number, (group, sums)) in self.groups.take()?.into_iter().enumerate() {
            if number % 1000 == 0 {
                rows.try_reserve(1000)?;
                places.try_reserve(1000)?;
                crate::headroom::ensure()?;
            }
            let at = *places.entry(self.row_of(group)).or_insert_with_key(|&key| {
                let QueryKey { queryid, dbid, userid, worker, other } = key;
                let text = queryid.is_none().then(|| if other { Query::OTHER } else { Query::NO_ID }.into());
                let query = Query { dbid, userid, queryid, worker, other, text, ..Query::default() };
                let Origin { datname, usename, .. } = self.known.origin(dbid, userid);
                rows.push(QueryTotals { query, datname, usename, period, ..QueryTotals::default() });
                rows.len() - 1
            });
            let event = self.groups.events.get(group.event).map(|(event, ())| event.clone());
            add_event(&mut rows[at], event.unwrap_or_else(EventName::overflow), sums);
        }
        if self.grouping.0.filters_by(|it| matches!(it, Dimension::Type | Dimension::Event)) {
            rows.retain(|row| row.query.cpu.0 != 0 || !row.query.waits.is_empty());
        }
        rows.sort_unstable_by_key(|row| (Reverse(row.query.elapsed()), QueryKey::of(&row.query)));
        Ok(rows)
    }
}

fn add_event(row: &mut QueryTotals, event: EventName, sums: Sums) {
    let query = &mut row.query;
    query.executions = query.executions.saturating_add(sums.executions);
    row.errors = Some(sums.errors.saturating_add(row.errors.unwrap_or(0)));
    if let Some(kernel) = sums.kernel.known() {
        row.on_cpu = Some(row.on_cpu.unwrap_or_default() + kernel.on_cpu);
        row.run_queue = Some(row.run_queue.unwrap_or_default() + kernel.run_queue);
    }
    if event.is_cpu() {
        return query.cpu += sums.time;
    }
    let at = query.waits.binary_search_by(|wait| wait.event.cmp(&event)).unwrap_or_else(|at| {
        query.waits.insert(at, QueryWait { event, calls: 0, total: Nanos(0) });
        at
    });
    let wait = &mut query.waits[at];
    (wait.calls, wait.total) = (wait.calls.saturating_add(sums.waits), wait.total + sums.time);
}

impl Summing<QueryTotals> for Queries {
    fn begin(&mut self, names: Names) -> Result<()> {
        let question = &self.grouping.0;
        names.origins.iter().try_for_each(|origin| self.known.learn(origin))?;
        self.sieve = Sieve::new(question, &names)?;
        self.kinds = ByPlace::of(&names.queries, Kind::Lost, |(work, _)| match work {
            Work::Background => Kind::Background,
            Work::Query(key) => Kind::Named(self.by_key.then(|| self.known.verdict(question, key))),
            Work::Unnamed(_) => Kind::Unnamed,
        })?;
        self.groups.begin(&names, &self.grouping, MAX_GROUPS)
    }

    fn add(&mut self, mut interval: Interval, coverage: &mut Coverage) -> Result<()> {
        if self.by_key {
            prefer_queries(&mut interval, |cell| self.who(cell) == Verdict::Passes)?;
        }
        interval.cells.iter().try_for_each(|cell| self.add_cell(cell, coverage))
    }

    fn finish(&mut self, coverage: &mut Coverage) -> Result<()> {
        let rows = self.rows(coverage.period)?;
        self.groups = Groups::default();
        let Some(Period { window, .. }) = coverage.period.filter(|_| self.by_key && !rows.is_empty()) else {
            self.stage = Stage::Giving(rows.into_iter());
            return Ok(());
        };
        // `<other>` is not the same queries everywhere.
        let timed = rows.iter().enumerate().filter(|(_, row)| !row.query.other).take(MAX_HISTOGRAMS);
        let places: HashMap<_, _> = timed.map(|(at, row)| (QueryKey::of(&row.query), at)).collect();
        let histograms = Histograms::of(places.keys().copied());
        let wanted = Wanted { window: window.into(), ..self.grouping.0.wanted(Lists::QueryLatencies)? };
        let answer = Box::new(Answer::new(&self.store, wanted, histograms)?);
        self.stage = Stage::Timing(rows, answer, places);
        Ok(())
    }

    fn complete(&mut self, coverage: &mut Coverage) -> Result<bool> {
        let Stage::Timing(rows, answer, places) = &mut self.stage else { return Ok(false) };
        match answer.advance()? {
            Progress::NotYet => {}
            Progress::Row((key, latency)) => {
                let row = &mut rows[places[&key]];
                // A light query has a histogram in its heavier minutes only, which would make it seem slow.
                if latency.calls() >= row.query.executions - row.query.executions / 10 {
                    row.latency = Some(latency);
                    row.latency_window = answer.coverage().period.map(|period| period.window);
                }
            }
            Progress::End => {
                coverage.damaged_blocks = answer.coverage().damaged_blocks;
                self.stage = Stage::Giving(std::mem::take(rows).into_iter());
            }
        }
        Ok(true)
    }

    fn next_row(&mut self) -> Option<QueryTotals> {
        if let Stage::Giving(rows) = &mut self.stage { rows.next() } else { None }
    }

    fn blank<'a>(&self, row: &'a mut QueryTotals) -> Option<Blank<'a>> {
        Some(Blank { key: QueryKey::of(&row.query), window: row.period?.window, text: &mut row.query.text })
    }
}
