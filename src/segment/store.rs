//! The mapping: the one place where offsets become references.
//!
//! The whole limit is mapped at once, but the file grows only by `posix_fallocate`, from its end, and so never
//! has a hole. Touching a hole or a page past the end could raise SIGBUS; therefore each offset, wherever it
//! came from, is checked against the file's real length.
//!
//! ```text
//! | header | a directory of chunk offsets for each table | chunks, in the order they were needed ... | unmapped
//! ```

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use crate::format::header::{Creation, FORMAT_VERSION, Geometry, Header, MAGIC};
use crate::format::journal::{JournalLine, LINE_WORDS};
use crate::format::plain::Plain;
use crate::format::ring::Place;
use crate::format::tables::{Row, Table, Tail};
use crate::sync::{Word, before_overwrite};
use crate::{Error, Result};

/// The largest segment that is made or read.
pub const MAX_SEGMENT_BYTES: u64 = 64 << 30;
pub const PAGE: u64 = 4096;
const WORD: u64 = size_of::<Word>() as u64;

/// The size of one table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub stride: u64,
    /// A power of two.
    pub rows_per_chunk: u64,
    pub capacity: u64,
}

impl Shape {
    pub fn chunk_bytes(&self) -> u64 {
        (self.stride * self.rows_per_chunk).next_multiple_of(PAGE)
    }

    pub fn directory_bytes(&self) -> u64 {
        self.capacity.div_ceil(self.rows_per_chunk) * WORD
    }

    /// The chunks of the table when it is full.
    pub fn bytes(&self) -> u64 {
        self.capacity.div_ceil(self.rows_per_chunk) * self.chunk_bytes()
    }
}

pub struct Store {
    map: MmapRaw,
    file: File,
    /// The file is at least this long.
    known_length: AtomicU64,
    /// Only the maker and its children write. They trust `top`, since a hook may not ask the kernel.
    is_writable: bool,
    /// A checked copy, which no other process can change.
    geometry: [Geometry; Table::ALL.len()],
}

pub fn is_tmpfs(file_system: &libc::statfs) -> bool {
    file_system.f_type == libc::TMPFS_MAGIC
}

impl Store {
    /// Lays out an empty file.
    pub fn create(file: File, path: &Path, creation: &Creation, tables: &[Shape]) -> Result<Self> {
        let mut top = size_of::<Header>() as u64;
        let geometry = std::array::from_fn(|number| {
            let (shape, directory) = (tables[number], top);
            top += shape.directory_bytes();
            let Shape { stride, rows_per_chunk, capacity } = shape;
            Geometry { stride, chunk_shift: rows_per_chunk.ilog2().into(), capacity, directory }
        });
        top = top.next_multiple_of(PAGE);
        allocate(&file, 0, top)?;
        let map = MmapOptions::new().len(creation.max_bytes as usize).map_raw(&file);
        let map = map.map_err(Error::io("map", path))?;
        // A core dump would otherwise try to read all of it, and hold up the crash restart.
        let _ = map.advise(memmap2::Advice::DontDump);
        let store = Self { map, file, known_length: top.into(), is_writable: true, geometry };
        let header = store.header();
        header.magic.set(MAGIC);
        creation.store(&header.creation);
        header.guarded.0.top.set(top);
        geometry.iter().zip(&header.tables.0).for_each(|(geometry, entry)| geometry.store(&entry.geometry));
        Ok(store)
    }

    /// Maps a file read-only, if it is a segment that this release can read.
    pub fn open(file: File, path: &Path) -> Result<Self> {
        let metadata = file.metadata().map_err(Error::io("examine", path))?;
        let mut start = [0; 16];
        if !metadata.is_file()
            || file.read_exact_at(&mut start, 0).is_err()
            || start[..8] != MAGIC.to_le_bytes()
        {
            return Err(Error::NotASegment(path.to_owned()));
        }
        match u32::from_le_bytes([start[8], start[9], start[10], start[11]]) {
            0 => return Err(Error::Damaged("it was never finished")),
            version if version > FORMAT_VERSION => return Err(Error::NewerFormat(path.to_owned(), version)),
            _ => {}
        }
        let length = whole_length(&file).ok_or(Error::Damaged("it has holes"))?;
        if !(size_of::<Header>() as u64..=MAX_SEGMENT_BYTES).contains(&length) {
            return Err(Error::Damaged("it is shorter than its header, or longer than 64 GB"));
        }
        let mut limit = [0; 8];
        let limit_at = std::mem::offset_of!(Header, creation.max_bytes) as u64;
        file.read_exact_at(&mut limit, limit_at).map_err(Error::io("read", path))?;
        let limit = u64::from_le_bytes(limit).clamp(length, MAX_SEGMENT_BYTES);
        let map = MmapOptions::new().len(limit as usize).map_raw_read_only(&file);
        let map = map.map_err(Error::io("map", path))?;
        let geometry = Default::default();
        let mut store = Self { map, file, known_length: length.into(), is_writable: false, geometry };
        for &table in Table::ALL {
            store.geometry[table as usize] = store.checked_geometry(table)?;
        }
        if !store.covers(store.header().guarded.0.top.acquire()) {
            return Err(Error::Damaged("it has been cut short"));
        }
        Ok(store)
    }

