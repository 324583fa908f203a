//! The Rust API of every release, as a program outside the crate sees it. While this compiles, so do they.
//!
//! Add a module at a release, and never change what is here.

#![allow(clippy::type_complexity, reason = "signatures are spelled out, so that no alias can hide a change")]

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

/// Each of the types has these traits.
macro_rules! traits {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

/// Each path has this type.
macro_rules! signatures {
    ($($path:expr => $type:ty;)+) => { $(const _: $type = $path;)+ };
}

/// The struct has exactly these fields, and can be taken apart and built.
macro_rules! fields {
    ($($name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {$(
        const _: fn($name) -> ($($type,)+) = |$name { $($field),+ }| ($($field,)+);
        const _: fn($($type),+) -> $name = |$($field),+| $name { $($field),+ };
    )+};
}

/// The struct has at least these fields.
macro_rules! some_fields {
    ($($name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {$(
        const _: fn($name) -> ($($type,)+) = |$name { $($field,)+ .. }| ($($field,)+);
    )+};
}

/// The enum has exactly these variants, with these codes, and the functions that name them.
macro_rules! variants {
    ($($name:ident { $($variant:ident = $code:literal),+ $(,)? })+) => {$(
        const _: fn($name) = |value| match value { $($name::$variant => ()),+ };
        const _: () = { $(assert!($name::$variant as u64 == $code);)+ };
        const _: &str = $name::ALL[0].name();
        signatures! {
            $name::ALL => &[$name];
            $name::name => fn($name) -> &'static str;
            $name::from_name => fn(&str) -> Option<$name>;
            $name::from_code => fn(u64) -> Option<$name>;
        }
    )+};
}

/// What every plain value can do, the automatic traits included.
trait Plain: Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static {}
impl<T: Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static> Plain for T {}

mod release_1_0;
mod release_1_1;
