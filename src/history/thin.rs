//! Thinning: what an interval gives up to stay within a number of cells. It never gives up time or calls.
//!
//! Room goes first to each origin's events, then to each query's, then to pairs of query and origin, and last to
//! their sessions; each time to the heaviest first. What holds a fiftieth of the load is kept whatever the room.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::{HashMap, HashMapExt, HashSet};

use super::dictionary::{Dictionary, List, merge_alike, merge_cells};
use super::model::{Cell, Interval, Names, OTHER, Origin, Place};
use super::thin_causes::{keep_fairly, thin_objects};
use crate::units::Nanos;

const HEAVY_SHARE: u64 = 50;
/// An origin is allowed for so many cells.
const CELLS_PER_ORIGIN: usize = 8;
const MOST_EVENT_LATENCIES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Room {
    /// With those of `small_queries`.
    pub cells: usize,
    /// So many queries keep their sums even beyond that.
    pub queries: usize,
    pub query_latencies: usize,
    pub objects: usize,
    pub slow: usize,
}

/// Thins an interval that points to `names`, and makes it point to `into`.
pub fn thin(names: &Names, interval: &mut Interval, room: Room, into: &mut Dictionary) {
    let mut own = Dictionary::default();
    own.adopt(names, interval);
    let heavy = Nanos(time_of(&interval.cells).0.div_ceil(HEAVY_SHARE).max(1));
    let most = (room.cells / CELLS_PER_ORIGIN).max(1);
    Origins { list: &mut own.origins, cells: &mut interval.cells, most, heavy }.thin();
    merge_alike(interval);
    if interval.cells.len() + interval.small_queries.len() > room.cells {
        thin_groups(interval, room, heavy);
    }
    keep_heaviest(&mut interval.query_latencies, room.query_latencies, |it| it.executions.total);
    keep_heaviest(&mut interval.event_latencies, MOST_EVENT_LATENCIES, |it| it.waits.total);
    thin_objects(&mut own.objects, &mut interval.objects, room.objects);
    keep_fairly(&mut interval.slow, room.slow, |it| (it.query, it.elapsed, &mut it.more));
    into.adopt(&own.into_names(), interval);
}

fn time_of(cells: &[Cell]) -> Nanos {
    cells.iter().map(|cell| cell.time).sum()
}

fn keep_heaviest<T>(list: &mut Vec<T>, most: usize, time: impl Fn(&T) -> Nanos) {
    if list.len() > most {
        list.sort_by_cached_key(|item| Reverse(time(item)));
        list.truncate(most);
    }
}

/// While there are too many origins, small applications lose their name, then small clients their address, and
/// then small origins all.
struct Origins<'a> {
    list: &'a mut List<Origin>,
    cells: &'a mut [Cell],
    most: usize,
    heavy: Nanos,
}

impl Origins<'_> {
    fn thin(&mut self) {
        self.blur(
            |origin| origin.application_name.clone(),
            |origin| Some(Origin { application_name: None, lost_application: true, ..origin }),
        );
        self.blur(
            |origin| origin.client_addr.clone(),
            |origin| Some(Origin { client_addr: None, lost_client: true, ..origin }),
        );
        self.blur(|origin| Some(origin.clone()), |_| None);
    }

    /// Has the origins with a light value of `field` lose it.
    fn blur<K: Clone + Ord + Hash>(
        &mut self,
        field: fn(&Origin) -> Option<K>,
        lose: fn(Origin) -> Option<Origin>,
    ) {
        let mut times = vec![None::<Nanos>; self.list.items.len()];
        for cell in self.cells.iter().filter(|cell| cell.origin != OTHER) {
            *times[cell.origin as usize].get_or_insert_default() += cell.time;
        }
        if times.iter().flatten().count() <= self.most {
            return;
        }
        let mut values = HashMap::<K, Nanos>::new();
        for (origin, &time) in self.list.items.iter().zip(&times) {
            if let Some((value, time)) = field(origin).zip(time) {
                *values.entry(value).or_default() += time;
            }
        }
        let mut ranked: Vec<_> = values.into_iter().map(|(value, time)| (Reverse(time), value)).collect();
        ranked.sort_unstable();
        // Of a flood, keep only what stands out from it.
        let flood = ranked.get(4 * self.most).map_or(Nanos(0), |&(Reverse(time), _)| time + time + time);
        // What the others turn into needs room too, or the next round would take all from the smallest.
        let used = self.list.items.iter().zip(&times).filter(|(_, time)| time.is_some());
        let blurred: HashSet<_> = used.filter_map(|(origin, _)| lose(origin.clone())).collect();
        let room = self.most - (2 * blurred.len()).min(self.most / 2);
        let is_kept = |rank: usize, time: Nanos| time >= self.heavy || rank < room && time >= flood;
        let kept: HashSet<_> = ranked
            .iter()
            .enumerate()
            .filter(|(rank, it)| is_kept(*rank, it.0.0))
            .map(|(_, it)| &it.1)
            .collect();

        let mut heirs: Vec<Place> = (0..times.len() as Place).collect();
        for at in (0..times.len()).filter(|&at| times[at].is_some()) {
            let origin = &self.list.items[at];
            if field(origin).is_some_and(|value| !kept.contains(&value)) {
                heirs[at] = lose(origin.clone()).map_or(OTHER, |heir| self.list.place_of(heir));
            }
        }
        for cell in self.cells.iter_mut().filter(|cell| cell.origin != OTHER) {
            cell.origin = heirs[cell.origin as usize];
            if cell.origin == OTHER {
                cell.session = OTHER;
            }
        }
    }
}

