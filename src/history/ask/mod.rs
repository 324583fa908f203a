//! Asking history: a [`Question`] goes to a [`Store`](super::Store), and its [`Answer`] is rows and what they cover.
//!
//! ```text
//! scan ─ sieve ─ groups ─ load, queries, waits, cells, objects, slow, latencies ─ texts ─ answer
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
mod histograms;
mod labels;
mod latencies;
mod load;
mod objects;
mod queries;
mod question;
mod save;
mod sieve;
mod slow;
mod steps;
#[cfg(all(test, not(loom)))]
mod tests;
mod texts;
mod waits;
mod window;

pub use answer::Answer;
pub(crate) use answer::Progress;
pub use cells::CellRow;
pub use compare::{Comparison, LoadChange};
pub use coverage::Coverage;
pub use dimension::Dimension;
pub use filter::Filter;
pub use latencies::StepLatency;
pub use load::{Group, LoadRow};
pub use objects::{ObjectName, ObjectRow};
pub use queries::QueryTotals;
pub use question::Question;
pub use slow::{SlowExecution, SlowWait};
pub use waits::WindowTotals;
pub use window::{Period, Window};
