//! The metrics: their names, their labels and their values.

use std::collections::BTreeMap;

use anyhow::Result;
use prometheus::TextEncoder;
use prometheus::proto::{self, MetricFamily, MetricType};
use waitscope::histogram::{self, Distribution, OCTAVES};
use waitscope::history::Dimension;
use waitscope::model::{Counter, EventName, IdleInTransaction, Info, Query, SessionState, Snapshot, Warning};
use waitscope::{Nanos, Timestamp};

use crate::analysis::queries;
use crate::output::text;

type Labels = Vec<proto::LabelPair>;

fn labels(pairs: &[(&str, &str)]) -> Labels {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = proto::LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(text::inert(value).into());
        pair
    };
    pairs.iter().map(pair).collect()
}

fn event_labels(event: &EventName) -> Labels {
    labels(&[("wait_event_type", &event.class), ("wait_event", &event.name)])
}

/// What the series of waits are told apart by: the type of process, the event, and whether it is idle.
type WaitKey<'a> = (&'a str, &'a EventName, bool);

fn wait_labels((backend_type, event, idle): WaitKey) -> Labels {
    [labels(&[("backend_type", backend_type)]), event_labels(event), labels(&[("idle", &idle.to_string())])]
        .concat()
}

#[derive(Default)]
struct InProgress {
    waits: u32,
    total: Nanos,
    longest: Nanos,
}

/// The answer to one scrape.
#[derive(Default)]
pub struct Page(Vec<MetricFamily>);

