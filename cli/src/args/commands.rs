//! The commands, and their examples.

use clap::{Parser, Subcommand};

use super::options::*;
use crate::output::Layout;
use crate::source::Place;

macro_rules! examples {
    ($($line:literal),+ $(,)?) => {
        concat!("Examples:", $("\n  waitscope ", $line),+)
    };
}

/// Shows what PostgreSQL waits for. It needs no connection, and works when the server is stuck or dead.
#[derive(Parser)]
#[command(name = "waitscope", version, after_help = examples!(
    "top -D /var/lib/postgresql/15/main",
    "waits --interval 10s",
    "blockers --at 03:10",
    "sessions --previous",
    "report -o incident.html",
))]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub place: Place,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch the load, and its events, queries and sessions, live
    #[command(after_help = examples!("top", "top --interval 5s --idle"))]
    Top(Top),
    /// Describe the segment, and count all that it has lost
    #[command(after_help = examples!("info", "info --format json"))]
    Info(Layout),
    /// List the ways in which the figures are incomplete, and what to do
    #[command(after_help = examples!("warnings", "warnings --format json"))]
    Warnings(Layout),
    /// List sessions, live and ended, with the wait that each is in
    #[command(after_help = examples!("sessions", "sessions --previous"))]
    Sessions(Sessions),
    /// Show calls, time and quantiles for each wait event
    #[command(after_help = examples!(
        "waits --pid 4242",
        "waits --interval 10s --no-idle",
        "waits --event walsync --histogram",
    ))]
    Waits(Waits),
    /// Show where each query's time went
    #[command(after_help = examples!("queries --limit 10", "queries --format csv"))]
    Queries(Queries),
    /// Show the load of each second: active sessions by event
    #[command(after_help = examples!("history --since 10m", "history --since 03:00 --until 03:20 --step 1m"))]
    History(History),
    /// Show who blocked whom
    #[command(after_help = examples!("blockers --since 1h", "blockers --at 03:10"))]
    Blockers(Blockers),
    /// List each wait and marker in one session's ring
    #[command(after_help = examples!("trace 4242 --follow", "trace --session 17 --format csv"))]
    Trace(Trace),
    /// List the slowest executions that the rings hold
    #[command(after_help = examples!("slow", "slow --over 2s --since 10m"))]
    Slow(Slow),
    /// Show where one execution's time went
    #[command(after_help = examples!("explain --pid 4242", "explain --session 17 --execution 3"))]
    Explain(Explain),
    /// Copy everything to a file that every command reads with --file
    #[command(after_help = examples!("save incident.waitscope", "slow --file incident.waitscope"))]
    Save(Save),
    /// Compare two saved files by event and by query, per execution
    #[command(after_help = examples!("diff before.waitscope after.waitscope"))]
    Diff(Diff),
    /// Write one HTML page that needs nothing else
    #[command(after_help = examples!("report -o incident.html", "report --since 03:00 -o incident.html"))]
    Report(Report),
    /// Write a timeline for Perfetto, or folded stacks for a flame graph
    #[command(after_help = examples!(
        "export --format perfetto -o timeline.json",
        "export --format folded | flamegraph.pl --countname ns > waits.svg",
    ))]
    Export(Export),
    /// Print metrics in Prometheus's text format, once
    #[command(after_help = examples!("metrics", "metrics --queries 20 -o waitscope.prom"))]
    Metrics(Metrics),
    /// Serve metrics to Prometheus over HTTP
    #[command(after_help = examples!("serve", "serve --listen 0.0.0.0:9654 --queries 20"))]
    Serve(Serve),
    /// Print a completion script for a shell
    #[command(after_help = examples!("completions bash > /etc/bash_completion.d/waitscope"))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_are_consistent() {
        <Arguments as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn serve_listens_on_loopback_by_default() {
        let Command::Serve(serve) = Arguments::parse_from(["waitscope", "serve"]).command else { panic!() };
        assert_eq!(serve.listen.to_string(), "127.0.0.1:9654");
    }
}
