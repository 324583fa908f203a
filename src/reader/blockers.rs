//! The blocker log and the sessions that queue, by name.

use std::collections::BTreeMap;

use super::names::Legend;
use crate::Result;
use crate::format::blockers::{BlockerRow, Blocking, BlockingDetails, StatementList};
use crate::format::plain::nonzero;
use crate::format::published::Published;
use crate::format::stamped::Stamped;
use crate::format::tables::Table;
use crate::model::{Blocker, BlockerEntry, QueuedSession, RelationKey, SessionState, Text};
use crate::segment::names::NameKind;
use crate::segment::relations::Relations;
use crate::segment::{Claim, Segment};
use crate::units::{Nanos, Ticks};

/// An entry that only the monitor keeps open counts as over when that has not touched it for this long.
const TRUSTED_FOR: Nanos = Nanos::from_millis(5000);

pub(super) fn read(segment: &Segment) -> Result<Vec<BlockerEntry>> {
    Ok(read_from(segment, 0)?.into_iter().map(|(_, entry)| entry).collect())
}

/// The entries from a position on, each with its own.
pub fn read_from(segment: &Segment, first: u64) -> Result<Vec<(u64, BlockerEntry)>> {
    crate::headroom::ensure()?;
    let (legend, relations, mut lists) = (Legend::of(segment), Relations::of(segment), BTreeMap::new());
    let sessions: BTreeMap<_, _> = segment.sessions().map(|claim| (claim.id, claim)).collect();
    let has_monitor = segment.has_monitor();
    let mut entries = Vec::new();
    entries.try_reserve_exact(segment.used(Table::Blockers))?;
    for position in segment.log_positions(Table::Blockers).filter(|&position| position >= first) {
        crate::headroom::ensure()?;
        let Some(row) = segment.log_row::<BlockerRow>(position) else { continue };
        let Some(entry) = row.entry.read(position) else { continue };
        let details = segment.log_row::<Published<BlockingDetails>>(position).and_then(Published::read);
        let details = details.filter(|details| details.position_plus_one == position.wrapping_add(1));
        let latest = sessions
            .get(&entry.waiter.session)
            .and_then(|waiter| latest_word(segment, waiter, position, &entry));
        let until = Ticks(row.until.acquire()).max(latest.map_or(Ticks(0), |(until, _)| until));
        if row.entry.read_with(position, |_| ()).is_none() {
            continue;
        }
        let is_kept_open = has_monitor
            && details.is_some_and(|details| details.flags & BlockingDetails::IS_OPEN != 0)
            && segment.clock.scale.between(until, segment.clock.now()) < TRUSTED_FOR;
        let edge = Blocker {
            duration: segment.clock.scale.between(entry.start, until),
            ongoing: is_kept_open || latest.is_some_and(|(_, ongoing)| ongoing),
            ..edge_of(&entry, &legend)
        };
        let own = RelationKey { dbid: entry.dbid as u32, ..RelationKey::default() };
        let list = details.and_then(|details| details.statements_plus_one.checked_sub(1));
        let entry = BlockerEntry {
            tuple: legend.names.tuple(&entry.subject),
            datname: relations.get(segment, &own).and_then(|name| name.datname),
            relname: relations
                .get(segment, &legend.names.object(&entry.subject, own.dbid).key)
                .and_then(|name| name.relname),
            blocker_statements: list
                .and_then(|at| lists.entry(at).or_insert_with(|| statements_at(segment, at)).clone()),
            ..edge.into()
        };
        let entry = match details {
            Some(details) => with_details(entry, &details),
            None => entry,
        };
        entries.push((position, entry));
    }
    Ok(entries)
}

