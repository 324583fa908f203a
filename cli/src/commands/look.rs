//! How most commands begin.

use anyhow::Result;
use waitscope::Overview;

use crate::output::console::note;
use crate::output::{Format, Layout, human};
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
