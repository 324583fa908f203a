//! Files of format 1 keep being read. The figures here follow from what [`write`] records.

use super::*;
use crate::histogram::Distribution;
use crate::history::codec::encode_incidents;
use crate::history::{Dimension, Question};
use crate::load::QueryKey;
use crate::model::{Blocker, BlockerEntry};
use crate::units::SessionId;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/history-1");

/// For three minutes around 01:00, one session runs a query of 0.75 s in each second, of which 0.5 s wait for a lock.
/// The last execution before 01:00 gets its name only afterwards.
fn write(server: &Server) {
    let key = QueryKey { queryid: Some(-42), dbid: Some(5), userid: Some(10), ..QueryKey::default() };
    let late = ExecutionName { started_at: at(3599), pid: 4711 };
    let event = |class: &str, name: &str| EventName { class: class.into(), name: name.into() };
    let origin = Origin {
        backend_type: Some("client backend".into()),
        dbid: Some(5),
        datname: Some("shop".into()),
        userid: Some(10),
        usename: Some("café".into()),
        application_name: Some("api".into()),
        client_addr: Some("192.0.2.1".into()),
        ..Origin::default()
    };
    let names = Names {
        events: vec![event("CPU*", "CPU*"), event("Lock", "tuple")],
        queries: vec![
            (Work::Query(key), Some("UPDATE stock SET n = $1".into())),
            (Work::Unnamed(late), None),
        ],
        origins: vec![origin.clone(), Origin { backend_type: origin.backend_type, ..Origin::default() }],
        sessions: vec![(SessionId(3), 4711)],
        objects: Vec::new(),
    };
    let once = |millis| {
        let mut once = Distribution::default();
        once.record(Nanos::from_millis(millis));
        once
    };
    let mut run = server.start();
    for second in 3480..3660 {
        let cell = |event, millis, errors| {
            let (query, time) = (Place::from(second == 3599), Nanos::from_millis(millis));
            Cell { event, query, origin: 0, session: 0, calls: 1, errors, time, ..Cell::default() }
        };
        let waits =
            EventLatency { event: 1, origin: 1, is_idle: false, is_in_transaction: false, waits: once(500) };
        let interval = Interval {
            cells: vec![cell(0, 250, u64::from(second % 10 == 0)), cell(1, 500, 0)],
            event_latencies: vec![waits],
            query_latencies: vec![QueryLatency { query: 0, executions: once(750) }],
            ..marked(0, at(second), seconds(1)).intervals.remove(0)
        };
        let late_names = Vec::from_iter((second == 3600).then_some((late, key)));
        run.record(Batch { names: names.clone(), intervals: vec![interval], late_names }).unwrap();
    }
    let blocker_query = Some("SELECT * FROM stock FOR UPDATE".into());
    let edge = Blocker {
        started_at: at(3500),
        duration: Nanos::from_millis(500),
        pid: 4711,
        blocker_query,
        ..Blocker::default()
    };
    let (texts, _) = server.files().into_iter().find(|(name, _)| name.kind == Kind::Texts).unwrap();
    let locks = encode_incidents(texts.run, &[(0, BlockerEntry::from(edge))]);
    fs::write(server.folder().join(FileName { kind: Kind::Incidents, ..texts }.spelled()), locks.bytes)
        .unwrap();
    run.stop().unwrap();
    // The next run sums the day so far. It is kept from packing the last minute, so that there is a file of each kind.
    let mut next = server.start();
    let recent = server.files().into_iter().find(|(name, _)| name.kind == Kind::RecentMinute).unwrap().1;
    let aside = server.data.path().join("aside");
    fs::rename(&recent, &aside).unwrap();
    assert!(next.saver.tidy(&next.limits, at(3660)).unwrap());
    fs::rename(aside, recent).unwrap();
    next.stop().unwrap();
}

fn check(store: &Store) {
    assert_eq!(store.span().unwrap(), Some(at(3480)..at(3660)));
    let mut question = Question::new((at(3480)..at(3660)).into());
    question.group_by =
        vec![Dimension::Event, Dimension::Query, Dimension::User, Dimension::Client, Dimension::Session];
    for (step, length, steps) in [(None, 180, 1), (Some(60), 60, 3), (Some(1), 1, 180)] {
        question.step = step.map(seconds);
        let (rows, coverage) = question.load(store).unwrap().read_all().unwrap();
        assert_eq!((rows.len(), coverage.damaged_blocks), (2 * steps, 0));
        for (row, (event, millis)) in rows.iter().zip([("tuple", 500), ("CPU*", 250)].into_iter().cycle()) {
            let group = &row.group;
            let texts =
                [&group.wait_event, &group.query, &group.usename, &group.client_addr].map(Option::as_deref);
            assert_eq!(texts, [event, "UPDATE stock SET n = $1", "café", "192.0.2.1"].map(Some));
            assert_eq!(
                (group.queryid, group.pid, row.time),
                (Some(-42), Some(4711), Nanos::from_millis(millis * length))
            );
        }
    }
    let (batches, _) = scan(store, ALWAYS, None, Lists::All);
    assert_eq!(Vec::from_iter(by_query(&batches).into_values()), [[135_000_000_000, 360, 18]]);
    let latencies = |it: &Interval| {
        [&it.event_latencies[0].waits, &it.query_latencies[0].executions].map(|it| (it.calls(), it.max.0))
    };
    assert_eq!(latencies(&batches[0].intervals[0]), [(120, 500_000_000), (120, 750_000_000)]);
    let locks = store.blockers(at(3500)..at(3501)).unwrap().entries;
    assert_eq!(
        Vec::from_iter(locks.iter().map(|it| it.edge.blocker_query.as_deref())),
        [Some("SELECT * FROM stock FOR UPDATE")]
    );
}

#[test]
fn the_committed_files_are_read() {
    check(&Store::open_folder(FIXTURE.as_ref()).unwrap());
}

/// With `WAITSCOPE_SAVE_HISTORY` set to a folder, this leaves its files there: the fixture of a later format.
#[test]
fn the_same_files_are_read_when_written_today_and_when_saved_as_a_window() {
    let server = Server::new();
    write(&server);
    check(&server.disk());
    let mut saved = Vec::new();
    Question::new((at(3480)..at(3660)).into()).save(&server.disk(), &|_| true, &mut saved).unwrap();
    check(&Store::from_bytes(saved).unwrap());
    if let Some(folder) = std::env::var_os("WAITSCOPE_SAVE_HISTORY").map(PathBuf::from) {
        server
            .files()
            .iter()
            .for_each(|(name, path)| _ = fs::copy(path, folder.join(name.spelled())).unwrap());
    }
}
