//! The part of the idle waits that was inside a transaction.

use super::names::Names;
use crate::Result;
use crate::format::key::EventKey;
use crate::model::{IdleInTransaction, Text};
use crate::segment::Segment;
use crate::units::{Nanos, SessionId};

pub struct IdleSplit<'a> {
    is_known: bool,
    names: &'a Names,
    parts: Vec<IdleInTransaction>,
}

impl<'a> IdleSplit<'a> {
    pub fn new(segment: &Segment, names: &'a Names) -> Self {
        // Format 1 has one key for both kinds of idle wait.
        Self { is_known: segment.header().version.get() as u32 > 1, names, parts: Vec::new() }
    }

    /// Takes the keys, calls and times of a session, or of the totals of a type.
    pub fn add(
        &mut self,
        session: Option<SessionId>,
        backend_type: &Text,
        sums: impl Iterator<Item = (EventKey, u64, Nanos)>,
    ) -> Result<()> {
        let is_split = |key: EventKey| self.is_known && key.is_idle() && !key.is_overflow();
        for (key, calls, total) in sums.filter(|&(key, calls, _)| is_split(key) && calls != 0) {
            let (calls, total) = if key.is_in_transaction() { (calls, total) } else { (0, Nanos(0)) };
            self.parts.try_reserve(1)?;
            self.parts.push(IdleInTransaction {
                of: (session, backend_type.clone(), self.names.key(key)),
                calls,
                total,
            });
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<IdleInTransaction> {
        self.parts.sort_unstable_by(|a, b| a.of.cmp(&b.of));
        self.parts.dedup_by(|next, kept| {
            if next.of == kept.of {
                (kept.calls, kept.total) = (kept.calls.wrapping_add(next.calls), kept.total + next.total);
            }
            next.of == kept.of
        });
        self.parts
    }
}
