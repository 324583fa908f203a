//! Reads a saved file, trusting none of it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use miniz_oxide::inflate::decompress_to_vec_with_limit;
use waitscope::SessionId;
use waitscope::history::{QueryTotals, Store};
use waitscope::model::{
    BlockerEntry, FullInfo, HistoryPoint, IdleInTransaction, Info, QueuedSession, RelationName, Snapshot,
    TraceEntry,
};

use super::excerpt::{Excerpt, ExcerptRecord, Piece};
use super::frame::{
    BlockHeader, Budget, MAGIC, MAX_BLOCK_BYTES, MAX_BLOCKS, MAX_FILE_BYTES, MAX_RATIO, MAX_TABLE_BYTES,
    VERSION, kind,
};
use super::records::{self, Record};

const DAMAGED: &str = "the saved file is damaged; copy or save it again";
const FIRST_BLOCK: u64 = MAGIC.len() as u64 + 4;

enum Storage {
    File(File),
    Bytes(Vec<u8>),
}

impl Storage {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match self {
            Self::File(file) => file.read_exact_at(into, offset),
            Self::Bytes(bytes) => {
                io::Read::read_exact(&mut bytes.get(offset as usize..).unwrap_or(&[]), into)
            }
        }
    }

    fn array<const N: usize>(&self, offset: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    fn has_magic(&self) -> bool {
        self.array(0).is_ok_and(|start| start == *MAGIC)
    }

    fn checksum(&self, length: u64) -> io::Result<u32> {
        let (mut checksum, mut buffer) = (crc32fast::Hasher::new(), vec![0; 64 << 10]);
        for offset in (0..length).step_by(buffer.len()) {
            let piece = &mut buffer[..(length - offset).min(64 << 10) as usize];
            self.read(offset, piece)?;
            checksum.update(piece);
        }
        Ok(checksum.finalize())
    }
}

#[derive(Clone, Copy)]
struct Block {
    header: BlockHeader,
    /// Where its stored bytes are.
    offset: u64,
}

impl Block {
    /// Reads the header at `offset`, of a block that must end by `end`.
    fn at(storage: &Storage, offset: u64, end: u64) -> Result<Self> {
        let header = BlockHeader::decode(storage.array(offset)?);
        let block = Self { header, offset: offset + BlockHeader::BYTES as u64 };
        let (stored, inflated) = (header.stored as usize, header.inflated as usize);
        ensure!(block.end() <= end, "a block runs past the end");
        ensure!(inflated <= MAX_BLOCK_BYTES && stored <= 2 * MAX_BLOCK_BYTES, "a block is too large");
        ensure!(inflated <= stored * MAX_RATIO, "a block inflates more than {MAX_RATIO} times");
        Ok(block)
    }

    fn end(&self) -> u64 {
        self.offset + u64::from(self.header.stored)
    }

    /// Each of its records, with the length of its line.
    fn records<R: Record>(
        &self,
        storage: &Storage,
    ) -> Result<impl Iterator<Item = Result<(R, usize)>> + use<R>> {
        let mut stored = vec![0; self.header.stored as usize];
        storage.read(self.offset, &mut stored)?;
        let inflated = self.header.inflated as usize;
        let lines =
            decompress_to_vec_with_limit(&stored, inflated).ok().filter(|lines| lines.len() == inflated);
        let lines = String::from_utf8(lines.context("a block does not inflate to its stated size")?)?;
        let mut start = 0;
        Ok(std::iter::from_fn(move || {
            let line = lines.get(start..)?.split_terminator('\n').next()?;
            start += line.len() + 1;
            let record = serde_json::from_str(line).map_err(|error| anyhow!("{:.200}", error.to_string()));
            Some(record.map(|record| (record, line.len())))
        }))
    }
}

/// An open saved file. Its tables are in memory, and its traces and history are read on demand.
pub struct Saved {
    /// The segment, its sessions and its totals, when it was saved.
    pub snapshot: Snapshot,
    /// All that the segment said of itself.
    pub info: FullInfo,
    /// The totals of each query.
    pub queries: Vec<QueryTotals>,
    /// The load, oldest first.
    pub history: Vec<HistoryPoint>,
    /// Who blocked whom, oldest first.
    pub blockers: Vec<BlockerEntry>,
    /// The sessions that were queueing for a lock, or had.
    pub queued: Vec<QueuedSession>,
    /// How much of the snapshot's idle waits was inside a transaction.
    pub idle_in_transaction: Vec<IdleInTransaction>,
    /// What the relations in the sessions' and the traces' locks are called.
    pub relations: Vec<RelationName>,
    /// Which history it holds. A file of release 1.0 has none but its points.
    pub excerpt: Option<Excerpt>,
    traces: BTreeMap<SessionId, Vec<Block>>,
    cells: Vec<Block>,
    /// Its history, if that is in a folder.
    folder: Option<Store>,
    storage: Storage,
}

impl Saved {
    /// What a server that has no segment has left: history, and empty tables.
    pub(crate) fn of_folder(store: Store, info: Info) -> Self {
        Self {
            snapshot: Snapshot { info: info.clone(), ..Snapshot::default() },
            info: info.into(),
            queries: vec![],
            history: vec![],
            blockers: vec![],
            queued: vec![],
            idle_in_transaction: vec![],
            relations: vec![],
            excerpt: None,
            traces: BTreeMap::new(),
            cells: vec![],
            folder: Some(store),
            storage: Storage::Bytes(vec![]),
        }
    }

    pub(crate) fn is_file(&self) -> bool {
        self.folder.is_none()
    }

