//! `waitscope trace`.

use std::time::Duration;

use anyhow::Result;
use waitscope::model::{Topic, TraceEntry, TraceKind};
use waitscope::rows::{Declared, Row};

use crate::analysis::nesting::Nesting;
use crate::args::Trace;
use crate::output::console::note;
use crate::output::{Printer, human};
use crate::source::warnings::warn;
use crate::source::{self, Source};
use crate::when::Span;

const BRIEF: [&str; 9] = [
    "seq",
    "started_at",
    "execution_id",
    "kind",
    "duration_ms",
    "wait_event_type",
    "wait_event",
    "queryid",
    "detail",
];

/// How long `--follow` sleeps when it has caught up.
const POLL: Duration = Duration::from_millis(20);

pub fn run(source: &Source, options: &Trace) -> Result<()> {
    let snapshot = super::look(source, &options.layout)?.snapshot;
    let session = options.session.find(&snapshot)?;
    warn(source, &snapshot.info, &[Topic::Traces], Span { from: session.started_at, ..Span::ALWAYS })?;
    let entries = source.trace(session)?.ok_or_else(|| source::no_ring(session))?;
    let mut printer = options.layout.printer(TraceEntry::FIELDS.into(), &BRIEF)?;
    let mut nesting = options.layout.is_brief().then(|| Nesting::of(session));
    if options.layout.is_brief() {
        printer.time_format = "%T%.6f";
    }
    if let (true, Source::Segment(reader)) = (options.follow, source) {
        drop(entries);
        return follow(reader.follow(session.id)?, printer, nesting);
    }
    for entry in entries {
        printer.push(timed(entry?, &mut nesting).values())?;
    }
    Ok(printer.flush()?)
}

/// For people, a nested statement's end shows how long it ran. For programs only waits have a duration.
fn timed(mut entry: TraceEntry, nesting: &mut Option<Nesting>) -> TraceEntry {
    if let Some(nesting) = nesting {
        let mut length = None;
        nesting.feed(&entry, |run| length = run.is_whole.then_some(run.statement.total));
        if entry.kind == TraceKind::NestedEnd {
            entry.duration = length;
        }
    }
    entry
}

fn follow(mut trace: waitscope::Trace, mut printer: Printer, mut nesting: Option<Nesting>) -> Result<()> {
    for (column, width) in [("seq", 7), ("execution_id", 9), ("duration_ms", 8), ("queryid", 20)] {
        printer.reserve(column, width, true);
    }
    for (column, width) in [("started_at", 15), ("kind", 19), ("wait_event_type", 7), ("wait_event", 18)] {
        printer.reserve(column, width, false);
    }
    // A gap before the first record is the ring's past, which this reader never had a chance to see.
    let mut is_first = true;
    loop {
        for entry in trace.by_ref() {
            let entry = timed(entry?, &mut nesting);
            printer.push(entry.values())?;
            if entry.kind == TraceKind::Lost && !is_first {
                printer.flush()?;
                let lost = human::counted(entry.lost_records, "record");
                note(format_args!(
                    "lost {lost}, overwritten before they were read; raise waitscope.ring_size"
                ));
            }
            is_first = false;
        }
        printer.flush()?;
        if trace.is_finished() {
            note("the session has ended");
            return Ok(());
        }
        is_first = false;
        std::thread::sleep(POLL);
    }
}
