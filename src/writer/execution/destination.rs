//! Finds the row of the query totals that an execution is charged to, before a hook may have to end it.

use super::{Tracker, Writer};
use crate::format::slot::QueryKey;
use crate::format::tables::StatementText;
use crate::model::Counter;
use crate::segment::PATIENCE;
use crate::segment::queries::QueryRow;

/// How many queries' rows a writer remembers, to spare itself the segment's index.
pub(super) const GUESSES: usize = 32;

/// Where the execution's totals will go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Destination {
    #[default]
    Unidentified,
    /// Its query is known, and has no row yet.
    Unplaced,
    /// To `row`, which is pinned.
    Pinned,
    /// No row was to be had.
    Spilled,
}

impl Writer {
    #[inline(always)]
    pub(super) fn place_query(&mut self, query: QueryKey, has_text: bool) -> bool {
        self.tracker.query = query;
        self.publish_progress();
        let full_reset = self.segment.header().full_reset.version();
        match self.tracker.guesses[query.queryid as usize % GUESSES] {
            Some(row) if row.pin(self.claim.slot, &query, full_reset) => self.use_row(row, has_text),
            _ => self.look_up_row(full_reset, has_text),
        }
    }

    #[inline(always)]
    fn use_row(&mut self, row: QueryRow<'static>, has_text: bool) -> bool {
        (self.tracker.row, self.tracker.destination) = (Some(row), Destination::Pinned);
        !has_text || row.has_text()
    }

    #[cold]
    fn look_up_row(&mut self, full_reset: u64, has_text: bool) -> bool {
        let query = self.tracker.query;
        let row = self
            .segment
            .find_query(&query, full_reset)
            .filter(|row| row.pin(self.claim.slot, &query, full_reset));
        self.tracker.guesses[query.queryid as usize % GUESSES] = row;
        (self.tracker.row, self.tracker.destination) = (None, Destination::Unplaced);
        row.is_some_and(|row| self.use_row(row, has_text))
    }

    /// Gives the execution's query a row. Takes the lock.
    #[cold]
    pub fn add_query(&mut self, text: Option<&StatementText>) {
        let tracker = &mut self.tracker;
        if tracker.execution == 0 || tracker.destination == Destination::Unidentified {
            return;
        }
        let locked = self.segment.lock(PATIENCE);
        match locked.and_then(|locked| locked.pin_query(self.claim.slot, &tracker.query, text)) {
            Ok(row) => (tracker.row, tracker.destination) = (Some(row), Destination::Pinned),
            Err(_) if tracker.destination == Destination::Pinned => {}
            Err(_) => tracker.destination = Destination::Spilled,
        }
    }

    /// Makes sure that the totals have somewhere to go, while that may still take the lock.
    #[inline(always)]
    pub(super) fn secure_destination(&mut self) {
        let Tracker { destination, row, query, .. } = &self.tracker;
        let full_reset = self.segment.header().full_reset.version();
        if *destination != Destination::Pinned || !row.is_some_and(|row| row.dates_from(full_reset)) {
            self.find_destination(*query);
        }
    }

    #[cold]
    fn find_destination(&mut self, query: QueryKey) {
        match (self.tracker.destination, self.tracker.row) {
            (Destination::Spilled, _) => {}
            (Destination::Unidentified, _) => {
                let identity = self.claim.body.identity.current();
                let database_and_role = identity.dbid << 32 | identity.userid;
                if !self.place_query(QueryKey { database_and_role, ..query }, false) {
                    self.add_query(None);
                }
            }
            // Everything was reset while it ran. The pin has kept the old row's text.
            (Destination::Pinned, Some(row)) => self.add_query(self.segment.query_text(&row).as_ref()),
            _ => self.add_query(None),
        }
    }

    #[cold]
    pub(super) fn spill(&self) -> Option<QueryRow<'static>> {
        self.segment.counter(Counter::QueriesFolded).add(1);
        self.segment.spill_row(&self.tracker.query)
    }
}
