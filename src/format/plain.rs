//! Values that are copied to and from a segment word by word.

use crate::clock::Scale;
use crate::model::Text;
use crate::postgres::{IDENTIFIER_WORDS, sql_text};
use crate::scheduler::KernelTime;
use crate::sync::{Word, sized};
use crate::units::{Nanos, SessionId, Ticks, Timestamp};

/// A value with a twin made of [`Word`]s. Copies are relaxed, so a protocol must guard them.
pub trait Plain: Sized {
    type Shared;
    fn load(from: &Self::Shared) -> Self;
    fn store(&self, to: &Self::Shared);
}

impl Plain for u64 {
    type Shared = Word;
    #[inline(always)]
    fn load(from: &Word) -> Self {
        from.get()
    }
    #[inline(always)]
    fn store(&self, to: &Word) {
        to.set(*self);
    }
}

macro_rules! plain_units {
    ($($unit:ident),+) => {$(
        impl Plain for $unit {
            type Shared = Word;
            #[inline(always)]
            fn load(from: &Word) -> Self {
                Self(from.get() as _)
            }
            #[inline(always)]
            fn store(&self, to: &Word) {
                to.set(self.0 as _);
            }
        }
    )+};
}
plain_units!(Ticks, Nanos, Timestamp, SessionId, Scale);

impl Plain for KernelTime {
    type Shared = [Word; 2];
    fn load(from: &Self::Shared) -> Self {
        let [on_cpu, run_queue] = Plain::load(from);
        Self { on_cpu, run_queue }
    }
    fn store(&self, to: &Self::Shared) {
        [self.on_cpu, self.run_queue].store(to);
    }
}

impl<T: Plain, const N: usize> Plain for [T; N] {
    type Shared = [T::Shared; N];
    #[inline(always)]
    fn load(from: &Self::Shared) -> Self {
        std::array::from_fn(|at| T::load(&from[at]))
    }
    #[inline(always)]
    fn store(&self, to: &Self::Shared) {
        self.iter().zip(to).for_each(|(value, to)| value.store(to));
    }
}

/// Declares a struct of [`Plain`] fields, and its twin in the segment with the same fields in the same order.
macro_rules! plain_struct {
    ($(#[$meta:meta])* $name:ident / $shared:ident { $($(#[$doc:meta])* $field:ident: $type:ty),+ $(,)? }) => {
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $name { $($(#[$doc])* pub $field: $type),+ }

        #[repr(C)]
        #[cfg_attr(loom, derive(Default))]
        pub struct $shared { $(pub $field: <$type as $crate::format::plain::Plain>::Shared),+ }

        impl $crate::format::plain::Plain for $name {
            type Shared = $shared;
            #[inline(always)]
            fn load(from: &$shared) -> Self {
                Self { $($field: $crate::format::plain::Plain::load(&from.$field)),+ }
            }
            #[inline(always)]
            fn store(&self, to: &$shared) {
                $($crate::format::plain::Plain::store(&self.$field, &to.$field);)+
            }
        }
    };
}
pub(crate) use plain_struct;

/// Up to `8 * WORDS` bytes of text, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FixedText<const WORDS: usize>([[u8; 8]; WORDS]);

/// Room for the name of a role, a database or the like.
pub type Label = FixedText<{ sized(IDENTIFIER_WORDS, 0) }>;

/// The two ends of a statement, enough to recognise it.
pub type ShortStatement = FixedText<{ sized(48, 0) }>;

impl<const WORDS: usize> Default for FixedText<WORDS> {
    fn default() -> Self {
        Self([[0; 8]; WORDS])
    }
}

impl<const WORDS: usize> FixedText<WORDS> {
    /// As much of `bytes` as fits without splitting a UTF-8 character.
    pub fn new(bytes: &[u8]) -> Self {
        let mut length = bytes.len().min(8 * WORDS);
        while length > 0 && bytes.get(length).is_some_and(|byte| byte & 0xC0 == 0x80) {
            length -= 1;
        }
        let mut text = Self::default();
        text.0.as_flattened_mut()[..length].copy_from_slice(&bytes[..length]);
        text
    }

    /// A statement, without its literals and comments, and without its middle if it does not fit.
    pub fn of_statement(sql: &[u8]) -> Self {
        let mut text = Self::default();
        let buffer = text.0.as_flattened_mut();
        let length = sql_text::strip_literals(sql, buffer);
        buffer[length..].fill(0);
        text
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_flattened().split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// The words that are not all padding.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|&bytes| u64::from_le_bytes(bytes)).take_while(|&word| word != 0)
    }

    pub fn from_words(words: &[u64]) -> Self {
        Self(std::array::from_fn(|at| words.get(at).map_or([0; 8], |word| word.to_le_bytes())))
    }

    /// `None` if it is empty.
    pub fn text(&self) -> Option<Text> {
        (!self.bytes().is_empty()).then(|| readable(self.bytes()))
    }
}

/// `bytes` as UTF-8, with each byte that is none spelled `\xNN`.
pub fn readable(bytes: &[u8]) -> Text {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text.into()
}

impl<const WORDS: usize> Plain for FixedText<WORDS> {
    type Shared = [Word; WORDS];
    fn load(from: &Self::Shared) -> Self {
        Self(std::array::from_fn(|at| from[at].get().to_le_bytes()))
    }
    fn store(&self, to: &Self::Shared) {
        self.0.iter().zip(to).for_each(|(bytes, to)| to.set(u64::from_le_bytes(*bytes)));
    }
}

/// A number that the host may not have, where zero says so.
pub fn nonzero(number: u64) -> Option<u32> {
    (number != 0).then_some(number as u32)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(FixedText::<1>::new("abcdefgé".as_bytes()).bytes(), b"abcdefg");
        assert_eq!(FixedText::<1>::new("abcdeféx".as_bytes()).bytes(), "abcdefé".as_bytes());
    }

    #[test]
    fn other_encodings_are_spelled_out() {
        assert_eq!(&*readable(b"caf\xE9 \xC3\xA9"), "caf\\xe9 é");
    }
}
