//! Which warnings a segment calls for. This copies no table, so the monitor's host can ask every second.

use crate::format::header::Setup;
use crate::format::plain::Plain;
use crate::format::tables::{FIRST_ROW, Table};
use crate::model::{Counter, Kind, LaterCounter, Text, Warning};
use crate::segment::counts::{Count, Lack};
use crate::segment::names::{NameKind, Property};
use crate::segment::{Config, Segment};
use crate::units::{Nanos, Ticks};

/// A monitor that has not ticked for so long is taken to have stopped. The warning's message names it.
pub const MONITOR_SILENCE: Nanos = Nanos::from_millis(5000);

pub fn read(segment: &Segment, now: Ticks) -> Vec<Warning> {
    let check = Check { segment, now, setup: Setup::load(&segment.header().setup) };
    Kind::ALL.iter().filter_map(|&kind| check.warning(kind)).collect()
}

/// The first warning that the host has yet to log, and the header's `logged_warnings` for when it has.
pub fn next_to_log(segment: &Segment) -> Option<(u64, Warning)> {
    let logged = segment.header().logged_warnings.get();
    read(segment, segment.clock.now()).into_iter().find_map(|warning| {
        // The host has told of these two itself, and with their paths.
        let is_told = |kind: &Kind| matches!(kind, Kind::NotCollecting | Kind::UnreadableSegments);
        let bit = 1 << Kind::from_name(&warning.kind).filter(|kind| !is_told(kind))? as u64;
        (logged & bit == 0).then_some((logged | bit, warning))
    })
}

/// Whether the thread that saves the history has been waiting for the disk for as long.
pub fn is_disk_stalled(segment: &Segment) -> bool {
    let since = Ticks(segment.header().saving.0.busy_since.get());
    since.0 != 0
        && segment.has_monitor()
        && segment.clock.scale.between(since, segment.clock.now()) > MONITOR_SILENCE
}

struct Check<'a> {
    segment: &'a Segment,
    now: Ticks,
    setup: Setup,
}

