//! `waitscope metrics` and `waitscope serve`.

mod http;
mod series;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use waitscope::model::{EventName, Snapshot, Topic};
use waitscope::{Load, Nanos, Overview};

use crate::analysis::events;
use crate::args::{Metrics, Serve};
use crate::output::console::note;
use crate::output::file;
use crate::source::warnings::{since_reset, warn};
use crate::source::{self, Place, Source, Watcher};
use series::Page;

fn page_of(overview: &Overview, source: &Source, queries: u16) -> Result<Page> {
    let mut page = Page::default();
    page.up(overview.snapshot.info.running);
    page.snapshot(&overview.snapshot);
    page.idle_in_transaction(&overview.idle_in_transaction);
    page.warnings(&source.warnings()?);
    if queries > 0 {
        page.queries(source.queries()?, queries.into());
    }
    Ok(page)
}

fn page_of_failure() -> Page {
    let mut page = Page::default();
    page.up(false);
    page
}

pub fn print(place: &Place, options: &Metrics) -> Result<()> {
    // A collector that runs as another user has to read it, and it holds no name or query text.
    let write =
        |page: Page| file::write(&options.output, 0o644, |out| Ok(out.write_all(page.encode()?.as_bytes())?));
    let read = place.open().and_then(|source| {
        let overview = source.overview()?;
        source::note_if_empty(&overview.snapshot);
        let info = &overview.snapshot.info;
        warn(&source, info, &[Topic::Waits, Topic::Queries], since_reset(info))?;
        page_of(&overview, &source, options.series.queries)
    });
    // Otherwise the collector would go on serving the last file, which says that the server is up.
    if read.is_err() && options.output.is_file() && !file::is_stdout(&options.output) {
        write(page_of_failure())?;
    }
    write(read?)
}

pub fn serve(place: Place, options: &Serve) -> Result<()> {
    // A cluster that is named may have yet to start. Anything else has to be there now.
    let named = place.data_directory();
    let mut watcher = Watcher::new(place);
    match named {
        Some(directory) => ensure!(
            directory.try_exists().unwrap_or(true),
            "there is no data directory {directory:?}; check -D"
        ),
        None => drop(watcher.read()?),
    }
    let listener = TcpListener::bind(options.listen).with_context(|| {
        format!("could not listen on {}; choose another address with --listen", options.listen)
    })?;
    note(format_args!("serving http://{}/metrics", listener.local_addr()?));
    let mut exporter =
        Exporter { watcher, queries: options.series.queries, active: ActiveTime::default(), trouble: None };
    exporter.scrape()?;
    let exporter = Mutex::new(exporter);
    http::serve(&listener, &|| exporter.lock().unwrap_or_else(PoisonError::into_inner).scrape())
}

struct Exporter {
    watcher: Watcher,
    queries: u16,
    active: ActiveTime,
    /// Why the last scrape could not read. It is logged only when it changes.
    trouble: Option<String>,
}

impl Exporter {
    fn scrape(&mut self) -> Result<String> {
        let read = self.watcher.read().and_then(|(overview, source)| {
            self.active.advance(&overview.snapshot);
            page_of(&overview, source, self.queries)
        });
        let trouble = read.as_ref().err().map(|error| format!("{error:#}"));
        if trouble != self.trouble {
            note(trouble.as_deref().unwrap_or("reading the segment again"));
            self.trouble = trouble;
        }
        let mut page = read.unwrap_or_else(|_| page_of_failure());
        page.active_time(&self.active.by_event, self.active.observed);
        page.encode()
    }
}

/// Adds up the load from scrape to scrape. Unlike the segment's totals, it grows while a wait lasts.
#[derive(Default)]
struct ActiveTime {
    last: Option<Load>,
    by_event: BTreeMap<EventName, Nanos>,
    /// The time that `by_event` covers. An interval with a reset, a restart or a death is in neither.
    observed: Nanos,
}

impl ActiveTime {
    fn advance(&mut self, snapshot: &Snapshot) {
        let now = Load::of(snapshot);
        if let Some(point) = self.last.as_ref().and_then(|last| now.since(last)) {
            self.observed += point.interval;
            point
                .load
                .into_iter()
                .for_each(|load| *self.by_event.entry(load.event).or_default() += load.time);
        }
        self.last = Some(now);
        // Prometheus sees no increase in a series' first sample, so each starts at zero where it can.
        for event in events::active(&snapshot.totals).map(|waits| &waits.event).chain([&EventName::cpu()]) {
            self.by_event.entry(event.clone()).or_default();
        }
    }
}
