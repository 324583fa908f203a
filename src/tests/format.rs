//! Files from other releases.

use std::mem::offset_of;

use super::sample::sample;
use super::*;
use crate::Error;
use crate::format::header::{FORMAT_VERSION, Header, TableEntry};
use crate::format::tables::Table;

const TOP: usize = offset_of!(Header, guarded.0.top);

/// A segment's bytes, to be changed as another release might have written them.
#[derive(Clone)]
struct Bytes(Vec<u8>);

impl Bytes {
    fn get(&self, at: usize) -> usize {
        usize::from_le_bytes(*self.0[at..].first_chunk().unwrap())
    }

    fn set(&mut self, at: usize, value: usize) {
        self.0[at..][..8].copy_from_slice(&value.to_le_bytes());
    }

    /// Where a table's stride, chunk shift, capacity, directory and length are.
    fn entry(table: usize) -> [usize; 5] {
        std::array::from_fn(|word| offset_of!(Header, tables) + table * size_of::<TableEntry>() + word * 8)
    }

    fn append(&mut self, chunk: &[u8]) -> usize {
        let offset = self.0.len();
        self.0.extend(chunk);
        self.0.resize(self.0.len().next_multiple_of(4096), 0);
        self.set(TOP, self.0.len());
        offset
    }

    /// Moves a table to new chunks, in which each row is followed by bytes that mean nothing to this release.
    fn lengthen_rows(&mut self, table: Table) {
        let entry = Self::entry(table as usize);
        let [stride, shift, capacity, directory, _] = entry.map(|at| self.get(at));
        let more = vec![0xA5; table.row_layout().align()];
        self.set(entry[0], stride + more.len());
        for word in (directory..).step_by(8).take(capacity.div_ceil(1 << shift)) {
            if self.get(word) != 0 {
                let rows = self.0[self.get(word)..][..stride << shift].chunks(stride);
                let chunk = self.append(&rows.flat_map(|row| [row, &more]).collect::<Vec<_>>().concat());
                self.set(word, chunk);
            }
        }
    }

    fn open(&self, host: &Host) -> Result<Reader> {
        let file = tempfile::NamedTempFile::new_in(&host.directory).unwrap();
        std::fs::write(&file, &self.0).unwrap();
        Reader::open(file.path())
    }

    /// All that it says, but for its size and its name.
    fn contents(&self, host: &Host) -> String {
        let reader = self.open(host).unwrap();
        let snapshot = reader.snapshot().unwrap();
        let trace = |id| reader.trace(id).unwrap().map(Result::unwrap).collect::<Vec<_>>();
        let traces: Vec<_> = snapshot.sessions.iter().map(|session| trace(session.id)).collect();
        let logs = (reader.queries().unwrap(), reader.history().unwrap(), reader.blockers().unwrap());
        format!("{:?}", (snapshot.sessions, snapshot.totals, traces, logs))
    }
}

#[test]
fn a_newer_format_is_refused_with_advice() {
    let host = Host::new(small());
    let mut bytes = Bytes(std::fs::read(&host.segment.path).unwrap());
    bytes.set(offset_of!(Header, version), FORMAT_VERSION as usize + 1);
    let Err(error @ Error::NewerFormat(..)) = bytes.open(&host) else {
        panic!("it was not refused as newer")
    };
    assert!(error.to_string().ends_with("newer than this release reads; upgrade waitscope"));
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let host = Host::new(small());
    let bytes = std::fs::read(&host.segment.path).unwrap();
    for length in [0, 15, 16, 4095, 4096, bytes.len() - 1] {
        let opened = Bytes(bytes[..length].to_vec()).open(&host);
        assert!(matches!(opened, Err(Error::NotASegment(_) | Error::Damaged(_))), "at {length} bytes");
    }
}

#[test]
fn a_file_with_another_table_longer_rows_or_a_table_less_is_still_read() {
    let (host, mut bytes) = (Host::new(small()), Bytes(sample()));
    let contents = bytes.contents(&host);

    let chunk = bytes.append(&[0xA5; 64]);
    let directory = bytes.append(&chunk.to_le_bytes());
    let entry = Bytes::entry(Table::ALL.len());
    entry.into_iter().zip([64, 0, 1, directory, 1]).for_each(|(at, value)| bytes.set(at, value));
    assert!(bytes.contents(&host) == contents);

    // A ring's stride is its length, and not the size of a record.
    for &table in Table::ALL.iter().filter(|&&table| table != Table::Rings) {
        bytes.lengthen_rows(table);
        assert!(bytes.contents(&host) == contents, "with longer rows in {table:?}");
    }

    Bytes::entry(Table::History as usize).into_iter().for_each(|at| bytes.set(at, 0));
    let reader = bytes.open(&host).unwrap();
    assert_eq!((reader.history().unwrap().len(), reader.snapshot().unwrap().sessions.len()), (0, 2));
}
