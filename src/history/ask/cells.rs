//! A window's cells as they are kept, for tools that do their own sums.

use super::answer::{Answer, Summing};
use super::coverage::Coverage;
use super::question::Question;
use super::sieve::Sieve;
use super::steps::Steps;
use super::texts::Blank;
use super::window::{Period, SECOND, Window};
use crate::Result;
use crate::history::Store;
use crate::history::codec::Lists;
use crate::history::model::{Cell, Interval, Names, Origin, Work};
use crate::history::read::scan::Wanted;
use crate::load::QueryKey;
use crate::model::{EventName, Text};
use crate::units::{Nanos, SessionId};

/// One cell, with its names.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CellRow {
    /// Its interval.
    pub period: Period,
    /// What was waited for, or `CPU*`.
    pub event: EventName,
    /// Whether the work was for a statement at all. `None` if the cell has lost its query.
    pub in_statement: Option<bool>,
    /// The query, if it has a name.
    pub key: Option<QueryKey>,
    /// Its text.
    pub query: Option<Text>,
    /// `None` if the cell has lost it.
    pub origin: Option<Origin>,
    /// With its process id. `None` if the cell has lost it.
    pub session: Option<(SessionId, u32)>,
    /// The waits that finished. For `CPU*`, the executions that did.
    pub calls: u64,
    /// For `CPU*`, how many of those failed.
    pub errors: u64,
    /// The time that was spent.
    pub time: Nanos,
    /// For `CPU*`, the scheduler's time on a processor, where that is known.
    pub on_cpu: Option<Nanos>,
    /// Its time in the run queue, likewise.
    pub run_queue: Option<Nanos>,
}

impl Question {
    /// The cells that pass the filter, oldest first. They are the finest that are left or, with a
    /// [`step`](Self::step), the coarsest that fit it.
    pub fn cells(&self, store: &Store) -> Result<Answer<CellRow>> {
        let Steps { length, align } = Steps::new(self.step.unwrap_or(SECOND), self.align);
        let wanted = Wanted { step: Some(length), origin: align, ..self.wanted(Lists::Cells)? };
        let summing = Cells {
            question: self.clone(),
            names: Names::default(),
            sieve: Sieve::default(),
            period: Period::default(),
            cells: Vec::new().into_iter(),
        };
        Answer::new(store, wanted, summing)
    }
}

struct Cells {
    question: Question,
    names: Names,
    sieve: Sieve,
    period: Period,
    cells: std::vec::IntoIter<Cell>,
}

impl Summing<CellRow> for Cells {
    fn begin(&mut self, names: Names) -> Result<()> {
        self.sieve = Sieve::new(&self.question, &names)?;
        self.names = names;
        Ok(())
    }

    fn add(&mut self, mut interval: Interval, coverage: &mut Coverage) -> Result<()> {
        self.period = Period { window: Window::of(&interval), watched: interval.watched };
        interval.cells.retain(|cell| self.sieve.verdict(cell).tally(cell.time, coverage));
        self.cells = interval.cells.into_iter();
        Ok(())
    }

    fn finish(&mut self, _: &mut Coverage) -> Result<()> {
        Ok(())
    }

    fn next_row(&mut self) -> Option<CellRow> {
        let Cell { event, query, origin, session, calls, errors, time, kernel } = self.cells.next()?;
        let is_kept = |(work, _): &&(Work, _)| !matches!(work, Work::Query(key) if key.other);
        let query = self.names.queries.get(query as usize).filter(is_kept);
        Some(CellRow {
            period: self.period,
            event: self.names.events.get(event as usize).cloned().unwrap_or_else(EventName::overflow),
            in_statement: query.map(|(work, _)| *work != Work::Background),
            key: query.and_then(|(work, _)| if let Work::Query(key) = work { Some(*key) } else { None }),
            query: None,
            origin: self.names.origins.get(origin as usize).cloned(),
            session: self.names.sessions.get(session as usize).copied(),
            calls,
            errors,
            time,
            on_cpu: kernel.known().map(|it| it.on_cpu),
            run_queue: kernel.known().map(|it| it.run_queue),
        })
    }

    fn blank<'a>(&self, row: &'a mut CellRow) -> Option<Blank<'a>> {
        Some(Blank { key: row.key?, window: row.period.window, text: &mut row.query })
    }
}
