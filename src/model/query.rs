//! Totals by query.

use super::{EventName, Text};
use crate::histogram::Distribution;
use crate::units::Nanos;

/// One query's waits for one event.
#[derive(Clone, Debug, PartialEq)]
pub struct QueryWait {
    /// What was waited for.
    pub event: EventName,
    /// How often.
    pub calls: u64,
    /// How long in all.
    pub total: Nanos,
}

/// The finished executions of one query, by one role in one database.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// The database.
    pub dbid: Option<u32>,
    /// The role.
    pub userid: Option<u32>,
    /// `None` for the executions that had no id, and for the "other" row.
    pub queryid: Option<i64>,
    /// Whether this is the time of parallel workers, which overlaps their leader's.
    pub worker: bool,
    /// Whether this is the row that rare queries are folded into. There is one for leaders, one for workers.
    pub other: bool,
    /// Tells this row from an earlier one of the same query, which was folded away. 0 for the "other" row.
    pub serial: u64,
    /// The statement, without its literals and comments.
    pub text: Option<Text>,
    /// How many executions.
    pub executions: u64,
    /// Their `CPU*`.
    pub cpu: Nanos,
    /// Their waits, sorted by name.
    pub waits: Vec<QueryWait>,
}

impl Query {
    /// Stands in place of what was too small to keep.
    pub(crate) const OTHER: &str = "<other>";
    /// Stands for the text of the executions that had no id.
    pub(crate) const NO_ID: &str = "<no query id>";

    /// The time that the executions took.
    pub fn elapsed(&self) -> Nanos {
        self.cpu + self.waits.iter().map(|wait| wait.total).sum()
    }
}

/// All that is known of a query.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QueryDetails {
    /// Its totals.
    pub query: Query,
    /// What its database was called when its row was made, if the session knew.
    pub datname: Option<Text>,
    /// The same for its role.
    pub usename: Option<Text>,
    /// How long its executions took. A segment of release 1.0 does not say.
    pub latency: Option<Distribution>,
    /// How many of them failed. Nor this.
    pub errors: Option<u64>,
    /// The scheduler's time on a processor, where that is known. It overlaps the waits.
    pub on_cpu: Option<Nanos>,
    /// Its time in the run queue, likewise.
    pub run_queue: Option<Nanos>,
}
