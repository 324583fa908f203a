//! `waitscope blockers`.

use std::io::Write;

use anyhow::Result;
use waitscope::model::{BlockerEntry, Text, Topic};

use crate::analysis::blocking;
use crate::args::Blockers;
use crate::output::console::{self, Ink, note};
use crate::output::{Format, human, text};
use crate::source::Source;
use crate::source::warnings::warn;

pub fn run(source: &Source, options: &Blockers) -> Result<()> {
    let info = super::look(source, &options.layout)?.snapshot.info;
    let span = options.window.span(info.at)?;
    warn(source, &info, &[Topic::Blockers], span)?;
    let mut entries = source.blockers()?;
    let oldest = entries.iter().map(|entry| entry.edge.started_at).min();
    entries.retain(|entry| blocking::reaches_into(entry, span));
    if entries.is_empty() && options.layout.format == Format::Table {
        note(match oldest {
            None => blocking::NONE_ON_RECORD.into(),
            Some(oldest) => format!(
                "no lock wait is on record for that time; the oldest on record began at {}",
                human::moment(oldest)
            ),
        });
    }
    if options.layout.is_brief() { draw(&entries) } else { Ok(options.layout.print(&[], entries)?) }
}

fn draw(entries: &[BlockerEntry]) -> Result<()> {
    let mut out = console::stdout();
    let width = console::width().unwrap_or(usize::MAX);
    let statement = |indent: &str, query: &Option<Text>| {
        let room = width.saturating_sub(indent.chars().count()).max(24);
        let line =
            |query: &Text| format!("{indent}{}\n", Ink::Dim.paint(&text::fit(&text::line(query), room)));
        query.as_ref().filter(|query| !query.is_empty()).map(line).unwrap_or_default()
    };
    for (at, tree) in blocking::trees(entries).iter().enumerate() {
        let gap = if at == 0 { "" } else { "\n" };
        writeln!(
            out,
            "{gap}{}  {}",
            human::moment(tree.started_at),
            Ink::Bold.paint(&text::line(&tree.heading()))
        )?;
        write!(out, "{}", statement("│  ", &tree.root.edge.blocker_query))?;
        for branch in &tree.branches {
            let mark = if branch.closes_cycle {
                format!("  {}", Ink::WARNING.paint("deadlock"))
            } else {
                String::new()
            };
            writeln!(out, "{}{}{mark}", branch.lead, text::line(&branch.heading()))?;
            write!(out, "{}", statement(&branch.indent, &branch.entry.edge.query))?;
        }
    }
    Ok(out.flush()?)
}