    /// Opens a file. `None` if it is something other than a saved file.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        ensure!(fs::metadata(path)?.is_file(), "it is not a regular file; copy it to one first");
        let file = File::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => anyhow!("{error}. Run this as the file's owner"),
            _ => error.into(),
        })?;
        let length = file.metadata()?.len();
        let storage = Storage::File(file);
        storage.has_magic().then(|| Self::load(storage, length)).transpose()
    }

    /// Reads a saved file from memory. Any bytes give a value or an error.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let storage = Storage::Bytes(bytes.into());
        ensure!(storage.has_magic(), "it is not a saved file");
        Self::load(storage, bytes.len() as u64)
    }

    fn load(storage: Storage, length: u64) -> Result<Self> {
        ensure!(length >= FIRST_BLOCK + 4, "{DAMAGED}: it is cut short");
        let version = u32::from_le_bytes(storage.array(MAGIC.len() as u64)?);
        ensure!(
            version <= VERSION,
            "it has format {version}, which is newer than this release reads; upgrade waitscope"
        );
        ensure!(
            length <= MAX_FILE_BYTES,
            "it is larger than {} GiB, the limit for a saved file",
            MAX_FILE_BYTES >> 30
        );
        let end = length - 4;
        // No fuzzer would get past a checksum.
        let is_intact = cfg!(fuzzing) || storage.checksum(end)? == u32::from_le_bytes(storage.array(end)?);
        ensure!(is_intact, "{DAMAGED}: its checksum is wrong, so it is cut short or changed");
        Self::load_blocks(storage, end).context(DAMAGED)
    }

    fn load_blocks(storage: Storage, end: u64) -> Result<Self> {
        let (mut blocks, mut offset) = (Vec::new(), FIRST_BLOCK);
        while offset < end {
            ensure!(blocks.len() < MAX_BLOCKS, "it has more than {MAX_BLOCKS} blocks");
            let block = Block::at(&storage, offset, end)?;
            offset = block.end();
            blocks.push(block);
        }
        let mut tables = Tables { storage: &storage, blocks: &blocks, budget: Budget::default() };
        let info = tables.read::<records::FullInfo>(kind::INFO)?.pop().context("it describes no segment")?;
        let mut snapshot = Snapshot {
            info: info.info.clone(),
            sessions: tables.read::<records::Session>(kind::SESSIONS)?,
            totals: tables.read::<records::Totals>(kind::TOTALS)?,
        };
        // Otherwise one trace could be read once for each of any number of sessions.
        snapshot.sessions.sort_by_key(|session| session.id);
        ensure!(snapshot.sessions.is_sorted_by(|a, b| a.id < b.id), "two sessions have the same id");
        let queries = tables.read::<records::QueryTotals>(kind::QUERIES)?;
        let history = tables.read::<records::HistoryPoint>(kind::HISTORY)?;
        let blockers = tables.read::<records::BlockerEntry>(kind::BLOCKERS)?;
        let queued = tables.read::<records::QueuedSession>(kind::QUEUED)?;
        let mut idle_in_transaction = tables.read::<records::IdleInTransaction>(kind::IDLE_IN_TRANSACTION)?;
        idle_in_transaction.sort_by(|a, b| a.of.cmp(&b.of));
        let relations = tables.read::<records::RelationName>(kind::RELATIONS)?;
        let excerpt = tables.read::<ExcerptRecord>(kind::EXCERPT)?.pop();
        let cells = blocks.iter().copied().filter(|block| block.header.kind == kind::CELLS).collect();
        let mut traces = BTreeMap::<_, Vec<_>>::new();
        for block in blocks.into_iter().filter(|block| block.header.kind == kind::TRACE) {
            traces.entry(SessionId(block.header.session)).or_default().push(block);
        }
        Ok(Self {
            snapshot,
            info,
            queries,
            history,
            blockers,
            queued,
            idle_in_transaction,
            relations,
            excerpt,
            traces,
            cells,
            folder: None,
            storage,
        })
    }

    /// Its history.
    pub fn store(&self) -> Result<Store> {
        Ok(match &self.folder {
            Some(store) => store.clone(),
            None => Store::from_bytes(self.cells()?)?,
        })
    }

    pub(crate) fn cells(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for block in &self.cells {
            for piece in block.records::<Piece>(&self.storage).context(DAMAGED)? {
                bytes.extend(piece.and_then(|(piece, _)| piece.load()).context(DAMAGED)?);
                ensure!(
                    bytes.len() <= MAX_TABLE_BYTES,
                    "it has more than {} MiB of history",
                    MAX_TABLE_BYTES >> 20
                );
            }
        }
        Ok(bytes)
    }

    /// A session's trace, oldest first, read one block at a time.
    pub fn trace(&self, session: SessionId) -> impl Iterator<Item = Result<TraceEntry>> + use<'_> {
        self.traces.get(&session).into_iter().flatten().flat_map(|block| {
            let (records, failure) = match block.records::<records::TraceEntry>(&self.storage) {
                Ok(records) => (Some(records), None),
                Err(error) => (None, Some(Err(error))),
            };
            records
                .into_iter()
                .flatten()
                .filter(|record| record.as_ref().map_or(true, |(record, _)| record.is_of_known_kind()))
                .chain(failure)
                .map(|record| record.and_then(|(record, _)| record.load()).context(DAMAGED))
        })
    }
}

struct Tables<'a> {
    storage: &'a Storage,
    blocks: &'a [Block],
    budget: Budget,
}

impl Tables<'_> {
    fn read<R: Record>(&mut self, kind: u32) -> Result<Vec<R::Model>> {
        let mut values = Vec::new();
        for block in self.blocks.iter().filter(|block| block.header.kind == kind) {
            for record in block.records::<R>(self.storage)? {
                let (record, line_bytes) = record?;
                self.budget.charge(&record, line_bytes)?;
                values.push(record.load()?);
            }
        }
        Ok(values)
    }
}
