//! Everything that is written. Text from a segment reaches no terminal or file but through [`text`].

pub mod colours;
pub mod console;
pub mod file;
pub mod human;
pub mod parquet;
mod rows;
pub mod split;
pub mod table;
pub mod text;

pub use rows::{Format, Layout, Printer, field};
