//! `waitscope slow`.

use anyhow::Result;
use waitscope::model::{Execution, Topic};
use waitscope::rows::{Declared, Field, Row, Type, Value};

use crate::analysis::executions::{self, Explained};
use crate::analysis::queries::Texts;
use crate::args::{Slow, WrongUsage};
use crate::output::console::{self, note};
use crate::output::table::{Cell, Table};
use crate::output::{Format, field, human};
use crate::source::warnings::warn;
use crate::source::{self, Source};

pub fn run(source: &Source, options: &Slow) -> Result<()> {
    let (session, filter) = options.filters.split_session()?;
    filter.only_by(&executions::DIMENSIONS, "executions").map_err(|error| WrongUsage(error.to_string()))?;
    let snapshot = super::look(source, &options.layout)?.snapshot;
    let (sessions, span) = (session.among(&snapshot)?, options.window.span(snapshot.info.at)?);
    warn(source, &snapshot.info, &[Topic::Traces], span)?;
    let wanted = |execution: &Execution| {
        execution.elapsed >= options.over && span.overlaps(executions::span_of(execution))
    };
    let (slowest, found) = executions::slowest(source, sessions, &filter, options.limit, wanted)?;
    let texts = Texts::of(source)?;
    if options.layout.is_brief() {
        draw(&slowest, &texts)?;
    } else {
        let fields = execution_columns().chain(field::EVENT).chain([field::share("share")]);
        let mut printer = options.layout.printer(fields.collect(), &[])?;
        for one in &slowest {
            let (most, elapsed) = (&one.parts[0], one.execution.elapsed);
            let cause = [
                most.event.class.clone().into(),
                most.event.name.clone().into(),
                human::ratio(most.total, elapsed).into(),
            ];
            printer.push(execution_values(one, &texts).chain(cause))?;
        }
        printer.flush()?;
    }
    if found > slowest.len() as u64 {
        note(format_args!(
            "these are the slowest {} of {}; raise --limit for more",
            slowest.len(),
            human::count(found)
        ));
    } else if source::why_empty(&snapshot).is_none() && !sessions.iter().any(|session| session.has_ring) {
        note("there is no ring to read; only waitscope.capture = 'trace' keeps finished executions");
    } else if found == 0 && options.layout.format == Format::Table {
        note(format_args!("no execution on record took {}; lower --over", human::duration(options.over)));
    }
    Ok(())
}

/// The columns of `waitscope_executions`, with the session before them and the query's text after.
pub fn execution_columns() -> impl Iterator<Item = Field> {
    let session = [Field::new("session_id", Type::Int8), Field::new("pid", Type::Int4)];
    session.into_iter().chain(Execution::FIELDS.iter().copied()).chain([field::QUERY])
}

pub fn execution_values(one: &Explained, texts: &Texts) -> impl Iterator<Item = Value> {
    let query = one.text(texts).cloned();
    [one.session.id.into(), one.session.pid.into()]
        .into_iter()
        .chain(one.execution.values())
        .chain([query.into()])
}

fn draw(slowest: &[Explained], texts: &Texts) -> Result<()> {
    let headings = ["started_at", "pid", "session", "execution", "elapsed", "outcome", "mostly", "", "query"];
    let mut table = Table::new(console::stdout(), headings);
    for one @ Explained { session, execution, parts, .. } in slowest {
        table.push([
            Cell::text(human::moment(execution.started_at)),
            Cell::number(session.pid),
            Cell::number(session.id),
            Cell::number(execution.id),
            Cell::number(human::duration(execution.elapsed)),
            Cell::text(execution.outcome.name()),
            Cell::event(&parts[0].event),
            Cell::number(human::share(parts[0].total, execution.elapsed)),
            Cell::text(one.title(texts)),
        ])?;
    }
    Ok(table.flush()?)
}
