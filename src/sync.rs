//! The atomics that every protocol is written over. Building with `--cfg loom` swaps in the model checker's.

use crossbeam_utils::Backoff;

#[cfg(loom)]
use crate::loom::memory::{AtomicU64, Ordering, fence};
#[cfg(not(loom))]
use std::sync::atomic::{AtomicU64, Ordering, fence};

/// The one kind of thing in a segment. Any bits are a valid word, and another process may change it at any
/// time.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Sees all that was stored before the [`Word::release`] that it reads. A reader's mapping is read-only, where
    /// Rust allows only relaxed loads. The models take an acquiring load, which promises less than this fence.
    #[inline(always)]
    pub fn acquire(&self) -> u64 {
        if cfg!(loom) {
            return self.0.load(Ordering::Acquire);
        }
        let value = self.get();
        fence(Ordering::Acquire);
        value
    }

    #[inline(always)]
    pub fn release(&self, value: u64) {
        self.0.store(value, Ordering::Release);
    }

    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Release);
    }

    /// Adds to a word that nobody else writes.
    #[inline(always)]
    pub fn grow(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Like [`Word::add`], and returns what it held before.
    #[inline(always)]
    pub fn take(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Ordering::Release)
    }

    pub fn raise(&self, value: u64) {
        self.0.fetch_max(value, Ordering::Relaxed);
    }

    /// Changes it in one exchange, unless `change` declines. Says whether it did. Each change sees all that came before
    /// the last.
    pub fn update(&self, change: impl Fn(u64) -> Option<u64>) -> bool {
        self.0.fetch_update(Ordering::AcqRel, Ordering::Relaxed, change).is_ok()
    }

    /// Stores `value` if the word is zero. Returns what it holds then.
    pub fn claim(&self, value: u64) -> u64 {
        self.0.compare_exchange(0, value, Ordering::Relaxed, Ordering::Relaxed).err().unwrap_or(value)
    }
}

/// Whoever sees a later store, and then calls [`before_recheck`], also sees every earlier one. It also keeps
/// the compiler from swapping the two, which is what matters when the process is killed between them.
#[inline(always)]
pub fn before_overwrite() {
    fence(Ordering::Release);
}

/// The reader's half of [`before_overwrite`]: goes between copying data and checking its guard again.
#[inline(always)]
pub fn before_recheck() {
    fence(Ordering::Acquire);
}

/// For two parties that each store a flag and then load the other's: at least one sees the other.
#[inline(always)]
pub fn store_then_load() {
    fence(Ordering::SeqCst);
}

/// A reader's attempts at what a writer may be changing. Before each retry it spins a little longer, so that the
/// writer can have the cache line and finish. It never yields or sleeps, and so is safe in a hook.
#[inline(always)]
pub fn attempts(most: usize) -> impl Iterator<Item = usize> {
    let backoff = Backoff::new();
    (0..most).inspect(move |&attempt| {
        if attempt != 0 && !cfg!(loom) {
            backoff.spin();
        }
    })
}

/// A size, or the smaller one that keeps a model's state space in reach.
pub const fn sized(real: usize, modelled: usize) -> usize {
    if cfg!(loom) { modelled } else { real }
}

/// Tells this thread from all others that are alive, with no call or thread-local. A forked child keeps it.
#[inline(always)]
pub fn this_thread() -> usize {
    let pointer: usize;
    // SAFETY: each ABI keeps the thread pointer there for the life of the thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags, readonly, pure));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags, nomem, pure));
    }
    pointer
}
