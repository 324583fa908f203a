//! Durations, times and windows, as people type them.

mod moment;
mod span;
#[cfg(test)]
mod tests;
mod typed;

pub use moment::Clock;
pub use span::{Span, nearest_second, second_of};
pub use typed::{When, duration, interval, length};
