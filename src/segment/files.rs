//! Where a segment's file lives, how it is found, and when it is removed.
//!
//! Its name is `waitscope-DEVICE-INODE-RANDOM`, after the data directory that it belongs to. Two links in that
//! directory point to the current generation and to the one before the last unclean stop. A link is never
//! believed by itself: the file must belong to the directory's owner, and its header must name the directory.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Read};
use std::mem::offset_of;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::names::{NameKind, Property};
use super::{Config, Segment};
use crate::format::header::{FileId, Header, MAGIC};
use crate::postgres::LINK_DIRECTORY;
use crate::units::Timestamp;
use crate::{Error, Result};

const PREFIX: &str = "waitscope-";
/// A name holds a path's pieces in this size. They are cut at any byte, so each is spelled in hexadecimal.
const PATH_PIECE: usize = 64;

/// Which of a data directory's segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// That of the latest start.
    Current,
    /// That of the start before the last immediate stop or death of the server.
    Previous,
}

impl Generation {
    fn link(self, data_directory: &Path) -> PathBuf {
        let name = if self == Self::Current { "waitscope" } else { "waitscope.previous" };
        data_directory.join(LINK_DIRECTORY).join(name)
    }
}

/// One of a file's times, or 0 if it has none.
fn timestamp(time: io::Result<SystemTime>) -> Timestamp {
    let since = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Timestamp(since.map_or(0, |since| since.as_nanos() as i64))
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino(), born_at: timestamp(metadata.created()) }
    }

    fn name_prefix(&self) -> String {
        format!("{PREFIX}{:x}-{:x}-", self.device, self.inode)
    }
}

pub(super) struct NewFile {
    pub file: File,
    pub path: PathBuf,
    pub id: FileId,
    pub data_directory: FileId,
    pub segment_id: u64,
}

/// Makes an empty file for a segment, after removing the generations that are no longer wanted.
pub(super) fn create_file(config: &Config) -> Result<NewFile> {
    let directory = std::path::absolute(&config.directory).map_err(Error::io("find", &config.directory))?;
    let mut served = None;
    if let Some(data_directory) = &config.data_directory {
        let metadata = fs::metadata(data_directory).map_err(Error::io("examine", data_directory))?;
        keep_one_generation(&directory, data_directory, &metadata)?;
        served = Some(metadata);
    }
    let directory_id = served.as_ref().map(FileId::of).unwrap_or_default();

    let (mut random, source) = ([0; 8], Path::new("/dev/urandom"));
    File::open(source)
        .and_then(|mut file| file.read_exact(&mut random))
        .map_err(Error::io("read", source))?;
    let segment_id = u64::from_le_bytes(random);
    let path = directory.join(format!("{}{segment_id:016x}", directory_id.name_prefix()));
    let mut options = OpenOptions::new();
    let file = options.read(true).write(true).create_new(true).mode(0o600).open(&path);
    let file = file.map_err(Error::io("create", &path))?;
    // If the file cannot be given to the data directory's group, no other group gets it instead.
    if config.group_readable
        && std::os::unix::fs::fchown(&file, None, served.map(|served| served.gid())).is_ok()
    {
        let _ = file.set_permissions(fs::Permissions::from_mode(0o640));
    }
    let id = FileId::of(&file.metadata().map_err(Error::io("examine", &path))?);
    Ok(NewFile { file, path, id, data_directory: directory_id, segment_id })
}

/// The files that may be segments of a data directory, in `directory` or wherever its links lead, each as it opens.
fn generations(
    directory: &Path,
    data_directory: &Path,
    served: &Metadata,
) -> Vec<(PathBuf, Result<Segment>)> {
    let prefix = FileId::of(served).name_prefix();
    let linked =
        [Generation::Current, Generation::Previous].map(|which| fs::read_link(which.link(data_directory)));
    let mut paths: Vec<_> = files_named(directory, &prefix).chain(linked.into_iter().flatten()).collect();
    paths.retain(|path| has_prefix(path, &prefix));
    paths.sort();
    paths.dedup();
    paths.into_iter().map(|path| (path.clone(), open_for(&path, served))).collect()
}

/// Whether a file was opened, is the data directory's owner's, and yet cannot be read as a segment.
fn is_not_understood(error: &Error) -> bool {
    matches!(error, Error::NotASegment(_) | Error::NewerFormat(..) | Error::Damaged(_))
}

