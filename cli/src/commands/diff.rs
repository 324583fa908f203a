//! `waitscope diff`: the work up to one saved file, against the work between it and the next.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use waitscope::Nanos;
use waitscope::load::{Break, QueryKey, Reading};
use waitscope::model::{Counter, EventName, Query, Snapshot, Text, Topic, Totals, Warning};
use waitscope::rows::{Field, Type, Value};

use crate::analysis::events;
use crate::analysis::queries;
use crate::args::Diff;
use crate::output::console::{self, Ink, note};
use crate::output::table::{Cell, Table};
use crate::output::{Layout, field, human};
use crate::source::Source;
use crate::source::warnings::{bears_on, since_reset, tell};

const EVENTS_DRAWN: usize = 15;

/// The figures of one side of a comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Side {
    executions: u64,
    calls: Option<u64>,
    total: Nanos,
    p99: Option<Nanos>,
}

impl Side {
    fn per_execution(self) -> Option<f64> {
        (self.executions > 0).then(|| self.total.millis() / self.executions as f64)
    }
}

/// Before and after.
#[derive(Clone, Copy, Debug, Default)]
struct Pair([Side; 2]);

impl Pair {
    /// In milliseconds per execution.
    fn change(self) -> Option<f64> {
        Some(self.0[1].per_execution()? - self.0[0].per_execution()?)
    }

    /// What a list is sorted by: the milliseconds that the change adds or saves over the later executions.
    fn weight(self) -> f64 {
        self.change().map_or(self.0[1].total.millis(), |change| change.abs() * self.0[1].executions as f64)
    }
}

/// The whole cluster, or one query.
#[derive(Default)]
struct Subject {
    text: Option<Text>,
    label: String,
    whole: Pair,
    events: BTreeMap<EventName, Pair>,
}

impl Subject {
    /// An event that one side lacks took no time in that side's executions.
    fn events(&self) -> Vec<(&EventName, Pair)> {
        let of_all = |pair: &Pair| {
            Pair([0, 1].map(|at| Side { executions: self.whole.0[at].executions, ..pair.0[at] }))
        };
        let mut events: Vec<_> = self.events.iter().map(|(event, pair)| (event, of_all(pair))).collect();
        events.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
        events
    }

    fn add(&mut self, side: usize, event: EventName, calls: u64, total: Nanos, p99: Option<Nanos>) {
        let is_wait = event != EventName::cpu();
        let unseen = Pair([Side { calls: is_wait.then_some(0), ..Side::default() }; 2]);
        self.events.entry(event).or_insert(unseen).0[side] =
            Side { executions: 0, calls: is_wait.then_some(calls), total, p99 };
        self.whole.0[side].total += total;
    }
}

struct Comparison {
    discontinuity: Option<Break>,
    cluster: Subject,
    queries: Vec<(QueryKey, Subject)>,
}

impl Comparison {
    fn new(before: &Reading, after: &Reading) -> Self {
        let (totals, queries, discontinuity) = match after.since(before) {
            Ok(change) => (change.totals(), change.queries(), None),
            Err(why) => (after.overview.snapshot.totals.clone(), after.queries.clone(), Some(why)),
        };
        let (mut cluster, mut by_query) = (Subject::default(), BTreeMap::<_, Subject>::new());
        let sides: [(&[Totals], &[Query]); 2] =
            [(&before.overview.snapshot.totals, &before.queries), (&totals, &queries)];
        for (side, (totals, queries)) in sides.into_iter().enumerate() {
            let of_leaders = queries.iter().filter(|query| !query.worker);
            cluster.whole.0[side].executions =
                of_leaders.fold(0, |sum, query| query.executions.saturating_add(sum));
            cluster.add(side, EventName::cpu(), 0, queries.iter().map(|query| query.cpu).sum(), None);
            for (event, stats) in events::merged(events::active(totals)) {
                cluster.add(side, event, stats.calls(), stats.total, stats.quantile(0.99));
            }
            for query in queries {
                let subject = by_query.entry(QueryKey::of(query)).or_default();
                (subject.text, subject.label) = (query.text.clone(), queries::label(query));
                subject.whole.0[side].executions = query.executions;
                for part in queries::parts(query) {
                    subject.add(side, part.event, part.calls, part.total, None);
                }
            }
        }
        let mut queries = Vec::from_iter(by_query);
        queries.sort_by(|a, b| b.1.whole.weight().total_cmp(&a.1.whole.weight()));
        Self { discontinuity, cluster, queries }
    }
}

