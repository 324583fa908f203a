//! Where the time of single executions went, from the rings and from those that history has kept.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use waitscope::history::{Filter, ObjectName, SlowExecution, SlowWait};
use waitscope::model::{BlockerEntry, EventName, Execution, Executions, Session, Text, TraceEntry};
use waitscope::{Nanos, SessionId, Timestamp};

use super::nesting::{Nesting, Statement};
use super::parties::Party;
use super::parts::Part;
use super::queries::{Texts, title};
use super::{blocking, relations};
use crate::output::console::Progress;
use crate::source::Source;
use crate::when::Span;

/// An execution and its parts, which add up to its elapsed time. The largest is first.
pub struct Explained<'a> {
    pub session: Cow<'a, Session>,
    pub execution: Execution,
    pub parts: Vec<Part>,
    /// What the ring has of a statement that ended with no query id.
    pub statement: Option<Text>,
    /// As much of it as is on record, by the statements inside it. `None` if there are none.
    pub nested: Option<Statement>,
    /// What history has of it.
    pub kept: Option<SlowExecution>,
}

impl<'a> Explained<'a> {
    fn new(session: Cow<'a, Session>, execution: Execution, mut parts: Vec<Part>) -> Self {
        parts.push(Part::unseen(EventName::cpu(), None, execution.cpu()));
        if execution.lost_waits > 0 {
            parts.push(Part::lost(Some(execution.lost_waits), execution.lost));
        }
        parts.sort_by_key(|part| Reverse(part.total));
        Self { session, execution, parts, statement: None, nested: None, kept: None }
    }

    /// Its session may be long gone, and is only what history says of that.
    pub fn of_kept(kept: SlowExecution) -> Self {
        let origin = kept.origin.clone();
        let session = Session {
            id: kept.session_id,
            pid: kept.pid,
            backend_type: origin.backend_type.unwrap_or_default(),
            dbid: origin.dbid,
            datname: origin.datname,
            userid: origin.userid,
            usename: origin.usename,
            application_name: origin.application_name,
            ..Session::default()
        };
        let execution = Execution {
            id: kept.execution_id,
            queryid: kept.queryid,
            started_at: kept.started_at,
            elapsed: kept.elapsed,
            outcome: kept.outcome,
            waited: kept.elapsed - kept.cpu(),
            waits: kept.waits.iter().fold(0, |sum, wait| sum.saturating_add(wait.calls)),
            lost_waits: 0,
            lost: Nanos(0),
        };
        let part = |wait: &SlowWait| {
            let longest =
                kept.objects.iter().find(|it| it.event == wait.event).and_then(|it| it.object.as_ref());
            let detail = longest.filter(|it| it.relname().is_some()).map(|it| relations::object(it).into());
            Part { detail, ..Part::unseen(wait.event.clone(), Some(wait.calls), wait.time) }
        };
        let explained = Self::new(Cow::Owned(session), execution, kept.waits.iter().map(part).collect());
        Self { statement: kept.query.clone(), kept: Some(kept), ..explained }
    }

    /// What tells it from all others of its cluster. A session's id alone is used again after a restart.
    pub fn identity(&self) -> (SessionId, u32, u64) {
        (self.session.id, self.session.pid, self.execution.id)
    }

    /// The waits that history has for a relation or a row, each with that.
    pub fn by_relation(&self) -> Vec<(&SlowWait, &ObjectName)> {
        let all = self.kept.iter().flat_map(|kept| &kept.objects);
        all.filter_map(|it| Some((it, it.object.as_ref().filter(|it| it.relname().is_some())?))).collect()
    }

    /// Whether an entry of the blocker log names it as the waiter.
    pub fn is_waiter_in(&self, entry: &BlockerEntry) -> bool {
        (entry.edge.session_id, entry.edge.pid) == (self.session.id, self.session.pid)
            && blocking::reaches_into(entry, span_of(&self.execution))
    }

    pub fn text<'b>(&'b self, texts: &'b Texts) -> Option<&'b Text> {
        self.statement.as_ref().or_else(|| texts.get(&self.session, &self.execution))
    }

    pub fn title(&self, texts: &Texts) -> String {
        title(self.text(texts), self.execution.queryid)
    }

    /// The top-level statement and those inside it, as `Statement::outline` has them, with the parts of each one's
    /// own time. What is not on record is a part of the first, so they add up to the elapsed time.
    pub fn by_statement(&self) -> Vec<(usize, Option<&Statement>, Vec<Part>)> {
        let Some(top) = &self.nested else { return vec![(0, None, self.parts.clone())] };
        let lines =
            top.outline().into_iter().map(|(depth, it)| (depth, (depth > 0).then_some(it), it.parts()));
        let (mut lines, lost) = (Vec::from_iter(lines), self.unrecorded());
        lines[0].2.extend((lost.0 > 0).then(|| Part::lost(None, lost)));
        lines
    }

