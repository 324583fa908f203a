//! `waitscope load`.

use std::io::Write;

use anyhow::Result;
use waitscope::Nanos;
use waitscope::history::Dimension;
use waitscope::model::Topic;

use crate::analysis::groups;
use crate::answers::load::{self, Line, Ranking};
use crate::args::Load;
use crate::output::console::{self, Ink};
use crate::output::split::Bars;
use crate::output::table::{Cell, Table};
use crate::output::{human, text};
use crate::source::Source;

/// The lines of a table, unless --limit says otherwise.
const LINES: usize = 20;

pub fn run(source: &Source, options: &Load) -> Result<()> {
    let inquiry = super::inquire(source, &options.window, &options.filters, Topic::History)?;
    let by = groups::in_order(&options.by);
    if !options.layout.is_brief() {
        let mut answer = inquiry.read_all(load::question(&inquiry, &by, None).load(&inquiry.store)?)?;
        answer.rows.truncate(options.limit.unwrap_or(usize::MAX));
        options.layout.print(&[], answer.rows)?;
        return super::conclude(&answer.notes);
    }
    let answer = load::ranked(&inquiry, &by, None, usize::MAX)?;
    for ranking in answer.rows.iter().filter(|ranking| !ranking.lines.is_empty()) {
        draw(ranking, &by, options.limit.unwrap_or(LINES))?;
    }
    super::conclude(&answer.notes)
}

fn draw(Ranking { period, cores, whole, lines }: &Ranking, by: &[Dimension], limit: usize) -> Result<()> {
    let (mut out, all) = (console::stdout(), period.active_sessions(whole.time));
    let heading = format!("{}: {} active sessions", human::window(period.window), human::load(all, all));
    let kernel = whole.kernel.map(|(on_cpu, run_queue)| {
        format!(
            "\n{}",
            human::kernel_load([on_cpu, run_queue].map(|time| period.active_sessions(time)), *cores)
        )
    });
    writeln!(out, "{}{}\n", Ink::Bold.paint(&heading), kernel.unwrap_or_default())?;

    let (shown, rest) = lines.split_at(limit.min(lines.len()));
    let others = Line::sum(rest);
    let (has_calls, has_query) = (by.contains(&Dimension::Event), by.contains(&Dimension::Query));
    let is_narrow = console::width().is_some_and(|width| width < if has_query { 140 } else { 100 });
    let has_kernel = whole.kernel.is_some() && !(is_narrow || has_calls || by.contains(&Dimension::Type));
    let mut bars = Bars::new(lines[0].time.max(others.time).seconds(), if is_narrow { 12 } else { 24 });
    let mut figures = |line: &Line| {
        let mut cells = vec![
            Cell::number(human::load(period.active_sessions(line.time), all)),
            Cell::number(human::share(line.time, whole.time)),
            Cell::number(human::duration(line.time)),
        ];
        cells.extend(has_calls.then(|| Cell::number(line.calls.map(human::count).unwrap_or_default())));
        if has_kernel {
            let times = line.kernel.map(|(on_cpu, run_queue)| [on_cpu, run_queue].map(human::duration));
            cells.extend(times.unwrap_or_default().map(Cell::number));
        }
        cells.push(bars.draw(line.time.seconds(), &line.classes));
        cells
    };
    let mut headings = vec!["active", "share", "time"];
    headings.extend(has_calls.then_some("waits"));
    headings.extend(["on CPU", "run queue"].into_iter().filter(|_| has_kernel).chain([""]));
    headings.extend(by.iter().map(|dimension| dimension.name()));
    if has_query {
        headings.insert(headings.len() - 1, "queryid");
    }
    let mut table = Table::new(&mut out, headings).folding();
    for line in shown {
        let mut cells = figures(line);
        cells.extend(by.iter().map(|&dimension| name(line, dimension, is_narrow && by.len() > 1)));
        if has_query {
            let id = line.group.queryid.map(|id| id.to_string()).unwrap_or_default();
            cells.insert(cells.len() - 1, Cell::number(id).ink(Ink::Dim));
        }
        table.push(cells)?;
    }
    if others.time > Nanos(0) {
        let mut cells = figures(&others);
        cells.push(Cell::text(format!("({} more)", human::count(rest.len() as u64))).ink(Ink::Dim));
        table.push(cells)?;
    }
    table.flush()?;
    writeln!(out, "\n{}", bars.legend())?;
    Ok(out.flush()?)
}

fn name(line: &Line, dimension: Dimension, is_cramped: bool) -> Cell {
    let name = groups::name(&line.group, dimension);
    match (dimension, &line.group.wait_event_type) {
        (Dimension::Type | Dimension::Event, Some(class)) => Cell::text(name).ink(Ink::of_class(class)),
        (Dimension::Query, _) => Cell::text(name),
        _ => Cell::text(text::fit(&text::line(&name), if is_cramped { 20 } else { 64 })),
    }
}
