//! The waits that finished in a window.

use anyhow::Result;
use waitscope::history::{Dimension, WindowTotals};

use super::inquiry::{Answered, Inquiry};
use super::note::Note;

/// What the histograms of waits are kept by.
pub const DIMENSIONS: [Dimension; 3] = [Dimension::Type, Dimension::Event, Dimension::BackendType];

/// One entry for each type of process.
pub fn within(inquiry: &Inquiry) -> Result<Answered<WindowTotals>> {
    let (rows, coverage) = inquiry.question.waits(&inquiry.store)?.read_all()?;
    let mut notes = inquiry.about_source(true);
    notes.extend(inquiry.differences(&coverage, None)?);
    if rows.is_empty() && coverage.period.is_some() {
        let is_filtered = inquiry.source.excerpt().is_some_and(|excerpt| !excerpt.filters.is_empty());
        notes.push(Note::new(match is_filtered {
            true => "the file has the durations of no such waits; `waitscope load` has their time and calls",
            false => "no such wait finished in that time",
        }));
    }
    Ok(Answered { rows, period: coverage.period, notes })
}
