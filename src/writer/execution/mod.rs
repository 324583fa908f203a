//! Where executions begin and end. Query totals, the ring's markers and the slow log all follow from this.
//!
//! [`phase`] says what happens next, and this does it. An execution starts at the *boundary*: the end of the last
//! execution or of the last wait outside any. Each wait and marker of a held execution moves its end; whatever
//! closes it does so at that end, so nothing needs to be split afterwards.

mod charge;
mod destination;
mod kept;
mod kernel;
pub mod lanes;
mod locks;
mod nested;
mod nested_text;
pub mod phase;
mod short;
mod slow;
mod statement;

use std::mem::offset_of;

use destination::Destination;
use kernel::Kernel;
use locks::UnnamedLocks;
use nested::NAMED_DEPTH;
use nested_text::NestedTexts;
use phase::{Input, Phase, Step};
use slow::Slow;

use super::Writer;
use super::context::{Belonging, waitscope_statement};
use crate::format::lane::LONG;
use crate::format::record::{EndedExecution, Record};
use crate::format::slot::{Progress, QueryKey};
use crate::format::transaction::Transaction;
use crate::model::{Activity, Outcome, TraceKind};
use crate::units::{Nanos, Ticks, WaitEvent};

/// The slot holds the execution's text.
const HAS_STATEMENT: u8 = 1;
/// An offer to trace ran out during the execution. The ring still gets its end, so that it can be listed.
const OWES_END: u8 = 2;
/// Some of its lock waits are not reported yet, for want of its query.
const HAS_UNNAMED_LOCKS: u8 = 4;
/// The scheduler's figures were read during it.
const OWES_KERNEL_TIME: u8 = 8;

/// What is known of the idle time after the latest execution.
#[repr(u8)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Idleness {
    #[default]
    Unknown,
    /// The host has said what a wait for this event would be, and need not be asked.
    Expected(Activity, WaitEvent),
    /// It has begun, and has its marker.
    Begun,
}

/// What every statement touches comes first. The host reads the first three fields, as a `waitscope_statement`.
#[repr(C)]
pub struct Tracker {
    pub phase: Phase,
    /// The execution's, or between executions the latest one's.
    pub query: QueryKey,
    transaction: &'static Transaction,
    idleness: Idleness,
    /// What the end of the execution in progress has to see to: a set of the bits above.
    duties: u8,
    /// There is an execution, it has a sound destination and no nested statement, and the clock is the counter.
    /// It may be false though all that holds.
    is_tidy: bool,
    /// The execution in progress, or 0.
    execution: u64,
    last_execution: u64,
    start: Ticks,
    /// Between executions, where the next one starts. In a held one, where it ends.
    boundary: Ticks,
    depth: usize,
    slow: Option<Box<Slow>>,
    kernel: Kernel,
    destination: Destination,
    unnamed_locks: UnnamedLocks,
    nested: [u64; NAMED_DEPTH],
    nested_texts: NestedTexts,
}

const _: () = {
    assert!(offset_of!(Tracker, phase) == offset_of!(waitscope_statement, phase));
    assert!(offset_of!(Tracker, query.queryid) == offset_of!(waitscope_statement, queryid));
    assert!(offset_of!(Tracker, query.database_and_role) == offset_of!(waitscope_statement, userid));
    assert!(offset_of!(Tracker, transaction) == offset_of!(waitscope_statement, transaction));
};

impl Tracker {
    pub(super) fn new(transaction: &'static Transaction) -> Self {
        Self {
            phase: Phase::Off,
            query: QueryKey::default(),
            transaction,
            idleness: Idleness::Unknown,
            duties: 0,
            is_tidy: false,
            execution: 0,
            last_execution: 0,
            start: Ticks(0),
            boundary: Ticks(0),
            depth: 0,
            slow: None,
            kernel: Kernel::default(),
            destination: Destination::default(),
            unnamed_locks: UnnamedLocks::default(),
            nested: [0; NAMED_DEPTH],
            nested_texts: NestedTexts::default(),
        }
    }

    #[inline(always)]
    pub(super) fn execution(&self) -> u64 {
        self.execution
    }

    /// What the host has said that a wait for `event` would be.
    #[inline(always)]
    pub(super) fn expected_idleness(&self, event: WaitEvent) -> Option<Activity> {
        match self.idleness {
            Idleness::Expected(activity, expected) if expected == event => Some(activity),
            _ => None,
        }
    }

