//! The segment: a file of tables, and the operations on them that span more than one session.
//!
//! Those take the segment's one lock, at safe points only. Hooks and readers never take it. Each is written
//! so that its process may die at any store: what is in use is derived from single words, and the next
//! holder of the lock undoes whatever was not committed.

pub mod anchors;
mod config;
pub mod counts;
mod create;
pub mod files;
mod lanes;
mod lock;
mod log;
mod mapped;
pub mod names;
mod offers;
mod orphans;
pub mod plan;
mod pool;
mod queries;
pub mod query_reading;
pub mod query_row;
pub mod relations;
pub mod reports;
mod reset;
mod sessions;
mod slots;
#[cfg_attr(loom, allow(dead_code))]
mod store;
mod time_namespace;
pub mod totals;

pub use config::Config;
pub use lock::{Locked, PATIENCE, SLEEP_LISTENER, Sleep};
pub use mapped::Segment;
pub use sessions::Claim;
