//! Says in words what an answer covers, and what it lacks.

use anyhow::Result;
use waitscope::history::{Coverage, Filter, Window};
use waitscope::model::{Info, Warning};
use waitscope::{Nanos, Timestamp};

use super::note::Note;
use crate::output::human;
use crate::saved::Excerpt;
use crate::source::Source;

/// An edge that is off by less is no news: the newest second is still being counted.
const SLACK: Nanos = Nanos::from_millis(2500);
const GAPS_NAMED: usize = 3;

/// How the period, the step and the gaps of an answer differ from what was asked for.
pub fn differences(coverage: &Coverage, step: Option<Nanos>, now: Timestamp) -> Vec<Note> {
    let (asked, Some(found)) = (coverage.asked, coverage.period.map(|period| period.window)) else {
        return vec![];
    };
    let mut notes = Vec::new();
    let is_narrowed = found.since.since(asked.since).max(asked.until.min(now).since(found.until)) > SLACK;
    let why = match (coverage.is_widened(), is_narrowed) {
        (true, false) => Some("these figures are kept no finer there"),
        (true, true) => Some("these figures are kept no finer there, and not for all of the window"),
        (false, true) => Some("the rest of the window has no history"),
        (false, false) => None,
    };
    notes.extend(why.map(|why| Note::new(format!("this covers {}; {why}", human::window(found)))));
    if let Some((asked, taken)) = step.zip(coverage.step).filter(|(asked, taken)| asked != taken) {
        let (asked, taken) = (human::length(asked), human::length(taken));
        notes.push(Note::new(format!("the step is {taken}, not {asked}; history is kept no finer there")));
    }
    notes.extend(gaps(&coverage.gaps));
    notes
}

pub fn gaps(gaps: &[Window]) -> Option<Note> {
    let named = Vec::from_iter(gaps.iter().take(GAPS_NAMED).map(|&gap| human::window(gap)));
    let more = if gaps.len() > GAPS_NAMED { ", and more" } else { "" };
    let length = human::duration(gaps.iter().map(|gap| gap.length()).sum());
    let count = human::counted(gaps.len() as u64, "gap");
    (!gaps.is_empty())
        .then(|| Note::new(format!("nothing was watched in {count} of {length}: {}{more}", named.join(", "))))
}

/// What could not be read, and what a filter could not see into.
pub fn losses(coverage: &Coverage) -> Vec<Note> {
    let mut notes = Vec::new();
    if coverage.damaged_blocks > 0 {
        let blocks = human::counted(coverage.damaged_blocks, "damaged block");
        notes.push(Note::warning(format!(
            "{blocks} of history could not be read, and the time in there is missing"
        )));
    }
    if let Some(why) = &coverage.unreadable {
        notes.push(Note::warning(format!("the history on disk is left out: {why}")));
    }
    notes.extend(unseen(coverage.unseen, coverage.total));
    notes
}

/// The time in `<other>` that a filter could not judge, beside the time that it found.
pub fn unseen(unseen: Nanos, found: Nanos) -> Option<Note> {
    (unseen > Nanos(0)).then(|| {
        let (unseen, found) = (human::duration(unseen), human::duration(found));
        Note::new(format!(
            "the filter found {found}. Another {unseen} is in <other>, which it cannot see into and may match"
        ))
    })
}

/// What was left out of a saved file's window.
pub fn what_it_lacks(Excerpt { filters, damaged_blocks, unseen, .. }: &Excerpt) -> Vec<Note> {
    let (blocks, time) = (human::counted(*damaged_blocks, "damaged block"), human::duration(*unseen));
    let notes = [
        (!filters.is_empty()).then(|| Note::new(format!("the file has only {}", filters.join(" ")))),
        (unseen.0 > 0)
            .then(|| Note::new(format!("it lacks {time} in <other>, which that filter could not see into"))),
        (*damaged_blocks > 0)
            .then(|| Note::warning(format!("the file was saved without {blocks} of history"))),
    ];
    notes.into_iter().flatten().collect()
}

pub fn why_no_load(filter: &Filter) -> Note {
    Note::new(match Vec::from_iter(filter.dimensions().map(|dimension| dimension.name())).join(",") {
        names if names.is_empty() => "there is no load on record for that time".into(),
        names => format!(
            "nothing in that time passes the filter; `waitscope load --by {names}` shows what there is"
        ),
    })
}

/// Why a source, whose history has this extent, has none for a window.
pub fn why_none(source: &Source, info: &Info, asked: Window, extent: Option<Window>) -> Result<Note> {
    let lacks_worker =
        |warning: &Warning| matches!(&*warning.kind, "no_worker" | "worker_stopped" | "not_collecting");
    Ok(Note::new(match extent {
        Some(extent) if extent.since < asked.since && asked.until < extent.until => {
            format!("the history has nothing for {}, which lies in a gap", human::window(asked))
        }
        Some(extent) => {
            format!(
                "the history has nothing for {}; it runs from {}",
                human::window(asked),
                human::window(extent)
            )
        }
        None if info.format_version == 1 => {
            "this was written by waitscope 1.0, whose only history is by event; `waitscope history` shows it"
                .into()
        }
        None if info.history_seconds == 0 && source.has_segment() => {
            "no history is kept. Set waitscope.history, and restart".into()
        }
        None if source.warnings()?.iter().any(lacks_worker) => {
            "there is no history, since the worker is not running".into()
        }
        None if source.is_live(info) => "there is no history yet; a point is added each second".into(),
        None => "there is no history".into(),
    }))
}
