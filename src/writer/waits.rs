//! Beginning and ending a wait. All of this runs in hooks: no allocation, lock, panic or system call.
//!
//! A wait is *plain* if it needs no context and nothing follows from its end but counting it. One plain wait
//! after another takes the shortest path. Then comes a wait after all is settled, such as a statement's first or the
//! idle one behind it. Only what that cannot foresee asks the host.

use super::Writer;
use super::context::{Belonging, ContextSource, Request};
use super::files::OpenFile;
use super::request::LatestRequest;
use super::tallies::{Entry, Foreseen};
use crate::clock::{Clock, counter};
use crate::format::cell::Cell;
use crate::format::files::FilePlace;
use crate::format::key::EventKey;
use crate::format::record::Record;
use crate::format::reports::LockWait;
use crate::format::stats::{Descriptor, LatestWait, Stats};
use crate::model::{Activity, Counter, Level};
use crate::postgres::{LWLOCK_CLASS, SEGMENT_LOCK};
use crate::segment::Sleep;
use crate::units::{Nanos, Ticks, WaitEvent};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Every wait so far has been added to its cell.
    Settled,
    OpenPlain,
    FinishedPlain,
    /// Open, as the idle wait that the host announced.
    OpenIdle,
    FinishedIdle,
    Open,
    /// Open, and its next end is only a pause if the host's request is still pending then.
    OpenRequest,
    /// Open, in a cell for overflow.
    OpenUnnamed,
    /// Open, and its next end is only a pause.
    Pausing,
    Finished,
    Paused,
    /// Paused, and the next begin resumes it.
    Resuming,
}

/// The latest wait. It is not in its cell until the next one begins, or it is settled.
#[repr(C, align(64))]
pub struct Latest {
    state: State,
    activity: Activity,
    shared: &'static LatestWait,
    sequence: u64,
    start: Ticks,
    end: Ticks,
    descriptor: Descriptor,
    cell: &'static Cell,
    /// The bits of `descriptor` that a plain wait passes on to the next.
    inherited: u64,
    requests_seen: u64,
    /// The tally that it goes to as well, if it is on a relation's file.
    file: Option<&'static FilePlace>,
    clock: Clock,
    /// The execution that it belongs to, or 0.
    execution: u64,
    request: LatestRequest,
    /// It has not finished, and its event has no cell.
    is_unnamed: bool,
}

impl Latest {
    pub fn new(stats: &'static Stats, clock: Clock) -> Self {
        Self {
            state: State::Settled,
            activity: Activity::Background,
            shared: &stats.latest,
            sequence: 0,
            start: Ticks(0),
            end: Ticks(0),
            descriptor: Descriptor(0),
            cell: stats.first_cell(),
            inherited: 0,
            requests_seen: 0,
            file: None,
            clock,
            execution: 0,
            request: LatestRequest::default(),
            is_unnamed: false,
        }
    }

    #[inline(always)]
    fn duration(&self) -> Nanos {
        self.clock.scale.between(self.start, self.end)
    }

    /// The caller must then open or rest the latest wait.
    #[inline(always)]
    fn add_to_cell(&self, duration: Nanos) {
        self.shared.add(self.sequence, self.descriptor.cell(), self.cell, duration);
    }

    #[inline(always)]
    fn add_to_file(&mut self, duration: Nanos) {
        if let Some(tally) = self.file {
            tally.add(duration);
            self.file = None;
        }
    }

    /// Makes the next step take the slow path, as a request would.
    pub fn look_again(&mut self) {
        self.requests_seen = u64::MAX;
    }

    /// The state in which a wait that is not plain, and no request, stays open.
    fn open_state(&self) -> State {
        if self.is_unnamed { State::OpenUnnamed } else { State::Open }
    }

    fn is_open(&self) -> bool {
        use State::*;
        matches!(self.state, OpenPlain | OpenIdle | Open | OpenRequest | OpenUnnamed | Pausing)
    }
}