    /// For when everything may have been reset.
    pub(super) fn doubt_destination(&mut self) {
        self.is_tidy = false;
    }

    /// Whether the execution has duties, or the host may want its details.
    #[inline(always)]
    fn needs_care(&self) -> bool {
        self.slow.is_some() || self.duties != 0
    }

    pub(super) fn start_at(&mut self, now: Ticks) {
        (self.phase, self.boundary) = (Phase::Between, now);
    }

    #[inline(always)]
    pub(super) fn wait_ended(&mut self, end: Ticks) {
        self.boundary = end;
    }
}

impl Writer {
    /// Takes one step, and says whether that opened an execution. If so, the caller publishes the progress.
    #[inline(always)]
    fn step(&mut self, input: Input) -> bool {
        let step = self.tracker.phase.after(input);
        match step {
            Step::Keep(_) => {}
            _ if !self.tracker.phase.has_execution() => {}
            _ if input == Input::End => self.close_execution(),
            _ => self.close_early(),
        }
        let opens = matches!(step, Step::Open(_));
        if opens {
            self.open_execution();
        }
        self.tracker.phase = step.phase();
        opens
    }

    /// Whether the next wait belongs where the last did, whatever the host would say.
    #[inline(always)]
    pub(super) fn is_steady(&self) -> bool {
        let phase = self.tracker.phase;
        phase.is_under_way() || !self.context.runs_statements && !phase.is_held() && phase != Phase::Off
    }

    /// Without `MAY_TRACE`, there must be no ring.
    #[inline(always)]
    pub(super) fn begin_idleness<const MAY_TRACE: bool>(&mut self, activity: Activity) -> Activity {
        self.tracker.idleness = Idleness::Begun;
        if MAY_TRACE {
            let kind =
                if activity == Activity::Idle { TraceKind::Idle } else { TraceKind::IdleInTransaction };
            let at = self.tracker.boundary;
            self.trace(|_| Record::marker(0, kind, at));
        }
        activity
    }

    /// Decides what a wait belongs to, from what the host says of it. Safe in a hook.
    #[inline(always)]
    pub(super) fn place_wait(&mut self, said: Belonging) -> Activity {
        match said {
            Belonging::AsBefore => {}
            Belonging::Statement => self.begin_execution(),
            Belonging::LateCommit => self.commit_late(),
            Belonging::Idle(_) => _ = self.step(Input::Idle),
        }
        match said {
            _ if self.tracker.phase.has_execution() => Activity::Execution,
            Belonging::Idle(activity) if activity == Activity::MainLoop => activity,
            Belonging::Idle(activity) if self.tracker.idleness == Idleness::Begun => activity,
            Belonging::Idle(activity) => self.begin_idleness::<true>(activity),
            _ => Activity::Background,
        }
    }

    #[inline(always)]
    pub(super) fn trace(&mut self, record: impl FnOnce(u64) -> Record) {
        if let Some(ring) = &mut self.ring {
            ring.push(record(self.tracker.execution));
        }
    }

    /// For when tracing stops in mid-execution: the ring will never get the end that names the query.
    pub(super) fn trace_query(&mut self) {
        let queryid = self.tracker.query.queryid;
        if self.tracker.execution != 0 && queryid != 0 {
            let ended = EndedExecution { queryid, ..EndedExecution::default() };
            self.trace(|execution| Record::end(execution, &ended)[0]);
        }
    }

    /// For when an offer to trace runs out. Nested statements end here as far as the ring is concerned.
    pub(super) fn leave_execution_untraced(&mut self) {
        if self.tracker.execution != 0 {
            self.leave_nested();
            self.tracker.duties |= OWES_END;
        }
    }

    #[inline(always)]
    fn open_execution(&mut self) {
        self.charge_background();
        // Without the host's word on each wait, the boundary means nothing.
        let start = if self.context.runs_statements { self.tracker.boundary } else { self.clock().now() };
        self.tracker.destination.open();
        self.start_execution::<true>(start);
    }

