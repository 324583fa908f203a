//! Whether two readings can be compared, and what finished between them.

use super::finished;
use super::reading::Reading;
use crate::model::{IdleInTransaction, Query, Session, Totals};
use crate::units::SessionId;

/// Why one reading cannot be subtracted from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Break {
    /// Everything was reset in between.
    Reset,
    /// The host was stopped and started. Totals carry on through a crash restart.
    Restart,
    /// They are of different data directories.
    OtherCluster,
}

impl Break {
    /// The name that users see.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::Restart => "restart",
            Self::OtherCluster => "other_cluster",
        }
    }
}

/// Two readings with no [`Break`] between them.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub(super) earlier: &'a Reading,
    pub(super) later: &'a Reading,
}

impl Reading {
    /// What has changed since `earlier`, or why that cannot be told.
    pub fn since<'a>(&'a self, earlier: &'a Self) -> Result<Change<'a>, Break> {
        let (now, then) = (&self.overview.snapshot.info, &earlier.overview.snapshot.info);
        if now.segment_id != then.segment_id {
            Err(if now.data_directory == then.data_directory { Break::Restart } else { Break::OtherCluster })
        } else if now.reset_at != then.reset_at {
            Err(Break::Reset)
        } else {
            Ok(Change { earlier, later: self })
        }
    }
}

impl Change<'_> {
    /// The waits that finished, for each type of process.
    pub fn totals(&self) -> Vec<Totals> {
        finished::totals(&self.later.overview.snapshot, &self.earlier.overview.snapshot)
    }

    /// How much of the idle waits that finished was inside a transaction.
    pub fn idle_in_transaction(&self) -> Vec<IdleInTransaction> {
        let since = |now: &IdleInTransaction| match IdleInTransaction::find(
            &self.earlier.overview.idle_in_transaction,
            &now.of,
        ) {
            Some(then) => IdleInTransaction {
                of: now.of.clone(),
                calls: now.calls.saturating_sub(then.calls),
                total: now.total - then.total,
            },
            None => now.clone(),
        };
        self.later.overview.idle_in_transaction.iter().map(since).collect()
    }

    /// The executions that finished, for each query that had any. Those of a query that was folded away
    /// meanwhile are in the "other" row.
    pub fn queries(&self) -> Vec<Query> {
        finished::queries(&self.later.queries, &self.earlier.queries)
    }

    /// A session as it is now, but with only the waits that finished and the `CPU*` that it gained. `None` if
    /// either reading lacks it, or it was reset in between.
    pub fn session(&self, id: SessionId) -> Option<Session> {
        let (now, then) = (self.later.whole_session(id)?, self.earlier.whole_session(id)?);
        let (waits, cpu) = (finished::waits(&now.waits, &then.waits), now.cpu - then.cpu);
        (now.resets == then.resets).then_some(Session { waits, cpu, ..now })
    }
}
