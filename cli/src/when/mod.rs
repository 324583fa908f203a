//! Durations, times and windows, as people type them.

mod moment;
mod span;
#[cfg(test)]
mod tests;
mod typed;

pub use moment::Clock;
pub use span::Span;
pub use typed::{When, duration, interval, length};
