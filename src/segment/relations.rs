//! The names of relations and files. The host looks them up, since only it can, and adds them to a log.

use foldhash::HashMap;

use super::{PATIENCE, Segment};
use crate::Result;
use crate::format::plain::{FixedText, Label, nonzero};
use crate::format::stamped::Stamped;
use crate::format::tables::{NamedRelation, Table};
use crate::model::{RelationKey, RelationName};

/// Where a segment's log has each key.
#[derive(Default)]
pub struct Relations {
    positions: HashMap<RelationKey, u64>,
    /// The first position that has not been looked at.
    next: u64,
}

impl Relations {
    pub fn of(segment: &Segment) -> Self {
        let mut relations = Self::default();
        relations.catch_up(segment);
        relations
    }

    pub fn catch_up(&mut self, segment: &Segment) {
        if self.positions.len() > 2 * segment.store.capacity(Table::Relations) {
            *self = Self::default();
        }
        let new = segment.log_positions(Table::Relations).rev().take_while(|&position| position >= self.next);
        for position in Vec::from_iter(new).into_iter().rev() {
            let row = segment.log_row::<Stamped<NamedRelation>>(position);
            let key = row.and_then(|row| row.read_with(position, |entry| entry.key()));
            self.positions.extend(key.map(|key| (key, position)));
            self.next = position + 1;
        }
    }

    fn entry(&self, segment: &Segment, key: &RelationKey) -> Option<NamedRelation> {
        let position = *self.positions.get(key)?;
        segment.log_row::<Stamped<NamedRelation>>(position)?.read(position)
    }

    pub fn has(&self, segment: &Segment, key: &RelationKey) -> bool {
        self.entry(segment, key).is_some()
    }

    pub fn get(&self, segment: &Segment, key: &RelationKey) -> Option<RelationName> {
        self.entry(segment, key).map(|entry| RelationName {
            dbid: nonzero(key.dbid.into()),
            datname: entry.datname.text(),
            relation: nonzero(entry.tablespace_and_relation & 0xFFFF_FFFF),
            relname: entry.relname.text(),
        })
    }

    /// The names that are known by OID, as locks have them.
    pub fn by_oid(&self, segment: &Segment) -> impl Iterator<Item = RelationName> {
        self.positions.keys().filter(|key| !key.is_file()).filter_map(|key| self.get(segment, key))
    }

    /// Adds a name to the log, unless that has it already. Takes the lock.
    pub fn set(
        &mut self,
        segment: &Segment,
        key: RelationKey,
        relation: u32,
        [datname, relname]: [&[u8]; 2],
    ) -> Result<()> {
        let entry = NamedRelation {
            database_and_number: u64::from(key.dbid) << 32 | u64::from(key.number),
            tablespace_and_relation: u64::from(key.tablespace) << 32 | u64::from(relation),
            datname: Label::new(datname),
            relname: FixedText::new(relname),
        };
        self.catch_up(segment);
        if self.entry(segment, &key) != Some(entry) {
            let write = |row: &Stamped<NamedRelation>, position| row.write(position, &entry);
            segment.lock(PATIENCE)?.append(write)?;
        }
        Ok(())
    }
}
