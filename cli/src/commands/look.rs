//! How most commands begin and end.

use std::io::Write;

use anyhow::Result;
use waitscope::Overview;
use waitscope::history::Period;
use waitscope::model::Topic;

use crate::answers::{Inquiry, Note};
use crate::args::{Filters, Window};
use crate::output::console::{self, Ink, note};
use crate::output::{Format, Layout, human};
use crate::source::warnings::warn;
use crate::source::{self, Source};

/// Takes a snapshot, and says what its reader should know first: that it is empty, or is not of the present.
pub fn look(source: &Source, layout: &Layout) -> Result<Overview> {
    let overview = source.overview()?.completed()?;
    let snapshot = &overview.snapshot;
    source::note_if_empty(snapshot);
    if layout.format == Format::Table && !snapshot.info.running {
        note(format_args!(
            "the server is not running; this is how it stood at {}",
            human::moment(snapshot.info.at)
        ));
    }
    Ok(overview)
}

/// The same for a command that reads a window, with the warnings on its topic.
pub fn inquire<'a>(
    source: &'a Source,
    window: &Window,
    filters: &Filters,
    topic: Topic,
) -> Result<Inquiry<'a>> {
    let inquiry = inquire_quietly(source, window, filters)?;
    warn(source, &inquiry.info, &[topic], inquiry.bounds())?;
    Ok(inquiry)
}

/// For a command that goes back as far as the segment does, and so chooses its warnings itself.
pub fn inquire_quietly<'a>(source: &'a Source, window: &Window, filters: &Filters) -> Result<Inquiry<'a>> {
    let snapshot = source.snapshot()?;
    let span = window.span(source.now(&snapshot.info))?;
    let inquiry = Inquiry::new(source, snapshot.info.clone(), span, filters.filter()?)?;
    if source.has_segment() {
        source::note_if_empty(&snapshot);
    }
    Ok(inquiry)
}

/// Puts the period of a window's rows above their table. With none, says whether an empty list is to be printed.
pub fn head(layout: &Layout, period: Option<Period>) -> Result<bool> {
    if let Some(period) = period.filter(|_| layout.is_brief()) {
        let mut out = console::stdout();
        writeln!(out, "{}\n", Ink::Bold.paint(&human::window(period.window)))?;
        out.flush()?;
    }
    Ok(period.is_some() || !layout.is_brief())
}

/// Notes come after the rows, where a long table does not scroll them away.
pub fn conclude(notes: &[Note]) -> Result<()> {
    notes.iter().for_each(note);
    Ok(())
}
