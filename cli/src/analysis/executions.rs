//! Where the time of single executions went, from the rings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use waitscope::history::{Dimension, Filter};
use waitscope::model::{EventName, Execution, Executions, Session, Text, TraceEntry};
use waitscope::{Nanos, Timestamp};

use super::parties::Party;
use super::queries::{Texts, title};
use crate::output::console::Progress;
use crate::source::Source;
use crate::when::Span;

/// An execution's time on one event, on `CPU*`, or in waits that are not on record.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub event: EventName,
    pub calls: Option<u64>,
    pub total: Nanos,
    /// The longest wait.
    pub max: Option<Nanos>,
    /// The lock of that wait.
    pub detail: Option<Text>,
}

impl Part {
    fn unseen(event: EventName, calls: Option<u64>, total: Nanos) -> Self {
        Self { event, calls, total, max: None, detail: None }
    }

    fn wait(event: &EventName, duration: Nanos, detail: Option<&Text>) -> Self {
        Self {
            event: event.clone(),
            calls: Some(1),
            total: duration,
            max: Some(duration),
            detail: detail.cloned(),
        }
    }

    /// Adds this to the part for the same event, or else to the list.
    pub fn add_to(self, parts: &mut Vec<Self>) {
        let Some(part) = parts.iter_mut().find(|part| part.event == self.event) else {
            return parts.push(self);
        };
        part.calls = part.calls.zip(self.calls).map(|(some, more)| some.saturating_add(more));
        part.total += self.total;
        if self.max > part.max {
            (part.max, part.detail) = (self.max, self.detail);
        }
    }
}

/// An execution and its parts, which add up to its elapsed time. The largest is first.
pub struct Explained<'a> {
    pub session: &'a Session,
    pub execution: Execution,
    pub parts: Vec<Part>,
    /// What the ring has of a statement that ended with no query id.
    pub statement: Option<Text>,
}

impl<'a> Explained<'a> {
    fn new(session: &'a Session, execution: Execution, mut parts: Vec<Part>) -> Self {
        parts.push(Part::unseen(EventName::cpu(), None, execution.cpu()));
        if execution.lost_waits > 0 {
            let lost = EventName { class: "Lost".into(), name: "Lost".into() };
            parts.push(Part::unseen(lost, Some(execution.lost_waits), execution.lost));
        }
        parts.sort_by_key(|part| Reverse(part.total));
        Self { session, execution, parts, statement: None }
    }

    pub fn text<'b>(&'b self, texts: &'b Texts) -> Option<&'b Text> {
        self.statement.as_ref().or_else(|| texts.get(self.session, &self.execution))
    }

    pub fn title(&self, texts: &Texts) -> String {
        title(self.text(texts), self.execution.queryid)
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

/// More events than a session can tell apart. The rest count as overflow.
const MAX_PARTS: usize = 500;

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
            let overflow = (self.parts.len() >= MAX_PARTS).then(EventName::overflow);
            Part::wait(overflow.as_ref().unwrap_or(event), duration, entry.detail.as_ref())
                .add_to(&mut self.parts);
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
    let mut tally = Tally::default();
    for entry in entries {
        let entry = entry?;
        if let Some(execution) = tally.feed(&entry).filter(&wanted) {
            let explained = Explained::new(session, execution, std::mem::take(&mut tally.parts));
            visit(Explained { statement: entry.detail, ..explained });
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
