//! The `waitscope` program.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    waitscope_cli::run()
}
