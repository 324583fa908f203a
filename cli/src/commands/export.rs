//! `waitscope export`. Traces and cells are streamed, so memory does not grow with them.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, bail};
use waitscope::Nanos;
use waitscope::history::CellRow;
use waitscope::model::{EventName, Session, Topic};
use waitscope::rows::{Declared, Row};

use super::export_perfetto::timeline;
use crate::analysis::executions;
use crate::analysis::queries::{self, Texts};
use crate::args::{Export, ExportFormat, WrongUsage};
use crate::output::console::Progress;
use crate::output::{file, human, parquet, text};
use crate::source::warnings::{since_reset, warn};
use crate::source::{self, Source};
use crate::when::Span;

pub fn run(source: &Source, options: &Export) -> Result<()> {
    if options.format == ExportFormat::Parquet {
        return cells(source, options);
    }
    let (session, filter) = options.filters.split_session()?;
    if options.window.is_given() || options.step.is_some() || !filter.is_empty() {
        bail!(WrongUsage(
            "only --format parquet takes a window, a step, or any filter but --pid and --session".into()
        ));
    }
    source.require_segment()?;
    let snapshot = source.snapshot()?;
    let chosen = session.find(&snapshot)?;
    match (options.format, chosen) {
        (ExportFormat::Folded, None) => {
            warn(source, &snapshot.info, &[Topic::Queries], since_reset(&snapshot.info))?
        }
        _ => warn(source, &snapshot.info, &[Topic::Traces], Span::ALWAYS)?,
    }
    if let Some(session) = chosen.filter(|session| !session.has_ring) {
        return Err(source::no_ring(session));
    }
    let sessions = session.among(&snapshot)?;
    if matches!(options.format, ExportFormat::Perfetto) && !sessions.iter().any(|session| session.has_ring) {
        bail!("no session has a trace to export. Only sessions with waitscope.capture = 'trace' keep one");
    }
    source::note_if_empty(&snapshot);
    let progress = if file::is_terminal(&options.output) { Progress::hidden() } else { Progress::new() };
    file::write(&options.output, file::PRIVATE, |out| match options.format {
        ExportFormat::Perfetto => timeline(source, &snapshot, sessions, progress, out),
        _ => folded(source, chosen, out),
    })
}

fn cells(source: &Source, options: &Export) -> Result<()> {
    if file::is_terminal(&options.output) {
        bail!(WrongUsage("Parquet is binary; name a file with -o, or redirect the output".into()));
    }
    let mut inquiry = super::inquire(source, &options.window, &options.filters, Topic::History)?;
    inquiry.question.step = options.step;
    let (mut answer, mut progress) = (inquiry.question.cells(&inquiry.store)?, Progress::new());
    let rows = answer.by_ref().enumerate().map(move |(done, cell)| {
        let cell = cell?;
        if done.is_multiple_of(4096) {
            progress.show(format_args!("exporting {}", human::moment(cell.period.window.since)));
        }
        Ok(Vec::from_iter(cell.values()))
    });
    file::write(&options.output, file::PRIVATE, |out| parquet::write(out, CellRow::FIELDS, rows))?;
    super::conclude(&inquiry.notes(answer.coverage(), None)?)
}

/// A semicolon would start a frame, and a leading `#` a comment.
fn frame(name: &str) -> String {
    text::line(name).trim_end_matches([';', ' ']).trim_start_matches('#').replace(';', ",")
}

/// The stacks of every query's totals, or of the executions in one session's ring.
fn folded(source: &Source, session: Option<&Session>, out: &mut dyn Write) -> Result<()> {
    let mut stacks = BTreeMap::<(String, EventName), Nanos>::new();
    let all = source.queries()?;
    if let Some(session) = session {
        let texts = Texts::new(&all, &source.queued_sessions()?);
        executions::each(
            source,
            session,
            |_| true,
            |one| {
                let mut frames = Vec::new();
                for (depth, inner, parts) in one.by_statement() {
                    frames.truncate(depth);
                    frames.push(frame(&inner.map_or_else(|| one.title(&texts), |inner| inner.title())));
                    for part in parts {
                        *stacks.entry((frames.join(";"), part.event)).or_default() += part.total;
                    }
                }
            },
        )?;
    } else {
        for query in &all {
            for part in queries::parts(query) {
                *stacks.entry((frame(&queries::label(query)), part.event)).or_default() += part.total;
            }
        }
    }
    for ((query, event), time) in stacks.iter().filter(|(_, time)| time.0 > 0) {
        let name = if event.class == event.name { String::new() } else { format!(";{}", frame(&event.name)) };
        writeln!(out, "{query};{}{name} {}", frame(&event.class), time.0)?;
    }
    Ok(())
}
