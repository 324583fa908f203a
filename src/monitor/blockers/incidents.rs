//! Which waits get entries of their own, so that no incident can crowd the others out of the log.
//!
//! A *root* is a blocker that does not wait itself. An *incident* is the waiting for one thing, such as the rows
//! of one table, for as long as it goes on without a pause; its roots may take turns. Each incident has an
//! allowance of entries. A root that blocks for long gets an allowance of its own, so the culprit is named however
//! much was spent before it came. The waiters that get no entry are counted in one for all of them, the *rest*.

use std::collections::{BTreeMap, BTreeSet};

use super::entries::{Entries, EntryKey, Round};
use super::host::{Process, ProcessId};
use super::waiters::{Edge, Waiter, Waiters};
use crate::format::record::Subject;
use crate::format::tables::Table;
use crate::segment::Segment;
use crate::segment::names::NameKind;
use crate::units::{Nanos, Ticks};

/// So many of one lock's waiters have entries at a time.
const FIRST_WAITERS: usize = 8;
/// The entries that an incident may make, unless that is more than a quarter of the log.
const ALLOWANCE: usize = 64;
/// So many of the blockers under one root can have a rest of their own.
const RESTS_PER_ROOT: usize = 4;
/// An incident is over when nobody has waited for this long.
const PAUSE: Nanos = Nanos::from_millis(1000);
/// A root has blocked for long at twice the time of any before it in the same queue, within these bounds.
const LONG: (Nanos, Nanos) = (Nanos::from_millis(500), Nanos::from_millis(5000));

/// What an incident is about. A row is known by its relation, since each update moves it. Other locks are known
/// by their type, since there is no end of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Object {
    Relation(Option<u32>),
    Other(u8),
}

struct Incident {
    allowance: usize,
    /// The longest that an earlier root blocked, since the queue was last empty.
    longest: Nanos,
    last_seen: Ticks,
    /// For the waiters whose blockers are not on record.
    rest: EntryKey,
}

struct Root {
    object: Object,
    /// The transaction that it was last seen in, or 0.
    xid: u32,
    since: Ticks,
    last_seen: Ticks,
    /// Its own, once it has blocked for long.
    allowance: Option<usize>,
    /// Whether an entry names it.
    is_named: bool,
    /// By the blocker that they wait for.
    rests: BTreeMap<ProcessId, EntryKey>,
}

/// A wait, and where it hangs when each wait is put under its first blocker.
#[derive(Clone, Copy)]
struct Placed<'a> {
    waiter: &'a Waiter,
    root: Process,
    depth: usize,
}

/// The waits that matter and have been answered, tree by tree, each after its blocker's.
fn place(waiters: &Waiters) -> Vec<Placed<'_>> {
    let mut placed = BTreeMap::<u32, Placed<'_>>::new();
    for waiter in waiters.wanted() {
        let (mut path, mut next) = (Vec::<&Waiter>::new(), Some(waiter));
        // The way up ends at a root, at a wait that has its place, or where a deadlock closes.
        while let Some(waiter) = next.filter(|it| {
            !it.edges().is_empty() && !placed.contains_key(&it.pid) && path.iter().all(|on| on.pid != it.pid)
        }) {
            path.push(waiter);
            next = waiters.wait_of(&waiter.edges()[0].blocker);
        }
        let Some(top) = path.last() else { continue };
        let above = next.and_then(|waiter| placed.get(&waiter.pid));
        let (root, depth) = above.map_or((top.edges()[0].blocker, 0), |above| (above.root, above.depth + 1));
        placed.extend(
            path.into_iter()
                .rev()
                .zip(depth..)
                .map(|(waiter, depth)| (waiter.pid, Placed { waiter, root, depth })),
        );
    }
    let mut placed = Vec::from_iter(placed.into_values());
    let in_queue = |waiter: &Waiter| waiter.answer.as_ref().map(|answer| answer.place_in_queue);
    placed.sort_unstable_by_key(|it| (it.root.id(), it.depth, in_queue(it.waiter), it.waiter.start));
    placed
}

#[derive(Default)]
pub struct Incidents {
    incidents: BTreeMap<Object, Incident>,
    roots: BTreeMap<ProcessId, Root>,
    /// Whether each type of subject names a relation.
    has_relation: BTreeMap<u8, bool>,
    last_rest: u64,
}

