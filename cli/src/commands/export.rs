//! `waitscope export`. Traces and cells are streamed, so memory does not grow with them.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, bail};
use waitscope::history::CellRow;
use waitscope::model::{EventName, Executions, Session, Snapshot, Topic, TraceEntry, TraceKind};
use waitscope::rows::{Declared, Row};
use waitscope::{Nanos, Timestamp};

use crate::analysis::executions;
use crate::analysis::nesting::{Nesting, Run};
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

/// The Trace Event format. The cluster is one process and each session a thread, numbered by its id, since
/// pids are reused.
fn timeline(
    source: &Source,
    snapshot: &Snapshot,
    sessions: &[Session],
    mut progress: Progress,
    out: &mut dyn Write,
) -> Result<()> {
    let texts = Texts::of(source)?;
    // Microseconds since 1970 would not keep their nanoseconds in a double.
    let origin = snapshot.sessions.iter().map(|session| session.started_at).min().unwrap_or_default();
    let cluster = text::json(&format!("PostgreSQL, from {}", human::local(origin, "%F %T%.6f %Z")));
    writeln!(
        out,
        r#"{{"displayTimeUnit":"ns","otherData":{{"origin":"{:.9}"}},"traceEvents":["#,
        human::instant(origin)
    )?;
    write!(out, r#"{{"ph":"M","pid":{PROCESS},"name":"process_name","args":{{"name":{cluster}}}}}"#)?;
    for (done, session) in sessions.iter().enumerate() {
        progress.show(format_args!("exporting session {} of {}", done + 1, sessions.len()));
        let Some(entries) = source.trace(session)? else { continue };
        let mut track =
            Track { out, session, texts: &texts, origin, executions: Executions::default(), lost: 0 };
        let name = text::json(&text::line(&format!("pid {} {}", session.pid, human::who(session))));
        track.event("M", "thread_name", format_args!(r#""args":{{"name":{name}}}"#))?;
        let mut nesting = Nesting::of(session);
        for entry in entries {
            let (entry, mut written) = (entry?, Ok(()));
            nesting.feed(&entry, |run| {
                if written.is_ok() {
                    written = track.add_nested(run);
                }
            });
            written?;
            track.add(&entry)?;
        }
    }
    Ok(writeln!(out, "\n]}}")?)
}

/// All tracks are in one process. Perfetto takes 0 for the kernel's idle task.
const PROCESS: u32 = 1;

struct Track<'a> {
    out: &'a mut dyn Write,
    session: &'a Session,
    texts: &'a Texts,
    origin: Timestamp,
    executions: Executions,
    /// Lost records, which are marked at the next entry that has a time.
    lost: u64,
}

fn micros(time: Nanos) -> String {
    format!("{}.{:03}", time.0 / 1000, time.0 % 1000)
}

impl Track<'_> {
    fn event(&mut self, phase: &str, name: &str, rest: std::fmt::Arguments) -> Result<()> {
        let (tid, name) = (self.session.id, text::json(&text::fit(&text::line(name), 200)));
        Ok(write!(
            self.out,
            ",\n{{\"ph\":\"{phase}\",\"pid\":{PROCESS},\"tid\":{tid},\"name\":{name},{rest}}}"
        )?)
    }

    fn slice(
        &mut self,
        name: &str,
        category: &str,
        start: Timestamp,
        length: Nanos,
        args: &str,
    ) -> Result<()> {
        let (category, ts, dur) = (text::json(category), micros(start.since(self.origin)), micros(length));
        self.event("X", name, format_args!(r#""cat":{category},"ts":{ts},"dur":{dur},"args":{{{args}}}"#))
    }

    fn mark(&mut self, name: &str, at: Timestamp) -> Result<()> {
        let ts = micros(at.since(self.origin));
        self.event("i", name, format_args!(r#""cat":"marker","s":"t","ts":{ts}"#))
    }

    fn add_nested(&mut self, Run { start, is_whole, statement }: &Run) -> Result<()> {
        let queryid = statement.queryid.map_or("null".into(), |id| format!("\"{id}\""));
        let args = format!(r#""nested_queryid":{queryid},"start_lost":{}"#, !is_whole);
        self.slice(&statement.title(), "nested", *start, statement.total, &args)
    }

    fn add(&mut self, entry: &TraceEntry) -> Result<()> {
        let closed = self.executions.feed(entry);
        self.lost = self.lost.saturating_add(entry.lost_records);
        let Some(at) = entry.started_at else { return Ok(()) };
        if let lost @ 1.. = std::mem::take(&mut self.lost) {
            self.mark(&format!("lost {} before this", human::counted(lost, "record")), at)?;
        }
        if let Some(execution) = closed {
            let queryid = execution.queryid.map_or("null".into(), |id| format!("\"{id}\""));
            let args = format!(
                r#""execution_id":{},"queryid":{queryid},"outcome":"{}","wait_ms":{},"lost_waits":{}"#,
                execution.id,
                execution.outcome.name(),
                execution.waited.millis(),
                execution.lost_waits
            );
            let text = entry.detail.as_ref().or_else(|| self.texts.get(self.session, &execution));
            let title = queries::title(text, execution.queryid);
            self.slice(&title, "execution", execution.started_at, execution.elapsed, &args)
        } else if let (Some(event), Some(length)) = (&entry.event, entry.duration) {
            let mut args = format!(r#""activity":"{}""#, entry.activity.unwrap_or_default().name());
            args.extend(entry.detail.as_ref().map(|detail| format!(r#","detail":{}"#, text::json(detail))));
            args.extend(entry.nested_queryid.map(|id| format!(r#","nested_queryid":"{id}""#)));
            args.extend((entry.kind == TraceKind::UnfinishedWait).then_some(r#","unfinished":true"#));
            self.slice(&human::event(event), "wait", at, length, &args)
        } else if matches!(entry.kind, TraceKind::Commit | TraceKind::Abort) {
            self.mark(entry.kind.name(), at)
        } else {
            Ok(())
        }
    }
}
