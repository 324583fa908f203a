//! The entries of the blocker log that are open: making them, keeping them true, and closing them.

use std::collections::BTreeMap;

use super::host::{Description, Process, ProcessId};
use super::transactions::Transactions;
use super::waiters::{Edge, Waiter, Waiters};
use crate::format::blockers::{BlockerRow, Blocking, BlockingDetails, Party};
use crate::format::plain::{Label, Plain, ShortStatement};
use crate::format::published::Published;
use crate::format::slot::BLOCKERS_PER_WAIT;
use crate::format::tables::Table;
use crate::model::Counter;
use crate::segment::{Claim, Segment};
use crate::sync::before_overwrite;
use crate::units::{Nanos, SessionId, Ticks};

/// What stands for the state of a rest's blockers, where there is more than one.
const SEVERAL_BLOCKERS: &[u8] = b"several blockers";

/// One pass over the waiters. The host is asked to describe a process at most once in it.
pub struct Round<'a> {
    pub segment: &'a Segment,
    pub waiters: &'a Waiters,
    describe: &'a mut dyn FnMut(&Process) -> Description,
    described: BTreeMap<ProcessId, (SessionId, Description)>,
    transactions: &'a mut Transactions,
    /// Where each blocker's statements are.
    listed: BTreeMap<u32, Option<u64>>,
}

impl<'a> Round<'a> {
    pub fn new(
        segment: &'a Segment,
        waiters: &'a Waiters,
        describe: &'a mut dyn FnMut(&Process) -> Description,
        transactions: &'a mut Transactions,
    ) -> Self {
        Self { segment, waiters, describe, described: BTreeMap::new(), transactions, listed: BTreeMap::new() }
    }

    /// The latest time at which an entry that is still true is known to have been.
    fn until(&self, key: EntryKey) -> Ticks {
        let EntryKey::Edge(pid, ..) = key else { return self.waiters.now };
        self.waiters.get(pid).and_then(|waiter| waiter.paused_at).unwrap_or(self.waiters.now)
    }

    /// What the host says of a process, and what its slot adds if it has one.
    fn describe(&mut self, process: &Process) -> (SessionId, Description) {
        *self.described.entry(process.id()).or_insert_with(|| {
            let mut said = (self.describe)(process);
            let Some(claim) = self.segment.session_of_pid(process.pid) else { return (SessionId(0), said) };
            let identity = claim.body.identity.read().filter(|_| claim.slot.is_still(claim.id));
            if identity.is_none_or(|identity| identity.hides_text != 0) {
                said.query = ShortStatement::default();
            }
            let identity = identity.unwrap_or_default();
            let or = |own: Label, said| if own.bytes().is_empty() { said } else { own };
            said.usename = or(identity.usename, said.usename);
            said.backend_type = or(identity.backend_type, said.backend_type);
            (claim.id, said)
        })
    }

    fn statements_of(&mut self, blocker: &Process, said: &Description) -> Option<u64> {
        *self.listed.entry(blocker.pid).or_insert_with(|| {
            let claim = self.segment.session_of_pid(blocker.pid).filter(|_| said.xact_start.0 != 0)?;
            claim.body.identity.read().filter(|identity| identity.hides_text == 0)?;
            self.transactions.position_for(self.segment, &claim, &said.query)
        })
    }

    /// An entry for a wait. With no edge, it names no blocker.
    fn entry(&mut self, waiter: &Waiter, edge: Option<&Edge>) -> Blocking {
        let identity = waiter.claim(self.segment).and_then(|claim| claim.body.identity.read());
        let (dbid, userid) = identity
            .map_or((waiter.member.dbid.into(), waiter.member.userid.into()), |it| (it.dbid, it.userid));
        let (_, own) = self.describe(&Process { pid: waiter.pid, ..Process::default() });
        let session = waiter.session.map_or(SessionId(0), |(id, _)| id);
        let entry = Blocking {
            waiter: Party { session, pid: waiter.pid.into(), userid, query: own.query },
            episode: waiter.start,
            start: waiter.start,
            dbid,
            subject: waiter.subject,
            blocker_state: Label::new(SEVERAL_BLOCKERS),
            ..Blocking::default()
        };
        let Some(&Edge { blocker, since }) = edge else { return entry };
        let (session, said) = self.describe(&blocker);
        Blocking {
            start: since,
            blocker: Party {
                session,
                pid: blocker.pid.into(),
                userid: blocker.userid.into(),
                query: said.query,
            },
            blocker_xid: blocker.xid.into(),
            blocker_state: said.state,
            blocker_application_name: said.application_name,
            ..entry
        }
    }

