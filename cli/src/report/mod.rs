//! `waitscope report`: one page with no script, which forbids itself to fetch anything.

mod figures;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use waitscope::history::{Dimension, Window};
use waitscope::model::{BlockerEntry, Counter, HistoryPoint, Info, Topic, Warning};

use crate::analysis::executions::Explained;
use crate::analysis::queries::{self, Texts};
use crate::analysis::{blocking, events, history};
use crate::answers::stack::Stack;
use crate::answers::{Inquiry, Note, timeline};
use crate::args::Report;
use crate::output::console::note;
use crate::output::{file, human, text};
use crate::page::durations::LatencyAxis;
use crate::page::words::{self, statement};
use crate::page::{self, bars};
use crate::source::warnings::{bears_on, since_reset, tell};
use crate::source::{self, Source};
use figures::{Figures, ROWS};

/// The most trees of blockers.
const TREES: usize = 20;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

const SECTIONS: [(&str, &str); 6] = [
    ("load", "Load"),
    ("events", "Top events"),
    ("queries", "Top queries"),
    ("slowest", "Slowest executions"),
    ("blockers", "Blockers"),
    ("lost", "Warnings"),
];

pub fn run(source: &Source, options: &Report) -> Result<()> {
    let snapshot = source.snapshot()?;
    let (info, span) = (&snapshot.info, options.window.span(source.now(&snapshot.info))?);
    let inquiry = Inquiry::new(source, info.clone(), span, options.filters.filter()?)?;
    let figures = Figures::new(&inquiry, &snapshot)?;
    let mut warnings = source.warnings()?;
    let of_totals = if inquiry.is_narrowed() { inquiry.bounds() } else { since_reset(info) };
    warnings.retain(|warning| {
        bears_on(warning, info, &[Topic::History, Topic::Blockers, Topic::Traces], inquiry.span)
            || bears_on(warning, info, &[Topic::Waits, Topic::Queries], of_totals)
    });
    tell(&warnings);
    figures.notes.iter().for_each(note);
    let mut remarks = Vec::from_iter(source::why_empty(&snapshot).filter(|_| source.has_segment()));
    remarks.extend(
        options.filters.is_given().then(|| format!("this has only {}", options.filters.typed().join(" "))),
    );
    let sections = [
        load(&figures.points),
        top_events(&figures),
        top_queries(&figures),
        slowest_executions(info, &figures.slowest, &Texts::of(source)?),
        blocker_trees(&figures.blockers),
        lost(info, &warnings, &figures.notes),
    ];
    let all_warnings = warnings.len() + figures.notes.iter().filter(|note| note.is_warning()).count();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "waitscope report, " (human::moment(info.at)) }
                style { (PreEscaped(page::STYLE)) }
            }
            body {
                (header(info, &figures.points, &remarks, all_warnings))
                @for ((id, title), body) in SECTIONS.iter().zip(sections) {
                    section id=(id) { h2 { (title) } (body) }
                }
            }
        }
    };
    file::write(&options.output, file::PRIVATE, |out| Ok(writeln!(out, "{}", page.0)?))
}

fn header(info: &Info, points: &[HistoryPoint], remarks: &[String], warnings: usize) -> Markup {
    let whole = history::sum(points);
    let mean = history::active_sessions(&whole);
    let peak = points.iter().map(history::active_sessions).fold(0.0, f64::max);
    html! { header {
        h1 { "waitscope report" }
        p {
            (words::server(info))
            " · " (human::local(info.at, "%F %T %Z"))
            @if !info.running { " · " span.warn { "the server was not running" } }
        }
        @for remark in remarks { p.warn { "Note: " (text::line(remark)) } }
        @if warnings > 0 {
            p.warn { "These figures are incomplete: see " a href="#lost" { (human::counted(warnings as u64, "warning")) } "." }
        }
        nav { @for (id, title) in SECTIONS { a href={ "#" (id) } { (title) } " " } }
        @if let Some(busiest) = history::busiest(&whole).first() {
            dl.figures {
                div { dt { "Period" } dd { (human::duration(whole.interval)) } }
                div { dt { "Mean active sessions" } dd { (format!("{mean:.2}")) } }
                div { dt { "Peak active sessions" } dd { (format!("{peak:.2}")) } }
                div {
                    dt { (human::share(busiest.time, history::active_time(&whole))) " of active time" }
                    dd { (text::line(&human::event(&busiest.event))) }
                }
            }
        }
    } }
}

fn load(points: &[HistoryPoint]) -> Markup {
    let Some((first, last)) = points.first().zip(points.last()) else {
        return html! { p { "There is no history for this period." } };
    };
    let window = Window { since: first.at - first.interval, until: last.at };
    let step = timeline::round_step(window.length(), page::load::COLUMNS);
    let columns = if points.len() as u64 > page::load::COLUMNS {
        history::stepped(points, step)
    } else {
        points.into()
    };
    html! {
        p {
            "Active sessions from " (human::moment(window.since)) " to " (human::moment(window.until))
            ". CPU* is all time that is not a reported wait. Idle time is left out."
        }
        (page::load::chart(&Stack::of_points(&columns, Dimension::Event), window, |_| None))
    }
}

