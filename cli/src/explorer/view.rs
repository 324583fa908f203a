//! What an address comes to for one source, and what all parts of the page need of that.

use anyhow::Result;
use maud::{Markup, html};
use waitscope::Nanos;
use waitscope::history::{Dimension, Group, Window};
use waitscope::model::Snapshot;

use super::address::{Address, Asked};
use crate::analysis::groups;
use crate::answers::{Inquiry, stack, timeline};
use crate::output::{human, text};
use crate::page::load::COLUMNS;
use crate::source::Source;
use crate::when::{Span, nearest_second, second_of};

/// The rows of a list, and of one that is shown at length.
const ROWS: [usize; 2] = [6, 200];

pub struct View<'a> {
    pub address: &'a Address,
    pub asked: Asked,
    pub snapshot: Snapshot,
    pub inquiry: Inquiry<'a>,
    pub window: Window,
    /// Of the chart.
    pub step: Nanos,
    /// Whether the window ends now, and now goes on.
    pub is_live: bool,
}

impl<'a> View<'a> {
    pub fn new(source: &'a Source, address: &'a Address) -> Result<Self> {
        let (asked, snapshot) = (address.asked()?, source.snapshot()?);
        let span = asked.window.span(source.now(&snapshot.info))?;
        let mut inquiry = Inquiry::new(source, snapshot.info.clone(), span, asked.filters.filter()?)?;
        let (mut window, is_live) =
            (inquiry.question.window, source.is_live(&inquiry.info) && span.to == Span::ALWAYS.to);
        if !asked.window.is_given() && inquiry.reach().length() > Nanos(0) {
            window.since = nearest_second(inquiry.reach().since).min(second_of(window.until - Nanos(1)));
        }
        let step = timeline::round_step(window.length(), COLUMNS);
        // A window of days begins with a whole step, since its seconds may have expired.
        if asked.window.last.is_some() && step.seconds() >= 60.0 {
            let into =
                (window.since.0 - stack::aligned(inquiry.question.align, step).0).rem_euclid(step.0 as i64);
            window.since = window.since - Nanos(into as u64);
        }
        // A source that has only its points goes by the span, and shows them all if that is open.
        if inquiry.extent.is_some() {
            inquiry.span = Span { from: window.since, to: if is_live { span.to } else { window.until } };
        }
        inquiry.question.window = window;
        Ok(Self { address, asked, snapshot, inquiry, window, step, is_live })
    }

    /// The address with a filter for this group, if one can find it.
    pub fn filtered(&self, group: &Group, by: Dimension) -> Option<String> {
        Some(self.address.closed().with(by.name(), groups::filter_value(group, by)?).link())
    }

    pub fn rows_of(&self, list: &str) -> usize {
        ROWS[usize::from(self.asked.more.as_deref() == Some(list))]
    }

    /// What a list ends with, if it has `all` rows.
    pub fn more(&self, list: &str, all: usize) -> Markup {
        let (shown, anchor) = (self.rows_of(list), format!("#{list}"));
        let left = human::count(all.saturating_sub(shown) as u64);
        html! { @if all > ROWS[0] { p.more {
            @if shown == ROWS[0] {
                a href={ (self.address.with("more", list).link()) (anchor) } { (left) " more" }
            } @else {
                @if all > shown { (left) " more are left out. " }
                a href={ (self.address.without(&["more"]).link()) (anchor) } { "Fewer" }
            }
        } } }
    }

    /// A section about one thing. Closing it leads to `closed`.
    pub fn detail(&self, id: &str, title: &str, closed: &Address, body: Markup) -> Markup {
        html! { section.detail id=(id) {
            a.close href=(closed.link()) aria-label={ "Close: " (text::line(title)) } { "×" }
            h2 { (text::line(title)) }
            (body)
        } }
    }
}

/// Figures with their names. One that is not known is left out.
pub fn figures<'a>(named: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Markup {
    html! { dl.figures { @for (name, figure) in named {
        @if let Some(figure) = figure { div { dt { (name) } dd { (text::line(&figure)) } } }
    } } }
}
