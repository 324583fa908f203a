//! What a segment is made of, and the protocols that let it be read while it is written.
//!
//! Everything here is `#[repr(C)]` and built from [`Word`](crate::sync::Word)s, so any bytes are a valid
//! value. Nothing here knows where in the file it lies. Each protocol must hold when its writer is stopped or
//! killed between any two stores.
//!
//! The ordering pairs. Those in capitals span functions, and are named at both of their ends.
//!
//! | Pair | Guards | Where |
//! |---|---|---|
//! | `STAMP` | a record against the next lap | [`stamped`] |
//! | `HEAD` | that positions below the head are written | [`ring`] |
//! | `VERSION` | a published value against the next but one | [`published`] |
//! | `SEQUENCE` | the cells and the latest wait, as one | [`stats`] |
//! | `CELLS` | that a counted cell is zeroed and keyed | [`stats`] |
//! | `OWNER` | a slot against its successor | [`slot`] |
//! | `TURN` | a live session's ring against its next holder | [`tables`], `segment::sessions` |
//! | `FOLD` | the totals against the next fold but one | `segment::totals` |
//! | `PIN` | a query's row against eviction | `segment::queries` |
//! | `LANE` | a lane against its fold and its next query | [`lane`], `segment::lanes` |
//! | `FILES` | that a counted tally of a file is this session's | [`files`] |
//! | `JOURNAL` | that a writer's entries are read in order | [`journal`] |
//! | serial | a query's row against its next query | `segment::queries` |
//! | requests | that a writer sees a reset before it adds a later wait | `segment::reset` |
//! | maximum | that a cell's longest wait never falls at a reset | [`stats`], [`cell`] |
//! | transaction | that a counted query is there, and of this transaction | [`transaction`] |
//! | until | a blocker's end against the next lap | `monitor::blockers` |
//! | offer | an owner that takes up its ring against whoever takes it away | [`offer`] |
//! | grant | a new chunk against the death of the lock's holder | `segment::store` |

pub mod blockers;
pub mod cell;
pub mod cpu;
pub mod files;
pub mod header;
pub mod journal;
pub mod kept;
pub mod key;
pub mod lane;
#[cfg(not(loom))]
mod layout;
#[cfg_attr(loom, path = "../loom/mutex.rs")]
pub mod mutex;
pub mod offer;
pub mod plain;
pub mod published;
pub mod record;
pub mod reports;
pub mod ring;
pub mod slot;
pub mod stamped;
pub mod stats;
pub mod tables;
pub mod transaction;
