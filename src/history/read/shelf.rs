//! A shelf: the blocks of one kind and one run in a file, a log or a saved window. Their headers are its index.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::history::codec::block::{Block, HEADER_BYTES, Head, Kind, MAGIC};
use crate::history::codec::{Damage, Decoded, ensure_room};
use crate::history::folder::{self, FileName};
use crate::history::log;
use crate::segment::Segment;
use crate::units::{Nanos, Timestamp};

/// How much is read at a time while looking for the header after some damage.
const SEARCH_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub enum Source {
    /// Opened for each use, since there may be thousands.
    Path(PathBuf),
    /// Held open, since the writer may remove it soon.
    File(Arc<File>),
    Log(Arc<Segment>),
    Bytes(Arc<Vec<u8>>),
}

#[derive(Default)]
pub struct Index {
    /// Each with where it is.
    pub heads: Vec<(u64, Head)>,
    /// For each piece that is no block, the time between its neighbours.
    pub holes: Vec<Range<Timestamp>>,
}

pub struct Shelf {
    pub kind: Kind,
    pub run: u64,
    /// Its blocks lie within these. For texts, late names and incidents, the period is when they were written.
    pub numbers: Range<u64>,
    pub period: Range<Timestamp>,
    pub source: Source,
    index: OnceCell<Index>,
}

impl Shelf {
    pub fn of_file(folder: &Path, name: &FileName) -> Self {
        let (source, numbers) = (Source::Path(folder.join(name.spelled())), name.first_second..u64::MAX);
        Self {
            kind: name.kind,
            run: name.run,
            numbers,
            period: name.period(),
            source,
            index: OnceCell::new(),
        }
    }

    /// Sorts the blocks of a log or a saved window.
    pub fn all_of(source: &Source, heads: impl IntoIterator<Item = (u64, Head)>) -> Vec<Self> {
        let mut heads: Vec<_> = heads.into_iter().collect();
        heads.sort_by_key(|(_, head)| (head.kind, head.run));
        let shelf = |heads: &[(u64, Head)]| {
            let spans = heads.iter().map(|(_, head)| &head.span);
            Some(Self {
                kind: heads[0].1.kind?,
                run: heads[0].1.run,
                numbers: 0..u64::MAX,
                period: spans.clone().map(|it| it.first).min()?..spans.map(|it| it.last).max()? + Nanos(1),
                source: source.clone(),
                index: Index { heads: heads.to_vec(), holes: Vec::new() }.into(),
            })
        };
        heads.chunk_by(|(_, a), (_, b)| (a.kind, a.run) == (b.kind, b.run)).filter_map(shelf).collect()
    }

    pub fn index(&self) -> &Index {
        self.index.get_or_init(|| match self.source.index(&self.period) {
            Ok(mut index) => {
                index.heads.retain(|(_, head)| (head.kind, head.run) == (Some(self.kind), self.run));
                index
            }
            // It has just expired.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Index::default(),
            Err(_) => Index { heads: Vec::new(), holes: vec![self.period.clone()] },
        })
    }

    /// The holes that have been come across.
    pub fn holes(&self) -> &[Range<Timestamp>] {
        self.index.get().map_or(&[], |index| &index.holes)
    }
}

impl Source {
    /// A block, or `None` if it has been overwritten or removed in good order.
    pub fn read(&self, place: u64, head: &Head) -> Decoded<Option<Block>> {
        ensure_room(2 * head.bytes())?;
        if let Self::Log(segment) = self {
            return Ok(log::read(segment, place, head));
        }
        let mut bytes = vec![0; head.bytes()];
        match self.read_at(&mut bytes, place) {
            Ok(()) => Block::check(bytes).filter(|block| block.head == *head).map(Some).ok_or(Damage),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(_) => Err(Damage),
        }
    }

    pub fn opened(&self) -> io::Result<Self> {
        Ok(match self {
            Self::Path(path) => Self::File(folder::open(path)?.into()),
            other => other.clone(),
        })
    }

    fn length(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.metadata()?.len()),
            Self::Bytes(bytes) => Ok(bytes.len() as u64),
            Self::Path(_) | Self::Log(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self {
            Self::Path(path) => folder::open(path)?.read_exact_at(buffer, offset),
            Self::File(file) => file.read_exact_at(buffer, offset),
            Self::Bytes(bytes) => {
                io::Read::read_exact(&mut bytes.get(offset as usize..).unwrap_or_default(), buffer)
            }
            Self::Log(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Goes from each header to the next. Where there is none, it searches on for one.
    pub fn index(&self, period: &Range<Timestamp>) -> io::Result<Index> {
        let source = self.opened()?;
        let length = source.length()?;
        let (mut index, mut offset, mut before, mut is_in_hole) = (Index::default(), 0, period.start, false);
        while offset < length {
            let mut bytes = [0; HEADER_BYTES];
            let head = source.read_at(&mut bytes, offset).ok().and_then(|()| Head::parse(&bytes));
            let Some(head) = head.filter(|head| offset + head.bytes() as u64 <= length) else {
                (is_in_hole, offset) = (true, source.next_magic(offset + 1, length));
                continue;
            };
            if std::mem::take(&mut is_in_hole) {
                index.holes.push(before.min(head.span.first)..before.max(head.span.first) + Nanos(1));
            }
            let start = offset;
            (before, offset) = (head.span.last, offset + head.bytes() as u64);
            index.heads.try_reserve(1)?;
            index.heads.push((start, head));
        }
        if is_in_hole && !source.is_being_written(length) {
            index.holes.push(before..period.end);
        }
        Ok(index)
    }

    fn next_magic(&self, mut offset: u64, length: u64) -> u64 {
        // A short look first, so that a file full of false starts is not read many times over.
        let mut step = 64;
        while offset + HEADER_BYTES as u64 <= length {
            let mut bytes = vec![0; step.min((length - offset) as usize)];
            if self.read_at(&mut bytes, offset).is_ok()
                && let Some(found) = bytes.windows(MAGIC.len()).position(|it| it == MAGIC)
            {
                return offset + found as u64;
            }
            offset += (bytes.len() - MAGIC.len() + 1) as u64;
            step = (2 * step).min(SEARCH_BYTES);
        }
        length
    }

    /// Half a block at the end of a file is no damage if the rest is on its way.
    fn is_being_written(&self, length: u64) -> bool {
        let Self::File(file) = self else { return false };
        let age = file.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
        if age.is_some_and(|age| age < Duration::from_secs(1)) {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.length().is_ok_and(|now| now != length)
    }
}
