//! The sections about one query, event, relation or lock incident. Each is empty unless the address asks for it.

use anyhow::Result;
use maud::{Markup, html};
use waitscope::Nanos;
use waitscope::histogram::Distribution;
use waitscope::history::{Dimension, QueryTotals, Question, StepLatency, Window};
use waitscope::model::BlockerEntry;

use super::view::{View, figures};
use super::{lists, meanings};
use crate::analysis::{blocking, groups, queries};
use crate::answers::load::Ranking;
use crate::answers::objects::{self, Relation};
use crate::answers::{self, Note, stack, timeline};
use crate::output::{human, text};
use crate::page::{bars, durations, words};

/// The most columns of a chart of durations, and the most rows of a relation.
const COLUMNS: u64 = 130;
const PARTS: usize = 20;

/// The key and the value of the address's filter in a dimension, if it has just one.
fn only<'a>(view: &'a View, dimension: Dimension) -> Option<(&'a str, &'a str)> {
    let mut values = view.address.filters().filter(|(key, _)| key.parse().ok() == Some(dimension));
    values.next().filter(|_| values.next().is_none())
}

/// The view's question in steps, with only the filters that histograms are kept by.
fn stepped(view: &View, kept_by: &[Dimension]) -> Question {
    let (mut question, step) =
        (view.inquiry.question.clone(), timeline::round_step(view.window.length(), COLUMNS));
    let others = Vec::from_iter(question.filter.dimensions().filter(|it| !kept_by.contains(it)));
    (question.filter, question.step) = (question.filter.without(&others), Some(step));
    question.align = stack::aligned(question.align, step);
    question
}

/// What a chart of durations covers beyond the view.
fn beyond(view: &View, question: &Question, steps: &[StepLatency]) -> Vec<Note> {
    let ends = steps.first().zip(steps.last());
    let found = ends
        .map(|(first, last)| Window { since: first.period.window.since, until: last.period.window.until });
    let is_wider = |found: &Window| found.length().seconds() > 1.1 * view.window.length().seconds() + 2.0;
    let notes = [
        (question.filter != view.inquiry.question.filter).then(|| {
            "these durations are kept for all callers together, so the other filters do not apply".into()
        }),
        found.filter(is_wider).map(|found| {
            format!("these durations are of {}; they are kept no finer there", human::window(found))
        }),
    ];
    notes.into_iter().flatten().map(Note::new).collect()
}

