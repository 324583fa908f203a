//! Finds the row of the query totals that an execution is charged to, before a hook may have to end it.
//!
//! A new query's row takes the segment's lock. While the table has room, that happens once for each row, and a
//! statement sleeps for the lock if it must. Once queries are being evicted there is no end to it, and a light
//! one's row would not last. So a statement that finds the lock held goes ahead, and tries again as it completes.
//! Then only a long one sleeps; a short one goes to the "other" row.

use super::Writer;
use crate::format::key::EventKey;
use crate::format::record::EndedExecution;
use crate::format::tables::StatementText;
use crate::model::{Counter, LaterCounter, Outcome};
use crate::segment::queries::QueryRow;
use crate::units::Nanos;

/// How many queries' rows a writer remembers, to spare itself the segment's index.
const GUESSES: usize = 32;

/// An execution this long is worth a sleep for its row.
const LONG: Nanos = Nanos::from_millis(100);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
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

/// Where the execution's totals will go. What every statement touches comes first.
#[repr(C)]
#[derive(Default)]
pub(super) struct Destination {
    state: State,
    is_in_doubt: bool,
    row: Option<QueryRow<'static>>,
    /// The rows of earlier queries, by their ids. Any may have gone to another query since.
    guesses: [Option<QueryRow<'static>>; GUESSES],
    deferred_text: Option<StatementText>,
}

impl Destination {
    /// For an execution that is starting.
    #[inline(always)]
    pub fn open(&mut self) {
        self.state = State::Unidentified;
    }

    /// Whether the execution's query has been placed.
    #[inline(always)]
    pub fn is_identified(&self) -> bool {
        self.state != State::Unidentified
    }

    /// Whether [`Writer::secure_destination`] would have nothing to do.
    #[inline(always)]
    pub fn is_secure(&self) -> bool {
        self.state == State::Pinned && !self.is_in_doubt
    }

    /// For when everything may have been reset.
    pub fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// Whether the query has a row, and that has no text.
    #[inline(always)]
    pub fn lacks_text(&self) -> bool {
        self.pinned().is_some_and(|row| !row.has_text())
    }

    #[inline(always)]
    fn pinned(&self) -> Option<QueryRow<'static>> {
        self.row.filter(|_| self.state == State::Pinned)
    }
}

impl Writer {
    /// Finds the destination for the tracker's query. Returns false if the host should follow with
    /// [`Writer::add_query`].
    #[inline(always)]
    pub(super) fn place_query(&mut self, has_text: bool) -> bool {
        let query = self.tracker.query;
        let full_reset = self.segment.header().full_reset.version();
        match self.tracker.destination.guesses[query.queryid as usize % GUESSES] {
            Some(row) if row.pin(self.claim.slot, &query, full_reset) => self.use_row(row, has_text),
            _ => self.look_up_row(full_reset, has_text),
        }
    }

    #[inline(always)]
    fn use_row(&mut self, row: QueryRow<'static>, has_text: bool) -> bool {
        let destination = &mut self.tracker.destination;
        (destination.row, destination.state) = (Some(row), State::Pinned);
        !has_text || row.has_text()
    }

    #[cold]
    fn look_up_row(&mut self, full_reset: u64, has_text: bool) -> bool {
        let query = self.tracker.query;
        let row = self
            .segment
            .find_query(&query, full_reset)
            .filter(|row| row.pin(self.claim.slot, &query, full_reset));
        let destination = &mut self.tracker.destination;
        destination.guesses[query.queryid as usize % GUESSES] = row;
        (destination.row, destination.state) = (None, State::Unplaced);
        row.is_some_and(|row| self.use_row(row, has_text))
    }

    /// Gives the execution's query a row, now or as it completes. Takes the lock.
    #[cold]
    pub fn add_query(&mut self, text: Option<&StatementText>) {
        if self.tracker.execution != 0 && self.tracker.destination.is_identified() {
            self.take_row(text, false);
        }
    }

    fn take_row(&mut self, text: Option<&StatementText>, is_long: bool) {
        let segment = self.segment;
        let locked = segment.try_lock().map(Ok);
        let locked = locked.or_else(|| (is_long || !segment.has_evicted_queries()).then(|| self.lock()));
        let (query, destination) = (&self.tracker.query, &mut self.tracker.destination);
        match locked.map(|locked| locked?.pin_query(self.claim.slot, query, text)) {
            Some(Ok(row)) => (destination.row, destination.state) = (Some(row), State::Pinned),
            _ if destination.state == State::Pinned => {}
            Some(Err(_)) => destination.state = State::Spilled,
            None => (destination.deferred_text, destination.state) = (text.copied(), State::Deferred),
        }
    }

    /// Makes sure that the totals have somewhere to go, while that may still take the lock.
    #[inline(always)]
    pub(super) fn secure_destination(&mut self) {
        self.tracker.destination.is_in_doubt = false;
        let full_reset = self.segment.header().full_reset.version();
        if !self.tracker.destination.pinned().is_some_and(|row| row.dates_from(full_reset)) {
            self.find_destination();
        }
    }

    #[cold]
    fn find_destination(&mut self) {
        let (text, is_placed) = match (self.tracker.destination.state, self.tracker.destination.row) {
            (State::Spilled, _) => return,
            (State::Unidentified, _) => {
                let identity = self.claim.body.identity.current();
                self.tracker.query.database_and_role = identity.dbid << 32 | identity.userid;
                (None, self.place_query(false))
            }
            // Everything was reset while it ran. The pin has kept the old row's text.
            (State::Pinned, Some(row)) => (self.segment.query_text(&row), false),
            (State::Deferred, _) => {
                let text = self.tracker.destination.deferred_text;
                (text, self.look_up_row(self.segment.header().full_reset.version(), text.is_some()))
            }
            _ => (None, false),
        };
        if !is_placed {
            let elapsed = self.clock().scale.between(self.tracker.start, self.clock().now());
            self.take_row(text.as_ref(), elapsed >= LONG);
        }
    }

    /// The text of the execution's query.
    #[cold]
    pub(super) fn query_text(&self) -> Option<StatementText> {
        let destination = &self.tracker.destination;
        let deferred = destination.deferred_text.filter(|_| destination.state == State::Deferred);
        deferred.or_else(|| self.segment.query_text(&destination.pinned()?))
    }

    /// Drains the tallies into the destination, for an execution that has ended. Safe in a hook.
    #[inline(always)]
    pub(super) fn charge(&mut self, elapsed: Nanos, outcome: Outcome) -> EndedExecution {
        let row = self.tracker.destination.pinned().or_else(|| self.spill());
        let (waits, waited) = self.tallies.drain(|gain| {
            if row.is_some_and(|row| !row.add_waits(EventKey(gain.key), gain.calls, gain.time)) {
                self.segment.later_counter(LaterCounter::OverflowQueryWaits).add(gain.calls);
            }
        });
        // Only a clock that stepped back can make the waits the longer.
        let elapsed = elapsed.max(waited);
        if let Some(row) = &row {
            let is_counted = !matches!(outcome, Outcome::Prepared | Outcome::Commit);
            row.add_execution(is_counted, elapsed - waited, elapsed);
        }
        self.claim.slot.pinned_query.release(0);
        let (queryid, start) = (self.tracker.query.queryid, self.tracker.start);
        EndedExecution { queryid, start, elapsed, waited, waits, outcome }
    }

    #[cold]
    fn spill(&self) -> Option<QueryRow<'static>> {
        self.segment.counter(Counter::QueriesFolded).add(1);
        self.segment.spill_row(&self.tracker.query)
    }
}
