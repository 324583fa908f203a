//! What an interval gives up of its objects and its slow executions, to stay within its room.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;

use super::dictionary::{List, merge_objects};
use super::model::{NamedObject, OTHER, ObjectCell, Place};
use crate::model::Object;
use crate::units::Nanos;

/// The lightest relations go to `<other>`. If that is not enough, light cells lose their row, then their page, their
/// query and their origin. So a relation that is kept has all of its time, and none is dropped.
pub fn thin_objects(objects: &mut List<NamedObject>, cells: &mut Vec<ObjectCell>, room: usize) {
    if cells.len() <= room {
        return;
    }
    let relation = |cell: &ObjectCell| Some((objects.items.get(cell.object as usize)?.0.key, cell.event));
    let mut times = HashMap::<_, Nanos>::default();
    cells.iter().for_each(|cell| *times.entry(relation(cell)).or_default() += cell.time);
    let mut ranked = Vec::from_iter(times.iter().map(|(&relation, &time)| (Reverse(time), relation)));
    ranked.sort_unstable();
    if let Some(&first_lost) = ranked.get(room / 2) {
        let is_lost =
            |cell: &&mut ObjectCell| (Reverse(times[&relation(cell)]), relation(cell)) >= first_lost;
        cells.iter_mut().filter(is_lost).for_each(|cell| cell.object = OTHER);
    }

    let mut widen = |place: &mut Place, wider: fn(Object) -> Object| {
        if let Some((object, name)) = objects.items.get(*place as usize).cloned() {
            *place = objects.place_of((wider(object), name));
        }
    };
    for (round, spared) in [room / 8, room / 4, room * 3 / 8, room / 2].into_iter().enumerate() {
        merge_objects(cells);
        if cells.len() <= room {
            return;
        }
        cells.sort_by_key(|cell| Reverse(cell.time));
        for cell in &mut cells[spared..] {
            match round {
                0 => widen(&mut cell.object, |object| Object { row: None, ..object }),
                _ => widen(&mut cell.object, |object| object.key.into()),
            }
            cell.query = if round >= 2 { OTHER } else { cell.query };
            cell.origin = if round >= 3 { OTHER } else { cell.origin };
        }
    }
    merge_objects(cells);
}

/// Keeps each query's slowest execution first, then each one's second, and so on. `parts` gives an execution's query, its
/// time, and its count of the quicker ones that are left out.
pub fn keep_fairly<T, Query: Eq + Hash>(
    executions: &mut Vec<T>,
    room: usize,
    parts: impl Fn(&mut T) -> (Query, Nanos, &mut u64),
) {
    if executions.len() <= room {
        return;
    }
    let mut ranked = Vec::from_iter(executions.drain(..).map(|mut it| (0, Reverse(parts(&mut it).1), it)));
    ranked.sort_by_key(|it| it.1);
    let mut counts = HashMap::<Query, usize>::default();
    for (rank, _, execution) in &mut ranked {
        let count = counts.entry(parts(execution).0).or_default();
        (*rank, *count) = (*count, *count + 1);
    }
    ranked.sort_by_key(|it| it.0);
    let mut left_out = HashMap::<Query, u64>::default();
    for (_, _, mut execution) in ranked.drain(room..) {
        let (query, _, more) = parts(&mut execution);
        let count = left_out.entry(query).or_default();
        *count = count.saturating_add(more.saturating_add(1));
    }
    for (_, _, execution) in ranked.iter_mut().rev() {
        let (query, _, more) = parts(execution);
        *more = more.saturating_add(left_out.remove(&query).unwrap_or(0));
    }
    executions.extend(ranked.into_iter().map(|(.., execution)| execution));
}
