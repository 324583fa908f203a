//! `waitscope explain`.

use std::cmp::Reverse;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use waitscope::Nanos;
use waitscope::model::{BlockerEntry, Execution, Info, Session, Topic};
use waitscope::rows::{Field, Type};

use super::execution_columns::{KEPT_COLUMNS, execution_columns, execution_values, kept_values};
use super::explain_nested;
use crate::analysis::blocking;
use crate::analysis::executions::{self, Explained};
use crate::analysis::parts::Part;
use crate::analysis::queries::Texts;
use crate::analysis::relations::{self, Relations};
use crate::answers::{self, Inquiry, slow};
use crate::args::Explain;
use crate::output::console::{self, Ink};
use crate::output::table::{Cell, Table};
use crate::output::{field, human};
use crate::source::warnings::warn;
use crate::source::{self, Source};
use crate::when::Span;

/// With no window, history is searched so many hours back, and then further. Minutes, which keep more executions than
/// hours, answer for under two days.
const REACH: [u64; 3] = [1, 47, 24 * 3660];

pub fn run(source: &Source, options: &Explain) -> Result<()> {
    let snapshot = super::look(source, &options.layout)?.snapshot;
    let asked = options.window.span(source.now(&snapshot.info))?;
    let session = options.session.find(&snapshot);
    let mut found = match session.and_then(|session| find_in_ring(source, session, options.execution, asked))
    {
        Ok(one) => slow::with_kept(source, &snapshot.info, one)?,
        Err(error) => find_kept(source, options, &snapshot.info, asked, error)?,
    };
    let span = executions::span_of(&found.execution);
    warn(source, &snapshot.info, &[Topic::Traces, Topic::Blockers], span)?;
    let workers = workers_of(&found, source, &snapshot.sessions)?;
    let texts = Texts::of(source)?;
    if options.nested {
        return explain_nested::print(&found, &texts, &options.layout);
    }
    if options.layout.is_brief() {
        let (relations, dbid) = (Relations::of(source)?, found.session.dbid);
        found
            .parts
            .iter_mut()
            .for_each(|it| it.detail = it.detail.as_ref().map(|it| relations.spell(it, dbid)));
        let blockers = answers::blockers::around(source, span)?;
        draw(&found, &workers, &blockers.rows, &texts)?;
        return super::conclude(&blockers.notes);
    }
    let fields = execution_columns().chain([Field::new("worker", Type::Bool)]).chain(field::EVENT).chain([
        field::CALLS,
        field::millis("total_ms"),
        field::millis("max_ms"),
        field::share("share"),
        Field::new("detail", Type::Text),
    ]);
    let fields = fields.chain(KEPT_COLUMNS);
    let mut printer = options.layout.printer(fields.collect(), &[])?;
    for (worker, parts) in [(false, &found.parts), (true, &workers)] {
        let whole = time_of(parts);
        for Part { event, calls, total, max, detail } in parts.iter().cloned() {
            let kept = kept_values(&found, &event);
            let named = [worker.into(), event.class.into(), event.name.into()];
            let figures =
                [calls.into(), total.into(), max.into(), human::ratio(total, whole).into(), detail.into()];
            printer.push(execution_values(&found, &texts).chain(named).chain(figures).chain(kept))?;
        }
    }
    Ok(printer.flush()?)
}

fn time_of(parts: &[Part]) -> Nanos {
    parts.iter().map(|part| part.total).sum()
}

/// Looks in history for an execution that no ring has. `error` says why none has.
fn find_kept<'a>(
    source: &Source,
    options: &Explain,
    info: &Info,
    asked: Span,
    error: anyhow::Error,
) -> Result<Explained<'a>> {
    // History lacks the second that is under way.
    let mut info = info.clone();
    if source.is_live(&info) && asked.to >= info.at {
        std::thread::sleep(Duration::from_nanos(1_100_000_000 - info.at.0.rem_euclid(1_000_000_000) as u64));
        info = source.info()?;
    }
    let further = REACH.map(|hours| Span { from: info.at - Nanos::from_millis(hours * 3_600_000), ..asked });
    let mut notes = Vec::new();
    for &span in if options.window.is_given() { std::slice::from_ref(&asked) } else { &further } {
        let inquiry = Inquiry::new(source, info.clone(), span, options.session.filter()?)?;
        match slow::last_kept(&inquiry, |it| options.execution.is_none_or(|id| id == it.execution_id))? {
            (Some(kept), _) => return Ok(Explained::of_kept(kept)),
            (None, losses) => notes = losses,
        }
    }
    super::conclude(&notes)?;
    bail!("{error}. History has kept no such execution either: see waitscope.keep_slow")
}

