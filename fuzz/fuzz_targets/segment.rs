//! The segment reader. An input is a list of edits to a real segment, so that it gets past the header.

#![no_main]

#[path = "../../src/tests/vandal.rs"]
mod vandal;

use std::sync::LazyLock;

use vandal::Vandal;
use waitscope as library;

static VANDAL: LazyLock<Vandal> = LazyLock::new(|| {
    let sample = std::env::var_os("WAITSCOPE_SAMPLE").expect("fuzz/run.sh sets WAITSCOPE_SAMPLE");
    Vandal::new(std::fs::read(sample).expect("the sample can be read"))
});

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    let _ = VANDAL.read_after(edits);
});
