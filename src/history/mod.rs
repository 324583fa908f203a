//! History: who spent how long on what, for any window of the last month.
//!
//! Open a [`Store`], put a [`Question`] to it, and read the rows of the [`Answer`]. Its [`Coverage`] says what they
//! really cover.
//!
//! ```no_run
//! use waitscope::history::{Dimension, Question, Store, Window};
//! use waitscope::{Nanos, Timestamp};
//!
//! let store = Store::open_data_directory("/var/lib/postgresql/15/main".as_ref())?;
//! let now = Timestamp::now();
//! let mut question = Question::new(Window { since: now - Nanos::from_millis(600_000), until: now });
//! question.group_by = vec![Dimension::Application];
//! question.filter.add("event", "Lock")?;
//! for row in question.load(&store)? {
//!     let row = row?;
//!     println!("{:?}: {} ms", row.group.application_name, row.time.millis());
//! }
//! # Ok::<(), waitscope::Error>(())
//! ```

mod ask;
pub(crate) mod codec;
pub(crate) mod dictionary;
pub(crate) mod folder;
pub(crate) mod log;
pub(crate) mod model;
pub(crate) mod read;
pub(crate) mod recorder;
mod sum;
#[cfg(any(all(test, not(loom)), feature = "synthetic"))]
#[doc(hidden)]
pub mod synthetic;
pub(crate) mod thin;
pub(crate) mod thin_causes;
pub(crate) mod write;

pub use ask::*;
pub use model::Origin;
pub use read::store::{BlockerLog, Store};
