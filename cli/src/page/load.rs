//! The chart of active sessions over time.

use maud::{Markup, html};
use waitscope::history::{Group, Window};

use super::bars;
use super::plot::{self, Plot, units};
use crate::analysis::history::axis_top;
use crate::answers::stack::{Column, Stack};
use crate::output::{human, text};

/// The most columns.
pub const COLUMNS: u64 = 320;
/// The cores are drawn unless they would flatten the load by more than this.
const FLATTEST: f64 = 5.0;

fn words(stack: &Stack, column: &Column, peak: f64) -> String {
    let mut loads =
        Vec::from_iter(column.loads.iter().zip(&stack.series).filter(|it| *it.0 > column.active / 200.0));
    loads.sort_by(|a, b| b.0.total_cmp(a.0));
    let mut words = format!("{} active", human::load(column.active, peak));
    words.extend(column.run_queue.map(|queued| format!(", {} in the run queue", human::load(queued, peak))));
    for (&load, series) in loads.into_iter().take(5) {
        words += &format!("\n{}  {}", human::load(load, peak), text::fit(&text::line(&series.name), 48));
    }
    words
}

/// `link` gives the address, if any, that a group's key leads to.
pub fn chart(stack: &Stack, window: Window, link: impl Fn(&Group) -> Option<String>) -> Markup {
    let queued = || stack.columns.iter().filter_map(|column| Some((column.window, column.run_queue?)));
    let peak = queued().map(|it| it.1).fold(stack.peak(), f64::max);
    let cores = stack.cores.map(f64::from).filter(|&cores| cores <= FLATTEST * peak);
    let top = axis_top(peak.max(cores.unwrap_or(0.0)));
    let frame = Plot {
        window,
        class: "load",
        label: "Active sessions over time",
        levels: [0.0, 0.5, 1.0].map(|share| (share, format!("{}", (share * top) as f32))).into(),
        columns: stack.columns.iter().map(|column| (column.window, words(stack, column, peak))).collect(),
    };
    let layer = |number: usize, column: &Column| {
        let (from, to) = (plot::x(window, column.window.since), plot::x(window, column.window.until));
        let below: f64 = column.loads[..number].iter().sum();
        let [from, to, bottom, top] =
            [from, to, plot::y(below / top), plot::y((below + column.loads[number]) / top)]
                .map(|edge| (edge * 100.0).round() / 100.0);
        html! { @if bottom - top >= 0.05 {
            rect x=(units(from)) width=(units(to - from)) y=(units(top)) height=(units(bottom - top)) {}
        } }
    };
    let drawing = html! {
        @for (number, series) in stack.series.iter().enumerate() {
            g fill=(series.colour.css) opacity=(series.colour.opacity) {
                @for column in &stack.columns { (layer(number, column)) }
            }
        }
        @if let Some(cores) = cores { path.cores d=(plot::steps(window, [(window, cores / top)].into_iter())) {} }
        path.queue d=(plot::steps(window, queued().map(|(column, queued)| (column, queued / top)))) {}
    };
    html! {
        (frame.around(drawing))
        p.legend {
            @for series in &stack.series {
                @let name = html! { (bars::key(series.colour)) (text::fit(&text::line(&series.name), 48)) };
                @match series.group.as_ref().and_then(&link) {
                    Some(address) => a href=(address) { (name) },
                    None => span { (name) },
                }
            }
            @if queued().next().is_some() { span { i.stroke.queue {} "run queue" } }
            @if let Some(count) = stack.cores {
                span { i.stroke.cores {} (human::counted(count.into(), "core")) @if cores.is_none() { ", above the scale" } }
            }
            @if frame.has_gap() { span { i.key.gap {} "not watched" } }
        }
    }
}
