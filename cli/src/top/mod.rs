//! `waitscope top`: the terminal and its loop. `app` has the state, `view` the rows and `draw` the screen.

mod app;
mod cells;
mod chart;
mod draw;
mod draw_recorded;
mod kernel;
mod locks;
mod recorded;
mod view;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::args::Top;
use crate::source::{Place, Watcher};
use app::App;

/// The first figures come after this long, whatever the interval.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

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
        .and_then(|mut terminal| show(&mut app, options.interval, &mut terminal, &stop));
    let _ = ratatui::try_restore();
    shown
}

fn show(app: &mut App, interval: Duration, terminal: &mut DefaultTerminal, stop: &AtomicBool) -> Result<()> {
    let mut due = Instant::now() + interval.min(FIRST_INTERVAL);
    loop {
        app.resize(terminal.size()?.width.saturating_sub(chart::AXIS_WIDTH).into());
        terminal.draw(|frame| draw::screen(frame, app))?;
        // Sleeps until there is something new to draw, but looks for a signal now and then.
        loop {
            if stop.load(Ordering::Relaxed) {
                return Ok(());
            }
            let nap = Duration::from_millis(200);
            let left = if app.is_paused { nap } else { due.saturating_duration_since(Instant::now()) };
            if event::poll(left.min(nap))? {
                match event::read()? {
                    Event::Key(key) if key.kind == KeyEventKind::Press && !app.press(key) => {
                        return Ok(());
                    }
                    _ => break,
                }
            }
            if !app.is_paused && due <= Instant::now() {
                due = Instant::now() + interval;
                app.refresh();
                break;
            }
        }
    }
}
