//! Pictures of how long waits and executions took.

use std::ops::Range;

use maud::{Markup, html};
use waitscope::Nanos;
use waitscope::histogram::{self, Distribution};
use waitscope::history::{StepLatency, Window};
use waitscope::model::EventName;

use super::plot::{self, Plot, units};
use crate::analysis::events;
use crate::output::colours::class_colour;
use crate::output::human;

/// The histograms of one table share an axis, so that they can be compared by eye.
pub struct LatencyAxis(pub Range<usize>);

impl LatencyAxis {
    const WIDTH: f64 = 340.0;

    fn x(&self, bucket: usize) -> f64 {
        Self::WIDTH * (bucket - self.0.start) as f64 / self.0.len() as f64
    }

    /// Where the powers of a thousand fall.
    fn ticks(&self) -> impl Iterator<Item = (f64, &'static str)> {
        let marks = [(1_000, "1 µs"), (1_000_000, "1 ms"), (1_000_000_000, "1 s"), (60_000_000_000, "1 min")];
        marks.into_iter().filter_map(|(nanos, name)| {
            let bucket = histogram::bucket_of(Nanos(nanos));
            self.0.contains(&bucket).then(|| ((self.x(bucket) + self.x(bucket + 1)) / 2.0, name))
        })
    }

    pub fn labels(&self) -> Markup {
        html! { svg width=(Self::WIDTH) height="14" overflow="visible" {
            @for (x, name) in self.ticks() { text x=(units(x)) y="11" text-anchor="middle" { (name) } }
        } }
    }

    pub fn histogram(&self, event: &EventName, stats: &Distribution) -> Markup {
        let tallest = stats.buckets.iter().copied().max().unwrap_or(1) as f64;
        html! { svg.histogram width=(Self::WIDTH) height="26" role="img" aria-label="Durations" {
            @for (x, _) in self.ticks() { line x1=(units(x)) x2=(units(x)) y1="0" y2="26" {} }
            @for bucket in self.0.clone().filter(|&bucket| stats.buckets[bucket] > 0) {
                // The rare slow wait is the point of the picture, so one alone must show.
                @let height = (26.0 * stats.buckets[bucket] as f64 / tallest).max(2.0);
                @let width = self.x(bucket + 1) - self.x(bucket);
                rect x=(units(self.x(bucket))) width=(units(width)) y=(units(26.0 - height)) height=(units(height))
                    fill=(class_colour(&event.class).css) {
                    @let from = human::duration(histogram::lower_edge(bucket));
                    title { (human::counted(stats.buckets[bucket], "wait")) " from " (from) }
                }
            }
        } }
    }
}

/// An upright axis of durations, on which each bucket is as tall as any other.
struct Scale(Range<usize>);

impl Scale {
    /// In whole octaves, with room above and below.
    fn of(buckets: impl Iterator<Item = Range<usize>>) -> Self {
        let all = buckets
            .filter(|it| !it.is_empty())
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0);
        Self(
            all.start.saturating_sub(4) / 4 * 4
                ..(all.end + 4).next_multiple_of(4).min(histogram::BUCKETS - 1),
        )
    }

    fn share(&self, bucket: f64) -> f64 {
        (bucket - self.0.start as f64) / self.0.len() as f64
    }

    fn share_of(&self, duration: Nanos) -> f64 {
        let bucket = histogram::bucket_of(duration);
        let (lower, upper) =
            (histogram::lower_edge(bucket), histogram::upper_edge(bucket).unwrap_or(duration));
        self.share(bucket as f64 + human::ratio(duration - lower, upper - lower))
    }

    fn plot<'a>(&self, window: Window, label: &'a str, steps: &[StepLatency], noun: &str) -> Plot<'a> {
        let multiples: &[u64] = if self.0.len() <= 24 { &[1, 2, 5] } else { &[1] };
        let round = (2..13).flat_map(|power| multiples.iter().map(move |it| Nanos(it * 10u64.pow(power))));
        let levels = round.map(|length| {
            (self.share_of(length), human::duration(length).replace(".00", "").replace(".0", ""))
        });
        let words = |stats: &Distribution| {
            let named = QUANTILES.iter().filter_map(|&(name, share)| Some((name, stats.quantile(share)?)));
            let figures = named.map(|(name, length)| format!("\n{name}  {}", human::duration(length)));
            human::counted(stats.calls(), noun) + &String::from_iter(figures)
        };
        Plot {
            window,
            class: "durations",
            label,
            levels: levels.filter(|level| (0.0..=1.0).contains(&level.0)).collect(),
            columns: steps.iter().map(|step| (step.period.window, words(&step.durations))).collect(),
        }
    }
}

const QUANTILES: [(&str, f64); 3] = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99)];

/// The quantiles of executions over time.
pub fn quantiles(steps: &[StepLatency], window: Window) -> Markup {
    let of =
        |share| steps.iter().filter_map(move |it| Some((it.period.window, it.durations.quantile(share)?)));
    let buckets = of(0.5).chain(of(0.99)).map(|(_, length)| histogram::bucket_of(length));
    let scale = Scale::of(buckets.map(|bucket| bucket..bucket + 1));
    let frame = scale.plot(window, "The time of one execution", steps, "execution");
    let drawing = html! { @for (name, share) in QUANTILES.into_iter().rev() {
        path.(name) d=(plot::steps(window, of(share).map(|(column, length)| (column, scale.share_of(length))))) {}
    } };
    html! {
        (frame.around(drawing))
        p.legend {
            @for (name, _) in QUANTILES { span { i.stroke.(name) {} (name) } }
            @if frame.has_gap() { span { i.key.gap {} "none finished, or too few to keep" } }
        }
    }
}

/// How many waits took how long, over time.
pub fn heat_map(steps: &[StepLatency], window: Window, class: &str) -> Markup {
    const SHADES: usize = 8;
    let scale = Scale::of(steps.iter().map(|step| events::occupied(&step.durations)));
    let height = if scale.0.len() <= 64 { 2 } else { 4 };
    let cells = Vec::from_iter(steps.iter().flat_map(|StepLatency { period, durations, .. }| {
        scale.0.clone().step_by(height).filter_map(move |first| {
            let calls = durations.buckets[first..first + height]
                .iter()
                .fold(0, |sum: u64, &it| sum.saturating_add(it));
            (calls > 0).then_some((period.window, first, calls))
        })
    }));
    // The rare slow wait is the point of the picture, so even one has a shade.
    let most = cells.iter().map(|cell| cell.2).max().unwrap_or(1);
    let mut shades = [const { String::new() }; SHADES];
    for (column, first, calls) in cells {
        let [from, to] = [column.since, column.until].map(|at| units(plot::x(window, at)));
        let [bottom, top] = [first, first + height].map(|bucket| units(plot::y(scale.share(bucket as f64))));
        let shade = (calls as f64 / most as f64).powf(0.4) * (SHADES - 1) as f64;
        shades[shade.round() as usize] += &format!("M{from} {top}H{to}V{bottom}H{from}z");
    }
    let frame = scale.plot(window, "The time of one wait", steps, "wait");
    let drawing = html! { g.heat fill=(class_colour(class).css) { @for (shade, cells) in shades.iter().enumerate() {
        path opacity=(units(0.2 + 0.8 * shade as f64 / (SHADES - 1) as f64)) d=(cells) {}
    } } };
    html! {
        (frame.around(drawing))
        p.legend {
            span { "A stronger cell has more waits, up to " (human::count(most)) "." }
            @if frame.has_gap() { span { i.key.gap {} "not watched" } }
        }
    }
}
