//! What several commands work out from the model. Nothing here prints.

pub mod blocking;
pub mod comparison;
pub mod events;
pub mod executions;
pub mod groups;
pub mod history;
pub mod parties;
pub mod queries;
