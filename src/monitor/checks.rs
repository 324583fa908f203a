//! What only the monitor can notice, counted for the warnings.

use crate::clock::kernel_uses_counter;
use crate::model::{Counter, LaterCounter};
use crate::reader::warnings::MONITOR_SILENCE;
use crate::segment::Segment;
use crate::units::{Nanos, Ticks};

const SECOND: Nanos = Nanos::from_millis(1000);
/// Lookups keep failing once they have failed for a second, in at least so many rounds.
const FAILED_ROUNDS: u32 = 4;

#[derive(Default)]
pub struct Checks {
    /// When the host's files were last looked at.
    looked_at: Option<Ticks>,
    /// How many lookups had been made, and had failed, by the last tick.
    lookups: Option<(u64, u64)>,
    failures: Option<Failures>,
}

/// A run of rounds in which lookups failed.
struct Failures {
    first: Ticks,
    last: Ticks,
    rounds: u32,
    is_counted: bool,
}

impl Checks {
    pub fn tick(&mut self, segment: &Segment, now: Ticks) {
        let since = |earlier| segment.clock.scale.between(earlier, now);
        let ticked_at = Ticks(segment.header().ticked_at.get());
        segment.header().ticked_at.set(now.0);
        if ticked_at.0 != 0 && since(ticked_at) > MONITOR_SILENCE {
            segment.later_counter(LaterCounter::MonitorStalls).add_since(1, Some(ticked_at));
        }
        // A counter that has gone wrong may also have gone back.
        if self.looked_at.is_none_or(|looked_at| since(looked_at) >= SECOND || now < looked_at) {
            self.looked_at = Some(now);
            look_at_files(segment);
        }
        self.watch_lookups(segment, now);
    }

    fn watch_lookups(&mut self, segment: &Segment, now: Ticks) {
        let since = |earlier| segment.clock.scale.between(earlier, now);
        let made = segment.counter(Counter::BlockerLookups).get();
        let failed = segment.later_counter(LaterCounter::BlockerLookupsFailed).get();
        let Some((made_before, failed_before)) = self.lookups.replace((made, failed)) else { return };
        if failed == failed_before {
            self.failures.take_if(|failures| made != made_before || since(failures.last) > SECOND);
            return;
        }
        let failures =
            self.failures.get_or_insert(Failures { first: now, last: now, rounds: 0, is_counted: false });
        (failures.last, failures.rounds) = (now, failures.rounds.saturating_add(1));
        if failures.rounds >= FAILED_ROUNDS && since(failures.first) > SECOND {
            let is_new = !std::mem::replace(&mut failures.is_counted, true);
            segment.later_counter(LaterCounter::LookupOutages).add_since(is_new.into(), Some(failures.first));
        }
    }
}

fn look_at_files(segment: &Segment) {
    if segment.clock.is_counter
        && let Some(is_used) = kernel_uses_counter()
    {
        segment.later_counter(LaterCounter::ClockDistrusted).set((!is_used).into());
    }
    let unreadable = segment.later_counter(LaterCounter::UnreadableSegments);
    if unreadable.get() != 0 {
        unreadable.set(segment.notices().len() as u64);
    }
}