    fn details(
        &mut self,
        waiter: &Waiter,
        edge: Option<&Edge>,
        flags: u64,
        waiters: usize,
    ) -> BlockingDetails {
        let several = Description { state: Label::new(SEVERAL_BLOCKERS), ..Description::default() };
        let said = edge.map_or(several, |edge| self.describe(&edge.blocker).1);
        let blocker_waits = edge.is_some_and(|edge| self.waiters.wait_of(&edge.blocker).is_some());
        BlockingDetails {
            position_plus_one: 0,
            flags: flags | if blocker_waits { BlockingDetails::BLOCKER_WAITS } else { 0 },
            waiters: waiters as u64,
            waiter_leader_pid: waiter.member.leader_pid.into(),
            blocker_xact_start: said.xact_start,
            blocker_usename: said.usename,
            blocker_backend_type: said.backend_type,
            blocker_client_addr: said.client_addr,
            blocker_state: said.state,
            blocker_query: said.query,
            statements_plus_one: edge
                .and_then(|it| self.statements_of(&it.blocker, &said))
                .map_or(0, |at| at + 1),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryKey {
    /// A process, the start of its wait, and one of its blockers.
    Edge(u32, Ticks, ProcessId),
    Rest(u64),
}

struct OpenEntry {
    position: u64,
    /// The round in which it was last true.
    seen_at: Ticks,
    details: BlockingDetails,
    /// Since when the blocker has been doing what `details` says.
    state_since: Ticks,
    /// What it will say once it is closed, and for how long the blocker did that.
    summary: (BlockingDetails, Nanos),
}

impl OpenEntry {
    fn new(position: u64, details: BlockingDetails, now: Ticks) -> Self {
        let details = BlockingDetails { position_plus_one: position + 1, ..details };
        Self { position, seen_at: now, details, state_since: now, summary: (details, Nanos(0)) }
    }

    /// Its row, unless the log has come round to it.
    fn row<'a>(&self, segment: &'a Segment) -> Option<&'a BlockerRow> {
        let row = segment.log_row::<BlockerRow>(self.position)?;
        row.entry.read_with(self.position, |_| row)
    }

    fn publish(&self, segment: &Segment) {
        if let Some(row) = segment.log_row::<Published<BlockingDetails>>(self.position) {
            row.publish(&self.details);
        }
    }

    fn show(&mut self, segment: &Segment, details: BlockingDetails) {
        if std::mem::replace(&mut self.details, details) != details && self.row(segment).is_some() {
            self.publish(segment);
        }
    }

    /// Notes that it is still true.
    fn update(&mut self, segment: &Segment, now: Ticks, mut latest: BlockingDetails) {
        // A blocker that is exiting, or is held up while it changes its status, cannot be read. What was known stands.
        if latest.blocker_state.bytes().is_empty() && !self.details.blocker_state.bytes().is_empty() {
            latest = BlockingDetails { flags: latest.flags, waiters: latest.waiters, ..self.details };
        }
        latest.position_plus_one = self.details.position_plus_one;
        latest.flags &= self.details.flags | !BlockingDetails::BLOCKER_WAITS;
        let doing = |details: &BlockingDetails| {
            (details.blocker_state, details.blocker_query, details.statements_plus_one)
        };
        if doing(&latest) != doing(&self.details) {
            self.state_since = now;
        }
        let (summary, longest) = self.summary;
        let lasted = segment.clock.scale.between(self.state_since, now);
        let typical = if lasted > longest { latest } else { summary };
        let waiters = summary.waiters.max(latest.waiters);
        self.summary = (BlockingDetails { flags: latest.flags, waiters, ..typical }, lasted.max(longest));
        self.seen_at = now;
        self.show(segment, latest);
    }

    /// Notes that it lasted until this round, or as long as its waiter is known to have waited.
    fn extend(&self, round: &Round<'_>, key: EntryKey) {
        self.row(round.segment).inspect(|row| row.until.raise(round.until(key).0));
    }

    fn close(&mut self, segment: &Segment) {
        let (summary, _) = self.summary;
        self.show(segment, BlockingDetails { flags: summary.flags & !BlockingDetails::IS_OPEN, ..summary });
    }
}

#[derive(Default)]
pub struct Entries(BTreeMap<EntryKey, OpenEntry>);

impl Entries {
    pub fn has_any(&self, waiter: &Waiter) -> bool {
        let key = |blocker| EntryKey::Edge(waiter.pid, waiter.start, blocker);
        self.0.range(key(ProcessId::Pid(0))..=key(ProcessId::Transaction(u32::MAX))).next().is_some()
    }

    /// Keeps up the entries of a wait, and makes those that it lacks if it `may_add`. Says how many it kept and
    /// how many it added.
    pub fn list(&mut self, round: &mut Round<'_>, waiter: &Waiter, may_add: bool) -> (usize, usize) {
        let (segment, claim) = (round.segment, waiter.claim(round.segment));
        let flags = if waiter.session.is_none() { BlockingDetails::IS_OPEN } else { 0 };
        let (mut kept, mut added, mut watches) = (0, 0, [0; BLOCKERS_PER_WAIT]);
        for (edge, watch) in waiter.edges().iter().zip(&mut watches) {
            let key = EntryKey::Edge(waiter.pid, waiter.start, edge.blocker.id());
            let details = round.details(waiter, Some(edge), flags, 1);
            if !self.0.contains_key(&key)
                && let Some(position) = claim.and_then(|claim| left_open(segment, &claim, waiter, edge))
            {
                self.0.insert(key, OpenEntry::new(position, details, round.waiters.now));
            }
            if self.update(round, key, details) {
                kept += 1;
            } else if may_add {
                let entry = round.entry(waiter, Some(edge));
                self.add(round, key, &entry, details);
                added += 1;
            }
            *watch = self.0.get(&key).map_or(0, |open| open.position + 1);
        }
        if let Some(answer) =
            waiter.answer.as_ref().filter(|it| kept == 0 && added != 0 && it.more_blockers != 0)
        {
            segment.counter(Counter::BlockersDropped).add(answer.more_blockers as u64);
        }
        claim.inspect(|claim| set_watches(segment, claim, watches));
        (kept, added)
    }

