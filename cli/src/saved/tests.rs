//! What is saved comes back, and what is damaged or made to exhaust a reader is refused.

use miniz_oxide::deflate::compress_to_vec;
use waitscope::history::QueryTotals;
use waitscope::model::*;
use waitscope::{Nanos, SessionId};

use super::frame::*;
use super::{Saved, Writer, records};
use crate::samples::{blocked, event, point, query, second, waits};

const INFO: &str = concat!(
    r#"{"clock":"tsc","segment":"s","segment_id":"1","format_version":1,"running":true,"#,
    r#""created_at":1,"at":2,"counters":{}}"#
);

fn execution() -> Execution {
    Execution {
        id: 3,
        queryid: Some(i64::MIN),
        elapsed: Nanos(u64::MAX),
        outcome: Outcome::Died,
        ..Execution::default()
    }
}

fn snapshot() -> Snapshot {
    let waits = vec![
        waits("IO:WalSync", &[1, 5_000, 1 << 41]),
        EventStats { idle: true, ..waits("Z:\x1b\"é\n", &[7]) },
    ];
    let wait = CurrentWait {
        event: event("Lock:tuple"),
        activity: Activity::Execution,
        age: Nanos(9),
        detail: Some("".into()),
    };
    let session = Session {
        id: SessionId(4),
        dbid: Some(0),
        wait: Some(wait),
        execution: Some(execution()),
        waits: waits.clone(),
        ..Session::default()
    };
    let info =
        Info { reset_at: Some(second(0)), counters: std::array::from_fn(|at| at as u64), ..Info::default() };
    Snapshot { info, sessions: vec![session], totals: vec![Totals { waits, ..Totals::default() }] }
}

fn entries(count: u64) -> impl Iterator<Item = TraceEntry> {
    (0..count).map(|seq| TraceEntry {
        seq,
        kind: TraceKind::ALL[seq as usize % TraceKind::ALL.len()],
        started_at: Some(second(seq)),
        event: Some(event("IO:DataFileRead")),
        execution: (seq % 5 == 0).then(execution),
        ..TraceEntry::default()
    })
}

fn totals(queries: &[Query]) -> Vec<QueryTotals> {
    let totals = |query: &Query| {
        let mut it = QueryTotals::default();
        (it.query, it.usename, it.errors) = (query.clone(), Some("ann".into()), Some(1));
        it.latency = Some(waits("CPU*", &[5_000, 1 << 30]).stats.into());
        it
    };
    queries.iter().map(totals).collect()
}

fn saved(trace_length: u64, queries: &[Query]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    writer.trace(SessionId(4), entries(trace_length).map(Ok)).unwrap();
    let (history, blockers) = (vec![point(1, &[("CPU*", 5)])], vec![blocked(2, 1, 3..4)]);
    let tables = super::Tables {
        snapshot: snapshot(),
        queries: totals(queries),
        history,
        blockers,
        ..Default::default()
    };
    writer.finish(&tables).unwrap();
    bytes
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn block(kind: u32, lines: &str, level: u8, stated_size: usize) -> Vec<u8> {
    let stored = compress_to_vec(lines.as_bytes(), level);
    [
        BlockHeader { kind, session: 0, stored: stored.len() as u32, inflated: stated_size as u32 }.encode(),
        stored,
    ]
    .concat()
}

fn plain(kind: u32, lines: &str) -> Vec<u8> {
    block(kind, lines, 0, lines.len())
}

fn file_of(blocks: &[Vec<u8>]) -> Vec<u8> {
    sealed([MAGIC, &VERSION.to_le_bytes()[..], &blocks.concat()].concat())
}

fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", Saved::decode(bytes).err().expect("a refusal"))
}

#[test]
fn everything_comes_back_as_it_was() {
    let queries = [query(-1, 2, "IO:WalSync", 3)];
    let read = Saved::decode(&saved(5000, &queries)).unwrap();
    assert_eq!((&read.snapshot, &read.queries[..]), (&snapshot(), &totals(&queries)[..]));
    assert_eq!(
        (&read.history[..], &read.blockers[..]),
        (&[point(1, &[("CPU*", 5)])][..], &[blocked(2, 1, 3..4)][..])
    );
    assert!(read.trace(SessionId(4)).map(Result::unwrap).eq(entries(5000)));
    assert_eq!(read.trace(SessionId(5)).count(), 0);
}

