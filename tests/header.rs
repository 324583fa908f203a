//! The C header is committed, so that a build needs no cbindgen. `make header` rewrites it through this test.

const HEADER: &str = "include/waitscope.h";

/// The files that declare anything for C.
const C_SOURCES: [&str; 7] = [
    "src/writer/hooks.rs",
    "src/writer/remote.rs",
    "src/monitor/blockers/host.rs",
    "src/writer/context.rs",
    "src/rows/registry.rs",
    "src/capi/mod.rs",
    "src/calls/mod.rs",
];

#[test]
fn the_committed_header_is_what_cbindgen_makes() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let builder = C_SOURCES
        .iter()
        .fold(cbindgen::Builder::new().with_config(config), |builder, source| builder.with_src(source));
    let mut made = Vec::new();
    builder.generate().unwrap().write(&mut made);
    if std::env::var_os("WAITSCOPE_WRITE_HEADER").is_some() {
        std::fs::write(HEADER, &made).unwrap();
    }
    assert!(made == std::fs::read(HEADER).unwrap(), "the header is stale; run `make header`");
}
