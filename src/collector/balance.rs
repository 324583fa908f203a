//! One session's waits for each event: how much its cells hold, and how much of that has gone into history.

use std::ops::{Add, Sub};

use foldhash::HashMap;

use crate::format::cell::Tally;
use crate::format::key::EventKey;
use crate::units::{Nanos, WaitEvent};

/// Calls and nanoseconds. A report may come before the reading that shows its waits, so it can be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub calls: i64,
    pub time: i64,
}

impl Amount {
    pub const ZERO: Self = Self { calls: 0, time: 0 };

    pub fn new(calls: u64, time: Nanos) -> Self {
        Self { calls: calls as i64, time: time.0 as i64 }
    }

    pub fn of(tally: Tally) -> Self {
        Self::new(tally.calls, tally.time)
    }

    pub fn min(self, other: Self) -> Self {
        Self { calls: self.calls.min(other.calls), time: self.time.min(other.time) }
    }

    pub fn positive(self) -> Self {
        Self { calls: self.calls.max(0), time: self.time.max(0) }
    }
}

impl Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { calls: self.calls.wrapping_add(other.calls), time: self.time.wrapping_add(other.time) }
    }
}

impl Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { calls: self.calls.wrapping_sub(other.calls), time: self.time.wrapping_sub(other.time) }
    }
}

/// Each is what the cell holds, or would hold, at some point.
#[derive(Clone, Copy, Default)]
struct Balance {
    /// At the last reading, with the wait in progress.
    counted: Amount,
    /// With all that has gone into history.
    given: Amount,
    /// When the part in progress was last given all that it had.
    advanced: Amount,
}

impl Balance {
    fn shift(&mut self, by: Amount) {
        *self = Self { counted: self.counted + by, given: self.given + by, advanced: self.advanced + by };
    }
}

/// A wait that was in progress at the last reading, in the cell for overflow.
#[derive(Clone, Copy)]
pub struct Unnamed {
    pub key: EventKey,
    pub event: WaitEvent,
    pub amount: Amount,
}

#[derive(Default)]
pub struct Balances {
    by_event: HashMap<EventKey, Balance>,
    /// The last reset of everything that the cells have seen, unless they are just being zeroed for the next.
    full_reset: Option<u64>,
    /// The cells that had seen this reset, or an earlier one, are gone.
    zeroed: Option<u64>,
    unnamed: Option<Unnamed>,
}

impl Balances {
    fn of(&mut self, key: EventKey) -> &mut Balance {
        // A wait that began as overflow may earn a cell of its own as it ends, and takes its past along.
        if let Some(wait) = self.unnamed.take_if(|wait| wait.event == key.event()) {
            self.by_event.entry(wait.key).or_default().shift(Amount::ZERO - wait.amount);
            self.by_event.entry(key).or_default().shift(wait.amount);
        }
        self.by_event.entry(key).or_default()
    }

    /// Follows the cells as a reset of everything takes this much from each.
    pub fn zero(&mut self, full_reset: u64, cells: impl Iterator<Item = (EventKey, Amount)>) {
        cells.for_each(|(key, amount)| self.of(key).shift(Amount::ZERO - amount));
        (self.full_reset, self.zeroed) = (None, Some(full_reset));
    }

    /// Whether the cells that had seen this reset of everything have been zeroed since.
    pub fn is_outdated(&self, full_reset: u64) -> bool {
        self.zeroed >= Some(full_reset)
    }

    /// Takes a reading of all cells that are load.
    pub fn count(
        &mut self,
        full_reset: u64,
        cells: impl Iterator<Item = (EventKey, Amount)> + Clone,
        unnamed: Option<Unnamed>,
    ) {
        if self.unnamed.is_some() {
            cells.clone().for_each(|(key, _)| _ = self.of(key));
        }
        cells.for_each(|(key, amount)| self.by_event.entry(key).or_default().counted = amount);
        self.unnamed = unnamed;
        if self.full_reset.replace(full_reset).is_some_and(|last| last != full_reset) {
            // The report of the zeroing was lost, and with it what the cells had gained.
            self.by_event.values_mut().for_each(|it| (it.given, it.advanced) = (it.counted, it.counted));
        }
    }

    pub fn give(&mut self, key: EventKey, amount: Amount) {
        let balance = self.of(key);
        balance.given = balance.given + amount;
    }

    /// How much of a cell that holds `now` came after the last advance.
    pub fn since_advance(&mut self, key: EventKey, now: Amount) -> Amount {
        (now - self.of(key).advanced).positive()
    }

    pub fn mark_advance(&mut self) {
        self.by_event.values_mut().for_each(|balance| balance.advanced = balance.counted);
    }

    /// What has been counted and not given.
    pub fn owed(&self) -> Vec<(EventKey, Amount)> {
        let owed =
            self.by_event.iter().map(|(&key, balance)| (key, (balance.counted - balance.given).positive()));
        owed.filter(|&(_, amount)| amount != Amount::ZERO).collect()
    }
}
