//! waitscope times every wait of a process into shared memory that outlives it.
//!
//! Hosts write through the C API in `include/waitscope.h`. From Rust, a segment can be read:
//!
//! ```no_run
//! use waitscope::{Generation, Reader};
//!
//! let reader = Reader::open_data_directory("/var/lib/postgresql/15/main".as_ref(), Generation::Current)?;
//! for totals in reader.snapshot()?.totals {
//!     for waits in totals.waits {
//!         println!("{} {}: {} ms", totals.backend_type, waits.event.name, waits.stats.total.millis());
//!     }
//! }
//! # Ok::<(), waitscope::Error>(())
//! ```
//!
//! Modules depend one way, each on those above it:
//!
//! | Modules | Job |
//! |---|---|
//! | `units`, `error`, `headroom`, `clock`, `scheduler`, `sync` | Types for ids and time, failures, the clocks, and the atomics |
//! | [`histogram`], [`model`], `postgres` | Plain values and the rules over them |
//! | `format` | The structures in a segment, each with its protocol |
//! | `segment` | The file, its tables, and all that takes its lock |
//! | `writer`, `reader` | One session's hooks and executions; consistent copies for anyone |
//! | [`load`] | What happened between two readings |
//! | [`history`] | Keeping that, in the segment and on disk, and answering questions about a window |
//! | `collector` | Making each second's cells for it, from the sessions' reports |
//! | [`rows`] | Each kind of row, with its columns and who may see them |
//! | `monitor`, `calls` | A background worker's chores; hooks for a host that has none |
//! | `capi` | The C API |

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("waitscope runs on 64-bit Linux with glibc, on x86-64 and aarch64");

mod calls;
mod capi;
mod clock;
mod collector;
mod error;
mod format;
mod headroom;
pub mod histogram;
pub mod history;
pub mod load;
#[cfg(loom)]
mod loom;
pub mod model;
mod monitor;
mod postgres;
mod reader;
pub mod rows;
mod scheduler;
mod segment;
mod sync;
#[cfg(all(test, not(loom)))]
mod tests;
mod units;
mod writer;

pub use error::{Error, Result};
pub use load::active::Load;
pub use reader::{Overview, Reader, Trace, discover};
pub use segment::files::Generation;
pub use units::{Nanos, SessionId, Timestamp, WaitEvent};
