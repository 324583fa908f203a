//! What `top` knows, and what a refresh or a key does to that.

use std::time::Duration;

use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use waitscope::history::Dimension;
use waitscope::load::{Change, Reading, Work};
use waitscope::model::{HistoryPoint, Info, Topic, Warning};
use waitscope::{Nanos, SessionId};

use super::kernel;
use super::locks::Locks;
use super::recorded::{Choice, Recorded};
use super::view::{Sort, View};
use crate::analysis::history;
use crate::analysis::queries::Texts;
use crate::answers::Note;
use crate::answers::stack::Stack;
use crate::args::{Top, WrongUsage};
use crate::source::warnings::bears_on;
use crate::source::{Source, Watcher};
use crate::when::{Clock, Span, second_of};

/// More points than any terminal has columns.
const POINTS_KEPT: usize = 1000;

/// A warning is shown for so long after it last happened: about what the chart reaches back.
const RECENT: Nanos = Nanos::from_millis(120_000);

fn recent_warnings(source: &Source, info: &Info) -> Result<Vec<Warning>> {
    let mut warnings = source.warnings()?;
    warnings.retain(|warning| {
        bears_on(warning, info, Topic::ALL, Span { from: info.at - RECENT, ..Span::ALWAYS })
    });
    Ok(warnings)
}

pub struct App {
    watcher: Watcher,
    /// The reading before the latest, if the interval between them has figures.
    earlier: Option<Reading>,
    pub latest: Reading,
    pub texts: Texts,
    pub locks: Locks,
    pub warnings: Vec<Warning>,
    /// The scheduler's figures and the cores, in words.
    pub kernel: Option<String>,
    /// Whether the latest reading can change: it is neither of a saved file nor of a dead server.
    pub is_live: bool,
    points: Vec<HistoryPoint>,
    /// How many of those the chart has room for.
    columns: usize,
    pub choice: Choice,
    /// What is shown in place of the readings, unless the choice is plain.
    pub recorded: Option<Recorded>,
    /// Why the last refresh failed.
    pub trouble: Option<String>,
    pub view: View,
    pub sort: Sort,
    pub shows_idle: bool,
    pub is_paused: bool,
    pub selected: Option<SessionId>,
    /// Whether the selected session fills the screen.
    pub is_drilled: bool,
}

impl App {
    pub fn new(mut watcher: Watcher, options: &Top) -> Result<Self> {
        let (overview, source) = watcher.read()?;
        let (is_live, latest) = (source.is_live(&overview.snapshot.info), source.reading(overview)?);
        let (locks, mut points) = (Locks::read(source)?, source.history()?);
        if options.interval > Duration::from_secs(1) {
            points = history::stepped(&points, Nanos::from_millis(options.interval.as_millis() as u64));
        }
        let warnings = recent_warnings(source, &latest.overview.snapshot.info)?;
        let at = options.at.as_ref().map(|at| Clock::local(latest.overview.snapshot.info.at).moment(at));
        let step = Nanos::from_millis(1000 * options.interval.as_secs_f64().round().max(1.0) as u64);
        let choice = Choice {
            filter: options.filters.filter()?,
            words: options.filters.typed().join(" "),
            by: options.by.filter(|&by| by != Dimension::Event).unwrap_or(Dimension::Type),
            until: at.transpose().map_err(WrongUsage)?.map(|at| second_of(at) + step),
            step,
        };
        let mut app = Self {
            choice,
            recorded: None,
            columns: 0,
            kernel: kernel::read(source)?,
            watcher,
            warnings,
            earlier: None,
            texts: Texts::new(&latest.queries, &locks.queued),
            locks,
            latest,
            is_live,
            points,
            trouble: None,
            view: View::default(),
            sort: Sort::Time,
            shows_idle: options.idle,
            is_paused: false,
            selected: None,
            is_drilled: false,
        };
        app.rebuild();
        Ok(app)
    }

