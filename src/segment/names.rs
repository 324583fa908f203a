//! The names that the host publishes, so that a reader needs no server. The table only grows; of two entries
//! with one key, the later counts.

use super::{Locked, PATIENCE, Segment};
use crate::Result;
use crate::format::key::EventKey;
use crate::format::plain::Plain;
use crate::format::tables::{Name, NameKey, NameText, Table};
use crate::model::Counter;
use crate::units::WaitEvent;

/// What a name is for, and what the number in its key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    /// A wait class, by its number.
    Class = 1,
    /// A class's events that have no name of their own, by the class's number.
    UnnamedEvent = 2,
    /// An event, by its number below the epoch that it holds for, or 0 for all.
    Event = 3,
    /// A type of subject.
    Subject = 4,
    /// How to describe one: `{0}` to `{3}` stand for its fields, and `{r}` for field 1 where that is a relation.
    SubjectFormat = 5,
    /// A subject's mode.
    Mode = 6,
    /// A [`Property`].
    Property = 7,
    /// A backend type, by a hash of the name.
    BackendType = 8,
}

/// What the host says of itself.
#[derive(Clone, Copy, Debug)]
pub enum Property {
    Source = 0,
    Reason = 1,
    ServerVersion = 2,
    QueryIds = 3,
    Monitor = 4,
    /// This and the numbers that follow hold the path in pieces.
    DataDirectory = 256,
}

const NUMBER_MASK: u64 = (1 << 56) - 1;

impl NameKind {
    pub const fn key(self, number: u64) -> u64 {
        (self as u64) << 56 | number & NUMBER_MASK
    }
}

/// The number in the key of an event's name.
pub const fn event_number(event: WaitEvent, epoch: u32) -> u64 {
    (epoch as u64) << 32 | event.0 as u64
}

impl Segment {
    fn name_row(&self, key: u64) -> Option<usize> {
        self.rows::<NameKey>().rfind(|(_, row)| row.0.get() == key).map(|(index, _)| index)
    }

    pub fn name(&self, kind: NameKind, number: u64) -> Option<Name> {
        self.store.row::<NameText>(self.name_row(kind.key(number))?).map(|text| Name::load(&text.0))
    }

    /// Publishes a name. Takes the lock only if that changes anything.
    pub fn set_name(&self, kind: NameKind, number: u64, text: &[u8]) -> Result<()> {
        let name = Name::new(text);
        if self.name(kind, number) == Some(name) {
            return Ok(());
        }
        self.lock(PATIENCE)?.add_name(kind, number, &name)
    }

    /// The key for an event's statistics in this epoch. Safe in a hook.
    pub fn key_in_epoch(&self, key: EventKey, epoch: u32) -> EventKey {
        let is_permanent = self.name_row(NameKind::Event.key(event_number(key.event(), 0))).is_some();
        key.in_epoch(if is_permanent { 0 } else { epoch })
    }
}

impl Locked<'_> {
    fn add_name(&self, kind: NameKind, number: u64, name: &Name) -> Result<()> {
        let index =
            self.next_row(Table::NameKeys).inspect_err(|_| self.counter(Counter::NamesDropped).add(1))?;
        name.store(&self.row::<NameText>(index)?.0);
        self.row::<NameKey>(index)?.0.set(kind.key(number));
        self.publish_row(Table::NameKeys, index);
        Ok(())
    }

    /// A number that stands for `text`.
    pub(super) fn intern(&self, kind: NameKind, text: &[u8]) -> u64 {
        let fnv = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let number = text.iter().fold(0xcbf2_9ce4_8422_2325, fnv) & NUMBER_MASK;
        if self.name_row(kind.key(number)).is_none() {
            // The loss is counted, and the rows are still told apart.
            let _ = self.add_name(kind, number, &Name::new(text));
        }
        number
    }
}
