//! waitscope
mod error;
pub mod histogram;
pub mod model;
pub mod rows;
mod units;
pub use error::{Error, Result};
pub use units::{Nanos, SessionId, Timestamp, WaitEvent};
