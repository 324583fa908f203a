//! The writer's private view of its cells: which is for which event, and what each has gained since the last
//! boundary between executions.

use crate::format::cell::{Cell, Tally};
use crate::format::kept;
use crate::format::key::EventKey;
use crate::format::stats::{CELLS, Descriptor, OPEN_CELLS, Stats};
use crate::model::Activity;
use crate::postgres::event_hash;
use crate::units::{Nanos, WaitEvent};

/// A power of two above the number of cells, so that an index needs no bounds check.
const ENTRIES: usize = (CELLS + 1).next_power_of_two();
/// An entry that is never used, for the hints to point at.
const NOWHERE: u8 = ENTRIES as u8 - 1;
const HINTS: usize = 1024;
/// The bits of no [`Foreseen`].
const UNFORESEEN: u64 = u64::MAX;

/// An event and, if its wait is known to be idle, that activity, where a [`Descriptor`] has them.
#[derive(Clone, Copy)]
pub struct Foreseen {
    bits: u64,
    /// Its place in [`Tallies::hints`]. A process has few idle events, so theirs go by activity alone.
    hint: usize,
}

impl Foreseen {
    #[inline(always)]
    pub fn active(event: WaitEvent) -> Self {
        Self { bits: event.0.into(), hint: event_hash(event) % HINTS }
    }

    #[inline(always)]
    pub fn idle(event: WaitEvent, activity: Activity) -> Self {
        Self { bits: u64::from(event.0) | Descriptor::of_activity(activity), hint: activity as usize }
    }

