//! The section about one execution: where its time went, who blocked it, and its timeline if it was traced.

use anyhow::Result;
use maud::{Markup, html};
use waitscope::history::Filter;
use waitscope::model::{BlockerEntry, Execution};
use waitscope::{Nanos, SessionId, Timestamp};

use super::lists;
use super::view::{View, figures};
use crate::analysis::blocking;
use crate::analysis::executions::{self, Explained};
use crate::analysis::nesting::Nesting;
use crate::analysis::queries::Texts;
use crate::analysis::relations::{self, Relations};
use crate::answers::slow;
use crate::output::colours::{Colour, PALETTE, class_colour};
use crate::output::{human, text};
use crate::page::{bars, words};

/// The most rows of a timeline, and the most trees of blockers.
const LANES: usize = 24;
const TREES: usize = 3;
/// Spans that are closer than one of so many parts of the execution are drawn as one.
const FINEST: u64 = 500;

pub fn section(view: &View, locks: &[BlockerEntry]) -> Result<Markup> {
    let [session, pid, number] = view.asked.execution[..] else { return Ok(html! {}) };
    let body = match find(view, (SessionId(session), pid as u32, number))? {
        Some(found) => body(view, &found, locks)?,
        None => html! { p.note { "It is not in this window, or is no longer on record." } },
    };
    Ok(view.detail(
        "one-execution",
        &format!("Execution {number} of pid {pid}"),
        &view.address.closed(),
        body,
    ))
}

fn find<'a>(
    view: &'a View,
    identity @ (id, pid, number): (SessionId, u32, u64),
) -> Result<Option<Explained<'a>>> {
    let (mut inquiry, mut in_ring) = (view.inquiry.clone(), None);
    if let Some(session) = view.snapshot.sessions.iter().find(|it| (it.id, it.pid) == (id, pid)) {
        executions::each(inquiry.source, session, |it| it.id == number, |one| in_ring = Some(one))?;
    }
    if let Some(one) = in_ring {
        return slow::with_kept(inquiry.source, &inquiry.info, one).map(Some);
    }
    inquiry.question.filter = Filter::default();
    let (kept, _) = slow::last_kept(&inquiry, |it| (it.session_id, it.pid, it.execution_id) == identity)?;
    Ok(kept.map(Explained::of_kept))
}

fn body(view: &View, found: &Explained, locks: &[BlockerEntry]) -> Result<Markup> {
    let Explained { session, execution, parts, kept, .. } = found;
    let source = view.inquiry.source;
    let (names, lanes) = (Relations::of(source)?, timeline(view, found)?);
    let mut trees = blocking::heaviest_trees(locks);
    trees.retain(|tree| tree.entries().any(|entry| found.is_waiter_in(entry)));
    let row = |name: Markup, on: &str, calls: Option<u64>, event, time| {
        html! { tr {
            td.name { (name) }
            td.words title=(text::line(on)) { (text::line(on)) }
            td.n { (calls.map(human::count).unwrap_or_default()) }
            (lists::amount(bars::by_event(&[(event, time)], execution.elapsed), time, execution.elapsed))
        } }
    };
    let objects = found.by_relation();
    let host =
        kept.as_ref().and_then(|kept| kept.origin.client_addr.as_ref()).map(|host| format!(" from {host}"));
    Ok(html! {
        pre { (text::line(&found.title(&Texts::of(source)?))) }
        p {
            (text::line(&(human::who(session) + &host.unwrap_or_default()))) ", at " (human::local(execution.started_at, "%F %T%.3f")) ". "
            @if let Some(id) = execution.queryid {
                a href=(view.address.closed().with("query", id).link()) { "All executions of this query" }
            }
        }
        (figures([
            ("Elapsed", Some(human::duration(execution.elapsed))),
            ("Outcome", Some(execution.outcome.name().into())),
            ("On CPU", kept.as_ref().and_then(|kept| kept.on_cpu).map(human::duration)),
            ("Run queue", kept.as_ref().and_then(|kept| kept.run_queue).map(human::duration)),
        ]))
        @if !lanes.0.is_empty() { (lanes.draw(execution)) }
        (lists::table("Where its time went", &["Longest on", "#Waits"], html! { @for part in parts {
            @let on = part.detail.as_ref().map(|it| names.spell(it, session.dbid)).unwrap_or_default();
            (row(bars::event(&part.event), &on, part.calls, &part.event, part.total))
        } }))
        @if objects.len() > 1 {
            (lists::table("By relation", &["For", "#Waits"], html! { @for (wait, object) in objects {
                (row(html! { (text::line(&relations::object(object))) }, &human::event(&wait.event), Some(wait.calls), &wait.event, wait.time))
            } }))
        }
        @if !trees.is_empty() { h3 { "Who blocked it" } @for tree in trees.iter().take(TREES) { (words::tree(tree)) } }
        @if lanes.0.is_empty() {
            p.note { "There is no timeline: only a session that traces keeps each wait, while its ring holds it." }
        }
    })
}

struct Lane {
    name: String,
    colour: Colour,
    /// From the start of the execution.
    spans: Vec<(Nanos, Nanos)>,
}

/// One for each nested statement and for each event, in the order in which they first came.
#[derive(Default)]
struct Lanes(Vec<Lane>);

impl Lanes {
    fn add(&mut self, execution: &Execution, name: String, colour: Colour, start: Timestamp, length: Nanos) {
        if self.0.len() < LANES && self.0.iter().all(|lane| lane.name != name) {
            self.0.push(Lane { name: name.clone(), colour, spans: vec![] });
        }
        let Some(Lane { spans, .. }) = self.0.iter_mut().find(|lane| lane.name == name) else { return };
        let from = start.since(execution.started_at);
        match spans.last_mut().filter(|last| (from - last.1).0 <= execution.elapsed.0 / FINEST) {
            Some(last) => *last = (last.0.min(from), last.1.max(from + length)),
            None => spans.push((from, from + length)),
        }
    }

    fn draw(&self, execution: &Execution) -> Markup {
        let percent = |time: Nanos| format!("{:.2}%", 100.0 * human::ratio(time, execution.elapsed));
        let thinnest = Nanos(execution.elapsed.0 / 2 / FINEST);
        html! { table.list.timeline {
            thead { tr { th { "Timeline" } th { "0" span { (human::duration(execution.elapsed)) } } } }
            tbody { @for Lane { name, colour, spans } in &self.0 { tr {
                (lists::name(None, name, false))
                td { svg.split { @for &(from, to) in spans {
                    rect x=(percent(from)) width=(percent((to - from).max(thinnest))) height="100%" fill=(colour.css) {}
                } } }
            } } }
        } }
    }
}

fn timeline(view: &View, Explained { session, execution, .. }: &Explained) -> Result<Lanes> {
    let (mut lanes, mut nesting) = (Lanes::default(), Nesting::of(session));
    for entry in view.inquiry.source.trace(session)?.into_iter().flatten() {
        let entry = entry?;
        if entry.execution_id == Some(execution.id) {
            nesting.feed(&entry, |run| {
                lanes.add(execution, run.statement.title(), PALETTE[0], run.start, run.statement.total)
            });
            if let (Some(event), Some(start), Some(length)) = (&entry.event, entry.started_at, entry.duration)
            {
                lanes.add(execution, human::event(event), class_colour(&event.class), start, length);
            }
        }
    }
    lanes.0.sort_by_key(|lane| (lane.colour != PALETTE[0], lane.spans.first().map(|span| span.0)));
    Ok(lanes)
}