pub fn run(options: &Diff) -> Result<()> {
    let read = |path| -> Result<_> {
        let source = Source::open_file(path)?;
        Ok((source.reading(source.overview()?)?, source.warnings()?))
    };
    let ((earlier, of_earlier), (later, of_later)) = (read(&options.before)?, read(&options.after)?);
    let (before, after) = (&earlier.overview.snapshot, &later.overview.snapshot);
    ensure!(
        before.info.segment_id != after.info.segment_id || before.info.at <= after.info.at,
        "{:?} was saved after {:?}; name the earlier file first",
        options.before,
        options.after
    );
    let comparison = Comparison::new(&earlier, &later);
    let bearing = |mut warnings: Vec<Warning>, snapshot: &Snapshot| {
        let (info, topics) = (&snapshot.info, [Topic::Waits, Topic::Queries]);
        warnings.retain(|warning| bears_on(warning, info, &topics, since_reset(info)));
        warnings
    };
    let (of_earlier, of_later) = (bearing(of_earlier, before), bearing(of_later, after));
    tell(of_earlier.iter().filter(|it| of_later.iter().all(|later| later.kind != it.kind)).chain(&of_later));
    let grew = |count: fn(&Snapshot) -> u64| count(after) > count(before);
    match comparison.discontinuity {
        Some(Break::Reset) => {
            note("the statistics were reset between the files, so \"after\" starts at that reset")
        }
        Some(Break::Restart) => note("the server restarted between the files, so each is taken whole"),
        Some(Break::OtherCluster) => note("the files are of different clusters, so each is taken whole"),
        Some(other) => {
            note(format_args!("there was a {} between the files, so each is taken whole", other.name()))
        }
        None if grew(|snapshot| snapshot.info.crash_restarts) => {
            note("the server crashed and restarted between the files; its totals carried on");
        }
        None => {}
    }
    if comparison.discontinuity.is_none() && grew(|snapshot| snapshot.info.counter(Counter::QueriesFolded)) {
        note("rare queries were folded into <other> between the files, and it has their latest executions");
    }
    if !options.layout.is_brief() {
        return print(&comparison, &options.layout);
    }
    let start = |snapshot: &Snapshot| snapshot.info.reset_at.unwrap_or(snapshot.info.created_at);
    let from =
        [start(before), if comparison.discontinuity.is_some() { start(after) } else { before.info.at }];
    let mut out = console::stdout();
    for (side, (name, to)) in [("before", before.info.at), ("after ", after.info.at)].into_iter().enumerate()
    {
        let executions = human::counted(comparison.cluster.whole.0[side].executions, "execution");
        writeln!(
            out,
            "{}  {} to {}, {executions}",
            Ink::Bold.paint(name),
            human::moment(from[side]),
            human::moment(to)
        )?;
    }
    draw(&comparison, out)
}

const FIELDS: [Field; 20] = [
    Field::new("scope", Type::Text),
    Field::new("dbid", Type::Oid),
    Field::new("userid", Type::Oid),
    Field::new("queryid", Type::Int8),
    field::QUERY,
    Field::new("worker", Type::Bool),
    field::EVENT[0],
    field::EVENT[1],
    Field::new("before_executions", Type::Int8),
    Field::new("before_calls", Type::Int8),
    field::millis("before_total_ms"),
    field::millis("before_p99_ms"),
    field::millis("before_per_execution_ms"),
    Field::new("after_executions", Type::Int8),
    Field::new("after_calls", Type::Int8),
    field::millis("after_total_ms"),
    field::millis("after_p99_ms"),
    field::millis("after_per_execution_ms"),
    field::millis("change_per_execution_ms"),
    Field::new("discontinuity", Type::Text),
];

fn print(comparison: &Comparison, layout: &Layout) -> Result<()> {
    let mut printer = layout.printer(FIELDS.into(), &[])?;
    let of_queries = comparison.queries.iter().map(|(key, subject)| (Some(key), subject));
    for (key, subject) in std::iter::once((None, &comparison.cluster)).chain(of_queries) {
        for (event, pair) in subject.events() {
            let named: [Value; 8] = [
                if key.is_some() { "query" } else { "cluster" }.into(),
                key.and_then(|key| key.dbid).into(),
                key.and_then(|key| key.userid).into(),
                key.and_then(|key| key.queryid).map(Value::QueryId).into(),
                subject.text.clone().into(),
                key.map(|key| key.worker).into(),
                event.class.clone().into(),
                event.name.clone().into(),
            ];
            let figures = pair.0.into_iter().flat_map(|side| {
                [
                    side.executions.into(),
                    side.calls.into(),
                    side.total.into(),
                    side.p99.into(),
                    side.per_execution().into(),
                ]
            });
            let last = [pair.change().into(), comparison.discontinuity.map(Break::name).into()];
            printer.push(named.into_iter().chain(figures).chain(last))?;
        }
    }
    Ok(printer.flush()?)
}

