//! `waitscope slow`.

use anyhow::Result;
use waitscope::Nanos;
use waitscope::model::Topic;

use super::execution_columns::{KEPT_COLUMNS, execution_columns, execution_values, kept_values};
use crate::analysis::executions::Explained;
use crate::analysis::queries::Texts;
use crate::answers::{Note, slow};
use crate::args::Slow;
use crate::output::console;
use crate::output::table::{Cell, Table};
use crate::output::{Format, field, human};
use crate::source::warnings::warn;
use crate::source::{self, Source};

/// What --over is by default.
const USUAL: Nanos = Nanos::from_millis(200);

pub fn run(source: &Source, options: &Slow) -> Result<()> {
    let (selector, _) = options.filters.split_session()?;
    let inquiry = super::inquire_quietly(source, &options.window, &options.filters)?;
    let snapshot = source.snapshot()?;
    warn(source, &snapshot.info, &[Topic::Traces], inquiry.span)?;
    let sessions = selector.among(&snapshot);
    let (mut answer, mut found) =
        slow::within(&inquiry, sessions.as_ref().map_or(&[], |it| it), options.over, options.limit)?;
    if answer.rows.is_empty() {
        // What history keeps below that is far slower than its query's usual.
        let (quicker, all) = slow::within(&inquiry, &[], Nanos(0), options.limit)?;
        let none = format!("no execution on record took {}", human::duration(options.over));
        if quicker.rows.is_empty() {
            sessions?;
        }
        if options.layout.is_brief() && options.over == USUAL && !quicker.rows.is_empty() {
            (answer, found) = (quicker, all);
            answer.notes.push(Note::new(format!("{none}; these are the quicker ones that history has kept")));
        } else if options.layout.format == Format::Table && source::why_empty(&snapshot).is_none() {
            answer.notes.push(Note::new(format!("{none}; lower --over, or waitscope.keep_slow")));
        }
    }
    let texts = Texts::of(source)?;
    if options.layout.is_brief() {
        draw(&answer.rows, &texts)?;
    } else {
        let fields =
            execution_columns().chain(field::EVENT).chain([field::share("share")]).chain(KEPT_COLUMNS);
        let mut printer = options.layout.printer(fields.collect(), &[])?;
        for one in &answer.rows {
            let (most, elapsed) = (&one.parts[0], one.execution.elapsed);
            let cause = [
                most.event.class.clone().into(),
                most.event.name.clone().into(),
                human::ratio(most.total, elapsed).into(),
            ];
            printer.push(execution_values(one, &texts).chain(cause).chain(kept_values(one, &most.event)))?;
        }
        printer.flush()?;
    }
    if found > answer.rows.len() as u64 {
        let (shown, all) = (answer.rows.len(), human::count(found));
        answer
            .notes
            .push(Note::new(format!("these are the slowest {shown} of {all}; raise --limit for more")));
    }
    super::conclude(&[inquiry.about_source(false), answer.notes].concat())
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
