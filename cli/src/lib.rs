//! The `waitscope` command line. It is a library too, so that a fuzzer can reach [`saved::Saved`].
//!
//! Modules depend one way, downwards:
//!
//! ```text
//! commands                  one function to a command
//! serve                     HTTP, for the metrics and the explorer
//! top, report, metrics,     the commands that are large enough for a folder
//!   explorer
//! page                      the parts that the report and the explorer share
//! args                      the options, and the help
//! answers                   the rows of a window, and what their reader should be told
//! analysis                  what several commands work out from the model; `waitscope::load` compares readings
//! source                    a segment or a saved file, and how one is found
//! saved                     the format of saved files
//! output, when              text going out; times coming in
//! ```
//!
//! So do the files in a folder: a `mod.rs` that they import from only lists and re-exports.

#![forbid(unsafe_code)]

mod analysis;
mod answers;
mod args;
mod commands;
mod explorer;
mod metrics;
mod output;
mod page;
mod report;
#[cfg(test)]
mod samples;
pub mod saved;
mod serve;
mod source;
mod top;
mod when;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Runs the command in this process's arguments.
pub fn run() -> ExitCode {
    let arguments = args::Arguments::parse_from(args::with_times_joined(std::env::args_os().collect()));
    let Err(error) = commands::run(arguments) else { return ExitCode::SUCCESS };
    if is_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    output::console::note(format_args!("{error:#}"));
    ExitCode::from(if error.is::<args::WrongUsage>() { 2 } else { 1 })
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
