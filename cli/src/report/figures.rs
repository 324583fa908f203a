//! What a report shows, worked out for its window and filter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use waitscope::Nanos;
use waitscope::histogram::Distribution;
use waitscope::history::{Filter, QueryTotals, Window};
use waitscope::model::{BlockerEntry, EventName, HistoryPoint, Snapshot};

use crate::analysis::executions::Explained;
use crate::analysis::{events, history};
use crate::answers::{self, Answered, Inquiry, Note, timeline};
use crate::output::human;
use crate::page::load::COLUMNS;
use crate::source::warnings::since_reset;

/// The most rows of a table.
pub const ROWS: usize = 15;

/// An event, or `CPU*`.
pub struct TopEvent {
    pub event: EventName,
    pub time: Nanos,
    pub calls: Option<u64>,
    pub durations: Option<Distribution>,
}

pub struct Figures<'a> {
    pub points: Vec<HistoryPoint>,
    /// The heaviest first, as the queries are.
    pub events: Vec<TopEvent>,
    pub queries: Vec<QueryTotals>,
    /// What those two cover, in words, and what the events' durations do if that differs.
    pub period: String,
    pub period_of_durations: Option<Window>,
    pub slowest: Vec<Explained<'a>>,
    pub blockers: Vec<BlockerEntry>,
    /// What the figures lack.
    pub notes: Vec<Note>,
}

impl<'a> Figures<'a> {
    /// All are of the window and the filter. With neither, events and queries are the totals.
    pub fn new(inquiry: &Inquiry, snapshot: &'a Snapshot) -> Result<Self> {
        let filter = &inquiry.question.filter;
        let is_long = inquiry.reach().length().seconds() > 4000.0;
        let step = is_long.then(|| timeline::step_for(inquiry, COLUMNS - 1));
        let has_cells = inquiry.is_narrowed() && inquiry.extent.is_some();
        let answer =
            if has_cells { timeline::of_cells(inquiry, step)? } else { timeline::points(inquiry, step)? };
        let blockers = answers::blockers::within(inquiry)?;
        let (slowest, _) = answers::slow::within(inquiry, &snapshot.sessions, Nanos(0), ROWS)?;
        let mut figures = Self {
            points: answer.rows,
            events: vec![],
            queries: vec![],
            period: String::new(),
            period_of_durations: None,
            slowest: slowest.rows,
            notes: answer.notes,
            blockers: blockers.rows,
        };
        // The sections say themselves when they are empty, but not what was unreadable or filtered out.
        figures.add_notes(blockers.notes.into_iter().filter(|note| !filter.is_empty() || note.is_warning()));
        figures.add_notes(slowest.notes.into_iter().filter(Note::is_warning));
        if inquiry.is_narrowed() {
            figures.add_window(inquiry)?
        } else {
            figures.add_totals(inquiry, snapshot)?
        }
        figures.events.retain(|event| event.time > Nanos(0));
        figures.events.sort_by_key(|event| Reverse(event.time));
        Ok(figures)
    }

    fn add_notes(&mut self, notes: impl IntoIterator<Item = Note>) {
        let more = Vec::from_iter(notes.into_iter().filter(|note| !self.notes.contains(note)));
        self.notes.extend(more);
    }

    fn add_totals(&mut self, inquiry: &Inquiry, snapshot: &Snapshot) -> Result<()> {
        let waits = events::merged(events::active(&snapshot.totals)).into_iter().map(|(event, stats)| {
            TopEvent { event, time: stats.total, calls: Some(stats.calls()), durations: Some(stats) }
        });
        let time = snapshot.totals.iter().map(|totals| totals.cpu).sum();
        self.events =
            waits.chain([TopEvent { event: EventName::cpu(), time, calls: None, durations: None }]).collect();
        self.queries = answers::queries::since_reset(inquiry.source, &Filter::default())?.rows;
        self.period = format!("since {}", human::moment(since_reset(&snapshot.info).from));
        Ok(())
    }

    fn add_window(&mut self, inquiry: &Inquiry) -> Result<()> {
        let mut durations = BTreeMap::new();
        if inquiry.question.filter.only_by(&answers::waits::DIMENSIONS, "").is_ok() {
            let Answered { rows: kinds, period, .. } = answers::waits::within(inquiry)?;
            self.period_of_durations = period.map(|period| period.window);
            durations =
                events::merged(kinds.iter().flat_map(|kind| &kind.totals.waits).filter(|waits| !waits.idle));
        }
        for load in history::sum(&self.points).load {
            let calls = (!load.event.is_cpu()).then_some(load.calls);
            self.events.push(TopEvent {
                durations: durations.remove(&load.event),
                event: load.event,
                time: load.time,
                calls,
            });
        }
        let (queries, coverage) = inquiry.question.queries(&inquiry.store)?.read_all()?;
        self.queries = queries;
        self.period_of_durations.take_if(|window| coverage.period.is_some_and(|it| it.window == *window));
        self.period = format!(
            "from {}",
            human::window(coverage.period.map_or(inquiry.question.window, |it| it.window))
        );
        self.add_notes(inquiry.notes(&coverage, None)?);
        Ok(())
    }
}
