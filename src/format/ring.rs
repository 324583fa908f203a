//! A session's ring: one writer that overwrites the oldest record, and readers that keep their own positions.
//!
//! Positions start at 0 for each owner. Readers stay below the head, where the present owner has written
//! every place, so what was there before is never looked at. An owner that had another ring earlier carries on
//! from its head, and its new ring is cleared below that.

use super::record::Record;
use super::stamped::Stamped;
use crate::sync::Word;

pub type Place = Stamped<Record>;

/// The writer's end of a ring.
pub struct RingWriter<'a> {
    places: &'a [Place],
    /// The places that are left in this lap.
    ahead: std::slice::Iter<'a, Place>,
    head: &'a Word,
    position: u64,
    wraps: &'a Word,
}

impl<'a> RingWriter<'a> {
    /// Carries on from `head`, and counts each wrap in `wraps`.
    pub fn new(places: &'a [Place], head: &'a Word, wraps: &'a Word) -> Self {
        let position = head.get();
        let at = position.checked_rem(places.len() as u64).unwrap_or(0) as usize;
        Self { places, ahead: places[at..].iter(), head, position, wraps }
    }

    /// The position of the next record.
    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether a record is in this ring, and in the newest of so many `parts` of it.
    pub fn holds_in_newest(&self, position: u64, parts: u64) -> bool {
        let capacity = self.places.len() as u64;
        self.position.wrapping_sub(position) < capacity / parts
            && self.places[(position % capacity) as usize].read(position).is_some()
    }

    #[inline(always)]
    pub fn push(&mut self, record: Record) {
        let place = match self.ahead.next() {
            Some(place) => place,
            None => {
                std::hint::cold_path();
                self.wraps.add(1);
                self.ahead = self.places.iter();
                let Some(place) = self.ahead.next() else { return };
                place
            }
        };
        let position = self.position;
        self.position = position.wrapping_add(1);
        place.write(position, &record);
        // HEAD: the record is whole before the head passes it.
        self.head.release(position.wrapping_add(1));
    }
}

/// Hands `take` the unbroken run of records that starts at or after `from`, stopping before `head` or after
/// `most` of them. Returns the run's positions. All between `from` and its start is lost.
///
/// HEAD: `head` must come from an acquiring load.
#[inline(always)]
pub fn read_run(
    places: &[Place],
    from: u64,
    head: u64,
    most: usize,
    mut take: impl FnMut(u64, Record),
) -> std::ops::Range<u64> {
    let capacity = places.len() as u64;
    let mut start = from.max(head.saturating_sub(capacity));
    let mut position = start;
    while position < head && position - start < most as u64 {
        let at = (position % capacity) as usize;
        let wanted = (head - position).min(most as u64 - (position - start)) as usize;
        for place in places[at..].iter().take(wanted) {
            match place.read(position) {
                Some(record) => take(position, record),
                None if position == start => start += 1,
                None => return start..position,
            }
            position += 1;
        }
    }
    start..position
}
