//! The processes that wait for a lock, and what the host last said of each.

use std::collections::{BTreeMap, BTreeSet};

use super::host::{Blockers, LockCopy, Process, waitscope_lock_member};
use crate::format::record::Subject;
use crate::format::slot::Episode;
use crate::model::Counter;
use crate::segment::{Claim, Segment};
use crate::units::{Nanos, SessionId, Ticks, Timestamp};

/// A wait that goes on is asked about again after this long, since its blockers may have changed.
const ASK_AGAIN: Nanos = Nanos::from_millis(1000);
/// The same for a process with no slot, the end of whose wait shows nowhere else.
const ASK_AGAIN_WITHOUT_SLOT: Nanos = Nanos::from_millis(100);

/// A blocker, and since when it is known to have blocked.
#[derive(Clone, Copy)]
pub struct Edge {
    pub blocker: Process,
    pub since: Ticks,
}

#[derive(Default)]
pub struct Answer {
    pub at: Ticks,
    /// The same for all in one lock's queue.
    pub lookup: u64,
    pub place_in_queue: usize,
    /// None if it turned out not to be waiting.
    pub edges: Vec<Edge>,
    pub more_blockers: usize,
    /// Somebody has left that queue since.
    is_outdated: bool,
}

#[derive(Default)]
pub struct Waiter {
    pub pid: u32,
    /// Its session and slot, if it collects.
    pub session: Option<(SessionId, usize)>,
    pub start: Ticks,
    pub subject: Subject,
    /// Since when it has been awake. It may have been granted the lock, which no hook would say.
    pub paused_at: Option<Ticks>,
    /// It has waited for long enough.
    pub is_due: bool,
    pub member: waitscope_lock_member,
    pub answer: Option<Answer>,
}

impl Waiter {
    /// A session's wait, if it is waiting for a subject.
    fn of(claim: &Claim<'_>) -> Option<Self> {
        let (wait, Episode { start, subject }) =
            claim.subject_wait().filter(|(wait, _)| !wait.is_finished)?;
        let (pid, session) = (claim.slot.pid.get() as u32, Some((claim.id, claim.index)));
        Some(Self { pid, session, start, subject, paused_at: wait.end, ..Self::default() })
    }

    /// A process that the last scan did not find waiting: it has no slot, collects nothing, or has just begun.
    fn of_pid(segment: &Segment, pid: u32) -> Option<Self> {
        match segment.session_of_pid(pid).filter(|it| it.body.capture.read().is_some_and(|it| it.level != 0))
        {
            Some(claim) => Self::of(&claim),
            None => Some(Self { pid, ..Self::default() }),
        }
    }

    pub fn edges(&self) -> &[Edge] {
        self.answer.as_ref().map_or(&[], |answer| &answer.edges)
    }

    /// Its slot, if it collects and has waited for no other subject since.
    pub fn claim<'a>(&self, segment: &'a Segment) -> Option<Claim<'a>> {
        let (id, slot) = self.session?;
        let claim = segment.session_at(slot).filter(|claim| claim.id == id)?;
        (claim.body.episode.read()?.start == self.start && claim.slot.is_still(id)).then_some(claim)
    }

    /// Its slot, if it is still in this wait.
    pub fn claim_while_waiting<'a>(&self, segment: &'a Segment) -> Option<Claim<'a>> {
        self.claim(segment).filter(|claim| Self::of(claim).is_some_and(|now| now.start == self.start))
    }

    pub fn wants_asking(&self, segment: &Segment, now: Ticks) -> bool {
        let again = if self.session.is_some() { ASK_AGAIN } else { ASK_AGAIN_WITHOUT_SLOT };
        self.answer
            .as_ref()
            .is_none_or(|it| it.is_outdated || segment.clock.scale.between(it.at, now) >= again)
    }

    fn set_answer(&mut self, blockers: Blockers, answer: Answer) {
        let since = |blocker: &Process| match self.edges() {
            [] => self.start,
            known => known.iter().find(|it| it.blocker.id() == blocker.id()).map_or(answer.at, |it| it.since),
        };
        let edges =
            blockers.first.iter().map(|blocker| Edge { blocker: *blocker, since: since(blocker) }).collect();
        self.answer = Some(Answer { edges, more_blockers: blockers.more, ..answer });
    }
}

#[derive(Default)]
pub struct Waiters {
    by_pid: BTreeMap<u32, Waiter>,
    /// For the leader of a group, a member that waits.
    by_leader: BTreeMap<u32, u32>,
    lookups: u64,
    /// The host shows whole queues, at little cost. If not, each long wait is asked about and logged by itself.
    pub sees_queues: bool,
    /// Just before the last scan. Each wait that it found was in progress then, or began later.
    pub now: Ticks,
}

impl Waiters {
    /// Finds the waits in progress, and says how soon the next of them will have lasted for `after`.
    pub fn scan(&mut self, segment: &Segment, after: Nanos) -> Nanos {
        self.now = segment.clock.now();
        let (mut soonest, mut earlier) = (after, std::mem::take(&mut self.by_pid));
        let mut ended = Vec::new();
        for claim in segment.sessions().filter(|claim| claim.slot.life.is_held()) {
            let Some(mut waiter) = Waiter::of(&claim) else { continue };
            match earlier.remove(&waiter.pid) {
                Some(known) if (known.session, known.start) == (waiter.session, waiter.start) => {
                    waiter = Waiter { paused_at: waiter.paused_at, ..known }
                }
                other => ended.extend(other),
            }
            let age = segment.clock.scale.between(waiter.start, self.now);
            let waited =
                age + Nanos(if self.sees_queues { claim.body.earlier_subject_time.get() } else { 0 });
            waiter.is_due = waited >= after;
            if !waiter.is_due {
                soonest = soonest.min(after - waited);
            }
            self.by_pid.insert(waiter.pid, waiter);
        }
        self.by_pid.extend(earlier.extract_if(.., |_, waiter| waiter.session.is_none()));
        self.note_ends(segment, ended.into_iter().chain(earlier.into_values()));
        soonest
    }