/// Whether a wait can take a short path. Those read the counter, and ask the host nothing: an idle wait takes one
/// only when the host has announced it.
pub fn can_be_foreseen(key: EventKey, context: &ContextSource, clock: Clock) -> bool {
    clock.is_counter && if key.is_idle() { context.runs_statements } else { !context.covers(key.event()) }
}

impl Writer {
    /// The segment's, from a cache line that is in use anyway.
    #[inline(always)]
    pub(super) fn clock(&self) -> Clock {
        self.latest.clock
    }

    #[inline(always)]
    pub fn begin(&mut self, event: WaitEvent) {
        match (self.latest.state, &self.ring) {
            (State::FinishedPlain, Some(_)) => self.begin_after_plain::<true>(event),
            (State::FinishedPlain, None) => self.begin_after_plain::<false>(event),
            (State::Settled, Some(_)) => self.begin_settled::<true>(event),
            (State::Settled, None) => self.begin_settled::<false>(event),
            _ => self.begin_unsettled(event),
        }
    }

    /// Like the slow paths, this is out of line and cannot unwind, so that the hook itself needs no stack frame.
    #[inline(never)]
    extern "C" fn begin_after_plain<const IS_TRACED: bool>(&mut self, event: WaitEvent) {
        // The clock is slow to answer, and all the rest is done meanwhile.
        let now = counter();
        let Some(entry) = self.tallies.fast(Foreseen::active(event)).filter(|_| !self.has_requests()) else {
            std::hint::cold_path();
            return self.begin_unsettled(event);
        };
        let (descriptor, cell) = (Descriptor(entry.descriptor | self.latest.inherited), entry.cell);
        let duration = self.latest.duration();
        let position = if IS_TRACED { self.trace_latest(duration) } else { None };
        self.tallies.add(self.latest.descriptor.cell(), duration);
        let latest = &mut self.latest;
        latest.add_to_file(duration);
        latest.add_to_cell(duration);
        if let Some(position) = position {
            latest.shared.set_position(position);
        }
        latest.sequence = latest.shared.open(latest.sequence, descriptor, now);
        (latest.state, latest.descriptor, latest.cell, latest.start) =
            (State::OpenPlain, descriptor, cell, now);
    }

    #[inline(always)]
    pub fn end(&mut self) {
        let latest = &mut self.latest;
        if latest.state == State::OpenPlain {
            latest.state = State::FinishedPlain;
            latest.end = counter();
            latest.shared.finish(latest.end);
        } else if latest.state == State::OpenIdle {
            std::hint::cold_path();
            latest.state = State::FinishedIdle;
            latest.end = counter();
            latest.shared.finish(latest.end);
        } else {
            self.end_slowly();
        }
    }

    /// Says which file the open wait is on, if one is open.
    #[inline(always)]
    pub fn note_file(&mut self, file: &OpenFile) {
        if self.latest.state == State::OpenPlain || self.latest.is_open() {
            self.latest.file = self.tally_of(file, self.latest.descriptor.event());
        }
    }

    /// Makes the next end a pause: the wait is not counted until it is settled, since it may go on.
    pub fn announce_pause(&mut self) {
        if self.latest.is_open() {
            self.latest.state = State::Pausing;
        }
    }

    /// Makes the next begin continue the paused wait, if it is for the same event.
    pub fn announce_resume(&mut self) {
        if self.latest.state == State::Paused {
            self.latest.state = State::Resuming;
        }
    }

    /// Writes the finished wait to the ring, if there is one, and returns its next position.
    #[inline(always)]
    fn trace_latest(&mut self, duration: Nanos) -> Option<u64> {
        let Latest { start, descriptor, activity, execution, .. } = self.latest;
        let ring = self.ring.as_mut()?;
        ring.push(Record::wait(execution, descriptor.event(), activity, start, duration));
        Some(ring.position())
    }

