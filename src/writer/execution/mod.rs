//! Where executions begin and end. Query totals, the ring's markers and the slow log all follow from this.
//!
//! ```text
//!            begin, identify, or a wait that the host       complete
//!            says is a statement's
//!  Between ─────────────────────────────────────▶ Running ───────────▶ Completed
//!     ▲                                                                    │
//!     └───────────────────── end, an idle wait, or the next statement ─────┘
//! ```
//!
//! An execution starts at the boundary: the end of the last execution or of the last wait outside any. A
//! completed one stays open because its commit may be still to come. Each wait and marker that is not the next
//! statement's moves its end; whatever closes it does so at that end, so nothing needs to be split afterwards.

mod destination;
mod nested;
mod slow;
mod statement;

use destination::Destination;
use nested::NAMED_DEPTH;
use slow::Slow;

use super::Writer;
use crate::format::record::{EndedExecution, Record};
use crate::format::slot::{Progress, QueryKey};
use crate::model::{Activity, Level, Outcome, TraceKind};
use crate::units::{Nanos, Ticks};

// With a tag of its own, a phase is told by one comparison.
#[repr(u8)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Between,
    Running,
    Completed(Outcome),
}

/// What every statement touches comes first.
#[repr(C)]
#[derive(Default)]
pub struct Tracker {
    phase: Phase,
    is_idle: bool,
    /// The slot holds the text of the execution in progress.
    has_statement: bool,
    /// The execution in progress, or 0.
    execution: u64,
    last_execution: u64,
    start: Ticks,
    /// Between executions, where the next one starts. In a completed one, where it ends.
    boundary: Ticks,
    query: QueryKey,
    depth: usize,
    slow: Option<Box<Slow>>,
    destination: Destination,
    nested: [u64; NAMED_DEPTH],
}

impl Tracker {
    #[inline(always)]
    pub(super) fn execution(&self) -> u64 {
        self.execution
    }

    pub(super) fn start_at(&mut self, now: Ticks) {
        self.boundary = now;
    }

    #[inline(always)]
    pub(super) fn wait_ended(&mut self, end: Ticks) {
        self.boundary = end;
    }
}

impl Writer {
    /// Whether the next wait belongs where the last did, whatever the host would say.
    #[inline(always)]
    pub(super) fn is_steady(&self) -> bool {
        match self.tracker.phase {
            Phase::Running => true,
            Phase::Between => !self.context.runs_statements,
            Phase::Completed(_) => false,
        }
    }

