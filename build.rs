//! Names and lays out the shared library.

use std::process::{Command, Stdio};

/// Whether a library can be linked with this argument. Neither gold nor mold can add to its own layout.
fn linker_takes(argument: &str, out_dir: &str) -> bool {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let linker = std::env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"));
    Command::new(variable("RUSTC"))
        .args(["-", "--crate-type=cdylib", "--out-dir", out_dir, "--target", &variable("TARGET")])
        .arg(format!("-Clink-arg={argument}"))
        .args(linker)
        .args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'))
        .stdin(Stdio::null())
        .output()
        .is_ok_and(|output| output.status.success())
}

fn main() {
    let out_dir = std::env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwaitscope.so.1");
    // Hooks and wrappers stay in other people's pointers, so the library must stay loaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    let layout = format!("-T{}/src/pages.ld", std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    if linker_takes(&layout, &out_dir) {
        println!("cargo::rustc-cdylib-link-arg={layout}");
        // No function has this name, so none is called at exit.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-fini=nothing");
    }
    println!("cargo::rerun-if-changed=src/pages.ld");
}
