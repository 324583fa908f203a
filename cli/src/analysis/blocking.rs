//! Arranges the log of blockers as trees.

use std::cmp::Reverse;
use std::collections::HashMap;

use waitscope::model::{Blocker, BlockerEntry, Text};
use waitscope::{Nanos, Timestamp};

use super::relations;
use crate::output::human;
use crate::when::Span;

/// Deeper levels are drawn at this one.
const MAX_INDENT: usize = 24;
/// A wait ends only when its process next runs, up to about this long after the lock was released.
const LATE: Nanos = Nanos::from_millis(50);

/// What to say in place of no trees. That nobody was blocked is more than can be known.
pub const NONE_ON_RECORD: &str = "no lock wait is on record. One is logged if its session collects, once its \
    execution has waited for locks for waitscope.blockers_after";

fn span_of(entry: &BlockerEntry) -> Span {
    Span::starting(entry.edge.started_at, entry.edge.duration)
}

/// Whether a wait went on at some time in `span`.
pub fn reaches_into(entry: &BlockerEntry, span: Span) -> bool {
    span.overlaps(span_of(entry)) || entry.edge.ongoing && entry.edge.started_at <= span.to
}

fn overlap(one: &BlockerEntry, other: &BlockerEntry) -> Option<Nanos> {
    let (a, b) = (span_of(one), span_of(other));
    a.overlaps(b).then(|| a.to.min(b.to).since(a.from.max(b.from)))
}

/// Whether two waits went on together. By the time that one ends, the session that released the lock may be
/// waiting in turn, and that much overlap does not count.
fn together(one: &BlockerEntry, other: &BlockerEntry) -> bool {
    let enough = Nanos(one.edge.duration.min(other.edge.duration).0 / 2).min(LATE);
    one.edge.ongoing && other.edge.ongoing || overlap(one, other).is_some_and(|time| time >= enough)
}

/// A session that blocked others while it was not blocked itself, or else one member of a deadlock.
pub struct Tree<'a> {
    /// Of the entries that name it as the blocker, the one that says best what it did.
    pub root: &'a BlockerEntry,
    pub started_at: Timestamp,
    /// All who waited for it, directly or not, in the order of drawing.
    pub branches: Vec<Branch<'a>>,
}

impl<'a> Tree<'a> {
    pub fn entries(&self) -> impl Iterator<Item = &'a BlockerEntry> {
        self.branches.iter().map(|branch| branch.entry)
    }

    /// The time of its entries together. The rest of a queue counts as one waiter.
    pub fn waited(&self) -> Nanos {
        self.entries().map(|entry| entry.edge.duration).sum()
    }
}

pub struct Branch<'a> {
    pub entry: &'a BlockerEntry,
    /// What to draw before its first line, such as `│  ├─ `.
    pub lead: String,
    /// What to draw before its other lines.
    pub indent: String,
    /// Whether the waiter was, at the same moment, one of its own blockers.
    pub closes_cycle: bool,
}

/// An entry goes under the one in which its blocker waited at the same time, or else under a root. It is left out
/// if it only says who was ahead in a queue, or if its wait is in that tree already.
pub fn trees(entries: &[BlockerEntry]) -> Vec<Tree<'_>> {
    let entries = without_queue_order(entries);
    let waits = Waits::of(entries.iter().copied());
    let mut undrawn = Undrawn::default();
    entries.iter().for_each(|&entry| undrawn.0.entry(Holder::of(entry)).or_default().push(entry));
    let is_top = |entry: &&&BlockerEntry| waits.of_blocker(entry).next().is_none();
    // What the first round leaves over is in cycles.
    let roots = entries.iter().filter(is_top).chain(&entries);
    let mut trees: Vec<_> = roots.filter_map(|root| undrawn.grow(root)).collect();
    trees.sort_by_key(|tree| tree.started_at);
    trees
}

/// The same trees, the one with the most waiting first.
pub fn heaviest_trees(entries: &[BlockerEntry]) -> Vec<Tree<'_>> {
    let mut trees = trees(entries);
    trees.sort_by_cached_key(|tree| Reverse(tree.waited()));
    trees
}

/// The entries in which each process waited, or a parallel worker of its.
struct Waits<'a>(HashMap<u32, Vec<&'a BlockerEntry>>);

impl<'a> Waits<'a> {
    fn of(entries: impl Iterator<Item = &'a BlockerEntry>) -> Self {
        let mut waits = Self(HashMap::new());
        waits.extend(entries);
        waits
    }

