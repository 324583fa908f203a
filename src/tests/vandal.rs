//! Damages a copy of a segment as some bytes say, and reads all of it. `fuzz/` uses this file too.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::library::model::Executions;
use super::library::rows::{ClusterWaits, HistoryRow, QueryWaits, Row, SessionWaits};
use super::library::{Error, Load, Reader, Result};

/// The bytes of one edit: what to do, where, and with what.
pub const EDIT: usize = 12;
/// Where a header says which file it is in. A reader takes any other for a copy, in which nothing is alive.
const FILE_ID_AT: usize = 80;

pub struct Vandal {
    seed: Vec<u8>,
    /// The offsets of the words that are in use, or next to one that is.
    in_use: Vec<usize>,
    /// It has no name, so a crash leaves nothing behind.
    file: File,
}

fn word_at(bytes: &[u8], at: usize) -> u64 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
}

impl Vandal {
    pub fn new(mut seed: Vec<u8>) -> Self {
        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        let id = file.metadata().unwrap();
        seed[FILE_ID_AT..][..16].copy_from_slice([id.dev(), id.ino()].map(u64::to_le_bytes).as_flattened());
        file.write_all_at(&seed, 0).unwrap();
        let is_in_use =
            |&at: &usize| [at.saturating_sub(8), at, at + 8].iter().any(|&at| word_at(&seed, at) != 0);
        Self { in_use: (0..seed.len()).step_by(8).filter(is_in_use).collect(), seed, file }
    }

    /// Returns how many rows the damaged segment gave.
    pub fn read_after(&self, edits: &[u8]) -> Result<usize> {
        let file = &self.file;
        let (mut changed, mut length) = (Vec::new(), self.seed.len());
        for edit in edits.as_chunks::<EDIT>().0 {
            let (place, operand) = (word_at(edit, 0) as u32 as usize >> 8, word_at(edit, 4));
            let in_use = |place: usize| self.in_use[place % self.in_use.len()];
            let at = if edit[0] & 0xE0 == 0xE0 { place * 8 % self.seed.len() } else { in_use(place) };
            let old = word_at(&self.seed, at);
            let new = match edit[0] & 31 {
                0..6 => operand,
                6..12 => old ^ 1 << (operand % 64),
                12..17 => old.wrapping_add_signed((operand as i8).into()),
                17..22 => u64::MAX.checked_shr(operand as u32 % 65).unwrap_or(0),
                22..26 => operand % 16,
                26..31 => word_at(&self.seed, in_use(operand as usize)),
                _ => {
                    length =
                        if operand.is_multiple_of(8) { length.min(place % self.seed.len()) } else { length };
                    !old
                }
            };
            file.write_all_at(&new.to_le_bytes(), at as u64).unwrap();
            changed.push(at..at + 8);
        }
        file.set_len(length as u64).unwrap();
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let rows = Reader::open(path.as_ref()).map(|reader| read_everything(&reader));
        for range in changed.into_iter().chain(std::iter::once(length..self.seed.len())) {
            file.write_all_at(&self.seed[range.clone()], range.start as u64).unwrap();
        }
        rows.inspect_err(is_clear)
    }
}

fn is_clear(error: &Error) {
    assert!(!matches!(error, Error::Io { .. } | Error::OutOfMemory), "{error}");
    assert!(!error.to_string().is_empty());
}

fn show<R: Row>(rows: impl IntoIterator<Item = R>) -> usize {
    rows.into_iter().map(|row| row.values().for_each(|value| drop(std::hint::black_box(value)))).count()
}

fn or_nothing<T: Default>(answer: Result<T>) -> T {
    answer.inspect_err(is_clear).unwrap_or_default()
}

/// Calls every method of a reader, works out every column of every row, and counts the rows.
pub fn read_everything(reader: &Reader) -> usize {
    let snapshot = or_nothing(reader.snapshot());
    let load = Load::of(&or_nothing(reader.snapshot())).since(&Load::of(&snapshot));
    let mut rows = show([or_nothing(reader.info())])
        + show(snapshot.totals.iter().flat_map(ClusterWaits::of))
        + show(or_nothing(reader.queries()).iter().flat_map(QueryWaits::of))
        + show(or_nothing(reader.history()).iter().chain(&load).flat_map(HistoryRow::of))
        + show(or_nothing(reader.blockers()));
    for session in &snapshot.sessions {
        rows += show(SessionWaits::of(session)) + show([or_nothing(reader.session(session.id))]);
        for trace in [reader.trace(session.id), reader.follow(session.id)] {
            let mut executions = Executions::default();
            for entry in trace.inspect_err(is_clear).into_iter().flatten().map(or_nothing) {
                rows += show(executions.feed(&entry)) + show([entry]);
            }
        }
    }
    rows
}
