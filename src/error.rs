//! What can go wrong.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::units::SessionId;

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure. Its text says what happened, to what, and what to do next.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// An argument is out of range.
    InvalidArgument(&'static str),
    /// The system refused an operation on a file.
    Io {
        /// The operation, as a verb.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's answer.
        source: io::Error,
    },
    /// The file is something other than a segment.
    NotASegment(PathBuf),
    /// The file is a segment in a format from a later release.
    NewerFormat(PathBuf, u32),
    /// A part of the segment makes no sense.
    Damaged(&'static str),
    /// The file or link may have been put there by someone else.
    Untrusted(PathBuf, &'static str),
    /// A data directory leads to no segment, for the reason given.
    NoSegment(PathBuf, String),
    /// A directory has no history, for the reason given.
    NoHistory(PathBuf, String),
    /// The segment is at its memory limit.
    Full,
    /// The file system that holds the segment has no room.
    NoSpace,
    /// This process has no memory for the answer.
    OutOfMemory,
    /// Another process holds the segment's lock, or keeps changing what is to be read.
    Busy,
    /// The session has gone, and left no orphan.
    NoSuchSession(SessionId),
    /// The session has never traced, got no ring, or has stopped tracing and had to give its ring up.
    NoRing(SessionId),
    /// This executable's calls cannot be wrapped, for the reason given.
    CannotWrap(String),
    /// A question to history makes no sense, for the reason given.
    BadQuestion(String),
    /// The segment's clock is not this process's, and the difference is not known.
    OtherClock(PathBuf),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }
}

impl Error {
    /// For a failure that is kept as an `errno`.
    pub(crate) fn into_io(self) -> io::Error {
        match self {
            Self::Io { source, .. } => source,
            Self::OutOfMemory => io::Error::from_raw_os_error(libc::ENOMEM),
            Self::Untrusted(..) => io::Error::from_raw_os_error(libc::EPERM),
            other => io::Error::other(other),
        }
    }
}

impl From<std::collections::TryReserveError> for Error {
    fn from(_: std::collections::TryReserveError) -> Self {
        Self::OutOfMemory
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidArgument(what) => write!(out, "{what}"),
            Self::BadQuestion(why) => write!(out, "{why}"),
            Self::Io { action, path, source } => write!(out, "could not {action} {path:?}: {source}"),
            Self::NotASegment(path) => write!(out, "{path:?} is not a waitscope segment"),
            Self::NewerFormat(path, version) => write!(
                out,
                "{path:?} has segment format {version}, which is newer than this release reads; upgrade waitscope"
            ),
            Self::Damaged(what) => write!(out, "the segment is damaged: {what}"),
            Self::Untrusted(path, why) => write!(out, "refusing to trust {path:?}: {why}"),
            Self::NoSegment(directory, why) => write!(out, "no segment for {directory:?}: {why}"),
            Self::NoHistory(directory, why) => write!(out, "no history in {directory:?}: {why}"),
            Self::Full => write!(out, "the segment is at its memory limit; raise the limit"),
            Self::NoSpace => write!(out, "the file system that holds the segment is full; free some space"),
            Self::OutOfMemory => write!(out, "out of memory"),
            Self::Busy => write!(out, "the segment is busy, perhaps because a process is stopped; try again"),
            Self::NoSuchSession(id) => write!(out, "there is no session {id}; it may have ended"),
            Self::NoRing(id) => write!(out, "session {id} has no ring; set its capture to trace"),
            Self::CannotWrap(why) => write!(out, "cannot wrap this program's calls: {why}"),
            Self::OtherClock(path) => write!(
                out,
                "could not use the clock of {path:?}: its server seems to be in another time namespace, whose \
                 offset is not known, so every wait in progress would have a wrong age; run this in the server's \
                 namespace, as with `nsenter --time`"
            ),
        }
    }
}

impl std::error::Error for Error {}
