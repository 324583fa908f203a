//! `waitscope trace`.

use std::time::{Duration, Instant};

use anyhow::Result;
use waitscope::model::{Topic, TraceEntry, TraceKind};
use waitscope::rows::{Declared, Row};

use crate::analysis::nesting::Nesting;
use crate::analysis::relations::Relations;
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
/// How often it looks for new names.
const NAMES: Duration = Duration::from_millis(500);

pub fn run(source: &Source, options: &Trace) -> Result<()> {
    let snapshot = super::look(source, &options.layout)?.snapshot;
    let session = options.session.find(&snapshot)?;
    warn(source, &snapshot.info, &[Topic::Traces], Span { from: session.started_at, ..Span::ALWAYS })?;
    let entries = source.trace(session)?.ok_or_else(|| source::no_ring(session))?;
    let mut printer = options.layout.printer(TraceEntry::FIELDS.into(), &BRIEF)?;
    let (nesting, relations) = (Nesting::of(session), Relations::of(source)?);
    let mut people =
        options.layout.is_brief().then_some(ForPeople { nesting, relations, dbid: session.dbid });
    if options.layout.is_brief() {
        printer.time_format = "%T%.6f";
    }
    if let (true, Source::Segment(reader)) = (options.follow, source) {
        drop(entries);
        return follow(reader.follow(session.id)?, printer, people, source);
    }
    for entry in entries {
        printer.push(shown(entry?, &mut people).values())?;
    }
    Ok(printer.flush()?)
}

struct ForPeople {
    nesting: Nesting,
    relations: Relations,
    dbid: Option<u32>,
}

/// For people, a lock has names, and a nested statement's end shows how long it ran. For programs only waits have a
/// duration.
fn shown(mut entry: TraceEntry, people: &mut Option<ForPeople>) -> TraceEntry {
    if let Some(ForPeople { nesting, relations, dbid }) = people {
        let mut length = None;
        nesting.feed(&entry, |run| length = run.is_whole.then_some(run.statement.total));
        if entry.kind == TraceKind::NestedEnd {
            entry.duration = length;
        } else if entry.event.is_some() {
            entry.detail = entry.detail.map(|detail| relations.spell(&detail, *dbid));
        }
    }
    entry
}

fn follow(
    mut trace: waitscope::Trace,
    mut printer: Printer,
    mut people: Option<ForPeople>,
    source: &Source,
) -> Result<()> {
    for (column, width) in [("seq", 7), ("execution_id", 9), ("duration_ms", 8), ("queryid", 20)] {
        printer.reserve(column, width, true);
    }
    for (column, width) in [("started_at", 15), ("kind", 19), ("wait_event_type", 7), ("wait_event", 18)] {
        printer.reserve(column, width, false);
    }
    // A gap before the first record is the ring's past, which this reader never had a chance to see.
    let (mut is_first, mut named_at) = (true, Instant::now());
    loop {
        for entry in trace.by_ref() {
            let entry = shown(entry?, &mut people);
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
        if let Some(people) = people.as_mut().filter(|_| named_at.elapsed() >= NAMES) {
            (people.relations, named_at) = (Relations::of(source)?, Instant::now());
        }
    }
}
