//! `waitscope warnings`.

use std::io::Write;

use anyhow::Result;

use crate::output::console::{self, Ink, note};
use crate::output::{Format, Layout, text};
use crate::source::{Source, warnings};

pub fn run(source: &Source, layout: &Layout) -> Result<()> {
    let all = source.warnings()?;
    if all.is_empty() && layout.format == Format::Table {
        note("there are no warnings");
    }
    if !layout.is_brief() {
        return Ok(layout.print(&[], all)?);
    }
    // A table would cut the message short of what to do.
    let mut out = console::stdout();
    for warning in &all {
        writeln!(out, "{}  {}", Ink::WARNING.paint(&warning.kind), warnings::occurrence(warning))?;
        writeln!(out, "  {}", text::line(&warning.message))?;
    }
    Ok(out.flush()?)
}
