//! What statistics are filed under.

use crate::model::Activity;
use crate::units::WaitEvent;

/// An event, whether the waits for it were idle, and the epoch that gives its number a meaning.
///
/// ```text
/// 63      40         36          35     34         33     32     31     0
/// | epoch |  | in transaction | cpu | overflow | idle | in use | event |
/// ```
///
/// The epoch is 0 for an event whose name holds for the segment's life. A key is never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventKey(pub u64);

const IN_USE: u64 = 1 << 32;
const IDLE: u64 = 1 << 33;
const OVERFLOW: u64 = 1 << 34;
/// Only beside `IDLE`.
const IN_TRANSACTION: u64 = 1 << 36;

impl EventKey {
    /// Stands for time in no wait.
    pub const CPU: Self = Self(IN_USE | 1 << 35);

    pub const fn new(event: WaitEvent, idle: bool, epoch: u32) -> Self {
        Self(event.0 as u64 | IN_USE | if idle { IDLE } else { 0 } | (epoch as u64) << 40)
    }

    /// For the waits of one activity, in no epoch.
    #[inline(always)]
    pub const fn of(event: WaitEvent, activity: Activity) -> Self {
        let in_transaction = if matches!(activity, Activity::IdleInTransaction) { IN_TRANSACTION } else { 0 };
        Self(Self::new(event, activity.is_idle(), 0).0 | in_transaction)
    }

    pub const fn in_epoch(self, epoch: u32) -> Self {
        Self(self.without_epoch().0 | (epoch as u64) << 40)
    }

    /// Stands for the events that a table has no room for.
    pub const fn overflow(idle: bool) -> Self {
        Self(Self::new(WaitEvent(0), idle, 0).0 | OVERFLOW)
    }

    pub const fn event(self) -> WaitEvent {
        WaitEvent(self.0 as u32)
    }

    pub const fn epoch(self) -> u32 {
        (self.0 >> 40) as u32
    }

    pub const fn without_epoch(self) -> Self {
        Self(self.0 & ((1 << 40) - 1))
    }

    pub const fn is_idle(self) -> bool {
        self.0 & IDLE != 0
    }

    pub const fn is_in_transaction(self) -> bool {
        self.0 & IN_TRANSACTION != 0
    }

    pub const fn is_overflow(self) -> bool {
        self.0 & OVERFLOW != 0
    }
}
