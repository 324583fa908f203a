//! History: who spent how long on what, for any window of the last month.

mod ask;
pub(crate) mod codec;
mod dictionary;
pub(crate) mod folder;
pub(crate) mod log;
pub mod model;
pub(crate) mod read;
pub(crate) mod recorder;
mod sum;
pub(crate) mod thin;
pub(crate) mod write;

pub use ask::*;
pub use model::Origin;
pub use read::store::Store;
