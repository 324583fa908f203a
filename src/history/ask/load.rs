//! The load of a window, by group and step.

use super::answer::{Answer, Summing};
use super::coverage::Coverage;
use super::dimension::Dimension;
use super::groups::{Grouping, Groups, Job, Key, Sums};
use super::labels::LOST;
use super::question::Question;
use super::sieve::{ByPlace, Sieve, prefer_queries};
use super::steps::Steps;
use super::texts::Blank;
use super::window::{Period, Window};
use crate::Result;
use crate::history::Store;
use crate::history::codec::Lists;
use crate::history::model::{Interval, Names, Origin, Work};
use crate::load::QueryKey;
use crate::model::{EventName, Text};
use crate::units::{Nanos, SessionId};

const MAX_GROUPS: usize = 300_000;

/// What the work in a row has in common. A field is `None` unless it was grouped by, and the work has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Group {
    /// The class of the wait, or `CPU*`.
    pub wait_event_type: Option<Text>,
    /// The event, or `CPU*`.
    pub wait_event: Option<Text>,
    /// Whether the work was for a statement at all.
    pub in_statement: Option<bool>,
    /// The query's id.
    pub queryid: Option<i64>,
    /// Its text.
    pub query: Option<Text>,
    /// The database's name, or its number if that is all that is known.
    pub datname: Option<Text>,
    /// The role's, likewise.
    pub usename: Option<Text>,
    /// What the client called itself.
    pub application_name: Option<Text>,
    /// The client's address, or `local`.
    pub client_addr: Option<Text>,
    /// The type of process.
    pub backend_type: Option<Text>,
    /// The session.
    pub session_id: Option<SessionId>,
    /// Its process.
    pub pid: Option<u32>,
    /// The dimensions that were grouped by, but that this work was too small to keep: its `<other>`.
    pub lost: Vec<Dimension>,
}

/// The load of one group in one step: a row of `waitscope_load`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LoadRow {
    /// The step, or with none all that was found of the window.
    pub period: Period,
    /// Whose load it is. A step that was watched and had no load has one row, with nothing here.
    pub group: Group,
    /// The time that was spent.
    pub time: Nanos,
    /// The waits that finished. `None` for a group that is only `CPU*`.
    pub calls: Option<u64>,
    /// The scheduler's time on a processor, where that is known. It overlaps the waits, and goes with `CPU*`.
    pub on_cpu: Option<Nanos>,
    /// Its time in the run queue, likewise.
    pub run_queue: Option<Nanos>,
    /// The executions that finished, which count with their `CPU*`.
    pub(super) executions: u64,
    /// What the query's text is found by.
    key: QueryKey,
}

impl Question {
    /// The load, by [`group_by`](Self::group_by) and [`step`](Self::step). Steps come in order, and the groups of
    /// each from the heaviest down.
    pub fn load(&self, store: &Store) -> Result<Answer<LoadRow>> {
        let steps = self.step.map(|step| Steps::new(step, self.align));
        let mut wanted = self.wanted(Lists::Cells)?;
        if let Some(Steps { length, align }) = steps {
            (wanted.step, wanted.origin) = (Some(length), align);
        }
        let mentions = |is_it: fn(Dimension) -> bool| self.filters_by(is_it) || self.groups_by(is_it);
        let summing = Load {
            question: self.clone(),
            by_query: mentions(|it| it == Dimension::Query)
                && !mentions(Dimension::is_who)
                && self.roles.is_none(),
            steps,
            sieve: Sieve::default(),
            is_worker: ByPlace::default(),
            groups: Groups::default(),
            open: None,
            closed: (Period::default(), Vec::new().into_iter()),
            is_idle: false,
        };
        Answer::new(store, wanted, summing)
    }

    fn groups_by(&self, is_it: impl Fn(Dimension) -> bool) -> bool {
        self.group_by.iter().copied().any(is_it)
    }
}

impl Grouping for Question {
    fn event(&self, event: &EventName) -> EventName {
        let name = if self.group_by.contains(&Dimension::Event) { &event.name } else { &event.class };
        EventName { class: event.class.clone(), name: name.clone() }
    }

    fn job(&self, job: Job) -> Option<Job> {
        match job {
            Job::Query(key) if key.other || !self.may_show(key.userid) => None,
            Job::Query(key) => Some(Job::Query(QueryKey { queryid: key.queryid, ..QueryKey::default() })),
            Job::Unnamed => Some(Job::Query(QueryKey::default())),
            job => Some(job),
        }
    }

    fn origin(&self, origin: &Origin) -> Option<Origin> {
        let kept = |dimension, name: &Option<Text>, oid: Option<u32>| {
            let shown = || name.clone().filter(|it| !it.is_empty()).or_else(|| Some(oid?.to_string().into()));
            self.group_by.contains(&dimension).then(shown).flatten()
        };
        // One that has lost all that is asked of it belongs with those that have lost everything.
        let has_some = self.groups_by(|it| it.is_of_origin() && !it.is_lost_by(origin));
        (has_some && self.may_show(origin.userid)).then(|| Origin {
            backend_type: kept(Dimension::BackendType, &origin.backend_type, None),
            datname: kept(Dimension::Database, &origin.datname, origin.dbid),
            usename: kept(Dimension::User, &origin.usename, origin.userid),
            application_name: kept(Dimension::Application, &origin.application_name, None),
            client_addr: kept(Dimension::Client, &origin.client_addr, None),
            lost_application: origin.lost_application && self.group_by.contains(&Dimension::Application),
            lost_client: origin.lost_client && self.group_by.contains(&Dimension::Client),
            ..Origin::default()
        })
    }

