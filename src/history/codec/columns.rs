//! A payload: tables of tagged columns of numbers.
//!
//! A number is split into its width in bits, which is deflated, and the bits below its top one, which are noise and
//! are left alone. A column that is missing or has run out gives zeros, so either side may know more columns.

use std::collections::BTreeMap;

use foldhash::HashMap;
use miniz_oxide::deflate::core::{CompressionStrategy, CompressorOxide, TDEFLFlush};
use miniz_oxide::deflate::core::{compress_to_output, create_comp_flags_from_zip_params};
use miniz_oxide::inflate::decompress_slice_iter_to_slice;

use crate::model::Text;

/// The most that a payload's columns inflate to together.
const MAX_INFLATED_BYTES: usize = 16 << 20;
/// More than is made of any row, besides its numbers.
pub const ROW_BYTES: usize = 256;
const MAX_STRINGS: usize = 1 << 18;
/// Deflate's tables cost more than it would save on a shorter column.
const SHORTEST_DEFLATED: usize = 48;

/// Why a block was not read.
#[derive(Debug, PartialEq)]
pub enum Failure {
    /// It makes no sense, or is beyond the format's limits.
    Damage,
    OutOfMemory,
}

pub use Failure::Damage;

pub type Decoded<T> = Result<T, Failure>;

/// A few bytes can declare many rows, so this comes before whatever is made of a declared count.
pub fn ensure_room(bytes: usize) -> Decoded<()> {
    // Less is covered by the reader's own look before each block.
    if bytes < 64 << 10 { Ok(()) } else { crate::headroom::ensure_for(bytes).or(Err(Failure::OutOfMemory)) }
}

/// A column's tag is 64 times its table's number, plus its own.
#[derive(Clone, Copy)]
pub enum Table {
    Strings = 0,
    Events = 1,
    Queries = 2,
    Origins = 3,
    Sessions = 4,
    Intervals = 5,
    Cells = 6,
    SmallQueries = 7,
    EventLatencies = 8,
    QueryLatencies = 9,
    Texts = 10,
    LateNames = 11,
    Incidents = 12,
    Objects = 13,
    ObjectCells = 14,
    Slow = 15,
    SlowParts = 16,
}

impl Table {
    fn tag(self, column: usize) -> usize {
        self as usize * 64 + column
    }
}

const STRING_BYTES: usize = 2;

/// A column being written.
#[derive(Default)]
pub struct Column {
    widths: Vec<u8>,
    bits: Vec<u8>,
    pending: u128,
    pending_bits: u32,
}

impl Column {
    pub fn push(&mut self, number: u64) {
        let width = u64::BITS - number.leading_zeros();
        self.widths.push(width as u8);
        if width > 1 {
            self.pending |= u128::from(number ^ 1 << (width - 1)) << self.pending_bits;
            self.pending_bits += width - 1;
            if self.pending_bits >= 64 {
                self.bits.extend((self.pending as u64).to_le_bytes());
                (self.pending, self.pending_bits) = (self.pending >> 64, self.pending_bits - 64);
            }
        }
    }

    /// Stores how far a number is from what the reader will guess too.
    pub fn push_near(&mut self, number: u64, guess: u64) {
        let miss = number.wrapping_sub(guess) as i64;
        self.push((miss << 1 ^ miss >> 63) as u64);
    }
}

/// A column being read.
pub struct Numbers {
    widths: std::vec::IntoIter<u8>,
    /// Followed by a window of zeros.
    bits: Vec<u8>,
    bit: usize,
}

/// So many bytes hold any number, wherever in the first it starts.
const WINDOW: usize = 16;

impl Default for Numbers {
    fn default() -> Self {
        Self::new(Vec::new(), &[])
    }
}

impl Numbers {
    fn new(widths: Vec<u8>, bits: &[u8]) -> Self {
        Self { widths: widths.into_iter(), bits: [bits, &[0; WINDOW]].concat(), bit: 0 }
    }