    fn of(key: EventKey) -> Self {
        match (key.is_idle(), key.is_in_transaction()) {
            (false, _) => Self::active(key.event()),
            (true, false) => Self::idle(key.event(), Activity::Idle),
            (true, true) => Self::idle(key.event(), Activity::IdleInTransaction),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Entry {
    /// The bits of its [`Foreseen`], if its waits can begin without a word from the host.
    fast: u64,
    pub descriptor: u64,
    pub cell: &'static Cell,
    key: EventKey,
    calls: u64,
    time: u64,
}

#[repr(C)]
pub struct Tallies {
    /// The entry that was last found at each hash.
    hints: [u8; HINTS],
    entries: [Entry; ENTRIES],
    used: usize,
    /// The entries that have gained anything.
    touched: [u8; ENTRIES],
    /// This and `waited_before` are the session's sums up to the last boundary. Side by side, the compiler would
    /// add to them as a vector, which takes longer.
    calls_before: u64,
    touched_count: usize,
    waited_before: Nanos,
    is_kept_cell_taken: [bool; CELLS - 2 - OPEN_CELLS],
}

impl Tallies {
    pub fn new(stats: &'static Stats) -> Self {
        let unused = Entry {
            fast: UNFORESEEN,
            descriptor: 0,
            cell: stats.first_cell(),
            key: EventKey(0),
            calls: 0,
            time: 0,
        };
        Self {
            hints: [NOWHERE; HINTS],
            entries: [unused; ENTRIES],
            used: 0,
            touched: [0; ENTRIES],
            touched_count: 0,
            calls_before: 0,
            waited_before: Nanos(0),
            is_kept_cell_taken: Default::default(),
        }
    }

    /// The entry for an event that has been seen before and needs no context.
    #[inline(always)]
    pub fn fast(&self, wait: Foreseen) -> Option<&Entry> {
        let entry = self.entry(self.hints[wait.hint].into());
        (entry.fast == wait.bits).then_some(entry)
    }

    #[inline(always)]
    pub fn entry(&self, index: usize) -> &Entry {
        &self.entries[index % ENTRIES]
    }

    /// The number of the entry for a key, whatever its epoch.
    #[inline(always)]
    pub fn find(&mut self, key: EventKey) -> Option<usize> {
        let hint = &mut self.hints[Foreseen::of(key).hint];
        if self.entries[usize::from(*hint) % ENTRIES].key.without_epoch() != key {
            std::hint::cold_path();
            *hint =
                self.entries.iter().take(self.used).position(|entry| entry.key.without_epoch() == key)? as u8;
        }
        Some(usize::from(*hint))
    }

    /// Whether only the cells for overflow and for heavy events are left.
    pub fn is_full(&self) -> bool {
        self.used >= OPEN_CELLS
    }

    /// Whether a wait that would go to `overflow` has earned a kept cell. If so, the caller inserts its event.
    pub fn earns_cell(&mut self, duration: Nanos, overflow: &Cell) -> bool {
        let mut earned = kept::earned(duration, overflow.total());
        earned.any(|place| {
            self.is_kept_cell_taken.get_mut(place).is_some_and(|it| !std::mem::replace(it, true))
        })
    }

    /// Takes the next cell for `key`.
    pub fn insert(&mut self, stats: &'static Stats, key: EventKey, is_fast: bool) -> Option<usize> {
        let (index, cell) = stats.add_cell(key)?;
        let fast = if is_fast { Foreseen::of(key).bits } else { UNFORESEEN };
        self.entries[index % ENTRIES] =
            Entry { fast, descriptor: Descriptor::of_cell(key.event(), index), cell, key, calls: 0, time: 0 };
        self.hints[Foreseen::of(key).hint] = index as u8;
        self.used = index + 1;
        Some(index)
    }

    pub fn set_fast(&mut self, is_fast: impl Fn(EventKey) -> bool) {
        for entry in self.entries.iter_mut().take(self.used) {
            let key = entry.key;
            let is_fast = !key.is_overflow() && is_fast(key);
            entry.fast = if is_fast { Foreseen::of(key).bits } else { UNFORESEEN };
        }
    }

    #[inline(always)]
    pub fn add(&mut self, index: usize, duration: Nanos) {
        let entry = &mut self.entries[index % ENTRIES];
        if entry.calls == 0 {
            std::hint::cold_path();
            self.touched[self.touched_count % ENTRIES] = index as u8;
            self.touched_count += 1;
        }
        entry.calls = entry.calls.wrapping_add(1);
        entry.time = entry.time.wrapping_add(duration.0);
    }

    /// Counts a wait that no execution can gain, as if it had come before the last boundary.
    #[inline(always)]
    pub fn pass(&mut self, duration: Nanos) {
        self.calls_before = self.calls_before.wrapping_add(1);
        self.waited_before.0 = self.waited_before.0.wrapping_add(duration.0);
    }

    #[inline(always)]
    pub fn has_gains(&self) -> bool {
        self.touched_count != 0
    }

    /// What has been gained since the last boundary.
    #[inline(always)]
    pub fn gains(&self) -> impl Iterator<Item = Tally> {
        self.touched.iter().take(self.touched_count).map(|&index| {
            let entry = self.entry(index.into());
            Tally { key: entry.key.0, calls: entry.calls, time: Nanos(entry.time) }
        })
    }

    /// Sets a boundary. Hands each gain to `take`, and returns their sums.
    #[inline(always)]
    pub fn drain(&mut self, mut take: impl FnMut(Tally)) -> (u64, Nanos) {
        let (mut calls, mut waited) = (0u64, 0u64);
        if self.touched_count == 0 {
            return (0, Nanos(0));
        }
        for &index in self.touched.iter().take(std::mem::take(&mut self.touched_count)) {
            let entry = &mut self.entries[usize::from(index) % ENTRIES];
            take(Tally { key: entry.key.0, calls: entry.calls, time: Nanos(entry.time) });
            calls = calls.wrapping_add(std::mem::take(&mut entry.calls));
            waited = waited.wrapping_add(std::mem::take(&mut entry.time));
        }
        self.calls_before = self.calls_before.wrapping_add(calls);
        self.waited_before += Nanos(waited);
        (calls, Nanos(waited))
    }

    /// The session's sums up to the last boundary.
    #[inline(always)]
    pub fn before(&self) -> (u64, Nanos) {
        (self.calls_before, self.waited_before)
    }

    /// The session's sums so far.
    pub fn lifetime(&self) -> (u64, Nanos) {
        self.gains()
            .fold(self.before(), |(calls, waited), gain| (calls.wrapping_add(gain.calls), waited + gain.time))
    }
}
