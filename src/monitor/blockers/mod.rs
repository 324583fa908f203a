//! Writing the blocker log. Each round has four steps:
//!
//! 1. `waiters` finds the lock waits in the segment, which costs the host nothing.
//! 2. `watcher` has the host copy each lock that a long wait is for, and `host` works out who in its queue waits for whom.
//! 3. `incidents` arranges the waits under their roots, and chooses those that get entries of their own.
//! 4. `entries` opens, updates and closes the entries.
//!
//! `transactions` says for step 4 what a blocker has run. `questions` is step 2 for a host that can only be asked about one waiter at a time.

mod entries;
pub mod host;
mod incidents;
mod questions;
mod transactions;
mod waiters;
mod watcher;

pub use watcher::{PERIOD, Watcher};
