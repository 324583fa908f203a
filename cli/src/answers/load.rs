//! The load of a window or of one step, by group, each split by class of wait.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use waitscope::Nanos;
use waitscope::history::{Dimension, Group, LoadRow, Period, Question};
use waitscope::model::Text;

use super::inquiry::{Answered, Inquiry};
use crate::analysis::groups;

/// One group's load, or several groups'.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub group: Group,
    pub time: Nanos,
    /// The waits that finished. `None` if it is only `CPU*`.
    pub calls: Option<u64>,
    /// `CPU*` first, then by name.
    pub classes: Vec<(Text, Nanos)>,
    /// The scheduler's time on a processor and in the run queue, where that is known.
    pub kernel: Option<(Nanos, Nanos)>,
}

impl Line {
    pub fn sum<'a>(lines: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for line in lines {
            sum.add_calls(line.calls);
            sum.add_kernel_time(line.kernel);
            line.classes.iter().for_each(|(class, time)| sum.add_time(class, *time));
        }
        sum
    }

    pub(super) fn add_calls(&mut self, calls: Option<u64>) {
        self.calls = calls.map(|calls| calls.saturating_add(self.calls.unwrap_or(0))).or(self.calls);
    }

    fn add_kernel_time(&mut self, more: Option<(Nanos, Nanos)>) {
        let (on_cpu, run_queue) = self.kernel.unwrap_or_default();
        self.kernel = more.map(|more| (on_cpu + more.0, run_queue + more.1)).or(self.kernel);
    }

    pub(super) fn add_time(&mut self, class: &Text, time: Nanos) {
        self.time += time;
        let order = |class: &Text| (&**class != "CPU*", class.clone());
        match self.classes.binary_search_by_key(&order(class), |(class, _)| order(class)) {
            Ok(at) => self.classes[at].1 += time,
            Err(at) => self.classes.insert(at, (class.clone(), time)),
        }
    }
}

/// The load of one period, the heaviest group first.
#[derive(Clone, Debug, Default)]
pub struct Ranking {
    pub period: Period,
    /// The processors that the server could use.
    pub cores: Option<u32>,
    pub whole: Line,
    pub lines: Vec<Line>,
}

impl Ranking {
    /// Joins the rows that differ only in what was not asked for.
    fn new(rows: &[LoadRow], by: &[Dimension], limit: usize) -> Self {
        let mut groups = BTreeMap::<Group, Line>::new();
        for row in
            rows.iter().filter(|row| row.time > Nanos(0) || row.calls > Some(0) || row.on_cpu.is_some())
        {
            let line = groups.entry(groups::narrowed(&row.group, by)).or_default();
            line.add_calls(row.calls);
            line.add_kernel_time(row.on_cpu.zip(row.run_queue));
            line.add_time(&row.group.wait_event_type.clone().unwrap_or("<other>".into()), row.time);
        }
        let mut lines = Vec::from_iter(groups.into_iter().map(|(group, line)| Line { group, ..line }));
        lines.sort_by_key(|line| Reverse(line.time));
        let whole = Line::sum(&lines);
        lines.truncate(limit);
        lines.shrink_to_fit();
        Self { period: rows.first().map(|row| row.period).unwrap_or_default(), cores: None, whole, lines }
    }
}

pub fn question(inquiry: &Inquiry, by: &[Dimension], step: Option<Nanos>) -> Question {
    let mut question = inquiry.question.clone();
    (question.group_by, question.step) = (by.into(), step);
    question
}

/// A ranking of at most `limit` lines for each step that was watched or, with no step, one for the window.
pub fn ranked(
    inquiry: &Inquiry,
    by: &[Dimension],
    step: Option<Nanos>,
    limit: usize,
) -> Result<Answered<Ranking>> {
    let mut answer = question(inquiry, &[by, &[Dimension::Type]].concat(), step).load(&inquiry.store)?;
    let (mut rankings, mut rows) = (Vec::new(), Vec::<LoadRow>::new());
    for row in answer.by_ref() {
        let row = row?;
        if rows.last().is_some_and(|last| last.period != row.period) {
            rankings.push(Ranking::new(&std::mem::take(&mut rows), by, limit));
        }
        rows.push(row);
    }
    rankings.extend((!rows.is_empty()).then(|| Ranking::new(&rows, by, limit)));
    rankings.iter_mut().for_each(|ranking| ranking.cores = answer.coverage().cores);
    Ok(Answered {
        rows: rankings,
        period: answer.coverage().period,
        notes: inquiry.notes(answer.coverage(), step)?,
    })
}

/// The window's ranking by each of these dimensions alone, from one reading of history. Ask for the query by itself: the
/// sums of small queries have no origin.
pub fn ranked_by_each(inquiry: &Inquiry, dimensions: &[Dimension]) -> Result<Answered<Ranking>> {
    let by = [dimensions, &[Dimension::Type]].concat();
    let (rows, coverage) = question(inquiry, &by, None).load(&inquiry.store)?.read_all()?;
    let ranking = |&by| Ranking { cores: coverage.cores, ..Ranking::new(&rows, &[by], usize::MAX) };
    let notes = inquiry.notes(&coverage, None)?;
    Ok(Answered { rows: dimensions.iter().map(ranking).collect(), period: coverage.period, notes })
}
