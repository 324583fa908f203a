//! All the shelves of a store at one moment.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::shelf::{Shelf, Source};
use crate::history::codec::block::{Block, Head, Kind};
use crate::history::codec::{Damage, Decoded, Failure};
use crate::history::{folder, log};
use crate::model::Text;
use crate::segment::Segment;
use crate::units::Timestamp;
use crate::{Error, Result};

pub const ALL_TIME: Range<Timestamp> = Timestamp(i64::MIN)..Timestamp(i64::MAX);

/// Where history is to be found.
#[derive(Clone, Default)]
pub struct Sources {
    pub segments: Vec<Arc<Segment>>,
    pub folder: Option<PathBuf>,
    pub bytes: Option<Arc<Vec<u8>>>,
    /// Why there is no folder, if there should be one.
    pub unreadable: Option<Text>,
}

/// A block: its shelf, and its place in that one's index.
pub type Entry = (usize, usize);

pub struct Catalog {
    /// By kind and run.
    pub shelves: Vec<Shelf>,
    pub unreadable: Option<Text>,
    pub segments: Vec<Arc<Segment>>,
    /// The pieces of a saved window that are no blocks.
    saved_holes: usize,
    damaged: RefCell<BTreeSet<Entry>>,
    _held: Vec<Held>,
}

/// Leave to hold a file open. The host does not know of these descriptors, so all of a process's scans share a few. A
/// scan that goes without takes the hour from its seconds, if that is packed meanwhile.
struct Held(());

pub const MOST_HELD: usize = 4;
static HELD: AtomicUsize = AtomicUsize::new(0);

impl Held {
    fn new() -> Option<Self> {
        let held = Self(());
        (HELD.fetch_add(1, Relaxed) < MOST_HELD).then_some(held)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

pub fn overlap<T: Ord + Copy>(one: &Range<T>, other: &Range<T>) -> Option<Range<T>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| both.start < both.end)
}

impl Catalog {
    pub fn of(sources: &Sources) -> Self {
        // The logs come first: what leaves them meanwhile is in the files by then.
        let of_log = |it: &Arc<Segment>| Shelf::all_of(&Source::Log(it.clone()), log::heads(it, 0));
        let logs: Vec<_> = sources.segments.iter().flat_map(of_log).collect();
        let ((mut shelves, _held), unreadable) = match sources.folder.as_deref().map(files).transpose() {
            Ok(files) => (files.unwrap_or_default(), sources.unreadable.clone()),
            Err(error) => (Default::default(), Some(format!("could not list the files: {error}").into())),
        };
        shelves.extend(logs);
        let mut saved_holes = 0;
        if let Some(source) = sources.bytes.clone().map(Source::Bytes) {
            let index = source.index(&ALL_TIME);
            saved_holes = index.as_ref().map_or(1, |index| index.holes.len());
            shelves.extend(Shelf::all_of(&source, index.unwrap_or_default().heads));
        }
        shelves.sort_by_key(|shelf| (shelf.kind, shelf.run));
        Self {
            shelves,
            unreadable,
            segments: sources.segments.clone(),
            saved_holes,
            damaged: RefCell::default(),
            _held,
        }
    }

    pub fn head(&self, (shelf, place): Entry) -> &Head {
        &self.shelves[shelf].index().heads[place].1
    }

    /// The runs that may have intervals in a window, the earliest first.
    pub fn runs(&self, window: &Range<Timestamp>) -> Vec<u64> {
        let shelves =
            self.shelves.iter().filter(|it| it.kind.is_tier() && overlap(&it.period, window).is_some());
        let mut starts: Vec<_> = shelves.map(|shelf| (shelf.period.start, shelf.run)).collect();
        starts.sort_unstable();
        let mut seen = BTreeSet::new();
        starts.into_iter().map(|(_, run)| run).filter(|&run| seen.insert(run)).collect()
    }

