//! Seeded histories, against sums over the cells as they were before thinning.

use std::collections::HashSet;

use fastrand::Rng;

use super::*;
use crate::history::CellRow;
use crate::rows::Row;

/// Some seconds, with as little room as the seed says, and all their cells as they were.
fn random_history(random: &mut Rng) -> (Store, Vec<Cell>) {
    let room = Room {
        cells: [24, 80, 200, 10_000][random.usize(..4)],
        queries: random.usize(..40),
        query_latencies: 9,
        objects: 0,
        slow: 0,
    };
    let (mut made, mut truth) = (Made::default(), Vec::new());
    for second in 0..6 {
        let one = |_| {
            let origin = random.u32(..ORIGINS);
            let query = (random.u32(..=QUERIES / ROLES) * ROLES + origin % ROLES).min(BACKGROUND);
            let (event, session) = (random.u32(..4), origin + ORIGINS * random.u32(..2));
            let calls = if (event, query) == (CPU, BACKGROUND) { 0 } else { random.u64(..9) };
            Cell { origin, session, ..cell(event, query, calls, random.u64(1..30).pow(2)) }
        };
        let mut second = interval(second, second + 1, (0..150).map(one).collect());
        truth.extend(&second.cells);
        let mut kept = Dictionary::default();
        thin(&names(), &mut second, room, &mut kept);
        made.add(Kind::Seconds, &kept.into_names(), second);
    }
    (made.store(), truth)
}

fn for_each_history(check: impl Fn(&mut Rng, &Store, &[Cell])) {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let (store, truth) = random_history(&mut random);
        check(&mut random, &store, &truth);
    }
}

fn true_time(truth: &[Cell], counts: impl Fn(&Cell) -> bool) -> Nanos {
    truth.iter().filter(|cell| counts(cell)).map(|cell| cell.time).sum()
}

fn some_dimensions(random: &mut Rng) -> Vec<Dimension> {
    Dimension::ALL.iter().copied().filter(|_| random.u8(..4) == 0).collect()
}

#[test]
fn every_grouping_and_step_has_the_same_sums_and_no_group_twice() {
    for_each_history(|random, store, truth| {
        let waits: u64 = truth.iter().filter(|cell| cell.event != CPU).map(|cell| cell.calls).sum();
        for by in [vec![], vec![Dimension::Query], some_dimensions(random), some_dimensions(random)] {
            let step = random.bool().then(|| seconds(random.u64(1..5)));
            let (rows, coverage) = load(&Question { step, ..ask(&by, &[]) }, store);
            assert_eq!(
                (time_of(&rows), coverage.total),
                (true_time(truth, |_| true), time_of(&rows)),
                "{by:?}"
            );
            assert_eq!(rows.iter().filter_map(|row| row.calls).sum::<u64>(), waits);
            let groups: HashSet<_> = rows.iter().map(|row| (row.period.window.until, &row.group)).collect();
            assert_eq!(groups.len(), rows.len(), "{by:?}");
        }
        let cells = ask(&[], &[]).cells(store).unwrap();
        assert_eq!(cells.map(|cell| cell.unwrap().time).sum::<Nanos>(), true_time(truth, |_| true));
    });
}

