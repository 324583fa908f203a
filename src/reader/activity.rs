//! Queries, history and blockers, by name.

use std::collections::BTreeMap;

use super::Legend;
use super::load::Sums;
use super::names::Names;
use crate::Result;
use crate::format::key::EventKey;
use crate::format::plain::nonzero;
use crate::format::tables::{BlockerRow, Blocking, Point, PointEvent, Table};
use crate::model::{Blocker, EventName, HistoryPoint, Query, QueryWait, SessionState};
use crate::segment::names::NameKind;
use crate::segment::{Claim, Segment};
use crate::units::{Ticks, WaitEvent};

pub(super) fn queries(segment: &Segment) -> Result<Vec<Query>> {
    let (names, readings) = (Names::of(segment), segment.read_queries()?);
    let mut queries = Vec::new();
    queries.try_reserve_exact(readings.len())?;
    for reading in readings {
        crate::headroom::ensure()?;
        let waits = reading.totals.waits.iter().filter(|tally| tally.calls != 0);
        let waits = waits.map(|tally| (names.key(EventKey(tally.key)), tally.calls, tally.time));
        let sums = Sums::from_waits(reading.totals.cpu, waits);
        let key = reading.key.unwrap_or_default();
        let text = match reading.key {
            None => Some("<other>".into()),
            Some(key) if key.queryid == 0 => Some("<no query id>".into()),
            Some(_) => reading.text.and_then(|text| text.text()),
        };
        let query = Query {
            dbid: nonzero(key.database_and_role >> 32),
            userid: nonzero(key.database_and_role & 0xFFFF_FFFF),
            queryid: Some(key.queryid as i64).filter(|&id| id != 0),
            worker: reading.is_worker,
            other: reading.key.is_none(),
            serial: reading.serial,
            text,
            executions: reading.totals.executions,
            cpu: sums.cpu,
            waits: sums
                .waits
                .into_iter()
                .map(|(event, (calls, total))| QueryWait { event, calls, total })
                .collect(),
        };
        // A query in its first execution is kept, for the sake of its text.
        if !query.other || query.elapsed().0 != 0 {
            queries.push(query);
        }
    }
    // Workers store no text. Each sorts just after its leader, and takes that one's.
    let query_of = |query: &Query| (query.other, query.dbid, query.userid, query.queryid);
    queries.sort_unstable_by_key(|query| (query_of(query), query.worker));
    for pair in queries.chunk_by_mut(|a, b| query_of(a) == query_of(b)) {
        if let [leader, worker] = pair {
            worker.text = leader.text.clone();
        }
    }
    Ok(queries)
}

pub(super) fn history(segment: &Segment) -> Result<Vec<HistoryPoint>> {
    let names = Names::of(segment);
    let mut points = Vec::new();
    points.try_reserve_exact(segment.used(Table::History))?;
    for point in segment.log::<Point>() {
        crate::headroom::ensure()?;
        let waits = point.waits.iter().filter(|&&load| load != PointEvent::default()).map(|load| {
            let event = match load.calls_above_event as u32 {
                0 => EventName::overflow(),
                event => names.event(WaitEvent(event), point.epoch as u32),
            };
            (event, load.calls_above_event >> 32, load.time)
        });
        points.push(Sums::from_waits(point.cpu, waits).into_point(point.at, point.interval));
    }
    Ok(points)
}

pub(super) fn blockers(segment: &Segment) -> Result<Vec<Blocker>> {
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
