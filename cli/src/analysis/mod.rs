//! What several commands work out from the model. Nothing here prints.

pub mod blocking;
pub mod events;
pub mod executions;
pub mod history;
pub mod queries;
