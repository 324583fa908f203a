//! The memory plan: a budget for each table, such that all of them, full, fit the limit together.
//!
//! So no table can starve another. Each shared table gets what its declaration asks for. The rest is the *pool*,
//! in two parts: bodies that slots have to themselves, and *blocks*, which are the chunks of the ring table. A
//! block that holds no ring can be lent to further slots for their bodies.
//!
//! ```text
//! | shared tables | own bodies | blocks: rings from this end ...       ... lent bodies from this end |
//! ```

use std::ops::Range;

use super::Config;
use super::store::{PAGE, Shape};
use crate::format::header::Header;
use crate::format::ring::Place;
use crate::format::tables::{FIRST_ROW, Size, Table, Wanted};
use crate::{Error, Result};

pub struct Plan {
    pub max_bytes: u64,
    /// The budgets of all tables that are not in the pool.
    pub reserved_bytes: u64,
    /// In the order of [`Table::ALL`].
    pub tables: Vec<Shape>,
    pub pool: Pool,
}

/// Where each body and each ring is. It is fixed for the segment's life.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pool {
    /// The most slots that are in use at once.
    pub max_sessions: usize,
    /// The slots before this one have a body of their own.
    pub own_bodies: usize,
    pub blocks: usize,
    /// The blocks before this one are the rings' eighth. They are lent only when no orphan can make room.
    pub kept_blocks: usize,
    pub rings_per_block: usize,
    pub bodies_per_block: usize,
}

impl Pool {
    /// The block in which a slot's body is, and which of its bodies that is.
    pub fn lender(&self, slot: usize) -> Option<(usize, usize)> {
        let lent = slot.checked_sub(self.own_bodies)?;
        let block = self.blocks.checked_sub(1 + lent.checked_div(self.bodies_per_block)?)?;
        Some((block, lent % self.bodies_per_block))
    }

    /// The slots whose bodies are in a block.
    pub fn borrowers(&self, block: usize) -> Range<usize> {
        let first = self.own_bodies + (self.blocks - 1 - block) * self.bodies_per_block;
        first..first + self.bodies_per_block
    }

    pub fn rings(&self, block: usize) -> Range<usize> {
        block * self.rings_per_block..(block + 1) * self.rings_per_block
    }
}

impl Plan {
    pub fn new(config: &Config) -> Result<Self> {
        config.check()?;
        let max_bytes = config.limit()?;
        let mut tables: Vec<_> = Table::ALL.iter().map(|&table| shape(table, config, max_bytes)).collect();
        let reserved_bytes = tables.iter().map(Shape::bytes).sum();
        let pool = divide(config, max_bytes, reserved_bytes, &mut tables)?;
        Ok(Self { max_bytes, reserved_bytes, tables, pool })
    }
}

fn declared(table: Table, capacity: u64) -> Shape {
    Shape { stride: table.stride(), rows_per_chunk: table.rows_per_chunk(), capacity }
}

fn rows_wanted(wanted: Wanted, config: &Config) -> u64 {
    match wanted {
        Wanted::Always(rows) => rows,
        Wanted::Queries => config.max_queries + FIRST_ROW as u64,
        Wanted::HistorySeconds => config.history_seconds,
        Wanted::HistoryPieces | Wanted::JournalLines if config.history_seconds == 0 => 0,
        // 4 kB a second, and enough to bridge a few minutes without the disk.
        Wanted::HistoryPieces => config.history_seconds.max(256).saturating_mul(16),
        Wanted::JournalLines => 1 << 16,
    }
}

/// The tables in the pool get their capacity later.
fn shape(table: Table, config: &Config, max_bytes: u64) -> Shape {
    match table.size() {
        Size::Rows { wanted, share } | Size::Log { wanted, share } => {
            let wanted = rows_wanted(wanted, config);
            let step = table.rows_per_chunk();
            let step_bytes: u64 = table.with_companions().map(|table| declared(table, step).bytes()).sum();
            declared(table, wanted.min((max_bytes / share / step_bytes).max(1) * step))
        }
        Size::Whole { wanted, share } => {
            let most = rows_wanted(wanted, config).min(max_bytes / share / table.stride());
            let rows = most.checked_ilog2().map_or(0, |power| 1 << power);
            Shape { rows_per_chunk: rows.max(1), ..declared(table, rows) }
        }
        Size::Beside(leader) => declared(table, shape(leader, config, max_bytes).capacity),
        Size::IndexOf(indexed) => {
            let buckets = (shape(indexed, config, max_bytes).capacity * 3 / 2).next_power_of_two();
            Shape { rows_per_chunk: buckets, ..declared(table, buckets) }
        }
        Size::One => declared(table, 1),
        Size::Pooled => declared(table, 0),
    }
}

/// Divides what the shared tables leave between bodies and rings, and gives those tables their shapes.
fn divide(config: &Config, max_bytes: u64, reserved_bytes: u64, tables: &mut [Shape]) -> Result<Pool> {
    let body = declared(Table::Bodies, 1).bytes();
    let ring = &mut tables[Table::Rings as usize];
    ring.stride = config.ring_bytes - config.ring_bytes % size_of::<Place>() as u64;
    ring.rows_per_chunk = body.div_ceil(ring.stride).next_power_of_two();
    let (rings_per_block, block) = (ring.rows_per_chunk, ring.chunk_bytes());
    let set_capacities = |tables: &mut [Shape], slots: u64, blocks: u64| {
        for (leader, capacity) in [(Table::Slots, slots), (Table::RingOwners, blocks * rings_per_block)] {
            leader.with_companions().for_each(|table| tables[table as usize].capacity = capacity);
        }
    };

    // The header, the directories and the pool's small rows, as if there were as many slots and rings as could be.
    let most_blocks = (max_bytes / block).min(config.max_sessions);
    set_capacities(tables, max_bytes / body, most_blocks);
    let directories: u64 = tables.iter().map(Shape::directory_bytes).sum();
    let small_rows = tables[Table::Slots as usize].bytes() + tables[Table::RingOwners as usize].bytes();
    let fixed =
        (size_of::<Header>() as u64 + directories).next_multiple_of(PAGE) + small_rows + reserved_bytes;
    let bytes = max_bytes.saturating_sub(fixed);
    let for_rings = bytes.checked_sub(body);
    let for_rings =
        for_rings.ok_or(Error::InvalidArgument("the memory limit leaves no room for a session"))?;

    let processes = config.max_processes.unwrap_or(max_bytes / 4 / body).min(config.max_sessions);
    let eighth = (max_bytes / 8 / block).max(1);
    let left_by_statistics = bytes.saturating_sub(processes * body) / block;
    let blocks = left_by_statistics.max(eighth).min(for_rings / block).min(most_blocks);
    let own_bodies = ((bytes - blocks * block) / body).min(config.max_sessions);
    let bodies_per_block = if own_bodies < config.max_sessions { block / body } else { 0 };
    set_capacities(tables, own_bodies + blocks * bodies_per_block, blocks);
    Ok(Pool {
        max_sessions: config.max_sessions as usize,
        own_bodies: own_bodies as usize,
        blocks: blocks as usize,
        kept_blocks: eighth.min(blocks) as usize,
        rings_per_block: rings_per_block as usize,
        bodies_per_block: bodies_per_block as usize,
    })
}
