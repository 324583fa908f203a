//! Saving history to disk. The monitor writes only the segment's logs; a thread of its own copies them to the files.
//!
//! - `keeper` is that thread, and `saver` one step of its work.
//! - `follower` turns the logs into blocks for the disk, and `pack` joins intervals in them.
//! - `files` appends them, and `limits` says which files must go.

mod files;
pub mod follower;
pub mod keeper;
pub mod limits;
mod pack;
pub mod saver;
