//! The commands and their options. The doc comments in this folder are the text of `--help`.

mod commands;
mod options;
mod usage;
mod window;

pub use commands::{Arguments, Command};
pub use options::*;
pub use usage::WrongUsage;
pub use window::with_times_joined;
