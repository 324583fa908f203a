//! The segment: a file of tables, and the operations on them that span more than one session.
//!
//! Those take the segment's one lock, at safe points only. Hooks and readers never take it. Each is written
//! so that its process may die at any store: what is in use is derived from single words, and the next
//! holder of the lock undoes whatever was not committed.

pub mod anchors;
mod config;
pub mod files;
mod lock;
mod log;
pub mod names;
pub mod queries;
mod reset;
mod slots;
#[cfg_attr(loom, allow(dead_code))]
mod store;
pub mod totals;

use std::path::{Path, PathBuf};

pub use config::Config;
pub use lock::{Locked, PATIENCE};
pub use slots::Claim;
#[cfg(not(loom))]
pub use store::Store;

use crate::clock::{Clock, monotonic};
use crate::format::header::{Creation, FORMAT_VERSION, FileId, Header};
use crate::format::plain::Plain;
use crate::format::stats::FullReset;
use crate::format::tables::Table;
#[cfg(loom)]
use crate::loom::store::Store;
use crate::model::Counter;
use crate::sync::Word;
use crate::units::{Nanos, Timestamp};
use crate::{Error, Result};

/// A mapped segment, writable or not.
pub struct Segment {
    pub store: Store,
    pub creation: Creation,
    pub clock: Clock,
    pub path: PathBuf,
    /// It is not the file that its header was written to, so no process is behind any sign of life in it.
    pub is_copy: bool,
}

impl Segment {
    /// Makes a new segment, and holds its host mutex until [`Segment::release_host`].
    pub fn create(config: &Config) -> Result<Self> {
        let plan = config.plan()?;
        let new = files::create_file(config)?;
        let clock = if config.monotonic_clock { Clock::MONOTONIC } else { Clock::best() };
        let creation = Creation {
            segment_id: new.segment_id,
            created_at: Timestamp::now(),
            created_ticks: clock.now(),
            created_monotonic: monotonic(),
            clock_is_counter: clock.is_counter.into(),
            clock_scale: clock.scale,
            max_bytes: plan.max_bytes,
            reserved_bytes: plan.reserved_bytes,
            file: new.id,
            data_directory: new.data_directory,
        };
        let made = Store::create(new.file, &new.path, &creation, &plan.tables)
            .and_then(|store| {
                Self::set_up(Self { store, creation, clock, path: new.path.clone(), is_copy: false })
            })
            .and_then(|segment| files::announce(&segment, config).map(|()| segment));
        match made {
            Ok(segment) => {
                segment.header().host.0.lock(Nanos(0));
                Ok(segment)
            }
            Err(error) => {
                let _ = std::fs::remove_file(&new.path);
                Err(error)
            }
        }
    }

    /// Commits what must never be missing, and opens the segment to readers.
    pub(crate) fn set_up(self) -> Result<Self> {
        let header = self.header();
        header.epoch.set(1);
        header.heartbeat.set(self.creation.created_ticks.0);
        for mutex in [&header.host.0, &header.monitor, &header.lock.0] {
            mutex.init();
        }
        {
            let locked = self.lock(PATIENCE)?;
            locked.commit(Table::NameKeys, 0)?;
            locked.commit(Table::NameTexts, 0)?;
            locked.set_up_anchors()?;
            locked.set_up_totals()?;
            locked.set_up_queries()?;
        }
        header.version.release(FORMAT_VERSION.into());
        Ok(self)
    }

    /// Maps a segment that is already there, read-only.
    pub fn open(file: std::fs::File, path: &Path) -> Result<Self> {
        let id = FileId::of(&file.metadata().map_err(Error::io("examine", path))?);
        let store = Store::open(file, path)?;
        let creation = Creation::load(&store.header().creation);
        let clock = Clock { is_counter: creation.clock_is_counter != 0, scale: creation.clock_scale };
        let is_copy = (id.device, id.inode) != (creation.file.device, creation.file.inode);
        Ok(Self { store, creation, clock, path: path.to_owned(), is_copy })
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

    pub fn counter(&self, counter: Counter) -> &Word {
        &self.header().counters.0[counter as usize]
    }

    pub fn epoch(&self) -> u32 {
        self.header().epoch.get() as u32
    }

    /// The latest reset of everything.
    pub fn full_reset(&self) -> Result<FullReset> {
        self.header().full_reset.read().ok_or(Error::Busy)
    }
}