fn edge_of(entry: &Blocking, Legend { names, timeline }: &Legend) -> Blocker {
    let Blocking { waiter, blocker, subject, .. } = entry;
    Blocker {
        session_id: waiter.session,
        pid: waiter.pid as u32,
        dbid: nonzero(entry.dbid),
        userid: nonzero(waiter.userid),
        query: waiter.query.text(),
        blocker_session_id: Some(blocker.session).filter(|id| id.0 != 0),
        blocker_pid: nonzero(blocker.pid),
        blocker_xid: nonzero(entry.blocker_xid),
        blocker_userid: nonzero(blocker.userid),
        blocker_application_name: entry.blocker_application_name.text(),
        blocker_state: entry.blocker_state.text(),
        blocker_query: blocker.query.text(),
        locktype: names.get(NameKind::Subject, subject.subject_type().into()),
        mode: names.get(NameKind::Mode, subject.mode().into()),
        relation: names.relation(subject),
        detail: Some(names.describe(subject)),
        started_at: timeline.time_of(entry.start),
        ..Blocker::default()
    }
}

fn with_details(entry: BlockerEntry, details: &BlockingDetails) -> BlockerEntry {
    let (blocker_state, blocker_query) = (details.blocker_state.text(), details.blocker_query.text());
    BlockerEntry {
        edge: Blocker { blocker_state, blocker_query, ..entry.edge },
        is_rest: details.flags & BlockingDetails::IS_REST != 0,
        waiters: details.waiters,
        leader_pid: nonzero(details.waiter_leader_pid),
        blocker_waits: details.flags & BlockingDetails::BLOCKER_WAITS != 0,
        blocker_usename: details.blocker_usename.text(),
        blocker_backend_type: details.blocker_backend_type.text(),
        blocker_client_addr: details.blocker_client_addr.text(),
        blocker_xact_start: Some(details.blocker_xact_start).filter(|start| start.0 != 0),
        ..entry
    }
}

fn statements_at(segment: &Segment, position: u64) -> Option<Vec<Text>> {
    let list = segment.log_row::<Stamped<StatementList>>(position)?.read(position)?;
    Some(BlockerEntry::statements_in(&list.text()?))
}

/// What the waiter's own slot says of an entry, if its latest wait is that one: until when, and whether still.
fn latest_word(
    segment: &Segment,
    waiter: &Claim<'_>,
    position: u64,
    entry: &Blocking,
) -> Option<(Ticks, bool)> {
    let is_live = segment.state(waiter.slot) == SessionState::Live;
    let (wait, _) = waiter.subject_wait().filter(|(_, episode)| episode.start == entry.episode)?;
    let is_watched = waiter.body.watches.iter().any(|watch| watch.get() == position.wrapping_add(1));
    let word = match wait.end {
        Some(end) => (end, is_live && !wait.is_finished),
        None if is_live => (segment.clock.now(), true),
        None => (segment.ended_at(waiter), false),
    };
    (is_watched && waiter.slot.is_still(waiter.id)).then_some(word)
}

pub(super) fn queued_sessions(segment: &Segment) -> Result<Vec<QueuedSession>> {
    let mut sessions = Vec::new();
    for claim in segment.sessions() {
        let progress =
            claim.body.progress.read().filter(|progress| progress.start.0 != 0).unwrap_or_default();
        let statement = (progress.execution != 0 && progress.query.queryid == 0)
            .then(|| claim.body.statement.read(progress.execution))
            .flatten();
        let episode = claim.subject_wait().filter(|(wait, _)| !wait.is_finished).map(|(_, episode)| episode);
        let pids = episode.and_then(|episode| claim.body.blocked_by.read(episode.start.0));
        if (statement.is_some() || pids.is_some()) && claim.slot.is_still(claim.id) {
            crate::headroom::ensure()?;
            sessions.try_reserve(1)?;
            sessions.push(QueuedSession {
                session_id: claim.id,
                execution_id: progress.execution,
                statement: statement.and_then(|statement| statement.text()),
                is_blocked: pids.is_some(),
                blocker_pid: pids.and_then(|pids| nonzero(pids & 0xFFFF_FFFF)),
                root_pid: pids.and_then(|pids| nonzero(pids >> 32)),
            });
        }
    }
    sessions.sort_unstable_by_key(|session| session.session_id);
    Ok(sessions)
}