impl Incidents {
    /// Brings the log up to date with the waiters.
    pub fn record(&mut self, round: &mut Round<'_>, entries: &mut Entries) {
        let (segment, waiters) = (round.segment, round.waiters);
        self.follow_queues(segment, waiters);
        let placed = place(waiters);
        let mut rests = BTreeMap::<EntryKey, (Option<Edge>, Vec<&Waiter>)>::new();
        for tree in placed.chunk_by(|a, b| a.root.id() == b.root.id()) {
            self.note_root(round, tree);
            let listed = self.list_first_waiters(round, entries, tree);
            for placed in tree {
                entries.show_in_slot(segment, placed.waiter, &placed.root);
                if !listed.contains(&placed.waiter.pid)
                    && let Some((key, edge)) = self.rest_for(placed, &listed, waiters)
                {
                    rests.entry(key).or_insert((edge, Vec::new())).1.push(placed.waiter);
                }
            }
        }
        for (key, (edge, members)) in rests {
            entries.count_rest(round, key, edge.as_ref(), &members);
        }
        self.forget_old_roots(segment, waiters.now);
        let of_roots = self.roots.values().flat_map(|root| root.rests.values());
        let may_reopen: BTreeSet<_> = of_roots.chain(self.incidents.values().map(|it| &it.rest)).collect();
        entries.close_others(round, |key| may_reopen.contains(key));
    }

    fn object_of(&mut self, segment: &Segment, subject: &Subject) -> Object {
        let has_relation = self.has_relation.entry(subject.subject_type()).or_insert_with(|| {
            let format = segment.name(NameKind::SubjectFormat, subject.subject_type().into());
            format.and_then(|format| format.text()).is_some_and(|format| format.contains("{r}"))
        });
        match has_relation {
            true => Object::Relation(subject.field(1)),
            false => Object::Other(subject.subject_type()),
        }
    }

    /// Any wait keeps its incident going, however short it is.
    fn follow_queues(&mut self, segment: &Segment, waiters: &Waiters) {
        for waiter in waiters.all() {
            let object = self.object_of(segment, &waiter.subject);
            self.incidents.entry(object).and_modify(|incident| incident.last_seen = waiters.now);
        }
        self.incidents.retain(|_, incident| {
            if incident.last_seen != waiters.now {
                incident.longest = Nanos(0);
            }
            segment.clock.scale.between(incident.last_seen, waiters.now) < PAUSE
        });
    }

