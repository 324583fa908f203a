//! Saved files: the whole model, in a form that any machine reads. `docs/saved-files.md` is the
//! specification.
//!
//! ```text
//! file    "WAITSAVE"  version:u32  block…  crc32:u32
//! block   kind:u32  session:u64  stored:u32  inflated:u32  `stored` bytes of DEFLATE
//! ```
//!
//! Numbers are little-endian, and a block inflates to one JSON record a line. The limits bound the time
//! to read any bytes by their length, and the memory by a constant. The writer keeps the same limits, so what
//! it writes can be read.

mod excerpt;
mod frame;
mod read;
mod records;
#[cfg(test)]
mod tests;
mod write;

pub use excerpt::Excerpt;
pub use frame::{MAX_FILE_BYTES, MAX_TABLE_BYTES};
pub use read::Saved;
pub(crate) use write::{Tables, Writer};
