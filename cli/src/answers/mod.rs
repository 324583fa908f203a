//! The answers about a window, as values with what their reader should be told. Nothing here prints.

pub mod blockers;
pub mod changes;
mod coverage;
mod inquiry;
pub mod load;
mod note;
pub mod objects;
pub mod queries;
pub mod slow;
pub mod stack;
pub mod timeline;
pub mod waits;

pub use coverage::what_it_lacks;
pub use inquiry::{Answered, Inquiry};
pub use note::Note;
