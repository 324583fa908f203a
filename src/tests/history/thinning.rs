//! Thinning gives up names, and never time.

use super::*;
use crate::history::dictionary::Dictionary;
use crate::history::thin::{Room, thin};
use crate::history::thin_causes::keep_fairly;
use crate::model::{Object, RelationKey};

const NO_ROOM: Room = Room { cells: 0, queries: 0, query_latencies: 0, objects: 0, slow: 0 };

fn thinned(batch: &Batch, room: Room) -> [Batch; 1] {
    let (mut interval, mut names) = (batch.intervals[0].clone(), Dictionary::default());
    thin(&batch.names, &mut interval, room, &mut names);
    [Batch { names: names.into_names(), intervals: vec![interval], late_names: Vec::new() }]
}

fn by_pair(batches: &[Batch]) -> BTreeMap<(Work, Origin), [u64; 3]> {
    sums(batches, false, |names, cell| {
        Some((names.queries.get(cell.query as usize)?.0, names.origins.get(cell.origin as usize)?.clone()))
    })
}

/// A crowd of cells of any size, some of which have lost names already.
fn crowd(random: &mut Rng) -> Batch {
    let (sessions, queries, origins) = (random.usize(60..100), random.usize(1..300), random.usize(1..60));
    let mut batch = Workload::new(random.u64(..), sessions, queries, origins).batch(at(0), seconds(1));
    let mut cell = |_| {
        let mut place = |count: usize| (random.usize(..=count) as Place).wrapping_sub(1);
        let (query, origin, session) = (place(queries), place(origins), place(sessions));
        let time = Nanos((1e3 / random.f64().powf(1.3)).min(1e15) as u64);
        Cell {
            event: random.u32(..13),
            query,
            origin,
            session,
            calls: random.u64(..9),
            errors: random.u64(..2),
            time,
            ..Cell::default()
        }
    };
    batch.intervals[0].cells = (0..1000).map(&mut cell).collect();
    batch
}

#[test]
fn every_sum_stays_and_two_percent_of_the_load_keep_their_query_and_origin() {
    for_seeds(60, |random| {
        let whole = [crowd(random)];
        let total: u64 = by_event(&whole).values().map(|it| it[0]).sum();
        let heavy: Vec<_> = by_pair(&whole).into_iter().filter(|(_, it)| it[0] * 50 >= total).collect();
        let mut thin = whole.clone();
        // As a second goes from tier to tier.
        for most in [1500, 300, 30] {
            let room = Room {
                cells: random.usize(..most),
                queries: random.usize(..most / 10),
                query_latencies: 5,
                ..NO_ROOM
            };
            thin = thinned(&thin[0], room);
            assert_eq!(by_event(&thin), by_event(&whole));
            let (pairs, queries, all_queries) = (by_pair(&thin), by_query(&thin), by_query(&whole));
            assert!(heavy.iter().all(|(pair, sums)| pairs.get(pair) == Some(sums)));
            assert!(
                queries.iter().all(|(query, sums)| all_queries[query] == *sums),
                "a query is whole or absent"
            );
            assert!(thin[0].intervals[0].query_latencies.len() <= 5);
        }
    });
}

#[test]
fn five_hundred_queries_of_twenty_applications_each_keep_their_sums() {
    let whole = [Workload::new(1, 100, 500, 20).batch(at(0), seconds(60))];
    let thin = thinned(&whole[0], Room { cells: 1000, queries: 1000, query_latencies: 200, ..NO_ROOM });
    assert!(thin[0].intervals[0].cells.len() * 4 < whole[0].intervals[0].cells.len());
    assert_eq!((by_query(&thin).len(), by_origin(&thin).len()), (500, 20));
    assert_eq!((by_query(&thin), by_origin(&thin)), (by_query(&whole), by_origin(&whole)));
}

