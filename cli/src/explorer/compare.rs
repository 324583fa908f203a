//! The section that says why the load differs from that of an earlier window.

use anyhow::Result;
use maud::{Markup, html};
use waitscope::Nanos;
use waitscope::history::Dimension;

use super::lists;
use super::view::View;
use crate::analysis::groups;
use crate::answers::changes::{self, Figures};
use crate::output::human;
use crate::page::{bars, words};

const QUERIES: usize = 10;
const EVENTS: usize = 4;

pub fn section(view: &View, earlier: Nanos) -> Result<Markup> {
    let (comparison, remarks) = changes::compare(&view.inquiry, Some(earlier))?;
    let (whole, (shown, rest)) =
        (Figures::of(&comparison.changes), changes::largest(&comparison.changes, QUERIES));
    let cells = |figures: Figures| {
        html! {
            @for load in figures.load { td.n { (human::load(load, whole.scale())) } }
            @for change in [figures.change()].into_iter().chain(figures.parts) {
                @let shown = human::load_change(change, whole.scale());
                td.n.more-load[shown.starts_with('+')] { (shown) }
            }
        }
    };
    let day = Nanos::from_millis(86_400_000);
    let choices =
        [("just before", view.window.length()), ("a day earlier", day), ("a week earlier", Nanos(7 * day.0))];
    let body = html! {
        div.heading {
            p { "With " (human::window(view.window.earlier_by(earlier))) ", in active sessions. A change is more runs, more waits in each, and longer waits." }
            nav.choices aria-label="Compare with" { @for (number, (name, length)) in choices.into_iter().enumerate() {
                @let is_chosen = choices.iter().position(|it| it.1 == earlier) == Some(number);
                a href=(view.address.with("against", human::length(length)).link()) aria-current=[is_chosen.then_some("true")] { (name) }
            } }
        }
        @if !comparison.changes.is_empty() { table.list {
            thead { tr {
                th { "Query, and its events" } th.words {}
                @for name in ["Before", "After", "Change", "Runs", "Waits", "Longer"] { th.n { (name) } }
            } }
            tbody {
                tr { td.name { "All" } td {} (cells(whole)) }
                @for query in &shown {
                    @let (group, [before, after]) = (&query[0].group, query[0].execution_rate.map(human::rate));
                    tr {
                        (lists::name(view.filtered(group, Dimension::Query), &groups::name(group, Dimension::Query), true))
                        td.words { @if group.queryid.is_some() { (before) " → " (after) " runs a second" } }
                        (cells(Figures::of(query.iter().copied())))
                    }
                    @for &change in query.iter().filter(|it| whole.shows(it)).take(EVENTS) { tr.inner {
                        td.name { @match groups::event(&change.group) { Some(event) => (bars::event(&event)), None => "<other>" } }
                        td.words { (changes::cause(change).unwrap_or_default()) }
                        (cells(Figures::of([change])))
                    } }
                }
                @if !rest.is_empty() {
                    tr { td.name { (human::count(rest.len() as u64)) " more" } td {} (cells(Figures::of(rest.iter().flatten().copied()))) }
                }
            }
        } }
        (words::notes(remarks.iter().filter(|it| !view.inquiry.about_source(true).contains(it))))
    };
    Ok(view.detail("compare", "Compare", &view.address.closed(), body))
}
