//! A window's intervals, each from the coarsest tier that will do.
//!
//! Tiers are joined by the numbers of their seconds, never by the wall clock. Each range of numbers is given to one
//! tier, and what that lacks or holds too coarsely is handed on to the next, so no second can come twice.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::catalog::{Catalog, Entry, overlap};
use crate::Result;
use crate::headroom::ensure_for;
use crate::history::codec::block::{Kind, Span};
use crate::history::codec::{Lists, ROW_BYTES, Stretch, decode_within};
use crate::history::dictionary::{LateNames, name_late, name_objects};
use crate::history::model::{Batch, DAY, HOUR, Interval, MINUTE, Names, SECOND, Work};
use crate::load::QueryKey;
use crate::model::Text;
use crate::segment::relations::Relations;
use crate::units::{Nanos, Timestamp};

#[derive(Clone, Debug)]
pub struct Wanted {
    /// It holds the seconds whose middle it holds.
    pub window: Range<Timestamp>,
    /// No interval spans two steps, unless nothing finer is left.
    pub step: Option<Nanos>,
    /// Where steps count from.
    pub origin: Timestamp,
    /// Seconds from the disk have only cells. If more is wanted, whole minutes stand in for such seconds, even
    /// where they reach beyond the window. Only with a step of a second are they given without.
    pub lists: Lists,
}

enum Task {
    /// Find these seconds in this tier, by its place in [`Kind::TIERS`], or in those after it.
    Find { tier: usize, run: u64, numbers: Range<u64> },
    /// Take these seconds from this block.
    Read { tier: usize, entry: Entry, numbers: Range<u64> },
    /// The parts of a block share its names until each is given.
    Give { kind: Kind, run: u64, names: Arc<Names>, intervals: Vec<(Span, Interval)> },
}

/// Intervals from one block.
pub struct Part {
    pub kind: Kind,
    pub run: u64,
    pub stretch: Stretch,
}

enum Verdict {
    Skip,
    Take,
    /// Leave it to this tier.
    HandOn(usize),
}

pub struct Scan {
    pub(super) catalog: Catalog,
    wanted: Wanted,
    /// The next is the last.
    tasks: Vec<Task>,
    late_names: Option<LateNames>,
    /// One for each of the catalog's segments, once any is needed.
    relations: Vec<Relations>,
}

fn length(kind: Kind) -> Nanos {
    Nanos(match kind {
        Kind::Days => DAY,
        Kind::Hours => HOUR,
        Kind::RecentMinute | Kind::Minutes => MINUTE,
        _ => SECOND,
    } as u64)
}

impl Scan {
    pub(super) fn new(catalog: Catalog, wanted: Wanted) -> Self {
        let runs = catalog.runs(&wanted.window).into_iter().rev();
        let tasks = runs.map(|run| Task::Find { tier: 0, run, numbers: 0..u64::MAX }).collect();
        Self { catalog, wanted, tasks, late_names: None, relations: Vec::new() }
    }

    /// How many damaged blocks it has met so far.
    pub fn damaged_blocks(&self) -> u64 {
        self.catalog.damaged_blocks(&self.wanted.window)
    }

    /// Why the files on disk are left out.
    pub fn unreadable(&self) -> Option<Text> {
        self.catalog.unreadable.clone()
    }

    /// The texts of those of the queries that have one. Each ran at some time `during` this.
    pub fn texts(&self, during: &Range<Timestamp>, queries: &[QueryKey]) -> Result<HashMap<QueryKey, Text>> {
        self.catalog.texts(during, queries)
    }

    pub fn next_part(&mut self) -> Result<Option<Part>> {
        while let Some(task) = self.tasks.pop() {
            crate::headroom::ensure()?;
            let next = match task {
                Task::Find { tier, run, numbers } => self.plan(tier, run, numbers),
                Task::Read { tier, entry, numbers } => self.read(tier, entry, numbers)?,
                Task::Give { kind, run, names, intervals } => {
                    let Names { events, queries, origins, sessions, objects } = &*names;
                    let rows = events.len() + queries.len() + origins.len() + sessions.len() + objects.len();
                    ensure_for(rows * ROW_BYTES)?;
                    let stretch = Stretch { names: Arc::unwrap_or_clone(names), intervals };
                    return self.complete(Part { kind, run, stretch }).map(Some);
                }
            };
            self.tasks.try_reserve(next.len())?;
            self.tasks.extend(next.into_iter().rev());
        }
        Ok(None)
    }

    fn plan(&self, tier: usize, run: u64, numbers: Range<u64>) -> Vec<Task> {
        let Some(&kind) = Kind::TIERS.get(tier).filter(|_| !numbers.is_empty()) else { return Vec::new() };
        let (mut tasks, mut left) = (Vec::new(), numbers);
        for entry in self.catalog.tier(kind, run, &left, &self.wanted.window) {
            let span = &self.catalog.head(entry).span;
            let Some(numbers) = overlap(&span.numbers, &left) else { continue };
            if left.start < numbers.start {
                tasks.push(Task::Find { tier: tier + 1, run, numbers: left.start..numbers.start });
            }
            left.start = numbers.end;
            if span.touches(&self.wanted.window) {
                tasks.push(Task::Read { tier, entry, numbers });
            }
        }
        tasks.push(Task::Find { tier: tier + 1, run, numbers: left });
        tasks
    }

