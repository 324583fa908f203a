//! `waitscope save`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use waitscope::model::{BlockerEntry, Snapshot};
use waitscope::{Nanos, Overview};

use crate::analysis::history;
use crate::answers::{self, Inquiry};
use crate::args::{Save, WrongUsage};
use crate::output::console::{Progress, note};
use crate::output::{file, human};
use crate::saved::{Excerpt, MAX_TABLE_BYTES, Tables, Writer};
use crate::source::warnings::tell;
use crate::source::{self, Source};

pub fn run(source: &Source, options: &Save) -> Result<()> {
    if file::is_terminal(&options.output) {
        bail!(WrongUsage("a saved file is binary; name a file, or redirect the output".into()));
    }
    // The tables are read back to back, before the slow work, so that they are of one moment.
    let Overview { snapshot, idle_in_transaction, .. } = source.overview()?.completed()?;
    let span = options.window.span(source.now(&snapshot.info))?;
    let mut tables = Tables {
        snapshot,
        idle_in_transaction,
        queued: source.queued_sessions()?,
        relations: source.relation_names()?,
        queries: source.query_totals()?,
        history: history::within(source.history()?, span),
        info: source.full_info()?,
        ..Tables::default()
    };
    let mut inquiry = Inquiry::new(source, tables.snapshot.info.clone(), span, options.filters.filter()?)?;
    if inquiry.is_narrowed() && !options.window.is_given() {
        inquiry.span = inquiry.bounds();
    }
    tables.blockers = answers::blockers::within(&inquiry)?.rows;
    tell(&tables.info.warnings);
    if options.filters.is_given() {
        note("sessions, totals and traces cannot be filtered, so they are left out");
        let snapshot = Snapshot { info: tables.snapshot.info, ..Snapshot::default() };
        tables = Tables { snapshot, info: tables.info, blockers: tables.blockers, ..Tables::default() };
    } else if source.has_segment() {
        source::note_if_empty(&tables.snapshot);
    }
    (tables.excerpt, tables.cells) = match source {
        Source::Saved(saved)
            if saved.is_file() && !options.window.is_given() && !options.filters.is_given() =>
        {
            (saved.excerpt.clone(), saved.cells()?)
        }
        _ => cells(&inquiry, options).map(|(excerpt, cells)| (Some(excerpt), cells))?,
    };
    file::write(&options.output, file::PRIVATE, |out| copy(source, tables, out))
}

/// The window of history, and what it is.
fn cells(inquiry: &Inquiry, options: &Save) -> Result<(Excerpt, Vec<u8>)> {
    let (window, reach) = (inquiry.question.window, inquiry.reach());
    let mut bytes = Bounded(Vec::new());
    // The table of blockers is the window's, or else the segment's, which lacks those from before a restart.
    let is_missing =
        |entry: &BlockerEntry| !inquiry.is_narrowed() && entry.edge.started_at < inquiry.info.created_at;
    let damaged_blocks = inquiry.question.save(&inquiry.store, &is_missing, &mut bytes)?;
    let mut unseen = Nanos(0);
    if options.filters.is_given() {
        unseen = inquiry.question.load(&inquiry.store)?.read_all()?.1.unseen;
    }
    if reach.length() == Nanos(0) && options.window.is_given() {
        note(inquiry.why_none()?);
    } else if options.window.is_given() || inquiry.extent.is_some_and(|extent| extent.since < window.since) {
        note(format_args!("the file has the history of {}", human::window(reach)));
    }
    let earlier = inquiry.source.excerpt().cloned().unwrap_or_default();
    let excerpt = Excerpt {
        window,
        is_chosen: options.window.is_given() || earlier.is_chosen,
        filters: [earlier.filters, options.filters.typed()].concat(),
        is_only_history: options.filters.is_given() || !inquiry.source.has_segment(),
        damaged_blocks: damaged_blocks.saturating_add(earlier.damaged_blocks),
        unseen: unseen + earlier.unseen,
    };
    answers::what_it_lacks(&excerpt).iter().for_each(note);
    Ok((excerpt, bytes.0))
}

/// Takes no more than a reader of the file would.
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_TABLE_BYTES {
            let limit = MAX_TABLE_BYTES >> 20;
            return Err(io::Error::other(format!("it has over {limit} MiB of history; save a shorter one")));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn copy(source: &Source, mut tables: Tables, out: &mut dyn Write) -> Result<()> {
    let (mut writer, mut progress) = (Writer::new(out)?, Progress::new());
    let sessions = tables.snapshot.sessions.len();
    for (done, session) in tables.snapshot.sessions.iter_mut().enumerate() {
        progress.show(format_args!("saving session {} of {sessions}", done + 1));
        match source.trace(session)? {
            Some(entries) => writer.trace(session.id, entries)?,
            None => session.has_ring = false,
        }
    }
    writer.finish(&tables)
}
