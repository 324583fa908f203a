//! The parts that the report and the explorer are made of. The templates escape all that they are given. No part has a
//! style of its own, so a page can forbid those.

pub mod bars;
pub mod durations;
pub mod load;
pub mod plot;
pub mod words;

pub const STYLE: &str = include_str!("style.css");
