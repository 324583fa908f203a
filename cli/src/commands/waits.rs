//! `waitscope waits`.

use std::cmp::Reverse;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use waitscope::histogram::{BUCKETS, Distribution};
use waitscope::history::Filter;
use waitscope::history::Origin;
use waitscope::load::Reading;
use waitscope::model::{EventName, EventStats, IdleInTransaction, Session, Topic, Totals};
use waitscope::rows::{ClusterWaits, Declared, SessionWaits, WindowWaits};
use waitscope::{Nanos, Overview, SessionId};

use crate::analysis::events;
use crate::answers::waits::DIMENSIONS;
use crate::answers::{self, Answered};
use crate::args::{Waits, WrongUsage};
use crate::output::console::{self, Ink, Progress, note};
use crate::output::table::{Cell, Table};
use crate::output::{Layout, field, human};
use crate::source::warnings::{since_reset, warn};
use crate::source::{Selector, Source};
use crate::when::Span;

const BRIEF: [&str; 9] = [
    "backend_type",
    "wait_event_type",
    "wait_event",
    "calls",
    "total_ms",
    "p50_ms",
    "p95_ms",
    "p99_ms",
    "max_ms",
];

pub fn run(source: &Source, options: &Waits) -> Result<()> {
    let (session, filter) = options.filters.split_session()?;
    if let Some(refused) = filter.dimensions().find(|it| !DIMENSIONS.contains(it)) {
        bail!(WrongUsage(format!(
            "the durations of waits are not kept by {0}; `waitscope load --{0}` has their time and calls",
            refused.name()
        )));
    }
    let is_of_session = session.pid.is_some() || session.session.is_some();
    if options.window.is_given() && is_of_session {
        let advice =
            "a session's waits are not kept by window; `waitscope load --pid` has their time and calls";
        bail!(WrongUsage(advice.into()));
    } else if is_of_session
        || options.interval.is_some()
        || !options.window.is_given() && source.answers_with_totals()
    {
        source.require_segment()?;
        return of_segment(source, &session, &filter, options);
    }
    let inquiry = super::inquire(source, &options.window, &options.filters, Topic::Waits)?;
    let Answered { rows: mut kinds, period, notes } = answers::waits::within(&inquiry)?;
    kinds.iter_mut().for_each(|kind| kind.totals.waits.retain(|waits| !(options.no_idle && waits.idle)));
    if !super::head(&options.layout, period.filter(|_| !kinds.is_empty()))? {
        return super::conclude(&notes);
    } else if options.histogram {
        histograms(kinds.iter().flat_map(|kind| &kind.totals.waits), &options.layout)?;
    } else {
        let rows = kinds.iter().flat_map(|kind| {
            WindowWaits::of(kind).map(|row| (rank(&kind.totals.waits, &row.waits.event), row))
        });
        let idle = kinds.iter().flat_map(|kind| &kind.idle_in_transaction);
        print_ranked(options, &brief(options, idle), rows.collect())?;
    }
    super::conclude(&notes)
}

/// The totals since the last reset, or of an interval that is still to come.
fn of_segment(source: &Source, session: &Selector, filter: &Filter, options: &Waits) -> Result<()> {
    let overview = super::look(source, &options.layout)?;
    let info = overview.snapshot.info.clone();
    let session = session.find(&overview.snapshot)?.cloned();
    let (mut totals, mut session, idle) = match options.interval {
        Some(interval) => change_over(interval, source, overview, session.map(|session| session.id))?,
        None => (overview.snapshot.totals, session, overview.idle_in_transaction),
    };
    let span = options.interval.map_or(since_reset(&info), |_| Span { from: info.at, ..Span::ALWAYS });
    warn(source, &info, &[Topic::Waits], span)?;
    let brief = brief(options, idle.iter().filter(|part| part.of.0 == session.as_ref().map(|it| it.id)));
    let mut lists: Vec<_> = match &mut session {
        Some(session) => vec![(&session.backend_type, &mut session.waits)],
        None => totals.iter_mut().map(|totals| (&totals.backend_type, &mut totals.waits)).collect(),
    };
    for (backend_type, list) in &mut lists {
        let mut origin = Origin::default();
        origin.backend_type = Some(backend_type.clone());
        let is_wanted =
            |waits: &EventStats| filter.admits_event(&waits.event) && !(options.no_idle && waits.idle);
        list.retain(|waits| filter.admits_origin(&origin) && is_wanted(waits));
    }
    if !filter.is_empty() && lists.iter().all(|(_, list)| list.is_empty()) {
        note(
            "no wait that passes the filter has finished; leave out --event to see the names of those that have",
        );
    }
    if options.histogram {
        return histograms(lists.iter().flat_map(|(_, list)| list.iter()), &options.layout);
    }
    match &session {
        Some(session) => {
            let rows = SessionWaits::of(session)
                .map(|row| (rank(&session.waits, &row.event), row.with_idle_split(&idle)));
            print_ranked(options, &brief[1..], rows.collect())
        }
        None => {
            let rows = totals.iter().flat_map(|totals| {
                ClusterWaits::of(totals)
                    .map(|row| (rank(&totals.waits, &row.event), row.with_idle_split(&idle)))
            });
            print_ranked(options, &brief, rows.collect())
        }
    }
}

