//! Finds what to read from the options and the environment.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueHint};
use tempfile::NamedTempFile;
use waitscope::history::Store;
use waitscope::model::{Info, Text};
use waitscope::{Error, Generation, Reader, Timestamp};

use super::Source;
use crate::output::console::note;
use crate::output::text;
use crate::saved::{MAX_FILE_BYTES, Saved};

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "What to read")]
pub struct Place {
    /// The server's data directory [default: $PGDATA, else the only cluster that has a segment]
    #[arg(short = 'D', long, global = true, value_name = "DATADIR", value_hint = ValueHint::DirPath)]
    pub pgdata: Option<PathBuf>,
    /// A saved file, a segment or a folder of history; - is standard input
    #[arg(long, global = true, id = "file", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub file: Option<PathBuf>,
    /// The segment that the last start kept, after an immediate stop or the postmaster's death
    #[arg(long, global = true)]
    pub previous: bool,
    /// Where to look for segments: the server's waitscope.directory [default: /dev/shm]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub directory: Option<PathBuf>,
}

impl Place {
    /// What is wrong with these options together, if anything.
    pub fn conflict(&self) -> Option<&'static str> {
        if [&self.pgdata, &self.file, &self.directory].iter().filter(|path| path.is_some()).count() > 1 {
            return Some("give only one of -D, --file and --directory");
        }
        (self.previous && self.file.is_some())
            .then_some("--previous needs a cluster; leave it out with --file")
    }

    pub fn open(&self) -> Result<Source> {
        let source = self.open_cluster(None)?;
        let current = Self { previous: false, ..self.clone() };
        if self.previous
            && let Ok(newest) = current.open().and_then(|newest| newest.info())
            && !newest.running
            && source.info().is_ok_and(|info| info.segment_id != newest.segment_id)
        {
            note("the server has stopped uncleanly again since; leave out --previous to see that time");
        }
        Ok(source)
    }

    /// The same, but history alone will do: that of a server with no segment, of a folder, or of a filtered file.
    pub fn open_history(&self) -> Result<Source> {
        match (&self.file, self.data_directory()) {
            (Some(file), _) => Source::open_file(file),
            (None, Some(directory)) if !self.previous && has_no_segment(&directory) => {
                match Store::open_data_directory(&directory) {
                    Ok(store) => Source::of_folder(store, Some(&directory)),
                    Err(Error::NoHistory(..)) => self.open(),
                    Err(_) if !directory.join("PG_VERSION").exists() => self.open(),
                    Err(error) => Err(with_advice(error)),
                }
            }
            _ => self.open(),
        }
    }

    /// The data directory that is to be read, if one is named.
    pub fn data_directory(&self) -> Option<PathBuf> {
        let by_default = self.file.is_none() && self.directory.is_none();
        let inherited = std::env::var_os("PGDATA").filter(|path| by_default && !path.is_empty());
        self.pgdata.clone().or(inherited.map(PathBuf::from))
    }

    /// With `cluster`, a search considers only the segments of that data directory.
    pub(super) fn open_cluster(&self, cluster: Option<&Text>) -> Result<Source> {
        if let Some(file) = &self.file {
            let source = Source::open_file(file)?;
            return source.require_segment().map(|()| source);
        }
        let Some(directory) = self.data_directory() else { return self.search(cluster).map(Source::Segment) };
        let generation = if self.previous { Generation::Previous } else { Generation::Current };
        let opened = Reader::open_data_directory(&directory, generation).map_err(|error| match error {
            Error::NoSegment(..)
                if !self.previous
                    && Reader::open_data_directory(&directory, Generation::Previous).is_ok() =>
            {
                anyhow!("{error}. --previous reads the one from before its last crash")
            }
            Error::NoSegment(..)
                if !self.previous && Store::open_data_directory(&directory).is_ok_and(has_folder) =>
            {
                anyhow!(
                    "{error}. Its history is on disk, for `waitscope load`, `history`, `queries` and more"
                )
            }
            error if self.previous && is_not_understood(&error) => kept(error, &directory),
            error => with_advice(error),
        });
        let opened = if self.pgdata.is_some() { opened } else { opened.context("reading $PGDATA") };
        opened.map(Source::Segment)
    }

    fn search(&self, cluster: Option<&Text>) -> Result<Reader> {
        let directory = self.directory.as_deref().unwrap_or(Path::new("/dev/shm"));
        directory.read_dir().with_context(|| format!("could not look for segments in {directory:?}"))?;
        let mut clusters = BTreeMap::<Text, Vec<(Info, Reader)>>::new();
        for reader in waitscope::discover(directory) {
            let Ok(info) = reader.info() else { continue };
            if cluster.is_none_or(|cluster| info.data_directory.as_ref() == Some(cluster)) {
                let key = info.data_directory.clone().unwrap_or(info.segment.clone());
                clusters.entry(key).or_default().push((info, reader));
            }
        }
        if clusters.len() > 1 {
            let choices =
                clusters.values().filter_map(|segments| segments.last()).map(|(info, _)| choice(info));
            bail!("there are several clusters; choose one:{}", choices.collect::<String>());
        }
        let Some((name, mut generations)) = clusters.pop_first() else {
            bail!(
                "found no segment that this user can read in {directory:?}. Add waitscope to the server's \
                 shared_preload_libraries and restart it; run this as the server's user; or name its data \
                 directory with -D"
            )
        };
        // A search does not find what it cannot read, and must not give an older generation in its place.
        if self.previous
            && let Err(error) = Reader::open_data_directory(Path::new(&*name), Generation::Previous)
            && is_not_understood(&error)
        {
            return Err(kept(error, Path::new(&*name)));
        }
        if self.previous && generations.len() > 1 {
            generations.pop();
        }
        let newest = generations.pop().filter(|(info, _)| !(self.previous && info.running));
        let missing = || {
            anyhow!(
                "{name:?} has no previous segment: only an immediate stop or the postmaster's death leaves one"
            )
        };
        newest.map(|(_, reader)| reader).ok_or_else(missing)
    }
}

