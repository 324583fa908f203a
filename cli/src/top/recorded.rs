//! What `top` shows from history: a part of the load, a slice of it, or a moment in the past.

use anyhow::Result;
use waitscope::history::{Dimension, Filter};
use waitscope::{Nanos, Timestamp};

use crate::answers::load::{self, Ranking};
use crate::answers::stack::Stack;
use crate::answers::{Inquiry, Note};
use crate::source::Source;
use crate::when::{Span, nearest_second, second_of};

/// In the order of the key that goes through them.
const SLICES: [Dimension; 7] = {
    use Dimension::*;
    [Type, Query, Application, User, Client, Database, BackendType]
};

pub struct Choice {
    pub filter: Filter,
    /// The filter, as it was typed.
    pub words: String,
    pub by: Dimension,
    /// Where the chart ends, unless that is now.
    pub until: Option<Timestamp>,
    /// A whole number of seconds.
    pub step: Nanos,
}

impl Choice {
    /// Whether the segment's own readings can show it. They have more, but only of everything and of now.
    pub fn is_plain(&self) -> bool {
        self.filter.is_empty() && self.by == Dimension::Type && self.until.is_none()
    }

    pub fn slice_by_next(&mut self) {
        self.by = SLICES[SLICES.iter().position(|&it| it == self.by).map_or(0, |at| (at + 1) % SLICES.len())];
    }

    /// Stepping past `now` returns to it.
    pub fn step_by(&mut self, steps: i64, now: Timestamp) {
        let now = second_of(now);
        let until =
            Timestamp(self.until.unwrap_or(now).0.saturating_add(steps.saturating_mul(self.step.0 as i64)));
        self.until = (until < now).then_some(until);
    }
}

#[derive(Default)]
pub struct Recorded {
    pub stack: Stack,
    /// Of the chart's last step. None if that was not watched.
    pub lists: Vec<(Dimension, Ranking)>,
    /// On that step, and the warnings on all of the chart. Those come first, since there is room for few.
    pub notes: Vec<Note>,
}

impl Recorded {
    pub fn read(source: &Source, choice: &Choice, columns: usize) -> Result<Self> {
        let info = source.info()?;
        let recorded = source.store()?.span()?.map_or(info.at, |span| span.end);
        let until = choice.until.unwrap_or(nearest_second(recorded));
        let ask = |length: Nanos| {
            let mut inquiry = Inquiry::new(
                source,
                info.clone(),
                Span { from: until - length, to: until },
                choice.filter.clone(),
            )?;
            inquiry.question.align = until;
            anyhow::Ok(inquiry)
        };
        let whole = ask(Nanos(choice.step.0.saturating_mul(columns as u64)))?;
        let ((stack, on_chart), last) = (Stack::of_cells(&whole, choice.by, choice.step)?, ask(choice.step)?);
        let mut dimensions = vec![Dimension::Event, Dimension::Query, Dimension::Session];
        dimensions
            .splice(..0, Some(choice.by).filter(|by| *by != Dimension::Type && !dimensions.contains(by)));
        let mut found = Self { stack, ..Self::default() };
        for by in dimensions {
            let answer = load::ranked(&last, &[by], None, usize::MAX)?;
            found.lists.extend(answer.rows.into_iter().map(|ranking| (by, ranking)));
            found.notes = answer.notes;
        }
        let more =
            Vec::from_iter(on_chart.into_iter().filter(|it| it.is_warning() && !found.notes.contains(it)));
        found.notes.extend(more);
        found.notes.sort_by_key(|note| !note.is_warning());
        Ok(found)
    }
}