    fn extend(&mut self, entries: impl Iterator<Item = &'a BlockerEntry>) {
        for entry in entries.filter(|entry| !entry.is_rest) {
            self.0.entry(group_of(entry)).or_default().push(entry);
        }
    }

    fn beside(&self, pid: Option<u32>, entry: &BlockerEntry) -> impl Iterator<Item = &'a BlockerEntry> {
        pid.and_then(|pid| self.0.get(&pid))
            .into_iter()
            .flatten()
            .copied()
            .filter(|wait| together(wait, entry))
    }

    fn of_blocker(&self, entry: &BlockerEntry) -> impl Iterator<Item = &'a BlockerEntry> {
        self.beside(entry.edge.blocker_pid, entry)
    }
}

fn group_of(entry: &BlockerEntry) -> u32 {
    entry.leader_pid.unwrap_or(entry.edge.pid)
}

/// Whether `other` lasted for nearly all of the time that `entry` did.
fn covers(other: &BlockerEntry, entry: &BlockerEntry) -> bool {
    let slack = LATE.max(Nanos(entry.edge.duration.0 / 10));
    other.edge.ongoing || overlap(entry, other).is_some_and(|time| time + slack >= entry.edge.duration)
}

/// Leaves out that a waiter was behind another, where something blocked them both for nearly all of that time.
fn without_queue_order(entries: &[BlockerEntry]) -> Vec<&BlockerEntry> {
    let (mut waits, mut kept) = (Waits::of(entries.iter()), Vec::new());
    for entry in entries {
        let above: Vec<_> = waits.of_blocker(entry).map(Holder::of).collect();
        let is_shared = |other: &BlockerEntry| {
            other.edge.pid == entry.edge.pid
                && Holder::of(other) != Holder::of(entry)
                && above.contains(&Holder::of(other))
        };
        if entry.is_rest
            || !waits
                .beside(Some(group_of(entry)), entry)
                .any(|other| is_shared(other) && covers(other, entry))
        {
            kept.push(entry);
        } else if let Some(own) = waits.0.get_mut(&group_of(entry)) {
            own.retain(|&other| !std::ptr::eq(other, entry));
        }
    }
    kept
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Process(u32),
    Prepared(Option<u32>),
    Several,
}

impl Holder {
    fn of(entry: &BlockerEntry) -> Self {
        match (entry.edge.blocker_pid, entry.edge.blocker_xid) {
            (Some(pid), _) => Self::Process(pid),
            (None, None) if entry.is_rest => Self::Several,
            (None, xid) => Self::Prepared(xid),
        }
    }
}

#[derive(Default)]
struct Undrawn<'a>(HashMap<Holder, Vec<&'a BlockerEntry>>);

impl<'a> Undrawn<'a> {
    /// In the order of their start, with the rest of a queue last.
    fn take(&mut self, holder: Holder, wanted: impl Fn(&BlockerEntry) -> bool) -> Vec<&'a BlockerEntry> {
        let all = self.0.get_mut(&holder).into_iter();
        let mut taken: Vec<_> = all.flat_map(|all| all.extract_if(.., |entry| wanted(entry))).collect();
        taken.sort_by_key(|entry| (entry.is_rest, entry.edge.started_at));
        taken
    }

    /// The tree of `first`'s blocker, unless `first` has been drawn.
    fn grow(&mut self, first: &'a BlockerEntry) -> Option<Tree<'a>> {
        self.0.get(&Holder::of(first))?.iter().find(|&&entry| std::ptr::eq(entry, first))?;
        let doing =
            |entry: &BlockerEntry| (entry.edge.blocker_state.clone(), entry.edge.blocker_query.clone());
        let same_moment = |entry: &BlockerEntry| match Holder::of(first) {
            Holder::Several => std::ptr::eq(entry, first),
            _ if first.blocker_xact_start.is_some() => entry.blocker_xact_start == first.blocker_xact_start,
            _ => doing(entry) == doing(first) && together(entry, first),
        };
        let direct = self.take(Holder::of(first), same_moment);
        let root = *direct.iter().max_by_key(|entry| (entry.edge.ongoing, entry.edge.duration))?;
        let started_at = direct.iter().map(|entry| entry.edge.started_at).min()?;
        let mut branches = Vec::new();
        // The entries on the way down to the one in hand, and beside each its siblings yet to be drawn.
        let mut path: Vec<&BlockerEntry> = Vec::new();
        let mut in_tree = Waits::of(direct.iter().copied());
        let mut levels = vec![direct.into_iter()];
        while let Some(level) = levels.last_mut() {
            let Some(entry) = level.next() else {
                levels.pop();
                path.pop();
                continue;
            };
            let is_last = level.len() == 0;
            let above = levels[..levels.len() - 1].iter().take(MAX_INDENT);
            let stem: String = above.map(|level| if level.len() == 0 { "   " } else { "│  " }).collect();

            let mut chain = path.iter().rev().take_while(|step| together(step, entry));
            branches.push(Branch {
                entry,
                lead: format!("{stem}{}", if is_last { "└─ " } else { "├─ " }),
                indent: format!("{stem}{}", if is_last { "   " } else { "│  " }),
                closes_cycle: !entry.is_rest
                    && chain.any(|step| step.edge.blocker_pid == Some(group_of(entry))),
            });
            path.push(entry);
            let is_below = |next: &BlockerEntry| !entry.is_rest && together(next, entry);
            let mut below = self.take(Holder::Process(group_of(entry)), is_below);
            below.retain(|next| {
                let mut drawn = in_tree.beside(Some(group_of(next)), next);
                let is_repeat = drawn.any(|it| it.edge.pid == next.edge.pid && covers(it, next));
                next.is_rest || !is_repeat || path.iter().any(|step| step.edge.pid == next.edge.pid)
            });
            in_tree.extend(below.iter().copied());
            levels.push(below.into_iter());
        }
        Some(Tree { root, started_at, branches })
    }
}

