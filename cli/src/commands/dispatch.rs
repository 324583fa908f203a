//! Runs the command that the arguments name.

use std::io::Write;

use anyhow::{Result, bail};
use clap::CommandFactory;

use super::{
    blockers, diff, diff_files, explain, export, history, load, objects, queries, save, sessions, slow,
    trace, waits, warnings,
};
use crate::args::{Arguments, Command, WrongUsage};
use crate::output::Layout;
use crate::output::console;
use crate::source::warnings::tell;
use crate::source::{Place, Source};
use crate::{metrics, report, serve, top};

pub fn run(Arguments { command, place }: Arguments) -> Result<()> {
    if let Some(conflict) = place.conflict() {
        bail!(WrongUsage(conflict.into()));
    }
    match command {
        Command::Load(options) => load::run(&place.open_history()?, &options),
        Command::Info(layout) => info(&place.open()?, &layout),
        Command::Warnings(layout) => warnings::run(&place.open()?, &layout),
        Command::Sessions(options) => sessions::run(&place.open()?, &options),
        Command::Waits(options) => waits::run(&place.open_history()?, &options),
        Command::Queries(options) => queries::run(&place.open_history()?, &options),
        Command::History(options) => history::run(&place.open_history()?, &options),
        Command::Blockers(options) => blockers::run(&place.open_history()?, &options),
        Command::Objects(options) => objects::run(&place.open_history()?, &options),
        Command::Trace(options) => trace::run(&place.open()?, &options),
        Command::Slow(options) => slow::run(&place.open_history()?, &options),
        Command::Explain(options) => explain::run(&place.open_history()?, &options),
        Command::Save(options) => save::run(&place.open_history()?, &options),
        Command::Export(options) => export::run(&place.open_history()?, &options),
        Command::Report(options) => report::run(&place.open_history()?, &options),
        Command::Metrics(options) => metrics::print(&place, &options),
        Command::Serve(options) => serve::metrics(place, &options),
        Command::Ui(options) => serve::explorer(place, &options),
        Command::Top(options) => top::run(place, &options),
        Command::Diff(options) => match options.before.as_ref().zip(options.after.as_ref()) {
            None if !options.window.is_given() => {
                bail!(WrongUsage(
                    "name a window, as in `waitscope diff --last 1h`, or two saved files".into()
                ))
            }
            None => diff::run(&place.open_history()?, &options),
            Some((before, after)) if place == Place::default() => {
                diff_files::run([before, after], &options.layout)
            }
            Some(_) => bail!(WrongUsage("diff reads only the two files that it is given".into())),
        },
        Command::Completions { shell } => completions(shell),
        Command::ManualPages { folder } => Ok(clap_mangen::generate_to(Arguments::command(), folder)?),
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
