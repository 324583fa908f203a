//! Arranges the log of blockers as trees.

use std::collections::HashMap;

use waitscope::Nanos;
use waitscope::model::Blocker;

use crate::output::human;
use crate::when::Span;

/// Deeper levels are drawn at this one.
const MAX_INDENT: usize = 24;

/// What to say in place of no trees. That nobody was blocked is more than can be known.
pub const NONE_ON_RECORD: &str = "no lock wait is on record. One is logged if its session collects and it outlasts waitscope.blockers_after";

fn span_of(entry: &Blocker) -> Span {
    Span::starting(entry.started_at, entry.duration)
}

/// Whether a wait went on at some time in `span`.
pub fn reaches_into(entry: &Blocker, span: Span) -> bool {
    span.overlaps(span_of(entry)) || entry.ongoing && entry.started_at <= span.to
}

/// Whether two waits went on together. A wait ends only when its process next runs, a little after the lock
/// was released, and by then the session that released it may be waiting in turn. That much overlap does not
/// count.
fn together(one: &Blocker, other: &Blocker) -> bool {
    let (a, b) = (span_of(one), span_of(other));
    let enough = Nanos(one.duration.min(other.duration).0 / 2).min(Nanos::from_millis(50));
    a.overlaps(b) && a.to.min(b.to).since(a.from.max(b.from)) >= enough
}

/// A session that blocked others while it was not blocked itself, or else one member of a deadlock.
pub struct Tree<'a> {
    /// The first entry that names it as the blocker.
    pub root: &'a Blocker,
    /// All who waited for it, directly or not, in the order of drawing.
    pub branches: Vec<Branch<'a>>,
}

pub struct Branch<'a> {
    pub entry: &'a Blocker,
    /// What to draw before its first line, such as `│  ├─ `.
    pub lead: String,
    /// What to draw before its other lines.
    pub indent: String,
    /// Whether the waiter was, at the same moment, one of its own blockers.
    pub closes_cycle: bool,
}

/// Each entry appears once: under the entry in which its blocker waited at the same time, or else under a
/// root.
pub fn trees(entries: &[Blocker]) -> Vec<Tree<'_>> {
    let mut waits_of = HashMap::<u32, Vec<&Blocker>>::new();
    let mut undrawn = Undrawn::default();
    for entry in entries {
        waits_of.entry(entry.pid).or_default().push(entry);
        undrawn.0.entry(Holder::of(entry)).or_default().push(entry);
    }
    let blocker_was_free = |entry: &&Blocker| {
        let waits = entry.blocker_pid.and_then(|pid| waits_of.get(&pid));
        !waits.is_some_and(|waits| waits.iter().any(|wait| together(wait, entry)))
    };
    // What the first round leaves over is in cycles.
    let roots = entries.iter().filter(blocker_was_free).chain(entries);
    let mut trees: Vec<_> = roots.filter_map(|root| undrawn.grow(root)).collect();
    trees.sort_by_key(|tree| tree.root.started_at);
    trees
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Process(u32),
    Prepared(Option<u32>),
}

impl Holder {
    fn of(entry: &Blocker) -> Self {
        entry.blocker_pid.map_or(Self::Prepared(entry.blocker_xid), Self::Process)
    }
}

#[derive(Default)]
struct Undrawn<'a>(HashMap<Holder, Vec<&'a Blocker>>);

impl<'a> Undrawn<'a> {
    fn take(&mut self, holder: Holder, wanted: impl Fn(&Blocker) -> bool) -> Vec<&'a Blocker> {
        self.0
            .get_mut(&holder)
            .map(|all| all.extract_if(.., |entry| wanted(entry)).collect())
            .unwrap_or_default()
    }

    /// The tree of `root`'s blocker, unless `root` has been drawn.
    fn grow(&mut self, root: &'a Blocker) -> Option<Tree<'a>> {
        self.0.get(&Holder::of(root))?.iter().find(|&&entry| std::ptr::eq(entry, root))?;
        let same_moment = |entry: &Blocker| {
            (&entry.blocker_state, &entry.blocker_query) == (&root.blocker_state, &root.blocker_query)
                && together(entry, root)
        };
        let mut branches = Vec::new();
        // The entries on the way down to the one in hand, and beside each its siblings yet to be drawn.
        let mut path: Vec<&Blocker> = Vec::new();
        let mut levels = vec![self.take(Holder::of(root), same_moment).into_iter()];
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
                closes_cycle: chain.any(|step| step.blocker_pid == Some(entry.pid)),
            });
            path.push(entry);
            levels.push(self.take(Holder::Process(entry.pid), |next| together(next, entry)).into_iter());
        }
        Some(Tree { root, branches })
    }
}

/// Who an entry's blocker is: `pid 4242 (psql), idle in transaction`.
pub fn blocker(entry: &Blocker) -> String {
    let mut words = match Holder::of(entry) {
        Holder::Process(pid) => format!("pid {pid}"),
        Holder::Prepared(Some(xid)) => return format!("prepared transaction {xid}"),
        Holder::Prepared(None) => return "a prepared transaction".into(),
    };
    let application = entry.blocker_application_name.as_ref().filter(|name| !name.is_empty());
    words.extend(application.map(|name| format!(" ({name})")));
    words.extend(entry.blocker_state.as_ref().map(|state| format!(", {state}")));
    words
}

impl Branch<'_> {
    /// `pid 4243 waited 1.20 s from 03:10:05 for AccessExclusiveLock on relation 16384`.
    pub fn heading(&self) -> String {
        let Blocker { pid, ongoing, duration, started_at, detail, mode, locktype, .. } = self.entry;
        let known = |text: &Option<_>| Option::as_deref(text).unwrap_or("?").to_string();
        let lock = detail
            .as_ref()
            .map_or_else(|| format!("{} on {}", known(mode), known(locktype)), ToString::to_string);
        let verb = if *ongoing { "has waited" } else { "waited" };
        let (duration, from) = (human::duration(*duration), human::local(*started_at, "%T"));
        format!("pid {pid} {verb} {duration} from {from} for {lock}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::blocked;

    fn drawn(entries: &[Blocker]) -> Vec<String> {
        let branch =
            |b: &Branch| format!("{}{}{}", b.lead, b.entry.pid, if b.closes_cycle { " cycle" } else { "" });
        let lines =
            |tree: &Tree| [vec![blocker(tree.root)], tree.branches.iter().map(branch).collect()].concat();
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
        let woken_late = Blocker { duration: Nanos::from_millis(3004), ..blocked(2, 1, 0..3) };
        assert_eq!(drawn(&[woken_late, blocked(1, 2, 3..5)]), ["pid 1", "└─ 2", "pid 2", "└─ 1"]);
    }

    #[test]
    fn every_entry_is_drawn_exactly_once() {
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
            assert_eq!(seen, entries.iter().map(std::ptr::from_ref).collect::<Vec<_>>());
        }
    }
}
