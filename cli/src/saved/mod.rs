//! Saved files: the whole model, in a form that any machine reads. `docs/saved-files.md` is the
//! specification.
//!
//! ```text
//! file    "WAITSAVE"  version:u32  block…  crc32:u32
//! block   kind:u32  session:u64  stored:u32  inflated:u32  `stored` bytes of DEFLATE
//! ```
//!
//! Numbers are little-endian, and a block inflates to one JSON record a line. The limits below bound the time
//! to read any bytes by their length, and the memory by a constant. The writer keeps the same limits, so what
//! it writes can be read.

mod read;
mod records;
#[cfg(test)]
mod tests;
mod write;

use anyhow::{Result, ensure};

pub use read::Saved;
pub(crate) use write::Writer;

const MAGIC: &[u8; 8] = b"WAITSAVE";
const VERSION: u32 = 1;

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
mod kind {
    pub const INFO: u32 = 1;
    pub const SESSIONS: u32 = 2;
    pub const TOTALS: u32 = 3;
    pub const QUERIES: u32 = 4;
    pub const HISTORY: u32 = 5;
    pub const BLOCKERS: u32 = 6;
    pub const TRACE: u32 = 7;
}

#[derive(Clone, Copy)]
struct BlockHeader {
    kind: u32,
    /// Whose trace it is; otherwise 0.
    session: u64,
    stored: u32,
    inflated: u32,
}

impl BlockHeader {
    const BYTES: usize = 20;

    fn encode(self) -> Vec<u8> {
        let Self { kind, session, stored, inflated } = self;
        [&kind.to_le_bytes()[..], &session.to_le_bytes(), &stored.to_le_bytes(), &inflated.to_le_bytes()]
            .concat()
    }

    fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]));
        let session = u64::from(word(4)) | u64::from(word(8)) << 32;
        Self { kind: word(0), session, stored: word(12), inflated: word(16) }
    }
}

/// Adds up the memory that the tables take when read.
#[derive(Default)]
struct Budget(usize);

impl Budget {
    fn charge<R: records::Record>(&mut self, record: &R, line_bytes: usize) -> Result<()> {
        // A vector that has just grown is half empty.
        self.0 += 2 * size_of::<R::Model>() + line_bytes + record.list_bytes();
        ensure!(self.0 <= MAX_TABLE_BYTES, "its tables would take more than {} MiB", MAX_TABLE_BYTES >> 20);
        Ok(())
    }
}
