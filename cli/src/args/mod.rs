//! The commands and their options. The doc comments in this folder are the text of `--help`.

mod commands;
mod filters;
mod options;
mod usage;
mod window;

pub use commands::{Arguments, Command};
pub use filters::{Filters, dimension};
pub use options::*;
pub use usage::WrongUsage;
pub use window::{Window, with_times_joined};
