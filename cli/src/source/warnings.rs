//! Which of a source's warnings bear on what a command shows, and how they are told.

use anyhow::Result;
use waitscope::Nanos;
use waitscope::model::{Info, Topic, Warning};

use super::Source;
use crate::output::console::note;
use crate::output::human;
use crate::when::Span;

/// The period that totals cover.
pub fn since_reset(info: &Info) -> Span {
    Span { from: info.reset_at.unwrap_or(info.created_at), ..Span::ALWAYS }
}

/// Whether a warning bears on these figures for a period.
pub fn bears_on(warning: &Warning, info: &Info, topics: &[Topic], span: Span) -> bool {
    let is_kept = info.at.since(span.from) <= Nanos::from_millis(info.history_seconds.saturating_mul(1000));
    topics.iter().any(|&topic| warning.bears_on(topic, &(span.from..=span.to)))
        && !(is_kept && &*warning.kind == "history_shortened")
}

/// How often and when, in a few words.
pub fn occurrence(warning: &Warning) -> String {
    let times = human::counted(warning.count, "time");
    match (warning.ongoing, warning.first_at, warning.last_at) {
        (true, Some(first), _) if warning.count == 1 => format!("since {}", human::moment(first)),
        (true, ..) => format!("{times}, and ongoing"),
        (false, _, Some(last)) => format!("{times}, last at {}", human::moment(last)),
        (false, _, None) => times,
    }
}

pub fn tell<'a>(warnings: impl IntoIterator<Item = &'a Warning>) {
    for warning in warnings {
        note(format_args!("warning: {} ({}): {}", warning.kind, occurrence(warning), warning.message));
    }
}

/// Tells the user of the warnings that bear on these figures for a period.
pub fn warn(source: &Source, info: &Info, topics: &[Topic], span: Span) -> Result<()> {
    tell(source.warnings()?.iter().filter(|warning| bears_on(warning, info, topics, span)));
    Ok(())
}
