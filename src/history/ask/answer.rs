//! An answer: intervals go in one at a time, and rows come out as soon as they are known.

use super::coverage::Coverage;
use super::naming::{Naming, Read};
use super::source::Found;
use super::window::Window;
use crate::Result;
use crate::history::model::{Interval, Names};

/// Makes rows of intervals. While it has a row to give, it is given nothing.
pub(super) trait Summing<R>: Send {
    /// The names that the next intervals point to.
    fn begin(&mut self, names: Names) -> Result<()>;

    fn add(&mut self, interval: Interval, coverage: &mut Coverage) -> Result<()>;

    /// There are no more intervals.
    fn finish(&mut self, coverage: &mut Coverage) -> Result<()>;

    fn next_row(&mut self) -> Option<R>;

    /// Takes one short step of any work that is left after `finish`, and says whether there was some.
    fn complete(&mut self) -> Result<bool> {
        Ok(false)
    }
}

/// What came of one short step.
pub(crate) enum Progress<R> {
    Row(R),
    NotYet,
    End,
}

/// The rows that answer a question. They are worked out as they are read, in bounded memory.
pub struct Answer<R> {
    /// `None` once it has given all.
    batches: Option<Naming>,
    intervals: std::vec::IntoIter<Interval>,
    /// `None` after a failure.
    summing: Option<Box<dyn Summing<R>>>,
    coverage: Coverage,
}

impl<R> Answer<R> {
    pub(super) fn new(asked: Window, batches: Naming, summing: impl Summing<R> + 'static) -> Self {
        let coverage = Coverage { asked, ..Coverage::default() };
        Self {
            batches: Some(batches),
            intervals: Vec::new().into_iter(),
            summing: Some(Box::new(summing)),
            coverage,
        }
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
        self.step().inspect_err(|_| self.summing = None)
    }

    fn step(&mut self) -> Result<Progress<R>> {
        let Some(summing) = &mut self.summing else { return Ok(Progress::End) };
        let Some(batches) = &mut self.batches else {
            let is_working = summing.complete()?;
            return Ok(if is_working {
                Progress::NotYet
            } else {
                summing.next_row().map_or(Progress::End, Progress::Row)
            });
        };
        loop {
            if let Some(row) = summing.next_row() {
                return Ok(Progress::Row(row));
            }
            let Some(interval) = self.intervals.next() else { break };
            if self.coverage.asked.takes(Window::of(&interval)) {
                self.coverage.add(&interval);
                summing.add(interval, &mut self.coverage)?;
            }
        }
        crate::headroom::ensure()?;
        match batches.read()? {
            Read::Found(Found::Batch(batch)) => {
                summing.begin(batch.names)?;
                self.intervals = batch.intervals.into_iter();
            }
            Read::Found(Found::Damage) => self.coverage.damaged_blocks += 1,
            Read::NotYet => {}
            Read::End => {
                self.batches = None;
                summing.finish(&mut self.coverage)?;
            }
        }
        Ok(Progress::NotYet)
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
