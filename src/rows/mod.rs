//! The rows that SQL, the C API and the command line all show.
//!
//! Each kind of row is declared once, with its columns' types and units and who may see them, and `registry`
//! lists the kinds that the C API and SQL serve.

mod blockers;
mod causes;
mod declaration;
mod history;
mod info;
mod queries;
pub(crate) mod registry;
mod sessions;
pub(crate) mod stream;
mod trace;
mod value;
mod waits;
mod warnings;
mod windows;

pub use declaration::{Audience, Column, Declared, Field, Row, Type, Unit};
pub use history::HistoryRow;
pub use queries::QueryWaits;
pub use value::Value;
pub use waits::{ClusterWaits, SessionWaits, WindowWaits};
pub use windows::WindowQuery;
