//! The page of `waitscope ui`. Its address is its whole state, and each view is made whole on the server.

mod address;
mod compare;
mod details;
mod execution;
mod frame;
mod lists;
mod meanings;
mod overview;
mod view;

pub use address::Address;
pub use overview::page;

pub const STYLES: [&str; 2] = [crate::page::STYLE, include_str!("style.css")];
pub const SCRIPT: &str = include_str!("script.js");
