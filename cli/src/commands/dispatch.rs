//! Runs the command that the arguments name.

use std::io::Write;

use anyhow::{Result, bail};
use clap::CommandFactory;

use super::{
    blockers, diff, explain, export, history, queries, save, sessions, slow, trace, waits, warnings,
};
use crate::args::{Arguments, Command, WrongUsage};
use crate::output::Layout;
use crate::output::console;
use crate::source::warnings::tell;
use crate::source::{Place, Source};
use crate::{metrics, report, top};

pub fn run(Arguments { command, place }: Arguments) -> Result<()> {
    if let Some(conflict) = place.conflict() {
        bail!(WrongUsage(conflict.into()));
    }
    match command {
        Command::Info(layout) => info(&place.open()?, &layout),
        Command::Warnings(layout) => warnings::run(&place.open()?, &layout),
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
    let info = source.full_info()?;
    tell(&info.warnings);
    Ok(layout.print_one(info)?)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "waitscope", &mut script);
    let mut out = console::stdout();
    out.write_all(&script)?;
    Ok(out.flush()?)
}
