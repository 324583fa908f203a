//! Moving intervals from one list of names to another, in which each name stands once.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::{HashMap, HashMapExt};

use super::model::{
    Cell, ExecutionName, Interval, NamedObject, Names, OTHER, ObjectCell, Origin, Place, Work,
};
use crate::histogram::Distribution;
use crate::load::QueryKey;
use crate::model::EventName;
use crate::segment::Segment;
use crate::segment::relations::Relations;
use crate::units::SessionId;

/// A list in which nothing stands twice.
pub struct List<T> {
    pub items: Vec<T>,
    places: HashMap<T, Place>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new(), places: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> List<T> {
    pub fn place_of(&mut self, item: T) -> Place {
        *self.places.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() as Place - 1
        })
    }

    /// What turns a place in `from` into one here. Only what is asked for is added.
    fn translator<'a, F>(&'a mut self, from: &'a [F], item: fn(&F) -> T) -> impl FnMut(&mut Place) {
        let mut known = vec![None; from.len()];
        move |place| {
            let at = *place as usize;
            *place = known
                .get_mut(at)
                .map_or(OTHER, |it| *it.get_or_insert_with(|| self.place_of(item(&from[at]))));
        }
    }
}

/// Names being gathered. It keeps no texts.
#[derive(Default)]
pub struct Dictionary {
    events: List<EventName>,
    queries: List<Work>,
    pub origins: List<Origin>,
    sessions: List<(SessionId, u32)>,
    pub objects: List<NamedObject>,
}

impl Dictionary {
    /// Makes an interval point here rather than to `names`.
    pub fn adopt(&mut self, names: &Names, interval: &mut Interval) {
        let mut event = self.events.translator(&names.events, Clone::clone);
        let mut query = self.queries.translator(&names.queries, |query| query.0);
        let mut origin = self.origins.translator(&names.origins, Clone::clone);
        let mut session = self.sessions.translator(&names.sessions, Clone::clone);
        for cell in interval.cells.iter_mut().chain(&mut interval.small_queries) {
            event(&mut cell.event);
            query(&mut cell.query);
            origin(&mut cell.origin);
            session(&mut cell.session);
        }
        for latency in &mut interval.event_latencies {
            event(&mut latency.event);
            origin(&mut latency.origin);
        }
        interval.query_latencies.iter_mut().for_each(|latency| query(&mut latency.query));
        let mut object = self.objects.translator(&names.objects, Clone::clone);
        for cell in &mut interval.objects {
            event(&mut cell.event);
            query(&mut cell.query);
            origin(&mut cell.origin);
            object(&mut cell.object);
        }
        for slow in &mut interval.slow {
            query(&mut slow.query);
            origin(&mut slow.origin);
            session(&mut slow.session);
            for part in &mut slow.parts {
                event(&mut part.event);
                object(&mut part.object);
            }
        }
    }

    pub fn into_names(self) -> Names {
        Names {
            events: self.events.items,
            queries: self.queries.items.into_iter().map(|work| (work, None)).collect(),
            origins: self.origins.items,
            sessions: self.sessions.items,
            objects: self.objects.items,
        }
    }
}

pub type LateNames = HashMap<ExecutionName, QueryKey>;

/// Gives the unnamed executions the names that they got later. A query may then stand twice.
pub fn name_late(names: &mut Names, late_names: &LateNames) {
    for (work, _) in &mut names.queries {
        if let Work::Unnamed(execution) = work
            && let Some(&key) = late_names.get(execution)
        {
            *work = Work::Query(key);
        }
    }
}

/// Gives the objects that have no name those that a segment has. Says whether all have one now.
pub fn name_objects(names: &mut Names, segment: &Segment, relations: &Relations) -> bool {
    for (object, name) in names.objects.iter_mut().filter(|(_, name)| name.is_none()) {
        *name = relations.get(segment, &object.key);
    }
    names.objects.iter().all(|(_, name)| name.is_some())
}

/// Adds up the cells that have the same places, and orders them by query, origin, session and event.
pub fn merge_cells(cells: &mut Vec<Cell>) {
    let pair = |high: Place, low: Place| u128::from(high) << 32 | u128::from(low);
    let key = |cell: &Cell| pair(cell.query, cell.origin) << 64 | pair(cell.session, cell.event);
    cells.sort_by_key(key);
    cells.dedup_by(|next, kept| {
        let is_same = key(next) == key(kept);
        if is_same {
            kept.add_figures(next);
        }
        is_same
    });
}

pub fn merge_objects(cells: &mut Vec<ObjectCell>) {
    let key = |cell: &ObjectCell| (cell.object, cell.query, cell.origin, cell.event);
    cells.sort_by_key(key);
    cells.dedup_by(|next, kept| {
        let is_same = key(next) == key(kept);
        if is_same {
            (kept.calls, kept.time) = (kept.calls.saturating_add(next.calls), kept.time + next.time);
        }
        is_same
    });
}

/// The same for all that an interval holds.
pub fn merge_alike(interval: &mut Interval) {
    merge_cells(&mut interval.cells);
    merge_cells(&mut interval.small_queries);
    merge_objects(&mut interval.objects);
    let events = &mut interval.event_latencies;
    merge_latencies(events, |it| ((it.event, it.origin, it.is_idle, it.is_in_transaction), &mut it.waits));
    merge_latencies(&mut interval.query_latencies, |it| (it.query, &mut it.executions));
}

/// They are too large to sort.
fn merge_latencies<T, K: Eq + Hash>(list: &mut Vec<T>, parts: impl Fn(&mut T) -> (K, &mut Distribution)) {
    let (mut places, mut kept) = (HashMap::<K, usize>::with_capacity(list.len()), 0);
    for at in 0..list.len() {
        let (earlier, rest) = list.split_at_mut(at);
        let (key, latencies) = parts(&mut rest[0]);
        match places.entry(key) {
            Entry::Occupied(first) => parts(&mut earlier[*first.get()]).1.merge(latencies),
            Entry::Vacant(place) => {
                place.insert(kept);
                if kept != at {
                    list.swap(kept, at);
                }
                kept += 1;
            }
        }
    }
    list.truncate(kept);
}
