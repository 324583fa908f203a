//! The blocks of every tier: consecutive intervals, and the names that they share.

use std::ops::Range;

use super::block::{Block, Kind, Span};
use super::columns::{Damage, Decoded, Draft, Payload, Table, from_flags, to_flags};
use super::names::{self, place, stored};
use super::series::{self, CellFigures, Figures, Key, LatencyFigures};
use super::slow;
use crate::history::model::{Cell, EventLatency, Interval, Names, ObjectCell, QueryLatency};
use crate::units::{Nanos, Timestamp};

const MAX_INTERVALS: usize = 1024;

/// Intervals that follow one another in one run, each with the seconds that it is the sum of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stretch {
    pub names: Names,
    pub intervals: Vec<(Span, Interval)>,
}

/// Which lists of an interval to decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lists {
    /// With the small queries.
    Cells,
    EventLatencies,
    QueryLatencies,
    Objects,
    Slow,
    All,
}

/// Whether one block can hold these. A cell brings at most one name to each list.
pub fn has_room_for<'a>(intervals: impl Iterator<Item = &'a Interval> + Clone) -> bool {
    let all = |count: fn(&Interval) -> usize| intervals.clone().map(count).sum::<usize>();
    all(|_| 1) <= MAX_INTERVALS
        && all(|it| it.cells.len() + it.small_queries.len() + it.objects.len() + it.slow.len())
            <= names::MAX_NAMES - 2 * LatencyFigures::MOST
        && all(|it| it.slow.len()) <= slow::MOST
        && all(|it| it.slow.iter().map(|slow| slow.parts.len()).sum()) <= slow::MOST_PARTS
        && all(|it| it.event_latencies.len()) <= LatencyFigures::MOST
        && all(|it| it.query_latencies.len()) <= LatencyFigures::MOST
}

pub fn encode_intervals(kind: Kind, run: u64, Stretch { names, intervals }: &Stretch) -> Block {
    let whole = intervals.iter().map(|(span, _)| span.clone()).reduce(|all, next| all.join(&next));
    let whole = whole.unwrap_or_default();
    let mut draft = Draft::default();
    names::put(&mut draft, names);

    let mut before = whole.first;
    let row = |(span, interval): &(Span, Interval)| {
        let from = |start: Timestamp, end: Timestamp| end.0.wrapping_sub(start.0) as u64;
        let (length, middle) = (from(interval.start, interval.end), interval.middle());
        [
            span.numbers.end - span.numbers.start,
            from(std::mem::replace(&mut before, interval.end), interval.start),
            length,
            length.wrapping_sub(interval.watched.0),
            from(span.first, middle),
            from(middle, span.last),
            interval.cores.into(),
        ]
    };
    draft.put_rows(Table::Intervals, &intervals.iter().map(row).collect::<Vec<_>>());

    let key = |cell: &Cell| [cell.origin, cell.session, cell.query, cell.event].map(stored);
    let cells = listed(intervals, |it| &it.cells, |cell| (key(cell), cell));
    series::put::<_, CellFigures>(&mut draft, Table::Cells, cells);
    let small = listed(intervals, |it| &it.small_queries, |cell| (key(cell), cell));
    series::put::<_, CellFigures>(&mut draft, Table::SmallQueries, small);
    let key = |it: &EventLatency| {
        [stored(it.origin), stored(it.event), from_flags([it.is_idle, it.is_in_transaction]), 0]
    };
    let events = listed(intervals, |it| &it.event_latencies, |it| (key(it), &it.waits));
    series::put::<_, LatencyFigures>(&mut draft, Table::EventLatencies, events);
    let queries =
        listed(intervals, |it| &it.query_latencies, |it| ([stored(it.query), 0, 0, 0], &it.executions));
    series::put::<_, LatencyFigures>(&mut draft, Table::QueryLatencies, queries);
    let objects = listed(
        intervals,
        |it| &it.objects,
        |it| ([it.origin, it.query, it.object, it.event].map(stored), it),
    );
    let figures = Vec::from_iter(objects.iter().map(|(.., it)| Cell {
        calls: it.calls,
        time: it.time,
        ..Cell::default()
    }));
    let objects = objects.iter().zip(&figures).map(|(&(key, at, _), figures)| (key, at, figures));
    series::put::<_, CellFigures>(&mut draft, Table::ObjectCells, objects.collect());
    slow::put(&mut draft, intervals);
    Block::new(kind, run, whole, &draft.finish())
}