/// Who an entry's blocker is: `pid 4242 (psql), idle in transaction`.
pub fn blocker(entry: &BlockerEntry) -> String {
    let mut words = match Holder::of(entry) {
        Holder::Process(pid) => format!("pid {pid}"),
        Holder::Prepared(Some(xid)) => return format!("prepared transaction {xid}"),
        Holder::Prepared(None) => return "a prepared transaction".into(),
        Holder::Several => return "several blockers, too many to list".into(),
    };
    let kind = entry.blocker_backend_type.as_ref().filter(|kind| &***kind != "client backend");
    let application = entry.edge.blocker_application_name.as_ref().filter(|name| !name.is_empty());
    words.extend(kind.or(application).map(|name| format!(" ({name})")));
    words.extend(entry.edge.blocker_state.as_ref().map(|state| format!(", {state}")));
    words
}

impl Tree<'_> {
    /// `pid 4242 (psql), idle in transaction; ann from 10.0.0.7, in a transaction since 03:09:58`.
    pub fn heading(&self) -> String {
        let root = self.root;
        let who = [
            root.blocker_usename.as_ref().map(ToString::to_string),
            root.blocker_client_addr.as_ref().filter(|at| &***at != "local").map(|at| format!("from {at}")),
        ];
        let who = Vec::from_iter(who.into_iter().flatten()).join(" ");
        let since = root.blocker_xact_start.map(|start| {
            let is_same_day = human::local(start, "%F") == human::local(self.started_at, "%F");
            format!(
                "in a transaction since {}",
                human::local(start, if is_same_day { "%T" } else { "%F %T" })
            )
        });
        let more =
            Vec::from_iter(Some(who).filter(|who| !who.is_empty()).into_iter().chain(since)).join(", ");
        let words = blocker(root) + if more.is_empty() { "" } else { "; " } + &more;
        if root.blocker_waits && !self.branches.iter().any(|branch| branch.closes_cycle) {
            return format!("a blocker that is not on record, through {words}");
        }
        words
    }

    /// What the root's transaction had run, in order, or else its last statement.
    pub fn statements(&self) -> &[Text] {
        self.root.blocker_statements.as_deref().unwrap_or(self.root.edge.blocker_query.as_slice())
    }

    /// How many sessions wait in it now.
    pub fn waiting(&self) -> u64 {
        let ongoing = self.branches.iter().map(|branch| branch.entry).filter(|entry| entry.edge.ongoing);
        let each: HashMap<_, _> =
            ongoing.map(|entry| ((entry.edge.pid, entry.is_rest), entry.waiters)).collect();
        each.into_values().fold(0, u64::saturating_add)
    }
}

