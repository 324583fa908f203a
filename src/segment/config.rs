//! What a host asks for.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::store::{MAX_SEGMENT_BYTES, is_tmpfs};
use crate::format::tables::Table;
use crate::{Error, Result};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// How to make a segment.
#[derive(Clone, Debug)]
pub struct Config {
    /// A directory on tmpfs.
    pub directory: PathBuf,
    /// The directory that the host serves, if the segment is to be found through it.
    pub data_directory: Option<PathBuf>,
    pub group_readable: bool,
    pub monotonic_clock: bool,
    /// `None` is 256 MiB or twice the statistics of `max_processes`, within a quarter of the free space.
    pub max_bytes: Option<u64>,
    pub ring_bytes: u64,
    /// Live sessions and orphans together.
    pub max_sessions: u64,
    /// The most sessions that are live at once, if the host knows. Rings leave room for their statistics.
    pub max_processes: Option<u64>,
    pub max_queries: u64,
    pub history_seconds: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            directory: "/dev/shm".into(),
            data_directory: None,
            group_readable: false,
            monotonic_clock: false,
            max_bytes: None,
            ring_bytes: MIB,
            max_sessions: 4096,
            max_processes: None,
            max_queries: Self::DEFAULT_QUERIES,
            history_seconds: 3600,
        }
    }
}

impl Config {
    pub const DEFAULT_QUERIES: u64 = 5000;

    pub(super) fn check(&self) -> Result<()> {
        if !(8 * KIB..=32 * MIB).contains(&self.ring_bytes) {
            return Err(Error::InvalidArgument("the ring size must be from 8 kB to 32 MB"));
        }
        if self.max_bytes.is_some_and(|bytes| !(MIB..=MAX_SEGMENT_BYTES).contains(&bytes)) {
            return Err(Error::InvalidArgument("the memory limit must be from 1 MB to 64 GB"));
        }
        Ok(())
    }

    /// The memory limit. Fails unless the directory will do.
    pub(super) fn limit(&self) -> Result<u64> {
        let free = free_bytes(&self.directory)?;
        let statistics = self.max_processes.unwrap_or(0) * Table::Bodies.stride();
        let ample = (2 * statistics).next_multiple_of(MIB).clamp(256 * MIB, MAX_SEGMENT_BYTES);
        Ok(self.max_bytes.unwrap_or((free / 4).clamp(MIB, ample)))
    }
}

/// The free space in `directory`, which must be on tmpfs.
fn free_bytes(directory: &Path) -> Result<u64> {
    let failure = Error::io("use the directory", directory);
    let name = CString::new(directory.as_os_str().as_bytes())
        .map_err(|_| Error::InvalidArgument("the directory's name holds a zero byte"))?;
    let mut facts = MaybeUninit::uninit();
    // SAFETY: the name is a C string, and the call fills `facts` when it returns 0.
    let facts = match unsafe { libc::statfs(name.as_ptr(), facts.as_mut_ptr()) } {
        // SAFETY: as above.
        0 => unsafe { facts.assume_init() },
        _ => return Err(failure(std::io::Error::last_os_error())),
    };
    if !is_tmpfs(&facts) {
        return Err(failure(std::io::Error::other(
            "it is not on tmpfs, and writing back to a disk would stall the waits that are timed",
        )));
    }
    // A tmpfs with no size limit reports no blocks at all.
    Ok(if facts.f_blocks == 0 { u64::MAX } else { facts.f_bavail.saturating_mul(facts.f_bsize as u64) })
}
