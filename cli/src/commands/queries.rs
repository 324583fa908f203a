//! `waitscope queries`.

use anyhow::Result;
use waitscope::history::QueryTotals;
use waitscope::model::{Query, Topic};
use waitscope::rows::{Declared, QueryWaits, Row, WindowQuery};

use crate::analysis::queries;
use crate::answers::{self, Note, queries::OF_TOTALS};
use crate::args::Queries;
use crate::output::console::{self, Ink};
use crate::output::table::{Cell, Table};
use crate::output::{Layout, human};
use crate::source::Source;
use crate::source::warnings::{since_reset, warn};

/// The table adds up the events that have less of a query's time than this.
const SMALL_SHARE: f64 = 0.001;

pub fn run(source: &Source, options: &Queries) -> Result<()> {
    let (layout, limit) = (&options.layout, options.limit.unwrap_or(usize::MAX));
    let filter = options.filters.filter()?;
    let has_totals = source.answers_with_totals() && filter.dimensions().all(|it| OF_TOTALS.contains(&it));
    if options.window.is_given() || !has_totals {
        let inquiry = super::inquire(source, &options.window, &options.filters, Topic::Queries)?;
        let mut answer = answers::queries::within(&inquiry)?;
        if !options.window.is_given() && source.answers_with_totals() {
            answer.notes.push(Note::new("totals are not kept by that filter, so this is of the last hour"));
        }
        if super::head(layout, answer.period.filter(|_| !answer.rows.is_empty()))? {
            show(answer.rows.into_iter().take(limit), WindowQuery::of, layout)?;
        }
        return super::conclude(&answer.notes);
    }
    let info = super::look(source, layout)?.snapshot.info;
    warn(source, &info, &[Topic::Queries], since_reset(&info))?;
    let answer = answers::queries::since_reset(source, &filter)?;
    show(answer.rows.into_iter().take(limit), |totals| totals, layout)?;
    super::conclude(&answer.notes)
}

/// A row for each event of each query, which repeats the columns that only the query's own row has.
fn show<R: Declared>(
    all: impl Iterator<Item = QueryTotals>,
    row: fn(QueryTotals) -> R,
    layout: &Layout,
) -> Result<()> {
    if layout.is_brief() {
        return draw(all);
    }
    let is_new = |at: &usize| QueryWaits::FIELDS.iter().all(|field| field.name != R::FIELDS[*at].name);
    let more = Vec::from_iter((0..R::FIELDS.len()).filter(is_new));
    let fields = QueryWaits::FIELDS.iter().copied().chain(more.iter().map(|&at| R::FIELDS[at]));
    let mut printer = layout.printer(fields.collect(), &[])?;
    for totals in all {
        let parts = Vec::from_iter(QueryWaits::of(&totals.query));
        let whole = Vec::from_iter(row(totals).values());
        for part in parts {
            printer.push(part.values().chain(more.iter().map(|&at| whole[at].clone())))?;
        }
    }
    Ok(printer.flush()?)
}

fn draw(all: impl Iterator<Item = QueryTotals>) -> Result<()> {
    let mut table =
        Table::new(console::stdout(), ["queryid", "calls", "total", "mean", "share", "query, and its time"]);
    for totals in all {
        let (query, elapsed) = (&totals.query, totals.query.elapsed());
        table.push([
            Cell::number(query.queryid.map(|id| id.to_string()).unwrap_or_default()),
            Cell::number(human::count(query.executions)),
            Cell::number(human::duration(elapsed)),
            Cell::number(human::mean(elapsed, query.executions)),
            Cell::number(""),
            Cell::text(queries::label(query)).ink(Ink::Bold),
        ])?;
        parts(query).into_iter().try_for_each(|cells| table.push(cells))?;
        if let Some(summary) = Some(summary(&totals)).filter(|summary| !summary.is_empty()) {
            table.aside(1, Cell::text(summary).ink(Ink::Dim))?;
        }
    }
    Ok(table.flush()?)
}

/// Whose query it is, and how its executions went.
fn summary(totals @ QueryTotals { errors, latency, .. }: &QueryTotals) -> String {
    let who = queries::who(totals);
    let errors = errors.filter(|&errors| errors > 0).map(|errors| human::counted(errors, "error"));
    let quantiles =
        [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("max", 1.0)].into_iter().filter_map(|(name, share)| {
            Some(format!("{name} {}", human::duration(latency.as_ref()?.quantile(share)?)))
        });
    let kernel = human::kernel_time(totals.on_cpu, totals.run_queue);
    Vec::from_iter(who.into_iter().chain(errors).chain(quantiles).chain(kernel)).join(", ")
}

fn parts(query: &Query) -> Vec<[Cell; 6]> {
    let elapsed = query.elapsed();
    let (parts, small): (Vec<_>, Vec<_>) = queries::parts(query)
        .into_iter()
        .filter(|part| part.total.0 > 0)
        .partition(|part| human::ratio(part.total, elapsed) >= SMALL_SHARE);
    let line = |calls, total, name: String, ink| {
        [
            Cell::default(),
            Cell::number(if calls == 0 { String::new() } else { human::count(calls) }).ink(Ink::Dim),
            Cell::number(human::duration(total)).ink(Ink::Dim),
            Cell::number(human::mean(total, calls)).ink(Ink::Dim),
            Cell::number(human::share(total, elapsed)),
            Cell::text(format!("  {name}")).ink(ink),
        ]
    };
    let rest = (!small.is_empty()).then(|| {
        let name = human::counted(small.len() as u64, "smaller event");
        line(0, small.iter().map(|part| part.total).sum(), name, Ink::Dim)
    });
    let large = parts
        .iter()
        .map(|it| line(it.calls, it.total, human::event(&it.event), Ink::of_class(&it.event.class)));
    large.chain(rest).collect()
}
