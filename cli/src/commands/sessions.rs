//! `waitscope sessions`.

use anyhow::Result;
use waitscope::model::{Session, Topic};

use crate::analysis::queries::Texts;
use crate::args::Sessions;
use crate::output::console::{self, Ink};
use crate::output::human;
use crate::output::table::{Cell, Table};
use crate::source::Source;
use crate::source::warnings::warn;
use crate::when::Span;

pub fn run(source: &Source, options: &Sessions) -> Result<()> {
    let snapshot = super::look(source, &options.layout)?.snapshot;
    warn(source, &snapshot.info, &[Topic::Waits], Span { from: snapshot.info.at, ..Span::ALWAYS })?;
    let sessions = options.session.among(&snapshot)?;
    if !options.layout.is_brief() {
        return Ok(options.layout.print(&[], sessions.iter().cloned())?);
    }
    let texts = Texts::of(source)?;
    let headings = ["session", "pid", "state", "capture", "who", "wait", "waiting", "query"];
    let mut table = Table::new(console::stdout(), headings);
    sessions.iter().try_for_each(|session| table.push(cells(session, &texts)))?;
    Ok(table.flush()?)
}

fn cells(session: &Session, texts: &Texts) -> [Cell; 8] {
    let wait = session.wait.as_ref();
    let doing = match (&session.execution, wait) {
        (Some(execution), _) => Cell::text(texts.title(session, execution)),
        (None, Some(wait)) => Cell::text(format!("({})", wait.activity.name())).ink(Ink::Dim),
        (None, None) => Cell::default(),
    };
    [
        Cell::number(session.id),
        Cell::number(session.pid),
        Cell::text(session.state.name()).ink(Ink::of_state(session.state)),
        Cell::text(session.capture.name()),
        Cell::text(human::who(session)),
        wait.map(|wait| Cell::event(&wait.event)).unwrap_or_default(),
        Cell::number(wait.map(|wait| human::duration(wait.age)).unwrap_or_default()),
        doing,
    ]
}