#[test]
fn a_filter_gives_its_groups_row_and_the_truth_lies_within_what_it_could_not_see() {
    for_each_history(|random, store, truth| {
        let pick = random.u32(..9);
        type Case<'a> = (Dimension, String, fn(&Group) -> Option<String>, &'a dyn Fn(&Cell) -> bool);
        let cases: [Case; 6] = [
            (Dimension::Type, "Lock".into(), |it| it.wait_event_type.as_deref().map(Into::into), &|it| {
                matches!(it.event, 1 | 2)
            }),
            (
                Dimension::Query,
                (pick as i32 - 3).to_string(),
                |it| it.queryid.map(|id| id.to_string()),
                &|it| it.query / ROLES == pick,
            ),
            (Dimension::User, "role1".into(), |it| it.usename.as_deref().map(Into::into), &|it| {
                it.origin % ROLES == 1
            }),
            (
                Dimension::Application,
                format!("app{pick}"),
                |it| it.application_name.as_deref().map(Into::into),
                &|it| it.origin / 2 == pick,
            ),
            (Dimension::Client, "10.0.0.1".into(), |it| it.client_addr.as_deref().map(Into::into), &|it| {
                it.origin % 2 == 1
            }),
            (
                Dimension::Session,
                (pick + 1).to_string(),
                |it| it.session_id.map(|id| id.to_string()),
                &|it| it.session == pick,
            ),
        ];
        for (dimension, value, shown, counts) in cases {
            let (groups, _) = load(&ask(&[dimension], &[]), store);
            let (lost, kept): (Vec<_>, Vec<_>) =
                groups.into_iter().partition(|row| !row.group.lost.is_empty());
            let own: Vec<_> =
                kept.into_iter().filter(|row| shown(&row.group).as_ref() == Some(&value)).collect();
            let (rows, coverage) = load(&ask(&[], &[(dimension.name(), &value)]), store);
            assert_eq!((time_of(&rows), coverage.unseen), (time_of(&own), time_of(&lost)), "{dimension:?}");
            let possible = coverage.total..=coverage.total + coverage.unseen;
            assert!(possible.contains(&true_time(truth, counts)), "{dimension:?}");
        }
    });
}

#[test]
fn queries_have_the_time_that_the_load_gives_them() {
    for_each_history(|_, store, truth| {
        let (groups, _) = load(&ask(&[Dimension::Query], &[]), store);
        let (rows, _) = queries(&ask(&[], &[]), store);
        for group in groups.iter().filter(|it| it.group.in_statement != Some(false)) {
            let own = rows.iter().filter(|row| row.query.queryid == group.group.queryid);
            assert_eq!(own.map(|row| row.query.elapsed()).sum::<Nanos>(), group.time);
        }
        let executions: u64 = truth.iter().filter(|cell| cell.event == CPU).map(|cell| cell.calls).sum();
        assert_eq!(rows.iter().map(|row| row.query.executions).sum::<u64>(), executions);

        let (of_one_role, _) = queries(&ask(&[], &[("user", "role2")]), store);
        let named = |rows: &[QueryTotals]| -> Vec<_> {
            rows.iter().filter(|row| row.query.userid == Some(102)).map(|row| row.query.clone()).collect()
        };
        if rows.iter().any(|row| row.usename.as_deref() == Some("role2")) {
            assert_eq!(named(&of_one_role), named(&rows));
        }
    });
}

#[test]
fn nothing_of_other_roles_shows_in_rows_texts_or_coverage() {
    for_each_history(|random, store, truth| {
        let (own, _) = load(&ask(&[], &[("user", "101")]), store);
        for by in [vec![Dimension::Query], Dimension::ALL.into(), some_dimensions(random)] {
            let (rows, coverage) = load(&Question { roles: Some(vec![101]), ..ask(&by, &[]) }, store);
            assert_eq!((time_of(&rows), coverage.unseen), (time_of(&own), Nanos(0)));
            assert!(!["role0", "role2"].iter().any(|it| format!("{rows:?}").contains(it)));
        }
        for filter in [
            ("query", "1"),
            ("application", "app0"),
            ("pid", "1000"),
            ("database", "shop"),
            ("user", "role0"),
        ] {
            let question = Question { roles: Some(vec![101]), ..ask(&[], &[filter]) };
            let ((_, by_load), (rows, by_query)) = (load(&question, store), queries(&question, store));
            assert!(by_load.total + by_load.unseen <= time_of(&own));
            assert!(
                by_query.total + by_query.unseen <= true_time(truth, |it| it.origin % ROLES == 1),
                "{filter:?}"
            );
            assert!(rows.iter().all(|row| row.query.other || row.query.userid == Some(101)));
        }
    });
}

#[test]
fn a_filtered_save_answers_as_the_filter_did() {
    for_each_history(|_, store, _| {
        for filter in [("query", "2"), ("application", "app3"), ("event", "Lock")] {
            let (question, mut bytes) = (ask(&[Dimension::Query, Dimension::Event], &[filter]), Vec::new());
            question.save(store, &|_| true, &mut bytes).unwrap();
            let saved = Store::from_bytes(bytes).unwrap();
            assert_eq!(time_of(&load(&ask(&[], &[]), &saved).0), time_of(&load(&question, store).0));
        }
    });
}