    fn checked_geometry(&self, table: Table) -> Result<Geometry> {
        let geometry = Geometry::load(&self.header().tables.0[table as usize].geometry);
        let Geometry { stride, chunk_shift, capacity, .. } = geometry;
        let row = table.row_layout();
        let is_sound = (row.size() as u64..1 << 31).contains(&stride)
            && stride.is_multiple_of(row.align() as u64)
            && chunk_shift < 31
            && capacity < 1 << 31;
        match capacity {
            0 => Ok(Geometry::default()),
            _ if is_sound => Ok(geometry),
            _ => Err(Error::Damaged("a table has an impossible shape")),
        }
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: the file is at least a header long, the mapping is page-aligned, and a header is made of
        // words and mutexes.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// Whether the bytes before `end` may be touched.
    #[inline]
    fn covers(&self, end: u64) -> bool {
        end <= self.known_length.load(Ordering::Relaxed) || self.has_grown_to(end)
    }

    #[cold]
    fn has_grown_to(&self, end: u64) -> bool {
        let top = self.header().guarded.0.top.acquire();
        let length = match self.is_writable {
            true => top,
            false if end <= top => whole_length(&self.file).unwrap_or(0),
            false => 0,
        };
        let length = length.min(self.map.len() as u64);
        self.known_length.fetch_max(length, Ordering::Relaxed);
        end <= length
    }

    /// The address of `bytes` bytes at `offset`, if they are in the file and aligned for `T`.
    #[inline]
    fn address<T>(&self, offset: u64, bytes: u64) -> Option<*const T> {
        let is_sound = offset >= PAGE
            && offset.is_multiple_of(align_of::<T>() as u64)
            && self.covers(offset.checked_add(bytes)?);
        is_sound.then(|| self.map.as_ptr().wrapping_add(offset as usize).cast())
    }

    #[inline]
    fn word_at(&self, offset: u64) -> Option<&Word> {
        // SAFETY: the address is in the file and aligned, and any bits are a word.
        self.address(offset, WORD).map(|word| unsafe { &*word })
    }

    #[inline]
    fn directory_offset(&self, table: Table, index: usize) -> Option<u64> {
        let geometry = &self.geometry[table as usize];
        let chunk = ((index as u64) < geometry.capacity).then(|| index as u64 >> geometry.chunk_shift)?;
        geometry.directory.checked_add(chunk * WORD)
    }

    #[inline]
    fn row_offset(&self, table: Table, index: usize) -> Option<u64> {
        let geometry = &self.geometry[table as usize];
        let chunk = self.word_at(self.directory_offset(table, index)?)?.acquire();
        let within = index as u64 & ((1 << geometry.chunk_shift) - 1);
        (chunk != 0).then(|| chunk.checked_add(within * geometry.stride))?
    }

    #[inline]
    fn row_address<T: Row>(&self, index: usize) -> Option<*const T> {
        self.address(self.row_offset(T::TABLE, index)?, self.stride(T::TABLE))
    }

    /// A row, if it is committed.
    #[inline]
    pub fn row<T: Row>(&self, index: usize) -> Option<&T> {
        // SAFETY: a stride is at least a row long, the address is in the file and aligned, and by `Row` any
        // bytes will do. Rows that overlap in a damaged file are only ever loaded from.
        self.row_address(index).map(|row| unsafe { &*row })
    }

    /// What follows a row, if that is committed and the file is new enough.
    #[inline]
    pub fn tail<T: Tail>(&self, index: usize) -> Option<&T> {
        let row = self.row_offset(T::TABLE, index).filter(|_| self.stride(T::TABLE) >= T::TABLE.stride())?;
        let tail =
            self.address(row.checked_add(T::TABLE.row_layout().size() as u64)?, size_of::<T>() as u64)?;
        // SAFETY: as for a row.
        Some(unsafe { &*tail })
    }

    /// The words of the journal, which is one chunk.
    #[inline]
    pub fn journal(&self) -> Option<&[Word]> {
        let lines = self.capacity(Table::Journal);
        let first =
            self.address(self.row_offset(Table::Journal, 0)?, (lines * size_of::<JournalLine>()) as u64)?;
        // SAFETY: all of it is in the file and aligned, and any bits are a word.
        Some(unsafe { std::slice::from_raw_parts(first, lines * LINE_WORDS) })
    }

    pub fn has_row(&self, table: Table, index: usize) -> bool {
        self.directory_offset(table, index)
            .and_then(|at| self.word_at(at))
            .is_some_and(|at| at.acquire() != 0)
    }

    /// A ring, if it is committed. It has at least one place.
    pub fn ring(&self, index: usize) -> Option<&[Place]> {
        let places = self.stride(Table::Rings) as usize / size_of::<Place>();
        // SAFETY: as for a row; the whole stride was checked.
        self.row_address(index).map(|first| unsafe { std::slice::from_raw_parts(first, places) })
    }

    pub fn capacity(&self, table: Table) -> usize {
        self.geometry[table as usize].capacity as usize
    }

    pub fn stride(&self, table: Table) -> u64 {
        self.geometry[table as usize].stride
    }

    /// The most rows of a table that the file can really hold. It bounds the work that a damaged file causes.
    pub fn plausible_rows(&self, table: Table) -> usize {
        self.covers(self.bytes());
        let fit = self.known_length.load(Ordering::Relaxed).checked_div(self.stride(table)).unwrap_or(0);
        self.capacity(table).min(fit as usize)
    }

    /// The memory that the segment holds.
    pub fn bytes(&self) -> u64 {
        self.header().guarded.0.top.acquire()
    }

    /// Makes sure that a row has memory behind it. The caller holds the lock.
    pub fn commit(&self, table: Table, index: usize) -> Result<()> {
        let word_offset = self.directory_offset(table, index).ok_or(Error::Full)?;
        if self.word_at(word_offset).is_none_or(|chunk| chunk.get() != 0) {
            return Ok(());
        }
        let geometry = &self.geometry[table as usize];
        let guarded = &self.header().guarded.0;
        let chunk = guarded.top.get();
        let bytes = (geometry.stride << geometry.chunk_shift).next_multiple_of(PAGE);
        if chunk.saturating_add(bytes) > self.map.len() as u64 {
            return Err(Error::Full);
        }
        allocate(&self.file, chunk, bytes)?;
        guarded.grant[1].set(chunk);
        before_overwrite();
        guarded.grant[0].set(word_offset);
        guarded.top.release(chunk + bytes);
        self.finish_commit();
        Ok(())
    }

    /// Makes a slot's body the `nth` in the chunk that starts with `ring`, and zeroes it. The caller holds the lock,
    /// and has seen to it that nobody uses that memory.
    pub fn lend(&self, ring: usize, nth: usize, slot: usize) -> Option<()> {
        let entry = |table, index| self.word_at(self.directory_offset(table, index)?);
        let stride = self.stride(Table::Bodies);
        let body = Some(entry(Table::Rings, ring)?.get()).filter(|&chunk| chunk != 0)? + nth as u64 * stride;
        for offset in (body..body + stride).step_by(WORD as usize) {
            self.word_at(offset).filter(|word| word.get() != 0).inspect(|word| word.set(0));
        }
        entry(Table::Bodies, slot).map(|entry| entry.release(body))
    }

    /// Enters the chunk last handed out in its directory, which a holder of the lock may have died before.
    pub fn finish_commit(&self) {
        let guarded = &self.header().guarded.0;
        let chunk = guarded.grant[1].get();
        if let Some(word) = self.word_at(guarded.grant[0].get()).filter(|_| guarded.top.get() > chunk) {
            word.release(chunk);
        }
        guarded.grant[0].release(0);
        before_overwrite();
    }
}

/// The file's length, unless it is in memory and has holes: reading one kills the reader when memory is full.
fn whole_length(file: &File) -> Option<u64> {
    let metadata = file.metadata().ok()?;
    let mut facts = MaybeUninit::uninit();
    // SAFETY: the call fills `facts` when it returns 0.
    let in_memory = unsafe {
        libc::fstatfs(file.as_raw_fd(), facts.as_mut_ptr()) == 0 && is_tmpfs(facts.assume_init_ref())
    };
    (!in_memory || metadata.blocks().saturating_mul(512) >= metadata.len()).then_some(metadata.len())
}

/// Puts memory behind a range of the file, a piece at a time so that signals cannot starve it.
fn allocate(file: &File, offset: u64, bytes: u64) -> Result<()> {
    const PIECE: u64 = 1 << 20;
    const INTERRUPTIONS: usize = 1000;
    for start in (offset..offset + bytes).step_by(PIECE as usize) {
        let length = PIECE.min(offset + bytes - start);
        // SAFETY: the descriptor is open, and the call touches none of this process's memory.
        let attempt = || unsafe { libc::posix_fallocate(file.as_raw_fd(), start as i64, length as i64) };
        if std::iter::repeat_with(attempt).take(INTERRUPTIONS).find(|&status| status != libc::EINTR)
            != Some(0)
        {
            // Give back the pieces so far: others need the space more. Nobody has been told of them.
            let _ = file.set_len(offset);
            return Err(Error::NoSpace);
        }
    }
    Ok(())
}
