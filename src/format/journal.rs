//! The journal: a circular log that every session writes, and only the monitor reads.
//!
//! A writer takes as many lines as it needs with one atomic addition, and never waits. It may be stopped or killed
//! at any store, and may wake a lap later and write over another's entry. No stamp could show that, so an entry
//! carries a checksum of its position and all of its words.
//!
//! ```text
//! | checksum | 63:32 the position's low half, 31:16 the words that follow, 15:0 a tag | words ... | rest of the line
//! ```

use crate::sync::Word;

pub const LINE_WORDS: usize = 8;
const HEADING_WORDS: usize = 2;

#[repr(C, align(64))]
#[cfg_attr(loom, allow(dead_code))]
pub struct JournalLine([Word; LINE_WORDS]);

/// Positions count lines.
#[derive(Clone, Copy)]
pub struct Journal<'a> {
    head: &'a Word,
    words: &'a [Word],
}

#[inline(always)]
fn mix(checksum: u64, word: u64) -> u64 {
    (checksum ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29)
}

fn lines_for(words: usize) -> u64 {
    (HEADING_WORDS + words).div_ceil(LINE_WORDS) as u64
}

impl<'a> Journal<'a> {
    /// `None` unless the lines are a power of two.
    pub fn new(head: &'a Word, words: &'a [Word]) -> Option<Self> {
        (words.len() >= LINE_WORDS && words.len().is_power_of_two()).then_some(Self { head, words })
    }

    pub fn lines(&self) -> u64 {
        (self.words.len() / LINE_WORDS) as u64
    }

    /// The next position. Of each writer's entries below it, only the last can be unfinished.
    pub fn head(&self) -> u64 {
        // JOURNAL: pairs with the addition in `append`.
        self.head.acquire()
    }

    #[inline(always)]
    fn word(&self, position: u64, number: usize) -> &Word {
        &self.words
            [(position as usize).wrapping_mul(LINE_WORDS).wrapping_add(number) & (self.words.len() - 1)]
    }

    /// Writes an entry. `words` is called twice, and must give the same each time. Safe in a hook.
    #[inline]
    pub fn append<I: Iterator<Item = u64>>(&self, tag: u16, words: impl Fn() -> I) {
        let length = words().count();
        // JOURNAL: pairs with the load in `head`.
        let position = self.head.take(lines_for(length));
        let heading = position << 32 | (length as u64) << 16 | u64::from(tag);
        self.word(position, 1).set(heading);
        let checksum = words().enumerate().fold(mix(!position, heading), |checksum, (number, word)| {
            self.word(position, HEADING_WORDS + number).set(word);
            mix(checksum, word)
        });
        self.word(position, 0).set(checksum);
    }

    /// Copies the entry that starts at `position`, if one does and is whole. Gives its tag and the position after it.
    pub fn read(&self, position: u64, words: &mut Vec<u64>) -> Option<(u16, u64)> {
        let heading =
            Some(self.word(position, 1).get()).filter(|&word| word >> 32 == position & 0xFFFF_FFFF)?;
        let length = usize::from((heading >> 16) as u16);
        words.clear();
        words.extend((0..length).map(|number| self.word(position, HEADING_WORDS + number).get()));
        let checksum = words.iter().fold(mix(!position, heading), |checksum, &word| mix(checksum, word));
        (self.word(position, 0).get() == checksum)
            .then(|| (heading as u16, position.wrapping_add(lines_for(length))))
    }
}
