//! What several commands work out from the model. Nothing here prints, but for a line of progress.

pub mod blocking;
pub mod comparison;
pub mod events;
pub mod executions;
pub mod groups;
pub mod history;
pub mod nesting;
pub mod parties;
pub mod parts;
pub mod queries;
pub mod relations;