    #[inline(always)]
    fn start_execution<const MAY_TRACE: bool>(&mut self, start: Ticks) {
        let tracker = &mut self.tracker;
        // Records hold the low half of an id, where 0 means none.
        tracker.last_execution += 1;
        if tracker.last_execution as u32 == 0 {
            std::hint::cold_path();
            tracker.last_execution += 1;
        }
        (tracker.execution, tracker.start) = (tracker.last_execution, start);
        (tracker.idleness, tracker.depth) = (Idleness::Unknown, 0);
        tracker.transaction.begin_execution();
        if MAY_TRACE {
            self.trace(|execution| Record::marker(execution, TraceKind::ExecutionStart, start));
        }
    }

    /// `start` is 0 between executions.
    #[inline(always)]
    fn publish_progress(&mut self, start: Ticks) {
        self.files.forget();
        let tracker = &self.tracker;
        let (calls_before, waited_before) = self.tallies.before();
        self.claim.body.progress.publish(&Progress {
            execution: tracker.last_execution,
            start,
            query: tracker.query,
            calls_before,
            waited_before,
        });
    }

    /// For an execution that the host has not ended, as in a pipeline. Safe in a hook.
    #[inline(never)]
    fn close_early(&mut self) {
        self.close_execution();
    }

    /// Ends a held execution at the boundary.
    #[inline(always)]
    fn close_execution(&mut self) {
        let outcome = self.tracker.phase.outcome();
        let elapsed = self.clock().scale.between(self.tracker.start, self.tracker.boundary);
        if self.tracker.needs_care() || elapsed >= self.tracker.destination.threshold().least() {
            self.close_with_care(elapsed, outcome);
        } else {
            self.charge_execution(elapsed, outcome);
        }
    }

    #[cold]
    #[inline(never)]
    fn close_with_care(&mut self, elapsed: Nanos, outcome: Outcome) {
        let is_slow = self.tracker.slow.as_ref().is_some_and(|slow| elapsed >= slow.threshold);
        let duties = std::mem::take(&mut self.tracker.duties);
        if duties & HAS_UNNAMED_LOCKS != 0 {
            self.report_unnamed_locks();
        }
        let is_owed = duties & OWES_END != 0 && self.ring.is_none() && self.hold_ring();
        let statement = (duties & HAS_STATEMENT != 0).then(|| self.take_statement()).flatten();
        if is_slow {
            self.keep_slow_details(statement);
        }
        self.keep_if_slow(elapsed, outcome, statement.as_ref());
        let ended = self.charge_execution(elapsed, outcome);
        if duties & OWES_KERNEL_TIME != 0 {
            self.pass_on_kernel_time();
        }
        if is_owed {
            self.let_go_of_ring();
        }
        if let Some(slow) = self.tracker.slow.as_mut().filter(|_| is_slow) {
            slow.ended = Some(ended);
        }
    }

    #[inline(always)]
    fn charge_execution(&mut self, elapsed: Nanos, outcome: Outcome) -> EndedExecution {
        let waits = match self.tracker.destination.lane() {
            Some(lane) if elapsed < LONG => self.charge_lane::<true>(lane, elapsed, outcome),
            _ => self.charge_row(elapsed, outcome),
        };
        self.tracker.kernel.spend_unless_read(elapsed - waits.1, &self.tracker.query);
        self.finish_execution::<true>(elapsed, waits, outcome)
    }

    /// Tells readers that an execution has been charged.
    #[inline(always)]
    fn finish_execution<const MAY_TRACE: bool>(
        &mut self,
        elapsed: Nanos,
        (waits, waited): (u64, Nanos),
        outcome: Outcome,
    ) -> EndedExecution {
        let (queryid, start) = (self.tracker.query.queryid, self.tracker.start);
        // Only a clock that stepped back can make the waits the longer.
        let ended = EndedExecution { queryid, start, elapsed: elapsed.max(waited), waited, waits, outcome };
        if let Some(ring) = self.ring.as_mut().filter(|_| MAY_TRACE) {
            let [totals, end] = Record::end(self.tracker.execution, &ended);
            ring.push(totals);
            ring.push(end);
        }
        let query = [queryid, self.tracker.query.database_and_role];
        self.tracker.transaction.end_execution(query, outcome.is_execution());
        (self.tracker.execution, self.tracker.is_tidy) = (0, false);
        match waits {
            0 => self.claim.body.progress.in_place().start.release(0),
            _ => self.publish_progress(Ticks(0)),
        }
        ended
    }

    /// Moves the ids on, since no test has time for 2^32 executions.
    #[cfg(all(test, not(loom)))]
    pub fn skip_executions(&mut self, count: u64) {
        self.tracker.last_execution += count;
    }

