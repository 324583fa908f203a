//! One function to a command.

mod blockers;
mod diff;
mod explain;
mod export;
mod history;
mod queries;
mod save;
mod sessions;
mod slow;
mod trace;
mod waits;

use std::io::Write;

use anyhow::{Result, bail};
use clap::CommandFactory;
use waitscope::model::Snapshot;

use crate::args::{Arguments, Command, WrongUsage};
use crate::output::console::{self, note};
use crate::output::{Format, Layout, human};
use crate::source::{self, Place, Source};
use crate::{metrics, report, top};

pub fn run(Arguments { command, place }: Arguments) -> Result<()> {
    if let Some(conflict) = place.conflict() {
        bail!(WrongUsage(conflict.into()));
    }
    match command {
        Command::Info(layout) => info(&place.open()?, &layout),
        Command::Sessions(options) => sessions::run(&place.open()?, &options),
        Command::Waits(options) => waits::run(&place.open()?, &options),
        Command::Queries(options) => queries::run(&place.open()?, &options),
        Command::History(options) => history::run(&place.open()?, &options),
        Command::Blockers(options) => blockers::run(&place.open()?, &options),
        Command::Trace(options) => trace::run(&place.open()?, &options),
        Command::Slow(options) => slow::run(&place.open()?, &options),
        Command::Explain(options) => explain::run(&place.open()?, &options),
        Command::Save(options) => save::run(&place.open()?, &options),
        Command::Export(options) => export::run(&place.open()?, &options),
        Command::Report(options) => report::run(&place.open()?, &options),
        Command::Metrics(options) => metrics::print(&place, &options),
        Command::Serve(options) => metrics::serve(place, &options),
        Command::Top(options) => top::run(place, &options),
        Command::Diff(options) if place == Place::default() => diff::run(&options),
        Command::Diff(_) => bail!(WrongUsage("diff reads only the two files that it is given".into())),
        Command::Completions { shell } => completions(shell),
    }
}

fn info(source: &Source, layout: &Layout) -> Result<()> {
    Ok(layout.print_one(source.info()?)?)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "waitscope", &mut script);
    let mut out = console::stdout();
    out.write_all(&script)?;
    Ok(out.flush()?)
}

/// Takes a snapshot, and says what its reader should know first: that it is empty, or is not of the present.
fn look(source: &Source, layout: &Layout) -> Result<Snapshot> {
    let snapshot = source.snapshot()?;
    source::note_if_empty(&snapshot);
    if layout.format == Format::Table && !snapshot.info.running {
        note(format_args!(
            "the server is not running; this is how it stood at {}",
            human::moment(snapshot.info.at)
        ));
    }
    Ok(snapshot)
}
