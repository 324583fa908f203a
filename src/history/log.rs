//! The newest blocks, in a log of the segment. A block takes consecutive rows, each of which says which of them it is.

use super::codec::block::{Block, Head};
use crate::format::stamped::Stamped;
use crate::format::tables::{PIECE_WORDS, Piece, Table};
use crate::segment::Segment;
use crate::{Error, Result};

const PIECE_BYTES: usize = 8 * PIECE_WORDS;

pub fn capacity_bytes(segment: &Segment) -> usize {
    segment.store.capacity(Table::HistoryLog) * PIECE_BYTES
}

/// The position of the next block.
pub fn end(segment: &Segment) -> u64 {
    segment.length(Table::HistoryLog).acquire()
}

/// The position after the block at `position`.
pub fn after(position: u64, head: &Head) -> u64 {
    position.saturating_add(head.bytes().div_ceil(PIECE_BYTES) as u64)
}

pub fn append(segment: &Segment, block: &Block) -> Result<()> {
    // A log that cannot grow skips to its next lap, which spoils the block that was being written.
    for _ in 0..2 {
        let start = end(segment);
        for (index, bytes) in (0..).zip(block.bytes.chunks(PIECE_BYTES)) {
            let mut padded = [[0; 8]; PIECE_WORDS];
            padded.as_flattened_mut()[..bytes.len()].copy_from_slice(bytes);
            let piece = Piece { index, words: padded.map(u64::from_le_bytes) };
            segment.append(|row: &Stamped<Piece>, position| row.write(position, &piece))?;
        }
        if end(segment) == after(start, &block.head) {
            return Ok(());
        }
    }
    Err(Error::NoSpace)
}

fn piece(segment: &Segment, start: u64, index: u64) -> Option<[[u8; 8]; PIECE_WORDS]> {
    let position = start.checked_add(index)?;
    let piece = segment.log_row::<Stamped<Piece>>(position)?.read(position)?;
    (piece.index == index).then(|| piece.words.map(u64::to_le_bytes))
}

/// The whole blocks from a position on, each with its own.
pub fn heads(segment: &Segment, from: u64) -> impl Iterator<Item = (u64, Head)> {
    let mut next = from;
    segment.log_positions(Table::HistoryLog).filter_map(move |position| {
        if position < next {
            return None;
        }
        let head = Head::parse(piece(segment, position, 0)?.as_flattened())?;
        piece(segment, position, after(position, &head).checked_sub(position)?.checked_sub(1)?)?;
        next = after(position, &head);
        Some((position, head))
    })
}

/// The number that the next second gets.
pub fn next_second(segment: &Segment) -> u64 {
    heads(segment, 0).map(|(_, head)| head.span.numbers.end).max().unwrap_or(0)
}

/// A block, unless it has been overwritten since.
pub fn read(segment: &Segment, position: u64, head: &Head) -> Option<Block> {
    let mut bytes = Vec::new();
    for index in 0..after(position, head) - position {
        bytes.extend_from_slice(piece(segment, position, index)?.as_flattened());
    }
    bytes.truncate(head.bytes());
    Block::check(bytes)
}
