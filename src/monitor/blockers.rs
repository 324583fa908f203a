//! Writing the blocker log.
//!
//! Long waits are found in the segment, which costs the host nothing. Only about those is the host asked, and
//! only so often, since answering takes its lock manager's locks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::PERIOD;
use crate::format::blockers::{BlockerRow, Blocking, Party};
use crate::format::plain::ShortStatement;
use crate::format::slot::BLOCKERS_PER_WAIT;
use crate::format::tables::Table;
use crate::model::Counter;
use crate::segment::{Claim, Segment};
use crate::sync::before_overwrite;
use crate::units::{Nanos, SessionId, Ticks};

/// How many waits the host is asked about in each [`PERIOD`].
const LOOKUPS_PER_PERIOD: usize = 5;
/// A wait that goes on is asked about again after this long, since its blockers may have changed.
const LOOKUP_AGAIN: Nanos = Nanos::from_millis(1000);
const SHORTEST_SLEEP: Nanos = Nanos::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiter {
    /// When the host was last asked about this episode. Those never asked about sort first.
    asked: Option<Ticks>,
    episode: Ticks,
    id: SessionId,
    slot: usize,
}

pub struct Watcher {
    segment: Arc<Segment>,
    waiters: BTreeMap<SessionId, Waiter>,
    /// Most urgent last.
    queue: Vec<Waiter>,
    asking: Option<Waiter>,
    /// When each of the last few lookups was made, oldest first.
    lookups: [Ticks; LOOKUPS_PER_PERIOD],
}

impl Watcher {
    pub(super) fn new(segment: Arc<Segment>) -> Self {
        Self {
            segment,
            waiters: BTreeMap::new(),
            queue: Vec::new(),
            asking: None,
            lookups: Default::default(),
        }
    }

    /// Queues the waits that are due for a lookup, and says when the next one can be.
    pub(super) fn scan(&mut self, after: Nanos) -> Nanos {
        let segment = &*self.segment;
        let now = segment.clock.now();
        let since = |ticks| segment.clock.scale.between(ticks, now);
        let (mut sleep, earlier) = (after, std::mem::take(&mut self.waiters));
        for claim in segment.sessions().filter(|claim| claim.slot.life.is_held()) {
            let Some((_, episode)) = claim.subject_wait().filter(|(wait, _)| !wait.is_finished) else {
                continue;
            };
            if since(episode.start) < after {
                sleep = sleep.min(after - since(episode.start));
                continue;
            }
            let asked = earlier
                .get(&claim.id)
                .filter(|known| known.episode == episode.start)
                .and_then(|known| known.asked);
            self.waiters
                .insert(claim.id, Waiter { asked, episode: episode.start, id: claim.id, slot: claim.index });
        }
        // Those that were due but ended before their turn came.
        let is_gone =
            |waiter: &&Waiter| self.waiters.get(&waiter.id).is_none_or(|now| now.episode != waiter.episode);
        let missed = earlier.values().filter(|waiter| waiter.asked.is_none()).filter(is_gone).count();
        if missed != 0 {
            segment.counter(Counter::BlockersDropped).add(missed as u64);
        }
        let is_due = |waiter: &Waiter| waiter.asked.is_none_or(|asked| since(asked) >= LOOKUP_AGAIN);
        self.queue = self.waiters.values().copied().filter(is_due).collect();
        self.queue.sort_unstable_by(|a, b| b.cmp(a));
        sleep.max(SHORTEST_SLEEP)
    }

    /// The process to ask the host about next, if one is due and the rate allows.
    pub fn next_waiter(&mut self) -> Option<u32> {
        let now = self.segment.clock.now();
        self.asking = None;
        if self.segment.clock.scale.between(self.lookups[0], now) < PERIOD {
            return None;
        }
        let waiter = self.queue.pop()?;
        self.lookups.rotate_left(1);
        self.lookups[LOOKUPS_PER_PERIOD - 1] = now;
        self.waiters.insert(waiter.id, Waiter { asked: Some(now), ..waiter });
        self.asking = Some(waiter);
        self.segment.counter(Counter::BlockerLookups).add(1);
        self.segment.session_at(waiter.slot).map(|claim| claim.slot.pid.get() as u32)
    }

