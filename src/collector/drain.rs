//! Reading the journal, with no writer able to hold the reader up.
//!
//! Lines that hold no whole entry are a *hole*: most likely their writer has lost its processor. The reader goes on past
//! them, and tries them again first at each drain. That writer has written nothing since, so its entries stay in order.

use std::ops::Range;

use crate::format::journal::Journal;
use crate::format::reports::Report;
use crate::units::{Nanos, SessionId};

/// A hole that is this old is given up: its writer is dead, or another has written over it.
const PATIENCE: Nanos = Nanos::from_millis(10_000);

pub struct Drain {
    next: u64,
    /// Each with the moment at which it was found.
    holes: Vec<(Range<u64>, Nanos)>,
    words: Vec<u64>,
}

pub struct Drained {
    /// So many lines since the last drain.
    pub written: u64,
    /// Writers have come round to lines that had yet to be read.
    pub is_overrun: bool,
}

impl Drain {
    pub fn new(journal: Option<Journal<'_>>) -> Self {
        Self { next: journal.map_or(0, |journal| journal.head()), holes: Vec::new(), words: Vec::new() }
    }

    /// Whether the next drain is sure to be overrun.
    pub fn is_overrun(&self, journal: Journal<'_>) -> bool {
        journal.head().saturating_sub(self.next) > journal.lines()
    }

    /// Gives `take` each report before `until` that has become whole. `now` is by any clock that never steps.
    pub fn run(
        &mut self,
        journal: Journal<'_>,
        until: u64,
        now: Nanos,
        mut take: impl FnMut(SessionId, Report<'_>),
    ) -> Drained {
        let fresh = std::mem::replace(&mut self.next, until).min(until)..until;
        let (written, oldest) = (until - fresh.start, journal.head().saturating_sub(journal.lines()));
        let mut holes = std::mem::take(&mut self.holes);
        holes.retain(|&(_, found_at)| now - found_at <= PATIENCE);
        let mut is_overrun = false;
        for (lines, found_at) in holes.into_iter().chain([(fresh, now)]) {
            let mut position = oldest.clamp(lines.start, lines.end);
            is_overrun |= position != lines.start;
            while position < lines.end {
                if let Some((tag, next)) = journal.read(position, &mut self.words) {
                    Report::decode(tag, &self.words).into_iter().for_each(|(session, it)| take(session, it));
                    position = next;
                    continue;
                }
                match self.holes.last_mut() {
                    Some((hole, at)) if hole.end == position && *at == found_at => hole.end += 1,
                    _ => self.holes.push((position..position + 1, found_at)),
                }
                position += 1;
            }
        }
        // What was overwritten during this drain is known to be lost only now.
        let oldest = journal.head().saturating_sub(journal.lines());
        is_overrun |= self.holes.iter().any(|(hole, _)| hole.start < oldest);
        self.holes.retain(|(hole, _)| hole.start >= oldest);
        Drained { written, is_overrun }
    }
}