fn top_events(figures: &Figures) -> Markup {
    let (top, whole) =
        (&figures.events[..figures.events.len().min(ROWS)], figures.events.iter().map(|it| it.time).sum());
    if top.is_empty() {
        return html! { p { "There was no load." } };
    }
    let occupied = top.iter().filter_map(|it| it.durations.as_ref()).map(events::occupied);
    let axis = occupied.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).map(LatencyAxis);
    html! {
        p {
            "Active time " (figures.period) ": " (top.len()) " of " (figures.events.len()) " events."
            @if let Some(window) = figures.period_of_durations {
                " Durations are of the waits that finished from " (human::window(window)) "."
            }
        }
        table {
            tr {
                th { "Event" }
                @for name in ["Total", "Share", "Calls"] { th.n { (name) } }
                @if let Some(axis) = &axis {
                    @for name in ["p50", "p99", "Max"] { th.n { (name) } }
                    th { (axis.labels()) }
                }
            }
            @for one in top { tr {
                td { (bars::event(&one.event)) }
                td.n { (human::duration(one.time)) }
                td.n { (human::share(one.time, whole)) }
                td.n { (one.calls.map(human::count).unwrap_or_default()) }
                @if let Some((stats, axis)) = one.durations.as_ref().zip(axis.as_ref()) {
                    @for share in [0.5, 0.99] {
                        td.n { (stats.quantile(share).map(human::duration).unwrap_or_default()) }
                    }
                    td.n { (human::duration(stats.max)) }
                    td { (axis.histogram(&one.event, stats)) }
                } @else if axis.is_some() {
                    td colspan="4" {}
                }
            } }
        }
    }
}

fn top_queries(figures: &Figures) -> Markup {
    let top = &figures.queries[..figures.queries.len().min(ROWS)];
    if top.is_empty() {
        return html! { p { "No query is on record " (figures.period) "." } };
    }
    html! {
        p { "By their time " (figures.period) ": " (top.len()) " of " (figures.queries.len()) " queries." }
        table {
            tr {
                th { "Query" } th { "Who" }
                @for name in ["Total", "Waited", "Executions", "Mean"] { th.n { (name) } }
                th { "Where the time went" }
            }
            @for totals in top { tr {
                @let query = &totals.query;
                @let id = query.queryid.map(|id| format!("queryid {id}"));
                td.text { code title=[id] { (statement(&queries::label(query))) } }
                td { (text::fit(&text::line(&queries::who(totals).unwrap_or_default()), 32)) }
                td.n { (human::duration(query.elapsed())) }
                td.n { (human::duration(query.elapsed() - query.cpu)) }
                td.n { (human::count(query.executions)) }
                td.n { (human::mean(query.elapsed(), query.executions)) }
                @let parts = queries::parts(query);
                td.parts { (bars::split(parts.iter().map(|part| (&part.event, part.total)))) }
            } }
        }
    }
}

fn slowest_executions(info: &Info, slowest: &[Explained], texts: &Texts) -> Markup {
    if slowest.is_empty() {
        return html! {
            p { "None is on record. History keeps those that reach waitscope.keep_slow." }
        };
    }
    html! {
        p {
            "Of those that history has kept, and those that the rings still hold."
            @if info.counter(Counter::RingWraps) > 0 { " Raise waitscope.ring_size to see further back." }
        }
        table {
            tr {
                th { "Query" } th { "Started" } th { "Session" } th.n { "Elapsed" } th { "Outcome" }
                th { "Where the time went" }
            }
            @for one in slowest { tr {
                @let Explained { session, execution, parts, .. } = one;
                td.text { code { (statement(&one.title(texts))) } }
                td title=(human::moment(execution.started_at)) { (human::local(execution.started_at, "%T")) }
                td title={ "waitscope explain --session " (session.id) " --execution " (execution.id) } {
                    (session.pid) " " (text::fit(&text::line(&human::who(session)), 32))
                }
                td.n { (human::duration(execution.elapsed)) }
                td { (execution.outcome.name()) }
                td.parts { (bars::split(parts.iter().map(|part| (&part.event, part.total)))) }
            } }
        }
    }
}

fn blocker_trees(entries: &[BlockerEntry]) -> Markup {
    let mut trees = blocking::heaviest_trees(entries);
    let all = trees.len();
    trees.truncate(TREES);
    html! {
        @if trees.is_empty() {
            p { "In this period, " (blocking::NONE_ON_RECORD) "." }
        } @else {
            p { "Who blocked whom, the most waiting first: " (trees.len()) " of " (all) " incidents." }
        }
        @for tree in &trees { (words::tree(tree)) }
    }
}

fn lost(info: &Info, warnings: &[Warning], notes: &[Note]) -> Markup {
    html! {
        @if info.crash_restarts > 0 {
            p.warn { "The server has had " (human::counted(info.crash_restarts, "crash restart")) "." }
        }
        (words::notes(notes))
        @if !warnings.is_empty() {
            (words::warnings(warnings))
        } @else if !notes.iter().any(Note::is_warning) {
            p { "No warning bears on these figures." }
        }
    }
}
