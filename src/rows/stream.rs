//! The values of one row after another, from a segment or from history.

use super::declaration::Row;
use super::value::Value;
use crate::Result;
use crate::history::{Answer, Coverage, Progress};

pub(crate) trait Stream: Send {
    /// Takes one short step.
    fn advance(&mut self) -> Result<Progress<Vec<Value>>>;

    /// For an answer from history.
    fn coverage(&self) -> Option<&Coverage> {
        None
    }
}

/// Rows that are each quick to make.
pub(super) struct Listed<I>(pub I);

impl<R: Row, I: Iterator<Item = Result<R>> + Send> Stream for Listed<I> {
    fn advance(&mut self) -> Result<Progress<Vec<Value>>> {
        Ok(self.0.next().transpose()?.map_or(Progress::End, |row| Progress::Row(row.values().collect())))
    }
}

/// The rows of each item of an answer.
pub(super) struct Answered<T, R> {
    answer: Answer<T>,
    rows_of: fn(T) -> Vec<R>,
    rows: std::vec::IntoIter<R>,
}

impl<T, R> Answered<T, R> {
    pub fn new(answer: Answer<T>, rows_of: fn(T) -> Vec<R>) -> Self {
        Self { answer, rows_of, rows: Vec::new().into_iter() }
    }
}

impl<T: Send, R: Row + Send> Stream for Answered<T, R> {
    fn advance(&mut self) -> Result<Progress<Vec<Value>>> {
        if self.rows.len() == 0 {
            match self.answer.advance()? {
                Progress::Row(item) => self.rows = (self.rows_of)(item).into_iter(),
                Progress::NotYet => {}
                Progress::End => return Ok(Progress::End),
            }
        }
        Ok(self.rows.next().map_or(Progress::NotYet, |row| Progress::Row(row.values().collect())))
    }

    fn coverage(&self) -> Option<&Coverage> {
        Some(self.answer.coverage())
    }
}
