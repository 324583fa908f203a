//! The two commands that answer over HTTP.

mod explorer;
mod http;
mod metrics;

pub use explorer::run as explorer;
pub use metrics::run as metrics;
