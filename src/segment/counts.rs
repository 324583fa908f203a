//! The header's counters, each with the first and the last time that it changed.

use std::cell::Cell;

use super::Segment;
use crate::model::{Counter, LaterCounter};
use crate::sync::Word;
use crate::units::Ticks;

/// One counter. All that it does is safe in a hook.
#[derive(Clone, Copy)]
pub struct Count<'a> {
    segment: &'a Segment,
    number: usize,
}

impl<'a> Count<'a> {
    /// The count alone. What is added to it has no time.
    pub fn word(self) -> &'a Word {
        &self.segment.header().counters.0[self.number]
    }

    pub fn get(self) -> u64 {
        self.word().acquire()
    }

    fn times(self) -> Option<&'a [Word; 2]> {
        self.segment.header().counted_at.get(self.number)
    }

    /// When it first and last changed, if that is known.
    pub fn span(self) -> Option<[Ticks; 2]> {
        let [first, last] = self.times()?.each_ref().map(|time| Ticks(time.get()));
        (first.0 != 0).then_some([first, last.max(first)])
    }

    pub fn add(self, amount: u64) {
        self.add_since(amount, None);
    }

    /// Counts what has gone on from `start` until now.
    pub fn add_since(self, amount: u64, start: Option<Ticks>) {
        if let Some([first, last]) = self.times() {
            let now = self.segment.clock.now();
            first.claim(start.unwrap_or(now).0.max(1));
            last.raise(now.0);
        }
        self.word().add(amount);
    }

    /// For a counter of what is so now, which only the caller is changing.
    pub fn set(self, value: u64) {
        if value != self.get() {
            self.add(value.wrapping_sub(self.get()));
        }
    }
}

/// What a thread has asked for, was refused, and goes on without.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    Session,
    Ring,
}

impl Lack {
    /// What counts the refusals, and what counts those who are still without.
    pub fn counters(self) -> (Counter, LaterCounter) {
        match self {
            Self::Session => (Counter::SessionsRefused, LaterCounter::WithoutSession),
            Self::Ring => (Counter::RingsRefused, LaterCounter::WithoutRing),
        }
    }
}

thread_local! {
    /// With the process that lacks it, which a forked child is not, and the id of the segment.
    static LACK: Cell<Option<((u32, u64), Lack)>> = const { Cell::new(None) };
}

impl Segment {
    pub fn counter(&self, counter: Counter) -> Count<'_> {
        Count { segment: self, number: counter as usize }
    }

    pub fn later_counter(&self, counter: LaterCounter) -> Count<'_> {
        Count { segment: self, number: counter as usize }
    }

    fn asker(&self) -> (u32, u64) {
        (std::process::id(), self.creation.segment_id)
    }

    fn lack(&self) -> Option<Lack> {
        LACK.get().filter(|&(asker, _)| asker == self.asker()).map(|(_, lack)| lack)
    }

    /// Counts a refusal, unless this thread was only trying again.
    pub fn count_refusal(&self, of: Lack) {
        if self.lack() != Some(of) {
            self.counter(of.counters().0).add(1);
        }
    }

    /// Says what this thread goes on without from now on.
    pub fn set_lack(&self, lack: Option<Lack>) {
        let before = self.lack();
        if lack == before {
            return;
        }
        if let Some(before) = before {
            self.later_counter(before.counters().1).add(1u64.wrapping_neg());
        }
        if let Some(lack) = lack {
            self.later_counter(lack.counters().1).add(1);
        }
        LACK.set(lack.map(|lack| (self.asker(), lack)));
    }

    /// For when all who went without are dead.
    pub(super) fn forget_lacks(&self) {
        for lack in [Lack::Session, Lack::Ring] {
            self.later_counter(lack.counters().1).set(0);
        }
    }
}
