//! Reading what is kept beside the intervals: texts, late names and lock incidents.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use super::catalog::Catalog;
use crate::Result;
use crate::history::codec::block::Kind;
use crate::history::codec::{decode_incidents, decode_late_names, decode_texts};
use crate::history::dictionary::LateNames;
use crate::history::model::{DAY, HOUR};
use crate::load::QueryKey;
use crate::model::{BlockerEntry, Text};
use crate::units::{Nanos, Timestamp};

/// How long after a window something is still looked for that was written once it had ended.
const AFTERWARDS: Nanos = Nanos(2 * DAY as u64);
/// How far beyond a window its coarsest intervals can reach.
const REACH: Nanos = Nanos(HOUR as u64);

/// By run and position.
pub type Incidents = BTreeMap<(u64, u64), BlockerEntry>;

impl Catalog {
    pub fn texts(&self, window: &Range<Timestamp>, queries: &[QueryKey]) -> Result<HashMap<QueryKey, Text>> {
        let (mut missing, mut texts) = (queries.iter().copied().collect::<HashSet<_>>(), HashMap::new());
        let (during, after) = (window.start - REACH..window.end, window.end..window.end + AFTERWARDS);
        let mut entries = self.notes(Kind::Texts, &during).rev().chain(self.notes(Kind::Texts, &after));
        while !missing.is_empty()
            && let Some(entry) = entries.next()
        {
            crate::headroom::ensure()?;
            let found =
                self.read(entry, |block| decode_texts(block.payload(), |key| missing.contains(key)))?;
            texts.try_reserve(found.as_ref().map_or(0, Vec::len))?;
            texts.extend(found.into_iter().flatten().filter(|(key, _)| missing.remove(key)));
        }
        Ok(texts)
    }

    pub fn late_names(&self, window: &Range<Timestamp>) -> Result<LateNames> {
        let (reach, mut names) = (window.start - REACH..window.end + REACH, LateNames::default());
        let entries = self.notes(Kind::LateNames, &(reach.start..window.end + AFTERWARDS));
        for entry in entries.filter(|&entry| self.head(entry).span.touches(&reach)) {
            let found = self.read(entry, |block| decode_late_names(block.payload()))?.unwrap_or_default();
            names.try_reserve(found.len())?;
            names.extend(found);
        }
        Ok(names)
    }

    /// Each as it was last stored.
    pub fn incidents(&self, window: &Range<Timestamp>) -> Result<Incidents> {
        let mut incidents = Incidents::new();
        let entries = self.notes(Kind::Incidents, &(window.start..window.end + AFTERWARDS));
        for entry in entries.filter(|&entry| self.head(entry).span.touches(window)) {
            let found = self.read(entry, |block| decode_incidents(block.payload()))?.unwrap_or_default();
            for (position, incident) in found.into_iter().filter(|(_, it)| lasts_into(it, window)) {
                crate::headroom::ensure()?;
                let key = (self.head(entry).run, position);
                if incidents.get(&key).is_none_or(|known| known.edge.duration <= incident.edge.duration) {
                    incidents.insert(key, incident);
                }
            }
        }
        Ok(incidents)
    }
}

pub fn lasts_into(entry: &BlockerEntry, window: &Range<Timestamp>) -> bool {
    let edge = &entry.edge;
    // The length of a wait that goes on may be as of the worker's last look.
    edge.started_at < window.end && (edge.ongoing || window.start <= edge.started_at + edge.duration)
}
