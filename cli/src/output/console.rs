//! What only a person at a terminal sees: colour, width, notes and progress.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use waitscope::model::SessionState;

use super::colours::class_colour;
use super::text;

/// Standard output, buffered. Flush it, or the last error is lost.
pub fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Tells the user something on standard error, where it cannot mix with rows.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "waitscope: {}", text::inert(&message.to_string()));
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

/// Whether standard output is a terminal whose user wants colour.
pub fn has_colour() -> bool {
    static WANTED: LazyLock<bool> = LazyLock::new(|| {
        io::stdout().is_terminal()
            && !is_dumb()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    });
    *WANTED
}

/// The width of the terminal on standard output, if there is one.
pub fn width() -> Option<usize> {
    let size = io::stdout().is_terminal().then(ratatui::crossterm::terminal::size)?.ok()?;
    Some(size.0.into()).filter(|&columns| columns > 0)
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ink {
    #[default]
    Plain,
    Bold,
    Dim,
    Colour(u8),
}

impl Ink {
    pub const WARNING: Self = Self::Colour(203);

    pub fn of_class(class: &str) -> Self {
        Self::Colour(class_colour(class).index)
    }

    pub fn of_state(state: SessionState) -> Self {
        match state {
            SessionState::Live => Self::Plain,
            SessionState::Exited => Self::Dim,
            SessionState::Died => Self::WARNING,
        }
    }

    /// One line of text, made inert, and in this ink if there is colour.
    pub fn paint(self, words: &str) -> String {
        let words = text::line(words);
        match self {
            _ if words.is_empty() || !has_colour() => words.into(),
            Self::Plain => words.into(),
            Self::Bold => format!("\x1b[1m{words}\x1b[0m"),
            Self::Dim => format!("\x1b[2m{words}\x1b[0m"),
            Self::Colour(index) => format!("\x1b[38;5;{index}m{words}\x1b[0m"),
        }
    }
}

/// A line on a terminal's standard error that says how far long work has come. Short work shows none.
pub struct Progress {
    due: Option<Instant>,
    shown: bool,
}

impl Progress {
    pub fn new() -> Self {
        let wanted = io::stderr().is_terminal() && !is_dumb();
        Self { due: wanted.then(|| Instant::now() + Duration::from_millis(400)), shown: false }
    }

    /// For work that prints to the terminal as it goes.
    pub fn hidden() -> Self {
        Self { due: None, shown: false }
    }

    pub fn show(&mut self, message: impl Display) {
        if self.due.is_some_and(|due| due <= Instant::now()) {
            let _ = write!(io::stderr(), "\r{message}\x1b[K");
            (self.due, self.shown) = (Some(Instant::now() + Duration::from_millis(100)), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
