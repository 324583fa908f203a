//! Stands in for the robust mutex. Nobody waits for it: that is the same as coming later.

use crate::loom::memory::{AtomicU64, Ordering};
use crate::units::Nanos;

#[derive(Default)]
pub struct RobustMutex(AtomicU64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acquired {
    Released,
    Abandoned,
}

pub fn kernel_marks_the_dead() -> bool {
    true
}

impl RobustMutex {
    pub fn init(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub fn lock(&self, _patience: Nanos) -> Option<Acquired> {
        self.0.compare_exchange(0, 1, Ordering::Acquire, Ordering::Relaxed).ok().map(|_| Acquired::Released)
    }

    pub fn unlock(&self) {
        self.0.store(0, Ordering::Release);
    }

    pub fn is_held(&self) -> bool {
        self.0.load(Ordering::Acquire) != 0
    }
}
