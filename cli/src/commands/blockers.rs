//! `waitscope blockers`.

use std::io::Write;

use anyhow::Result;
use waitscope::model::{BlockerEntry, Text, Topic};

use crate::analysis::blocking;
use crate::answers;
use crate::args::Blockers;
use crate::output::console::{self, Ink};
use crate::output::{human, text};
use crate::source::Source;
use crate::source::warnings::warn;

pub fn run(source: &Source, options: &Blockers) -> Result<()> {
    let inquiry = super::inquire_quietly(source, &options.window, &options.filters)?;
    warn(source, &inquiry.info, &[Topic::Blockers], inquiry.span)?;
    let mut answer = answers::blockers::within(&inquiry)?;
    if let Some(limit) = options.limit {
        answer.rows = answers::blockers::heaviest(&answer.rows, limit);
    }
    if options.layout.is_brief() {
        draw(&answer.rows)?;
    } else {
        options.layout.print(&[], answer.rows)?;
    }
    super::conclude(&answer.notes)
}

fn draw(entries: &[BlockerEntry]) -> Result<()> {
    let mut out = console::stdout();
    let width = console::width().unwrap_or(usize::MAX);
    let statement = |indent: &str, query: Option<&Text>| {
        let room = width.saturating_sub(indent.chars().count()).max(24);
        let line =
            |query: &Text| format!("{indent}{}\n", Ink::Dim.paint(&text::fit(&text::line(query), room)));
        query.filter(|query| !query.is_empty()).map(line).unwrap_or_default()
    };
    for (at, tree) in blocking::trees(entries).iter().enumerate() {
        let gap = if at == 0 { "" } else { "\n" };
        writeln!(
            out,
            "{gap}{}  {}",
            human::moment(tree.started_at),
            Ink::Bold.paint(&text::line(&tree.heading()))
        )?;
        for query in tree.statements() {
            write!(out, "{}", statement("│  ", Some(query)))?;
        }
        for branch in &tree.branches {
            let mark = if branch.closes_cycle {
                format!("  {}", Ink::WARNING.paint("deadlock"))
            } else {
                String::new()
            };
            writeln!(out, "{}{}{mark}", branch.lead, text::line(&branch.heading()))?;
            write!(out, "{}", statement(&branch.indent, branch.entry.edge.query.as_ref()))?;
        }
    }
    Ok(out.flush()?)
}