    #[inline]
    pub fn take(&mut self) -> u64 {
        let Some(width) = self.widths.next() else { return 0 };
        let window = self.bits.get(self.bit / 8..).and_then(<[u8]>::first_chunk::<WINDOW>);
        let low = window.map_or(0, |&window| (u128::from_le_bytes(window) >> (self.bit % 8)) as u64);
        let below = width.saturating_sub(1).min(63);
        self.bit += usize::from(below);
        u64::from(width != 0) << below | low & ((1 << below) - 1)
    }

    #[inline]
    pub fn take_near(&mut self, guess: u64) -> u64 {
        let miss = self.take();
        guess.wrapping_add(miss >> 1 ^ (miss & 1).wrapping_neg())
    }
}

/// A payload being written.
#[derive(Default)]
pub struct Draft {
    columns: BTreeMap<usize, Column>,
    strings: Vec<Text>,
    places: HashMap<Text, u64>,
}

impl Draft {
    pub fn put(&mut self, table: Table, column: usize, numbers: Column) {
        self.columns.insert(table.tag(column), numbers);
    }

    /// Column 0 gets the count of rows, and the next `N` each field's change from the row before.
    pub fn put_rows<const N: usize>(&mut self, table: Table, rows: &[[u64; N]]) {
        let mut count = Column::default();
        count.push(rows.len() as u64);
        self.put(table, 0, count);
        for field in 0..N {
            let (mut column, mut before) = (Column::default(), 0);
            for row in rows {
                column.push_near(row[field], std::mem::replace(&mut before, row[field]));
            }
            self.put(table, 1 + field, column);
        }
    }

    /// The number that stands for a text in this payload, or 0 for none.
    pub fn string(&mut self, text: Option<&Text>) -> u64 {
        text.map_or(0, |text| {
            *self.places.entry(text.clone()).or_insert_with(|| {
                self.strings.push(text.clone());
                self.strings.len() as u64
            })
        })
    }

    pub fn finish(mut self) -> Vec<u8> {
        let strings = std::mem::take(&mut self.strings);
        self.put_rows(Table::Strings, &strings.iter().map(|text| [text.len() as u64]).collect::<Vec<_>>());
        let widths = strings.iter().flat_map(|text| text.bytes()).collect();
        self.put(Table::Strings, STRING_BYTES, Column { widths, ..Column::default() });

        let mut payload = Vec::new();
        for (tag, Column { mut widths, mut bits, pending, pending_bits }) in self.columns {
            widths.truncate(widths.iter().rposition(|&width| width != 0).map_or(0, |last| last + 1));
            if widths.is_empty() {
                continue;
            }
            bits.extend(&pending.to_le_bytes()[..pending_bits.div_ceil(8) as usize]);
            let deflated = (widths.len() >= SHORTEST_DEFLATED)
                .then(|| deflate(&widths, tag == Table::Strings.tag(STRING_BYTES)));
            let stored = deflated.as_ref().filter(|it| it.len() < widths.len()).unwrap_or(&widths);
            for mut size in [tag, widths.len(), stored.len(), bits.len()] {
                while size >= 0x80 {
                    payload.push(size as u8 | 0x80);
                    size >>= 7;
                }
                payload.push(size as u8);
            }
            payload.extend(stored);
            payload.extend(bits);
        }
        payload
    }
}

fn deflate(bytes: &[u8], is_text: bool) -> Vec<u8> {
    // Short repeats in the widths of numbers are chance, and cost more than they save.
    let strategy = if is_text { CompressionStrategy::Default } else { CompressionStrategy::Filtered };
    let mut compressor = CompressorOxide::new(create_comp_flags_from_zip_params(3, 0, strategy as i32));
    let mut deflated = Vec::new();
    compress_to_output(&mut compressor, bytes, TDEFLFlush::Finish, |more| {
        deflated.extend(more);
        true
    });
    deflated
}

fn inflate(stored: &[u8], count: usize) -> Decoded<Vec<u8>> {
    let mut bytes = vec![0; count];
    let inflated = decompress_slice_iter_to_slice(&mut bytes, std::iter::once(stored), false, true);
    if inflated == Ok(count) { Ok(bytes) } else { Err(Damage) }
}