    /// Keeps up the one entry for several waiters. It takes its lock and its statement from the first.
    pub fn count_rest(
        &mut self,
        round: &mut Round<'_>,
        key: EntryKey,
        edge: Option<&Edge>,
        waiters: &[&Waiter],
    ) {
        let flags = BlockingDetails::IS_OPEN | BlockingDetails::IS_REST;
        let details = round.details(waiters[0], edge, flags, waiters.len());
        if !self.update(round, key, details) {
            let entry = round.entry(waiters[0], edge);
            let start =
                waiters.iter().map(|waiter| waiter.edges()[0].since).fold(round.waiters.now, Ord::min);
            self.add(round, key, &Blocking { start, ..entry }, details);
        }
    }

    /// Lets readers see who blocks a session, whether or not the log has room to say so.
    pub fn show_in_slot(&self, segment: &Segment, waiter: &Waiter, root: &Process) {
        let pids = u64::from(root.pid) << 32 | u64::from(waiter.edges()[0].blocker.pid);
        let claim =
            waiter.session.and_then(|(id, slot)| segment.session_at(slot).filter(|claim| claim.id == id));
        if let Some(claim) = claim.filter(|claim| claim.body.blocked_by.read(waiter.start.0) != Some(pids)) {
            segment.write_to_body(&claim, |body| body.blocked_by.write(waiter.start.0, &pids));
        }
    }

    /// Closes the entries that this round has not kept up, and forgets them unless they `may_reopen`.
    pub fn close_others(&mut self, round: &Round<'_>, may_reopen: impl Fn(&EntryKey) -> bool) {
        let (segment, waiters) = (round.segment, round.waiters);
        self.0.retain(|key, open| {
            if open.seen_at == waiters.now {
                return true;
            }
            open.close(segment);
            // If the wait goes on, then the blocker has gone, and this round dates that.
            if let &EntryKey::Edge(pid, start, _) = key
                && let Some(claim) = waiters
                    .get(pid)
                    .filter(|it| it.start == start)
                    .and_then(|it| it.claim_while_waiting(segment))
            {
                open.extend(round, *key);
                let watches: [u64; _] = Plain::load(&claim.body.watches);
                set_watches(segment, &claim, watches.map(|it| if it == open.position + 1 { 0 } else { it }));
            }
            may_reopen(key)
        });
    }

    /// Says whether there is such an entry.
    fn update(&mut self, round: &Round<'_>, key: EntryKey, details: BlockingDetails) -> bool {
        let Some(open) = self.0.get_mut(&key).filter(|open| open.row(round.segment).is_some()) else {
            self.0.remove(&key);
            return false;
        };
        open.update(round.segment, round.waiters.now, details);
        open.extend(round, key);
        true
    }

    fn add(&mut self, round: &Round<'_>, key: EntryKey, entry: &Blocking, details: BlockingDetails) {
        let (segment, now) = (round.segment, round.waiters.now);
        let position = segment.append(|row: &BlockerRow, position| {
            let open = OpenEntry::new(position, details, now);
            row.entry.write(position, entry);
            open.publish(segment);
            // A reader of the entry before this one that sees the new time also sees that it is gone.
            before_overwrite();
            row.until.set(round.until(key).0);
            self.0.insert(key, open);
        });
        if !position.is_ok_and(|position| position < segment.store.capacity(Table::Blockers) as u64) {
            segment.counter(Counter::BlockersDropped).add(1);
        }
    }
}

/// A successor that got these by mistake would ignore them: each entry names its session.
fn set_watches(segment: &Segment, claim: &Claim<'_>, watches: [u64; BLOCKERS_PER_WAIT]) {
    if watches != <[u64; _]>::load(&claim.body.watches) {
        segment.write_to_body(claim, |body| {
            body.watches.iter().zip(watches).for_each(|(word, it)| word.release(it))
        });
    }
}

/// The position of the entry for this edge, if an earlier monitor made one.
fn left_open(segment: &Segment, claim: &Claim<'_>, waiter: &Waiter, edge: &Edge) -> Option<u64> {
    claim.body.watches.iter().filter_map(|watch| watch.get().checked_sub(1)).find(|&position| {
        let entry = segment.log_row::<BlockerRow>(position).and_then(|row| row.entry.read(position));
        entry.is_some_and(|entry| {
            let blocker =
                Process { pid: entry.blocker.pid as u32, xid: entry.blocker_xid as u32, ..edge.blocker };
            (entry.waiter.session, entry.episode, blocker.id()) == (claim.id, waiter.start, edge.blocker.id())
        })
    })
}