fn draw(comparison: &Comparison, mut out: impl Write) -> Result<()> {
    writeln!(out, "\nTime per execution, by event")?;
    let mut table = Table::new(&mut out, ["before", "after", "change", "p99 before", "p99 after", "event"]);
    let events = comparison.cluster.events();
    for &(event, pair) in events.iter().take(EVENTS_DRAWN) {
        let p99 = pair.0.map(|side| Cell::number(side.p99.map(human::duration).unwrap_or_default()));
        table.push(per_execution(pair).into_iter().chain(p99).chain([Cell::event(event)]))?;
    }
    table.flush()?;
    if events.len() > EVENTS_DRAWN {
        writeln!(out, "and {} with less change; --wide has all", events.len() - EVENTS_DRAWN)?;
    }
    writeln!(out, "\nTime per execution, by query")?;
    let mut table = Table::new(&mut out, ["before", "after", "change", "runs before", "runs after", "query"]);
    for (_, query) in &comparison.queries {
        let runs = query.whole.0.map(|side| Cell::number(human::count(side.executions)));
        table.push(
            per_execution(query.whole)
                .into_iter()
                .chain(runs)
                .chain([Cell::text(&query.label).ink(Ink::Bold)]),
        )?;
        for (event, pair) in query.events().into_iter().filter(|(_, pair)| pair.0[1].executions > 0).take(3) {
            let name = Cell::text(format!("  {}", human::event(event))).ink(Ink::of_class(&event.class));
            table.push(per_execution(pair).into_iter().chain([Cell::default(), Cell::default(), name]))?;
        }
    }
    Ok(table.flush()?)
}

fn per_execution(pair: Pair) -> [Cell; 3] {
    let shown = |millis: f64| human::duration(Nanos((millis.abs() * 1e6).round() as u64));
    let [before, after] = pair.0.map(|side| Cell::number(side.per_execution().map_or("-".into(), shown)));
    let change = match pair.change() {
        Some(change) if change >= 0.5e-6 => Cell::number(format!("+{}", shown(change))).ink(Ink::WARNING),
        Some(change) if change <= -0.5e-6 => Cell::number(format!("-{}", shown(change))),
        Some(_) => Cell::number(0),
        None => Cell::number(""),
    };
    [before, after, change]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{event, query, second};

    fn reading(queries: &[Query]) -> Reading {
        Reading::new(Snapshot::default().into(), queries.into())
    }

    /// Milliseconds per execution of the only query's wait, before and after.
    fn compared(later: &Snapshot, after: Query) -> (Option<Break>, [Option<f64>; 2]) {
        let comparison = Comparison::new(
            &reading(&[query(1, 10, "IO:WalSync", 10)]),
            &Reading::new(later.clone().into(), vec![after]),
        );
        let events = comparison.queries[0].1.events();
        let (_, pair) = events.iter().find(|(name, _)| **name == event("IO:WalSync")).unwrap();
        (comparison.discontinuity, pair.0.map(Side::per_execution))
    }

    #[test]
    fn the_later_file_counts_only_what_came_after_the_earlier() {
        let found = compared(&Snapshot::default(), query(1, 12, "IO:WalSync", 20));
        assert_eq!(found, (None, [Some(1.0), Some(5.0)]));
    }

    #[test]
    fn nothing_is_subtracted_across_a_reset_or_restart_even_if_the_totals_are_higher() {
        let (mut reset, mut restarted) = (Snapshot::default(), Snapshot::default());
        reset.info.reset_at = Some(second(5));
        restarted.info.segment_id = "new".into();
        for (later, why) in [(reset, Break::Reset), (restarted, Break::Restart)] {
            assert_eq!(compared(&later, query(1, 20, "IO:WalSync", 60)), (Some(why), [Some(1.0), Some(3.0)]));
        }
    }

    #[test]
    fn a_query_that_did_not_run_has_no_time_per_execution() {
        assert_eq!(compared(&Snapshot::default(), query(1, 10, "IO:WalSync", 10)).1, [Some(1.0), None]);
    }

    #[test]
    fn a_query_that_was_folded_and_came_back_starts_afresh() {
        for (executions, millis) in [(2, 8), (20, 80)] {
            let again = Query { serial: 2, ..query(1, executions, "IO:WalSync", millis) };
            assert_eq!(compared(&Snapshot::default(), again).1, [Some(1.0), Some(4.0)]);
        }
    }

    #[test]
    fn the_past_of_a_folded_query_does_not_count_as_after() {
        let other = |executions, millis| Query {
            queryid: None,
            other: true,
            ..query(0, executions, "IO:WalSync", millis)
        };
        let before = [query(1, 500, "IO:WalSync", 500), query(2, 400, "IO:WalSync", 400), other(100, 100)];
        let after = [query(1, 1490, "IO:WalSync", 1490), other(510, 530)];
        let comparison = Comparison::new(&reading(&before), &reading(&after));
        assert_eq!(comparison.cluster.whole.0.map(|side| side.executions), [1000, 1000]);
        let (_, other) = comparison.queries.iter().find(|(key, _)| key.other).unwrap();
        assert_eq!(other.whole.0.map(Side::per_execution), [Some(1.0), Some(3.0)]);
    }
}
