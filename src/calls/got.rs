//! Rewrites entries of the executable's global offset table.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, ptr};

use super::executable::{executable, resolve};
use crate::{Error, Result};

/// What a wrapper is needed for: a set of these bits.
pub(crate) const FOR_WAITS: u8 = 1;
pub(crate) const FOR_FILES: u8 = 2;

/// A replacement for an imported function.
pub(super) struct Wrapper {
    pub(super) name: &'static str,
    pub(super) purposes: u8,
    pub(super) function: *const (),
    /// Where `function` looks for the function that it replaces.
    pub(super) original: &'static AtomicUsize,
}

struct Change {
    entry: &'static AtomicUsize,
    before: usize,
    original: usize,
    wrapper: &'static Wrapper,
}

/// All that is to be written, worked out before anything is.
pub(super) struct Patch {
    changes: Vec<Change>,
    /// The pages that must be made writable meanwhile. Empty if no entry is read-only.
    read_only: Range<usize>,
}

// SAFETY: the only pointers in it are the addresses of functions.
unsafe impl Send for Patch {}

impl Patch {
    /// Allocates little: each hole that this leaves in a postmaster's heap can cost every child a page fault.
    pub(super) fn plan(wrappers: &'static [Wrapper]) -> Result<Self> {
        let executable = executable()?;
        let mut changes = Vec::with_capacity(wrappers.len());
        for import in executable.imports()? {
            let Some(wrapper) =
                wrappers.iter().find(|wrapper| wrapper.name.as_bytes() == import.name.to_bytes())
            else {
                continue;
            };
            if !executable.is_data(import.entry) || !import.entry.is_multiple_of(align_of::<usize>()) {
                return Err(Error::CannotWrap(format!(
                    "its GOT entry for {} is not plain data",
                    wrapper.name
                )));
            }
            // SAFETY: the entry is an aligned word of the executable, which others read and write only whole.
            let entry = unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(import.entry)) };
            let before = entry.load(Ordering::Relaxed);
            let original = if !executable.contains(before) {
                // Zero is a weak import that nothing defines.
                (before != 0 && before != wrapper.function as usize).then_some(before)
            } else if import.may_be_lazy {
                resolve(import.name, &executable)
            } else {
                // The address of the executable's own PLT stub, whose entry is wrapped instead.
                None
            };
            changes.extend(original.map(|original| Change { entry, before, original, wrapper }));
        }
        if changes.iter().all(|change| change.wrapper.purposes & FOR_WAITS == 0) {
            return Err(Error::CannotWrap(
                "it imports none of the libc calls in which a server waits".into(),
            ));
        }
        let pages = executable.read_only_pages();
        let needs_pages = changes.iter().any(|change| pages.contains(&change.entry.as_ptr().addr()));
        Ok(Self { changes, read_only: if needs_pages { pages } else { 0..0 } })
    }

    /// Whether each entry still holds what it did when this was planned.
    pub(super) fn is_current(&self) -> bool {
        self.changes.iter().all(|change| change.entry.load(Ordering::Relaxed) == change.before)
    }

    /// Does the one part of [`Self::apply`] that the system can refuse, and undoes it.
    pub(super) fn rehearse(&self) -> Result<()> {
        self.make_writable()?;
        self.make_read_only()
    }

    /// Puts in the wrappers that have any of these purposes.
    pub(super) fn apply(&self, purposes: u8) -> Result<()> {
        self.make_writable()?;
        for change in self.changes.iter().filter(|change| change.wrapper.purposes & purposes != 0) {
            change.wrapper.original.store(change.original, Ordering::Relaxed);
            // Release: a signal handler or another thread that finds the wrapper must find its original.
            change.entry.store(change.wrapper.function as usize, Ordering::Release);
        }
        self.make_read_only().inspect_err(|_| {
            for change in &self.changes {
                change.entry.store(change.before, Ordering::Relaxed);
            }
        })
    }

    fn make_writable(&self) -> Result<()> {
        self.protect(libc::PROT_READ | libc::PROT_WRITE, "writable")
    }

    fn make_read_only(&self) -> Result<()> {
        self.protect(libc::PROT_READ, "read-only again")
    }

    fn protect(&self, protection: c_int, wanted: &str) -> Result<()> {
        let (start, length) = (ptr::with_exposed_provenance_mut(self.read_only.start), self.read_only.len());
        // SAFETY: these pages hold only relocated data, and stay readable.
        if length == 0 || unsafe { libc::mprotect(start, length, protection) } == 0 {
            return Ok(());
        }
        let cause = io::Error::last_os_error();
        Err(Error::CannotWrap(format!(
            "could not make its GOT {wanted}: {cause}; allow mprotect in the program's security policy"
        )))
    }
}
