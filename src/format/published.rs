//! A value with one writer that readers can always copy whole, even if that writer is stopped or dead.
//!
//! There are two copies. The writer fills the one that is not current, then flips the version.

use super::plain::Plain;
use crate::sync::{Word, attempts, before_overwrite, before_recheck};

/// A reader fails only if the writer publishes during each of this many copies.
const ATTEMPTS: usize = 1000;

#[repr(C)]
pub struct Published<T: Plain> {
    pub(super) version: Word,
    pub(super) copies: [T::Shared; 2],
}

#[cfg(loom)]
impl<T: Plain<Shared: Default>> Default for Published<T> {
    fn default() -> Self {
        Self { version: Word::default(), copies: Default::default() }
    }
}

impl<T: Plain> Published<T> {
    #[inline(always)]
    pub fn publish(&self, value: &T) {
        let next = self.version.get().wrapping_add(1);
        // VERSION: a reader still on this copy that sees any of it overwritten also sees the last flip.
        before_overwrite();
        value.store(&self.copies[next as usize & 1]);
        self.version.release(next);
    }

    /// The current copy, for a writer that changes a single word. A reader finds the value whole either way.
    #[inline(always)]
    pub fn in_place(&self) -> &T::Shared {
        &self.copies[self.version.get() as usize & 1]
    }

    /// How often it has been published.
    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.version.acquire()
    }

    /// The value, for the writer itself or whoever has shut the writer out.
    #[inline(always)]
    pub fn current(&self) -> T {
        T::load(&self.copies[self.version() as usize & 1])
    }

    /// The value and its version.
    pub fn read_versioned(&self) -> Option<(u64, T)> {
        attempts(ATTEMPTS).find_map(|_| {
            let version = self.version();
            let value = T::load(&self.copies[version as usize & 1]);
            // VERSION: pairs with the fence in `publish`.
            before_recheck();
            (self.version.get() == version).then_some((version, value))
        })
    }

    pub fn read(&self) -> Option<T> {
        self.read_versioned().map(|(_, value)| value)
    }
}
