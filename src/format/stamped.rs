//! One place in a circular log: a seqlock whose sequence is the position that it holds.
//!
//! The entry for position p is stamped 2p+1 while it is written and 2p+2 when it is whole. A reader wants
//! exactly 2p+2, before and after copying. An even stamp alone would also pass another lap's entry.

use super::plain::Plain;
use crate::sync::{Word, before_overwrite, before_recheck};

#[repr(C)]
pub struct Stamped<T: Plain> {
    pub(super) stamp: Word,
    pub(super) payload: T::Shared,
}

#[cfg(loom)]
impl<T: Plain<Shared: Default>> Default for Stamped<T> {
    fn default() -> Self {
        Self { stamp: Word::default(), payload: Default::default() }
    }
}

const fn whole(position: u64) -> u64 {
    position.wrapping_mul(2).wrapping_add(2)
}

impl<T: Plain> Stamped<T> {
    #[inline(always)]
    pub fn write(&self, position: u64, value: &T) {
        self.stamp.set(whole(position).wrapping_sub(1));
        // STAMP: a reader that sees any of the new payload also sees that the old stamp is gone.
        before_overwrite();
        value.store(&self.payload);
        self.stamp.release(whole(position));
    }

    /// Makes it the entry for no position.
    pub fn clear(&self) {
        self.stamp.set(0);
    }

    /// The entry for `position`, unless it is not whole or has been overwritten.
    #[inline(always)]
    pub fn read(&self, position: u64) -> Option<T> {
        self.read_with(position, T::load)
    }

    /// Like [`Stamped::read`], for those who need only part of the entry.
    #[inline(always)]
    pub fn read_with<R>(&self, position: u64, copy: impl FnOnce(&T::Shared) -> R) -> Option<R> {
        let before = self.stamp.acquire();
        let value = copy(&self.payload);
        // STAMP: pairs with the fence in `write`.
        before_recheck();
        (before == whole(position) && self.stamp.get() == before).then_some(value)
    }
}
