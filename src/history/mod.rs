//! History: who spent how long on what, for any window of the last month.

pub mod model;
