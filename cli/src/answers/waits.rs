//! The waits that finished in a window.

use anyhow::Result;
use waitscope::history::{Dimension, WindowTotals};

use super::inquiry::{Answered, Inquiry};

/// What the histograms of waits are kept by.
pub const DIMENSIONS: [Dimension; 3] = [Dimension::Type, Dimension::Event, Dimension::BackendType];

/// One entry for each type of process.
pub fn within(inquiry: &Inquiry) -> Result<Answered<WindowTotals>> {
    inquiry.read_all(inquiry.question.waits(&inquiry.store)?)
}
