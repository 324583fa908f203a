//! The blocker log, by name.

use std::collections::BTreeMap;

use super::names::Legend;
use crate::Result;
use crate::format::blockers::{BlockerRow, Blocking};
use crate::format::plain::nonzero;
use crate::format::tables::Table;
use crate::model::{Blocker, SessionState};
use crate::segment::names::NameKind;
use crate::segment::{Claim, Segment};
use crate::units::Ticks;

pub(super) fn read(segment: &Segment) -> Result<Vec<Blocker>> {
    let Legend { names, timeline } = Legend::of(segment);
    let sessions: BTreeMap<_, _> = segment.sessions().map(|claim| (claim.id, claim)).collect();
    let mut blockers = Vec::new();
    blockers.try_reserve_exact(segment.used(Table::Blockers))?;
    for position in segment.log_positions(Table::Blockers) {
        crate::headroom::ensure()?;
        let Some(row) = segment.log_row::<BlockerRow>(position) else { continue };
        let Some(entry) = row.entry.read(position) else { continue };
        let latest = sessions
            .get(&entry.waiter.session)
            .and_then(|waiter| latest_word(segment, waiter, position, &entry));
        let until = Ticks(row.until.acquire()).max(latest.map_or(Ticks(0), |(until, _)| until));
        if row.entry.read_with(position, |_| ()).is_none() {
            continue;
        }
        let Blocking { waiter, blocker, subject, .. } = &entry;
        blockers.push(Blocker {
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
            duration: segment.clock.scale.between(entry.start, until),
            ongoing: latest.is_some_and(|(_, ongoing)| ongoing),
        });
    }
    Ok(blockers)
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
