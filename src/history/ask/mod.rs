//! Asking history: a [`Question`] goes to a [`Source`], and its [`Answer`] is rows and what they cover.
//!
//! ```text
//! source ─ naming ─ answer ─ sieve ─ groups ─ load, queries, waits, cells ─ compare
//! ```
//!
//! Batches stream through. Names are looked at once for each batch, and cells are summed by numbers alone.

mod answer;
mod cells;
mod compare;
mod coverage;
mod dimension;
mod filter;
mod groups;
mod labels;
mod load;
mod naming;
mod queries;
mod question;
mod sieve;
mod source;
mod steps;
mod waits;
mod window;

pub use answer::Answer;
pub use cells::CellRow;
pub use compare::{Comparison, LoadChange};
pub use coverage::Coverage;
pub use dimension::Dimension;
pub use filter::Filter;
pub use load::{Group, LoadRow};
pub use queries::QueryTotals;
pub use question::Question;
pub use source::{Found, Part, Scanned, Source, Wanted};
pub use waits::WindowTotals;
pub use window::{Period, Window};