    /// Ignores the statement that is under way, if it has no execution.
    pub fn skip(&mut self) {
        self.settle();
        self.tracker.idleness = Idleness::Unknown;
        self.step(Input::Skip);
    }

    /// Starts an execution, unless one is under way.
    pub fn begin_execution(&mut self) {
        self.settle();
        if self.step(Input::Begin) {
            self.tracker.query = QueryKey::default();
            self.publish_progress(self.tracker.start);
        }
    }

    /// Starts an execution if need be, and says what its query is. Returns false if the host should follow with
    /// [`Writer::add_query`].
    pub fn identify(&mut self, query: QueryKey, has_text: bool) -> bool {
        self.settle();
        let tracker = &self.tracker;
        let is_same =
            tracker.phase.has_execution() && tracker.destination.is_identified() && tracker.query == query;
        let opens = self.step(if is_same { Input::NameAgain } else { Input::Name });
        if !opens && (is_same || !self.tracker.phase.has_execution()) {
            return !(is_same && has_text && self.tracker.destination.lacks_text(&query));
        }
        self.name(query, has_text)
    }

    #[inline(always)]
    fn name(&mut self, query: QueryKey, has_text: bool) -> bool {
        self.tracker.query = query;
        if self.tracker.duties & HAS_UNNAMED_LOCKS != 0 {
            self.report_unnamed_locks();
        }
        self.publish_progress(self.tracker.start);
        self.place_query(query, has_text)
    }

    /// Says that the plan of the named or prepared statement starts.
    #[inline(always)]
    pub fn run(&mut self) {
        self.step(Input::Run);
    }

    /// Gives the commit of an execution that an idle wait has closed one of its own, under the same query.
    #[cold]
    pub fn commit_late(&mut self) {
        self.settle();
        if self.step(Input::CommitLate) {
            self.name(self.tracker.query, false);
        }
    }

    /// Starts an execution as a parallel worker, with the query that its leader is running.
    pub fn follow(&mut self, leader_pid: u32, fallback: QueryKey) {
        let leader = self.segment.session_of_pid(leader_pid);
        let progress =
            leader.and_then(|leader| leader.body.progress.read().filter(|_| leader.slot.is_still(leader.id)));
        self.claim.body.leader.set(leader.map_or(0, |leader| leader.id.0));
        let running = progress.filter(|progress| progress.start.0 != 0 && progress.query.queryid != 0);
        if !self
            .identify(QueryKey { worker: 1, ..running.map_or(fallback, |progress| progress.query) }, false)
        {
            self.add_query(None);
        }
    }

    /// Says how the execution went. It is held for a commit that may follow.
    #[inline(never)]
    pub fn complete(&mut self, outcome: Outcome) {
        if self.tracker.phase.has_execution() {
            self.settle();
            if !self.tracker.is_tidy {
                self.leave_nested();
                self.secure_destination();
            }
            self.tracker.boundary = self.clock().now();
            self.read_kernel_time();
        }
        self.step(Input::Complete(outcome));
    }

    /// Sets a boundary now. An execution that was not completed ends with `outcome`.
    pub fn end_execution(&mut self, outcome: Outcome) {
        let phase = self.tracker.phase;
        if phase.is_under_way() {
            self.complete(outcome);
        } else if phase == Phase::Committing {
            // It may have begun in a hook, where no row can be made.
            self.complete(Outcome::Commit);
        } else {
            self.settle();
            self.tracker.boundary = self.clock().now();
            if phase.has_execution() {
                self.read_kernel_time();
            }
        }
        self.tracker.idleness = Idleness::Unknown;
        self.step(Input::End);
    }

    #[inline(always)]
    fn expect_idleness(&mut self, event: WaitEvent, activity: Activity) {
        self.tracker.idleness =
            if event.0 != 0 { Idleness::Expected(activity, event) } else { Idleness::Unknown };
    }

    /// Notes a commit or an abort.
    #[inline(always)]
    pub fn mark(&mut self, kind: TraceKind) {
        let is_held = self.tracker.phase.is_held();
        if is_held || self.is_tracing() {
            self.settle();
            let now = self.clock().now();
            if is_held {
                self.tracker.boundary = now;
            }
            self.trace(|execution| Record::marker(execution, kind, now));
        }
    }
}
