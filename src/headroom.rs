//! Running out of memory without aborting.
//!
//! A failed allocation aborts a Rust program, and an abort in one backend restarts the whole server. Large
//! vectors are reserved fallibly. The many small allocations between them are covered by asking first for more
//! than they can add up to, and giving it straight back: the C library keeps it for this process.
//!
//! That is done for each row, because the host allocates between two rows and may take what was there. It touches
//! no page, and glibc serves it from the top of its heap in about 40 ns.

use std::alloc::{Layout, alloc};
use std::mem::MaybeUninit;

use crate::{Error, Result};

/// More than one step takes: the names, a session, a query, a batch of a trace.
const BYTES: usize = 2 << 20;

/// Fails unless the small allocations of one more step will succeed.
pub fn ensure() -> Result<()> {
    probe(BYTES)
}

/// The same, for a step that takes up to so many bytes more.
pub fn ensure_for(bytes: usize) -> Result<()> {
    probe(BYTES + bytes)
}

/// The same for a few messages. A process that forks the server's others may use only this: once glibc has been
/// given back 128 kB or more, it serves all blocks of that size differently, and so would in every child.
pub fn ensure_little() -> Result<()> {
    probe(64 << 10)
}

fn probe(bytes: usize) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(bytes)?;
    std::hint::black_box(&probe);
    Ok(())
}

/// `Box::new_uninit`, but with an error where that would abort.
pub fn empty_box<T>() -> Result<Box<MaybeUninit<T>>> {
    const { assert!(size_of::<T>() != 0) };
    // SAFETY: the layout is not empty, and a box may own what the global allocator gave for its type's layout.
    unsafe {
        let room = alloc(Layout::new::<T>());
        if room.is_null() { Err(Error::OutOfMemory) } else { Ok(Box::from_raw(room.cast())) }
    }
}