    /// Decides what a wait belongs to, from what the host says of it. Safe in a hook.
    #[inline(always)]
    pub(super) fn place_wait(&mut self, said: Activity) -> Activity {
        match (self.tracker.phase, said) {
            (Phase::Running, _) | (Phase::Completed(_), Activity::Background) => return Activity::Execution,
            (Phase::Completed(outcome), _) => self.close_execution(outcome),
            (Phase::Between, _) => {}
        }
        match said {
            Activity::Execution => {
                self.open_execution();
                self.publish_progress();
            }
            Activity::Idle | Activity::IdleInTransaction if !self.tracker.is_idle => {
                self.tracker.is_idle = true;
                let kind =
                    if said == Activity::Idle { TraceKind::Idle } else { TraceKind::IdleInTransaction };
                let at = self.tracker.boundary;
                self.trace(|execution| Record::marker(execution, kind, at));
            }
            _ => {}
        }
        said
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

    /// The caller publishes the progress.
    #[inline(always)]
    fn open_execution(&mut self) {
        self.tallies.drain(drop);
        let tracker = &mut self.tracker;
        // Records hold the low half of an id, where 0 means none.
        tracker.last_execution += if tracker.last_execution as u32 == u32::MAX { 2 } else { 1 };
        tracker.execution = tracker.last_execution;
        // Without the host's word on each wait, the boundary means nothing.
        tracker.start =
            if self.context.runs_statements { tracker.boundary } else { self.segment.clock.now() };
        (tracker.phase, tracker.is_idle, tracker.depth) = (Phase::Running, false, 0);
        tracker.query = QueryKey::default();
        tracker.destination.open();
        let start = tracker.start;
        self.trace(|execution| Record::marker(execution, TraceKind::ExecutionStart, start));
    }

    #[inline(always)]
    fn publish_progress(&self) {
        let tracker = &self.tracker;
        let (calls_before, waited_before) = self.tallies.before();
        self.claim.body.progress.publish(&Progress {
            execution: tracker.last_execution,
            start: if tracker.execution == 0 { Ticks(0) } else { tracker.start },
            query: tracker.query,
            calls_before,
            waited_before,
        });
    }

    /// Ends the execution at the boundary. Safe in a hook.
    #[inline(never)]
    fn close_execution(&mut self, outcome: Outcome) {
        let elapsed = self.clock().scale.between(self.tracker.start, self.tracker.boundary);
        if self.tracker.slow.is_none() && !self.tracker.has_statement {
            self.charge_execution(elapsed, outcome);
        } else {
            self.close_with_care(elapsed, outcome);
        }
    }

    /// For an execution that has a text of its own, or that the host may want the details of.
    #[inline(never)]
    fn close_with_care(&mut self, elapsed: Nanos, outcome: Outcome) {
        let is_slow = self.tracker.slow.as_ref().is_some_and(|slow| elapsed >= slow.threshold);
        let statement = self.take_statement();
        if is_slow {
            self.keep_slow_details(statement);
        }
        let ended = self.charge_execution(elapsed, outcome);
        if let Some(slow) = self.tracker.slow.as_mut().filter(|_| is_slow) {
            slow.ended = Some(ended);
        }
    }

    #[inline(always)]
    fn charge_execution(&mut self, elapsed: Nanos, outcome: Outcome) -> EndedExecution {
        let ended = self.charge(elapsed, outcome);
        if let Some(ring) = &mut self.ring {
            let [totals, end] = Record::end(self.tracker.execution, &ended);
            ring.push(totals);
            ring.push(end);
        }
        (self.tracker.phase, self.tracker.execution) = (Phase::Between, 0);
        self.publish_progress();
        ended
    }

    /// Makes sure that an execution is running. Says whether that opened one.
    #[inline(always)]
    fn ensure_running(&mut self) -> bool {
        self.settle();
        match self.tracker.phase {
            Phase::Running => return false,
            Phase::Completed(outcome) => self.close_execution(outcome),
            Phase::Between => {}
        }
        self.open_execution();
        true
    }

    /// Moves the ids on, since no test has time for 2^32 executions.
    #[cfg(all(test, not(loom)))]
    pub fn skip_executions(&mut self, count: u64) {
        self.tracker.last_execution += count;
    }

    /// Starts an execution, unless one is running.
    pub fn begin_execution(&mut self) {
        if self.level != Level::Off && self.ensure_running() {
            self.publish_progress();
        }
    }

    /// Starts an execution if need be, and says what its query is. Returns false if the host should follow with
    /// [`Writer::add_query`].
    #[inline(always)]
    pub fn identify(&mut self, query: QueryKey, has_text: bool) -> bool {
        let tracker = &mut self.tracker;
        if matches!(tracker.phase, Phase::Running | Phase::Completed(Outcome::Prepared))
            && tracker.destination.is_identified()
            && tracker.query == query
        {
            tracker.phase = Phase::Running;
            return !has_text || !tracker.destination.lacks_text();
        }
        if self.level == Level::Off {
            return true;
        }
        self.ensure_running();
        self.tracker.query = query;
        self.publish_progress();
        self.place_query(has_text)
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

    /// Says how the execution went. It stays open for a commit that may follow.
    #[inline(always)]
    pub fn complete(&mut self, outcome: Outcome) {
        if self.tracker.phase != Phase::Between {
            self.settle();
            self.leave_nested();
            self.secure_destination();
            self.tracker.phase = Phase::Completed(outcome);
            self.tracker.boundary = self.clock().now();
        }
    }

    /// Sets a boundary now. An execution that was not completed ends with `outcome`.
    #[inline(always)]
    pub fn end_execution(&mut self, outcome: Outcome) {
        self.settle();
        if self.tracker.phase == Phase::Running {
            self.leave_nested();
            self.secure_destination();
            self.tracker.phase = Phase::Completed(outcome);
        }
        self.tracker.boundary = self.clock().now();
        self.tracker.is_idle = false;
        if let Phase::Completed(outcome) = self.tracker.phase {
            self.close_execution(outcome);
        }
    }

    /// Notes a commit or an abort.
    #[inline(always)]
    pub fn mark(&mut self, kind: TraceKind) {
        let is_completed = matches!(self.tracker.phase, Phase::Completed(_));
        if is_completed || self.ring.is_some() {
            self.settle();
            let now = self.clock().now();
            if is_completed {
                self.tracker.boundary = now;
            }
            self.trace(|execution| Record::marker(execution, kind, now));
        }
    }
}
