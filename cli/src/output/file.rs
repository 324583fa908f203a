//! Output files, which appear whole or not at all.

use std::fs::{self, File, FileType, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The mode of a file that holds names and queries.
pub const PRIVATE: u32 = 0o600;

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// Whether what is written to this path appears on a terminal.
pub fn is_terminal(path: &Path) -> bool {
    is_stdout(path) && io::stdout().is_terminal()
}

/// Whether the links in a folder are the system's, as `/dev/stderr` and `/dev/fd/3` are.
fn has_descriptor_links(folder: &Path) -> bool {
    folder == Path::new("/dev") || folder == Path::new("/dev/fd") || folder == Path::new("/proc/self/fd")
}

/// Replaces `path` with what `fill` writes. `-`, a pipe, a character device and an open descriptor are written
/// in place. Any other link is replaced, never followed.
pub fn write(path: &Path, mode: u32, fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>) -> Result<()> {
    let through = |sink: &mut (dyn Write + Send)| {
        let mut out = BufWriter::with_capacity(64 << 10, sink);
        fill(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    if is_stdout(path) {
        return through(&mut io::stdout());
    }
    let written = || {
        let existing = fs::symlink_metadata(path).map(|found| found.file_type()).ok();
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let is_stream = |kind: FileType| {
            kind.is_fifo() || kind.is_char_device() || kind.is_symlink() && has_descriptor_links(folder)
        };
        if existing.is_some_and(is_stream) {
            return through(&mut File::options().append(true).open(path)?);
        }
        ensure!(
            existing.is_none_or(|kind| kind.is_file() || kind.is_symlink()),
            "it is not a file; name one"
        );
        let mut draft = tempfile::Builder::new()
            .prefix(".waitscope-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)
            .map_err(|error| io::Error::from(error.kind()))?;
        through(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    written().with_context(|| format!("could not write {path:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write(&path, PRIVATE, |out| Ok(out.write_all(b"old")?)).unwrap();
        let failing =
            |out: &mut (dyn Write + Send)| out.write_all(&[0; 1 << 20]).map(|()| anyhow::bail!("halfway"))?;
        assert!(write(&path, PRIVATE, failing).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn an_open_descriptor_keeps_what_it_holds() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        log.write_all(b"old ").unwrap();
        for folder in ["/dev/fd", "/proc/self/fd"] {
            let path = format!("{folder}/{}", std::os::fd::AsRawFd::as_raw_fd(log.as_file()));
            write(path.as_ref(), PRIVATE, |out| Ok(out.write_all(b"new")?)).unwrap();
        }
        assert_eq!(fs::read(log.path()).unwrap(), b"old newnew");
    }

    #[test]
    fn a_link_is_replaced_and_its_target_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (link, target) = (folder.path().join("link"), folder.path().join("target"));
        fs::write(&target, "kept").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        write(&link, PRIVATE, |out| Ok(out.write_all(b"new")?)).unwrap();
        assert_eq!((fs::read(&link).unwrap(), fs::read(&target).unwrap()), (b"new".into(), b"kept".into()));
    }
}
