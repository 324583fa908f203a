//! One function to a command.

mod blockers;
mod diff;
mod diff_files;
mod dispatch;
mod execution_columns;
mod explain;
mod explain_nested;
mod export;
mod export_perfetto;
mod history;
mod history_by;
mod load;
mod look;
mod objects;
mod queries;
mod save;
mod sessions;
mod slow;
mod trace;
mod waits;
mod warnings;

pub use dispatch::run;
use look::{conclude, head, inquire, inquire_quietly, look};
