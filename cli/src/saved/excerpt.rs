//! The history in a saved file: which part of it was taken, and its bytes, which the library writes and reads.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use waitscope::history::Window;
use waitscope::{Nanos, Timestamp};

use super::records::Record;

/// Which part of its source a file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Excerpt {
    pub window: Window,
    /// Whether that window was asked for. If so, it is the file's default.
    pub is_chosen: bool,
    /// The filters that its history passed, as options.
    pub filters: Vec<String>,
    /// Whether it lacks the segment's sessions, totals and traces.
    pub is_only_history: bool,
    /// The blocks that were too damaged to copy.
    pub damaged_blocks: u64,
    /// The time in `<other>` that the filters could not see into.
    pub unseen: Nanos,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExcerptRecord {
    since: i64,
    until: i64,
    chosen: bool,
    filters: Vec<String>,
    only_history: bool,
    damaged_blocks: u64,
    unseen: u64,
}

impl Record for ExcerptRecord {
    type Model = Excerpt;

    fn save(it: &Excerpt) -> Self {
        Self {
            since: it.window.since.0,
            until: it.window.until.0,
            chosen: it.is_chosen,
            filters: it.filters.clone(),
            only_history: it.is_only_history,
            damaged_blocks: it.damaged_blocks,
            unseen: it.unseen.0,
        }
    }

    fn load(self) -> Result<Excerpt> {
        Ok(Excerpt {
            window: Window { since: Timestamp(self.since), until: Timestamp(self.until) },
            is_chosen: self.chosen,
            filters: self.filters,
            is_only_history: self.only_history,
            damaged_blocks: self.damaged_blocks,
            unseen: Nanos(self.unseen),
        })
    }

    fn list_bytes(&self) -> usize {
        self.filters.len() * 2 * size_of::<String>()
    }
}

/// A piece of the history's bytes.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    base64: String,
}

impl Piece {
    pub const BYTES: usize = 48 << 10;
}

impl Record for Piece {
    type Model = Vec<u8>;

    fn save(bytes: &Vec<u8>) -> Self {
        Self { base64: BASE64_STANDARD.encode(bytes) }
    }

    fn load(self) -> Result<Vec<u8>> {
        Ok(BASE64_STANDARD.decode(self.base64)?)
    }
}
