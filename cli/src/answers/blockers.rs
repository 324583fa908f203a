//! The lock waits that reach into a window, and the incidents among them that pass a filter.

use std::collections::{HashMap, HashSet};
use std::ptr;

use anyhow::Result;
use waitscope::history::Origin;
use waitscope::history::{CellRow, Dimension, Question, Window};
use waitscope::model::{BlockerEntry, EventName};
use waitscope::{Nanos, SessionId};

use super::coverage;
use super::inquiry::{Answered, Inquiry};
use super::note::Note;
use crate::analysis::blocking::{self, Tree};
use crate::analysis::parties::Party;
use crate::output::human;
use crate::source::Source;
use crate::when::Span;

/// With no window, these are all that the segment's log holds.
pub fn within(inquiry: &Inquiry) -> Result<Answered<BlockerEntry>> {
    let (answer, is_windowed) = (logged(inquiry)?, inquiry.span != Span::ALWAYS);
    let mut notes = inquiry.about_source(is_windowed);
    if is_windowed {
        let (_, found) = Question::new(inquiry.question.window).load(&inquiry.store)?.read_all()?;
        notes.extend(coverage::gaps(&found.gaps).into_iter().chain(coverage::losses(&found)));
    }
    Ok(Answered { notes: [notes, answer.notes].concat(), ..answer })
}

/// The same, with no notes on the source and its gaps.
pub fn logged(inquiry: &Inquiry) -> Result<Answered<BlockerEntry>> {
    let (span, filter) = (inquiry.span, &inquiry.question.filter);
    let (source, is_windowed) = (inquiry.source, span != Span::ALWAYS || !inquiry.source.has_segment());
    let Answered { mut rows, mut notes, .. } = if is_windowed {
        around(source, span)?
    } else {
        Answered { rows: source.blockers()?, period: None, notes: vec![] }
    };
    rows.retain(|entry| blocking::reaches_into(entry, span));
    if rows.is_empty() {
        let oldest =
            source.blockers_around(Span::ALWAYS)?.entries.iter().map(|entry| entry.edge.started_at).min();
        let when = if is_windowed { "for that time" } else { "since the server started" };
        notes.push(Note::new(oldest.map_or(blocking::NONE_ON_RECORD.into(), |oldest| {
            format!(
                "no lock wait is on record {when}; the oldest on record began at {}",
                human::moment(oldest)
            )
        })));
    } else if !filter.is_empty() {
        let (all, unknown) = (rows.len() as u64, sift(inquiry, &mut rows)?);
        if unknown > 0 {
            let waits = human::counted(unknown, "lock wait");
            notes.push(Note::new(format!(
                "the filter leaves out {waits} that may match: too little is known of who took part"
            )));
        } else if rows.is_empty() {
            notes.push(Note::new(format!(
                "of {} in that time, none passes the filter",
                human::counted(all, "lock wait")
            )));
        }
    }
    Ok(Answered { rows, period: None, notes })
}

/// Those of a span and perhaps more, with a note if some could not be read.
pub fn around(source: &Source, span: Span) -> Result<Answered<BlockerEntry>> {
    let log = source.blockers_around(span)?;
    let loss = (log.damaged_blocks > 0).then(|| {
        let blocks = human::counted(log.damaged_blocks, "damaged block");
        Note::warning(format!("{blocks} of history could not be read, so lock waits may be missing"))
    });
    Ok(Answered { rows: log.entries, period: None, notes: Vec::from_iter(loss) })
}

/// The entries of the incidents with the most waiting, in their order.
pub fn heaviest(entries: &[BlockerEntry], incidents: usize) -> Vec<BlockerEntry> {
    let trees = blocking::heaviest_trees(entries);
    among(entries, &trees.iter().take(incidents).flat_map(Tree::entries).map(ptr::from_ref).collect())
}

fn among(entries: &[BlockerEntry], chosen: &HashSet<*const BlockerEntry>) -> Vec<BlockerEntry> {
    entries.iter().filter(|&entry| chosen.contains(&ptr::from_ref(entry))).cloned().collect()
}

