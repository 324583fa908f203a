//! The lists under the chart. Each row has its share and a bar, and leads somewhere.

use anyhow::Result;
use maud::{Markup, html};
use waitscope::Nanos;
use waitscope::history::Dimension;
use waitscope::model::BlockerEntry;

use super::frame;
use super::view::View;
use crate::analysis::blocking::{self, Tree};
use crate::analysis::groups;
use crate::analysis::queries::Texts;
use crate::answers::load::{Line, Ranking};
use crate::answers::objects::{self, Relation};
use crate::answers::{Answered, Note, slow};
use crate::output::{human, text};
use crate::page::bars;
use crate::page::words::statement;

/// A quicker execution, such as one that has only just begun, is not listed.
const SLOW: Nanos = Nanos::from_millis(1);

/// What every row begins with. Its link covers the row.
pub fn name(link: Option<String>, words: &str, is_code: bool) -> Markup {
    let words = statement(words);
    html! { td.name.code[is_code] title=(words) {
        @match link { Some(link) => a href=(link) { (words) }, None => (words) }
    } }
}

/// The bar, the share and the time.
pub fn amount(bar: Markup, time: Nanos, whole: Nanos) -> Markup {
    html! { td.bar { (bar) } td.n.share { (human::share(time, whole)) } td.n.time { (human::duration(time)) } }
}

/// `headings` are those between the name and the amount. One that starts with `#` is of numbers.
pub fn table(first: &str, headings: &[&str], rows: Markup) -> Markup {
    html! { table.list {
        thead { tr {
            th { (first) }
            @for &heading in headings {
                @match heading.strip_prefix('#') { Some(heading) => th.n { (heading) }, None => th.words { (heading) } }
            }
            th.bar {} th.n.share { "Share" } th.n { "Time" }
        } }
        tbody { (rows) }
    } }
}

fn section(
    view: &View,
    id: &str,
    title: &str,
    (headings, all): (&[&str], usize),
    rows: Markup,
    notes: Markup,
) -> Markup {
    html! { section id=(id) {
        @if all == 0 {
            h3 { (title) }
            @if notes.0.is_empty() { p.note { "None in this window." } }
        } @else {
            (table(title, headings, rows))
            (view.more(id, all))
        }
        (notes)
    } }
}

pub fn ranking(
    view: &View,
    by: Dimension,
    Ranking { period, whole, lines, .. }: &Ranking,
    notes: Markup,
) -> Markup {
    let (mean, scale) =
        (period.active_sessions(whole.time), lines.first().map_or(Nanos(0), |line| line.time));
    let has_kernel = by == Dimension::Query && whole.kernel.is_some();
    let headings = ["#On CPU", "#Run queue", "#Active"];
    let rows = html! { @for line in lines.iter().take(view.rows_of(by.name())) { tr {
        (name(view.filtered(&line.group, by), &groups::name(&line.group, by), by == Dimension::Query))
        @if has_kernel {
            @for time in line.kernel.map(|(on_cpu, queued)| [on_cpu, queued].map(human::duration)).unwrap_or_default() {
                td.n { (time) }
            }
        }
        td.n.active { (human::load(period.active_sessions(line.time), mean)) }
        (amount(bars::by_class(&line.classes, scale), line.time, whole.time))
    } } };
    section(
        view,
        by.name(),
        frame::names(by)[1],
        (&headings[if has_kernel { 0 } else { 2 }..], lines.len()),
        rows,
        notes,
    )
}

/// They are not kept by session, which is then the note.
pub fn objects(view: &View) -> Result<Answered<Relation>> {
    if view.inquiry.question.filter.dimensions().any(|it| it == Dimension::Session) {
        return Ok(Answered {
            rows: vec![],
            period: None,
            notes: vec![Note::new("objects are not kept by session")],
        });
    }
    let Answered { rows, period, notes } = objects::rows(&view.inquiry)?;
    Ok(Answered { rows: objects::by_relation(rows), period, notes })
}

pub fn relations(view: &View, all: &[Relation], notes: Markup) -> Markup {
    let (whole, scale) =
        (Line::sum(all.iter().map(|it| &it.whole)).time, all.first().map_or(Nanos(0), |it| it.whole.time));
    let rows = html! { @for relation in all.iter().take(view.rows_of("objects")) { tr {
        @let (words, line) = (relation.name(), &relation.whole);
        (name(Some(view.address.closed().with("object", &words).link()), &words, false))
        td.words { (relation.parts.first().map(|part| text::line(&human::event(&part.event)).into_owned()).unwrap_or_default()) }
        td.n { (human::count(line.calls.unwrap_or(0))) }
        (amount(bars::by_class(&line.classes, scale), line.time, whole))
    } } };
    section(view, "objects", "Tables and indexes", (&["Mostly", "#Waits"], all.len()), rows, notes)
}

/// What an incident is opened by.
pub fn incident_key(tree: &Tree) -> [u64; 2] {
    [(tree.started_at.0 / 1_000_000) as u64, tree.root.edge.blocker_pid.unwrap_or(0).into()]
}

pub fn incidents(view: &View, entries: &[BlockerEntry], notes: Markup) -> Markup {
    let trees = blocking::heaviest_trees(entries);
    let (whole, scale) = (trees.iter().map(Tree::waited).sum(), trees.first().map_or(Nanos(0), Tree::waited));
    let rows = html! { @for tree in trees.iter().take(view.rows_of("incidents")) { tr {
        @let [start, root] = incident_key(tree);
        @let on = tree.root.relname.as_ref().or(tree.root.edge.locktype.as_ref());
        (name(Some(view.address.closed().with("incident", format!("{start}.{root}")).link()), &blocking::blocker(tree.root), false))
        td.words { (on.map(|on| text::line(on)).unwrap_or_default()) }
        td.words { (human::moment(tree.started_at)) }
        (amount(bars::by_class(&[("Lock".into(), tree.waited())], scale), tree.waited(), whole))
    } } };
    section(view, "incidents", "Lock incidents", (&["On", "Began"], trees.len()), rows, notes)
}

/// Their shares are of the window's `load`.
pub fn executions(view: &View, load: Nanos, notes: impl Fn(&[Note]) -> Markup) -> Result<Markup> {
    let (mut answer, found) =
        slow::within(&view.inquiry, &view.snapshot.sessions, SLOW, view.rows_of("executions"))?;
    if found == 0 {
        answer.notes.push(Note::new("none is on record. History keeps those that reach waitscope.keep_slow, or ten times their query's median"));
    }
    let (texts, scale) =
        (Texts::of(view.inquiry.source)?, answer.rows.first().map_or(Nanos(0), |it| it.execution.elapsed));
    let rows = html! { @for one in &answer.rows { tr {
        @let ((session, pid, number), execution) = (one.identity(), &one.execution);
        (name(Some(view.address.closed().with("execution", format!("{session}.{pid}.{number}")).link()), &one.title(&texts), true))
        td.words { (text::line(&human::who(&one.session))) }
        td.words { (human::moment(execution.started_at)) }
        @let parts = Vec::from_iter(one.parts.iter().map(|part| (&part.event, part.total)));
        (amount(bars::by_event(&parts, scale), execution.elapsed, load.max(scale)))
    } } };
    Ok(section(
        view,
        "executions",
        "Slow executions",
        (&["Who", "Began"], found as usize),
        rows,
        notes(&answer.notes),
    ))
}
