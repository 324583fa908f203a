//! What a reader returns: plain values that no longer depend on the segment.

mod blocker;
mod history;
mod info;
mod names;
mod query;
mod relation;
mod session;
mod trace;
mod warnings;

pub use blocker::{Blocker, BlockerEntry, QueuedSession};
pub(crate) use history::ByEvent;
pub use history::{EventLoad, HistoryPoint};
pub(crate) use info::LaterCounter;
pub use info::{Counter, FullInfo, Info};
use names::named;
pub use names::{EventName, Text};
pub(crate) use query::QueryDetails;
pub use query::{Query, QueryWait};
pub use relation::RelationName;
pub(crate) use relation::{Object, RelationKey};
pub use session::{
    CurrentWait, EventStats, IdleInTransaction, IdleWaits, Level, Session, SessionState, Snapshot, Totals,
};
pub use trace::{Activity, Execution, Executions, Outcome, TraceEntry, TraceKind};
pub(crate) use warnings::Kind;
pub use warnings::{Topic, Warning};
