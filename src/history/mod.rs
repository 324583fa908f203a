//! History: who spent how long on what, for any window of the last month.

mod ask;
pub mod model;

pub use ask::*;
