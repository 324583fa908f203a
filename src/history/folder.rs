//! Where a cluster's files of history are, and what their names say.
//!
//! Each cluster has a folder of its own in the history directory. Its name is made of the system identifier and of
//! what tells the data directory from a copy, so neither another cluster nor a copy ever looks into it.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::codec::block::Kind;
use super::model::SECOND;
use crate::format::header::FileId;
use crate::postgres::{LINK_DIRECTORY, system_identifier};
use crate::units::Timestamp;
use crate::{Error, Result};

/// The history directory, from the data directory, unless [`link`] leads to another.
pub fn default_directory() -> PathBuf {
    Path::new(LINK_DIRECTORY).join("waitscope.history")
}

fn link(data_directory: &Path) -> PathBuf {
    data_directory.join(LINK_DIRECTORY).join("waitscope.history_directory")
}

/// Lets readers find the history directory, with the server running or not.
pub fn announce(data_directory: &Path, directory: &Path) -> io::Result<()> {
    let (link, directory) = (link(data_directory), data_directory.join(directory));
    let target = (directory != data_directory.join(default_directory())).then_some(directory);
    if fs::read_link(&link).ok() == target {
        return Ok(());
    }
    let _ = fs::remove_file(&link);
    target.map_or(Ok(()), |target| std::os::unix::fs::symlink(target, link))
}

/// A data directory's folder in a history directory. The device is no part of its name, since that may change at a reboot.
///
/// A snapshot of a file system keeps inodes and times of birth. It has its own copy of the default directory, but
/// shares any other with its original, and so is told from that by where it is.
pub fn own(data_directory: &Path, directory: &Path) -> Result<PathBuf> {
    let metadata = fs::metadata(data_directory).map_err(Error::io("examine", data_directory))?;
    let system = system_identifier(data_directory).map_err(Error::io("identify", data_directory))?;
    let FileId { inode, born_at, .. } = FileId::of(&metadata);
    let (mut name, directory) =
        (format!("{system}-{inode:x}-{:x}", born_at.0), data_directory.join(directory));
    if directory != data_directory.join(default_directory()) {
        let path = fs::canonicalize(data_directory).map_err(Error::io("find", data_directory))?;
        let machine = fs::read("/etc/machine-id").unwrap_or_default();
        name +=
            &format!("-{:08x}", crc32fast::hash(&[path.as_os_str().as_encoded_bytes(), &machine].concat()));
    }
    Ok(directory.join(name))
}

/// Fails unless only `owner` can have filled the folder.
pub fn check_owner(folder: &Path, owner: u32) -> Result<()> {
    let metadata = fs::symlink_metadata(folder).map_err(Error::io("open", folder))?;
    if metadata.is_dir() && metadata.uid() == owner && metadata.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(Error::Untrusted(folder.to_owned(), "it is not a folder that only the server's user can write to"))
}

/// A data directory's own folder, if it has one.
pub fn find(data_directory: &Path) -> Result<Option<PathBuf>> {
    let directory = fs::read_link(link(data_directory)).unwrap_or_else(|_| default_directory());
    let folder = own(data_directory, &directory)?;
    let owner = fs::metadata(data_directory).map_err(Error::io("examine", data_directory))?.uid();
    match check_owner(&folder, owner) {
        Err(Error::Io { source, .. }) if source.kind() == io::ErrorKind::NotFound => Ok(None),
        checked => checked.map(|()| Some(folder)),
    }
}

/// The folders in a history directory that hold any history.
pub fn clusters(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory)?.flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
    folders.retain(|folder| list(folder).is_ok_and(|files| !files.is_empty()));
    folders.sort();
    Ok(folders)
}

/// A file holds blocks of one kind and one run, in the order of their seconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    pub kind: Kind,
    pub run: u64,
    pub first_second: u64,
    /// In whole seconds: its blocks are from no earlier than this, and from before the next.
    pub from: i64,
    pub until: i64,
    /// Tells apart files that are alike in all else.
    pub attempt: u32,
}

fn word(kind: Kind) -> &'static str {
    match kind {
        Kind::Days => "days",
        Kind::Hours => "hours",
        Kind::RecentMinute => "recent",
        Kind::Minutes => "minutes",
        Kind::RecentSecond | Kind::Seconds => "seconds",
        Kind::Texts => "texts",
        Kind::LateNames => "names",
        Kind::Incidents => "locks",
    }
}

impl FileName {
    fn parse(name: &str) -> Option<Self> {
        let parts: Vec<_> = name.strip_suffix(".wsh")?.split('-').collect();
        let &[kind, from, until, run, first_second, attempt] = &parts[..] else { return None };
        let parsed = Self {
            kind: Kind::ALL.into_iter().rfind(|&it| word(it) == kind)?,
            run: u64::from_str_radix(run, 16).ok()?,
            first_second: first_second.parse().ok()?,
            from: from.parse().ok()?,
            until: until.parse().ok()?,
            attempt: attempt.parse().ok()?,
        };
        (parsed.spelled() == name).then_some(parsed)
    }

    pub fn spelled(&self) -> String {
        let Self { kind, run, first_second, from, until, attempt } = self;
        format!("{}-{from}-{until}-{run:016x}-{first_second}-{attempt}.wsh", word(*kind))
    }

    pub fn period(&self) -> Range<Timestamp> {
        Timestamp(self.from.saturating_mul(SECOND))..Timestamp(self.until.saturating_mul(SECOND))
    }
}

/// The files of history in a folder, by kind, run and first second. Other files are not ours to read or remove.
pub fn list(folder: &Path) -> io::Result<Vec<FileName>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.extend(entry?.file_name().to_str().and_then(FileName::parse));
    }
    names.sort();
    Ok(names)
}

/// Opens a plain file, and blocks on no pipe.
pub fn open(path: &Path) -> io::Result<File> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_NOFOLLOW;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}
