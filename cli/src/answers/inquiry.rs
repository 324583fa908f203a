//! A window and a filter, put to one source.

use anyhow::Result;
use waitscope::Nanos;
use waitscope::history::{Answer, Coverage, Filter, Period, Question, Store, Window};
use waitscope::model::Info;

use super::coverage;
use super::note::Note;
use crate::output::human;
use crate::source::Source;
use crate::when::{Span, second_of};

/// How far back a window reaches if nothing says so.
const DEFAULT_LENGTH: Nanos = Nanos::from_millis(3_600_000);

/// Rows, and what their reader should know: what they leave out, or why there are none.
pub struct Answered<T> {
    pub rows: Vec<T>,
    /// What they cover, if they were summed from history and it had any of the window.
    pub period: Option<Period>,
    pub notes: Vec<Note>,
}

#[derive(Clone)]
pub struct Inquiry<'a> {
    pub source: &'a Source,
    pub info: Info,
    pub store: Store,
    /// As it was asked for. Either end may be open.
    pub span: Span,
    /// Its window has both ends.
    pub question: Question,
    /// From the start of the source's history to its end.
    pub extent: Option<Window>,
}

impl<'a> Inquiry<'a> {
    /// A span with no end ends now. One with no start is the hour before its end, or all that was chosen for a
    /// saved file.
    pub fn new(source: &'a Source, info: Info, span: Span, filter: Filter) -> Result<Self> {
        let store = source.store()?;
        let extent = store.span()?.map(|span| Window { since: span.start, until: span.end });
        let span = match source.chosen_window() {
            Some(window) => Span {
                from: if span.from == Span::ALWAYS.from { window.since.min(span.to) } else { span.from },
                to: if span.to == Span::ALWAYS.to {
                    (window.until - Nanos(1)).max(span.from)
                } else {
                    span.to
                },
            },
            None => span,
        };
        // History lacks the second that is under way.
        let now = if info.running { second_of(info.at) } else { info.at };
        let until = if span.to == Span::ALWAYS.to { now.max(span.from) } else { span.to };
        let since = if span.from == Span::ALWAYS.from { until - DEFAULT_LENGTH } else { span.from };
        // A moment stands for its second.
        let mut question =
            Question::new(Window { since, until: until.max(since + Nanos(1)) }.in_whole_seconds());
        (question.filter, question.align) = (filter, human::midnight(until));
        Ok(Self { source, info, store, span, question, extent })
    }

    /// Whether a window or a filter narrows it, or the source has only history. If not, totals can answer.
    pub fn is_narrowed(&self) -> bool {
        self.span != Span::ALWAYS || !self.question.filter.is_empty() || !self.source.has_segment()
    }

    /// The part of the window that history reaches.
    pub fn reach(&self) -> Window {
        let (window, extent) = (self.question.window, self.extent.unwrap_or_default());
        Window { since: window.since.max(extent.since), until: window.until.min(extent.until) }
    }

    /// The span as it was asked for, with the window's start if it had none.
    pub fn bounds(&self) -> Span {
        let from =
            if self.span.from == Span::ALWAYS.from { self.question.window.since } else { self.span.from };
        Span { from, ..self.span }
    }

    pub fn read_all<R>(&self, answer: Answer<R>) -> Result<Answered<R>> {
        let (rows, coverage) = answer.read_all()?;
        Ok(Answered { rows, period: coverage.period, notes: self.notes(&coverage, None)? })
    }

    /// How an answer differs from what was asked for, with this step if any, and why it is empty if it is.
    pub fn notes(&self, coverage: &Coverage, step: Option<Nanos>) -> Result<Vec<Note>> {
        let mut notes = self.about_source(true);
        notes.extend(self.differences(coverage, step)?);
        if coverage.period.is_some() && coverage.total == Nanos(0) {
            notes.push(coverage::why_no_load(&self.question.filter));
        }
        Ok(notes)
    }

    pub(super) fn differences(&self, coverage: &Coverage, step: Option<Nanos>) -> Result<Vec<Note>> {
        let mut notes = match coverage.period {
            Some(found) => {
                let mut coverage = coverage.clone();
                if self.span.from == Span::ALWAYS.from {
                    // Nobody asked for the start.
                    coverage.asked.since = coverage.asked.since.max(found.window.since);
                }
                coverage::differences(&coverage, step, self.info.at)
            }
            None => vec![coverage::why_none(self.source, &self.info, coverage.asked, self.extent)?],
        };
        notes.extend(coverage::losses(coverage));
        Ok(notes)
    }

    pub fn why_none(&self) -> Result<Note> {
        coverage::why_none(self.source, &self.info, self.question.window, self.extent)
    }

    /// What "now" is for a source that is not live, with the window that came of it; and what a file lacks.
    pub fn about_source(&self, with_window: bool) -> Vec<Note> {
        let (info, mut notes) = (&self.info, Vec::new());
        let end = match (self.source.has_segment(), info.running, &info.data_directory) {
            _ if self.source.is_live(info) => return notes,
            (_, true, _) => "the file was saved",
            (true, false, _) => "the server is not running; its record ends",
            (false, false, Some(_)) => "the server is stopped or has not loaded waitscope; its history ends",
            (false, false, None) => "this history ends",
        };
        let window =
            with_window.then(|| format!(", and the window is {}", human::window(self.question.window)));
        notes.push(Note::new(format!("{end} at {}{}", human::moment(info.at), window.unwrap_or_default())));
        notes.extend(self.source.excerpt().into_iter().flat_map(coverage::what_it_lacks));
        notes
    }
}