/// Whether a start died while making the file, so that it holds nothing: it is all zeros, or its header has
/// neither a version nor a session.
fn was_never_finished(path: &Path) -> io::Result<bool> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)?;
    let word = |offset: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, offset as u64).ok().map(|()| u64::from_le_bytes(bytes))
    };
    let header =
        [offset_of!(Header, magic), offset_of!(Header, version), offset_of!(Header, guarded.0.last_session)];
    if header.map(word) == [Some(MAGIC), Some(0), Some(0)] {
        return Ok(true);
    }
    let first_content = io::BufReader::new(&file).bytes().find(|byte| !matches!(byte, Ok(0)));
    Ok(first_content.transpose()?.is_none())
}

/// Keeps the newest segment that served a client, or else the newest, as the previous generation. A file that is
/// not understood is never removed. If it is the newer, the link leads to it, so that whoever asks is told.
fn keep_one_generation(directory: &Path, data_directory: &Path, served: &Metadata) -> Result<()> {
    let (mut ours, mut kept) = (Vec::new(), Vec::new());
    for (path, opened) in generations(directory, data_directory, served) {
        match opened {
            Ok(segment) if !segment.is_running() => {
                ours.push((segment.header().served.get() != 0, segment.creation.created_at, path))
            }
            Err(error) if is_not_understood(&error) => match was_never_finished(&path) {
                Ok(true) => drop(fs::remove_file(&path)),
                _ => kept.push((true, timestamp(fs::metadata(&path).and_then(|it| it.modified())), path)),
            },
            _ => {}
        }
    }
    ours.sort();
    kept.extend(ours.pop());
    for (.., displaced) in ours {
        let _ = fs::remove_file(displaced);
    }
    set_link(Generation::Current, data_directory, None)?;
    set_link(Generation::Previous, data_directory, kept.iter().max().map(|(.., path)| &**path))
}

/// Makes a finished segment the current generation of its data directory.
pub(super) fn announce(segment: &Segment, config: &Config) -> Result<()> {
    let Some(data_directory) = &config.data_directory else { return Ok(()) };
    let absolute = std::path::absolute(data_directory).map_err(Error::io("find", data_directory))?;
    for (number, piece) in
        (Property::DataDirectory as u64..).zip(absolute.as_os_str().as_bytes().chunks(PATH_PIECE))
    {
        let spelled: String = piece.iter().map(|byte| format!("{byte:02x}")).collect();
        segment.set_name(NameKind::Property, number, spelled.as_bytes())?;
    }
    set_link(Generation::Current, data_directory, Some(&segment.path))
}

fn set_link(generation: Generation, data_directory: &Path, target: Option<&Path>) -> Result<()> {
    let link = generation.link(data_directory);
    if fs::read_link(&link).ok().as_deref() == target && target.is_some() {
        return Ok(());
    }
    let _ = fs::remove_file(&link);
    let Some(target) = target else { return Ok(()) };
    let _ = fs::create_dir(data_directory.join(LINK_DIRECTORY));
    std::os::unix::fs::symlink(target, &link).map_err(Error::io("create the link", &link))
}

impl Segment {
    /// The data directory that the segment says it belongs to.
    pub fn data_directory(&self) -> Option<PathBuf> {
        let numbers = (Property::DataDirectory as u64..).take(libc::PATH_MAX as usize / PATH_PIECE);
        let mut path = Vec::new();
        for piece in numbers.map_while(|number| self.name(NameKind::Property, number)) {
            for pair in piece.bytes().chunks(2) {
                path.push(u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()?);
            }
        }
        (!path.is_empty()).then(|| std::ffi::OsString::from_vec(path).into())
    }

    /// Whether a directory is still the one that the segment was made for.
    pub fn serves(&self, directory: &Path) -> bool {
        fs::metadata(directory).is_ok_and(|served| FileId::of(&served) == self.creation.data_directory)
    }

    /// A sentence for each file of its data directory that is kept only because it is not understood.
    pub fn notices(&self) -> Vec<String> {
        let (Some(directory), Some(data_directory)) = (self.path.parent(), self.data_directory()) else {
            return Vec::new();
        };
        let found =
            fs::metadata(&data_directory).map(|served| generations(directory, &data_directory, &served));
        let notice = |(path, opened): (PathBuf, Result<Segment>)| {
            let why = opened.err().filter(is_not_understood)?;
            let kilobytes = fs::metadata(&path).ok()?.len().div_ceil(1024);
            Some(format!(
                "the earlier segment {path:?} cannot be read, and keeps its {kilobytes} kB until you remove it: {why}"
            ))
        };
        found.into_iter().flatten().filter_map(notice).collect()
    }

