//! Writes a saved file as a stream.

use std::borrow::Borrow;
use std::io::Write;

use anyhow::{Result, ensure};
use miniz_oxide::deflate::compress_to_vec;
use waitscope::SessionId;
use waitscope::history::QueryTotals;
use waitscope::model::{
    BlockerEntry, FullInfo, HistoryPoint, IdleInTransaction, QueuedSession, RelationName, Snapshot,
    TraceEntry,
};

use super::excerpt::{Excerpt, ExcerptRecord, Piece};
use super::frame::{
    BlockHeader, Budget, MAGIC, MAX_BLOCK_BYTES, MAX_BLOCKS, MAX_FILE_BYTES, MAX_RATIO, VERSION, kind,
};
use super::records::{self, Record};

/// A block ends with the record that takes it past this.
const BLOCK_BYTES: usize = 256 << 10;

/// Levels of DEFLATE to try in turn, until a block is not too small for its contents. 0 does not compress.
const LEVELS: [u8; 3] = [3, 1, 0];

/// All that is saved but the traces.
#[derive(Default)]
pub struct Tables {
    pub snapshot: Snapshot,
    /// Of this, only what the snapshot's lacks is taken.
    pub info: FullInfo,
    pub queries: Vec<QueryTotals>,
    pub history: Vec<HistoryPoint>,
    pub blockers: Vec<BlockerEntry>,
    pub queued: Vec<QueuedSession>,
    pub idle_in_transaction: Vec<IdleInTransaction>,
    pub relations: Vec<RelationName>,
    pub excerpt: Option<Excerpt>,
    /// The window of history, as the library writes it.
    pub cells: Vec<u8>,
}

pub struct Writer<W> {
    out: W,
    checksum: crc32fast::Hasher,
    bytes: u64,
    blocks: usize,
    budget: Budget,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut writer =
            Self { out, checksum: Default::default(), bytes: 0, blocks: 0, budget: Budget::default() };
        writer.put(MAGIC)?;
        writer.put(&VERSION.to_le_bytes())?;
        Ok(writer)
    }

    pub fn trace(
        &mut self,
        session: SessionId,
        entries: impl Iterator<Item = Result<TraceEntry>>,
    ) -> Result<()> {
        self.records::<records::TraceEntry>(kind::TRACE, session.0, entries)
    }

    /// Writes all but the traces, and ends the file.
    pub fn finish(mut self, tables: &Tables) -> Result<()> {
        let mut info = tables.info.clone();
        info.info = tables.snapshot.info.clone();
        self.table::<records::FullInfo>(kind::INFO, &[info])?;
        self.table::<ExcerptRecord>(kind::EXCERPT, tables.excerpt.as_slice())?;
        self.records::<Piece>(
            kind::CELLS,
            0,
            tables.cells.chunks(Piece::BYTES).map(|piece| Ok(piece.to_vec())),
        )?;
        self.table::<records::Session>(kind::SESSIONS, &tables.snapshot.sessions)?;
        self.table::<records::Totals>(kind::TOTALS, &tables.snapshot.totals)?;
        self.table::<records::QueryTotals>(kind::QUERIES, &tables.queries)?;
        self.table::<records::HistoryPoint>(kind::HISTORY, &tables.history)?;
        self.table::<records::BlockerEntry>(kind::BLOCKERS, &tables.blockers)?;
        self.table::<records::QueuedSession>(kind::QUEUED, &tables.queued)?;
        self.table::<records::IdleInTransaction>(kind::IDLE_IN_TRANSACTION, &tables.idle_in_transaction)?;
        self.table::<records::RelationName>(kind::RELATIONS, &tables.relations)?;
        self.put(&self.checksum.clone().finalize().to_le_bytes())
    }

    fn table<R: Record>(&mut self, kind: u32, values: &[R::Model]) -> Result<()> {
        self.records::<R>(kind, 0, values.iter().map(Ok))
    }

    fn records<R: Record>(
        &mut self,
        kind: u32,
        session: u64,
        values: impl Iterator<Item = Result<impl Borrow<R::Model>>>,
    ) -> Result<()> {
        let mut lines = Vec::new();
        for value in values {
            let (record, start) = (R::save(value?.borrow()), lines.len());
            serde_json::to_writer(&mut lines, &record)?;
            if ![kind::TRACE, kind::CELLS].contains(&kind) {
                self.budget.charge(&record, lines.len() - start)?;
            }
            lines.push(b'\n');
            if lines.len() >= BLOCK_BYTES {
                self.block(kind, session, &lines)?;
                lines.clear();
            }
        }
        if lines.is_empty() { Ok(()) } else { self.block(kind, session, &lines) }
    }

    fn block(&mut self, kind: u32, session: u64, lines: &[u8]) -> Result<()> {
        self.blocks += 1;
        ensure!(lines.len() <= MAX_BLOCK_BYTES, "a record is larger than a saved file allows");
        ensure!(self.blocks <= MAX_BLOCKS, "it would have more than {MAX_BLOCKS} blocks");
        let mut attempts = LEVELS.into_iter().map(|level| compress_to_vec(lines, level));
        let stored = attempts.find(|stored| lines.len() <= stored.len() * MAX_RATIO).expect("level 0 fits");
        self.put(
            &BlockHeader { kind, session, stored: stored.len() as u32, inflated: lines.len() as u32 }
                .encode(),
        )?;
        self.put(&stored)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        ensure!(self.bytes <= MAX_FILE_BYTES, "it would be larger than {} GiB", MAX_FILE_BYTES >> 30);
        self.checksum.update(bytes);
        Ok(self.out.write_all(bytes)?)
    }
}