    fn uses(&self) -> [bool; 4] {
        [
            self.groups_by(|it| matches!(it, Dimension::Type | Dimension::Event)),
            self.groups_by(|it| it == Dimension::Query),
            self.groups_by(Dimension::is_of_origin),
            self.groups_by(|it| it == Dimension::Session),
        ]
    }
}

struct Load {
    question: Question,
    by_query: bool,
    steps: Option<Steps>,
    sieve: Sieve,
    is_worker: ByPlace<bool>,
    groups: Groups,
    /// The step that is being summed.
    open: Option<Period>,
    /// The step whose rows are being given.
    closed: (Period, std::vec::IntoIter<(Key, Sums)>),
    /// Whether that step had no load, and has yet to say so.
    is_idle: bool,
}

impl Load {
    fn close(&mut self, period: Period) -> Result<()> {
        let all = self.groups.take()?;
        self.is_idle = all.is_empty() && (self.steps.is_some() || self.question.group_by.is_empty());
        self.closed = (period, all.into_iter());
        Ok(())
    }

    fn group(&self, key: Key) -> Group {
        let origin = self.groups.origins.get(key.origin).map(|(it, ())| it.clone()).unwrap_or_default();
        let is_lost = |dimension: &Dimension| match dimension {
            Dimension::Type | Dimension::Event => key.event == LOST,
            Dimension::Query => key.job == LOST,
            Dimension::Session => key.session == LOST,
            _ => key.origin == LOST || dimension.is_lost_by(&origin),
        };
        let lost = self.question.group_by.iter().copied().filter(is_lost).collect();
        let event = self.groups.events.get(key.event).map(|(event, ())| event);
        let job = self.groups.jobs.get(key.job);
        let session = self.groups.sessions.get(key.session).map(|(&session, ())| session);
        let by_event = self.question.group_by.contains(&Dimension::Event);
        Group {
            wait_event_type: event.map(|event| event.class.clone()),
            wait_event: event.filter(|_| by_event).map(|event| event.name.clone()),
            in_statement: job.map(|(job, _)| *job != Job::Background),
            queryid: job.and_then(|(job, _)| if let Job::Query(key) = job { key.queryid } else { None }),
            query: None,
            datname: origin.datname,
            usename: origin.usename,
            application_name: origin.application_name,
            client_addr: origin.client_addr,
            backend_type: origin.backend_type,
            session_id: session.map(|(id, _)| id),
            pid: session.map(|(_, pid)| pid),
            lost,
        }
    }
}

impl Summing<LoadRow> for Load {
    fn begin(&mut self, names: Names) -> Result<()> {
        self.sieve = Sieve::new(&self.question, &names)?;
        self.is_worker =
            ByPlace::of(&names.queries, false, |(it, _)| matches!(it, Work::Query(it) if it.worker))?;
        self.groups.begin(&names, &self.question, MAX_GROUPS)
    }

    fn add(&mut self, mut interval: Interval, coverage: &mut Coverage) -> Result<()> {
        if let Some(steps) = &mut self.steps {
            let window = steps.place(Window::of(&interval));
            coverage.step = Some(steps.length);
            if let Some(period) = self.open.take_if(|open| !open.window.overlaps(window)) {
                self.close(period)?;
            }
            let open = self.open.get_or_insert(Period { window, watched: Nanos(0) });
            *open = Period { window: open.window.joined(window), watched: open.watched + interval.watched };
        }
        if self.by_query {
            prefer_queries(&mut interval, |_| true)?;
        }
        for cell in &interval.cells {
            if self.sieve.verdict(cell).tally(cell.time, coverage) {
                let (key, sums) = self.groups.place(cell);
                let executions = if self.is_worker.at(cell.query) { 0 } else { sums.executions };
                self.groups.add(key, Sums { executions, ..sums })?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, coverage: &mut Coverage) -> Result<()> {
        self.open.or(coverage.period).map_or(Ok(()), |period| self.close(period))
    }

    fn next_row(&mut self) -> Option<LoadRow> {
        let period = self.closed.0;
        if std::mem::take(&mut self.is_idle) {
            return Some(LoadRow { period, calls: Some(0), ..LoadRow::default() });
        }
        let (key, sums) = self.closed.1.next()?;
        let is_cpu = self.groups.events.get(key.event).is_some_and(|(event, ())| event.is_cpu());
        let calls = (!is_cpu).then_some(sums.waits);
        let (Sums { time, executions, .. }, group) = (sums, self.group(key));
        let key = self.groups.jobs.get(key.job).map(|(_, &key)| key).unwrap_or_default();
        let (on_cpu, run_queue) = sums.kernel.known().map(|it| (it.on_cpu, it.run_queue)).unzip();
        Some(LoadRow { period, group, time, calls, on_cpu, run_queue, executions, key })
    }

    fn blank<'a>(&self, row: &'a mut LoadRow) -> Option<Blank<'a>> {
        Some(Blank { key: row.key, window: row.period.window, text: &mut row.group.query })
    }
}
