//! What is told of each event, query and session.

use crate::model::{CurrentWait, Session};
use crate::units::Nanos;

/// The part that an event, a query or a session had in an interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// Time within the interval.
    pub time: Nanos,
    /// Waits, or executions, that finished in it.
    pub calls: u64,
    /// Those in progress at its end.
    pub in_progress: u64,
    /// The age of the oldest of those.
    pub longest: Nanos,
}

impl Figures {
    pub(super) fn add_in_progress(&mut self, age: Nanos) {
        self.in_progress += 1;
        self.longest = self.longest.max(age);
    }
}

/// A session's wait in progress, if it is load.
pub(super) fn active_wait(session: &Session) -> Option<&CurrentWait> {
    session.wait.as_ref().filter(|wait| !wait.activity.is_idle())
}
