//! Finds the lane or the row that an execution is charged to, before a hook may have to end it.
//!
//! A new query's row takes the segment's lock. While the table has room, that happens once for each row, and a
//! statement sleeps for the lock if it must. Once queries are being evicted there is no end to it, and a light
//! one's row would not last. So a statement that finds the lock held goes ahead, and tries again as it completes.
//! Then only a long one sleeps; a short one goes to the "other" row.

use super::Writer;
use super::lanes::{Generation, Held, OwnLanes};
use crate::format::lane::Purpose;
use crate::format::plain::Label;
use crate::format::slot::QueryKey;
use crate::format::tables::{QueryNames, StatementText};
use crate::segment::Segment;
use crate::segment::query_row::QueryRow;
use crate::units::Nanos;

/// An execution this long is worth a sleep for its row.
const WORTH_A_SLEEP: Nanos = Nanos::from_millis(100);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd)]
enum State {
    #[default]
    Unidentified,
    /// Its query is known, and has no row yet.
    Unplaced,
    /// The same, and the lock was held. Its text is in `deferred_text`.
    Deferred,
    /// No row was to be had.
    Spilled,
    /// To `row`, which is pinned.
    Pinned,
    /// To `lane`.
    Laned,
}

/// Where the execution's totals will go. What every statement touches comes first.
#[repr(C)]
#[derive(Default)]
pub(super) struct Destination {
    state: State,
    /// Everything may have been reset, or the query has earned a lane.
    is_in_doubt: bool,
    lane: u8,
    row: Option<QueryRow<'static>>,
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
        self.state != State::Unidentified
    }

    /// Whether [`Writer::secure_destination`] would have nothing to do.
    #[inline(always)]
    pub fn is_secure(&self) -> bool {
        self.state >= State::Pinned && !self.is_in_doubt
    }

    /// For when everything may have been reset.
    pub fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// Whether the query has a row, and that has no text.
    #[inline(always)]
    pub fn lacks_text(&self) -> bool {
        match self.held() {
            Some(held) => !held.has_text,
            None => self.pinned().is_some_and(|row| !row.has_text()),
        }
    }

    #[inline(always)]
    pub fn pinned(&self) -> Option<QueryRow<'static>> {
        self.row.filter(|_| self.state == State::Pinned)
    }

    #[inline(always)]
    pub fn held(&self) -> Option<&Held> {
        self.lanes.get(self.lane).filter(|_| self.state == State::Laned)
    }

    #[inline(always)]
    pub fn held_mut(&mut self) -> Option<&mut Held> {
        self.lanes.get_mut(self.lane).filter(|_| self.state == State::Laned)
    }

    /// Passes the weight of the execution's lane on to its row.
    #[inline(always)]
    pub fn weigh(&mut self, segment: &Segment) {
        self.lanes.weigh(segment, self.lane);
    }

    /// Counts a short execution toward a lane for its query.
    pub fn count(&mut self, query: &QueryKey) {
        self.lanes.count(query);
    }

    #[inline(always)]
    fn use_lane(&mut self, query: &QueryKey, has_text: bool) -> bool {
        let lane = self.lanes.ready(query, has_text);
        lane.inspect(|&lane| (self.lane, self.state) = (lane, State::Laned)).is_some()
    }
}

impl Writer {
    /// Finds the destination for the tracker's query. Returns false if the host should follow with
    /// [`Writer::add_query`]. Safe in a hook.
    #[inline(always)]
    pub(super) fn place_query(&mut self, has_text: bool) -> bool {
        self.tracker.destination.use_lane(&self.tracker.query, has_text) || self.look_up_row(has_text)
    }

    #[cold]
    #[inline(never)]
    fn look_up_row(&mut self, has_text: bool) -> bool {
        let (segment, query, destination) =
            (self.segment, &self.tracker.query, &mut self.tracker.destination);
        // Another hot query may have had the hint.
        let lane = destination.lanes.find(query);
        if lane.is_some() && destination.use_lane(query, has_text) {
            return true;
        }
        let generation = lane.and_then(|_| Generation::now(segment));
        let full_reset = segment.header().full_reset.version();
        let row =
            segment.find_query(query, full_reset).filter(|row| row.pin(self.claim.slot, query, full_reset));
        if let Some((lane, generation)) = lane.zip(generation) {
            destination.lanes.renew(lane, row, generation);
        }
        (destination.row, destination.state) =
            (row, if row.is_some() { State::Pinned } else { State::Unplaced });
        destination.is_in_doubt |= lane.is_none() && destination.lanes.has_earned(query);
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
            Some(Ok(row)) => (destination.row, destination.state) = (Some(row), State::Pinned),
            _ if destination.state >= State::Pinned => {}
            Some(Err(_)) => destination.state = State::Spilled,
            None => (destination.deferred_text, destination.state) = (text.copied(), State::Deferred),
        }
    }

    /// Makes sure that the totals have somewhere to go, while that may still take the lock.
    pub(super) fn secure_destination(&mut self) {
        let (segment, destination) = (self.segment, &mut self.tracker.destination);
        let full_reset = segment.header().full_reset.version();
        let is_sound = match destination.held() {
            Some(held) => held.lane.purpose.full_reset.get() == full_reset,
            None => destination.pinned().is_some_and(|row| row.dates_from(full_reset)),
        };
        if !is_sound {
            self.find_destination();
        }
        self.tracker.destination.is_in_doubt = false;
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
                self.tracker.query.database_and_role = identity.dbid << 32 | identity.userid;
                (None, self.place_query(false))
            }
            // Everything was reset while it ran.
            State::Pinned | State::Laned => (self.query_text(), false),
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
        let deferred = destination.deferred_text.filter(|_| destination.state == State::Deferred);
        let of_lane = || {
            let purpose = &destination.held()?.lane.purpose;
            self.segment.text_in_row(purpose.row.get() as usize, purpose.serial.get())
        };
        deferred.or_else(of_lane).or_else(|| self.segment.query_text(&destination.pinned()?))
    }
}
