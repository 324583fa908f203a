//! Opening history, wherever it is kept.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::catalog::{ALL_TIME, Catalog, Sources};
use super::notes::{Incidents, lasts_into};
use super::save;
use super::scan::{Scan, Wanted};
use super::shelf::Shelf;
use crate::history::codec::block::Block;
use crate::history::folder;
use crate::history::model::{Interval, Names, SECOND};
use crate::model::BlockerEntry;
use crate::reader::blockers::read_from;
use crate::reader::warnings::is_disk_stalled;
use crate::segment::files::Generation;
use crate::units::{Nanos, Timestamp};
use crate::{Error, Reader, Result};

/// The history that is kept of one cluster. Each question to it sees what is there at that moment.
#[derive(Clone)]
pub struct Store(Sources);

/// The blocker log's entries for a window.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct BlockerLog {
    /// The oldest first.
    pub entries: Vec<BlockerEntry>,
    /// The blocks that could not be read, and that may hold more.
    pub damaged_blocks: u64,
}

impl Store {
    /// A segment's history, and that on its data directory's disk. If the disk cannot be read, answers say so.
    pub fn of(reader: &Reader) -> Result<Self> {
        let segment = &reader.0;
        let mut sources = Sources { segments: vec![segment.clone()], ..Sources::default() };
        let is_its_own = |directory: &std::path::PathBuf| !segment.is_copy && segment.serves(directory);
        if let Some(directory) = segment.data_directory().filter(is_its_own) {
            sources.add_folder(&directory);
        }
        Ok(Self(sources))
    }

    /// A data directory's history, whether or not its server runs or has left a segment.
    pub fn open_data_directory(directory: &Path) -> Result<Self> {
        std::fs::metadata(directory).map_err(Error::io("examine the data directory", directory))?;
        let readers =
            [Generation::Current, Generation::Previous].map(|it| Reader::open_data_directory(directory, it));
        let segments = readers.into_iter().flatten().map(|reader| reader.0).collect();
        let mut sources = Sources { segments, ..Sources::default() };
        sources.add_folder(directory);
        if sources.segments.is_empty() && sources.folder.is_none() {
            folder::find(directory)?;
            return Err(Error::NoHistory(directory.into(), "its server has written none".into()));
        }
        Ok(Self(sources))
    }

    /// The files in one cluster's folder, or in a history directory that has only one such folder.
    pub fn open_folder(path: &Path) -> Result<Self> {
        let none = |why: String| Err(Error::NoHistory(path.into(), why));
        let folder = if folder::list(path).map_err(Error::io("list", path))?.is_empty() {
            match &folder::clusters(path).map_err(Error::io("list", path))?[..] {
                [] => return none("it holds no file of history".into()),
                [only] => only.clone(),
                several => {
                    return none(format!("it holds that of several clusters; name one of {several:?}"));
                }
            }
        } else {
            path.into()
        };
        Ok(Self(Sources { folder: Some(folder), ..Sources::default() }))
    }

    /// What [`Question::save`](crate::history::Question::save) wrote.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Ok(Self(Sources { bytes: Some(Arc::new(bytes)), ..Sources::default() }))
    }

    /// The folder whose files it reads.
    pub fn folder(&self) -> Option<&Path> {
        self.0.folder.as_deref()
    }

    /// The shortest window of whole seconds that holds all of it.
    pub fn span(&self) -> Result<Option<Range<Timestamp>>> {
        let catalog = Catalog::of(&self.0);
        let mut shelves: Vec<_> = catalog.shelves.iter().filter(|shelf| shelf.kind.is_tier()).collect();
        let spans = |shelf: &'_ Shelf| {
            shelf.index().heads.iter().map(|(_, head)| head.span.clone()).collect::<Vec<_>>()
        };
        let (mut first, mut last) = (ALL_TIME.end, ALL_TIME.start);
        shelves.sort_by_key(|shelf| shelf.period.start);
        for shelf in &shelves {
            if shelf.period.start < first {
                first = spans(shelf).iter().fold(first, |first, span| first.min(span.first));
            }
        }
        for shelf in shelves.iter().rev() {
            if shelf.period.end > last {
                last = spans(shelf).iter().fold(last, |last, span| last.max(span.last));
            }
        }
        let whole = |at: Timestamp| at - Nanos(at.0.rem_euclid(SECOND) as u64);
        Ok((first <= last).then(|| whole(first)..whole(last) + Nanos(SECOND as u64)))
    }

    pub(crate) fn scan(&self, wanted: Wanted) -> Result<Scan> {
        crate::headroom::ensure()?;
        Ok(Scan::new(Catalog::of(&self.0), wanted))
    }

    /// The entries of the blocker log that lasted into a window.
    pub fn blockers(&self, window: Range<Timestamp>) -> Result<BlockerLog> {
        let (incidents, catalog) = self.incidents(&window)?;
        let mut entries = Vec::from_iter(incidents.into_values());
        entries.sort_by_key(|entry| entry.edge.started_at);
        Ok(BlockerLog { entries, damaged_blocks: catalog.damaged_blocks(&window) })
    }

    /// The catalog has counted the damage among them.
    fn incidents(&self, window: &Range<Timestamp>) -> Result<(Incidents, Catalog)> {
        let mut newest = Vec::new();
        for segment in &self.0.segments {
            let entries = read_from(segment, 0)?.into_iter().filter(|(_, entry)| lasts_into(entry, window));
            newest.extend(entries.map(|(position, entry)| ((segment.creation.segment_id, position), entry)));
        }
        let catalog = Catalog::of(&self.0);
        let mut incidents = catalog.incidents(window)?;
        for (key, mut entry) in newest {
            // The segment has less room for names and statements than for entries.
            if let Some(saved) = incidents.remove(&key) {
                (entry.datname, entry.relname) =
                    (saved.datname.or(entry.datname), saved.relname.or(entry.relname));
                entry.blocker_statements = entry.blocker_statements.or(saved.blocker_statements);
            }
            incidents.insert(key, entry);
        }
        Ok((incidents, catalog))
    }

    /// Writes a window out, with what `edit` leaves of each interval, and the blockers that are wanted.
    pub(crate) fn save(
        &self,
        window: Range<Timestamp>,
        edit: &mut dyn FnMut(&Names, &mut Interval),
        is_wanted: &dyn Fn(&BlockerEntry) -> bool,
        out: &mut dyn Write,
    ) -> Result<u64> {
        let mut write =
            |block: Block| out.write_all(&block.bytes).map_err(Error::io("write", "the window".as_ref()));
        let (mut incidents, catalog) = self.incidents(&window)?;
        incidents.retain(|_, entry| is_wanted(entry));
        save::incidents(incidents, &mut write)?;
        save::intervals(catalog, &window, edit, &mut write)
    }
}

impl Sources {
    fn add_folder(&mut self, data_directory: &Path) {
        // A reader would hang where the writer does.
        if self.segments.iter().any(|segment| is_disk_stalled(segment)) {
            self.unreadable = Some("the disk does not answer".into());
            return;
        }
        // Any role may see the reason, so it names no path.
        match folder::find(data_directory) {
            Ok(folder) => self.folder = folder,
            Err(Error::Io { source, .. }) => {
                self.unreadable = Some(format!("could not open its folder: {source}").into())
            }
            Err(_) => self.unreadable = Some("others than the server's user can write to its folder".into()),
        }
    }
}
