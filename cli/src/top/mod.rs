//! `waitscope top`: the terminal, the keys and the refreshes. `view` has the figures and `draw` the screen.

mod chart;
mod draw;
mod view;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};
use waitscope::model::HistoryPoint;
use waitscope::{Nanos, SessionId};

use crate::analysis::history;
use crate::args::Top;
use crate::source::{Place, Watcher};
use view::{Reading, Sort, View};

/// More points than any terminal has columns.
const POINTS_KEPT: usize = 1000;

/// The first figures come after this long, whatever the interval.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

struct App {
    watcher: Watcher,
    interval: Duration,
    earlier: Option<Reading>,
    latest: Reading,
    points: Vec<HistoryPoint>,
    /// Why the last refresh failed.
    trouble: Option<String>,
    view: View,
    sort: Sort,
    shows_idle: bool,
    is_paused: bool,
    selected: Option<SessionId>,
    /// Whether the selected session fills the screen.
    is_drilled: bool,
}

pub fn run(place: Place, options: &Top) -> Result<()> {
    let mut app = App::new(Watcher::new(place), options)?;
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; for a script, use `waitscope waits --interval 1s`"
    );
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let shown = ratatui::try_init()
        .context("could not take over the terminal")
        .and_then(|mut terminal| app.show(&mut terminal, &stop));
    let _ = ratatui::try_restore();
    shown
}

impl App {
    fn new(mut watcher: Watcher, options: &Top) -> Result<Self> {
        let (overview, source) = watcher.read()?;
        let latest = Reading::new(overview, source)?;
        let mut points = source.history()?;
        if options.interval > Duration::from_secs(1) {
            points = history::stepped(&points, Nanos::from_millis(options.interval.as_millis() as u64));
        }
        let mut app = Self {
            watcher,
            interval: options.interval,
            earlier: None,
            latest,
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

    fn show(&mut self, terminal: &mut DefaultTerminal, stop: &AtomicBool) -> Result<()> {
        let mut due = Instant::now() + self.interval.min(FIRST_INTERVAL);
        loop {
            terminal.draw(|frame| draw::screen(frame, self))?;
            // Sleeps until there is something new to draw, but looks for a signal now and then.
            loop {
                if stop.load(Ordering::Relaxed) {
                    return Ok(());
                }
                let nap = Duration::from_millis(200);
                let left = if self.is_paused { nap } else { due.saturating_duration_since(Instant::now()) };
                if event::poll(left.min(nap))? {
                    match event::read()? {
                        Event::Key(key) if key.kind == KeyEventKind::Press && !self.press(key) => {
                            return Ok(());
                        }
                        _ => break,
                    }
                }
                if !self.is_paused && due <= Instant::now() {
                    due = Instant::now() + self.interval;
                    self.refresh();
                    break;
                }
            }
        }
    }

    fn refresh(&mut self) {
        match self.watcher.read().and_then(|(overview, source)| Reading::new(overview, source)) {
            Ok(reading) => {
                if reading.overview.snapshot.info.segment_id != self.latest.overview.snapshot.info.segment_id
                {
                    (self.selected, self.is_drilled) = (None, false);
                }
                let earlier = std::mem::replace(&mut self.latest, reading);
                self.points.extend(self.latest.load_since(&earlier));
                self.points.drain(..self.points.len().saturating_sub(POINTS_KEPT));
                (self.earlier, self.trouble) = (Some(earlier), None);
            }
            Err(error) => self.trouble = Some(format!("{error:#}")),
        }
        self.rebuild();
    }

    fn rebuild(&mut self) {
        self.view = match self.trouble {
            Some(_) => View::default(),
            None => View::new(&self.latest, self.earlier.as_ref(), self.points.last(), self.shows_idle),
        };
        self.view.sort(self.sort);
    }

    /// The selected session's place in the list. With none, or one that has gone, it is the first.
    fn selected_row(&self) -> usize {
        self.view.sessions.iter().position(|row| Some(row.id) == self.selected).unwrap_or(0)
    }

    fn move_selection(&mut self, by: isize) {
        let row =
            self.selected_row().saturating_add_signed(by).min(self.view.sessions.len().saturating_sub(1));
        self.selected = self.view.sessions.get(row).map(|row| row.id);
    }

    /// Returns false to quit.
    fn press(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('q') => return false,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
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
