//! What `waitscope explain` says of the statements inside an execution.

use std::io::Write;

use anyhow::Result;
use waitscope::rows::{Field, Type, Value};

use super::execution_columns::{execution_columns, execution_values};
use crate::analysis::executions::Explained;
use crate::analysis::parts::Part;
use crate::analysis::queries::Texts;
use crate::output::console::note;
use crate::output::table::{Cell, Table};
use crate::output::{Layout, field, human};

/// The drawing leaves out the statements with the least time, past so many.
const MAX_LINES: usize = 30;

const BRIEF: [&str; 8] =
    ["depth", "runs", "wait_event_type", "wait_event", "calls", "total_ms", "share", "nested_query"];

fn gap(found: &Explained) -> Option<String> {
    (found.unrecorded().0 > 0).then(|| {
        format!(
            "{} of it is not on record by statement: the ring was overwritten, or tracing was off. \
             Runs and times are of the rest. A larger waitscope.ring_size keeps more.",
            human::duration(found.unrecorded())
        )
    })
}

/// A line for each statement, under the one that ran it.
pub fn draw(out: &mut impl Write, found: &Explained, texts: &Texts) -> Result<()> {
    let Some(top) = &found.nested else { return Ok(()) };
    let mut lines = top.outline();
    // None takes longer than the one that it is in, so what is left is still a tree.
    let mut totals = Vec::from_iter(lines.iter().map(|(_, statement)| statement.total));
    totals.sort_unstable_by(|one, other| other.cmp(one));
    if let Some(&least) = totals.get(MAX_LINES) {
        lines.retain(|(depth, statement)| *depth == 0 || statement.total > least);
    }
    writeln!(out)?;
    let mut table = Table::new(&mut *out, ["runs", "total", "own", "share", "mostly", "statement"]);
    for &(depth, statement) in &lines {
        let title = if depth == 0 { found.title(texts) } else { statement.title() };
        table.push([
            Cell::number(human::count(statement.runs)),
            Cell::number(human::duration(statement.total)),
            Cell::number(human::duration(statement.own())),
            Cell::number(human::share(statement.own(), found.execution.elapsed)),
            statement.parts().first().map(|part| Cell::event(&part.event)).unwrap_or_default(),
            Cell::text(title.trim()).indented(2 * depth),
        ])?;
    }
    table.flush()?;
    if let more @ 1.. = totals.len() - lines.len() {
        writeln!(out, "\n--nested also lists {} with less time.", human::counted(more as u64, "statement"))?;
    }
    Ok(gap(found).map_or(Ok(()), |gap| writeln!(out, "\n{gap}"))?)
}

/// A row for each event of each statement's own time.
pub fn print(found: &Explained, texts: &Texts, layout: &Layout) -> Result<()> {
    let statement = [
        Field::new("depth", Type::Int4),
        Field::new("nested_queryid", Type::Int8),
        Field::new("nested_query", Type::Text),
        Field::new("runs", Type::Int8),
    ];
    let figures = [field::CALLS, field::millis("total_ms"), field::millis("max_ms"), field::share("share")];
    let fields = execution_columns().chain(statement).chain(field::EVENT).chain(figures);
    let mut printer = layout.printer(fields.chain([Field::new("detail", Type::Text)]).collect(), &BRIEF)?;
    for (depth, inner, parts) in found.by_statement() {
        for Part { event, calls, total, max, detail } in parts {
            let statement: [Value; 4] = [
                (depth as u32).into(),
                inner.and_then(|it| it.queryid).map(Value::QueryId).into(),
                inner.and_then(|it| it.text.clone()).into(),
                inner.map_or(1, |it| it.runs).into(),
            ];
            let share = human::ratio(total, found.execution.elapsed);
            let named = [event.class.into(), event.name.into()];
            let figures = [calls.into(), total.into(), max.into(), share.into(), detail.into()];
            printer.push(execution_values(found, texts).chain(statement).chain(named).chain(figures))?;
        }
    }
    printer.flush()?;
    gap(found).inspect(|gap| note(gap));
    Ok(())
}
