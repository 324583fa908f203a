//! `waitscope queries`.

use anyhow::Result;
use waitscope::model::Topic;
use waitscope::rows::QueryWaits;

use crate::analysis::queries;
use crate::args::Queries;
use crate::output::console::{self, Ink};
use crate::output::human;
use crate::output::table::{Cell, Table};
use crate::source::Source;
use crate::source::warnings::{since_reset, warn};

/// The table adds up the events that have less of a query's time than this.
const SMALL_SHARE: f64 = 0.001;

pub fn run(source: &Source, options: &Queries) -> Result<()> {
    let info = super::look(source, &options.layout)?.snapshot.info;
    warn(source, &info, &[Topic::Queries], since_reset(&info))?;
    let mut queries = queries::heaviest_first(source.queries()?);
    queries.truncate(options.limit.unwrap_or(usize::MAX));
    if !options.layout.is_brief() {
        return Ok(options.layout.print(&[], queries.iter().flat_map(QueryWaits::of))?);
    }
    let mut table =
        Table::new(console::stdout(), ["queryid", "calls", "total", "mean", "share", "query, and its time"]);
    for query in &queries {
        let elapsed = query.elapsed();
        table.push([
            Cell::number(query.queryid.map(|id| id.to_string()).unwrap_or_default()),
            Cell::number(human::count(query.executions)),
            Cell::number(human::duration(elapsed)),
            Cell::number(human::mean(elapsed, query.executions)),
            Cell::number(""),
            Cell::text(queries::label(query)).ink(Ink::Bold),
        ])?;
        let (parts, small): (Vec<_>, Vec<_>) = queries::parts(query)
            .into_iter()
            .partition(|part| human::ratio(part.total, elapsed) >= SMALL_SHARE);

        for part in parts {
            table.push([
                Cell::default(),
                Cell::number(if part.calls == 0 { String::new() } else { human::count(part.calls) })
                    .ink(Ink::Dim),
                Cell::number(human::duration(part.total)).ink(Ink::Dim),
                Cell::number(human::mean(part.total, part.calls)).ink(Ink::Dim),
                Cell::number(human::share(part.total, elapsed)),
                Cell::text(format!("  {}", human::event(&part.event))).ink(Ink::of_class(&part.event.class)),
            ])?;
        }
        if !small.is_empty() {
            let rest = small.iter().map(|part| part.total).sum();
            let figures =
                ["".into(), "".into(), human::duration(rest), "".into(), human::share(rest, elapsed)];
            let name = Cell::text(format!("  {}", human::counted(small.len() as u64, "smaller event")));
            table.push(figures.into_iter().map(Cell::number).chain([name]).map(|cell| cell.ink(Ink::Dim)))?;
        }
    }
    Ok(table.flush()?)
}
