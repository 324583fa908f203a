//! The texts of nested statements. They go to the session's own ring, so they take no lock and no query's row.
//!
//! A text comes before a marker of its statement, but only once in each eighth of the ring. So a loop does not
//! fill the ring with texts, and a statement that has lapped the ring is named again at its end.

use std::collections::BTreeMap;

use super::Writer;
use crate::Result;
use crate::format::plain::ShortStatement;
use crate::format::record::Record;

/// Past this many, all but those of the open statements are forgotten, and asked for again.
const MAX_TEXTS: usize = 1024;
const REPEATS_IN_A_LAP: u64 = 8;

struct Known {
    text: Box<[u8]>,
    /// Where in the ring its latest copy ends.
    position: Option<u64>,
}

/// By query id. Most sessions never have a map, and so do not page in its code as they end.
#[derive(Default)]
pub(super) struct NestedTexts(Option<BTreeMap<u64, Known>>);

impl Writer {
    /// Whether the host should give [`Writer::add_nested_text`] before it begins this statement.
    pub fn lacks_nested_text(&self, queryid: u64) -> bool {
        let texts = self.tracker.nested_texts.0.as_ref();
        self.ring.is_some() && queryid != 0 && texts.is_none_or(|texts| !texts.contains_key(&queryid))
    }

    /// Keeps a statement's text, without its literals and comments, for the markers that follow.
    pub fn add_nested_text(&mut self, queryid: u64, sql: &[u8]) -> Result<()> {
        crate::headroom::ensure_little()?;
        let texts = self.tracker.nested_texts.0.get_or_insert_default();
        let open = self.tracker.nested.iter().take(self.tracker.depth);
        if texts.len() >= MAX_TEXTS {
            texts.retain(|id, _| open.clone().any(|open| open == id));
        }
        texts.insert(
            queryid,
            Known { text: ShortStatement::of_statement(sql).bytes().into(), position: None },
        );
        Ok(())
    }

    /// For a marker that is about to be written.
    pub(super) fn trace_nested_text(&mut self, queryid: u64) {
        if let Some(ring) = &mut self.ring
            && let Some(known) =
                self.tracker.nested_texts.0.as_mut().and_then(|texts| texts.get_mut(&queryid))
            && !known.position.is_some_and(|position| ring.holds_in_newest(position, REPEATS_IN_A_LAP))
            && self.claim.body.identity.current().hides_text == 0
        {
            let execution = self.tracker.execution;
            Record::text(execution, &known.text).for_each(|record| ring.push(record));
            known.position = Some(ring.position());
            ring.push(Record::nested_text(execution, queryid));
        }
    }
}
