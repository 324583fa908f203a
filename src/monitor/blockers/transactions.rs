//! What a blocker's transaction has run, in words. Many entries have the same list, so the lists have a log of their own.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::format::blockers::{STATEMENT_LIST_WORDS, StatementList};
use crate::format::plain::ShortStatement;
use crate::format::slot::QueryKey;
use crate::format::stamped::Stamped;
use crate::format::tables::Table;
use crate::format::transaction::Step;
use crate::model::{Query, Text};
use crate::segment::{Claim, Segment};
use crate::sync::{attempts, before_recheck};

const CUT: &str = "...";

#[derive(Default)]
pub struct Transactions {
    /// By the hash of a list.
    positions: HashMap<u64, u64>,
}

impl Transactions {
    /// Where the log has a session's list, if that has any statement. `running` is what the host says that it runs.
    pub fn position_for(
        &mut self,
        segment: &Segment,
        claim: &Claim<'_>,
        running: &ShortStatement,
    ) -> Option<u64> {
        let list = list_of(segment, claim, running)?;
        let is_held = |&position: &u64| {
            segment
                .log_row::<Stamped<StatementList>>(position)
                .is_some_and(|row| row.read(position) == Some(list))
        };
        let hash = FixedState::default().hash_one(list);
        if let Some(position) = self.positions.get(&hash).copied().filter(is_held) {
            return Some(position);
        }
        let position = segment.append(|row: &Stamped<StatementList>, at| row.write(at, &list)).ok()?;
        let capacity = segment.store.capacity(Table::Transactions) as u64;
        self.positions.retain(|_, earlier| position - *earlier < capacity);
        self.positions.insert(hash, position);
        Some(position)
    }
}

fn list_of(segment: &Segment, claim: &Claim<'_>, running: &ShortStatement) -> Option<StatementList> {
    let (body, is_collecting) = (claim.body, claim.body.capture.read()?.level != 0);
    let (steps, latest) = attempts(100).find_map(|_| {
        let ((version, progress), steps) = (body.progress.read_versioned()?, body.transaction.read());
        // Pairs with the fence with which the next execution publishes its progress.
        before_recheck();
        (body.progress.version() == version).then_some((steps, progress.query))
    })?;
    let text_of = |query: QueryKey| -> Option<Text> { segment.describe_query(&query)?.0?.text() };
    let unknown = |queryid: u64| match queryid as i64 {
        0 => Query::NO_ID.into(),
        id => format!("<query {id}>").into(),
    };
    let line = |step: &Step| match *step {
        Step::Unknown => "<before it collected>".into(),
        Step::More(count) => format!("<{count} more>").into(),
        Step::Ran([queryid, database_and_role]) => {
            text_of(QueryKey { queryid, database_and_role, worker: 0 }).unwrap_or_else(|| unknown(queryid))
        }
        Step::Running => {
            text_of(latest).or_else(|| running.text()).unwrap_or_else(|| unknown(latest.queryid))
        }
    };
    let lines = Vec::from_iter(steps.iter().map(line));
    (is_collecting && !lines.is_empty() && claim.slot.is_still(claim.id)).then(|| packed(&lines))
}

/// Cuts the longest lines until all fit.
fn packed(lines: &[Text]) -> StatementList {
    let fits = |most: &usize| {
        lines.iter().map(|line| line.len().min(*most) + 1).sum::<usize>() <= 8 * STATEMENT_LIST_WORDS
    };
    let most = (16..=1024).rev().step_by(8).find(fits).unwrap_or(16);
    let cut = |line: &Text| {
        let kept =
            if line.len() <= most { line } else { &line[..line.floor_char_boundary(most - CUT.len())] };
        kept.replace('\n', " ") + if line.len() <= most { "" } else { CUT }
    };
    StatementList::new(Vec::from_iter(lines.iter().map(cut)).join("\n").as_bytes())
}
