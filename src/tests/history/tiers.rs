//! Every tier gives the same sums, and each second comes once whatever the wall clock does.

use super::*;
use crate::histogram::Distribution;
use crate::load::QueryKey;

const STEPS: [Option<i64>; 4] = [None, Some(3600), Some(60), Some(1)];

#[test]
fn any_window_has_the_same_sums_at_any_step_from_memory_and_from_disk() {
    let (server, mut workload) = (Server::new(), Workload::new(1, 12, 30, 3));
    let mut run = server.start();
    let batches: Vec<_> = (3480..7320).step_by(20).map(|start| rounded(&mut workload, start, 20)).collect();
    batches.iter().for_each(|batch| run.record(batch.clone()).unwrap());
    let kinds: Vec<_> = server.files().into_iter().map(|(name, _)| name.kind).collect();
    assert!(
        [Kind::Hours, Kind::Minutes, Kind::RecentMinute, Kind::Seconds].iter().all(|it| kinds.contains(it))
    );

    let stores = [server.store(), server.disk()];
    for_seeds(6, |random| {
        let (first, end) = if random.bool() {
            (random.usize(..7), random.usize(186..=192))
        } else {
            (50, random.usize(50..70))
        };
        let (wanted, window) =
            (&batches[first..end], at(3480 + 20 * first as i64)..at(3480 + 20 * end as i64));
        for (store, step) in stores.iter().flat_map(|store| STEPS.map(|step| (store, step))) {
            let (found, coverage) = scan(store, window.clone(), step, Lists::Cells);
            assert_eq!((by_event(&found), by_origin(&found)), (by_event(wanted), by_origin(wanted)));
            assert_eq!(by_query(&found), by_query(wanted));
            assert_eq!(coverage.watched, seconds(20 * wanted.len() as i64));
        }
    });
}

#[test]
fn whole_days_come_as_one_sum_each() {
    let server = Server::new();
    let all = record_marks(&mut server.start(), 0..3 * 86400, 7200);
    for (step, intervals) in [(None, 2 + 12), (Some(86400), 2 + 12), (Some(43200), 36)] {
        assert_eq!(marks(&server.disk(), ALWAYS, step).0, all);
        let (batches, _) = scan(&server.disk(), ALWAYS, step, Lists::Cells);
        assert_eq!(batches.iter().map(|it| it.intervals.len()).sum::<usize>(), intervals);
    }
    assert_eq!(marks(&server.disk(), at(7200)..at(2 * 86400 + 7200), None).0, all[1..25]);
}

#[test]
fn minutes_and_hours_keep_the_latencies() {
    let histograms = |batches: &[Batch]| {
        let mut all = BTreeMap::<(Option<Work>, Option<EventName>), Distribution>::new();
        for (names, interval) in batches.iter().flat_map(|it| it.intervals.iter().map(|one| (&it.names, one)))
        {
            for QueryLatency { query, executions } in &interval.query_latencies {
                all.entry((Some(names.queries[*query as usize].0), None)).or_default().merge(executions);
            }
            for EventLatency { event, waits, .. } in &interval.event_latencies {
                all.entry((None, Some(names.events[*event as usize].clone()))).or_default().merge(waits);
            }
        }
        Vec::from_iter(all.into_iter().map(|(key, it)| (key, it.buckets, (it.max.0 + 500) / 1000)))
    };
    let (server, mut workload) = (Server::new(), Workload::new(2, 10, 200, 10));
    let mut run = server.start();
    let batches: Vec<_> = (3480..3660).step_by(30).map(|start| rounded(&mut workload, start, 30)).collect();
    batches.iter().for_each(|batch| run.record(batch.clone()).unwrap());
    assert!(histograms(&batches).len() > 200);
    for step in [None, Some(60), Some(10)] {
        assert_eq!(histograms(&scan(&server.disk(), ALWAYS, step, Lists::All).0), histograms(&batches));
    }
}

#[test]
fn where_seconds_have_gone_the_answer_is_whole_minutes() {
    let server = Server::new();
    record_marks(&mut server.start(), 0..300, 10);
    server.remove(&[Kind::Seconds]);
    let (found, coverage) = marks(&server.disk(), at(70)..at(130), Some(1));
    assert_eq!(found, Vec::from_iter((60..180).step_by(10)));
    assert_eq!(coverage.period, Some(at(60)..at(180)));
}

#[test]
fn a_stepped_wall_clock_neither_loses_nor_doubles_a_second() {
    for_seeds(12, |random| {
        let server = Server::new();
        let (mut run, mut now, mut middles) = (server.start(), 3500, Vec::new());
        for mark in 0..300 {
            // The clock steps within an interval, as the collector sees it: by a little, or as for summer time.
            let step =
                [-3600, 3600, random.i64(-90..90), random.i64(-3..3)].get(random.usize(..120)).copied();
            let mut batch = marked(mark, at(now), seconds(1));
            now += 1 + step.unwrap_or(0);
            batch.intervals[0].end = at(now);
            run.record(batch).unwrap();
            middles.push((now, step.is_some()));
        }
        let check = |store: &Store| {
            for step in STEPS {
                let (found, coverage) = marks(store, ALWAYS, step);
                assert_eq!((found, coverage.watched), (Vec::from_iter(0..300), seconds(300)));
                // Windows that meet share nothing, and each has the seconds that its clock showed.
                let cut = middles[150].0 - 7;
                let [before, after] =
                    [ALWAYS.start..at(cut), at(cut)..ALWAYS.end].map(|it| marks(store, it, step).0);
                assert_eq!(before.len() + after.len(), 300);
                for (mark, &(end, _)) in (0..).zip(&middles).filter(|(_, (_, has_stepped))| !has_stepped) {
                    assert!(if end <= cut { &before } else { &after }.contains(&mark), "{mark} at {step:?}");
                }
            }
        };
        check(&server.store());
        run.stop().unwrap();
        check(&server.disk());
    });
}

#[test]
fn work_from_before_its_name_was_known_goes_to_its_query_with_its_text() {
    let server = Server::new();
    let mut run = server.start();
    let key = |queryid| QueryKey { queryid: Some(queryid), ..QueryKey::default() };
    // The first execution spans a minute's end, and the second does not.
    for (queryid, during) in [(1, 50..70), (2, 70..80)] {
        let execution = ExecutionName { started_at: at(during.start), pid: 1 };
        for second in during.clone() {
            let (mut batch, is_named) = (marked(second, at(second), seconds(1)), second == during.end - 1);
            let named = (Work::Query(key(queryid)), Some(format!("query {queryid}").into()));
            batch.names.queries = vec![if is_named { named } else { (Work::Unnamed(execution), None) }];
            batch.late_names.extend(is_named.then_some((execution, key(queryid))));
            batch.intervals[0].cells[0].query = 0;
            run.record(batch).unwrap();
        }
    }
    run.stop().unwrap();
    for step in STEPS {
        let found = by_query(&scan(&server.disk(), at(0)..at(120), step, Lists::Cells).0);
        assert_eq!(
            Vec::from_iter(found.into_iter().map(|(it, [_, calls, _])| (it, calls))),
            [(Work::Query(key(1)), 20), (Work::Query(key(2)), 10)]
        );
    }
    let mut question = crate::history::Question::new((at(50)..at(55)).into());
    question.group_by = vec![crate::history::Dimension::Query];
    let (rows, _) = question.load(&server.disk()).unwrap().read_all().unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| (row.group.query.as_deref(), row.time))),
        [(Some("query 1"), seconds(5))]
    );
}
