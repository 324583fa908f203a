//! The C API: one module for each object. Its conventions are at the top of `include/waitscope.h`, which
//! cbindgen makes from the doc comments here.

#![allow(non_camel_case_types)]

/// Fails the build unless each C constant has the number of its variant.
macro_rules! same_codes {
    ($type:ident { $($constant:ident = $variant:ident),+ $(,)? }) => {
        const _: () = {
            #[allow(unused_imports)]
            use $crate::model::*;
            $(assert!($constant == $type::$variant as u32);)+
        };
    };
}

mod boundary;
mod calls;
mod coverage;
mod cursor;
mod execution;
mod handles;
mod history;
mod monitor;
mod pointers;
mod question;
mod reader;
mod relations;
mod rows;
mod segment;
mod statement;
mod status;
mod views;
mod warnings;
mod writer;
mod writer_handles;