    fn note_root(&mut self, round: &Round<'_>, tree: &[Placed<'_>]) {
        let (segment, now, process) = (round.segment, round.waiters.now, tree[0].root);
        let object = self.object_of(segment, &tree[0].waiter.subject);
        let allowance = match round.waiters.sees_queues {
            true => ALLOWANCE.min(segment.store.capacity(Table::Blockers) / 4),
            false => usize::MAX,
        };
        if self.roots.get(&process.id()).is_some_and(|root| ![0, process.xid].contains(&root.xid)) {
            self.roots.remove(&process.id());
        }
        let root = self.roots.entry(process.id()).or_insert_with(|| Root {
            object,
            xid: 0,
            since: now,
            last_seen: now,
            allowance: None,
            is_named: false,
            rests: BTreeMap::new(),
        });
        let direct = tree.iter().take_while(|placed| placed.depth == 0);
        root.since = direct.map(|placed| placed.waiter.edges()[0].since).fold(root.since, Ord::min);
        (root.object, root.xid, root.last_seen) = (object, process.xid, now);
        let incident = self.incidents.entry(object).or_insert_with(|| {
            self.last_rest += 1;
            Incident { allowance, longest: Nanos(0), last_seen: now, rest: EntryKey::Rest(self.last_rest) }
        });
        let long = (incident.longest + incident.longest).clamp(LONG.0, LONG.1);
        if segment.clock.scale.between(root.since, now) >= long {
            root.allowance.get_or_insert(allowance);
        }
    }

    /// The allowance that a root's entries come out of.
    fn allowance_of(&mut self, root: ProcessId) -> Option<(&mut usize, &mut bool)> {
        let Root { object, allowance, is_named, .. } = self.roots.get_mut(&root)?;
        Some((allowance.as_mut().or(self.incidents.get_mut(object).map(|it| &mut it.allowance))?, is_named))
    }

    /// Keeps up the entries of a tree's waits, and makes more while there is room. Returns who has entries.
    fn list_first_waiters(
        &mut self,
        round: &mut Round<'_>,
        entries: &mut Entries,
        tree: &[Placed<'_>],
    ) -> BTreeSet<u32> {
        let mut listed = BTreeSet::new();
        let Some((allowance, is_named)) = self.allowance_of(tree[0].root.id()) else { return listed };
        let mut in_queue = BTreeMap::<_, usize>::new();
        for &Placed { waiter, depth, .. } in tree {
            let in_queue = in_queue.entry(waiter.answer.as_ref().map(|answer| answer.lookup)).or_default();
            let has_room = *allowance > 0
                && *in_queue < FIRST_WAITERS
                && has_place(waiter, depth, &listed, round.waiters);
            if !has_room && !entries.has_any(waiter) {
                continue;
            }
            let (kept, added) = entries.list(round, waiter, *allowance > 0);
            *allowance = allowance.saturating_sub(added);
            if kept + added > 0 {
                listed.insert(waiter.pid);
                *in_queue += 1;
                *is_named |= depth == 0;
            }
        }
        listed
    }

    /// The rest that a wait with no entry is counted in, and that one's blocker if it has just one.
    fn rest_for(
        &mut self,
        placed: &Placed<'_>,
        listed: &BTreeSet<u32>,
        waiters: &Waiters,
    ) -> Option<(EntryKey, Option<Edge>)> {
        let edge = placed.waiter.edges()[0];
        self.inherit_rest(placed.root.id(), &edge);
        let root = self.roots.get_mut(&placed.root.id())?;
        let incident = self.incidents.get_mut(&root.object)?;
        if let Some(&key) = root.rests.get(&edge.blocker.id()) {
            return Some((key, Some(edge)));
        }
        let has_room = root.rests.len() < RESTS_PER_ROOT || placed.depth == 0;
        if !(root.is_named && has_room && has_place(placed.waiter, placed.depth, listed, waiters)) {
            return Some((incident.rest, None));
        }
        let allowance = root.allowance.as_mut().unwrap_or(&mut incident.allowance);
        *allowance = allowance.saturating_sub(1);
        self.last_rest += 1;
        root.rests.insert(edge.blocker.id(), EntryKey::Rest(self.last_rest));
        Some((EntryKey::Rest(self.last_rest), Some(edge)))
    }

    /// When a root lets go, the queue behind its first waiter is still the same one.
    fn inherit_rest(&mut self, heir: ProcessId, edge: &Edge) {
        let blocker = edge.blocker.id();
        if heir != blocker || self.roots.get(&heir).is_none_or(|root| root.rests.contains_key(&blocker)) {
            return;
        }
        let mut earlier = self.roots.values_mut().filter(|root| edge.since <= root.last_seen);
        let rest = earlier.find_map(|root| root.rests.remove_entry(&blocker));
        self.roots.entry(heir).and_modify(|root| root.rests.extend(rest));
    }

    /// A root outlives a pause in the waiting, as when its victims time out and try again. If others have blocked
    /// meanwhile, only its transaction's id can show that it has not gone and come back.
    fn forget_old_roots(&mut self, segment: &Segment, now: Ticks) {
        let between = |earlier, later| segment.clock.scale.between(earlier, later);
        let held: BTreeSet<_> =
            self.roots.values().filter(|it| it.last_seen == now).map(|it| it.object).collect();
        self.roots.retain(|_, root| {
            let is_succeeded = root.last_seen != now && held.contains(&root.object);
            let is_kept = between(root.last_seen, now) < PAUSE && !(is_succeeded && root.xid == 0);
            if let Some(incident) = self.incidents.get_mut(&root.object).filter(|_| is_succeeded && !is_kept)
            {
                incident.longest = incident.longest.max(between(root.since, root.last_seen));
            }
            is_kept
        });
    }
}

/// Whether an entry for this wait would hang under its root: the wait of its first blocker has one.
fn has_place(waiter: &Waiter, depth: usize, listed: &BTreeSet<u32>, waiters: &Waiters) -> bool {
    depth == 0 || waiters.wait_of(&waiter.edges()[0].blocker).is_some_and(|above| listed.contains(&above.pid))
}
