//! What is encoded is decoded, whatever its numbers.

use super::*;
use crate::histogram::{BUCKETS, Distribution};
use crate::history::codec::block::{Block, HEADER_BYTES, Span};
use crate::history::codec::*;
use crate::load::QueryKey;
use crate::model::{Blocker, BlockerEntry, Object, Outcome, RelationKey, RelationName, Text};
use crate::scheduler::KernelTime;
use crate::units::SessionId;

/// Of any width, and often at an edge.
fn number(random: &mut Rng) -> u64 {
    [0, u64::MAX, random.u64(..)][random.usize(..6).min(2)] >> random.u32(..64)
}

fn some<T>(random: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    random.bool().then(|| make(random))
}

fn list<T>(random: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..random.usize(..=most)).map(|_| make(random)).collect()
}

fn half(random: &mut Rng) -> u32 {
    number(random) as u32
}

fn text(random: &mut Rng) -> Text {
    String::from_iter(list(random, 30, |it| ['\0', 'é', '\n', it.alphanumeric(), it.char(..)][it.usize(..5)]))
        .into()
}

fn key(random: &mut Rng) -> QueryKey {
    let (queryid, dbid, userid) =
        (some(random, |it| number(it) as i64), some(random, half), some(random, half));
    QueryKey { queryid, dbid, userid, worker: random.bool(), other: random.bool() }
}

fn execution(random: &mut Rng) -> ExecutionName {
    ExecutionName { started_at: Timestamp(number(random) as i64), pid: half(random) }
}

fn names(random: &mut Rng) -> Names {
    let work =
        |it: &mut Rng| [Work::Background, Work::Query(key(it)), Work::Unnamed(execution(it))][it.usize(..3)];
    let origin = |it: &mut Rng| Origin {
        backend_type: some(it, text),
        dbid: some(it, half),
        datname: some(it, text),
        userid: some(it, half),
        usename: some(it, text),
        application_name: some(it, text),
        client_addr: some(it, text),
        lost_application: it.bool(),
        lost_client: it.bool(),
    };
    let object = |it: &mut Rng| {
        let key = RelationKey { dbid: half(it), tablespace: half(it), number: half(it) };
        let name = some(it, |it| RelationName {
            dbid: Some(key.dbid).filter(|&dbid| dbid != 0),
            datname: some(it, text),
            relation: some(it, |it| half(it).max(1)),
            relname: some(it, text),
        });
        (Object { key, page: some(it, half), row: some(it, half) }, name)
    };
    Names {
        objects: list(random, 4, object),
        events: list(random, 4, |it| EventName { class: text(it), name: text(it) }),
        queries: list(random, 4, |it| (work(it), None)),
        origins: list(random, 3, origin),
        sessions: list(random, 3, |it| (SessionId(number(it)), half(it))),
    }
}

fn stretch(random: &mut Rng) -> Stretch {
    let (names, unit, mut next) = (names(random), [1, 1000][random.usize(..2)], random.u64(..1 << 60));
    let place = |it: &mut Rng, count: usize| (it.usize(..=count) as Place).wrapping_sub(1);
    let time = |it: &mut Rng| Nanos(number(it) / unit * unit);
    let whole = |it: &mut Rng, unit: u64| Nanos(number(it) / unit * unit);
    let kernel = |it: &mut Rng, unit| KernelTime { on_cpu: whole(it, unit), run_queue: whole(it, unit) };
    let cell = |it: &mut Rng| Cell {
        event: place(it, names.events.len()),
        query: place(it, names.queries.len()),
        origin: place(it, names.origins.len()),
        session: place(it, names.sessions.len()),
        calls: number(it),
        errors: number(it),
        time: time(it),
        kernel: kernel(it, KERNEL_UNIT),
    };
    let object = |it: &mut Rng| {
        let Cell { event, query, origin, calls, time, .. } = cell(it);
        ObjectCell { event, query, origin, object: place(it, names.objects.len()), calls, time }
    };
    let slow = |it: &mut Rng| {
        let Cell { query, origin, session, .. } = cell(it);
        let part = |it: &mut Rng| {
            let ObjectCell { event, object, calls, .. } = object(it);
            SlowPart { event, object, calls, time: whole(it, 1000) }
        };
        Slow {
            query,
            origin,
            session,
            execution: number(it),
            started_at: Timestamp(number(it) as i64 / 1000 * 1000),
            elapsed: whole(it, 1000),
            outcome: Outcome::ALL[it.usize(..Outcome::ALL.len())],
            kernel: kernel(it, 1000),
            more: number(it),
            statement: some(it, text),
            parts: list(it, 4, part),
        }
    };
    let latencies = |it: &mut Rng| {
        let mut buckets = [0; BUCKETS];
        (0..it.usize(..6)).for_each(|_| buckets[it.usize(..BUCKETS)] = number(it));
        Distribution { total: time(it), max: time(it), buckets }
    };
    let interval = |it: &mut Rng| {
        let start = at(it.i64(-100_000..100_000)) + Nanos(it.u64(..1 << 30));
        let interval = Interval {
            start,
            end: start + Nanos(it.u64(..1 << 42)),
            watched: Nanos(number(it)),
            cores: half(it),
            cells: list(it, 60, cell),
            small_queries: list(it, 5, cell),
            objects: list(it, 20, object),
            slow: list(it, 3, slow),
            event_latencies: list(it, 3, |it| EventLatency {
                event: place(it, names.events.len()),
                origin: place(it, names.origins.len()),
                is_idle: it.bool(),
                is_in_transaction: it.bool(),
                waits: latencies(it),
            }),
            query_latencies: list(it, 3, |it| QueryLatency {
                query: place(it, names.queries.len()),
                executions: latencies(it),
            }),
        };
        let numbers = next..next + it.u64(1..4000);
        next = numbers.end;
        (Span { numbers, first: interval.start, last: interval.end }, interval)
    };
    Stretch { intervals: list(random, 8, interval), names }
}

