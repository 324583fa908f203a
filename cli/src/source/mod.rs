//! What the commands read: a segment or a saved file, behind one interface.

mod advice;
mod contents;
mod place;
mod selector;
pub mod warnings;
mod watcher;

pub use advice::{no_ring, note_if_empty, why_empty};
pub use contents::Source;
pub use place::Place;
pub use selector::{OneSession, Selector};
pub use watcher::Watcher;
