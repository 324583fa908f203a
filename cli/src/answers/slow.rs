//! The slowest executions of a window: those in the rings and in progress, and those that history has kept.

use std::collections::HashMap;

use anyhow::Result;
use waitscope::history::{Dimension, Filter, Question, SlowExecution, Window};
use waitscope::model::{Execution, Info, Session};
use waitscope::{Nanos, SessionId};

use super::coverage;
use super::inquiry::{Answered, Inquiry};
use super::note::Note;
use crate::analysis::executions::{self, Explained, Slowest};
use crate::output::human;
use crate::source::Source;
use crate::when::Span;

/// History has an execution where it ended. One that reached into a window is looked for so long after.
const AFTERWARDS: Nanos = Nanos::from_millis(3_600_000);

/// Gives `visit` the kept executions that reach into the window, oldest first. Returns what their reader should know.
fn each_kept(inquiry: &Inquiry, mut visit: impl FnMut(SlowExecution)) -> Result<Vec<Note>> {
    let Question { window: Window { since, until }, .. } = inquiry.question;
    let mut question = inquiry.question.clone();
    question.window.until = (until + AFTERWARDS).min(until.max(inquiry.info.at));
    let mut answer = question.slow(&inquiry.store)?;
    for kept in answer.by_ref() {
        let kept = kept?;
        if Span::starting(kept.started_at, kept.elapsed).overlaps(Span { from: since, to: until }) {
            visit(kept);
        }
    }
    Ok(coverage::losses(answer.coverage()))
}

/// The last kept execution in the window for which `is_it` holds, and what its reader should know.
pub fn last_kept(
    inquiry: &Inquiry,
    is_it: impl Fn(&SlowExecution) -> bool,
) -> Result<(Option<SlowExecution>, Vec<Note>)> {
    let mut last = None;
    let notes = each_kept(inquiry, |kept| last = Some(kept).filter(&is_it).or(last.take()))?;
    Ok((last, notes))
}

/// Adds what history has of an execution that a ring holds.
pub fn with_kept<'a>(source: &Source, info: &Info, one: Explained<'a>) -> Result<Explained<'a>> {
    let inquiry = Inquiry::new(source, info.clone(), executions::span_of(&one.execution), Filter::default())?;
    let (kept, _) = last_kept(&inquiry, |it| (it.session_id, it.pid, it.execution_id) == one.identity())?;
    Ok(Explained { kept, ..one })
}

/// Up to `limit` of those that took at least `over`, the slowest first. With no window, that is all that the rings hold,
/// and the last hour of history. The number is of all that were found.
pub fn within<'a>(
    inquiry: &Inquiry,
    sessions: &'a [Session],
    over: Nanos,
    limit: usize,
) -> Result<(Answered<Explained<'a>>, u64)> {
    let (filter, mut slowest, mut more) = (&inquiry.question.filter, Slowest::new(limit), 0u64);
    let has_ring = |id: SessionId| sessions.iter().any(|session| session.id == id && session.has_ring);
    let mut add_kept = |one: Explained<'a>, slowest: &mut Slowest<'a>| {
        more = more.saturating_add(one.kept.as_ref().map_or(0, |kept| kept.more));
        slowest.add(one);
    };
    let mut also_in_rings = HashMap::new();
    let mut notes = each_kept(inquiry, |kept| {
        if kept.elapsed >= over {
            let one = Explained::of_kept(kept);
            match has_ring(one.session.id) {
                true => _ = also_in_rings.insert(one.identity(), one),
                false => add_kept(one, &mut slowest),
            }
        }
    })?;
    let wanted = |it: &Execution| it.elapsed >= over && inquiry.span.overlaps(executions::span_of(it));
    executions::each_that_passes(inquiry.source, sessions, filter, wanted, |one| {
        let kept = also_in_rings.remove(&one.identity()).and_then(|one| one.kept);
        slowest.add(Explained { kept, ..one });
    })?;
    also_in_rings.into_values().for_each(|one| add_kept(one, &mut slowest));

    let (found, rows) = (slowest.found, slowest.into_list());
    if more > 0 {
        notes.push(Note::new(format!(
            "history had no room for {} of the same queries",
            human::counted(more, "quicker execution")
        )));
    }
    if filter.dimensions().any(|it| it == Dimension::Client) {
        notes.push(Note::new(
            "only history knows an execution's client, so the rings and what is running are left out",
        ));
    }
    Ok((Answered { rows, period: None, notes }, found))
}
