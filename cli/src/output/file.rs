//! Output files, which appear whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The mode of a file that holds names and queries.
pub const PRIVATE: u32 = 0o600;

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// Whether what is written to this path appears on a terminal.
pub fn is_terminal(path: &Path) -> bool {
    is_stdout(path) && io::stdout().is_terminal()
}

/// Replaces `path` with what `fill` writes. `-`, a pipe and a character device are written in place. A link
/// is replaced, never followed.
pub fn write(path: &Path, mode: u32, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let through = |sink: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(64 << 10, sink);
        fill(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    if is_stdout(path) {
        return through(&mut io::stdout().lock());
    }
    let written = || {
        let existing = fs::symlink_metadata(path).map(|found| found.file_type()).ok();
        let is_stream = existing.is_some_and(|kind| kind.is_fifo() || kind.is_char_device());
        if is_stream || path.starts_with("/dev/fd") {
            return through(&mut File::options().write(true).open(path)?);
        }
        ensure!(
            existing.is_none_or(|kind| kind.is_file() || kind.is_symlink()),
            "it is not a file; name one"
        );
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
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
            |out: &mut dyn Write| out.write_all(&[0; 1 << 20]).map(|()| anyhow::bail!("halfway"))?;
        assert!(write(&path, PRIVATE, failing).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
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
