//! Status codes and their messages.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::io::Write;

use crate::Error;

/// What a call came to. Later releases may add codes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::upper_case_acronyms)]
pub enum waitscope_status {
    /// It worked.
    WAITSCOPE_OK = 0,
    /// No failure: there is nothing more, or nothing yet.
    WAITSCOPE_END = 1,
    /// No failure: the query has no row, or no text, yet. Call `waitscope_execution_add_query`.
    WAITSCOPE_NEW_QUERY = 2,
    /// No failure: some work was done, and there is no row yet. Call again.
    WAITSCOPE_NOT_YET = 3,
    /// A pointer is NULL, or a value is out of range.
    WAITSCOPE_INVALID_ARGUMENT = 10,
    /// The handle is NULL, closed or of another type; or it is a writer of another thread or process.
    WAITSCOPE_INVALID_HANDLE = 11,
    /// The system refused an operation on a file.
    WAITSCOPE_IO_ERROR = 12,
    /// The file is something other than a segment.
    WAITSCOPE_NOT_A_SEGMENT = 13,
    /// The segment is in a format from a later release.
    WAITSCOPE_NEWER_FORMAT = 14,
    /// A part of the segment makes no sense.
    WAITSCOPE_DAMAGED = 15,
    /// The file or link may have been put there by someone else.
    WAITSCOPE_UNTRUSTED = 16,
    /// The data directory leads to no segment, or a directory to no history.
    WAITSCOPE_NO_SEGMENT = 17,
    /// The segment is at its memory limit.
    WAITSCOPE_FULL = 18,
    /// The file system that holds the segment has no room.
    WAITSCOPE_NO_SPACE = 19,
    /// This process is out of memory, or of handles.
    WAITSCOPE_OUT_OF_MEMORY = 20,
    /// Somebody else has the segment's lock or the handle, or keeps changing what is to be read.
    WAITSCOPE_BUSY = 21,
    /// The session has gone.
    WAITSCOPE_NO_SUCH_SESSION = 22,
    /// The session has no ring.
    WAITSCOPE_NO_RING = 23,
    /// This program's calls cannot be wrapped.
    WAITSCOPE_CANNOT_WRAP = 24,
    /// A bug in the library.
    WAITSCOPE_INTERNAL_ERROR = 25,
}

use waitscope_status::*;

const MESSAGES: &[(waitscope_status, &CStr)] = &[
    (WAITSCOPE_OK, c"success"),
    (WAITSCOPE_END, c"nothing more to read"),
    (WAITSCOPE_NEW_QUERY, c"the query is new"),
    (WAITSCOPE_NOT_YET, c"no row yet"),
    (WAITSCOPE_INVALID_ARGUMENT, c"an argument is NULL or out of range"),
    (WAITSCOPE_INVALID_HANDLE, c"the handle is NULL, closed, of another type, or another thread's"),
    (WAITSCOPE_IO_ERROR, c"an operation on a file failed"),
    (WAITSCOPE_NOT_A_SEGMENT, c"the file is not a waitscope segment"),
    (WAITSCOPE_NEWER_FORMAT, c"the segment's format is newer than this library"),
    (WAITSCOPE_DAMAGED, c"the segment is damaged"),
    (WAITSCOPE_UNTRUSTED, c"the file may have been planted"),
    (WAITSCOPE_NO_SEGMENT, c"the data directory has no segment"),
    (WAITSCOPE_FULL, c"the segment is at its memory limit"),
    (WAITSCOPE_NO_SPACE, c"the file system that holds the segment is full"),
    (WAITSCOPE_OUT_OF_MEMORY, c"this process is out of memory or handles"),
    (WAITSCOPE_BUSY, c"the segment or the handle is busy"),
    (WAITSCOPE_NO_SUCH_SESSION, c"there is no such session"),
    (WAITSCOPE_NO_RING, c"the session has no ring"),
    (WAITSCOPE_CANNOT_WRAP, c"this program's calls cannot be wrapped"),
    (WAITSCOPE_INTERNAL_ERROR, c"internal error in waitscope"),
];

/// Why a call does not return `WAITSCOPE_OK`.
pub(super) enum Failure {
    Status(waitscope_status),
    Error(Error),
}

pub(super) type CResult<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<waitscope_status> for Failure {
    fn from(status: waitscope_status) -> Self {
        Self::Status(status)
    }
}

const LAST_ERROR_BYTES: usize = 1024;

thread_local! {
    static LAST_ERROR: Cell<[u8; LAST_ERROR_BYTES]> = const { Cell::new([0; LAST_ERROR_BYTES]) };
}

impl Failure {
    /// Keeps the details of a real failure for `waitscope_last_error`.
    #[cold]
    pub(super) fn report(self) -> waitscope_status {
        let mut text = [0; LAST_ERROR_BYTES];
        // A message that does not fit is cut short.
        let mut room = &mut text[..LAST_ERROR_BYTES - 1];
        let status = match self {
            Self::Status(status @ (WAITSCOPE_END | WAITSCOPE_NEW_QUERY | WAITSCOPE_NOT_YET)) => {
                return status;
            }
            Self::Status(status) => {
                let _ = room.write_all(message(status as i32).to_bytes());
                status
            }
            Self::Error(error) => {
                let _ = write!(room, "{error}");
                status_of(&error)
            }
        };
        LAST_ERROR.set(text);
        status
    }
}

fn status_of(error: &Error) -> waitscope_status {
    match error {
        Error::InvalidArgument(_) | Error::BadQuestion(_) => WAITSCOPE_INVALID_ARGUMENT,
        Error::Io { .. } | Error::OtherClock(_) => WAITSCOPE_IO_ERROR,
        Error::NotASegment(_) => WAITSCOPE_NOT_A_SEGMENT,
        Error::NewerFormat(..) => WAITSCOPE_NEWER_FORMAT,
        Error::Damaged(_) => WAITSCOPE_DAMAGED,
        Error::Untrusted(..) => WAITSCOPE_UNTRUSTED,
        Error::NoSegment(..) | Error::NoHistory(..) => WAITSCOPE_NO_SEGMENT,
        Error::Full => WAITSCOPE_FULL,
        Error::NoSpace => WAITSCOPE_NO_SPACE,
        Error::OutOfMemory => WAITSCOPE_OUT_OF_MEMORY,
        Error::Busy => WAITSCOPE_BUSY,
        Error::NoSuchSession(_) => WAITSCOPE_NO_SUCH_SESSION,
        Error::NoRing(_) => WAITSCOPE_NO_RING,
        Error::CannotWrap(_) => WAITSCOPE_CANNOT_WRAP,
    }
}

fn message(status: i32) -> &'static CStr {
    MESSAGES.iter().find(|(known, _)| *known as i32 == status).map_or(c"unknown status", |(_, text)| text)
}

/// What a status means, as a string that is never NULL and never freed.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_status_message(status: i32) -> *const c_char {
    message(status).as_ptr()
}

/// The details of this thread's latest failure: what happened, to what, and what to do. Never NULL, and valid
/// until the thread's next failure. A writer's handle that is refused leaves no details.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_last_error() -> *const c_char {
    LAST_ERROR.with(|text| text.as_ptr().cast())
}

/// The library's version, such as "1.0.0".
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
