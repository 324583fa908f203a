//! An answer: intervals go in one at a time, and rows come out as soon as they are known.

use std::collections::VecDeque;

use super::coverage::Coverage;
use super::texts::{Blank, Texts};
use super::window::Window;
use crate::Result;
use crate::format::plain::nonzero;
use crate::history::Store;
use crate::history::model::{Interval, Names};
use crate::history::read::scan::{Scan, Wanted};

/// So many rows get their texts at once.
const ROWS_AT_ONCE: usize = 2048;

/// Makes rows of intervals. While it has a row to give, it is given nothing.
pub(super) trait Summing<R>: Send {
    /// The names that the next intervals point to.
    fn begin(&mut self, names: Names) -> Result<()>;

    fn add(&mut self, interval: Interval, coverage: &mut Coverage) -> Result<()>;

    /// There are no more intervals.
    fn finish(&mut self, coverage: &mut Coverage) -> Result<()>;

    /// Takes one short step of any work that is left after `finish`, and says whether there was some.
    fn complete(&mut self, _: &mut Coverage) -> Result<bool> {
        Ok(false)
    }

    fn next_row(&mut self) -> Option<R>;

    /// Where a row wants a query's text, which batches do not carry.
    fn blank<'a>(&self, _: &'a mut R) -> Option<Blank<'a>> {
        None
    }
}

/// What came of one short step.
pub(crate) enum Progress<R> {
    Row(R),
    NotYet,
    End,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Scanning,
    Completing,
    Over,
}

/// The rows that answer a question. They are worked out as they are read, in bounded memory.
pub struct Answer<R> {
    scan: Scan,
    intervals: std::vec::IntoIter<Interval>,
    summing: Box<dyn Summing<R>>,
    stage: Stage,
    /// Rows that lack their texts.
    made: Vec<R>,
    texts: Texts,
    ready: VecDeque<R>,
    coverage: Coverage,
}

impl<R> Answer<R> {
    pub(super) fn new(store: &Store, wanted: Wanted, summing: impl Summing<R> + 'static) -> Result<Self> {
        Ok(Self {
            coverage: Coverage { asked: wanted.window.clone().into(), ..Coverage::default() },
            scan: store.scan(wanted)?,
            intervals: Vec::new().into_iter(),
            summing: Box::new(summing),
            stage: Stage::Scanning,
            made: Vec::new(),
            texts: Texts::default(),
            ready: VecDeque::new(),
        })
    }

    /// For one that reads beyond its window, and leaves out what it finds there.
    pub(super) fn asked_for(mut self, window: Window) -> Self {
        self.coverage.asked = window;
        self
    }

    /// What the rows cover. It is complete once the last has been read.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// All the rows, and what they cover.
    pub fn read_all(mut self) -> Result<(Vec<R>, Coverage)> {
        let rows = self.by_ref().collect::<Result<_>>()?;
        Ok((rows, self.coverage))
    }

    /// Reads at most one batch, so that a caller can give up in between.
    pub(crate) fn advance(&mut self) -> Result<Progress<R>> {
        if self.ready.is_empty() && self.stage != Stage::Over {
            self.work().inspect_err(|_| self.stage = Stage::Over)?;
            return Ok(Progress::NotYet);
        }
        Ok(self.ready.pop_front().map_or(Progress::End, Progress::Row))
    }

    fn work(&mut self) -> Result<()> {
        crate::headroom::ensure()?;
        while self.made.len() < ROWS_AT_ONCE {
            if let Some(row) = self.summing.next_row() {
                self.made.try_reserve(1)?;
                self.made.push(row);
            } else if let Some(interval) = self.intervals.next() {
                self.coverage.add(Window::of(&interval), interval.watched);
                self.coverage.cores = nonzero(interval.cores.into());
                self.summing.add(interval, &mut self.coverage)?;
            } else if self.stage == Stage::Scanning {
                return self.read_batch();
            } else if self.summing.complete(&mut self.coverage)? {
                return Ok(());
            } else {
                self.stage = Stage::Over;
                break;
            }
        }
        let blanks = self.made.iter_mut().filter_map(|row| self.summing.blank(row));
        self.texts.fill(&self.scan, blanks.collect())?;
        self.ready = std::mem::take(&mut self.made).into();
        if self.stage == Stage::Over {
            self.coverage.damaged_blocks = self.coverage.damaged_blocks.max(self.scan.damaged_blocks());
            self.coverage.unreadable = self.scan.unreadable();
        }
        Ok(())
    }

    fn read_batch(&mut self) -> Result<()> {
        let Some(batch) = self.scan.next().transpose()? else {
            self.stage = Stage::Completing;
            return self.summing.finish(&mut self.coverage);
        };
        self.intervals = batch.intervals.into_iter();
        crate::headroom::ensure()?;
        self.summing.begin(batch.names)
    }
}

impl<R> Iterator for Answer<R> {
    type Item = Result<R>;

    fn next(&mut self) -> Option<Result<R>> {
        loop {
            match self.advance() {
                Ok(Progress::NotYet) => {}
                Ok(Progress::End) => return None,
                Ok(Progress::Row(row)) => return Some(Ok(row)),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
