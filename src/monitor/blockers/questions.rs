//! Asking a host about one waiter at a time. Each answer may cost it a lot, so it is seldom asked.

use std::collections::BTreeMap;

use super::host::{Description, Process, ProcessId};
use super::waiters::Waiters;
use crate::segment::Segment;
use crate::units::{Nanos, Ticks};

/// So many questions are asked in so long, at most.
const RATE: (usize, Nanos) = (5, Nanos::from_millis(100));

#[derive(Default)]
pub struct Questions {
    /// When each of the last few was asked, oldest first.
    asked_at: [Ticks; RATE.0],
    /// Who the last was about, until it is answered.
    pub open: Option<u32>,
    /// What the host last said of each waiter and blocker.
    pub descriptions: BTreeMap<ProcessId, Description>,
}

impl Questions {
    /// The process to ask about next, if one is due and the rate allows.
    pub fn next(&mut self, segment: &Segment, waiters: &Waiters) -> Option<u32> {
        let now = segment.clock.now();
        self.open = None;
        if segment.clock.scale.between(self.asked_at[0], now) >= RATE.1 {
            let is_due = |pid: &u32| waiters.get(*pid).is_some_and(|waiter| waiter.is_due);
            self.open = Some(waiters.to_ask(segment).into_iter().find(is_due)?);
            self.asked_at.rotate_left(1);
            self.asked_at[RATE.0 - 1] = now;
        }
        self.open
    }

    pub fn describe(&self, process: &Process) -> Description {
        self.descriptions.get(&process.id()).copied().unwrap_or_default()
    }

    /// Forgets those that neither wait nor block any more.
    pub fn tidy(&mut self, waiters: &Waiters) {
        let mut earlier = std::mem::take(&mut self.descriptions);
        if earlier.is_empty() {
            return;
        }
        for waiter in waiters.all() {
            let ids = waiter.edges().iter().map(|edge| edge.blocker.id()).chain([ProcessId::Pid(waiter.pid)]);
            self.descriptions.extend(ids.filter_map(|id| earlier.remove_entry(&id)));
        }
    }
}
