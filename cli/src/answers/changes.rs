//! How the load of a window differs from that of an earlier one, query by query.

use std::collections::BTreeMap;

use anyhow::Result;
use waitscope::Nanos;
use waitscope::history::{Comparison, Group, LoadChange};

use super::coverage;
use super::inquiry::Inquiry;
use super::note::Note;
use crate::output::human;

/// A load before and after, and the parts of its change: more executions, more waits and longer waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub load: [f64; 2],
    pub parts: [f64; 3],
}

impl Figures {
    pub fn of<'a>(changes: impl IntoIterator<Item = &'a LoadChange>) -> Self {
        changes.into_iter().fold(Self::default(), |Self { load, parts }, it| Self {
            load: [load[0] + it.active_sessions[0], load[1] + it.active_sessions[1]],
            parts: [parts[0] + it.more_executions, parts[1] + it.more_waits, parts[2] + it.longer_waits],
        })
    }

    pub fn change(self) -> f64 {
        self.load[1] - self.load[0]
    }

    /// The greater of its loads.
    pub fn scale(self) -> f64 {
        self.load[0].max(self.load[1])
    }

    /// Whether one change is large enough to be seen beside this whole.
    pub fn shows(self, change: &LoadChange) -> bool {
        Self::of([change]).parts.iter().any(|part| part.abs() >= self.scale() / 200.0)
    }
}

/// The comparison with the window that is `earlier` before, by default the one just before; and its notes.
pub fn compare(inquiry: &Inquiry, earlier: Option<Nanos>) -> Result<(Comparison, Vec<Note>)> {
    let window = inquiry.question.window;
    let earlier = earlier.unwrap_or(window.length());
    let comparison = inquiry.question.compare(&inquiry.store, window.earlier_by(earlier))?;
    let mut notes = inquiry.about_source(true);
    for (side, coverage) in [("before", &comparison.before), ("after", &comparison.after)] {
        notes.extend(inquiry.differences(coverage, None)?.into_iter().map(|note| note.about(side)));
    }
    match comparison.before.period.zip(comparison.after.period) {
        None => notes.push(Note::new("there is nothing to compare")),
        Some(_) if comparison.changes.is_empty() => {
            notes.push(coverage::why_no_load(&inquiry.question.filter))
        }
        Some((before, after))
            if before.window.until.since(after.window.since) >= Nanos::from_millis(1000) =>
        {
            notes.push(Note::new("the two periods overlap, which makes the change seem smaller"));
        }
        Some(_) => {}
    }
    Ok((comparison, notes))
}

/// The changes of each query together.
pub type ByQuery<'a> = Vec<Vec<&'a LoadChange>>;

/// Up to `limit` queries whose events changed most, and the rest.
pub fn largest(changes: &[LoadChange], limit: usize) -> (ByQuery<'_>, ByQuery<'_>) {
    let mut queries = BTreeMap::<Group, Vec<_>>::new();
    for change in changes {
        let mut query = change.group.clone();
        (query.wait_event_type, query.wait_event) = (None, None);
        queries.entry(query).or_default().push(change);
    }
    let weight = |changes: &[&LoadChange]| changes.iter().map(|it| it.change().abs()).sum::<f64>();
    let mut queries = Vec::from_iter(queries.into_values());
    queries.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    let whole = Figures::of(changes);
    let is_visible = |query: &Vec<&LoadChange>| query.iter().any(|it| whole.shows(it));
    queries.sort_by_key(|query| !is_visible(query));
    let shown = queries.iter().take_while(|it| is_visible(it)).count().max(1).min(limit);
    let rest = queries.split_off(shown.min(queries.len()));
    (queries, rest)
}

/// The figures behind the greatest part of a change, unless that is the runs, which the query's line has.
pub fn cause(change: &LoadChange) -> Option<String> {
    let [runs, waits, longer] = Figures::of([change]).parts.map(f64::abs);
    if longer >= waits.max(runs) {
        let [before, after] = change.wait_ms().map(|millis| millis.map(human::millis));
        let each = if change.group.wait_event_type.as_deref() == Some("CPU*") { "run" } else { "wait" };
        Some(format!("{} → {} a {each}", before?, after?))
    } else if waits >= runs {
        let (rates, each) = match change.waits_each() {
            [Some(before), Some(after)] => ([before, after], "run"),
            _ => (change.wait_rate, "second"),
        };
        Some(format!("{} → {} waits a {each}", human::rate(rates[0]), human::rate(rates[1])))
    } else {
        None
    }
}
