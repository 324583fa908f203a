//! Numbers for the names that groups are told apart by. Unlike places, they hold from one batch to the next.

use std::hash::Hash;

use foldhash::HashMap;

use crate::Result;

/// A label's number, or [`LOST`].
pub(super) type Id = u32;

/// Stands for `<other>`.
pub(super) const LOST: Id = Id::MAX;

/// What a label takes, besides its text.
const OVERHEAD: usize = 32;

/// Labels of one kind, each with a note that is no part of its identity.
pub(super) struct Labels<L, N = ()> {
    ids: HashMap<L, Id>,
    all: Vec<(L, N, usize)>,
    bytes: usize,
}

impl<L, N> Default for Labels<L, N> {
    fn default() -> Self {
        Self { ids: HashMap::default(), all: Vec::new(), bytes: 0 }
    }
}

impl<L: Clone + Eq + Hash, N: Default> Labels<L, N> {
    /// Makes sure that so many new labels will not run out of memory.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        self.ids.try_reserve(more)?;
        Ok(self.all.try_reserve(more)?)
    }

    /// The number and the note of a label that holds on to so much text.
    pub fn add(&mut self, label: L, text_bytes: usize) -> (Id, &mut N) {
        let id = *self.ids.entry(label).or_insert_with_key(|label| {
            self.all.push((label.clone(), N::default(), 0));
            self.all.len() as Id - 1
        });
        let (_, note, bytes) = &mut self.all[id as usize];
        let more = (2 * size_of::<L>() + OVERHEAD + text_bytes).saturating_sub(*bytes);
        *bytes += more;
        self.bytes += more;
        (id, note)
    }

    /// `None` for [`LOST`].
    pub fn get(&self, id: Id) -> Option<(&L, &N)> {
        self.all.get(id as usize).map(|(label, note, _)| (label, note))
    }

    /// Roughly the memory that they take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Forgets all labels but those in `used`, and gives those their new numbers.
    pub fn keep_only<'a>(&mut self, used: impl Iterator<Item = &'a mut Id>) -> Result<()> {
        let mut earlier = std::mem::take(self).all;
        for id in used {
            let Some((label, note, bytes)) = earlier.get_mut(*id as usize) else { continue };
            if !self.ids.contains_key(label) {
                self.reserve(1)?;
                self.ids.insert(label.clone(), self.all.len() as Id);
                self.all.push((label.clone(), std::mem::take(note), *bytes));
                self.bytes += *bytes;
            }
            *id = self.ids[label];
        }
        Ok(())
    }
}
