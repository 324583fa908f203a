//! Where an execution's time went among the statements inside it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use waitscope::model::{EventName, Level, Session, Text, TraceEntry, TraceKind};
use waitscope::{Nanos, Timestamp};

use super::parts::Part;
use super::queries::title;

/// Deeper statements count as part of the one at this depth.
const MAX_DEPTH: usize = 64;

/// The runs of a statement in one place: inside the same statement, and so on up to the top-level one.
#[derive(Default)]
pub struct Statement {
    pub queryid: Option<i64>,
    pub text: Option<Text>,
    pub runs: u64,
    /// With the statements inside it.
    pub total: Nanos,
    /// Without theirs.
    waits: Vec<Part>,
    inside: BTreeMap<Option<i64>, Statement>,
}

impl Statement {
    pub fn title(&self) -> String {
        title(self.text.as_ref(), self.queryid)
    }

    pub fn has_nested(&self) -> bool {
        !self.inside.is_empty()
    }

    /// Its time outside the statements inside it.
    pub fn own(&self) -> Nanos {
        self.total - self.inside.values().map(|inner| inner.total).sum()
    }

    /// Its waits and `CPU*`, which add up to its own time. The largest is first.
    pub fn parts(&self) -> Vec<Part> {
        let mut parts = self.waits.clone();
        parts.push(Part::unseen(
            EventName::cpu(),
            None,
            self.own() - parts.iter().map(|part| part.total).sum(),
        ));
        parts.sort_by_key(|part| Reverse(part.total));
        parts
    }

    /// This and all inside it, with their depths. Each is followed by those inside it, the longest first.
    pub fn outline(&self) -> Vec<(usize, &Self)> {
        let (mut lines, mut ahead) = (Vec::new(), vec![(0, self)]);
        while let Some((depth, statement)) = ahead.pop() {
            lines.push((depth, statement));
            let first = ahead.len();
            ahead.extend(statement.inside.values().map(|inner| (depth + 1, inner)));
            ahead[first..].sort_by_key(|(_, inner)| inner.total);
        }
        lines
    }

    fn add_inside(&mut self, run: Self) {
        let sum = self.inside.entry(run.queryid).or_default();
        (sum.queryid, sum.runs, sum.total) = (run.queryid, sum.runs + run.runs, sum.total + run.total);
        sum.text = sum.text.take().or(run.text);
        run.waits.into_iter().for_each(|part| part.add_to(&mut sum.waits));
        run.inside.into_values().for_each(|inner| sum.add_inside(inner));
    }
}

/// One run of a statement.
pub struct Run {
    /// Or, unless it `is_whole`, where the record of it starts.
    pub start: Timestamp,
    pub is_whole: bool,
    pub statement: Statement,
}

/// Follows a trace into nested statements and out of them.
#[derive(Default)]
pub struct Nesting {
    execution: Option<u64>,
    /// The execution, and then a run for each depth.
    open: Vec<Run>,
    /// Where the latest entry ends.
    reached: Timestamp,
    /// The session has stopped tracing, so what is open may have ended unseen.
    has_stopped: bool,
}

impl Nesting {
    pub fn of(session: &Session) -> Self {
        Self { has_stopped: session.capture != Level::Trace, ..Self::default() }
    }

    /// Takes the next entry, and shows `ended` each nested run that it ends. If it ends an execution, returns as
    /// much of that as is on record since the last gap.
    pub fn feed(&mut self, entry: &TraceEntry, mut ended: impl FnMut(&Run)) -> Option<Statement> {
        if entry.execution_id != self.execution {
            self.execution = entry.execution_id;
            self.open.clear();
        }
        let (at, depth) = (self.execution.and(entry.started_at)?, entry.depth as usize);
        let is_unfinished = matches!(entry.kind, TraceKind::UnfinishedWait | TraceKind::UnfinishedExecution);
        if !(is_unfinished && self.has_stopped) {
            self.reach(entry, at, &mut ended);
        }
        if entry.kind == TraceKind::NestedEnd && (1..=MAX_DEPTH).contains(&depth) {
            self.close_from(depth, &mut ended);
        }
        let execution = entry.execution.as_ref()?;
        self.close_from(1, &mut ended);
        let mut run = self.open.pop()?;
        let is_all = run.is_whole && !(is_unfinished && self.has_stopped);
        run.statement.total = if is_all { execution.elapsed } else { self.reached.since(run.start) };
        Some(run.statement)
    }

    /// Makes the entry's statement the innermost one, and gives it the entry's wait.
    fn reach(&mut self, entry: &TraceEntry, at: Timestamp, ended: &mut impl FnMut(&Run)) {
        let depth = entry.depth as usize;
        let starts = matches!(entry.kind, TraceKind::ExecutionStart | TraceKind::NestedStart);
        // Only a pause in the tracing leaves any open.
        self.close_from((depth + usize::from(!starts)).clamp(1, MAX_DEPTH + 1), ended);
        while self.open.len() <= depth.min(MAX_DEPTH) {
            let (is_whole, statement) =
                (starts && self.open.len() == depth, Statement { runs: 1, ..Default::default() });
            self.open.push(Run { start: at, is_whole, statement });
        }
        self.reached = at + entry.duration.unwrap_or_default();
        let Some(Run { statement, .. }) = self.open.last_mut() else { return };
        if depth <= MAX_DEPTH {
            statement.queryid = entry.nested_queryid.or(statement.queryid);
            if matches!(entry.kind, TraceKind::NestedStart | TraceKind::NestedEnd) && entry.detail.is_some() {
                statement.text = entry.detail.clone();
            }
        }
        if let Some((event, duration)) = entry.event.as_ref().zip(entry.duration) {
            Part::wait(event, duration, entry.detail.as_ref()).add_to(&mut statement.waits);
        }
    }

    /// Ends the runs from a depth on, which is not 0.
    fn close_from(&mut self, depth: usize, ended: &mut impl FnMut(&Run)) {
        while self.open.len() > depth
            && let Some(mut run) = self.open.pop()
            && let Some(outer) = self.open.last_mut()
        {
            run.statement.total = self.reached.since(run.start);
            ended(&run);
            outer.statement.add_inside(run.statement);
        }
    }
}
