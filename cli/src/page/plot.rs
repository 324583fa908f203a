//! The frame of a chart over time: its axes, its gaps, and what each column says when it is pointed at.

use maud::{Markup, html};
use waitscope::history::Window;
use waitscope::{Nanos, Timestamp};

use crate::answers::timeline::round_step;
use crate::output::human;
use crate::when::nearest_second;

/// What is drawn inside has these units, whatever its size on the page.
const WIDTH: f64 = 1000.0;
pub const HEIGHT: f64 = 100.0;

pub fn units(value: f64) -> String {
    format!("{value:.2}")
}

pub struct Plot<'a> {
    pub window: Window,
    pub class: &'a str,
    pub label: &'a str,
    /// The marks of the upright axis, each at a share of the height.
    pub levels: Vec<(f64, String)>,
    /// The times that have figures, in order, and what each says. All else is a gap.
    pub columns: Vec<(Window, String)>,
}

pub fn x(window: Window, at: Timestamp) -> f64 {
    WIDTH * human::ratio(at.since(window.since), window.length()).min(1.0)
}

pub fn y(share: f64) -> f64 {
    HEIGHT * (1.0 - share.clamp(0.0, 1.0))
}

/// Seconds end a little after the clock's.
fn are_neighbours(until: Timestamp, since: Timestamp) -> bool {
    since.since(until) < Nanos::from_millis(500)
}

/// A line that is level in each column, at a share of the height, and is broken at gaps.
pub fn steps(window: Window, levels: impl Iterator<Item = (Window, f64)>) -> String {
    let mut reached = None;
    let piece = |(column, share): (Window, f64)| {
        let (from, to, y) = (units(x(window, column.since)), units(x(window, column.until)), units(y(share)));
        match reached.replace(column.until).is_some_and(|until| are_neighbours(until, column.since)) {
            true => format!("V{y}H{to}"),
            false => format!("M{from} {y}H{to}"),
        }
    };
    levels.map(piece).collect()
}

impl Plot<'_> {
    /// Round local times.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let (window, step) = (self.window, round_step(self.window.length(), 9));
        let midnight = human::midnight(window.since);
        let first = midnight + Nanos(window.since.since(midnight).0.next_multiple_of(step.0));
        let moments = (0..10).map(move |number| first + Nanos(step.0 * number));
        moments.take_while(move |&at| at <= window.until).map(move |at| {
            let (at, format) = match step.seconds() {
                86_400.0.. => (human::midnight(at + Nanos(step.0.min(86_400_000_000_000) / 2)), "%b %-d"),
                60.0.. if at == human::midnight(at) => (at, "%b %-d"),
                60.0.. => (at, "%R"),
                _ => (at, "%T"),
            };
            (x(window, at) / WIDTH, human::local(at, format))
        })
    }

    fn gaps(&self) -> impl Iterator<Item = Window> {
        let ends = [self.window.since].into_iter().chain(self.columns.iter().map(|it| it.0.until));
        let starts = self.columns.iter().map(|it| it.0.since).chain([self.window.until]);
        ends.zip(starts)
            .filter(|&(since, until)| !are_neighbours(since, until))
            .map(|(since, until)| Window { since, until })
    }

    pub fn has_gap(&self) -> bool {
        self.gaps().next().is_some()
    }

    pub fn around(&self, drawing: Markup) -> Markup {
        let percent = |share: f64| format!("{:.2}%", 100.0 * share);
        let from = |column: Window| units(x(self.window, column.since));
        let width = |column: Window| units(x(self.window, column.until) - x(self.window, column.since));
        let second = |at: Timestamp| nearest_second(at).0 / 1_000_000_000;
        html! { div.plot.(self.class) { svg role="img" aria-label=(self.label) {
            @for (share, label) in &self.levels {
                line.level x2="100%" y1=(percent(1.0 - share)) y2=(percent(1.0 - share)) {}
                text.level x="-8" y=(percent(1.0 - share)) dy="4" text-anchor="end" { (label) }
            }
            @for (share, label) in self.ticks() {
                text x=(percent(share)) y="100%" dy="17" text-anchor="middle" { (label) }
            }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
                @for gap in self.gaps() { rect.gap x=(from(gap)) width=(width(gap)) height=(HEIGHT) {} }
                (drawing)
                g.columns { @for &(column, ref words) in &self.columns {
                    rect x=(from(column)) width=(width(column)) height=(HEIGHT)
                        data-since=(second(column.since)) data-until=(second(column.until)) {
                        title { (human::window(column)) "\n" (words) }
                    }
                } }
            }
        } } }
    }
}
