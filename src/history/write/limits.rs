//! How long and how much history stays on disk.

use crate::history::codec::block::Kind;
use crate::history::folder::FileName;
use crate::history::model::{DAY, HOUR};
use crate::units::{Nanos, Timestamp};

/// What is left to others of a file system: so many bytes or this share of it, whichever is less.
const RESERVE_BYTES: u64 = 1 << 30;
const RESERVE_SHARE: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// With 0, nothing is kept.
    pub retention: Nanos,
    pub max_bytes: u64,
}

impl Limits {
    /// How long a period a new file is for. Files go whole, so under tight limits they are all short.
    pub fn file_period(&self, kind: Kind) -> i64 {
        let is_tight = self.retention < Nanos(7 * DAY as u64) || self.max_bytes < 256 << 20;
        match kind {
            Kind::Seconds | Kind::RecentMinute => HOUR,
            _ if is_tight && kind != Kind::Days => HOUR,
            _ => DAY,
        }
    }

    /// Whether what is from no later than `until` is too old.
    pub fn has_expired(&self, kind: Kind, until: Timestamp, now: Timestamp) -> bool {
        let life = if kind == Kind::Seconds { self.retention.min(Nanos(DAY as u64)) } else { self.retention };
        life.0 == 0 || until + life <= now
    }

    /// Which files, each given with its size, must go so that `incoming` bytes fit.
    ///
    /// The oldest go first, and texts and days after what they come from. But a kind that has more than its share
    /// gives up its own oldest, so that a busy day's seconds or locks do not push out a month of minutes.
    pub fn surplus(&self, mut files: Vec<(FileName, u64)>, incoming: u64) -> Vec<FileName> {
        let goes_last = |kind: Kind| !kind.is_tier() || kind == Kind::Days;
        files.sort_by_key(|(name, _)| (name.until, goes_last(name.kind), name.from, name.first_second));
        let bytes = |files: &[(FileName, u64)], kind: Option<Kind>| -> u64 {
            files.iter().filter(|it| kind.is_none_or(|kind| it.0.kind == kind)).map(|it| it.1).sum()
        };
        let mut surplus = Vec::new();
        while !files.is_empty() && bytes(&files, None) + incoming > self.max_bytes {
            let greedy = [(Kind::Seconds, 2), (Kind::Incidents, 4)]
                .into_iter()
                .find(|&(kind, share)| bytes(&files, Some(kind)) > self.max_bytes / share);
            let oldest = greedy.and_then(|(kind, _)| files.iter().position(|(name, _)| name.kind == kind));
            surplus.push(files.remove(oldest.unwrap_or(0)).0);
        }
        surplus
    }
}

/// How much history may take of a file system with so many bytes, in all and free.
pub fn spare_bytes(size: u64, free: u64) -> u64 {
    // One with no limit reports no size.
    if size == 0 { u64::MAX } else { free.saturating_sub(RESERVE_BYTES.min(size / RESERVE_SHARE)) }
}
