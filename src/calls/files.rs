//! Which descriptors are relations' files.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::postgres::files::relation_file;
use crate::writer::files::OpenFile;
use crate::writer::hooks::with_hooked;

/// Waits on higher descriptors have no relation.
const DESCRIPTORS: usize = 1 << 16;

/// No descriptor from this one on has been a relation's, so their pages of the table are never touched.
static FIRST_UNUSED: AtomicU32 = AtomicU32::new(0);
#[unsafe(link_section = ".bss.files")]
static FILES: [OpenFile; DESCRIPTORS] = [const { OpenFile::closed() }; DESCRIPTORS];

#[inline(always)]
fn file(fd: c_int) -> Option<&'static OpenFile> {
    ((fd as u32) < FIRST_UNUSED.load(Relaxed)).then(|| &FILES[fd as usize % DESCRIPTORS])
}

/// # Safety
///
/// The kernel has just opened `path` as `fd`, so it is a C string.
pub(super) unsafe fn opened(fd: c_int, path: *const c_char) {
    // SAFETY: the caller's promise.
    let key = relation_file(unsafe { CStr::from_ptr(path) }.to_bytes());
    if key.is_some() && (fd as usize) < DESCRIPTORS {
        FIRST_UNUSED.fetch_max(fd as u32 + 1, Relaxed);
    }
    file(fd).inspect(|file| file.set(key));
}

pub(super) fn closing(fd: c_int) {
    file(fd).inspect(|file| file.set(None));
}

/// Tells the hooked writer which descriptor its open wait is on. Only for that writer's thread.
#[inline(always)]
pub(super) fn using(fd: c_int) {
    if let Some(file) = file(fd) {
        with_hooked(|writer| writer.note_file(file));
    }
}