    /// The time for which it is not known which statement was running.
    pub fn unrecorded(&self) -> Nanos {
        self.nested.as_ref().map_or(Nanos(0), |top| self.execution.elapsed - top.total)
    }

    /// Without a ring, all that is known is the execution in progress and its present wait.
    fn in_progress(session: &'a Session) -> Option<Self> {
        let execution = session.execution.clone()?;
        let wait = session.wait.as_ref().filter(|wait| !wait.activity.is_idle());
        let parts = Vec::from_iter(wait.map(|wait| Part::wait(&wait.event, wait.age, wait.detail.as_ref())));
        let lost_waits = execution.waits.saturating_sub(parts.len() as u64);
        let lost = execution.waited - wait.map_or(Nanos(0), |wait| wait.age);
        Some(Self::new(Cow::Borrowed(session), Execution { lost_waits, lost, ..execution }, parts))
    }
}

pub fn span_of(execution: &Execution) -> Span {
    Span::starting(execution.started_at, execution.elapsed)
}

/// Adds up the waits of the execution that a trace is in.
#[derive(Default)]
struct Tally {
    executions: Executions,
    id: Option<u64>,
    parts: Vec<Part>,
}

impl Tally {
    fn feed(&mut self, entry: &TraceEntry) -> Option<Execution> {
        if entry.execution_id.is_some() && entry.execution_id != self.id {
            self.id = entry.execution_id;
            self.parts.clear();
        }
        if let (Some(_), Some(event), Some(duration)) = (entry.execution_id, &entry.event, entry.duration) {
            Part::wait(event, duration, entry.detail.as_ref()).add_to(&mut self.parts);
        }
        self.executions.feed(entry)
    }
}

/// Gives `visit` each execution of a session that is `wanted`, oldest first.
pub fn each<'a>(
    source: &Source,
    session: &'a Session,
    wanted: impl Fn(&Execution) -> bool,
    mut visit: impl FnMut(Explained<'a>),
) -> Result<()> {
    let Some(entries) = source.trace(session)? else {
        Explained::in_progress(session).filter(|found| wanted(&found.execution)).map(visit);
        return Ok(());
    };
    let (mut tally, mut nesting) = (Tally::default(), Nesting::of(session));
    for entry in entries {
        let entry = entry?;
        let nested = nesting.feed(&entry, |_| ()).filter(Statement::has_nested);
        if let Some(execution) = tally.feed(&entry).filter(&wanted) {
            let explained =
                Explained::new(Cow::Borrowed(session), execution, std::mem::take(&mut tally.parts));
            visit(Explained { statement: entry.detail, nested, ..explained });
        }
    }
    Ok(())
}

/// The slowest executions so far, and how many there were.
pub struct Slowest<'a> {
    limit: usize,
    best: BTreeMap<(Reverse<Nanos>, Timestamp, u64), Explained<'a>>,
    pub found: u64,
}

impl<'a> Slowest<'a> {
    pub fn new(limit: usize) -> Self {
        Self { limit, best: BTreeMap::new(), found: 0 }
    }

    pub fn add(&mut self, one: Explained<'a>) {
        self.found += 1;
        self.best.insert((Reverse(one.execution.elapsed), one.execution.started_at, self.found), one);
        if self.best.len() > self.limit {
            self.best.pop_last();
        }
    }

    /// The slowest first.
    pub fn into_list(self) -> Vec<Explained<'a>> {
        self.best.into_values().collect()
    }
}

/// Gives `visit` the `wanted` executions in the sessions' rings, or in progress, that pass. One passes a filter by event if
/// it had that event. A parallel worker's time is its leader's, so workers are left out of any list of several sessions.
pub fn each_that_passes<'a>(
    source: &Source,
    sessions: &'a [Session],
    filter: &Filter,
    wanted: impl Fn(&Execution) -> bool,
    mut visit: impl FnMut(Explained<'a>),
) -> Result<()> {
    let mut progress = Progress::new();
    for (done, session) in sessions.iter().enumerate() {
        progress.show(format_args!("reading session {} of {}", done + 1, sessions.len()));
        if session.leader_pid.is_some() && sessions.len() > 1 {
            continue;
        }
        each(source, session, &wanted, |one| {
            let has_event = one.parts.iter().any(|part| filter.admits_event(&part.event));
            if has_event
                && Party::of_session(session).running(one.execution.queryid).passes(filter) == Some(true)
            {
                visit(one);
            }
        })?;
    }
    Ok(())
}