/// A column that is nearly always empty is not worth its room.
fn brief<'a>(options: &Waits, mut idle: impl Iterator<Item = &'a IdleInTransaction>) -> Vec<&'static str> {
    let has_idle = !options.no_idle && idle.any(|part| part.calls != 0);
    BRIEF.into_iter().chain(has_idle.then_some("idle_in_transaction_ms")).collect()
}

/// Active time first, so that idle waits, however long, come last.
type Rank = Reverse<(Nanos, Nanos)>;

fn rank(waits: &[EventStats], event: &EventName) -> Rank {
    let parts = &waits[waits.partition_point(|waits| waits.event < *event)..];
    let time = |idle: bool| {
        let same = parts.iter().take_while(|waits| waits.event == *event);
        same.filter(|waits| waits.idle == idle).map(|waits| waits.stats.total).sum()
    };
    Reverse((time(false), time(true)))
}

fn print_ranked(options: &Waits, brief: &[&str], mut rows: Vec<(Rank, impl Declared)>) -> Result<()> {
    rows.sort_by_cached_key(|&(rank, _)| rank);
    rows.truncate(options.limit.unwrap_or(usize::MAX));
    Ok(options.layout.print(brief, rows.into_iter().map(|(_, row)| row))?)
}

/// Waits, then returns the totals and the session with only the waits that finished meanwhile.
fn change_over(
    interval: Duration,
    source: &Source,
    earlier: Overview,
    session: Option<SessionId>,
) -> Result<(Vec<Totals>, Option<Session>, Vec<IdleInTransaction>)> {
    ensure!(
        source.is_live(&earlier.snapshot.info),
        "--interval needs a running server; leave it out, or name a window such as --last 10m"
    );
    let (start, mut progress) = (Instant::now(), Progress::new());
    while let Some(left) = interval.checked_sub(start.elapsed()) {
        progress.show(format_args!("measuring for {:.0} s more", left.as_secs_f64().ceil()));
        std::thread::sleep(left.min(Duration::from_millis(250)));
    }
    let (earlier, later) = (Reading::new(earlier, vec![]), Reading::new(source.overview()?, vec![]));
    let running = later.overview.snapshot.info.running;
    ensure!(running, "the server stopped during the interval; run this again once it is up");
    let reset = "the statistics were reset during the interval; run this again";
    let change = later.since(&earlier).map_err(|_| anyhow!(reset))?;
    let session = session.map(|id| {
        later
            .session(id)
            .context("the session ended during the interval; its waits are in the cluster's totals")?;
        change.session(id).context(reset)
    });
    Ok((change.totals(), session.transpose()?, change.idle_in_transaction()))
}

fn histograms<'a>(waits: impl Iterator<Item = &'a EventStats>, layout: &Layout) -> Result<()> {
    let mut events = Vec::from_iter(events::merged(waits));
    events.sort_by_cached_key(|(_, stats)| Reverse(stats.total));
    if layout.is_brief() {
        return events.iter().enumerate().try_for_each(|(at, (event, stats))| draw(event, stats, at == 0));
    }
    let bar = [field::millis("lower_ms"), field::millis("upper_ms"), field::CALLS];
    let mut printer = layout.printer([&field::EVENT[..], &bar].concat(), &[])?;
    for (event, stats) in &events {
        for bar in events::bars(stats, BUCKETS) {
            let (class, name) = (event.class.clone(), event.name.clone());
            printer.push([
                class.into(),
                name.into(),
                bar.lower.into(),
                bar.upper.into(),
                bar.calls.into(),
            ])?;
        }
    }
    Ok(printer.flush()?)
}

fn draw(event: &EventName, stats: &Distribution, is_first: bool) -> Result<()> {
    let mut out = console::stdout();
    let quantile = |share| stats.quantile(share).map(human::duration).unwrap_or_default();
    writeln!(
        out,
        "{}{}  {} in {}; p50 {}, p95 {}, p99 {}, max {}",
        if is_first { "" } else { "\n" },
        Ink::Bold.paint(&human::event(event)),
        human::counted(stats.calls(), "wait"),
        human::duration(stats.total),
        quantile(0.5),
        quantile(0.95),
        quantile(0.99),
        human::duration(stats.max),
    )?;
    let bars = events::bars(stats, 20);
    let tallest = bars.iter().map(|bar| bar.calls).max().unwrap_or(1);
    let mut table = Table::new(out, ["from", "under", "calls", ""]).uncut();
    for bar in bars {
        table.push([
            Cell::number(human::duration(bar.lower)),
            Cell::number(bar.upper.map(human::duration).unwrap_or_default()),
            Cell::number(human::count(bar.calls)),
            Cell::text(human::bar(bar.calls as f64 / tallest as f64, 44)).ink(Ink::of_class(&event.class)),
        ])?;
    }
    Ok(table.flush()?)
}
