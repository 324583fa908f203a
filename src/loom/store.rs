//! Stands in for the mapping, which loom's atomics cannot overlay: all rows are on the heap from the start.

use std::any::Any;
use std::fs::File;
use std::path::Path;

use crate::format::header::{Creation, Header};
use crate::format::journal::LINE_WORDS;
use crate::format::published::Published;
use crate::format::ring::Place;
use crate::format::slot::{Body, Slot};
use crate::format::stamped::Stamped;
use crate::format::tables::*;
use crate::sync::Word;
use crate::{Error, Result};

const NO_FILES: Error = Error::InvalidArgument("a model has no files");

/// How many rows a model's tables have.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub slots: usize,
    /// The places in its one ring.
    pub places: usize,
    pub queries: usize,
    pub journal_lines: usize,
}

pub struct Store {
    header: Box<Header>,
    tables: [Vec<Box<dyn Any + Send + Sync>>; Table::ALL.len()],
    tails: [Vec<Box<dyn Any + Send + Sync>>; Table::ALL.len()],
    ring: Vec<Place>,
    journal: Vec<Word>,
}

impl Store {
    pub fn new(room: Room) -> Self {
        let ring = (0..room.places).map(|_| Place::default()).collect();
        let journal = (0..room.journal_lines * LINE_WORDS).map(|_| Word::default()).collect();
        let (header, tables, tails) = Default::default();
        let mut store = Self { header, tables, tails, ring, journal };
        store.add::<Slot>(room.slots);
        store.add::<Body>(room.slots);
        store.add::<RingOwner>(room.places.min(1));
        store.add::<Place>(room.places.min(1));
        store.add::<NameKey>(1);
        store.add::<NameText>(1);
        store.add::<TotalKey>(6);
        store.add::<TotalRow>(6);
        store.add::<QueryHead>(2 + room.queries);
        store.add::<SharedQueryTotals>(2 + room.queries);
        store.add::<QueryText>(2 + room.queries);
        store.add::<QueryBucket>(4);
        store.add::<Published<FoldedQueries>>(1);
        store.add::<Stamped<Anchor>>(1);
        store.add_tails::<OwnTotals>();
        store.add_tails::<SharedLatency>();
        store.add_tails::<FoldedLatencies>();
        store
    }

    fn add_tails<T: Tail + Default + Send + 'static>(&mut self) {
        let rows = self.capacity(T::TABLE);
        self.tails[T::TABLE as usize].resize_with(rows, || Box::new(T::default()));
    }

    fn add<T: Row + Default + Send + 'static>(&mut self, rows: usize) {
        self.tables[T::TABLE as usize].resize_with(rows, || Box::new(T::default()));
    }

    pub fn create<Plan>(_: File, _: &Path, _: &Creation, _: &[Plan]) -> Result<Self> {
        Err(NO_FILES)
    }

    pub fn open(_: File, _: &Path) -> Result<Self> {
        Err(NO_FILES)
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn row<T: Row>(&self, index: usize) -> Option<&T> {
        // SAFETY: each table has one type of row, and `add` filled it with that.
        self.tables[T::TABLE as usize].get(index).map(|row| unsafe { &*(&raw const **row).cast() })
    }

    pub fn tail<T: Tail>(&self, index: usize) -> Option<&T> {
        // SAFETY: as for a row.
        self.tails[T::TABLE as usize].get(index).map(|tail| unsafe { &*(&raw const **tail).cast() })
    }

    pub fn journal(&self) -> Option<&[Word]> {
        Some(&self.journal)
    }

    pub fn has_row(&self, table: Table, index: usize) -> bool {
        index < self.capacity(table)
    }

    pub fn ring(&self, index: usize) -> Option<&[Place]> {
        (index < self.capacity(Table::Rings)).then_some(&self.ring)
    }

    pub fn capacity(&self, table: Table) -> usize {
        self.tables[table as usize].len()
    }

    pub fn plausible_rows(&self, table: Table) -> usize {
        self.capacity(table)
    }

    pub fn stride(&self, table: Table) -> u64 {
        table.stride()
    }

    pub fn bytes(&self) -> u64 {
        0
    }

    pub fn commit(&self, table: Table, index: usize) -> Result<()> {
        if index < self.capacity(table) { Ok(()) } else { Err(Error::Full) }
    }

    pub fn lend(&self, _ring: usize, _nth: usize, _slot: usize) -> Option<()> {
        None
    }

    pub fn finish_commit(&self) {}
}