fn find_in_ring<'a>(
    source: &Source,
    session: &'a Session,
    id: Option<u64>,
    asked: Span,
) -> Result<Explained<'a>> {
    let (mut found, mut held, mut is_elsewhere) = (None, None, false);
    executions::each(
        source,
        session,
        |_| true,
        |one| {
            held = Some((held.map_or(one.execution.id, |(first, _)| first), one.execution.id));
            if id.is_none_or(|id| id == one.execution.id) {
                match asked.overlaps(executions::span_of(&one.execution)) {
                    true => found = Some(one),
                    false => is_elsewhere = true,
                }
            }
        },
    )?;
    found.ok_or_else(|| match held.zip(id) {
        _ if is_elsewhere => anyhow!("its ring has no such execution in that window"),
        _ if !session.has_ring => source::no_ring(session),
        Some(((first, last), id)) => {
            anyhow!(
                "execution {id} of session {} is not on record; its ring holds {first} to {last}",
                session.id
            )
        }
        None => anyhow!(
            "session {0} has no execution on record; `waitscope trace --session {0}` shows its waits",
            session.id
        ),
    })
}

/// The time of the parallel workers that ran within an execution, added up by event.
fn workers_of(leader: &Explained, source: &Source, sessions: &[Session]) -> Result<Vec<Part>> {
    let (mut parts, during) = (Vec::new(), executions::span_of(&leader.execution));
    let wanted = |execution: &Execution| (during.from..=during.to).contains(&execution.started_at);
    for worker in sessions.iter().filter(|session| session.leader_session_id == Some(leader.session.id)) {
        executions::each(source, worker, wanted, |one| {
            one.parts.into_iter().for_each(|part| part.add_to(&mut parts))
        })?;
    }
    parts.sort_by_key(|part| Reverse(part.total));
    Ok(parts)
}

fn draw(found: &Explained, workers: &[Part], blockers: &[BlockerEntry], texts: &Texts) -> Result<()> {
    let Explained { session, execution, parts, .. } = found;
    let mut out = console::stdout();
    let mut facts = Table::without_headings(&mut out);
    let mut fact =
        |name: &str, words: String| facts.push([Cell::text(name).ink(Ink::Bold), Cell::text(words)]);
    fact("session", format!("{}, pid {}, {}", session.id, session.pid, human::who(session)))?;
    fact("execution", execution.id.to_string())?;
    fact("query", found.title(texts))?;
    execution.queryid.map(|id| fact("queryid", id.to_string())).transpose()?;
    fact("started_at", human::local(execution.started_at, "%F %T%.3f %Z"))?;
    fact("elapsed", human::duration(execution.elapsed))?;
    fact("outcome", execution.outcome.name().into())?;
    let kernel = found.kept.as_ref().and_then(|kept| human::kernel_time(kept.on_cpu, kept.run_queue));
    kernel.map(|words| fact("kernel", words)).transpose()?;
    for entry in blockers.iter().filter(|entry| !entry.is_rest && found.is_waiter_in(entry)) {
        let last = entry.edge.blocker_query.as_ref().map(|query| format!(": {query}")).unwrap_or_default();
        fact("blocked by", format!("{}{last}", blocking::blocker(entry)))?;
    }
    facts.flush()?;
    writeln!(out)?;
    draw_parts(&mut out, "event", parts)?;
    if execution.lost_waits > 0 {
        let why = if session.has_ring {
            "the ring has overwritten"
        } else {
            "only capture = 'trace' would have kept"
        };
        writeln!(
            out,
            "\nLost is {} that {why}. The totals are exact.",
            human::counted(execution.lost_waits, "wait")
        )?;
    }
    draw_objects(&mut out, found)?;
    explain_nested::draw(&mut out, found, texts)?;
    if !workers.is_empty() {
        writeln!(out)?;
        draw_parts(&mut out, "in parallel workers", workers)?;
    }
    Ok(out.flush()?)
}

fn draw_objects(out: &mut impl Write, found: &Explained) -> Result<()> {
    let named = found.by_relation();
    if named.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let mut table = Table::new(out, ["by relation", "calls", "total", "share", ""]);
    for (wait, object) in named {
        table.push([
            Cell::event(&wait.event),
            Cell::number(human::count(wait.calls)),
            Cell::number(human::duration(wait.time)),
            Cell::number(human::share(wait.time, found.execution.elapsed)),
            Cell::text(relations::object(object)),
        ])?;
    }
    Ok(table.flush()?)
}

fn draw_parts(out: &mut impl Write, heading: &str, parts: &[Part]) -> Result<()> {
    let whole = time_of(parts);
    let mut table = Table::new(out, [heading, "calls", "total", "max", "share", "", ""]);
    for part in parts {
        table.push([
            Cell::event(&part.event),
            Cell::number(part.calls.map(human::count).unwrap_or_default()),
            Cell::number(human::duration(part.total)),
            Cell::number(part.max.map(human::duration).unwrap_or_default()),
            Cell::number(human::share(part.total, whole)),
            Cell::text(human::bar(human::ratio(part.total, whole), 16)).ink(Ink::of_class(&part.event.class)),
            Cell::text(part.detail.as_deref().unwrap_or("")),
        ])?;
    }
    Ok(table.flush()?)
}
