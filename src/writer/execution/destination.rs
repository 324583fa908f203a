//! Finds the row of the query totals that an execution is charged to, before a hook may have to end it.
//!
//! A new query's row takes the segment's lock. While the table has room, that happens once for each row, and a
//! statement sleeps for the lock if it must. Once queries are being evicted there is no end to it, and a light
//! one's row would not last. So a statement that finds the lock held goes ahead, and tries again as it completes.
//! Then only a long one sleeps; a short one goes to the "other" row.

use super::{Tracker, Writer};
use crate::format::slot::QueryKey;
use crate::format::tables::StatementText;
use crate::model::Counter;
use crate::segment::queries::QueryRow;
use crate::units::Nanos;

/// How many queries' rows a writer remembers, to spare itself the segment's index.
pub(super) const GUESSES: usize = 32;

/// An execution this long is worth a sleep for its row.
const LONG: Nanos = Nanos::from_millis(100);

/// Where the execution's totals will go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Destination {
    #[default]
    Unidentified,
    /// Its query is known, and has no row yet.
    Unplaced,
    /// The same, and the lock was held. Its text is in `deferred_text`.
    Deferred,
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

    /// Gives the execution's query a row, now or as it completes. Takes the lock.
    #[cold]
    pub fn add_query(&mut self, text: Option<&StatementText>) {
        if self.tracker.execution != 0 && self.tracker.destination != Destination::Unidentified {
            self.take_row(text, false);
        }
    }

    fn take_row(&mut self, text: Option<&StatementText>, is_long: bool) {
        let segment = self.segment;
        let locked = segment.try_lock().map(Ok);
        let locked = locked.or_else(|| (is_long || !segment.has_evicted_queries()).then(|| self.lock()));
        let tracker = &mut self.tracker;
        match locked.map(|locked| locked?.pin_query(self.claim.slot, &tracker.query, text)) {
            Some(Ok(row)) => (tracker.row, tracker.destination) = (Some(row), Destination::Pinned),
            _ if tracker.destination == Destination::Pinned => {}
            Some(Err(_)) => tracker.destination = Destination::Spilled,
            None => (tracker.deferred_text, tracker.destination) = (text.copied(), Destination::Deferred),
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
        let (text, is_placed) = match (self.tracker.destination, self.tracker.row) {
            (Destination::Spilled, _) => return,
            (Destination::Unidentified, _) => {
                let identity = self.claim.body.identity.current();
                let database_and_role = identity.dbid << 32 | identity.userid;
                (None, self.place_query(QueryKey { database_and_role, ..query }, false))
            }
            // Everything was reset while it ran. The pin has kept the old row's text.
            (Destination::Pinned, Some(row)) => (self.segment.query_text(&row), false),
            (Destination::Deferred, _) => {
                let text = self.tracker.deferred_text;
                (text, self.look_up_row(self.segment.header().full_reset.version(), text.is_some()))
            }
            _ => (None, false),
        };
        if !is_placed {
            let elapsed = self.clock().scale.between(self.tracker.start, self.clock().now());
            self.take_row(text.as_ref(), elapsed >= LONG);
        }
    }

    #[cold]
    pub(super) fn spill(&self) -> Option<QueryRow<'static>> {
        self.segment.counter(Counter::QueriesFolded).add(1);
        self.segment.spill_row(&self.tracker.query)
    }
}