    #[inline(never)]
    extern "C" fn end_slowly(&mut self) {
        let latest = &mut self.latest;
        if latest.is_open() {
            latest.end = latest.clock.now();
        } else if !(latest.state == State::Paused && latest.request.was_pending()) {
            return;
        }
        if latest.request.is_pending() || latest.state == State::Pausing {
            latest.state = State::Paused;
            latest.shared.pause(latest.end);
        } else {
            latest.state = State::Finished;
            self.finish_slowly();
        }
    }

    fn finish_slowly(&mut self) {
        if self.latest.is_unnamed {
            self.name_if_heavy();
        }
        self.latest.shared.finish(self.latest.end);
    }

    #[inline(never)]
    extern "C" fn begin_unsettled(&mut self, event: WaitEvent) {
        if self.latest.is_open() {
            self.segment.counter(Counter::UnendedWaits).add(1);
        } else if matches!(self.latest.state, State::Paused | State::Resuming) && self.resume(event) {
            return;
        }
        if self.level != Level::Off {
            self.settle();
            self.begin_in_context(event);
            if self.latest.activity.is_idle() {
                self.rest_from_offer();
            }
        }
    }

    #[inline(never)]
    extern "C" fn begin_settled<const IS_TRACED: bool>(&mut self, event: WaitEvent) {
        if self.has_requests() {
            std::hint::cold_path();
        } else if let Some(activity) = self.tracker.expected_idleness(event) {
            if let Some(&entry) = self.tallies.fast(Foreseen::idle(event, activity)) {
                self.begin_idleness::<IS_TRACED>(activity);
                return self.wake::<IS_TRACED>(entry, activity, State::OpenIdle, counter());
            }
        } else if let Some(&entry) = self.tallies.fast(Foreseen::active(event)).filter(|_| self.is_steady()) {
            let activity = self.place_wait(Belonging::AsBefore);
            return self.wake::<IS_TRACED>(entry, activity, State::OpenPlain, counter());
        }
        self.begin_unsettled(event);
    }

    /// Asks the host, if it wants to be asked: for its classes, outside executions, and for a new event.
    fn begin_in_context(&mut self, event: WaitEvent) {
        if let Some(activity) = self.tracker.expected_idleness(event) {
            self.begin_idleness::<true>(activity);
            return self.open_wait(event, activity, None);
        }
        let is_wanted = self.context.covers(event)
            || !self.is_steady()
            || self.tallies.find(EventKey::new(event, false, 0)).is_none();
        let context = is_wanted.then(|| self.context.ask(event, (&raw const self.tracker).cast()));
        let context = context.unwrap_or_default();
        let activity = self.place_wait(context.belonging);
        self.open_wait(event, activity, context.request);
    }

    /// Times a sleep for the segment's lock. The host is not asked: it knows nothing of this wait.
    #[cold]
    pub fn note_sleep(&mut self, sleep: Sleep) {
        if sleep == Sleep::Begins && self.level != Level::Off && !self.latest.is_open() {
            self.settle();
            let activity = self.place_wait(Belonging::AsBefore);
            self.open_wait(SEGMENT_LOCK, activity, None);
        } else if sleep == Sleep::Ends && self.latest.descriptor.event() == SEGMENT_LOCK {
            self.settle();
        }
    }

    /// Goes on with the paused wait, if `event` is more of it. While a request is pending, any event is.
    #[cold]
    fn resume(&mut self, event: WaitEvent) -> bool {
        let latest = &mut self.latest;
        latest.state = match latest.state {
            _ if latest.request.is_pending() => State::OpenRequest,
            State::Resuming if latest.descriptor.event() == event => latest.open_state(),
            _ => return false,
        };
        latest.shared.resume();
        true
    }

    /// Starts a wait when all before it are settled.
    fn open_wait(&mut self, event: WaitEvent, activity: Activity, request: Option<Request>) {
        match self.tallies.find(EventKey::of(event, activity)) {
            Some(index) => self.open_in_cell(index, event, activity, request),
            None => self.open_for_new_event(event, activity, request),
        }
    }