impl Check<'_> {
    fn warning(&self, kind: Kind) -> Option<Warning> {
        let segment = self.segment;
        let counted = |counter| self.counted(kind, segment.counter(counter));
        let counted_later = |counter| self.counted(kind, segment.later_counter(counter));
        let standing = |is_so: bool| is_so.then(|| self.since_start(kind.warning(1, None)));
        match kind {
            Kind::NotCollecting => {
                Some(self.since_start(Warning::not_collecting(&self.property(Property::Reason)?)?))
            }
            Kind::NoSpace => counted(Counter::NoSpace),
            Kind::LockTimeouts => counted(Counter::LockTimeouts),
            Kind::SessionsRefused => self.refusals(kind, Lack::Session),
            Kind::RingsRefused => self.refusals(kind, Lack::Ring),
            Kind::NoWorker => standing(self.property(Property::Monitor).as_deref() == Some("off")),
            Kind::WorkerStopped => self.worker_stopped(),
            Kind::NoRobustFutexes => standing(self.setup.lacks_robust_futexes != 0),
            Kind::ClockDistrusted => {
                let distrust = segment.later_counter(LaterCounter::ClockDistrusted);
                Some(self.dated(kind.warning(1, None), distrust.span()?, distrust.get() != 0))
            }
            Kind::HistoryShortened => self.history_shortened(),
            // Release 1.0 counted the second around a reset with the rest.
            Kind::HistoryGaps if self.setup == Setup::default() => {
                let resets = segment.full_reset().ok()?.number;
                let gaps = segment.counter(Counter::HistoryGaps).get().saturating_sub(resets);
                (gaps != 0).then(|| kind.warning(gaps, None))
            }
            Kind::HistoryGaps => counted_later(LaterCounter::HistoryLapses),
            Kind::HistoryOverrun => counted_later(LaterCounter::JournalOverruns),
            Kind::HistoryNotSaved => self.history_not_saved(),
            Kind::BlockerLookupsFailing => counted_later(LaterCounter::LookupOutages),
            Kind::QueryIdsOff => standing(self.property(Property::QueryIds).as_deref() == Some("off")),
            Kind::MaxQueriesCut => self.max_queries_cut(),
            Kind::OverflowWaits => counted(Counter::OverflowWaits),
            Kind::OverflowTotals => counted(Counter::OverflowTotals),
            Kind::OverflowQueryWaits => counted_later(LaterCounter::OverflowQueryWaits),
            Kind::NamesDropped => counted(Counter::NamesDropped),
            Kind::UnreadableSegments => {
                counted_later(LaterCounter::UnreadableSegments).map(|warning| self.since_start(warning))
            }
        }
    }

    fn property(&self, property: Property) -> Option<Text> {
        self.segment.name(NameKind::Property, property as u64)?.text()
    }

    fn dated(&self, warning: Warning, [first, last]: [Ticks; 2], ongoing: bool) -> Warning {
        let last = if ongoing { self.now.max(last) } else { last };
        let [first_at, last_at] = [first, last].map(|ticks| Some(self.segment.time_of(ticks)));
        Warning { first_at, last_at, ongoing, ..warning }
    }

    fn since_start(&self, warning: Warning) -> Warning {
        let first_at = Some(self.segment.creation.created_at);
        Warning { first_at, ..self.dated(warning, [self.now; 2], true) }
    }

    fn counted(&self, kind: Kind, count: Count<'_>) -> Option<Warning> {
        let warning = kind.warning(Some(count.get()).filter(|&count| count != 0)?, None);
        Some(match count.span() {
            Some(span) => self.dated(warning, span, false),
            None => warning,
        })
    }

    /// A refusal lasts for as long as its process goes without.
    fn refusals(&self, kind: Kind, lack: Lack) -> Option<Warning> {
        let (refused, without) = lack.counters();
        let (refused, without) = (self.segment.counter(refused), self.segment.later_counter(without));
        let warning = self.counted(kind, refused)?;
        let (Some([first, last]), Some([_, last_without])) = (refused.span(), without.span()) else {
            return Some(warning);
        };
        let still = (without.get() as i64).max(0);
        let what = if lack == Lack::Session { "Not collecting" } else { "Without a ring" };
        let detail = (still != 0).then(|| format!("{what} now: {still}"));
        Some(self.dated(kind.warning(warning.count, detail), [first, last.max(last_without)], still != 0))
    }

    fn worker_stopped(&self) -> Option<Warning> {
        let (segment, header) = (self.segment, self.segment.header());
        let stalls = segment.later_counter(LaterCounter::MonitorStalls);
        let seen = Ticks(header.heartbeat.get().max(header.ticked_at.get()));
        let is_expected = || {
            seen > segment.creation.created_ticks || self.property(Property::Monitor).as_deref() == Some("on")
        };
        if segment.clock.scale.between(seen, self.now) <= MONITOR_SILENCE || !is_expected() {
            return self.counted(Kind::WorkerStopped, stalls);
        }
        let first = stalls.span().map_or(seen, |[first, _]| first);
        let warning = Kind::WorkerStopped.warning(stalls.get().saturating_add(1), None);
        Some(self.dated(warning, [first, self.now], true))
    }

    fn history_not_saved(&self) -> Option<Warning> {
        let (kind, saving) = (Kind::HistoryNotSaved, &self.segment.header().saving.0);
        let outages = self.segment.later_counter(LaterCounter::DiskOutages);
        let (count, detail) = match saving.failure.get() as i32 {
            _ if is_disk_stalled(self.segment) => {
                (outages.get().saturating_add(1), "it does not answer".into())
            }
            0 => return self.counted(kind, outages),
            errno => (outages.get(), std::io::Error::from_raw_os_error(errno).to_string()),
        };
        let first = outages.span().map_or(Ticks(saving.busy_since.get()), |[first, _]| first);
        let warning = kind.warning(count, Some(format!("History is not being saved to disk: {detail}")));
        Some(self.dated(warning, [first, self.now], true))
    }

    fn history_shortened(&self) -> Option<Warning> {
        let (kept, asked) = (self.segment.store.capacity(Table::History) as u64, self.setup.history_seconds);
        let words = |seconds: u64| match seconds {
            ..7200 => format!("{:.1} minutes", seconds as f64 / 60.0),
            _ => format!("{:.1} hours", seconds as f64 / 3600.0),
        };
        let detail =
            || format!("Only {} of history fit, of the {} that were asked for", words(kept), words(asked));
        (kept < asked).then(|| self.since_start(Kind::HistoryShortened.warning(1, Some(detail()))))
    }

    /// In a small container the default does not fit, which matters only once the rows have run out.
    fn max_queries_cut(&self) -> Option<Warning> {
        let kept = self.segment.store.capacity(Table::QueryHeads).saturating_sub(FIRST_ROW) as u64;
        let asked = self.setup.max_queries;
        let matters =
            || asked != Config::DEFAULT_QUERIES || self.segment.counter(Counter::QueriesFolded).get() != 0;
        let detail = || format!("Only {kept} queries can have a row, of the {asked} that were asked for");
        (kept < asked && matters()).then(|| self.since_start(Kind::MaxQueriesCut.warning(1, Some(detail()))))
    }
}
