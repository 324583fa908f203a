//! `waitscope diff FILE FILE`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use waitscope::load::Break;
use waitscope::model::{Counter, Snapshot, Topic, Warning};
use waitscope::rows::{Field, Type, Value};

use crate::analysis::comparison::{Comparison, Pair};
use crate::output::console::{self, Ink, note};
use crate::output::table::{Cell, Table};
use crate::output::{Layout, field, human};
use crate::source::Source;
use crate::source::warnings::{bears_on, since_reset, tell};

const EVENTS_DRAWN: usize = 15;

pub fn run(paths: [&Path; 2], layout: &Layout) -> Result<()> {
    let read = |path| -> Result<_> {
        let source = Source::open_file(path)?;
        source.require_segment()?;
        Ok((source.reading(source.overview()?)?, source.warnings()?))
    };
    let ((earlier, of_earlier), (later, of_later)) = (read(paths[0])?, read(paths[1])?);
    let (before, after) = (&earlier.overview.snapshot, &later.overview.snapshot);
    ensure!(
        before.info.segment_id != after.info.segment_id || before.info.at <= after.info.at,
        "{:?} was saved after {:?}; name the earlier file first",
        paths[0],
        paths[1]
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
    if !layout.is_brief() {
        return print(&comparison, layout);
    }
    let start = |snapshot: &Snapshot| since_reset(&snapshot.info).from;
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
    let shown = |millis: f64| human::millis(millis.abs());
    let [before, after] = pair.0.map(|side| Cell::number(side.per_execution().map_or("-".into(), shown)));
    let change = match pair.change() {
        Some(change) if change >= 0.5e-6 => Cell::number(format!("+{}", shown(change))).ink(Ink::WARNING),
        Some(change) if change <= -0.5e-6 => Cell::number(format!("-{}", shown(change))),
        Some(_) => Cell::number(0),
        None => Cell::number(""),
    };
    [before, after, change]
}