    fn read(&mut self, tier: usize, entry: Entry, numbers: Range<u64>) -> Result<Vec<Task>> {
        let (kind, head) = (Kind::TIERS[tier], self.catalog.head(entry));
        let run = head.run;
        // The header of a block with one interval says all that the verdict needs.
        if matches!(kind, Kind::Days | Kind::Hours | Kind::RecentMinute)
            && let Verdict::HandOn(tier) = self.judge(tier, run, &head.span, &numbers)
        {
            return Ok(vec![Task::Find { tier, run, numbers }]);
        }
        let Some(Stretch { names, intervals }) =
            self.catalog.read(entry, |it| decode_within(it, self.wanted.lists, &numbers))?
        else {
            return Ok(vec![Task::Find { tier: tier + 1, run, numbers }]);
        };
        let (names, mut tasks) = (Arc::new(names), Vec::new());
        for (span, interval) in intervals {
            let Some(wanted) = overlap(&span.numbers, &numbers) else { continue };
            match self.judge(tier, run, &span, &wanted) {
                Verdict::Skip => continue,
                Verdict::HandOn(tier) => {
                    tasks.push(Task::Find { tier, run, numbers: wanted });
                    continue;
                }
                Verdict::Take => {}
            }
            match tasks.last_mut() {
                Some(Task::Give { intervals, .. })
                    if intervals.last().is_some_and(|it| it.0.numbers.end == wanted.start) =>
                {
                    intervals.push((span, interval))
                }
                _ => tasks.push(Task::Give {
                    kind,
                    run,
                    names: names.clone(),
                    intervals: vec![(span, interval)],
                }),
            }
        }
        Ok(tasks)
    }

    fn judge(&self, tier: usize, run: u64, span: &Span, numbers: &Range<u64>) -> Verdict {
        let Wanted { window, step, origin, .. } = &self.wanted;
        if !span.touches(window) {
            return Verdict::Skip;
        }
        if span.numbers != *numbers {
            return Verdict::HandOn(tier + 1);
        }
        let step_of = |at: Timestamp| {
            step.map(|step| (i128::from(at.0) - i128::from(origin.0)).div_euclid(step.0.max(1).into()))
        };
        if window.start <= span.first && span.last < window.end && step_of(span.first) == step_of(span.last) {
            return Verdict::Take;
        }
        let finer = Kind::TIERS.partition_point(|&kind| length(kind) >= length(Kind::TIERS[tier]));
        if self.can_replace(finer, run, span) { Verdict::HandOn(finer) } else { Verdict::Take }
    }

    /// Whether the tiers from `finer` on have all of a span's seconds that may be in the window.
    fn can_replace(&self, finer: usize, run: u64, span: &Span) -> bool {
        let Wanted { lists, step, .. } = self.wanted;
        let will_do =
            |kind: &&Kind| **kind != Kind::Seconds || lists == Lists::Cells || step == Some(length(**kind));
        let period = span.first..span.last + Nanos(1);
        let entries = Kind::TIERS[finer..].iter().filter(will_do);
        let entries = entries.flat_map(|&kind| self.catalog.tier(kind, run, &span.numbers, &period));
        let mut found: Vec<_> = entries.map(|entry| &self.catalog.head(entry).span).collect();
        found.sort_by_key(|it| it.numbers.start);
        let window = &self.wanted.window;
        let (mut next, mut reached) = (span.numbers.start, span.first);
        for it in &found {
            // Seconds that are missing lie between their neighbours.
            if it.numbers.start > next && overlap(&(reached..it.first), window).is_some() {
                return false;
            }
            (next, reached) = (next.max(it.numbers.end), reached.max(it.last + Nanos(1)));
        }
        !found.is_empty() && (next >= span.numbers.end || reached + length(Kind::Seconds) > window.end)
    }

    fn complete(&mut self, mut part: Part) -> Result<Part> {
        let names = &mut part.stretch.names;
        if names.queries.iter().any(|(work, _)| matches!(work, Work::Unnamed(_))) {
            let late_names = match self.late_names.take() {
                Some(known) => known,
                None => self.catalog.late_names(&self.wanted.window)?,
            };
            name_late(names, self.late_names.insert(late_names));
        }
        if names.objects.iter().any(|(_, name)| name.is_none()) {
            let segments = &self.catalog.segments;
            self.relations.extend(segments[self.relations.len()..].iter().map(|it| Relations::of(it)));
            segments.iter().zip(&self.relations).any(|(segment, known)| name_objects(names, segment, known));
        }
        Ok(part)
    }
}

/// Gives the intervals in the order in which they happened, with their late names and without texts.
impl Iterator for Scan {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = |Part { stretch: Stretch { names, intervals }, .. }| {
            let intervals = intervals.into_iter().map(|(_, interval)| interval).collect();
            Batch { names, intervals, late_names: Vec::new() }
        };
        self.next_part().transpose().map(|part| part.map(batch))
    }
}
