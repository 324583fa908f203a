//! Reports each finished wait that had a subject, under its query. All of this runs in hooks.

use super::{HAS_UNNAMED_LOCKS, Writer};
use crate::format::reports::LockWait;

/// The waits of an execution whose query is still to be named, as are those for its tables' locks.
#[derive(Default)]
pub(super) struct UnnamedLocks {
    waits: [LockWait; 4],
    count: usize,
}

impl Writer {
    pub(in crate::writer) fn report_lock(&mut self, wait: LockWait) {
        let tracker = &mut self.tracker;
        let may_wait = tracker.execution != 0 && !tracker.destination.is_identified();
        match tracker.unnamed_locks.waits.get_mut(tracker.unnamed_locks.count).filter(|_| may_wait) {
            Some(place) => {
                *place = wait;
                tracker.unnamed_locks.count += 1;
                tracker.duties |= HAS_UNNAMED_LOCKS;
            }
            None => self.report_locks(&[wait]),
        }
    }

    #[cold]
    pub(super) fn report_unnamed_locks(&mut self) {
        let UnnamedLocks { waits, count } = std::mem::take(&mut self.tracker.unnamed_locks);
        self.tracker.duties &= !HAS_UNNAMED_LOCKS;
        self.report_locks(waits.get(..count).unwrap_or_default());
    }

    fn report_locks(&self, waits: &[LockWait]) {
        let Some(journal) = self.segment.journal() else { return };
        let query = (self.tracker.execution != 0).then_some(self.tracker.query);
        waits.iter().for_each(|wait| journal.report_lock(self.claim.id, query, wait));
    }
}