/// The cells of one query, of one query and origin, or of those and one session.
struct Group {
    time: Nanos,
    /// The cells that it takes if its parts are not told apart.
    events: usize,
    /// The group that it is a part of.
    whole: usize,
    /// Its parts that are not kept. With the last of them go its own cells.
    parts_left: usize,
    is_kept: bool,
}

impl Group {
    fn of(cells: &[Cell], whole: usize, parts: usize) -> Self {
        let mut events = cells.len();
        if !cells.is_sorted_by(|a, b| a.event < b.event) {
            events = cells.iter().map(|cell| cell.event).collect::<HashSet<_>>().len();
        }
        Self { time: time_of(cells), events, whole, parts_left: parts, is_kept: false }
    }
}

fn heaviest_first(groups: &[Group]) -> Vec<usize> {
    let mut order: Vec<_> = (0..groups.len()).collect();
    order.sort_by_key(|&at| Reverse(groups[at].time));
    order
}

/// Keeps those `parts` of the kept `wholes` that there is room for.
fn split(wholes: &mut [Group], parts: &mut [Group], left: &mut isize, heavy: Nanos, name_cost: isize) {
    for at in heaviest_first(parts) {
        let part = &mut parts[at];
        let whole = &mut wholes[part.whole];
        let freed = if whole.parts_left == 1 { whole.events } else { 0 };
        let cost = part.events as isize + name_cost - freed as isize;
        if whole.is_kept && (cost <= (*left).max(0) || part.time >= heavy) {
            (part.is_kept, *left) = (true, *left - cost);
            whole.parts_left -= 1;
        }
    }
}

fn thin_groups(interval: &mut Interval, room: Room, heavy: Nanos) {
    // What has lost its query already takes part as cells of a query that has no origin to keep.
    const LISTED: Place = OTHER - 1;
    let (mut rest, mut cells): (Vec<_>, Vec<_>) = interval.cells.iter().partition(|cell| cell.query == OTHER);
    let floor: HashSet<_> = interval.cells.iter().map(|cell| (cell.origin, cell.event)).collect();
    let listed = interval.small_queries.drain(..).filter(|cell| cell.query != OTHER);
    cells.extend(listed.map(|cell| Cell { origin: LISTED, ..cell }));
    merge_cells(&mut cells);

    let (mut queries, mut pairs, mut sessions) = (Vec::new(), Vec::new(), Vec::new());
    let (same_origin, same_session) =
        (|a: &Cell, b: &Cell| a.origin == b.origin, |a: &Cell, b: &Cell| a.session == b.session);
    let mut owners = Vec::with_capacity(cells.len());
    for query in cells.chunk_by(|a, b| a.query == b.query) {
        for pair in query.chunk_by(same_origin) {
            let has_origin = pair[0].origin != LISTED;
            for session in pair.chunk_by(same_session) {
                let has_session = session[0].session != OTHER;
                let owner =
                    (queries.len(), has_origin.then_some(pairs.len()), has_session.then_some(sessions.len()));
                owners.extend(std::iter::repeat_n(owner, session.len()));
                sessions.extend(has_session.then(|| Group::of(session, pairs.len(), 0)));
            }
            pairs.extend(
                has_origin.then(|| Group::of(pair, queries.len(), pair.chunk_by(same_session).count())),
            );
        }
        queries.push(Group::of(query, 0, query.chunk_by(same_origin).count()));
    }

    let mut left = room.cells as isize - floor.len() as isize;
    for (rank, at) in heaviest_first(&queries).into_iter().enumerate() {
        let query = &mut queries[at];
        if query.events as isize <= left || rank < room.queries || query.time >= heavy {
            (query.is_kept, left) = (true, left - query.events as isize);
        }
    }
    split(&mut queries, &mut pairs, &mut left, heavy, 0);
    split(&mut pairs, &mut sessions, &mut left, heavy, 1);

    rest.iter_mut().for_each(|cell| cell.session = OTHER);
    for (cell, (query, pair, session)) in cells.into_iter().zip(owners) {
        let session = if session.is_some_and(|at| sessions[at].is_kept) { cell.session } else { OTHER };
        if pair.is_some_and(|at| pairs[at].is_kept) {
            rest.push(Cell { session, ..cell });
            continue;
        }
        rest.extend(pair.map(|_| Cell { query: OTHER, session, ..cell }));
        interval.small_queries.extend(queries[query].is_kept.then_some(Cell {
            origin: OTHER,
            session,
            ..cell
        }));
    }
    interval.cells = rest;
    merge_cells(&mut interval.cells);
    merge_cells(&mut interval.small_queries);
}