impl Branch<'_> {
    /// `pid 4243 waited 1.20 s from 03:10:05 for AccessExclusiveLock on relation public.orders`.
    pub fn heading(&self) -> String {
        let Blocker { pid, ongoing, duration, started_at, mode, locktype, .. } = &self.entry.edge;
        let known = |text: &Option<_>| Option::as_deref(text).unwrap_or("?").to_string();
        let lock = relations::lock_of(self.entry)
            .map_or_else(|| format!("{} on {}", known(mode), known(locktype)), |lock| lock.to_string());
        let (duration, from) = (human::duration(*duration), human::local(*started_at, "%T"));
        let count = human::count(self.entry.waiters);
        match (self.entry.is_rest, ongoing) {
            (false, true) => format!("pid {pid} has waited {duration} from {from} for {lock}"),
            (false, false) => format!("pid {pid} waited {duration} from {from} for {lock}"),
            (true, true) => {
                format!("{count} more waiting, in the {duration} from {from}; the first for {lock}")
            }
            (true, false) => {
                format!("up to {count} more at once, in the {duration} from {from}; the first for {lock}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::blocked;

    fn drawn(entries: &[BlockerEntry]) -> Vec<String> {
        let branch = |b: &Branch| {
            format!("{}{}{}", b.lead, b.entry.edge.pid, if b.closes_cycle { " cycle" } else { "" })
        };
        let lines = |tree: &Tree| [vec![tree.heading()], tree.branches.iter().map(branch).collect()].concat();
        trees(entries).iter().flat_map(lines).collect()
    }

    #[test]
    fn waiters_hang_under_their_blockers_and_later_waits_start_a_new_tree() {
        let entries = [blocked(2, 1, 0..9), blocked(3, 2, 1..9), blocked(4, 1, 2..9), blocked(5, 2, 20..21)];
        assert_eq!(drawn(&entries), ["pid 1", "├─ 2", "│  └─ 3", "└─ 4", "pid 2", "└─ 5"]);
    }

    #[test]
    fn a_deadlock_is_drawn_once_and_marked() {
        assert_eq!(drawn(&[blocked(2, 1, 0..9), blocked(1, 2, 5..9)]), ["pid 1", "└─ 2", "   └─ 1 cycle"]);
    }

    #[test]
    fn taking_turns_is_no_deadlock() {
        let entries = [blocked(2, 1, 0..3), blocked(3, 2, 2..7), blocked(1, 3, 6..9)];
        assert!(!drawn(&entries).concat().contains("cycle"));
    }

    #[test]
    fn a_lock_that_changes_hands_is_no_deadlock() {
        let mut woken_late = blocked(2, 1, 0..3);
        woken_late.edge.duration = Nanos::from_millis(3004);
        assert_eq!(drawn(&[woken_late, blocked(1, 2, 3..5)]), ["pid 1", "└─ 2", "pid 2", "└─ 1"]);
    }

    #[test]
    fn a_queue_is_drawn_side_by_side_unless_one_of_it_went_on_to_hold_the_lock() {
        let queue = |until| [blocked(2, 1, 0..9), blocked(3, 1, 1..9), blocked(3, 2, 1..until)];
        assert_eq!(drawn(&queue(9)), ["pid 1", "├─ 2", "└─ 3"]);
        assert_eq!(drawn(&queue(30)), ["pid 1", "├─ 2", "│  └─ 3", "└─ 3"]);
    }

    #[test]
    fn a_wait_for_several_of_one_tree_is_drawn_under_the_first() {
        let entries = [blocked(2, 1, 0..9), blocked(3, 1, 1..9), blocked(4, 2, 2..9), blocked(4, 3, 2..9)];
        assert_eq!(drawn(&entries), ["pid 1", "├─ 2", "│  └─ 4", "└─ 3"]);
    }

    #[test]
    fn a_blocker_whose_own_wait_is_lost_is_no_root() {
        let mut entry = blocked(3, 2, 0..9);
        entry.blocker_waits = true;
        assert_eq!(drawn(&[entry]), ["a blocker that is not on record, through pid 2", "└─ 3"]);
    }

    #[test]
    fn every_wait_is_drawn_and_no_entry_twice() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let mut entry = |_| {
                let start = random.u64(0..50);
                blocked(random.u32(1..6), random.u32(1..6), start..start + random.u64(0..20))
            };
            let entries: Vec<_> = (0..30).map(&mut entry).collect();
            let trees = trees(&entries);
            let mut seen: Vec<_> =
                trees.iter().flat_map(|tree| &tree.branches).map(|b| b.entry as *const _).collect();
            seen.sort();
            assert!(seen.is_sorted_by(|a, b| a < b));
            for entry in without_queue_order(&entries) {
                let stands_for_it = |it: &BlockerEntry| it.edge.pid == entry.edge.pid && covers(it, entry);
                let mut branches = trees.iter().flat_map(|tree| &tree.branches);
                assert!(branches.any(|b| std::ptr::eq(b.entry, entry) || stands_for_it(b.entry)));
            }
            let is_drawn =
                |pid| trees.iter().flat_map(|tree| &tree.branches).any(|b| b.entry.edge.pid == pid);
            assert!(entries.iter().all(|entry| is_drawn(entry.edge.pid)));
        }
    }
}