    /// Removes the file and the link to it. Those who have it mapped keep their view.
    pub fn remove(&self) -> Result<()> {
        if let Some(directory) = self.data_directory()
            && fs::read_link(Generation::Current.link(&directory)).is_ok_and(|target| target == self.path)
        {
            set_link(Generation::Current, &directory, None)?;
        }
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Error::io("remove", &self.path)(error))
            }
            _ => Ok(()),
        }
    }
}

fn has_prefix(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}

fn files_named(directory: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(move |path| has_prefix(path, prefix))
}

/// Opens without blocking on a pipe, and without taking a terminal.
fn open_file(path: &Path, flags: i32) -> Result<File> {
    let flags = flags | libc::O_NONBLOCK | libc::O_NOCTTY;
    OpenOptions::new().read(true).custom_flags(flags).open(path).map_err(Error::io("open", path))
}

/// Opens a file that the user has named.
pub fn open_named(path: &Path) -> Result<Segment> {
    Segment::open(open_file(path, 0)?, path)
}

/// Opens a file that only `owner` can have written.
fn open_owned(path: &Path, owner: u32) -> Result<Segment> {
    let untrusted = |why| Err(Error::Untrusted(path.to_owned(), why));
    if !fs::symlink_metadata(path).map_err(Error::io("open", path))?.is_file() {
        return untrusted("it is not a plain file");
    }
    let file = open_file(path, libc::O_NOFOLLOW)?;
    let metadata = file.metadata().map_err(Error::io("examine", path))?;
    if metadata.uid() != owner {
        return untrusted("it does not belong to the owner of the data directory");
    }
    if metadata.mode() & 0o022 != 0 {
        return untrusted("other users can write to it");
    }
    Segment::open(file, path)
}

fn open_for(path: &Path, served: &Metadata) -> Result<Segment> {
    let segment = open_owned(path, served.uid())?;
    if segment.creation.data_directory != FileId::of(served) {
        return Err(Error::Untrusted(
            path.to_owned(),
            "it belongs to another data directory, of which this may be a copy",
        ));
    }
    Ok(segment)
}

/// Opens a data directory's segment.
pub fn open_generation(data_directory: &Path, generation: Generation) -> Result<Segment> {
    let served =
        fs::metadata(data_directory).map_err(Error::io("examine the data directory", data_directory))?;
    let missing = |why: String| Error::NoSegment(data_directory.to_owned(), why);
    let link = generation.link(data_directory);
    let target = fs::read_link(&link).map_err(|error| match (error.kind(), generation) {
        (io::ErrorKind::NotFound, Generation::Current) => missing(
            "its server was shut down cleanly, has not loaded waitscope, or logged why it could not make one. \
             Start it with waitscope in shared_preload_libraries"
                .into(),
        ),
        (io::ErrorKind::NotFound, Generation::Previous) => {
            missing("there is a previous one only after an immediate stop or the postmaster's death".into())
        }
        _ => Error::io("read the link", &link)(error),
    })?;
    open_for(&target, &served).map_err(|error| match error {
        Error::Io { source, .. } if source.kind() == io::ErrorKind::NotFound => missing(format!(
            "{target:?} was removed, as a reboot or systemd's RemoveIPC does, or is in another mount namespace; \
             a server that is running still shows its data in SQL, and makes a new file when restarted"
        )),
        error => error,
    })
}

/// The segments in a directory that are this user's own, or that their data directory points to.
pub fn discover(directory: &Path) -> Vec<Segment> {
    // SAFETY: the call takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    let trusted = |path: PathBuf| {
        let owner = fs::symlink_metadata(&path).ok()?.uid();
        let segment = open_owned(&path, owner).ok()?;
        let is_linked = |generation| {
            let linked = segment.data_directory().and_then(|path| open_generation(&path, generation).ok());
            linked.is_some_and(|linked| linked.path.file_name() == path.file_name() && !segment.is_copy)
        };
        (owner == user || is_linked(Generation::Current) || is_linked(Generation::Previous))
            .then_some(segment)
    };
    let mut segments: Vec<_> = files_named(directory, PREFIX).filter_map(trusted).collect();
    segments.sort_by_key(|segment| segment.creation.created_at);
    segments
}
