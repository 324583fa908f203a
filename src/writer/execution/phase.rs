//! The life of a statement: its phases, what the host can say of it, and the one table that joins them.
//!
//! ```text
//!             begin         name         run          complete                end, or an idle wait
//!  Between ─────▶ Started ─────▶ Named ─────▶ Running ─────▶ Succeeded, Failed, ... ─────▶ Between
//! ```
//!
//! Any step may be left out. A completed execution is *held*: it stays open, because its commit may be still to
//! come, until it is ended or something comes that cannot be its own.

use crate::model::Outcome;

/// The order matters: those with no execution, then those under way, then the held ones as [`Outcome`] has them.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// The session collects nothing.
    #[default]
    Off,
    /// It began to collect in mid-statement. An execution with its start missing would show a wrong time.
    Skipping,
    Between,
    /// An idle wait has closed an execution whose commit may be still to come.
    Uncommitted,
    /// An execution is under way, and its query is not known.
    Started,
    Named,
    /// Its plan has started, so any other statement is inside it.
    Running,
    Succeeded,
    Failed,
    Suspended,
    /// It goes on if the same query is named or run next.
    Prepared,
    /// The commit that [`Phase::Uncommitted`] was waiting for.
    Committing,
}

/// What the host says, outright or in answer to a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Skip,
    Begin,
    /// Gives another query than the execution has, or its first.
    Name,
    NameAgain,
    Run,
    Complete(Outcome),
    CommitLate,
    /// A wait that is no load begins.
    Idle,
    End,
}

/// The next phase, and what happens to the execution on the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Keep(Phase),
    /// Closes it, if there is one.
    Close(Phase),
    /// The same, and opens another.
    Open(Phase),
}

impl Step {
    #[inline(always)]
    pub fn phase(self) -> Phase {
        let (Self::Keep(next) | Self::Close(next) | Self::Open(next)) = self;
        next
    }
}

impl Phase {
    /// The transition table. The first line that fits counts.
    #[inline(always)]
    pub fn after(self, input: Input) -> Step {
        use {Input::*, Phase::*, Step::*};
        match (self, input) {
            (Off, _) => Keep(Off),
            (_, End) => Close(Between),
            (Skipping, _) | (Between | Uncommitted, Skip) => Keep(Skipping),

            (Started, Name | NameAgain) | (Prepared, NameAgain) => Keep(Named),
            (Started | Named | Running, Begin | Name | NameAgain) => Keep(self),
            (_, Begin) => Open(Started),
            (_, Name | NameAgain) => Open(Named),
            (Named | Prepared, Run) => Keep(Running),

            (Between | Uncommitted, Complete(_)) => Keep(Between),
            (_, Complete(outcome)) => Keep(Self::holding(outcome)),
            (Succeeded | Suspended | Committing, Idle) => Close(Uncommitted),
            (Failed | Prepared, Idle) => Close(Between),
            (Uncommitted, CommitLate) => Open(Committing),

            (_, Skip | Run | Idle | CommitLate) => Keep(self),
        }
    }

    #[inline(always)]
    pub fn has_execution(self) -> bool {
        self >= Self::Started
    }

    /// Whether every wait is the execution's, whatever the host says of it.
    #[inline(always)]
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Started | Self::Named | Self::Running)
    }

    #[inline(always)]
    pub fn is_held(self) -> bool {
        self >= Self::Succeeded
    }

    #[inline(always)]
    fn holding(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Ok => Self::Succeeded,
            Outcome::Suspended => Self::Suspended,
            Outcome::Prepared => Self::Prepared,
            Outcome::Commit => Self::Committing,
            Outcome::Error | Outcome::Running | Outcome::Died => Self::Failed,
        }
    }

    /// That of a held execution.
    #[inline(always)]
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Succeeded => Outcome::Ok,
            Self::Failed => Outcome::Error,
            Self::Suspended => Outcome::Suspended,
            Self::Prepared => Outcome::Prepared,
            Self::Committing => Outcome::Commit,
            _ => Outcome::Running,
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::{Input::*, Phase::*, *};

    const PHASES: [Phase; 12] = [
        Off,
        Skipping,
        Between,
        Uncommitted,
        Started,
        Named,
        Running,
        Succeeded,
        Failed,
        Suspended,
        Prepared,
        Committing,
    ];

    fn steps() -> impl Iterator<Item = (Phase, Input, Step)> {
        let completions = Outcome::ALL.iter().map(|&outcome| Complete(outcome));
        let inputs =
            [Skip, Begin, Name, NameAgain, Run, CommitLate, Idle, End].into_iter().chain(completions);
        inputs.flat_map(|input| PHASES.map(|phase| (phase, input, phase.after(input))))
    }

    #[test]
    fn an_execution_comes_only_by_opening_and_goes_only_by_closing() {
        for (phase, input, step) in steps() {
            let is_right = match step {
                Step::Keep(next) => next.has_execution() == phase.has_execution(),
                Step::Close(next) => !next.has_execution(),
                Step::Open(next) => next.has_execution(),
            };
            assert!(is_right, "{phase:?} after {input:?} is {step:?}");
        }
    }

    #[test]
    fn only_an_end_closes_an_execution_that_has_no_outcome() {
        for (phase, input, step) in steps().filter(|&(phase, input, _)| phase.is_under_way() && input != End)
        {
            assert!(matches!(step, Step::Keep(_)), "{phase:?} after {input:?} is {step:?}");
        }
    }
}
