//! What happened between two readings, for `top`, `diff`, `serve` and history alike.
//!
//! ```no_run
//! use waitscope::Reader;
//! use waitscope::load::Reading;
//!
//! let reader = Reader::open("segment".as_ref())?;
//! let earlier = Reading::take(&reader, reader.overview()?)?;
//! std::thread::sleep(std::time::Duration::from_secs(1));
//! let later = Reading::take(&reader, reader.overview()?)?;
//! for query in later.since(&earlier).map(|change| change.queries()).unwrap_or_default() {
//!     println!("{:?} ran {} times", query.text, query.executions);
//! }
//! # Ok::<(), waitscope::Error>(())
//! ```
//!
//! There are two answers. A [`Change`] has what *finished* in between, each wait and execution with all of its
//! time. [`Load`](crate::Load) and [`Work`] have the time that was *spent* in between: what is in progress counts
//! in each interval that it spans, and adds nothing more when it finishes.

pub(crate) mod active;
mod change;
pub(crate) mod cpu;
mod events;
mod figures;
mod finished;
mod queries;
mod reading;
pub(crate) mod sums;
#[cfg(all(test, not(loom)))]
mod tests;
mod work;

pub use change::{Break, Change};
pub use events::EventWork;
pub use figures::Figures;
pub use finished::QueryKey;
pub use queries::QueryWork;
pub use reading::Reading;
pub use work::{SessionWork, Work};
