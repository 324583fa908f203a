//! Opening a segment to read it.

use std::ffi::c_char;

use super::boundary::guard;
use super::handles::{self, Handle};
use super::pointers::{self, Output};
use super::segment::waitscope_segment;
use super::status::waitscope_status;
use crate::units::Ticks;
use crate::{Generation, Reader};

/// A segment that is open for reading. It writes nothing, takes no lock, and never waits for a writer. Any
/// thread may use it.
pub struct waitscope_reader;

impl Handle for waitscope_reader {
    type Object = Reader;
}

/// Opens a segment's file, read-only.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_reader_open(
    path: *const c_char,
    reader: *mut *mut waitscope_reader,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (path, output) = unsafe { (pointers::path(path)?, Output::new(reader)?) };
        output.write(handles::open(Reader::open(path)?)?)
    })
}

/// Opens a data directory's segment, or the `previous` one from before its last unclean stop. The file must
/// belong to the directory's owner, and name that directory.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_reader_open_data_directory(
    data_directory: *const c_char,
    previous: bool,
    reader: *mut *mut waitscope_reader,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (directory, output) = unsafe { (pointers::path(data_directory)?, Output::new(reader)?) };
        let generation = if previous { Generation::Previous } else { Generation::Current };
        output.write(handles::open(Reader::open_data_directory(directory, generation)?)?)
    })
}

/// Opens a reader on the host's own mapping, which works even if the file has been removed.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_reader_open_segment(
    segment: *mut waitscope_segment,
    reader: *mut *mut waitscope_reader,
) -> waitscope_status {
    guard(|| {
        let segment = handles::get(segment)?.0.clone();
        crate::headroom::ensure()?;
        // SAFETY: the caller's promise.
        unsafe { Output::new(reader) }?.write(handles::open(Reader(segment))?)
    })
}

/// Closes the reader. Rows and cursors that were opened through it stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_reader_close(reader: *mut waitscope_reader) -> waitscope_status {
    guard(|| handles::close(reader))
}

/// Turns the `ticks` of a record into nanoseconds since 1970.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_reader_time(
    reader: *mut waitscope_reader,
    ticks: u64,
    time_ns: *mut i64,
) -> waitscope_status {
    guard(|| {
        let time = handles::get(reader)?.0.time_of(Ticks(ticks));
        // SAFETY: the caller's promise.
        unsafe { Output::new(time_ns) }?.write(time.0)
    })
}