#[test]
fn what_compresses_too_well_can_still_be_read() {
    let queries = vec![Query { text: Some("x".repeat(1000).into()), ..Query::default() }; 300];
    assert_eq!(Saved::decode(&saved(0, &queries)).unwrap().queries, totals(&queries));
}

#[test]
fn any_changed_byte_and_any_cut_is_noticed() {
    let bytes = saved(3, &[]);
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(Saved::decode(&changed).is_err() && Saved::decode(&bytes[..at]).is_err(), "at {at}");
    }
}

#[test]
fn damage_under_a_right_checksum_gives_rows_or_an_error() {
    let (bytes, mut random, mut refused) = (saved(20, &[]), fastrand::Rng::with_seed(3), 0);
    for _ in 0..2000 {
        let mut changed = bytes[..bytes.len() - 4].to_vec();
        changed[random.usize(12..bytes.len() - 4)] = random.u8(..);
        let read = Saved::decode(&sealed(changed))
            .and_then(|read| read.trace(SessionId(4)).try_for_each(|entry| entry.map(drop)));
        refused += usize::from(read.is_err());
    }
    assert!((1000..2000).contains(&refused), "{refused}");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut bytes = saved(0, &[]);
    bytes[8] = 2;
    assert!(refusal(&bytes).contains("format 2, which is newer than this release reads; upgrade"));
}

#[test]
fn unknown_blocks_fields_and_counters_are_skipped() {
    let grown = INFO.replace(r#""counters":{}"#, r#""counters":{"no_space":7,"new":1},"new":[{"a":1}]"#);
    let read = Saved::decode(&file_of(&[plain(99, "anything"), plain(kind::INFO, &grown)])).unwrap();
    assert_eq!(read.snapshot.info.counter(Counter::NoSpace), 7);
    let [warning] = &read.info.warnings[..] else { panic!("{:?}", read.info.warnings) };
    assert_eq!((&*warning.kind, warning.count, warning.last_at), ("no_space", 7, None));
}

#[test]
fn a_marker_of_a_later_release_is_skipped() {
    let trace = plain(kind::TRACE, "{\"seq\":1,\"kind\":\"new\"}\n{\"seq\":2,\"kind\":\"abort\"}\n");
    let read = Saved::decode(&file_of(&[plain(kind::INFO, INFO), trace])).unwrap();
    assert_eq!(Vec::from_iter(read.trace(SessionId(0)).map(|entry| entry.unwrap().seq)), [2]);
}

#[test]
fn a_bomb_is_refused_whether_or_not_it_states_its_size() {
    let spaces = " ".repeat(MAX_BLOCK_BYTES);
    let bomb = |stated| refusal(&file_of(&[block(kind::INFO, &spaces, 1, stated)]));
    assert!(bomb(MAX_BLOCK_BYTES).contains("inflates more than 64 times"));
    assert!(bomb(MAX_BLOCK_BYTES + 1).contains("too large"));
    assert!(bomb(1000).contains("does not inflate to its stated size"));
}

#[test]
fn tables_are_charged_for_the_memory_that_they_will_take() {
    let line = r#"{"backend_type":"","waits":[{"event":["",""],"stats":{"total":0,"max":0,"buckets":[]}}]}"#;
    let (record, mut budget) = (serde_json::from_str::<records::Totals>(line).unwrap(), Budget::default());
    let accepted = (0..).take_while(|_| budget.charge(&record, line.len()).is_ok()).count();
    assert!(accepted * size_of::<EventStats>() < MAX_TABLE_BYTES && accepted > 500_000, "{accepted}");
}

#[test]
fn an_oversized_file_is_refused_without_being_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, saved(0, &[])).unwrap();
    file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert!(Saved::open(file.path()).err().unwrap().to_string().contains("larger than 4 GiB"));
}

#[test]
fn two_sessions_cannot_share_one_trace() {
    let session =
        r#"{"id":1,"pid":1,"backend_type":"","capture":"off","state":"live","started_at":0,"waits":[]}"#;
    let twice = plain(kind::SESSIONS, &format!("{session}\n{session}\n"));
    assert!(refusal(&file_of(&[plain(kind::INFO, INFO), twice])).contains("same id"));
}
