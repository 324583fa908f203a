//! `waitscope diff` between two windows.

use std::io::Write;

use anyhow::Result;
use waitscope::history::{Comparison, Dimension};
use waitscope::model::Topic;

use crate::analysis::groups;
use crate::answers::changes::{self, Figures};
use crate::args::Diff;
use crate::output::console::{self, Ink};
use crate::output::human;
use crate::output::table::{Cell, Table};
use crate::source::Source;

/// The queries of a table, unless --limit says otherwise, and the events of each.
const QUERIES: usize = 10;
const EVENTS: usize = 4;

pub fn run(source: &Source, options: &Diff) -> Result<()> {
    let inquiry = super::inquire(source, &options.window, &options.filters, Topic::History)?;
    let (comparison, notes) = changes::compare(&inquiry, options.against)?;
    if !options.layout.is_brief() {
        options
            .layout
            .print(&[], comparison.changes.into_iter().take(options.limit.unwrap_or(usize::MAX)))?;
    } else if !comparison.changes.is_empty() {
        draw(&comparison, options.limit.unwrap_or(QUERIES))?;
    }
    super::conclude(&notes)
}

fn draw(comparison: &Comparison, limit: usize) -> Result<()> {
    let mut out = console::stdout();
    for (side, coverage) in [("before", &comparison.before), ("after ", &comparison.after)] {
        let window = coverage.period.unwrap_or_default().window;
        writeln!(out, "{}  {}", Ink::Bold.paint(side), human::window(window))?;
    }
    writeln!(out, "\nActive sessions. A change is more runs, more waits in each, and longer waits.\n")?;
    let whole = Figures::of(&comparison.changes);
    let scale = whole.scale();
    let row = |figures: Figures, name: Cell| cells(figures, scale).chain([name]);
    let headings = ["before", "after", "change", "runs", "waits", "longer", "query, and its events"];
    let mut table = Table::new(&mut out, headings);
    table.push(row(whole, Cell::text("(all)")))?;
    let (shown, rest) = changes::largest(&comparison.changes, limit);
    for query in shown {
        let (group, [before, after]) = (&query[0].group, query[0].execution_rate.map(human::rate));
        let name = Cell::text(groups::name(group, Dimension::Query)).ink(Ink::Bold);
        table.push(row(Figures::of(query.iter().copied()), name))?;
        if let Some(id) = group.queryid {
            table.aside(6, Cell::text(format!("queryid {id}")).ink(Ink::Dim))?;
            table.aside(6, Cell::text(format!("{before} → {after} runs a second")).ink(Ink::Dim))?;
        }
        for change in query.iter().filter(|it| whole.shows(it)).take(EVENTS) {
            let ink = change.group.wait_event_type.as_deref().map_or(Ink::Plain, Ink::of_class);
            let name = Cell::text(format!("  {}", groups::name(&change.group, Dimension::Event))).ink(ink);
            table.push(row(Figures::of([*change]), name))?;
            if let Some(cause) = changes::cause(change) {
                table.aside(6, Cell::text(format!("    {cause}")).ink(Ink::Dim))?;
            }
        }
    }
    if !rest.is_empty() {
        let name = Cell::text(format!("({} more)", human::count(rest.len() as u64))).ink(Ink::Dim);
        table.push(row(Figures::of(rest.iter().flatten().copied()), name))?;
    }
    Ok(table.flush()?)
}

fn cells(figures: Figures, scale: f64) -> impl Iterator<Item = Cell> {
    let signed = move |change: f64| match human::load_change(change, scale) {
        shown if shown == "0" => Cell::number(shown).ink(Ink::Dim),
        shown if change > 0.0 => Cell::number(shown).ink(Ink::WARNING),
        shown => Cell::number(shown),
    };
    let loads = figures.load.map(|load| Cell::number(human::load(load, scale)));
    loads.into_iter().chain([figures.change()].into_iter().chain(figures.parts).map(signed))
}
