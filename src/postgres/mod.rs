//! All that the library knows of PostgreSQL: a few numbers, the names of its files, and the rules of its lexer.

pub mod files;
pub mod sql_text;

use std::io::{self, Read};
use std::path::Path;

use crate::units::WaitEvent;

/// The folder of a data directory that holds the links to its segments. Base backups skip its contents.
pub const LINK_DIRECTORY: &str = "pg_stat_tmp";

/// What tells a cluster and its standbys from all others: the first field of its control file. 0 if it has none.
pub fn system_identifier(data_directory: &Path) -> io::Result<u64> {
    let mut field = [0; 8];
    match std::fs::File::open(data_directory.join("global/pg_control")) {
        Err(error) if error.raw_os_error() == Some(libc::ENOENT) => {}
        opened => opened?.read_exact(&mut field)?,
    }
    Ok(u64::from_le_bytes(field))
}

/// The words of text that hold any identifier.
pub const IDENTIFIER_WORDS: usize = 8;

/// The class of waits for lightweight locks, whose overflow is counted apart.
pub const LWLOCK_CLASS: u8 = 1;

/// A sleep for the segment's lock: the last event of the class `Extension`, far above any that a server hands out.
pub const SEGMENT_LOCK: WaitEvent = WaitEvent(0x0700_FFFF);

/// A hash whose low ten bits differ for all of the server's own events.
#[inline(always)]
pub fn event_hash(event: WaitEvent) -> usize {
    event.0 as usize + usize::from(event.class()) * 93
}