    /// The blocks of a tier that have any of these seconds, on shelves that touch the window, in order.
    pub fn tier(&self, kind: Kind, run: u64, numbers: &Range<u64>, window: &Range<Timestamp>) -> Vec<Entry> {
        let first = self.shelves.partition_point(|shelf| (shelf.kind, shelf.run) < (kind, run));
        let shelves = self.shelves[first..].iter().take_while(|shelf| (shelf.kind, shelf.run) == (kind, run));
        let mut entries = Vec::new();
        for (at, shelf) in (first..).zip(shelves) {
            if overlap(&shelf.numbers, numbers).is_some() && overlap(&shelf.period, window).is_some() {
                let heads = shelf.index().heads.iter().enumerate();
                let wanted = heads.filter(|(_, (_, head))| overlap(&head.span.numbers, numbers).is_some());
                entries.extend(wanted.map(|(place, _)| (at, place)));
            }
        }
        entries.sort_by_key(|&entry| self.head(entry).span.numbers.start);
        entries
    }

    /// The blocks of a kind on the shelves that touch a period, the oldest shelf first.
    pub fn notes(
        &self,
        kind: Kind,
        period: &Range<Timestamp>,
    ) -> impl DoubleEndedIterator<Item = Entry> + use<'_> {
        let is_wanted = |shelf: &Shelf| shelf.kind == kind && overlap(&shelf.period, period).is_some();
        let mut shelves: Vec<_> = self.shelves.iter().enumerate().filter(|it| is_wanted(it.1)).collect();
        shelves.sort_by_key(|(_, shelf)| shelf.period.start);
        shelves
            .into_iter()
            .flat_map(|(at, shelf)| (0..shelf.index().heads.len()).map(move |place| (at, place)))
    }

    /// What a block holds, unless it has gone or is damaged. Damage is counted.
    pub fn read<T>(&self, entry: Entry, decode: impl FnOnce(&Block) -> Decoded<T>) -> Result<Option<T>> {
        let shelf = &self.shelves[entry.0];
        let (place, head) = &shelf.index().heads[entry.1];
        let decoded =
            shelf.source.read(*place, head).and_then(|block| block.as_ref().map(decode).transpose());
        decoded.or_else(|failure| match failure {
            Failure::OutOfMemory => Err(Error::OutOfMemory),
            Damage => {
                self.damaged.borrow_mut().insert(entry);
                Ok(None)
            }
        })
    }

    /// The damaged blocks that have been come across, and that may bear on a window.
    pub fn damaged_blocks(&self, window: &Range<Timestamp>) -> u64 {
        let holes = |shelf: &Shelf| {
            shelf
                .holes()
                .iter()
                .filter(|hole| !shelf.kind.is_tier() || overlap(hole, window).is_some())
                .count()
        };
        (self.saved_holes + self.damaged.borrow().len() + self.shelves.iter().map(holes).sum::<usize>())
            as u64
    }
}

fn files(folder: &Path) -> io::Result<(Vec<Shelf>, Vec<Held>)> {
    const ATTEMPTS: usize = 5;
    let (mut names, mut shelves, mut held) = (folder::list(folder)?, Vec::new(), Vec::new());
    // A file of recent minutes is removed once they are packed, so hold it open, and see that no packing came between.
    for _ in 0..ATTEMPTS {
        shelves = names.iter().map(|name| Shelf::of_file(folder, name)).collect();
        held.clear();
        for shelf in shelves.iter_mut().filter(|shelf| shelf.kind == Kind::RecentMinute) {
            if let Some(leave) = Held::new()
                && let Ok(opened) = shelf.source.opened()
            {
                held.push(leave);
                shelf.source = opened;
            }
        }
        if std::mem::replace(&mut names, folder::list(folder)?) == names {
            break;
        }
    }
    for at in 1..shelves.len() {
        let (before, next) = (&shelves[at - 1], &shelves[at]);
        if (before.kind, before.run) == (next.kind, next.run) && before.numbers.start < next.numbers.start {
            shelves[at - 1].numbers.end = next.numbers.start;
        }
    }
    Ok((shelves, held))
}
