//! The report's pictures, as inline SVG and plain boxes.

use std::ops::Range;

use maud::{Markup, html};
use waitscope::histogram::{self, Distribution};
use waitscope::model::{EventName, HistoryPoint};
use waitscope::{Nanos, Timestamp};

use crate::analysis::history;
use crate::output::console::class_colour;
use crate::output::{human, text};

/// The most columns in the load chart. More points are averaged.
pub const COLUMNS: u64 = 360;

fn px(value: f64) -> String {
    format!("{value:.1}")
}

/// A square of a class's colour, and some words.
pub fn keyed(class: &str, words: &str) -> Markup {
    html! { span { i.key style={ "background:" (class_colour(class).css) } {} (text::line(words)) } }
}

/// Active sessions over time, stacked by class. A gap in the history stays empty.
pub fn load(points: &[HistoryPoint], span: Range<Timestamp>) -> Markup {
    let (left, right, top, bottom) = (40.0, 1090.0, 10.0, 230.0);
    let length = span.end.since(span.start);
    let step = Nanos::from_millis(1000 * length.0.div_ceil(COLUMNS * 1_000_000_000));
    let columns = if points.len() as u64 > COLUMNS { history::stepped(points, step) } else { points.into() };

    let ceiling = history::axis_top(columns.iter().map(history::active_sessions).fold(0.0, f64::max));
    let x = |at: Timestamp| left + (right - left) * human::ratio(at.since(span.start), length);
    let y = |sessions: f64| bottom - (bottom - top) * sessions / ceiling;
    let column = |point: &HistoryPoint| {
        let (from, to) = (x(point.at - point.interval), x(point.at));
        let mut height = history::active_sessions(point);
        // From the top down, each a little under the next, so that rounding leaves no seam.
        let layers = history::by_class(point).into_iter().rev().map(|(class, time)| {
            let top = y(height);
            height -= human::ratio(time, point.interval);
            (class, top, y(height) - top)
        });
        html! { g {
            title {
                (human::moment(point.at)) (format!(": {:.2} active", history::active_sessions(point)))
                @for load in history::busiest(point).iter().take(5) {
                    (format!("\n{:.2}  ", human::ratio(load.time, point.interval)))
                    (text::line(&human::event(&load.event)))
                }
            }
            @for (class, top, height) in layers.filter(|&(_, _, height)| height >= 0.05) {
                rect x=(px(from)) width=(px(to - from + 0.2)) y=(px(top)) height=(px(height + 0.3))
                    fill=(class_colour(&class).css) {}
            }
        } }
    };
    html! {
        svg.load viewBox="0 0 1100 252" role="img" aria-label="Active sessions over time, by class of wait" {
            @for level in [0.0, ceiling / 2.0, ceiling] {
                line x1=(left) x2=(right) y1=(px(y(level))) y2=(px(y(level))) {}
                text x=(left - 6.0) y=(px(y(level) + 4.0)) text-anchor="end" { (level) }
            }
            @for point in &columns { (column(point)) }
            @for sixth in 0..=6 {
                @let anchor = match sixth { 0 => "start", 6 => "end", _ => "middle" };
                @let at = span.start + Nanos(length.0 / 6 * sixth);
                text x=(px(x(at))) y="247" text-anchor=(anchor) { (human::local(at, if length.seconds() > 86_400.0 { "%F %R" } else { "%T" })) }
            }
        }
        p.legend { @for class in history::visible_classes(&columns) { (keyed(&class, &class)) } }
    }
}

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
            @for (x, name) in self.ticks() { text x=(px(x)) y="11" text-anchor="middle" { (name) } }
        } }
    }

    pub fn histogram(&self, event: &EventName, stats: &Distribution) -> Markup {
        let tallest = stats.buckets.iter().copied().max().unwrap_or(1) as f64;
        html! { svg.histogram width=(Self::WIDTH) height="26" role="img" aria-label="Durations" {
            @for (x, _) in self.ticks() { line x1=(px(x)) x2=(px(x)) y1="0" y2="26" {} }
            @for bucket in self.0.clone().filter(|&bucket| stats.buckets[bucket] > 0) {
                // The rare slow wait is the point of the picture, so one alone must show.
                @let height = (26.0 * stats.buckets[bucket] as f64 / tallest).max(2.0);
                @let width = self.x(bucket + 1) - self.x(bucket);
                rect x=(px(self.x(bucket))) width=(px(width)) y=(px(26.0 - height)) height=(px(height))
                    fill=(class_colour(&event.class).css) {
                    @let from = human::duration(histogram::lower_edge(bucket));
                    title { (human::counted(stats.buckets[bucket], "wait")) " from " (from) }
                }
            }
        } }
    }
}

/// A bar that is split by event, and the largest parts in words. `parts` has the largest first.
pub fn split<'a>(parts: impl Iterator<Item = (&'a EventName, Nanos)>) -> Markup {
    let parts = Vec::from_iter(parts);
    let whole: Nanos = parts.iter().map(|&(_, time)| time).sum();
    let named = |&(event, time): &(&EventName, Nanos)| {
        format!("{} {}", text::line(&human::event(event)), human::share(time, whole))
    };
    let large = parts.iter().filter(|&&(_, time)| human::ratio(time, whole) >= 0.01);
    html! {
        div.split {
            @for part in large.clone() {
                @let (width, colour) = (human::share(part.1, whole), class_colour(&part.0.class).css);
                i title=(named(part)) style={ "width:" (width) ";background:" (colour) } {}
            }
        }
        (large.take(2).map(named).collect::<Vec<_>>().join(", "))
    }
}
