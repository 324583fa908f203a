//! A session's tallies of its waits on relations' files, by file, event and query.
//!
//! They are a circular log whose entries go on growing. The owner adds to one with plain stores, and reports it in
//! the journal before it takes its place for another.

use super::plain::{Plain, plain_struct};
use super::slot::QueryKey;
use super::stamped::Stamped;
use crate::model::RelationKey;
use crate::sync::{Word, sized};
use crate::units::{Nanos, WaitEvent};

pub const FILE_TALLIES: usize = sized(64, 1);

const IN_STATEMENT: u64 = 1;
const IS_WORKER: u64 = 2;
const REPORTED_SHIFT: u32 = 2;

plain_struct! {
    #[derive(Default)]
    FileTally / SharedFileTally {
        calls: u64,
        time: Nanos,
        database_and_number: u64,
        tablespace_and_event: u64,
        queryid: u64,
        database_and_role: u64,
        /// Its calls when it was last reported, above two flags: a parallel worker's, and in a statement.
        flags: u64,
    }
}

impl FileTally {
    /// `query` is `None` outside statements.
    pub fn new(file: RelationKey, event: WaitEvent, query: Option<QueryKey>) -> Self {
        let QueryKey { queryid, database_and_role, worker } = query.unwrap_or_default();
        Self {
            database_and_number: u64::from(file.dbid) << 32 | u64::from(file.number),
            tablespace_and_event: u64::from(file.tablespace) << 32 | u64::from(event.0),
            queryid,
            database_and_role,
            flags: query.map_or(0, |_| IN_STATEMENT | if worker != 0 { IS_WORKER } else { 0 }),
            ..Self::default()
        }
    }

    pub fn file(&self) -> RelationKey {
        let (dbid, number) = ((self.database_and_number >> 32) as u32, self.database_and_number as u32);
        RelationKey { dbid, tablespace: (self.tablespace_and_event >> 32) as u32, number }
    }

    pub fn event(&self) -> WaitEvent {
        WaitEvent(self.tablespace_and_event as u32)
    }

    pub fn query(&self) -> Option<QueryKey> {
        let &Self { queryid, database_and_role, flags, .. } = self;
        let worker = (flags & IS_WORKER != 0).into();
        (flags & IN_STATEMENT != 0).then_some(QueryKey { queryid, database_and_role, worker })
    }

    /// What it is for, with nothing counted.
    pub fn emptied(&self) -> Self {
        Self { calls: 0, time: Nanos(0), flags: self.flags & (IN_STATEMENT | IS_WORKER), ..*self }
    }
}

#[repr(C)]
#[cfg_attr(loom, derive(Default))]
pub struct FilePlace(Stamped<FileTally>);

impl FilePlace {
    #[inline(always)]
    pub fn add(&self, duration: Nanos) {
        self.0.payload.calls.grow(1);
        self.0.payload.time.grow(duration.0);
    }

    /// For its owner, or when that has gone.
    pub fn current(&self) -> FileTally {
        FileTally::load(&self.0.payload)
    }

    /// Says whether it has grown since this was last called.
    pub fn mark_reported(&self) -> bool {
        let SharedFileTally { calls, flags, .. } = &self.0.payload;
        let marked = calls.get() << REPORTED_SHIFT | flags.get() & (IN_STATEMENT | IS_WORKER);
        let has_grown = flags.get() != marked;
        flags.set(marked);
        has_grown
    }
}

/// A session's tallies, and how many it has begun in its life. The one of turn t is in place t mod their number.
#[derive(Clone, Copy)]
pub struct FileTallies<'a> {
    pub taken: &'a Word,
    pub places: &'a [FilePlace; FILE_TALLIES],
}

impl<'a> FileTallies<'a> {
    /// The turns that it still holds.
    pub fn turns(&self) -> std::ops::Range<u64> {
        // FILES: pairs with the store in `begin`, so that what an earlier session left here is never read.
        let taken = self.taken.acquire();
        taken.saturating_sub(FILE_TALLIES as u64)..taken
    }

    pub fn place(&self, turn: u64) -> &'a FilePlace {
        &self.places[turn as usize % FILE_TALLIES]
    }

    pub fn read(&self, turn: u64) -> Option<FileTally> {
        self.place(turn).0.read(turn)
    }

    /// For the owner. Returns the turn.
    pub fn begin(&self, tally: &FileTally) -> u64 {
        let turn = self.taken.get();
        self.place(turn).0.write(turn, tally);
        // FILES: pairs with the load in `turns`.
        self.taken.release(turn + 1);
        turn
    }
}