fn quantiles(stats: Option<&Distribution>) -> [(&'static str, Option<String>); 3] {
    let quantile = |share| stats?.quantile(share).map(human::duration);
    [
        ("p50", quantile(0.5)),
        ("p99", quantile(0.99)),
        ("Longest", quantile(1.0).and(stats.map(|it| human::duration(it.max)))),
    ]
}

pub fn query(view: &View) -> Result<Markup> {
    let Some((key, id)) = only(view, Dimension::Query).filter(|(_, id)| !id.is_empty()) else {
        return Ok(html! {});
    };
    let (rows, question) =
        (answers::queries::within(&view.inquiry)?.rows, stepped(view, &[Dimension::Query]));
    let (steps, _) = question.query_latencies(&view.inquiry.store)?;
    let leaders = Vec::from_iter(rows.iter().filter(|row| !row.query.worker));
    let sum =
        |figure: fn(&QueryTotals) -> u64| leaders.iter().map(|row| figure(row)).fold(0, u64::saturating_add);
    let (executions, time) = (sum(|row| row.query.executions), Nanos(sum(|row| row.query.elapsed().0)));
    let latency = leaders.iter().try_fold(Distribution::default(), |mut all, row| {
        all.merge(row.latency.as_ref()?);
        Some(all)
    });
    let counts = [
        ("Executions", Some(human::count(executions))),
        ("Failed", Some(human::count(sum(|row| row.errors.unwrap_or(0))))),
        ("Time", Some(human::duration(time))),
        ("Time for each", (executions > 0).then(|| human::mean(time, executions))),
    ];
    let body = html! {
        @if let Some(first) = rows.first() {
            pre { (text::line(&queries::title(first.query.text.as_ref(), first.query.queryid))) }
            (figures(counts.into_iter().chain(quantiles(latency.as_ref()))))
        } @else {
            p.note { "It had no load in this window that passes the filters." }
        }
        @if !steps.is_empty() {
            h3 { "The time of one execution" }
            (durations::quantiles(&steps, view.window))
            (words::notes(&beyond(view, &question, &steps)))
        } @else if !rows.is_empty() {
            p.note { "There are no quantiles: none finished, or the query was too light to keep a histogram." }
        }
    };
    Ok(view.detail("one-query", &format!("Query {id}"), &view.address.without(&[key]), body))
}

/// `events` is the view's ranking by event.
pub fn event(view: &View, events: &Ranking) -> Result<Markup> {
    let (Some((key, _)), [line]) = (only(view, Dimension::Event), &events.lines[..]) else {
        return Ok(html! {});
    };
    let Some(event) = groups::event(&line.group) else { return Ok(html! {}) };
    let question = stepped(view, &answers::waits::DIMENSIONS);
    let (steps, _) = question.wait_latencies(&view.inquiry.store)?;
    let mut all = Distribution::default();
    steps.iter().for_each(|step| all.merge(&step.durations));
    let counts = [("Waits", line.calls.map(human::count)), ("Time", Some(human::duration(line.time)))];
    let body = html! {
        @if let Some([meaning, help]) = meanings::of(&event) { p.meaning { (meaning) " " b { "What usually helps: " } (help) } }
        @if line.calls.is_some() { (figures(counts.into_iter().chain(quantiles(Some(&all))))) }
        @if all.calls() > 0 {
            h3 { "The time of one wait, when it ended" }
            (durations::heat_map(&steps, view.window, &event.class))
            (words::notes(&beyond(view, &question, &steps)))
        } @else if line.calls.is_some() {
            p.note { "No such wait ended in this window, so there are no durations." }
        }
    };
    Ok(view.detail("one-event", &human::event(&event), &view.address.without(&[key]), body))
}

pub fn object(view: &View, all: &[Relation]) -> Markup {
    let Some(name) = &view.asked.object else { return html! {} };
    let body = html! { @match all.iter().find(|it| it.name() == *name) {
        None => p.note { "No wait for it is on record in this window." },
        Some(relation @ Relation { whole, parts, .. }) => {
            @let rows = html! { @for part in parts.iter().take(PARTS) { tr {
                @let link = part.queryid.map(|id| view.address.closed().with("query", id).link());
                (lists::name(link, &objects::who(part), true))
                td.words { (bars::event(&part.event)) }
                td.n { (human::count(part.calls)) }
                (lists::amount(bars::by_event(&[(&part.event, part.time)], parts[0].time), part.time, whole.time))
            } } };
            (words::notes(&relation.hottest_rows().map(Note::new)))
            (lists::table("Who waited", &["For", "#Waits"], rows))
            @if parts.len() > PARTS { p.more { (parts.len() - PARTS) " more are left out." } }
        }
    } };
    view.detail("one-object", name, &view.address.closed(), body)
}

pub fn incident(view: &View, entries: &[BlockerEntry]) -> Markup {
    if view.asked.incident.is_empty() {
        return html! {};
    }
    let trees = blocking::trees(entries);
    let body = html! { @match trees.iter().find(|tree| lists::incident_key(tree) == *view.asked.incident) {
        None => p.note { "It is not in this window, or does not pass the filters." },
        Some(tree) => {
            p { "The first line is the cause, with what its transaction had run. Under it are those who waited." }
            (words::tree(tree))
        }
    } };
    view.detail("one-incident", "Lock incident", &view.address.closed(), body)
}