/// A block does not keep the order within an interval.
fn ordered(mut stretch: Stretch) -> Stretch {
    for (_, interval) in &mut stretch.intervals {
        interval.cells.sort_by_key(|it| (it.event, it.query, it.origin, it.session));
        interval.small_queries.sort_by_key(|it| (it.event, it.query, it.origin, it.session));
        interval.event_latencies.sort_by_key(|it| (it.event, it.origin, it.is_idle, it.is_in_transaction));
        interval.objects.sort_by_key(|it| (it.event, it.query, it.origin, it.object));
        interval.query_latencies.sort_by_key(|it| it.query);
    }
    stretch
}

#[test]
fn intervals_come_back_as_they_were() {
    for_seeds(100, |random| {
        let stretch = stretch(random);
        let block = Block::check(encode_intervals(Kind::Minutes, number(random), &stretch).bytes).unwrap();
        assert_eq!(ordered(decode_intervals(&block, Lists::All).unwrap()), ordered(stretch));
    });
}

#[test]
fn texts_and_late_names_come_back_as_they_were() {
    for_seeds(50, |random| {
        let texts = list(random, 40, |it| (key(it), text(it)));
        assert_eq!(decode_texts(&encode_texts(&texts), |_| true).unwrap(), texts);
        let late_names = list(random, 40, |it| (execution(it), key(it)));
        assert_eq!(decode_late_names(&encode_late_names(&late_names)).unwrap(), late_names);
    });
}

#[test]
fn incidents_come_back_as_they_were() {
    let incident = |it: &mut Rng| {
        let edge = Blocker {
            started_at: at(it.i64(0..100_000)),
            duration: Nanos(number(it)),
            session_id: SessionId(number(it)),
            pid: half(it),
            dbid: some(it, half),
            userid: some(it, half),
            query: some(it, text),
            blocker_session_id: some(it, |it| SessionId(number(it))),
            blocker_pid: some(it, half),
            blocker_xid: some(it, half),
            blocker_userid: some(it, half),
            blocker_application_name: some(it, text),
            blocker_state: some(it, text),
            blocker_query: some(it, text),
            locktype: some(it, text),
            mode: some(it, text),
            relation: some(it, half),
            detail: some(it, text),
            ongoing: false,
        };
        let entry = BlockerEntry {
            edge,
            is_rest: it.bool(),
            blocker_waits: it.bool(),
            tuple: some(it, text),
            waiters: number(it),
            leader_pid: some(it, half),
            blocker_usename: some(it, text),
            blocker_backend_type: some(it, text),
            blocker_client_addr: some(it, text),
            blocker_xact_start: some(it, |it| Timestamp(number(it) as i64)),
            datname: some(it, text),
            relname: some(it, text),
            blocker_statements: some(it, |it| BlockerEntry::statements_in(&text(it))),
        };
        (number(it), entry)
    };
    for_seeds(50, |random| {
        let incidents = list(random, 10, incident);
        assert_eq!(decode_incidents(encode_incidents(1, &incidents).payload()).unwrap(), incidents);
    });
}

#[test]
fn a_change_to_any_bit_of_a_block_is_noticed() {
    let block = encode_intervals(Kind::Minutes, 1, &stretch(&mut Rng::with_seed(1)));
    for bit in 0..8 * block.bytes.len().min(HEADER_BYTES + 200) {
        let mut bytes = block.bytes.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(Block::check(bytes).is_none(), "bit {bit}");
    }
}

#[test]
fn columns_and_kinds_from_a_later_release_are_passed_over() {
    let Batch { names, mut intervals, .. } = marked(7, at(0), seconds(1));
    let span = Span { numbers: 0..1, first: at(0), last: at(1) };
    let known = encode_intervals(
        Kind::Seconds,
        1,
        &Stretch { names, intervals: vec![(span.clone(), intervals.remove(0))] },
    );
    // Column 40 of the cells, and one of table 100: each has the one number 3.
    let later = [known.payload(), &[0xA8, 0x03, 1, 1, 1, 2, 1], &[0x80, 0x32, 1, 1, 1, 2, 1]].concat();
    let mut unknown = known.bytes.clone();
    unknown[4] = 99;
    let checksum = crc32fast::hash(&unknown[..56]);
    unknown[56..60].copy_from_slice(&checksum.to_le_bytes());

    let store =
        Store::from_bytes([unknown, Block::new(Kind::Seconds, 1, span, &later).bytes].concat()).unwrap();
    let (found, coverage) = marks(&store, ALWAYS, None);
    assert_eq!((found, coverage.damaged_blocks), (vec![7], 0));
}
