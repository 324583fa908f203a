//! Asks all that a view shows, and puts its parts in order.

use std::thread;

use anyhow::Result;
use maud::{Markup, html};
use waitscope::history::{Dimension, Window};
use waitscope::model::Topic;

use super::address::Address;
use super::view::View;
use super::{compare, details, execution, frame, lists};
use crate::analysis::groups;
use crate::answers::load::{self, Ranking};
use crate::answers::stack::Stack;
use crate::answers::{Note, blockers, timeline};
use crate::output::human;
use crate::page::{self, words};
use crate::source::warnings::bears_on;
use crate::source::{self, Source};

/// The lists but that of queries, which one reading of history gives together.
const LISTED: [Dimension; 6] = {
    use Dimension::*;
    [Event, Application, User, Client, Database, BackendType]
};

/// A failure is a page too, from which the user can go on.
pub fn page(source: Result<&Source>, address: &Address) -> String {
    source.and_then(|source| whole(&View::new(source, address)?)).unwrap_or_else(|error| {
        let body = html! {
            (frame::header(address, None))
            (frame::chips(address, |_| None))
            main role="alert" { h2 { "This cannot be shown" } (words::notes([&Note::new(format!("{error:#}"))])) }
        };
        frame::document(
            "this cannot be shown",
            address.get("last").is_some() && address.asked().is_ok(),
            body,
        )
    })
}

fn whole(view: &View) -> Result<String> {
    let inquiry = &view.inquiry;
    let (first, second) = thread::scope(|scope| {
        let first = scope.spawn(|| anyhow::Ok((stack(view)?, lists::objects(view)?)));
        let second = || {
            let others = load::ranked_by_each(inquiry, &LISTED)?;
            anyhow::Ok((
                load::ranked_by_each(inquiry, &[Dimension::Query])?,
                others,
                blockers::logged(inquiry)?,
            ))
        };
        let second = second();
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    });
    let (((stack, on_chart), objects), (queries, others, locks)) = (first?, second?);
    let (ranking, mut general) = (&queries.rows[0], Vec::new());
    general.extend(source::why_empty(&view.snapshot).filter(|_| inquiry.source.has_segment()).map(Note::new));
    for note in others.notes.into_iter().chain(on_chart) {
        general.extend((!general.contains(&note)).then_some(note));
    }
    let own = |all: &[Note]| words::notes(all.iter().filter(|note| !general.contains(note)));
    let mut warnings = inquiry.source.warnings()?;
    warnings.retain(|it| bears_on(it, &inquiry.info, &[Topic::History, Topic::Blockers], inquiry.span));
    let text_of = |id: &str| {
        let is_it = |group| groups::filter_value(group, Dimension::Query).as_deref() == Some(id);
        ranking
            .lines
            .iter()
            .map(|it| &it.group)
            .find(|it| is_it(it))
            .map(|it| groups::name(it, Dimension::Query))
    };
    let body = html! {
        (frame::header(view.address, Some(view)))
        (frame::chips(view.address, text_of))
        main {
            @if !warnings.is_empty() { section #warnings { (words::warnings(&warnings)) } }
            (chart(view, &stack, &others.rows[0]))
            div #notes { (words::notes(&general)) }
            @if let Some(earlier) = view.asked.against { (compare::section(view, earlier)?) }
            (execution::section(view, &locks.rows)?)
            (details::incident(view, &locks.rows))
            (details::object(view, &objects.rows))
            (details::query(view)?)
            (details::event(view, &others.rows[0])?)
            @if queries.period.is_some() {
                (lists::ranking(view, Dimension::Query, ranking, own(&queries.notes)))
                div.grid { @for (by, ranking) in LISTED.into_iter().zip(&others.rows) {
                    (lists::ranking(view, by, ranking, html! {}))
                } }
                (lists::relations(view, &objects.rows, own(&objects.notes)))
            }
            (lists::incidents(view, &locks.rows, own(&locks.notes)))
            (lists::executions(view, ranking.whole.time, own)?)
        }
    };
    Ok(frame::document(&human::window(view.window), view.is_live, body))
}

/// What release 1.0 wrote has only points, by event.
fn stack(View { inquiry, asked, step, .. }: &View) -> Result<(Stack, Vec<Note>)> {
    if inquiry.extent.is_some() {
        return Stack::of_cells(inquiry, asked.by, *step);
    }
    let points = timeline::points(inquiry, Some(*step))?;
    Ok((Stack::of_points(&points.rows, Dimension::Event), vec![]))
}

fn chart(view: &View, stack: &Stack, Ranking { period, whole, .. }: &Ranking) -> Markup {
    let (mean, by) = (period.active_sessions(whole.time), view.asked.by);
    let ends = stack.columns.first().zip(stack.columns.last()).filter(|_| view.inquiry.extent.is_none());
    let window = ends
        .map_or(view.window, |(first, last)| Window { since: first.window.since, until: last.window.until });
    html! { section #load {
        div.heading {
            h2 { "Active sessions" }
            @if period.watched.0 > 0 { p {
                b #mean { (human::load(mean, mean)) } " on average"
                @if let Some((on_cpu, _)) = whole.kernel {
                    ", " (human::load(period.active_sessions(on_cpu), mean)) " of them on CPU"
                }
                "; " (human::load(stack.peak(), stack.peak())) " at most"
            } }
            nav.choices aria-label="Slice by" { @for &dimension in Dimension::ALL {
                a href=(view.address.with("by", dimension.name()).link()) aria-current=[(dimension == by).then_some("true")] {
                    (frame::names(dimension)[0])
                }
            } }
        }
        (page::load::chart(stack, window, |group| view.filtered(group, by)))
    } }
}
