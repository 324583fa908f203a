//! `waitscope save`.

use std::io::Write;

use anyhow::{Result, bail};
use waitscope::Overview;

use crate::args::{Save, WrongUsage};
use crate::output::console::Progress;
use crate::output::file;
use crate::saved::{Tables, Writer};
use crate::source::warnings::tell;
use crate::source::{self, Source};

pub fn run(source: &Source, options: &Save) -> Result<()> {
    if file::is_terminal(&options.output) {
        bail!(WrongUsage("a saved file is binary; name a file, or redirect the output".into()));
    }
    file::write(&options.output, file::PRIVATE, |out| copy(source, out))
}

fn copy(source: &Source, out: &mut dyn Write) -> Result<()> {
    // The tables are read back to back, before the slow work, so that they are of one moment.
    let Overview { snapshot, idle_in_transaction, .. } = source.overview()?.completed()?;
    let mut tables = Tables {
        snapshot,
        idle_in_transaction,
        queued: source.queued_sessions()?,
        queries: source.queries()?,
        history: source.history()?,
        blockers: source.blockers()?,
        info: source.full_info()?,
    };
    tell(&tables.info.warnings);
    let snapshot = &mut tables.snapshot;
    source::note_if_empty(snapshot);
    let (mut writer, mut progress) = (Writer::new(out)?, Progress::new());
    let sessions = snapshot.sessions.len();
    for (done, session) in snapshot.sessions.iter_mut().enumerate() {
        progress.show(format_args!("saving session {} of {sessions}", done + 1));
        match source.trace(session)? {
            Some(entries) => writer.trace(session.id, entries)?,
            None => session.has_ring = false,
        }
    }
    writer.finish(&tables)
}
