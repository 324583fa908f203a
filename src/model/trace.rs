//! The contents of a ring, and the executions that follow from them.

use super::{EventName, Text, named};
use crate::units::{Nanos, Timestamp};

/// What a wait belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// Work outside any execution.
    #[default]
    Background = 0,
    /// An execution.
    Execution = 1,
    /// Waiting for the client's next statement.
    Idle = 2,
    /// The same, with a transaction open.
    IdleInTransaction = 3,
    /// A background process waiting for something to do.
    MainLoop = 4,
}
named!(Activity {
    Background => "background",
    Execution => "execution",
    Idle => "idle",
    IdleInTransaction => "idle in transaction",
    MainLoop => "main loop",
});

impl Activity {
    /// Whether such a wait is no load on the server.
    pub const fn is_idle(self) -> bool {
        !matches!(self, Self::Background | Self::Execution)
    }
}

/// How an execution ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    /// It ran to its end.
    #[default]
    Ok = 0,
    /// An error, a cancel or the end of the session stopped it.
    Error = 1,
    /// It returned as many rows as the client asked for, and has more.
    Suspended = 2,
    /// The statement was prepared and not run. Its time goes to its query, but not as an execution.
    Prepared = 3,
    /// The commit of a statement that had finished before an idle wait. Likewise not an execution of it.
    Commit = 4,
    /// It has not ended.
    Running = 5,
    /// Its process died in it.
    Died = 6,
}
named!(Outcome {
    Ok => "ok",
    Error => "error",
    Suspended => "suspended",
    Prepared => "prepared",
    Commit => "commit",
    Running => "running",
    Died => "died",
});

impl Outcome {
    /// Whether it counts as an execution of its query.
    #[inline(always)]
    pub(crate) fn is_execution(self) -> bool {
        !matches!(self, Self::Prepared | Self::Commit)
    }
}

/// One run of a top-level statement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Execution {
    /// Counts from 1 in each session.
    pub id: u64,
    /// Its query, once that is known.
    pub queryid: Option<i64>,
    /// When it started.
    pub started_at: Timestamp,
    /// How long it took, or has taken so far.
    pub elapsed: Nanos,
    /// How much of that it waited, a wait in progress included.
    pub waited: Nanos,
    /// In how many waits.
    pub waits: u64,
    /// How it ended.
    pub outcome: Outcome,
    /// How many of its waits the ring no longer holds, or came while it was not traced. Set by [`Executions`].
    pub lost_waits: u64,
    /// How long those took.
    pub lost: Nanos,
}

impl Execution {
    /// `CPU*`: the part of it that was no wait.
    pub fn cpu(&self) -> Nanos {
        self.elapsed - self.waited
    }
}

/// What an entry of a trace stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TraceKind {
    /// A finished wait.
    #[default]
    Wait = 0,
    /// An execution starts.
    ExecutionStart = 1,
    /// It ends.
    ExecutionEnd = 2,
    /// A statement starts inside it.
    NestedStart = 3,
    /// That statement ends.
    NestedEnd = 4,
    /// A transaction that wrote starts to commit.
    CommitStart = 5,
    /// A transaction has committed.
    Commit = 6,
    /// A transaction has rolled back.
    Abort = 7,
    /// The session is idle until the next execution starts.
    Idle = 8,
    /// The same, with a transaction open.
    IdleInTransaction = 9,
    /// Records were overwritten before they were read.
    Lost = 10,
    /// The wait in progress, or the one that the session died in.
    UnfinishedWait = 11,
    /// The execution in progress, or the one that the session died in.
    UnfinishedExecution = 12,
}
named!(TraceKind {
    Wait => "wait",
    ExecutionStart => "execution_start",
    ExecutionEnd => "execution_end",
    NestedStart => "nested_start",
    NestedEnd => "nested_end",
    CommitStart => "commit_start",
    Commit => "commit",
    Abort => "abort",
    Idle => "idle",
    IdleInTransaction => "idle_in_transaction",
    Lost => "lost",
    UnfinishedWait => "unfinished_wait",
    UnfinishedExecution => "unfinished_execution",
});

/// One wait or marker of a session.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceEntry {
    /// Its position in the ring. Some entries take two records, so positions can be skipped.
    pub seq: u64,
    /// What it stands for.
    pub kind: TraceKind,
    /// When the wait began or the marker was set. [`TraceKind::Lost`] has no time.
    pub started_at: Option<Timestamp>,
    /// For a wait, what was waited for.
    pub event: Option<EventName>,
    /// For a wait, how long.
    pub duration: Option<Nanos>,
    /// For a wait, what it belongs to.
    pub activity: Option<Activity>,
    /// The execution that it is part of.
    pub execution_id: Option<u64>,
    /// That execution's query.
    pub queryid: Option<i64>,
    /// The innermost nested statement that it is part of.
    pub nested_queryid: Option<i64>,
    /// How many nested statements it is inside.
    pub depth: u32,
    /// For a lock wait, which lock and in what mode. For the end of an execution that queued and never had a query
    /// id, and for a nested statement's start and end, the text without literals.
    pub detail: Option<Text>,
    /// For [`TraceKind::Lost`], how many records.
    pub lost_records: u64,
    /// For [`TraceKind::ExecutionEnd`] and [`TraceKind::UnfinishedExecution`], the whole execution.
    pub execution: Option<Execution>,
}

/// Picks the executions out of a trace, and works out how much of each the ring has lost.
#[derive(Debug, Default)]
pub struct Executions {
    id: Option<u64>,
    /// The trace has its start, no record lost since, and no unfinished wait.
    may_lack_latest: bool,
    waits: u64,
    waited: Nanos,
}

impl Executions {
    /// Takes the next entry of the trace, and returns the execution that it closes, if any.
    pub fn feed(&mut self, entry: &TraceEntry) -> Option<Execution> {
        if entry.execution_id.is_some() && entry.execution_id != self.id {
            let may_lack_latest = entry.kind == TraceKind::ExecutionStart;
            *self = Self { id: entry.execution_id, may_lack_latest, ..Self::default() };
        }
        self.may_lack_latest &= !matches!(entry.kind, TraceKind::Lost | TraceKind::UnfinishedWait);
        if let (Some(_), Some(duration)) = (entry.execution_id, entry.duration) {
            self.waits += 1;
            self.waited += duration;
        }
        let execution = entry.execution.clone()?;
        let missing = execution.waits.saturating_sub(self.waits);
        // A trace leaves out a wait that began while it was being opened.
        let is_latest = missing == 1 && self.may_lack_latest && entry.kind == TraceKind::UnfinishedExecution;
        let lost_waits = if is_latest { 0 } else { missing };
        let lost = if lost_waits == 0 { Nanos(0) } else { execution.waited - self.waited };
        Some(Execution { lost_waits, lost, ..execution })
    }
}
