//! `waitscope metrics`, and the scrapes of `waitscope serve`.

mod owners;
mod series;

use std::collections::BTreeMap;

use anyhow::Result;
use waitscope::model::{EventName, Snapshot, Topic};
use waitscope::{Load, Nanos, Overview};

use crate::analysis::events;
use crate::args::{Metrics, Series, Serve};
use crate::output::console::note;
use crate::output::file;
use crate::source::warnings::{since_reset, warn};
use crate::source::{self, Place, Source, Watcher};
use owners::Owners;
use series::Page;

fn page_of(overview: &Overview, source: &Source, Series { queries, lean }: Series) -> Result<Page> {
    let mut page = Page::default();
    page.up(overview.snapshot.info.running);
    page.snapshot(&overview.snapshot, lean);
    page.idle_in_transaction(&overview.idle_in_transaction);
    page.warnings(&source.warnings()?);
    page.unclean_stop(source.unclean_stop(&overview.snapshot.info));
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
        page_of(&overview, &source, options.series)
    });
    // Otherwise the collector would go on serving the last file, which says that the server is up.
    if read.is_err() && options.output.is_file() && !file::is_stdout(&options.output) {
        write(page_of_failure())?;
    }
    write(read?)
}

pub struct Exporter {
    watcher: Watcher,
    series: Series,
    active: ActiveTime,
    owners: Owners,
    /// Why the last scrape could not read. It is logged only when it changes.
    trouble: Option<String>,
}

impl Exporter {
    pub fn new(watcher: Watcher, options: &Serve) -> Self {
        let owners = Owners::new(&options.by, options.by_limit.into());
        Self { watcher, series: options.series, active: ActiveTime::default(), owners, trouble: None }
    }

    pub fn scrape(&mut self) -> Result<String> {
        let read = self.watcher.read().and_then(|(overview, source)| {
            self.active.advance(&overview.snapshot);
            self.owners.advance(source)?;
            page_of(&overview, source, self.series)
        });
        let trouble = read.as_ref().err().map(|error| format!("{error:#}"));
        if trouble != self.trouble {
            note(trouble.as_deref().unwrap_or("reading the segment again"));
            self.trouble = trouble;
        }
        let mut page = read.unwrap_or_else(|_| page_of_failure());
        page.active_time(&self.active.by_event, self.active.observed);
        self.owners.add_to(&mut page);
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
