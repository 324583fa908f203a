//! Keeps the text of a statement that queues before its query is known, and so may never get a query's text.

use super::{HAS_STATEMENT, Writer};
use crate::format::plain::ShortStatement;
use crate::format::record::Record;
use crate::writer::context::Request;

impl Writer {
    /// Puts the request's statement in the slot, once for each execution that needs it. Safe in a hook.
    pub(in crate::writer) fn keep_statement(&mut self, request: &Request) {
        let tracker = &mut self.tracker;
        if tracker.execution != 0
            && tracker.query.queryid == 0
            && tracker.duties & HAS_STATEMENT == 0
            && let Some(sql) = request.statement()
        {
            self.claim.body.statement.write(tracker.execution, &ShortStatement::of_statement(sql));
            tracker.duties |= HAS_STATEMENT;
        }
    }

    /// For an execution that has a text and is ending: if it still has no query, gives the text, and writes that to the ring.
    pub(super) fn take_statement(&mut self) -> Option<ShortStatement> {
        let tracker = &mut self.tracker;
        let text =
            (tracker.query.queryid == 0).then(|| self.claim.body.statement.read(tracker.execution))??;
        if let Some(ring) = &mut self.ring {
            Record::text(tracker.execution, text.bytes()).for_each(|record| ring.push(record));
        }
        Some(text)
    }
}
