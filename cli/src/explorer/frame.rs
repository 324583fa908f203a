//! What is around the figures: the document, the controls of the window, and the filters.

use maud::{DOCTYPE, Markup, html};
use waitscope::history::{Dimension, Window};
use waitscope::{Nanos, Timestamp};

use super::address::{Address, WINDOW};
use super::view::View;
use crate::output::{human, text};
use crate::page::words;
use crate::when::second_of;

const PRESETS: [&str; 7] = ["5m", "15m", "1h", "6h", "1d", "7d", "30d"];

/// What the page calls a dimension: one of its values, and a list of them.
pub fn names(dimension: Dimension) -> [&'static str; 2] {
    match dimension {
        Dimension::Type => ["class", "Classes"],
        Dimension::Event => ["event", "Events"],
        Dimension::Query => ["query", "Queries"],
        Dimension::Database => ["database", "Databases"],
        Dimension::User => ["role", "Roles"],
        Dimension::Application => ["application", "Applications"],
        Dimension::Client => ["host", "Hosts"],
        Dimension::BackendType => ["process", "Processes"],
        _ => ["session", "Sessions"],
    }
}

/// The script replaces the body while it `is_live`.
pub fn document(title: &str, is_live: bool, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                link rel="stylesheet" href="style.css";
                script type="module" src="script.js" {}
                title { "waitscope: " (title) }
            }
            body data-live[is_live] { (body) }
        }
    };
    page.0
}

/// With no view, as after a mistake in the address, it has what was typed.
pub fn header(address: &Address, view: Option<&View>) -> Markup {
    let (elsewhen, looking) = (address.without(&WINDOW).closed(), view.map(|view| view.window));
    let typed =
        |key, at: Option<_>| at.map(human::moment).or(address.get(key).map(|it| text::line(it).into()));
    html! { header {
        div.title {
            h1 { a href="?" { "waitscope" } }
            @if let Some(view) = view { p { (words::server(&view.inquiry.info)) } (state(view)) }
            span.warn #lost role="alert" hidden { "waitscope ui does not answer, so this is no longer live" }
        }
        div.controls {
            nav.choices aria-label="The last" { @for length in PRESETS {
                @let is_chosen = address.get("last") == Some(length) && address.get("until").is_none();
                a href=(elsewhen.with("last", length).link()) aria-current=[is_chosen.then_some("true")] { (length) }
            } }
            form {
                @for (key, value) in elsewhen.pairs() { input type="hidden" name=(key) value=(value); }
                input name="since" aria-label="From" placeholder="yesterday 03:10" value=[typed("since", looking.map(|it| it.since))];
                "to"
                input name="until" aria-label="To" placeholder="now" value=[typed("until", looking.map(|it| it.until))];
                @if let Some(window) = looking { span #zone { (human::local(window.until, "%Z")) } }
                button { "Show" }
            }
            @if let Some(view) = view { (moves(view)) }
        }
    } }
}

fn state(View { address, inquiry, window, is_live, .. }: &View) -> Markup {
    html! {
        @if *is_live {
            a.state.live href=(address.in_window(*window).link()) title="Pause" { "Live" }
        } @else if inquiry.source.is_live(&inquiry.info) {
            @let length = window.length().max(Nanos::from_millis(300_000));
            a.state href=(address.without(&WINDOW).closed().with("last", human::length(length)).link()) { "Go live" }
        } @else {
            span.state { @if inquiry.info.running { "Saved file" } @else { "Not running" } }
        }
    }
}

fn moves(View { address, inquiry, window, .. }: &View) -> Markup {
    let (length, now) = (window.length(), inquiry.source.now(&inquiry.info).max(window.until));
    let ending = |until: Timestamp, length: Nanos| {
        let until = second_of(until.min(now));
        address.closed().in_window(Window { since: until - length, until }).link()
    };
    html! { nav.choices aria-label="Move" {
        a href=(ending(window.since, length)) { "← Earlier" }
        a href=(ending(window.until + length, length + length + length)) { "Zoom out" }
        a href=(ending(window.until + length, length)) { "Later →" }
        a href=(address.closed().with("against", human::length(length)).link()) { "Compare" }
    } }
}

/// `query` gives the text of a query id.
pub fn chips(address: &Address, query: impl Fn(&str) -> Option<String>) -> Markup {
    html! { @if address.filters().next().is_some() { nav.chips aria-label="Filters" {
        @for (key, value) in address.filters() {
            @let dimension = key.parse().ok().filter(|_| key != "pid");
            @let shown = (dimension == Some(Dimension::Query)).then(|| query(value)).flatten();
            @let shown = shown.unwrap_or(if value.is_empty() { "<none>" } else { value }.into());
            a href=(address.without_pair(key, value).link()) title="Remove this filter" {
                (text::line(dimension.map_or(key, |it| names(it)[0]))) " " b { (text::fit(&text::line(&shown), 60)) } " ×"
            }
        }
    } } }
}
