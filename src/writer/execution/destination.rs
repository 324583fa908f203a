//! Finds the lane or the row that an execution is charged to, before a hook may have to end it.
//!
//! A new query's row takes the segment's lock. While the table has room, that happens once for each row, and a
//! statement sleeps for the lock if it must. Once queries are being evicted there is no end to it, and a light
//! one's row would not last. So a statement that finds the lock held goes ahead, and tries again as it completes.
//! Then only a long one sleeps; a short one goes to the "other" row.

use super::Writer;
use super::kept::Threshold;
use super::lanes::{Generation, OwnLanes};
use crate::format::lane::{Lane, Purpose};
use crate::format::plain::Label;
use crate::format::slot::QueryKey;
use crate::format::tables::{QueryNames, StatementText};
use crate::segment::query_row::QueryRow;
use crate::units::Nanos;

/// An execution this long is worth a sleep for its row.
const WORTH_A_SLEEP: Nanos = Nanos::from_millis(100);

#[repr(u8)]
#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Unidentified,
    /// Its query is known, and has no row yet.
    Unplaced,
    /// The same, and the lock was held. Its text is in `deferred_text`.
    Deferred,
    /// No row was to be had.
    Spilled,
    Pinned(QueryRow<'static>),
    Laned(&'static Lane),
}

/// Where the execution's totals will go. What every statement touches comes first.
#[repr(C)]
#[derive(Default)]
pub(super) struct Destination {
    state: State,
    /// With a lane: an execution that takes this long is not simply added to it.
    limit: Nanos,
    lanes: OwnLanes,
    /// A role that is not the session's, and what the host calls it.
    other_role: (u32, Label),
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
        !matches!(self.state, State::Unidentified)
    }

    /// Whether the query has a row, and that has no text.
    #[inline(always)]
    pub fn lacks_text(&self, query: &QueryKey) -> bool {
        match self.state {
            State::Laned(_) => self.lanes.lacks_text(query),
            _ => self.pinned().is_some_and(|row| !row.has_text()),
        }
    }

    #[inline(always)]
    pub fn pinned(&self) -> Option<QueryRow<'static>> {
        if let State::Pinned(row) = self.state { Some(row) } else { None }
    }

    #[inline(always)]
    pub fn lane(&self) -> Option<&'static Lane> {
        if let State::Laned(lane) = self.state { Some(lane) } else { None }
    }

    #[inline(always)]
    pub fn limit(&self) -> Nanos {
        self.limit
    }

    #[inline(always)]
    pub fn threshold(&self) -> Threshold {
        self.lanes.threshold
    }

    pub fn set_threshold(&mut self, threshold: Threshold) {
        self.limit = Nanos(0);
        self.lanes.set_threshold(threshold);
    }

    /// Counts a short execution toward a lane for its query.
    pub fn count(&mut self, query: &QueryKey) {
        self.lanes.count(query);
    }

    #[inline(always)]
    pub fn use_lane(&mut self, query: &QueryKey, has_text: bool) -> bool {
        let held = self.lanes.ready(query, has_text);
        held.map(|held| (self.state, self.limit) = (State::Laned(held.lane), held.limit())).is_some()
    }
}

impl Writer {
    /// Finds the destination for `query`, which is the tracker's. Returns false if the host should follow with
    /// [`Writer::add_query`]. Safe in a hook.
    #[inline(always)]
    pub(super) fn place_query(&mut self, query: QueryKey, has_text: bool) -> bool {
        if !self.tracker.destination.use_lane(&query, has_text) {
            return self.look_up_row(has_text);
        }
        self.note_destination(true);
        true
    }

    /// `is_secure` says that [`Writer::secure_destination`] would have nothing to do.
    #[inline(always)]
    fn note_destination(&mut self, is_secure: bool) {
        self.tracker.is_tidy = is_secure && self.tracker.depth == 0 && self.clock().is_counter;
    }

    #[cold]
    #[inline(never)]
    fn look_up_row(&mut self, has_text: bool) -> bool {
        let (segment, query, destination) =
            (self.segment, &self.tracker.query, &mut self.tracker.destination);
        // Another hot query may have had the hint, or the lane may be due for weighing.
        let lane = destination.lanes.find(query);
        lane.inspect(|&lane| destination.lanes.weigh_if_due(segment, lane));
        if lane.is_some() && destination.use_lane(query, has_text) {
            self.note_destination(true);
            return true;
        }
        let generation = lane.and_then(|_| Generation::now(segment));
        let full_reset = segment.header().full_reset.version();
        let row =
            segment.find_query(query, full_reset).filter(|row| row.pin(self.claim.slot, query, full_reset));
        if let Some((lane, generation)) = lane.zip(generation) {
            destination.lanes.renew(lane, row, generation);
        }
        destination.state = row.map_or(State::Unplaced, State::Pinned);
        let wants_lane = lane.is_none() && destination.lanes.has_earned(query);
        self.note_destination(row.is_some() && !wants_lane);
        row.is_some_and(|row| !has_text || row.has_text())
    }

