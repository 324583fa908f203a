//! Reading history back, from the segment's log, the files and saved windows alike. Readers take no lock.

pub mod catalog;
mod notes;
mod save;
pub mod scan;
pub mod shelf;
pub mod store;
