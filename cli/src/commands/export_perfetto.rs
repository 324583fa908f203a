//! The timeline that `waitscope export` writes for Perfetto.

use std::io::Write;

use anyhow::Result;
use waitscope::model::{Executions, Session, Snapshot, TraceEntry, TraceKind};
use waitscope::{Nanos, Timestamp};

use crate::analysis::nesting::{Nesting, Run};
use crate::analysis::queries::{self, Texts};
use crate::output::console::Progress;
use crate::output::{human, text};
use crate::source::Source;

/// The Trace Event format. The cluster is one process and each session a thread, numbered by its id, since
/// pids are reused.
pub fn timeline(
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
