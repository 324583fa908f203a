//! Names the shared library, and makes the C header in `OUT_DIR`. A test compares it with the committed one.

use std::path::Path;

/// The files that declare anything for C.
const C_SOURCES: [&str; 6] = [
    "src/writer/hooks.rs",
    "src/monitor/blockers/host.rs",
    "src/writer/context.rs",
    "src/rows/registry.rs",
    "src/capi/mod.rs",
    "src/calls/mod.rs",
];

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwaitscope.so.1");
    // Hooks and wrappers stay in other people's pointers, so the library must stay loaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    for input in C_SOURCES.iter().chain(&["src/capi", "cbindgen.toml"]) {
        println!("cargo::rerun-if-changed={input}");
    }

    let config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
    let builder = C_SOURCES
        .iter()
        .fold(cbindgen::Builder::new().with_config(config), |builder, source| builder.with_src(source));
    let out_dir = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    builder
        .generate()
        .expect("the C API can be parsed")
        .write_to_file(Path::new(&out_dir).join("waitscope.h"));
}