impl Page {
    pub fn encode(&self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.0)?)
    }

    pub fn up(&mut self, is_up: bool) {
        self.one("up", "Whether the segment could be read and its server runs.", u8::from(is_up).into());
    }

    pub fn snapshot(&mut self, snapshot: &Snapshot, is_lean: bool) {
        self.info(&snapshot.info);
        self.sessions(snapshot);
        self.waits(snapshot, is_lean);
    }

    fn info(&mut self, info: &Info) {
        let facts = [
            ("source", info.source.as_deref().unwrap_or("")),
            ("clock", &info.clock),
            ("server_version", info.server_version.as_deref().unwrap_or("")),
        ];
        self.plain("info", "How waits are collected. The value is 1.", [(labels(&facts), 1.0)]);
        self.one("memory_bytes", "Memory that the segment holds.", info.memory_bytes as f64);
        self.one("max_memory_bytes", "The most that it may hold.", info.max_memory_bytes as f64);
        let losses = Counter::ALL.iter().filter(|counter| counter.is_loss());
        let losses =
            losses.map(|&counter| (labels(&[("kind", counter.name())]), info.counter(counter) as f64));
        self.plain("lost_total", "What is missing from the record, by kind.", losses);
        self.one("crash_restarts_total", "Crash restarts of the server.", info.crash_restarts as f64);
        let count = |counter| info.counter(counter) as f64;
        self.one(
            "sessions_died_total",
            "Sessions that ended without saying so.",
            count(Counter::SessionsDied),
        );
        self.one(
            "blocker_lookups_total",
            "Times that the lock manager was asked for blockers.",
            count(Counter::BlockerLookups),
        );
    }

    pub fn unclean_stop(&mut self, at: Option<Timestamp>) {
        let help = "When the server last stopped without shutting down, or 0.";
        self.one(
            "unclean_stop_timestamp_seconds",
            help,
            at.map_or(0.0, |at| at.since(Timestamp(0)).seconds()),
        );
    }

    /// Every kind has its series, so that a first warning shows as an increase.
    pub fn warnings(&mut self, warnings: &[Warning]) {
        let mut by_kind: BTreeMap<&str, (u64, bool)> =
            Warning::kinds().map(|kind| (kind, (0, false))).collect();
        by_kind.extend(warnings.iter().map(|warning| (&*warning.kind, (warning.count, warning.ongoing))));
        let series = || by_kind.iter().map(|(kind, &figures)| (labels(&[("kind", kind)]), figures));
        self.plain(
            "warnings_total",
            "How often the figures became incomplete, by kind. `waitscope warnings` says what to do.",
            series().map(|(labels, (count, _))| (labels, count as f64)),
        );
        self.plain(
            "warning_ongoing",
            "Whether that is so still.",
            series().map(|(labels, (_, ongoing))| (labels, u8::from(ongoing).into())),
        );
    }

    fn sessions(&mut self, snapshot: &Snapshot) {
        let mut live: BTreeMap<&str, u32> =
            snapshot.totals.iter().map(|totals| (&*totals.backend_type, 0)).collect();
        for session in snapshot.sessions.iter().filter(|session| session.state == SessionState::Live) {
            *live.entry(&session.backend_type).or_default() += 1;
        }
        let series = live.into_iter().map(|(kind, count)| (labels(&[("backend_type", kind)]), count.into()));
        self.plain("sessions", "Live sessions that have statistics.", series);
    }

    fn waits(&mut self, snapshot: &Snapshot, is_lean: bool) {
        let mut finished = BTreeMap::<WaitKey, &Distribution>::new();
        for totals in &snapshot.totals {
            finished.extend(
                totals
                    .waits
                    .iter()
                    .map(|waits| ((&*totals.backend_type, &waits.event, waits.idle), &waits.stats)),
            );
        }
        let mut waiting: BTreeMap<_, _> = finished.keys().map(|&key| (key, InProgress::default())).collect();
        for session in snapshot.sessions.iter().filter(|session| session.state == SessionState::Live) {
            let Some(wait) = &session.wait else { continue };
            let sum =
                waiting.entry((&session.backend_type, &wait.event, wait.activity.is_idle())).or_default();
            *sum = InProgress {
                waits: sum.waits + 1,
                total: sum.total + wait.age,
                longest: sum.longest.max(wait.age),
            };
        }
        waiting.retain(|&(.., idle), _| !(is_lean && idle));
        let has_buckets = |event: &EventName| !is_lean || event.name.eq_ignore_ascii_case("WALSync");
        // An event's first wait starts its histogram at zero, so that its end shows as an increase.
        let none = Distribution::default();
        let histograms = waiting
            .keys()
            .map(|key| histogram(wait_labels(*key), finished.get(key).unwrap_or(&&none), has_buckets(key.1)));
        self.family(
            "wait_seconds",
            "Durations of finished waits.",
            MetricType::HISTOGRAM,
            histograms.collect(),
        );
        waiting.retain(|_, sum| !is_lean || sum.waits > 0);
        let each = |value: fn(&InProgress) -> f64| {
            waiting.iter().map(move |(&key, sum)| (wait_labels(key), value(sum)))
        };
        self.plain("waits_in_progress", "Sessions that are waiting now.", each(|sum| sum.waits.into()));
        self.plain(
            "wait_in_progress_seconds",
            "The summed age of those waits.",
            each(|sum| sum.total.seconds()),
        );
        self.plain(
            "longest_wait_in_progress_seconds",
            "The age of the oldest.",
            each(|sum| sum.longest.seconds()),
        );
    }

    pub fn idle_in_transaction(&mut self, parts: &[IdleInTransaction]) {
        let mut by_type = BTreeMap::<&str, Nanos>::new();
        parts
            .iter()
            .filter(|part| part.of.0.is_none())
            .for_each(|part| *by_type.entry(&part.of.1).or_default() += part.total);
        let series =
            by_type.into_iter().map(|(kind, time)| (labels(&[("backend_type", kind)]), time.seconds()));
        self.plain("idle_in_transaction_seconds_total", "Finished idle waits inside a transaction.", series);
    }

    /// Series for the `most` query ids that have the most time. The rows of one id are not added up, since
    /// the sum would fall when one of them is folded away.
    pub fn queries(&mut self, mut all: Vec<Query>, most: usize) {
        all.retain(|query| query.queryid.is_some());
        let (mut executions, mut seconds) = (Vec::new(), Vec::new());
        for query in queries::heaviest_first(all).iter().take(most) {
            let number = |id: Option<u32>| id.map(|id| id.to_string()).unwrap_or_default();
            let identity = labels(&[
                ("queryid", &query.queryid.unwrap_or_default().to_string()),
                ("dbid", &number(query.dbid)),
                ("userid", &number(query.userid)),
                ("worker", &query.worker.to_string()),
            ]);
            let parts = queries::parts(query).into_iter();
            seconds.extend(
                parts.map(|part| {
                    ([identity.clone(), event_labels(&part.event)].concat(), part.total.seconds())
                }),
            );
            executions.push((identity, query.executions as f64));
        }
        self.plain("query_executions_total", "Finished executions of a query.", executions);
        self.plain("query_seconds_total", "Their time, by event and CPU*.", seconds);
    }

    pub fn active_time(&mut self, by_event: &BTreeMap<EventName, Nanos>, observed: Nanos) {
        let series = by_event.iter().map(|(event, time)| (event_labels(event), time.seconds()));
        self.plain(
            "active_seconds_total",
            "Active time by event and CPU*, waits in progress included.",
            series,
        );
        self.one(
            "observed_seconds_total",
            "The time over which the active time was measured.",
            observed.seconds(),
        );
    }

    /// Each series has a name in that dimension, a class of wait, and the time.
    pub fn active_time_by<'a>(
        &mut self,
        by: Dimension,
        times: impl Iterator<Item = (&'a str, &'a str, Nanos)>,
    ) {
        let column = match by {
            Dimension::Database => "datname",
            Dimension::User => "usename",
            _ => "application_name",
        };
        let series = times.map(|(name, class, time)| {
            (labels(&[(column, name), ("wait_event_type", class)]), time.seconds())
        });
        self.plain(
            &format!("{}_active_seconds_total", by.name()),
            &format!("Active time by {}.", by.name()),
            series,
        );
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.plain(name, help, [(Labels::new(), value)]);
    }

    /// Counters if the name ends in `_total`, and otherwise gauges.
    fn plain(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let is_counter = name.ends_with("_total");
        let metric = |(labels, value)| {
            let mut metric = proto::Metric::from_label(labels);
            if is_counter {
                let mut counter = proto::Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            metric
        };
        let kind = if is_counter { MetricType::COUNTER } else { MetricType::GAUGE };
        self.family(name, help, kind, series.into_iter().map(metric).collect());
    }

    fn family(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<proto::Metric>) {
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(format!("waitscope_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(metrics);
            self.0.push(family);
        }
    }
}

/// One bucket to an octave. The encoder adds the last, `+Inf`.
fn histogram(labels: Labels, stats: &Distribution, has_buckets: bool) -> proto::Metric {
    let mut so_far = 0u64;
    let bucket = |(octave, count): (usize, u64)| {
        so_far = so_far.saturating_add(count);
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(histogram::lower_edge(4 * (octave + 1)).seconds());
        bucket.set_cumulative_count(so_far);
        bucket
    };
    let mut histogram = proto::Histogram::default();
    let octaves = stats.octaves().into_iter().enumerate().take(if has_buckets { OCTAVES - 1 } else { 0 });
    histogram.set_bucket(octaves.map(bucket).collect());
    histogram.set_sample_count(stats.calls());
    histogram.set_sample_sum(stats.total.seconds());
    let mut metric = proto::Metric::from_label(labels);
    metric.set_histogram(histogram);
    metric
}

#[cfg(test)]
mod tests {
    use waitscope::model::Totals;

    use super::*;
    use crate::samples::waits;

    #[test]
    fn a_name_cannot_add_a_label_or_a_series() {
        let totals = Totals {
            backend_type: "a\",pid=\"1\"} 1\nevil{\\\x1b".into(),
            waits: vec![waits("IO:x", &[1023, 1024])],
            ..Totals::default()
        };
        let mut page = Page::default();
        page.snapshot(&Snapshot { totals: vec![totals], ..Snapshot::default() }, false);
        let printed = page.encode().unwrap();
        assert!(printed.lines().all(|line| line.starts_with("# ") || line.starts_with("waitscope_")));
        let name = r#"backend_type="a\",pid=\"1\"} 1\nevil{\\\\x1b""#;
        let labels = format!(r#"{name},wait_event_type="IO",wait_event="x",idle="false""#);
        assert!(
            printed.contains(&format!("waitscope_wait_seconds_bucket{{{labels},le=\"0.000001024\"}} 1\n")),
            "{printed}"
        );
    }
}
