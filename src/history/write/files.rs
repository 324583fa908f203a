//! Appending blocks to a cluster's files, and removing files.
//!
//! A file is added to only while it is just as this writer left it. So no block ever follows a torn one, whose header
//! would lead a reader past it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::limits::{Limits, spare_bytes};
use crate::Error;
use crate::history::codec::block::{Block, Head, Kind};
use crate::history::folder::{self, FileName};
use crate::history::model::SECOND;
use crate::units::Timestamp;

/// What a file takes on most file systems is a multiple of this.
const PAGE_BYTES: u64 = 4096;

pub struct Files {
    pub folder: PathBuf,
    owner: u32,
    /// The group that may read them, if any may.
    group: Option<u32>,
    /// The file that each kind is added to, and its length.
    current: BTreeMap<Kind, (FileName, u64)>,
}

impl Files {
    /// Creates nothing yet.
    pub fn new(folder: PathBuf, owner: u32, group: Option<u32>) -> Self {
        Self { folder, owner, group, current: BTreeMap::new() }
    }

    fn path(&self, name: &FileName) -> PathBuf {
        self.folder.join(name.spelled())
    }

    pub fn list(&self) -> io::Result<Vec<FileName>> {
        match folder::check_owner(&self.folder, self.owner).map_err(Error::into_io) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            checked => checked.and_then(|()| folder::list(&self.folder)),
        }
    }

    pub fn is_current(&self, name: &FileName) -> bool {
        self.current.get(&name.kind).is_some_and(|(current, _)| current == name)
    }

    /// Has the next block of a kind begin a new file.
    pub fn finish(&mut self, kind: Kind) {
        self.current.remove(&kind);
    }

    /// The file that such a block would be added to, and its length. `None` if it would begin a new one.
    pub fn file_for(&self, kind: Kind, run: u64, at: Timestamp) -> Option<&(FileName, u64)> {
        self.current.get(&kind).filter(|(name, length)| {
            name.run == run
                && name.period().contains(&at)
                && fs::symlink_metadata(self.path(name)).is_ok_and(|it| it.is_file() && it.len() == *length)
        })
    }

    pub fn remove(&self, name: &FileName) -> io::Result<()> {
        match fs::remove_file(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    pub fn remove_expired(&self, limits: &Limits, now: Timestamp) -> io::Result<()> {
        let has_expired = |name: &&FileName| limits.has_expired(name.kind, name.period().end, now);
        self.list()?.iter().filter(has_expired).try_for_each(|name| self.remove(name))
    }

    pub fn make_room(&self, limits: &Limits, incoming: u64) -> io::Result<()> {
        let sized = |name: FileName| {
            let length = fs::symlink_metadata(self.path(&name)).ok()?.len();
            Some((name, length.next_multiple_of(PAGE_BYTES)))
        };
        let files = self.list()?.into_iter().filter_map(sized).collect();
        limits.surplus(files, incoming).iter().try_for_each(|name| self.remove(name))
    }

    /// Returns once the blocks would survive a power cut.
    pub fn append(&mut self, blocks: &[Block], limits: &Limits) -> io::Result<()> {
        if blocks.is_empty() {
            return Ok(());
        }
        let incoming = blocks.iter().map(|it| (it.bytes.len() as u64).next_multiple_of(PAGE_BYTES)).sum();
        self.make_room(limits, incoming)?;
        let folder = self.open_folder(incoming)?;
        // All is written before anything is waited for: a shutdown does not wait long.
        let written: io::Result<Vec<_>> = blocks.iter().map(|block| self.write(block, limits)).collect();
        let synced = written.and_then(|written| {
            written.iter().try_for_each(|(file, _)| file.sync_data())?;
            if written.iter().any(|&(_, is_new)| is_new) { sync_folder(&folder) } else { Ok(()) }
        });
        synced.inspect_err(|_| self.current.clear())
    }

    /// Also says whether the file is new.
    fn write(&mut self, block: &Block, limits: &Limits) -> io::Result<(File, bool)> {
        let kind = block.head.kind.ok_or(io::ErrorKind::InvalidInput)?;
        let (name, length, mut file) = match self.file_for(kind, block.head.run, block.head.span.last) {
            Some((name, length)) => (name.clone(), *length, appending().open(self.path(name))?),
            None => self.create(kind, &block.head, limits).map(|(name, file)| (name, 0, file))?,
        };
        if let Err(error) = file.write_all(&block.bytes) {
            let _ = if length == 0 { self.remove(&name) } else { file.set_len(length) };
            return Err(error);
        }
        self.current.insert(kind, (name, length + block.bytes.len() as u64));
        Ok((file, length == 0))
    }

    fn create(
        &self,
        kind: Kind,
        Head { run, span, .. }: &Head,
        limits: &Limits,
    ) -> io::Result<(FileName, File)> {
        let period = limits.file_period(kind);
        let from = span.last.0.max(0) / period * (period / SECOND);
        let until = from + period / SECOND;
        let mut name =
            FileName { kind, run: *run, first_second: span.numbers.start, from, until, attempt: 0 };
        loop {
            match appending().create_new(true).open(self.path(&name)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => name.attempt += 1,
                created => return created.inspect(|file| self.share(file, 0o640)).map(|file| (name, file)),
            }
        }
    }

    /// If it cannot be given to the group, no other group gets it instead.
    fn share(&self, file: &File, mode: u32) {
        if self.group.is_some() && std::os::unix::fs::fchown(file, None, self.group).is_ok() {
            let _ = file.set_permissions(Permissions::from_mode(mode));
        }
    }

    /// Makes the folder if need be. Fails unless so many bytes may be written there.
    pub fn open_folder(&self, incoming: u64) -> io::Result<File> {
        self.create_folder(&self.folder)?;
        folder::check_owner(&self.folder, self.owner).map_err(Error::into_io)?;
        let folder = File::open(&self.folder)?;
        if incoming > spare_bytes_in(&folder)? {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        Ok(folder)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent().filter(|_| fs::symlink_metadata(path).is_err()) else {
            return Ok(());
        };
        self.create_folder(parent)?;
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            created => created?,
        }
        self.share(&File::open(path)?, 0o750);
        File::open(parent).map_or(Ok(()), |parent| sync_folder(&parent))
    }
}

fn appending() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

/// Some file systems cannot, and need not.
fn sync_folder(folder: &File) -> io::Result<()> {
    folder
        .sync_all()
        .or_else(|error| if error.raw_os_error() == Some(libc::EINVAL) { Ok(()) } else { Err(error) })
}

/// Fails if the folder cannot be written to at all.
fn spare_bytes_in(folder: &File) -> io::Result<u64> {
    let (folder, mut facts) = (folder.as_raw_fd(), MaybeUninit::uninit());
    // SAFETY: the descriptor is open, and the second call fills `facts` when it returns 0.
    let facts = unsafe {
        if libc::faccessat(folder, c".".as_ptr(), libc::W_OK, 0) != 0
            || libc::fstatvfs(folder, facts.as_mut_ptr()) != 0
        {
            return Err(io::Error::last_os_error());
        }
        facts.assume_init()
    };
    Ok(spare_bytes(
        facts.f_blocks.saturating_mul(facts.f_frsize),
        facts.f_bavail.saturating_mul(facts.f_frsize),
    ))
}

/// The group that may read a file, if one may.
pub fn reading_group(file: &fs::Metadata) -> Option<u32> {
    (file.mode() & 0o040 != 0).then(|| file.gid())
}
