//! What the reader and the writer agree on: a file's start, its blocks' headers, and the limits.

use anyhow::{Result, ensure};

use super::records::Record;

pub const MAGIC: &[u8; 8] = b"WAITSAVE";
pub const VERSION: u32 = 1;

/// The largest file.
pub const MAX_FILE_BYTES: u64 = 4 << 30;
/// The most blocks in a file.
pub const MAX_BLOCKS: usize = 1 << 20;
/// The most that a block inflates to.
pub const MAX_BLOCK_BYTES: usize = 4 << 20;
/// The most that a block inflates to, for each byte that it takes in the file.
pub const MAX_RATIO: usize = 64;
/// The most memory that everything but the traces may take when read. Traces are streamed.
pub const MAX_TABLE_BYTES: usize = 1 << 30;

/// What a block's records are. A reader skips kinds that it does not know.
pub mod kind {
    pub const INFO: u32 = 1;
    pub const SESSIONS: u32 = 2;
    pub const TOTALS: u32 = 3;
    pub const QUERIES: u32 = 4;
    pub const HISTORY: u32 = 5;
    pub const BLOCKERS: u32 = 6;
    pub const TRACE: u32 = 7;
    pub const QUEUED: u32 = 8;
    pub const IDLE_IN_TRANSACTION: u32 = 9;
    pub const EXCERPT: u32 = 10;
    pub const CELLS: u32 = 11;
    pub const RELATIONS: u32 = 12;
}

#[derive(Clone, Copy)]
pub struct BlockHeader {
    pub kind: u32,
    /// Whose trace it is; otherwise 0.
    pub session: u64,
    pub stored: u32,
    pub inflated: u32,
}

impl BlockHeader {
    pub const BYTES: usize = 20;

    pub fn encode(self) -> Vec<u8> {
        let Self { kind, session, stored, inflated } = self;
        [&kind.to_le_bytes()[..], &session.to_le_bytes(), &stored.to_le_bytes(), &inflated.to_le_bytes()]
            .concat()
    }

    pub fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]));
        let session = u64::from(word(4)) | u64::from(word(8)) << 32;
        Self { kind: word(0), session, stored: word(12), inflated: word(16) }
    }
}

/// Adds up the memory that the tables take when read.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    pub fn charge<R: Record>(&mut self, record: &R, line_bytes: usize) -> Result<()> {
        // A vector that has just grown is half empty.
        self.0 += 2 * size_of::<R::Model>() + line_bytes + record.list_bytes();
        ensure!(self.0 <= MAX_TABLE_BYTES, "its tables would take more than {} MiB", MAX_TABLE_BYTES >> 20);
        Ok(())
    }
}