#[test]
fn an_application_name_for_each_request_floods_nothing() {
    let mut batch = Workload::new(1, 10, 5, 2).batch(at(0), seconds(1));
    let steady = by_origin(std::slice::from_ref(&batch));
    let (origin, cell) = (batch.names.origins[0].clone(), batch.intervals[0].cells[0]);
    for request in 0..5000 {
        let place = batch.names.origins.len() as Place;
        batch.intervals[0].cells.push(Cell {
            origin: place,
            time: Nanos(1_000_000),
            calls: 1,
            errors: 0,
            ..cell
        });
        batch
            .names
            .origins
            .push(Origin { application_name: Some(format!("request {request}").into()), ..origin.clone() });
    }
    let thin = thinned(&batch, Room { cells: 200, queries: 20, ..NO_ROOM });
    let flood =
        (Origin { application_name: None, lost_application: true, ..origin }, [5_000_000_000, 5000, 0]);
    assert_eq!(by_origin(&thin), steady.into_iter().chain([flood]).collect());
    assert!(thin[0].intervals[0].cells.len() <= 200);
}

#[test]
fn a_relation_that_is_kept_has_all_its_time_and_the_heaviest_row_its_query() {
    for_seeds(40, |random| {
        let mut whole = crowd(random);
        let relations = random.u32(1..400);
        let object = |it: &mut Rng| {
            let key = RelationKey { dbid: 1, tablespace: 0, number: it.u32(..relations) };
            (Object { key, page: Some(it.u32(..9)), row: Some(it.u32(..99)) }, None)
        };
        whole.names.objects = (0..1000).map(|_| object(random)).collect();
        let Interval { cells, objects, slow, .. } = &mut whole.intervals[0];
        let of_cell = |(&Cell { event, query, origin, calls, time, .. }, object)| ObjectCell {
            event: event % 2,
            query,
            origin,
            object,
            calls,
            time,
        };
        (*objects, *slow) = (cells.iter().zip(0..).map(of_cell).collect(), Vec::new());
        objects[0].time = Nanos(1 << 60);
        let by_relation = |batch: &Batch| {
            let mut sums = BTreeMap::<_, [u64; 2]>::new();
            for cell in &batch.intervals[0].objects {
                let key = batch.names.objects.get(cell.object as usize).map(|it| it.0.key);
                let sum = sums.entry((key, batch.names.events[cell.event as usize].clone())).or_default();
                *sum = [sum[0] + cell.calls, sum[1] + cell.time.0];
            }
            sums
        };
        let room = random.usize(16..300);
        let [thin] = thinned(&whole, Room { objects: room, ..NO_ROOM });
        let (before, after) = (by_relation(&whole), by_relation(&thin));
        let total =
            |sums: &BTreeMap<_, [u64; 2]>| [0, 1].map(|at| sums.values().map(|it| it[at]).sum::<u64>());
        assert_eq!(total(&after), total(&before));
        assert!(after.iter().all(|(key, sums)| key.0.is_none() || before[key] == *sums));
        assert!(thin.intervals[0].objects.len() <= room + 2);
        let heaviest = thin.intervals[0].objects.iter().max_by_key(|cell| cell.time).unwrap();
        assert_eq!(thin.names.objects[heaviest.object as usize], whole.names.objects[0]);
    });
}

#[test]
fn a_storm_of_one_query_displaces_neither_its_own_worst_nor_another_querys() {
    let storm = (0..1000).map(|millis| ("storm", Nanos::from_millis(500 + millis * 7 % 1000), 0));
    let mut all = Vec::from_iter(storm.chain([("other", Nanos::from_millis(2), 0), ("other", Nanos(1), 5)]));
    keep_fairly(&mut all, 3, |it| (it.0, it.1, &mut it.2));
    let expected = [("storm", 1499, 0), ("other", 2, 6), ("storm", 1498, 998)];
    assert_eq!(all, expected.map(|(query, millis, more)| (query, Nanos::from_millis(millis), more)));
}
