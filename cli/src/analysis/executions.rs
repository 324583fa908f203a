//! Where the time of single executions went, from the rings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use waitscope::history::{Dimension, Filter};
use waitscope::model::{EventName, Execution, Executions, Session, Text, TraceEntry};
use waitscope::{Nanos, Timestamp};

use super::nesting::{Nesting, Statement};
use super::parties::Party;
use super::parts::Part;
use super::queries::{Texts, title};
use crate::output::console::Progress;
use crate::source::Source;
use crate::when::Span;

/// An execution and its parts, which add up to its elapsed time. The largest is first.
pub struct Explained<'a> {
    pub session: &'a Session,
    pub execution: Execution,
    pub parts: Vec<Part>,
    /// What the ring has of a statement that ended with no query id.
    pub statement: Option<Text>,
    /// As much of it as is on record, by the statements inside it. `None` if there are none.
    pub nested: Option<Statement>,
}

impl<'a> Explained<'a> {
    fn new(session: &'a Session, execution: Execution, mut parts: Vec<Part>) -> Self {
        parts.push(Part::unseen(EventName::cpu(), None, execution.cpu()));
        if execution.lost_waits > 0 {
            parts.push(Part::lost(Some(execution.lost_waits), execution.lost));
        }
        parts.sort_by_key(|part| Reverse(part.total));
        Self { session, execution, parts, statement: None, nested: None }
    }

    pub fn text<'b>(&'b self, texts: &'b Texts) -> Option<&'b Text> {
        self.statement.as_ref().or_else(|| texts.get(self.session, &self.execution))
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
        Some(Self::new(session, Execution { lost_waits, lost, ..execution }, parts))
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
            let explained = Explained::new(session, execution, std::mem::take(&mut tally.parts));
            visit(Explained { statement: entry.detail, nested, ..explained });
        }
    }
    Ok(())
}

/// What executions can be filtered by. One passes a filter by event if it had that event.
pub const DIMENSIONS: [Dimension; 8] = {
    use Dimension::*;
    [Type, Event, Query, Database, User, Application, BackendType, Session]
};

/// The `limit` slowest of the `wanted` executions that pass, slowest first, and how many were wanted. A parallel
/// worker's time is its leader's, so workers are left out of any list of several sessions.
pub fn slowest<'a>(
    source: &Source,
    sessions: &'a [Session],
    filter: &Filter,
    limit: usize,
    wanted: impl Fn(&Execution) -> bool,
) -> Result<(Vec<Explained<'a>>, u64)> {
    let (mut kept, mut found) = (BTreeMap::<(Reverse<Nanos>, Timestamp, u64), _>::new(), 0);
    let mut progress = Progress::new();
    for (done, session) in sessions.iter().enumerate() {
        progress.show(format_args!("reading session {} of {}", done + 1, sessions.len()));
        if session.leader_pid.is_some() && sessions.len() > 1 {
            continue;
        }
        each(source, session, &wanted, |one| {
            let has_event = one.parts.iter().any(|part| filter.admits_event(&part.event));
            if !has_event
                || Party::of_session(session).running(one.execution.queryid).passes(filter) != Some(true)
            {
                return;
            }
            found += 1;
            kept.insert((Reverse(one.execution.elapsed), one.execution.started_at, found), one);
            if kept.len() > limit {
                kept.pop_last();
            }
        })?;
    }
    Ok((kept.into_values().collect(), found))
}