    /// Says what a role is called, for the rows of its queries.
    pub fn name_role(&mut self, userid: u32, name: Label) {
        self.tracker.destination.other_role = (userid, name);
    }

    fn query_names(&self) -> QueryNames {
        let (identity, ids) = (self.claim.body.identity.current(), self.tracker.query.database_and_role);
        let roles = [(identity.userid as u32, identity.usename), self.tracker.destination.other_role];
        QueryNames {
            datname: if ids >> 32 == identity.dbid { identity.datname } else { Label::default() },
            usename: roles.iter().find(|role| role.0 == ids as u32).map(|role| role.1).unwrap_or_default(),
        }
    }

    /// Gives the execution's query a row, now or as it completes. Takes the lock.
    #[cold]
    pub fn add_query(&mut self, text: Option<&StatementText>) {
        if self.tracker.execution != 0 && self.tracker.destination.is_identified() {
            self.take_row(text, false);
        }
    }

    fn take_row(&mut self, text: Option<&StatementText>, is_long: bool) {
        let (segment, names) = (self.segment, self.query_names());
        let locked = segment.try_lock().map(Ok);
        let locked = locked.or_else(|| (is_long || !segment.has_evicted_queries()).then(|| self.lock()));
        let (query, destination) = (&self.tracker.query, &mut self.tracker.destination);
        match locked.map(|locked| locked?.pin_query(self.claim.slot, query, &names, text)) {
            Some(Ok(row)) => destination.state = State::Pinned(row),
            _ if matches!(destination.state, State::Pinned(_) | State::Laned(_)) => {}
            Some(Err(_)) => destination.state = State::Spilled,
            None => (destination.deferred_text, destination.state) = (text.copied(), State::Deferred),
        }
    }

    /// Makes sure that the totals have somewhere to go, while that may still take the lock.
    pub(super) fn secure_destination(&mut self) {
        let (segment, destination) = (self.segment, &mut self.tracker.destination);
        let full_reset = segment.header().full_reset.version();
        let is_sound = match destination.lane() {
            Some(lane) => lane.purpose.full_reset.get() == full_reset,
            None => destination.pinned().is_some_and(|row| row.dates_from(full_reset)),
        };
        if !is_sound {
            self.find_destination();
        }
        if self.tracker.destination.lanes.has_earned(&self.tracker.query) {
            self.take_lane();
        }
    }

    /// Gives the query a lane for its later executions.
    #[cold]
    fn take_lane(&mut self) {
        let (segment, query, destination) = (self.segment, self.tracker.query, &mut self.tracker.destination);
        if let Some((row, generation)) = destination.pinned().zip(Generation::now(segment))
            && let full_reset = segment.header().full_reset.version()
            && row.dates_from(full_reset)
            && destination.lanes.find(&query).is_none()
        {
            let purpose = Purpose { query, row: row.index as u64, serial: row.serial(), full_reset };
            destination.lanes.take(segment, &self.claim, &purpose, generation, row.has_text());
        }
    }

    #[cold]
    fn find_destination(&mut self) {
        let (text, is_placed) = match self.tracker.destination.state {
            State::Spilled => return,
            State::Unidentified => {
                let identity = self.claim.body.identity.current();
                let database_and_role = identity.dbid << 32 | identity.userid;
                (None, self.name(QueryKey { database_and_role, ..self.tracker.query }, false))
            }
            // Everything was reset while it ran.
            State::Pinned(_) | State::Laned(_) => (self.query_text(), false),
            State::Deferred => {
                let text = self.tracker.destination.deferred_text;
                (text, self.look_up_row(text.is_some()))
            }
            _ => (None, false),
        };
        if !is_placed {
            let elapsed = self.clock().scale.between(self.tracker.start, self.clock().now());
            self.take_row(text.as_ref(), elapsed >= WORTH_A_SLEEP);
        }
    }

    /// The text of the execution's query.
    #[cold]
    pub(super) fn query_text(&self) -> Option<StatementText> {
        let destination = &self.tracker.destination;
        let deferred = destination.deferred_text.filter(|_| matches!(destination.state, State::Deferred));
        let of_lane = || {
            let purpose = &destination.lane()?.purpose;
            self.segment.text_in_row(purpose.row.get() as usize, purpose.serial.get())
        };
        deferred.or_else(of_lane).or_else(|| self.segment.query_text(&destination.pinned()?))
    }
}