    pub fn refresh(&mut self) {
        let read = self.watcher.read().and_then(|(overview, source)| {
            self.warnings = recent_warnings(source, &overview.snapshot.info)?;
            let read =
                (source.is_live(&overview.snapshot.info), source.reading(overview)?, Locks::read(source)?);
            self.kernel = kernel::read(source)?;
            Ok(read)
        });
        let (is_live, reading, locks) = match read {
            Ok(read) => read,
            Err(error) => {
                self.warnings.clear();
                self.trouble = Some(format!("{error:#}"));
                return self.rebuild();
            }
        };
        if reading.overview.snapshot.info.segment_id != self.latest.overview.snapshot.info.segment_id {
            (self.selected, self.is_drilled) = (None, false);
        }
        self.texts = Texts::new(&reading.queries, &locks.queued);
        (self.is_live, self.locks, self.trouble) = (is_live, locks, None);
        self.earlier = Some(std::mem::replace(&mut self.latest, reading)).filter(|_| is_live);
        let work = self.change().and_then(|change| change.work());
        self.earlier.take_if(|_| work.is_none());
        self.points.extend(work.as_ref().and_then(|work| work.load.clone()));
        self.points.drain(..self.points.len().saturating_sub(POINTS_KEPT));
        self.show(work);
        if self.choice.until.is_none() {
            self.read_history();
        }
    }

    fn read_history(&mut self) {
        self.recorded = (!self.choice.is_plain()).then(|| {
            let read =
                self.watcher.history().and_then(|source| Recorded::read(source, &self.choice, self.columns));
            read.unwrap_or_else(|error| Recorded {
                notes: vec![Note::new(format!("{error:#}"))],
                ..Recorded::default()
            })
        });
    }

    pub fn resize(&mut self, columns: usize) {
        if std::mem::replace(&mut self.columns, columns) != columns {
            self.read_history();
        }
    }

    /// The load by class, as the readings have it.
    pub fn stack(&self) -> Stack {
        Stack::of_points(&self.points[self.points.len().saturating_sub(self.columns)..], Dimension::Type)
    }

    fn choose(&mut self, change: impl FnOnce(&mut Choice)) {
        change(&mut self.choice);
        self.is_drilled = false;
        self.read_history();
    }

    /// The last interval, if queries and sessions have figures for it.
    pub fn change(&self) -> Option<Change<'_>> {
        self.latest.since(self.earlier.as_ref()?).ok()
    }

    fn rebuild(&mut self) {
        match self.trouble {
            Some(_) => self.view = View::default(),
            None => self.show(self.change().and_then(|change| change.work())),
        }
    }

    fn show(&mut self, work: Option<Work>) {
        // A record that cannot change has only events, from the last point of its history.
        let recorded = self.points.last().filter(|_| !self.is_live).cloned();
        let work = work.unwrap_or_else(|| Work::in_progress(&self.latest, recorded));
        let label = |key| self.texts.label(key, &self.latest.overview.snapshot.sessions);
        self.view = View::new(work, label, &self.locks, self.sort, self.shows_idle);
    }

    /// The selected session's place in the list. With none, or one that has gone, it is the first.
    pub fn selected_row(&self) -> usize {
        self.view.sessions.iter().position(|row| Some(row.id) == self.selected).unwrap_or(0)
    }

    fn move_selection(&mut self, by: isize) {
        let row =
            self.selected_row().saturating_add_signed(by).min(self.view.sessions.len().saturating_sub(1));
        self.selected = self.view.sessions.get(row).map(|row| row.id);
    }

    /// Returns false to quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        let now = self.latest.overview.snapshot.info.at;
        match key.code {
            KeyCode::Char('q') => return false,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('b') => self.choose(Choice::slice_by_next),
            KeyCode::Char('[') => self.choose(|choice| choice.step_by(-1, now)),
            KeyCode::Char(']') => self.choose(|choice| choice.step_by(1, now)),
            KeyCode::Char('{') => self.choose(|choice| choice.step_by(-60, now)),
            KeyCode::Char('}') => self.choose(|choice| choice.step_by(60, now)),
            KeyCode::Char('n') => self.choose(|choice| choice.until = None),
            _ if self.recorded.is_some() => {}
            KeyCode::Char('s') => self.sort = self.sort.next(),
            KeyCode::Char('i') => self.shows_idle = !self.shows_idle,
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.is_drilled = false,
            _ if self.is_drilled => {}
            KeyCode::Down | KeyCode::Char('j') => self.move_selection(1),
            KeyCode::Up | KeyCode::Char('k') => self.move_selection(-1),
            KeyCode::PageDown => self.move_selection(10),
            KeyCode::PageUp => self.move_selection(-10),
            KeyCode::Enter | KeyCode::Right => {
                self.move_selection(0);
                self.is_drilled = self.selected.is_some();
            }
            _ => {}
        }
        self.rebuild();
        true
    }
}