    fn note_ends(&mut self, segment: &Segment, ended: impl Iterator<Item = Waiter>) {
        let mut changed = BTreeSet::new();
        for waiter in ended {
            match waiter.answer {
                Some(answer) => _ = changed.insert(answer.lookup),
                None if waiter.is_due => segment.counter(Counter::BlockersDropped).add(1),
                None => {}
            }
        }
        for answer in self.by_pid.values_mut().filter_map(|waiter| waiter.answer.as_mut()) {
            answer.is_outdated |= changed.contains(&answer.lookup);
        }
        self.by_leader.retain(|_, member| self.by_pid.contains_key(member));
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Waiter> {
        self.by_pid.values()
    }

    pub fn get(&self, pid: u32) -> Option<&Waiter> {
        self.by_pid.get(&pid)
    }

    /// The wait of a blocker, or of a member of its group, unless the host has said that it is over.
    pub fn wait_of(&self, blocker: &Process) -> Option<&Waiter> {
        let pids = [Some(&blocker.pid), self.by_leader.get(&blocker.pid)];
        let mut waits = pids.into_iter().flatten().filter_map(|pid| self.by_pid.get(pid));
        waits.find(|waiter| waiter.answer.as_ref().is_none_or(|answer| !answer.edges.is_empty()))
    }

    /// The waits that matter: those that are due, and those of their blockers, however short, up to the roots.
    pub fn wanted(&self) -> Vec<&Waiter> {
        let mut wanted: Vec<_> = self.all().filter(|waiter| waiter.is_due).collect();
        let (mut others, mut next, mut last) = (BTreeSet::new(), 0, [].as_slice());
        while let Some(&waiter) = wanted.get(next) {
            // All but the first few in a long queue have the same blockers.
            if !waiter.edges().iter().map(|it| it.blocker.pid).eq(last.iter().map(|it: &Edge| it.blocker.pid))
            {
                let above = waiter.edges().iter().filter_map(|edge| self.wait_of(&edge.blocker));
                wanted.extend(above.filter(|above| !above.is_due && others.insert(above.pid)));
            }
            (next, last) = (next + 1, waiter.edges());
        }
        wanted
    }

    /// The processes to ask the host about, most urgent first: those never asked about, and then the oldest.
    pub fn to_ask(&self, segment: &Segment) -> Vec<u32> {
        let mut waiters = self.wanted();
        waiters.retain(|waiter| waiter.wants_asking(segment, self.now));
        waiters.sort_unstable_by_key(|waiter| (waiter.answer.as_ref().map(|answer| answer.at), waiter.start));
        waiters.iter().map(|waiter| waiter.pid).collect()
    }

    /// Forgets the processes with no slot that block nobody who matters.
    pub fn forget_strangers(&mut self) {
        if self.all().any(|waiter| waiter.session.is_none()) {
            let wanted: BTreeSet<_> = self.wanted().iter().map(|waiter| waiter.pid).collect();
            self.by_pid.retain(|pid, waiter| waiter.session.is_some() || wanted.contains(pid));
        }
    }

    /// Notes a question that may get no answer.
    pub fn note_asked(&mut self, pid: u32) {
        if let Some(waiter) = self.by_pid.get_mut(&pid) {
            let answer = waiter.answer.get_or_insert_default();
            (answer.at, answer.is_outdated) = (self.now, false);
        }
    }

    /// Takes the host's answer about one waiter.
    pub fn answer(&mut self, pid: u32, blockers: Blockers) {
        let answer = self.next_answer();
        if let Some(waiter) = self.by_pid.get_mut(&pid) {
            waiter.set_answer(blockers, answer);
        }
    }

    /// Takes the host's answer about all in one queue.
    pub fn answer_queue(&mut self, segment: &Segment, lock: &LockCopy<'_>) {
        let Answer { at, lookup, .. } = self.next_answer();
        for member in lock.members.iter().filter(|member| member.is_waiting) {
            if !self.by_pid.contains_key(&member.pid) {
                self.by_pid.extend(Waiter::of_pid(segment, member.pid).map(|waiter| (member.pid, waiter)));
            }
            if ![0, member.pid].contains(&member.leader_pid) {
                self.by_leader.insert(member.leader_pid, member.pid);
            }
        }
        for (place_in_queue, (member, blockers)) in lock.queue().enumerate() {
            let Some(waiter) = self.by_pid.get_mut(&member.pid) else { continue };
            let is_new = waiter.answer.is_none() || waiter.member.waiting_since_ns != member.waiting_since_ns;
            if waiter.session.is_none() && is_new {
                let since = Some(Timestamp(member.waiting_since_ns)).filter(|since| since.0 != 0);
                let age = since.map_or(Nanos(0), |since| Timestamp::now().since(since));
                let start = segment.clock.scale.before(segment.clock.now(), age);
                let subject = lock.subject.in_mode(member.wanted_mode);
                *waiter = Waiter { pid: member.pid, start, subject, ..Waiter::default() };
            }
            // If it has moved on since the scan, the copy may be of its next wait.
            if waiter.session.is_none() || waiter.claim_while_waiting(segment).is_some() {
                waiter.member = *member;
                waiter.set_answer(blockers, Answer { at, lookup, place_in_queue, ..Answer::default() });
            }
        }
    }

    fn next_answer(&mut self) -> Answer {
        self.lookups += 1;
        Answer { at: self.now, lookup: self.lookups, ..Answer::default() }
    }
}