#[test]
fn work_with_no_query_is_not_other() {
    let mut names = names();
    let unnamed = Work::Unnamed(crate::history::model::ExecutionName { started_at: at(0), pid: 7 });
    names.queries[0] = (unnamed, None);
    names.queries[1].0 = Work::Query(QueryKey { queryid: None, ..key(1) });
    names.queries[2].0 = Work::Query(QueryKey { other: true, ..QueryKey::default() });
    let lost = Cell { query: OTHER, ..cell(CPU, 0, 0, 1) };
    let cells =
        vec![cell(CPU, BACKGROUND, 0, 50), cell(1, 0, 1, 40), cell(CPU, 1, 1, 30), cell(CPU, 2, 1, 20), lost];
    let store = Made::default().add(Kind::Seconds, &names, interval(0, 1, cells)).store();
    let (rows, _) = load(&ask(&[Dimension::Query], &[]), &store);
    let shown = rows
        .iter()
        .map(|it| (it.group.in_statement, it.group.query.as_deref(), it.group.lost.len(), it.time.millis()));
    let expected = [(Some(true), None, 0, 70.0), (Some(false), None, 0, 50.0), (None, None, 1, 21.0)];
    assert_eq!(shown.collect::<Vec<_>>(), expected);
    let first = &queries(&ask(&[], &[]), &store).0[0];
    assert_eq!(
        (first.query.text.as_deref(), first.usename.as_deref()),
        (Some("<no query id>"), Some("role0"))
    );
}

#[test]
fn a_lost_application_and_a_lost_origin_are_one_row_unless_more_tells_them_apart() {
    let mut names = names();
    names.origins[0] = Origin { application_name: None, lost_application: true, ..names.origins[0].clone() };
    let cells = vec![cell(READ, 0, 1, 1), Cell { origin: OTHER, session: OTHER, ..cell(READ, 0, 1, 1) }];
    let store = Made::default().add(Kind::Seconds, &names, interval(0, 1, cells)).store();
    assert_eq!(load(&ask(&[Dimension::Application], &[]), &store).0.len(), 1);
    assert_eq!(load(&ask(&[Dimension::Application, Dimension::User], &[]), &store).0.len(), 2);
}

#[test]
fn a_cell_that_has_lost_its_application_does_not_pass_for_one_that_had_none() {
    let mut names = names();
    names.origins[0] = Origin { application_name: None, lost_application: true, ..names.origins[0].clone() };
    let store = Made::default().add(Kind::Seconds, &names, interval(0, 1, vec![cell(READ, 0, 1, 1)])).store();
    let row = ask(&[], &[]).cells(&store).unwrap().next().unwrap().unwrap();
    let column = |name| CellRow::COLUMNS.iter().find(|it| it.0 == name).unwrap().1(&row);
    assert_eq!((column("application_name"), column("other")), ("<other>".into(), true.into()));
}

#[test]
fn events_are_matched_as_people_spell_them() {
    let passing = |key, value| -> Vec<_> {
        let filter = ask(&[], &[(key, value)]).filter;
        (0..4).filter(|&at| filter.admits_event(&names().events[at])).collect()
    };
    for value in ["Lock", "lock", "Lock:*", " LOCK:* "] {
        assert_eq!((passing("event", value), passing("type", value)), (vec![1, 2], vec![1, 2]));
    }
    for value in ["relation", "Lock:relation", "lock:RELATION", "*:relation"] {
        assert_eq!((passing("event", value), passing("type", value)), (vec![1], vec![]));
    }
    for value in ["CPU*", "cpu", "cpu*:*", "CPU*:CPU*"] {
        assert_eq!(passing("event", value), [0]);
    }
    for value in ["IO:relation", "Loc", "Lock:", "rel*"] {
        assert_eq!(passing("event", value), [0; 0]);
    }
    assert!(ask(&[], &[("query", &u64::MAX.to_string())]).filter.admits_query(Some(-1)));
}
