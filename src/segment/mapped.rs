//! A segment as one process has it mapped, and the rows of its tables.

use std::path::{Path, PathBuf};

use super::plan::Pool;
#[cfg(not(loom))]
pub(super) use super::store::Store;
use crate::clock::Clock;
use crate::format::header::{Creation, FileId, Header};
use crate::format::plain::Plain;
use crate::format::stats::FullReset;
use crate::format::tables::{Row, Table};
#[cfg(loom)]
pub(super) use crate::loom::store::Store;
use crate::sync::Word;
use crate::{Error, Result};

/// A mapped segment, writable or not.
pub struct Segment {
    pub store: Store,
    pub creation: Creation,
    pub clock: Clock,
    pub path: PathBuf,
    /// It is not the file that its header was written to, so no process is behind any sign of life in it.
    pub is_copy: bool,
    /// How sessions and rings divide their memory. Only the maker and its children know, and need to.
    pub(crate) pool: Pool,
    /// Undoes what a holder of the lock had not committed when it died. The caller holds the lock.
    pub(crate) repair: fn(&Segment),
}

impl Segment {
    /// Maps a segment that is already there, read-only.
    pub fn open(file: std::fs::File, path: &Path) -> Result<Self> {
        let id = FileId::of(&file.metadata().map_err(Error::io("examine", path))?);
        let store = Store::open(file, path)?;
        let creation = Creation::load(&store.header().creation);
        let clock =
            Clock { is_counter: creation.clock_is_counter != 0, scale: creation.clock_scale, shift: 0 };
        let is_copy = (id.device, id.inode) != (creation.file.device, creation.file.inode);
        Ok(Self {
            store,
            creation,
            clock,
            path: path.to_owned(),
            is_copy,
            pool: Pool::default(),
            repair: |_| (),
        })
    }

    /// Says that the host has gone. Only the thread that made the segment can.
    pub fn release_host(&self) {
        self.header().host.0.unlock();
    }

    #[inline]
    pub fn header(&self) -> &Header {
        self.store.header()
    }

    pub fn is_running(&self) -> bool {
        !self.is_copy && self.header().host.0.is_held()
    }

    pub fn has_monitor(&self) -> bool {
        !self.is_copy && self.header().monitor.is_held()
    }

    pub fn epoch(&self) -> u32 {
        self.header().epoch.get() as u32
    }

    /// The latest reset of everything.
    pub fn full_reset(&self) -> Result<FullReset> {
        self.header().full_reset.read().ok_or(Error::Busy)
    }

    /// The word that says how much of a table is in use.
    pub fn length(&self, table: Table) -> &Word {
        &self.header().tables.0[table as usize].length
    }

    /// How many rows of a table are in use.
    pub fn used(&self, table: Table) -> usize {
        (self.length(table).acquire() as usize).min(self.store.plausible_rows(table))
    }

    /// The rows of a table that are in use, with their numbers.
    pub fn rows<'a, T: Row + 'a>(&'a self) -> impl DoubleEndedIterator<Item = (usize, &'a T)> {
        (0..self.used(T::TABLE)).filter_map(|index| Some((index, self.store.row(index)?)))
    }
}