/// Keeps the entries whose waiter or blocker passes, each with its whole tree, so that the cause stays in sight.
/// Counts those of the rest that may have passed.
fn sift(inquiry: &Inquiry, entries: &mut Vec<BlockerEntry>) -> Result<u64> {
    let (filter, sessions) = (&inquiry.question.filter, inquiry.source.snapshot()?.sessions);
    let cells = cells_of_waiters(inquiry, entries)?;
    let (mut kept, mut unknown) = (HashSet::new(), HashSet::new());
    for entry in entries.iter() {
        let edge = &entry.edge;
        let event = EventName { class: "Lock".into(), name: edge.locktype.clone().unwrap_or_default() };
        let session =
            sessions.iter().find(|session| session.id == edge.session_id && session.pid == edge.pid);
        let middle = edge.started_at + Nanos(edge.duration.0 / 2);
        let own = cells.get(&(edge.session_id, edge.pid)).into_iter().flatten();
        let distance =
            |cell: &&CellRow| cell.period.window.since.since(middle) + middle.since(cell.period.window.until);
        let waiter = match (own.min_by_key(distance).and_then(Party::of_cell), session) {
            (Some(party), _) => party,
            (None, Some(session)) => Party::of_session(session),
            (None, None) => Party::of_process(edge.session_id, edge.pid),
        };
        let verdicts = [&waiter, &blocker(entry, &waiter)].map(|party| party.passes(filter));
        if filter.admits_event(&event) && verdicts.contains(&Some(true)) {
            kept.insert(ptr::from_ref(entry));
        } else if filter.admits_event(&event) && verdicts.contains(&None) {
            unknown.insert(ptr::from_ref(entry));
        }
    }
    for tree in blocking::trees(entries) {
        if tree.entries().any(|entry| kept.contains(&ptr::from_ref(entry))) {
            kept.extend(tree.entries().map(ptr::from_ref));
        }
    }
    *entries = among(entries, &kept);
    Ok(unknown.difference(&kept).count() as u64)
}

/// It counts in the database of the lock, and under no query.
fn blocker(entry: &BlockerEntry, waiter: &Party) -> Party {
    let mut origin = Origin::default();
    (origin.dbid, origin.datname) = (waiter.origin.dbid, waiter.origin.datname.clone());
    (origin.userid, origin.usename) = (entry.edge.blocker_userid, entry.blocker_usename.clone());
    origin.application_name.clone_from(&entry.edge.blocker_application_name);
    origin.client_addr.clone_from(&entry.blocker_client_addr);
    origin.backend_type.clone_from(&entry.blocker_backend_type);
    let session = (entry.edge.blocker_session_id.unwrap_or_default(), entry.edge.blocker_pid.unwrap_or(0));
    let unknown = waiter.unknown.iter().copied().filter(|&it| it == Dimension::Database).collect();
    Party { session, origin, queryid: None, unknown }
}

/// The log says little of a waiter, but its cells say who it was. Of each run of like cells, this keeps one.
fn cells_of_waiters(
    inquiry: &Inquiry,
    entries: &[BlockerEntry],
) -> Result<HashMap<(SessionId, u32), Vec<CellRow>>> {
    let mut cells = HashMap::from_iter(entries.iter().map(|it| ((it.edge.session_id, it.edge.pid), vec![])));
    let starts = entries.iter().map(|entry| entry.edge.started_at);
    let ends = entries.iter().map(|entry| entry.edge.started_at + entry.edge.duration);
    let Some((since, until)) = starts.min().zip(ends.max()) else { return Ok(cells) };
    let mut question = Question::new(Window { since, until });
    question.filter.add("type", "Lock")?;
    for cell in question.cells(&inquiry.store)? {
        let cell = cell?;
        let Some(own) = cell.session.and_then(|session| cells.get_mut(&session)) else { continue };
        match own
            .last_mut()
            .filter(|last: &&mut CellRow| (last.key, &last.origin) == (cell.key, &cell.origin))
        {
            Some(last) => last.period.window.until = cell.period.window.until,
            None => own.push(cell),
        }
    }
    Ok(cells)
}
