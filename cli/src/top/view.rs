//! Which of the library's figures `top` shows, and in what order.

use std::cmp::Reverse;

use waitscope::Nanos;
use waitscope::load::{EventWork, Figures, QueryKey, QueryWork, SessionWork, Work};

use super::locks::Locks;
use crate::analysis::history;

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Time,
    Calls,
    Longest,
    Name,
}

impl Sort {
    pub fn next(self) -> Self {
        match self {
            Self::Time => Self::Calls,
            Self::Calls => Self::Longest,
            Self::Longest => Self::Name,
            Self::Name => Self::Time,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Calls => "calls",
            Self::Longest => "longest",
            Self::Name => "name",
        }
    }

    /// The rows come in order of name, which settles ties.
    fn key(self, figures: &Figures) -> Reverse<u64> {
        Reverse(match self {
            Self::Time => figures.time.0,
            Self::Calls => figures.calls,
            Self::Longest => figures.longest.0,
            Self::Name => 0,
        })
    }
}

#[derive(Default)]
pub struct View {
    /// `None` before the second reading, and after a reset, a restart or a death.
    pub interval: Option<Nanos>,
    /// All active time in the interval.
    pub active: Nanos,
    pub events: Vec<EventWork>,
    /// Each with its label.
    pub queries: Vec<(QueryWork, String)>,
    pub sessions: Vec<SessionWork>,
}

impl View {
    pub fn new(
        work: Work,
        label: impl Fn(QueryKey) -> String,
        locks: &Locks,
        sort: Sort,
        shows_idle: bool,
    ) -> Self {
        let interval = work.load.as_ref().map(|load| load.interval);
        let labelled = |query: QueryWork| {
            let label = label(query.key);
            (query, label)
        };
        let mut queries: Vec<_> = work.queries.into_iter().map(labelled).collect();
        queries.sort_by(|a, b| (sort.key(&a.0.figures), &a.1).cmp(&(sort.key(&b.0.figures), &b.1)));
        Self {
            interval,
            active: work.load.as_ref().map(history::active_time).unwrap_or_default(),
            events: events(work.events, sort, shows_idle),
            queries,
            sessions: sessions(work.sessions, interval.unwrap_or_default(), locks, sort, shows_idle),
        }
    }
}

/// Idle events come last, if at all.
pub fn events(mut events: Vec<EventWork>, sort: Sort, shows_idle: bool) -> Vec<EventWork> {
    events.retain(|row| shows_idle || !row.idle);
    events.sort_by_cached_key(|row| (row.idle, sort.key(&row.figures), row.event.clone()));
    events
}

/// Those that block others come first, even if they are idle.
fn sessions(
    mut sessions: Vec<SessionWork>,
    interval: Nanos,
    locks: &Locks,
    sort: Sort,
    shows_idle: bool,
) -> Vec<SessionWork> {
    let is_wait_hidden = |row: &SessionWork| row.is_idle_now && !shows_idle;
    sessions.retain(|row| {
        !is_wait_hidden(row) || row.figures.time.0 > interval.0 / 200 || locks.is_root(row.pid)
    });
    // Stuck sessions all have the whole interval, give or take the time to read them.
    let percent = (interval.0 / 100).max(1);
    sessions.sort_by_cached_key(|row| {
        let mut figures = row.figures;
        figures.time = Nanos(figures.time.0.saturating_add(percent / 2) / percent);
        figures.longest = if is_wait_hidden(row) { Nanos(0) } else { figures.longest };
        (!locks.is_root(row.pid), sort.key(&figures), row.pid)
    });
    sessions
}
