//! History as bytes: the same blocks serve the segment's log, the files and saved windows.
//! `docs/history-format.md` describes them for other tools.

pub mod block;
mod columns;
mod incidents;
mod intervals;
mod names;
mod series;
mod slow;

pub use columns::{Damage, Decoded, Failure, ROW_BYTES, ensure_room};
pub use incidents::{Incident, decode_incidents, encode_incidents};
pub use intervals::{Lists, Stretch, decode_intervals, decode_within, encode_intervals, has_room_for};
pub use names::{decode_late_names, decode_texts, encode_late_names, encode_texts};
pub use series::KERNEL_UNIT;