fn choice(info: &Info) -> String {
    let (option, path) = info.data_directory.as_ref().map_or(("--file", &info.segment), |path| ("-D", path));
    format!("\n  {option} {}  ({})", text::line(path), if info.running { "running" } else { "not running" })
}

fn has_folder(store: Store) -> bool {
    store.folder().is_some()
}

fn has_no_segment(data_directory: &Path) -> bool {
    matches!(Reader::open_data_directory(data_directory, Generation::Current), Err(Error::NoSegment(..)))
}

fn is_not_understood(error: &Error) -> bool {
    matches!(error, Error::NotASegment(_) | Error::NewerFormat(..) | Error::Damaged(_))
}

fn kept(error: Error, data_directory: &Path) -> anyhow::Error {
    anyhow!(
        "the previous segment of {data_directory:?} is kept but cannot be read: {error}. The server's log names \
         the file at each start"
    )
}

fn with_advice(error: Error) -> anyhow::Error {
    match &error {
        Error::Io { source, .. } if source.kind() == ErrorKind::PermissionDenied => anyhow!(
            "{error}. Run this as the server's user, as in `sudo -u postgres waitscope`, or join its \
             group if the cluster allows group access"
        ),
        Error::NoSegment(directory, _) if !directory.join("PG_VERSION").exists() => {
            anyhow!("{directory:?} is no data directory; `SHOW data_directory` names one")
        }
        _ => error.into(),
    }
}

impl Source {
    /// It describes the moment at which its history ends.
    fn of_folder(store: Store, data_directory: Option<&Path>) -> Result<Self> {
        let text = |path: &Path| Text::from(path.to_string_lossy());
        let info = Info {
            at: store.span()?.map_or(Timestamp::now(), |span| span.end),
            segment: store.folder().map(text).unwrap_or_default(),
            data_directory: data_directory.map(text),
            ..Info::default()
        };
        Ok(Self::Saved(Saved::of_folder(store, info).into()))
    }

    /// Opens a saved file, a segment or a folder of history, whichever it is.
    pub fn open_file(path: &Path) -> Result<Self> {
        if path == Path::new("-") || path == Path::new("/dev/stdin") {
            let copy = spool_standard_input().context("could not read standard input")?;
            return Self::open_file(copy.path()).context("could not read standard input");
        }
        if path.is_dir() {
            ensure!(!path.join("PG_VERSION").exists(), "{path:?} is a data directory; name it with -D");
            return Self::of_folder(Store::open_folder(path).map_err(with_advice)?, None);
        }
        if let Some(saved) = Saved::open(path).with_context(|| format!("could not read {path:?}"))? {
            return Ok(Self::Saved(saved.into()));
        }
        match Reader::open(path) {
            Err(Error::NotASegment(_)) => {
                bail!("{path:?} is neither a saved file nor a segment; `waitscope save` writes the former")
            }
            opened => opened.map(Self::Segment).map_err(with_advice),
        }
    }
}

/// A private copy, since a reader must be able to seek. It is gone once the source is closed.
fn spool_standard_input() -> Result<NamedTempFile> {
    let (mut input, mut start) = (io::stdin().lock(), Vec::new());
    ensure!(!input.is_terminal(), "it is a terminal; pipe a saved file in, or name one");
    input.by_ref().take(8).read_to_end(&mut start)?;
    ensure!(!start.is_empty(), "it is empty");
    ensure!(matches!(&start[..], b"WAITSAVE" | b"waitscop"), "it is neither a saved file nor a segment");
    let mut copy = NamedTempFile::new()?;
    let length = io::copy(&mut start.chain(input).take(MAX_FILE_BYTES + 1), &mut copy)?;
    ensure!(length <= MAX_FILE_BYTES, "it is longer than {} GiB", MAX_FILE_BYTES >> 30);
    Ok(copy)
}
