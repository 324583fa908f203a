//! `waitscope waits`.

use std::cmp::Reverse;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use waitscope::histogram::{BUCKETS, Distribution};
use waitscope::load::Reading;
use waitscope::model::{EventName, EventStats, IdleInTransaction, Session, Topic, Totals};
use waitscope::rows::{ClusterWaits, Declared, SessionWaits};
use waitscope::{Nanos, Overview, SessionId};

use crate::analysis::events;
use crate::args::Waits;
use crate::output::console::{self, Ink, Progress, note};
use crate::output::table::{Cell, Table};
use crate::output::{Layout, field, human};
use crate::source::Source;
use crate::source::warnings::{since_reset, warn};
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
    let overview = super::look(source, &options.layout)?;
    let info = overview.snapshot.info.clone();
    let session = options.session.find(&overview.snapshot)?.cloned();
    let (mut totals, mut session, idle) = match options.interval {
        Some(interval) => change_over(interval, source, overview, session.map(|session| session.id))?,
        None => (overview.snapshot.totals, session, overview.idle_in_transaction),
    };
    let span = options.interval.map_or(since_reset(&info), |_| Span { from: info.at, ..Span::ALWAYS });
    warn(source, &info, &[Topic::Waits], span)?;
    // A column that is nearly always empty is not worth its room.
    let is_ours = |part: &&IdleInTransaction| part.of.0 == session.as_ref().map(|session| session.id);
    let has_idle = !options.no_idle && idle.iter().filter(is_ours).any(|part| part.calls != 0);
    let brief = [&BRIEF[..], if has_idle { &["idle_in_transaction_ms"] } else { &[] }].concat();
    let mut lists: Vec<&mut Vec<EventStats>> = match &mut session {
        Some(session) => vec![&mut session.waits],
        None => totals.iter_mut().map(|totals| &mut totals.waits).collect(),
    };
    let is_named = |event: &EventName| options.event.as_ref().is_none_or(|pattern| pattern.matches(event));
    for list in &mut lists {
        list.retain(|waits| is_named(&waits.event) && !(options.no_idle && waits.idle));
    }
    if let Some(pattern) = options.event.as_ref().filter(|_| lists.iter().all(|list| list.is_empty())) {
        note(format_args!(
            "no wait for {:?} has finished; leave out --event to see the names of those that have",
            pattern.0
        ));
    }
    if options.histogram {
        return histograms(lists.iter().flat_map(|list| list.iter()), &options.layout);
    }
    match &session {
        Some(session) => {
            let rows = SessionWaits::of(session)
                .map(|row| (rank(&session.waits, &row.event), row.with_idle_split(&idle)));
            print_ranked(&options.layout, &brief[1..], rows.collect())
        }
        None => {
            let rows = totals.iter().flat_map(|totals| {
                ClusterWaits::of(totals)
                    .map(|row| (rank(&totals.waits, &row.event), row.with_idle_split(&idle)))
            });
            print_ranked(&options.layout, &brief, rows.collect())
        }
    }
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

fn print_ranked(layout: &Layout, brief: &[&str], mut rows: Vec<(Rank, impl Declared)>) -> Result<()> {
    rows.sort_by_cached_key(|&(rank, _)| rank);
    Ok(layout.print(brief, rows.into_iter().map(|(_, row)| row))?)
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
        "--interval needs a running server; leave it out, or compare two saved files with `waitscope diff`"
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
