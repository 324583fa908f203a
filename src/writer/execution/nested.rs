//! Marks the statements that run inside an execution.

use super::{Tracker, Writer};
use crate::format::record::Record;
use crate::format::slot::Nesting;
use crate::model::TraceKind;

/// Nested statements this deep are still marked, but the slot does not name them once one inside has ended.
pub(super) const NAMED_DEPTH: usize = 32;

impl Writer {
    pub fn begin_nested(&mut self, queryid: u64) {
        self.settle_if_traced();
        if self.tracker.execution != 0 {
            if let Some(place) = self.tracker.nested.get_mut(self.tracker.depth) {
                *place = queryid;
            }
            self.tracker.depth += 1;
            self.tracker.is_tidy = false;
            self.trace_nested(TraceKind::NestedStart, queryid, self.tracker.depth, queryid);
        }
    }

    pub fn end_nested(&mut self, queryid: u64) {
        self.settle_if_traced();
        let tracker = &mut self.tracker;
        if tracker.execution != 0 && tracker.depth != 0 {
            tracker.depth -= 1;
            let outer = tracker.nested.get(tracker.depth.wrapping_sub(1)).copied().unwrap_or(0);
            self.trace_nested(TraceKind::NestedEnd, queryid, self.tracker.depth + 1, outer);
        }
    }

    /// Ends the nested statements that never returned, as when the process exits from inside them.
    #[inline(always)]
    pub(super) fn leave_nested(&mut self) {
        if self.tracker.depth != 0 {
            self.end_all_nested();
        }
    }

    #[cold]
    #[inline(never)]
    fn end_all_nested(&mut self) {
        for level in (0..self.tracker.depth).rev() {
            self.end_nested(self.tracker.nested.get(level).copied().unwrap_or(0));
        }
    }

    /// This comes before the depth changes, since it may end the tracing and with it the nested statements.
    fn settle_if_traced(&mut self) {
        if self.ring.is_some() {
            self.settle();
        }
    }

    fn trace_nested(&mut self, kind: TraceKind, queryid: u64, depth: usize, innermost: u64) {
        if self.ring.is_some() {
            self.trace_nested_text(queryid);
            let now = self.clock().now();
            self.trace(|execution| Record::nested(execution, kind, now, queryid, depth as u32));
            let Tracker { execution, depth, .. } = self.tracker;
            self.claim.body.nesting.publish(&Nesting { execution, depth: depth as u64, queryid: innermost });
        }
    }
}