    fn open_in_cell(&mut self, index: usize, event: WaitEvent, activity: Activity, request: Option<Request>) {
        let mut entry = *self.tallies.entry(index);
        // A cell for overflow has no event of its own.
        entry.descriptor = Descriptor::of_cell(event, index);
        // Read last, so that none of the work above is taken for waiting.
        let now = self.latest.clock.now();
        let state = match request {
            Some(request) => self.open_request(&request, &mut entry.descriptor, now),
            None if !activity.is_idle() && self.is_steady() && self.latest.clock.is_counter => {
                State::OpenPlain
            }
            None => State::Open,
        };
        match self.ring {
            Some(_) => self.wake::<true>(entry, activity, state, now),
            None => self.wake::<false>(entry, activity, state, now),
        }
    }

    #[inline(always)]
    fn wake<const IS_TRACED: bool>(&mut self, entry: Entry, activity: Activity, state: State, now: Ticks) {
        let inherited = Descriptor::of_activity(activity) | if IS_TRACED { Descriptor::TRACED } else { 0 };
        let descriptor = Descriptor(entry.descriptor | inherited);
        let position = self.ring.as_ref().filter(|_| IS_TRACED).map_or(0, |ring| ring.position());
        let latest = &mut self.latest;
        latest.sequence = latest.shared.wake(latest.sequence, descriptor, now, position);
        (latest.state, latest.descriptor, latest.cell, latest.start) = (state, descriptor, entry.cell, now);
        (latest.activity, latest.execution, latest.inherited) =
            (activity, self.tracker.execution(), inherited);
    }

    #[cold]
    fn open_for_new_event(&mut self, event: WaitEvent, activity: Activity, request: Option<Request>) {
        let (is_full, overflow) = (self.tallies.is_full(), EventKey::overflow(activity.is_idle()));
        let index = match is_full {
            true => self
                .tallies
                .find(overflow)
                .or_else(|| self.tallies.insert(&self.claim.body.stats, overflow, false)),
            false => self.new_cell(EventKey::of(event, activity)),
        };
        let Some(index) = index else { return };
        self.open_in_cell(index, event, activity, request);
        self.latest.is_unnamed = is_full;
        if is_full && self.latest.state != State::OpenRequest {
            self.latest.state = State::OpenUnnamed;
        }
    }

    fn new_cell(&mut self, key: EventKey) -> Option<usize> {
        let is_fast = can_be_foreseen(key, &self.context, self.clock());
        self.tallies.insert(&self.claim.body.stats, self.segment.key_in_epoch(key, self.epoch), is_fast)
    }

    /// Before readers count an unnamed wait, moves it to a cell of its own if it has earned one.
    #[cold]
    fn name_if_heavy(&mut self) {
        self.latest.is_unnamed = false;
        let Latest { descriptor, activity, cell, .. } = self.latest;
        if self.tallies.earns_cell(self.latest.duration(), cell)
            && let Some(index) = self.new_cell(EventKey::of(descriptor.event(), activity))
        {
            let latest = &mut self.latest;
            (latest.descriptor, latest.cell) = (descriptor.with_cell(index), self.tallies.entry(index).cell);
            latest.sequence = latest.shared.redirect(latest.sequence, latest.descriptor);
            return;
        }
        self.segment.counter(Counter::OverflowWaits).add(1);
        if descriptor.event().class() == LWLOCK_CLASS {
            self.claim.body.lwlock_overflows.add(1);
        }
    }

    #[cold]
    fn open_request(&mut self, request: &Request, descriptor: &mut u64, now: Ticks) -> State {
        self.latest.request.begin(request, self.tracker.execution(), self.claim.body, now);
        if let Some(subject) = request.subject {
            *descriptor |= Descriptor::HAS_SUBJECT;
            self.keep_statement(request);
            self.trace(|execution| Record::subject(execution, &subject));
        }
        *descriptor |= Descriptor::IS_REQUEST;
        if request.token.may_go_on() { State::OpenRequest } else { State::Open }
    }