    /// Takes the host's answer. Of each blocker, only the blocker's own fields need be filled in.
    pub fn report(&mut self, query: ShortStatement, blockers: &[Blocking]) {
        let segment = &*self.segment;
        let now = segment.clock.now();
        let Some(waiter) = self.asking.take().filter(|_| !blockers.is_empty()) else { return };
        let Some(claim) = segment.session_at(waiter.slot).filter(|claim| claim.id == waiter.id) else {
            return;
        };
        // If it has moved on to another wait, the answer may be about that one.
        let Some(episode) = claim.body.episode.read().filter(|episode| episode.start == waiter.episode)
        else {
            return;
        };
        let Some(identity) = claim.body.identity.read().filter(|_| claim.slot.is_still(claim.id)) else {
            return;
        };
        let is_waiting = claim.subject_wait().is_some_and(|(wait, _)| !wait.is_finished);
        let seen_at = if is_waiting { now } else { self.lookups[LOOKUPS_PER_PERIOD - 1] };

        let known = self.watched(&claim, episode.start);
        let mut watches = [0; BLOCKERS_PER_WAIT];
        for (watch, found) in watches.iter_mut().zip(blockers) {
            let is_same = |entry: &Blocking| match found.blocker.pid {
                0 => entry.blocker_xid == found.blocker_xid,
                pid => entry.blocker.pid == pid,
            };
            if let Some((position, ..)) = known.iter().find(|(_, _, entry)| is_same(entry)) {
                *watch = position + 1;
                continue;
            }
            let entry = Blocking {
                waiter: party(
                    &claim,
                    Party { pid: claim.slot.pid.get(), userid: identity.userid, query, ..Party::default() },
                ),
                blocker: segment
                    .session_of_pid(found.blocker.pid as u32)
                    .map_or(found.blocker, |it| party(&it, found.blocker)),
                episode: episode.start,
                start: if known.is_empty() { episode.start } else { seen_at },
                dbid: identity.dbid,
                subject: episode.subject,
                ..*found
            };
            *watch = self.append(&entry, seen_at).map_or(0, |position| position + 1);
        }
        known.iter().for_each(|(_, row, _)| row.until.raise(seen_at.0));
        // A successor that got these by mistake would ignore them: each entry names its session.
        segment.write_to_body(&claim, |body| {
            body.watches.iter().zip(watches).for_each(|(word, watch)| word.release(watch))
        });
        if known.is_empty() {
            segment
                .counter(Counter::BlockersDropped)
                .add(blockers.len().saturating_sub(BLOCKERS_PER_WAIT) as u64);
        }
    }

    /// The entries of this episode that are still open.
    fn watched(&self, claim: &Claim<'_>, episode: Ticks) -> Vec<(u64, &BlockerRow, Blocking)> {
        let positions = claim.body.watches.iter().filter_map(|watch| watch.get().checked_sub(1));
        let entries = positions.filter_map(|position| {
            let row = self.segment.log_row::<BlockerRow>(position)?;
            Some((position, row, row.entry.read(position)?))
        });
        entries.filter(|(.., entry)| entry.waiter.session == claim.id && entry.episode == episode).collect()
    }

    fn append(&self, entry: &Blocking, seen_at: Ticks) -> Option<u64> {
        let segment = &*self.segment;
        let position = segment.append(|row: &BlockerRow, position| {
            row.entry.write(position, entry);
            // A reader of the entry before this one that sees the new time also sees that it is gone.
            before_overwrite();
            row.until.set(seen_at.0);
        });
        let position = position.ok();
        if position.is_none_or(|position| position >= segment.store.capacity(Table::Blockers) as u64) {
            segment.counter(Counter::BlockersDropped).add(1);
        }
        position
    }
}

/// Adds what the segment knows of a process that collects.
fn party(claim: &Claim<'_>, known: Party) -> Party {
    let hides_text = claim.body.identity.read().is_none_or(|identity| identity.hides_text != 0);
    Party {
        session: claim.id,
        query: if hides_text { ShortStatement::default() } else { known.query },
        ..known
    }
}