/// A payload being read. A column is inflated only when it is asked for.
pub struct Payload<'a> {
    /// By tag: how many widths there are, those as they are stored, and the bits.
    columns: BTreeMap<usize, (usize, &'a [u8], &'a [u8])>,
}

impl<'a> Payload<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Decoded<Self> {
        let (mut columns, mut inflated) = (BTreeMap::new(), 0);
        while !bytes.is_empty() {
            let mut size = || {
                let length = 1 + bytes.iter().take(4).position(|&byte| byte < 0x80).ok_or(Damage)?;
                let digits = bytes.split_off(..length).ok_or(Damage)?;
                Ok(digits.iter().rfold(0, |size, &digit| size << 7 | usize::from(digit & 0x7F)))
            };
            let (tag, count, stored, bits) = (size()?, size()?, size()?, size()?);
            let (stored, bits) = (bytes.split_off(..stored), bytes.split_off(..bits));
            columns.insert(tag, (count, stored.ok_or(Damage)?, bits.ok_or(Damage)?));
            inflated += count;
            if inflated > MAX_INFLATED_BYTES || tag > usize::from(u16::MAX) {
                return Err(Damage);
            }
        }
        Ok(Self { columns })
    }

    pub fn column(&self, table: Table, column: usize) -> Decoded<Numbers> {
        let Some(&(count, stored, bits)) = self.columns.get(&table.tag(column)) else {
            return Ok(Numbers::default());
        };
        ensure_room(count + bits.len())?;
        let widths = match stored.len() == count {
            true => stored.to_vec(),
            false => inflate(stored, count)?,
        };
        Ok(Numbers::new(widths, bits))
    }

    pub fn rows<const N: usize>(&self, table: Table, most: usize) -> Decoded<Vec<[u64; N]>> {
        let count = self.column(table, 0)?.take() as usize;
        if count > most {
            return Err(Damage);
        }
        ensure_room(count * (8 * N + ROW_BYTES))?;
        let mut rows = vec![[0; N]; count];
        for field in 0..N {
            let (mut column, mut before) = (self.column(table, 1 + field)?, 0);
            for row in &mut rows {
                before = column.take_near(before);
                row[field] = before;
            }
        }
        Ok(rows)
    }

    pub fn strings(&self) -> Decoded<Strings> {
        let lengths = self.rows(Table::Strings, MAX_STRINGS)?;
        let all = lengths.iter().fold(0u64, |sum, &[length]| sum.saturating_add(length)) as usize;
        if all > MAX_INFLATED_BYTES {
            return Err(Damage);
        }
        ensure_room(3 * all + lengths.len() * ROW_BYTES)?;
        let mut bytes: Vec<_> = self.column(Table::Strings, STRING_BYTES)?.widths.collect();
        bytes.resize(all, 0);
        let mut rest = &bytes[..];
        let text = |[length]: [u64; 1]| Some(str::from_utf8(rest.split_off(..length as usize)?).ok()?.into());
        lengths.into_iter().map(text).collect::<Option<_>>().map(Strings).ok_or(Damage)
    }
}

pub struct Strings(Vec<Text>);

impl Strings {
    pub fn get(&self, number: u64) -> Option<Text> {
        self.0.get((number as usize).checked_sub(1)?).cloned()
    }
}

/// A number that may be missing, as a column holds it.
pub fn from_optional(number: Option<u32>) -> u64 {
    number.map_or(0, |number| u64::from(number) + 1)
}

pub fn to_optional(stored: u64) -> Option<u32> {
    stored.checked_sub(1).map(|number| number as u32)
}

pub fn from_flags<const N: usize>(flags: [bool; N]) -> u64 {
    flags.into_iter().rfold(0, |stored, flag| stored << 1 | u64::from(flag))
}

pub fn to_flags<const N: usize>(stored: u64) -> [bool; N] {
    std::array::from_fn(|bit| stored >> bit & 1 != 0)
}
