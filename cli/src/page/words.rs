//! Statements, trees of blockers, notes and warnings, as text on a page.

use maud::{Markup, html};
use waitscope::model::{Info, Text, Warning};

use crate::analysis::blocking::Tree;
use crate::answers::Note;
use crate::output::{human, text};
use crate::source::warnings::occurrence;

/// The most waits of one tree.
const BRANCHES: usize = 40;

/// A statement, cut to a few lines.
pub fn statement(words: &str) -> String {
    text::fit(&text::line(words), 240).into()
}

/// Which server, or which file.
pub fn server(info: &Info) -> Markup {
    html! {
        @if let Some(version) = &info.server_version { "PostgreSQL " (text::line(version)) " · " }
        (text::line(info.data_directory.as_ref().unwrap_or(&info.segment)))
    }
}

pub fn tree(tree: &Tree) -> Markup {
    let query = |indent: &str, queries: &[Text]| {
        html! {
            @for query in queries.iter().filter(|query| !query.is_empty()) {
                "\n" (indent) span.statement { (statement(query)) }
            }
        }
    };
    html! { div.tree {
        (human::moment(tree.started_at)) "  " b { (text::line(&tree.heading())) }
        (query("│  ", tree.statements()))
        @for branch in tree.branches.iter().take(BRANCHES) {
            "\n" (branch.lead) (text::line(&branch.heading()))
            @if branch.closes_cycle { "  " span.warn { "deadlock" } }
            (query(&branch.indent, branch.entry.edge.query.as_slice()))
        }
        @if tree.branches.len() > BRANCHES {
            "\n… and " (tree.branches.len() - BRANCHES) " more; `waitscope blockers` draws them all"
        }
    } }
}

/// Each as a sentence.
pub fn notes<'a>(notes: impl IntoIterator<Item = &'a Note>) -> Markup {
    html! { @for note in notes {
        @let words = text::line(&note.to_string()).into_owned();
        @let (first, rest) = words.split_at(words.ceil_char_boundary(1));
        p.note.warn[note.is_warning()] { (first.to_uppercase()) (rest.trim_end_matches('.')) "." }
    } }
}

pub fn warnings(warnings: &[Warning]) -> Markup {
    html! { table.warnings { @for warning in warnings {
        tr {
            td { code.warn { (text::line(&warning.kind)) } }
            td { (occurrence(warning)) }
            td.text { (text::line(&warning.message)) }
        }
    } } }
}