    /// Whether the holder of the segment's lock has asked it to look for resets and offers.
    #[inline(always)]
    fn has_requests(&self) -> bool {
        self.latest.shared.requests.get() != self.latest.requests_seen
    }

    /// Closes the latest wait and adds it, so that what follows is in order after it.
    #[inline(always)]
    pub(super) fn settle(&mut self) {
        if !self.is_settled() {
            self.settle_latest();
        }
    }

    #[inline(always)]
    pub(super) fn is_settled(&self) -> bool {
        self.latest.state == State::Settled && !self.has_requests()
    }

    #[inline(never)]
    fn settle_latest(&mut self) {
        let is_finished =
            matches!(self.latest.state, State::Finished | State::FinishedPlain | State::FinishedIdle);
        if is_finished && !self.has_requests() && !self.latest.descriptor.has(Descriptor::IS_REQUEST) {
            self.add_latest();
        } else {
            self.settle_with_care();
        }
    }

    /// Whether all that is unsettled is the idle wait that the host announced. No step has been taken since.
    #[inline(always)]
    pub(super) fn has_idled(&self) -> bool {
        self.latest.state == State::FinishedIdle && !self.has_requests()
    }

    #[cold]
    #[inline(never)]
    fn settle_with_care(&mut self) {
        let requests = self.latest.shared.requests.acquire();
        let is_requested = std::mem::replace(&mut self.latest.requests_seen, requests & !1) != requests;
        if is_requested {
            self.take_offer((self.latest.state != State::Settled).then_some(self.latest.descriptor));
        }
        if self.latest.state != State::Settled {
            if self.latest.is_open() {
                self.latest.end = self.latest.clock.now();
            }
            let end = self.latest.end;
            self.finish_slowly();
            if is_requested {
                self.apply_resets_before(end);
            }
            self.add_latest();
            if self.latest.descriptor.has(Descriptor::IS_REQUEST) {
                self.end_request();
            }
        }
        if is_requested {
            self.tracker.doubt_destination();
            self.apply_resets_before(Ticks(u64::MAX));
            self.review_offer();
        }
    }

    #[cold]
    fn end_request(&mut self) {
        let Latest { descriptor, execution, start, end, .. } = self.latest;
        let subject_time = descriptor.has(Descriptor::HAS_SUBJECT).then(|| self.latest.duration());
        self.latest.request.end(self.segment, &self.claim, subject_time, end);
        if let Some(time) = subject_time {
            let subject = self.claim.body.episode.current().subject;
            self.report_lock(LockWait { subject, event: descriptor.event(), execution, start, time });
        }
    }

    #[inline(always)]
    fn add_latest(&mut self) {
        let duration = self.tally_latest::<true>(self.latest.activity.is_idle());
        self.latest.add_to_file(duration);
        self.add_and_rest(duration);
    }

    /// The first half of settling a finished wait: all but its cell. Returns its duration.
    #[inline(always)]
    pub(super) fn tally_latest<const MAY_TRACE: bool>(&mut self, is_idle: bool) -> Nanos {
        let duration = self.latest.duration();
        if MAY_TRACE {
            self.trace_latest(duration);
        }
        match is_idle {
            true => self.tallies.pass(duration),
            false => self.tallies.add(self.latest.descriptor.cell(), duration),
        }
        self.tracker.wait_ended(self.latest.end);
        duration
    }

    /// The second half. Readers count the wait already, so they see no change.
    #[inline(always)]
    pub(super) fn add_and_rest(&mut self, duration: Nanos) {
        self.latest.add_to_cell(duration);
        self.latest.sequence = self.latest.shared.rest(self.latest.sequence);
        self.latest.state = State::Settled;
    }

    /// Whether a wait of class 1 that went to the overflow cell is not settled yet.
    pub(super) fn has_unsettled_lwlock_overflow(&mut self) -> bool {
        let event = self.latest.descriptor.event();
        self.latest.state != State::Settled
            && event.class() == LWLOCK_CLASS
            && self.tallies.find(EventKey::of(event, self.latest.activity)).is_none()
    }
}