fn listed<'a, T: 'a, V>(
    intervals: &'a [(Span, Interval)],
    list: impl Fn(&'a Interval) -> &'a Vec<T>,
    split: impl Fn(&'a T) -> (Key, &'a V),
) -> Vec<(Key, usize, &'a V)> {
    let items =
        intervals.iter().enumerate().flat_map(|(at, it)| list(&it.1).iter().map(move |item| (at, item)));
    items.map(|(at, item)| (at, split(item))).map(|(at, (key, value))| (key, at, value)).collect()
}

pub fn decode_intervals(block: &Block, lists: Lists) -> Decoded<Stretch> {
    decode_within(block, lists, &(0..u64::MAX))
}

/// The same, but intervals that have none of these seconds are left empty.
pub fn decode_within(block: &Block, lists: Lists, numbers: &Range<u64>) -> Decoded<Stretch> {
    let payload = Payload::parse(block.payload())?;
    let (strings, is_wanted) = (payload.strings()?, |list| lists == list || lists == Lists::All);
    let names = names::take(&payload, &strings, is_wanted(Lists::Objects) || is_wanted(Lists::Slow))?;
    let mut intervals = times(&payload, &block.head.span)?;

    let cell = |[origin, session, query, event]: Key| {
        Ok(Cell {
            event: place(event, &names.events)?,
            query: place(query, &names.queries)?,
            origin: place(origin, &names.origins)?,
            session: place(session, &names.sessions)?,
            ..Cell::default()
        })
    };
    let filled = |key, Cell { calls, errors, time, kernel, .. }| Cell { calls, errors, time, kernel, ..key };
    if is_wanted(Lists::Cells) {
        series::take::<_, CellFigures, _>(&payload, Table::Cells, cell, |key, at, figures| {
            push(&mut intervals, at, numbers, |it| &mut it.cells, filled(key, figures))
        })?;
        series::take::<_, CellFigures, _>(&payload, Table::SmallQueries, cell, |key, at, figures| {
            push(&mut intervals, at, numbers, |it| &mut it.small_queries, filled(key, figures))
        })?;
    }
    if is_wanted(Lists::EventLatencies) {
        let key = |[origin, event, flags, _]: Key| {
            Ok((place(origin, &names.origins)?, place(event, &names.events)?, to_flags(flags)))
        };
        series::take::<_, LatencyFigures, _>(&payload, Table::EventLatencies, key, |key, at, waits| {
            let (origin, event, [is_idle, is_in_transaction]) = key;
            let latency = EventLatency { event, origin, is_idle, is_in_transaction, waits };
            push(&mut intervals, at, numbers, |it| &mut it.event_latencies, latency)
        })?;
    }
    if is_wanted(Lists::QueryLatencies) {
        let key = |[query, ..]: Key| place(query, &names.queries);
        series::take::<_, LatencyFigures, _>(
            &payload,
            Table::QueryLatencies,
            key,
            |query, at, executions| {
                push(
                    &mut intervals,
                    at,
                    numbers,
                    |it| &mut it.query_latencies,
                    QueryLatency { query, executions },
                )
            },
        )?;
    }
    if is_wanted(Lists::Objects) {
        let key = |[origin, query, object, event]: Key| {
            let Cell { event, query, origin, .. } = cell([origin, 0, query, event])?;
            Ok(ObjectCell {
                event,
                query,
                origin,
                object: place(object, &names.objects)?,
                ..ObjectCell::default()
            })
        };
        series::take::<_, CellFigures, _>(
            &payload,
            Table::ObjectCells,
            key,
            |key, at, Cell { calls, time, .. }| {
                push(&mut intervals, at, numbers, |it| &mut it.objects, ObjectCell { calls, time, ..key })
            },
        )?;
    }
    if is_wanted(Lists::Slow) {
        slow::take(&payload, (&names, &strings), |at, it| {
            push(&mut intervals, at, numbers, |it| &mut it.slow, it)
        })?;
    }
    Ok(Stretch { names, intervals })
}

#[inline]
fn push<T>(
    intervals: &mut [(Span, Interval)],
    at: usize,
    numbers: &Range<u64>,
    list: impl Fn(&mut Interval) -> &mut Vec<T>,
    item: T,
) -> Decoded<()> {
    let (span, interval) = intervals.get_mut(at).ok_or(Damage)?;
    if span.numbers.start < numbers.end && numbers.start < span.numbers.end {
        list(interval).push(item);
    }
    Ok(())
}

/// The intervals, still empty. Their seconds must be just those that the header claims.
fn times(payload: &Payload, whole: &Span) -> Decoded<Vec<(Span, Interval)>> {
    let (mut number, mut before) = (whole.numbers.start, whole.first);
    let after = |start: Timestamp, length: u64| Timestamp(start.0.wrapping_add(length as i64));
    let mut intervals = Vec::new();
    for [seconds, gap, length, unwatched, early, late, cores] in
        payload.rows(Table::Intervals, MAX_INTERVALS)?
    {
        let (start, watched) = (after(before, gap), Nanos(length.wrapping_sub(unwatched)));
        let interval = Interval {
            start,
            end: after(start, length),
            watched,
            cores: cores as u32,
            ..Interval::default()
        };
        let numbers = number..number.checked_add(seconds).ok_or(Damage)?;
        let middle = interval.middle();
        let span = Span { numbers, first: after(middle, early.wrapping_neg()), last: after(middle, late) };
        if seconds == 0
            || interval.end < start
            || ![whole.first, span.first, span.last, whole.last].is_sorted()
        {
            return Err(Damage);
        }
        (number, before) = (span.numbers.end, interval.end);
        intervals.push((span, interval));
    }
    if number == whole.numbers.end { Ok(intervals) } else { Err(Damage) }
}
