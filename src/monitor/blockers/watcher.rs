//! One round after another: when to look, and what to ask the host.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::entries::{Entries, Round};
use super::host::{Blockers, Description, LockManager, Lookup, Process, ProcessId};
use super::incidents::Incidents;
use super::questions::Questions;
use super::transactions::Transactions;
use super::waiters::{Waiter, Waiters};
use crate::format::plain::ShortStatement;
use crate::model::{Counter, LaterCounter, RelationKey};
use crate::reader::names::Names;
use crate::segment::Segment;
use crate::units::Nanos;

/// The longest that a monitor sleeps.
pub const PERIOD: Nanos = Nanos::from_millis(100);
const LOOKUPS_PER_ROUND: usize = 32;
/// Rounds are at least this far apart, and further for each waiter, so that their share of a core stays the same.
const SHORTEST_SLEEP: Nanos = Nanos::from_millis(5);
const SLEEP_PER_WAITER: Nanos = Nanos(250_000);

pub struct Watcher {
    segment: Arc<Segment>,
    waiters: Waiters,
    incidents: Incidents,
    entries: Entries,
    /// Without one, the host is asked `questions`.
    pub lock_manager: Option<Box<dyn LockManager>>,
    questions: Questions,
    transactions: Transactions,
    names: Names,
}

impl Watcher {
    pub fn new(segment: Arc<Segment>) -> Self {
        let (waiters, incidents, entries, questions, transactions, names) = Default::default();
        Self { segment, waiters, incidents, entries, lock_manager: None, questions, transactions, names }
    }

    /// Records the waits that have lasted for `after`, or whose execution's have, and says when to look again. With
    /// no `after`, it closes the entries that are open, since nobody would keep them true.
    pub fn look(&mut self, after: Option<Nanos>) -> Option<Nanos> {
        if after.is_none() && self.waiters.all().len() == 0 {
            return None;
        }
        let since_last = self.segment.clock.scale.between(self.waiters.now, self.segment.clock.now());
        if after.is_some() && self.shortest_sleep() > since_last.max(PERIOD) {
            return Some(self.shortest_sleep() - since_last);
        }
        self.waiters.sees_queues = self.lock_manager.is_some();
        let soonest = self.waiters.scan(&self.segment, after.unwrap_or(Nanos(u64::MAX)));
        let is_done = self.copy_locks();
        self.waiters.forget_strangers();
        self.questions.tidy(&self.waiters);
        self.record();
        if after.is_none() {
            (self.waiters, self.incidents, self.entries) = Default::default();
        }
        Some(self.shortest_sleep().max(if is_done { soonest } else { Nanos(0) }))
    }

    /// The relations that the last round's entries need names for, each with its waiter's database.
    pub fn relations(&mut self) -> BTreeSet<(RelationKey, u32)> {
        let mut locks = BTreeSet::new();
        let waiters =
            self.waiters.all().filter(|it| it.answer.as_ref().is_some_and(|it| it.at == self.waiters.now));
        let firsts =
            Vec::from_iter(waiters.filter(|it| locks.insert((it.subject.packed_fields, it.member.dbid))));
        if !firsts.is_empty() && self.names.is_outdated(&self.segment) {
            self.names = Names::of(&self.segment);
        }
        let keys = |&waiter: &&Waiter| {
            let own = RelationKey { dbid: waiter.member.dbid, ..RelationKey::default() };
            [(self.names.object(&waiter.subject, own.dbid).key, own.dbid), (own, own.dbid)]
        };
        firsts.iter().flat_map(keys).collect()
    }

    fn shortest_sleep(&self) -> Nanos {
        SHORTEST_SLEEP + Nanos(SLEEP_PER_WAITER.0 * self.waiters.all().len() as u64)
    }

    /// Copies each lock that needs it once, and goes on to the locks that their holders wait for. Says whether
    /// that was all.
    fn copy_locks(&mut self) -> bool {
        let (segment, waiters) = (&*self.segment, &mut self.waiters);
        let Some(manager) = &mut self.lock_manager else { return true };
        let (mut asked, mut busy) = (BTreeSet::new(), BTreeSet::new());
        loop {
            let asked_before = asked.len();
            for pid in waiters.to_ask(segment) {
                let Some(waiter) = waiters.get(pid).filter(|it| it.wants_asking(segment, waiters.now)) else {
                    continue;
                };
                let lock = (waiter.subject.subject_type(), waiter.subject.packed_fields);
                if asked.len() == LOOKUPS_PER_ROUND {
                    return false;
                }
                if busy.contains(&lock) || !asked.insert(pid) {
                    continue;
                }
                match manager.copy_lock(pid) {
                    Lookup::Copied(copy) => {
                        segment.counter(Counter::BlockerLookups).add(1);
                        waiters.answer_queue(segment, &copy);
                    }
                    Lookup::NotWaiting => waiters.answer(pid, Blockers::default()),
                    Lookup::Busy => {
                        segment.later_counter(LaterCounter::BlockerLookupsFailed).add(1);
                        busy.insert(lock);
                    }
                }
            }
            if asked.len() == asked_before {
                return busy.is_empty();
            }
        }
    }

    fn record(&mut self) {
        let Self { segment, waiters, incidents, entries, lock_manager, questions, transactions, .. } = self;
        let mut describe = |process: &Process| match lock_manager {
            Some(manager) => manager.describe(process),
            None => questions.describe(process),
        };
        incidents.record(&mut Round::new(segment, waiters, &mut describe, transactions), entries);
    }

    /// For a host with no lock manager, the process to ask about next.
    pub fn next_waiter(&mut self) -> Option<u32> {
        let pid =
            self.lock_manager.is_none().then(|| self.questions.next(&self.segment, &self.waiters))??;
        self.segment.counter(Counter::BlockerLookups).add(1);
        self.waiters.note_asked(pid);
        Some(pid)
    }

    /// Takes the answer to that question: the waiter's own statement, and its blockers.
    pub fn report(&mut self, query: ShortStatement, blockers: &[(Process, Description)]) {
        let is_same_wait =
            |&pid: &u32| self.waiters.get(pid).is_some_and(|it| it.claim(&self.segment).is_some());
        let Some(pid) = self.questions.open.take().filter(is_same_wait).filter(|_| !blockers.is_empty())
        else {
            return;
        };
        let descriptions = &mut self.questions.descriptions;
        descriptions.entry(ProcessId::Pid(pid)).or_default().query = query;
        descriptions.extend(blockers.iter().map(|(process, said)| (process.id(), *said)));
        self.waiters.answer(pid, Blockers::of(blockers.iter().map(|(process, _)| *process), blockers.len()));
        self.record();
    }
}
