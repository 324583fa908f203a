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
    "load --last 10m --by query,application",
    "diff --last 1h --against 1d",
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
    #[command(after_help = examples!("top", "top --interval 5s --idle", "top --by application --database shop", "top --at 03:10:05"))]
    Top(Top),
    /// Explore the load in a browser: drag over a spike, and click through to its cause
    #[command(after_help = examples!("ui", "ui --last 1d --listen :9655", "ui --file incident.waitscope"))]
    Ui(Ui),
    /// Rank the load of a window, by default the last hour, by event, query, application or more
    #[command(after_help = examples!(
        "load --last 10m",
        "load --at 03:10 --by query,user,application,client",
        "load --since yesterday --event Lock --by query -n 3",
    ))]
    Load(Load),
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
        "waits --last 1h --backend-type checkpointer",
    ))]
    Waits(Waits),
    /// Show where each query's time went
    #[command(after_help = examples!("queries --limit 10", "queries --last 10m --application api", "queries --csv"))]
    Queries(Queries),
    /// Show the load over time: active sessions by event, or by anything else
    #[command(after_help = examples!("history --since 10m", "history --last 1d --by application", "history --since 03:00 --until 03:20 --step 1m"))]
    History(History),
    /// Show who blocked whom
    #[command(after_help = examples!("blockers --since 1h", "blockers --at 03:10", "blockers --last 1d --user app"))]
    Blockers(Blockers),
    /// Show the waits for locks and for data files by table, index and row
    #[command(after_help = examples!("objects --last 10m", "objects --at 03:10 --event Lock", "objects --backend-type 'autovacuum worker'"))]
    Objects(Objects),
    /// List each wait and marker in one session's ring
    #[command(after_help = examples!("trace 4242 --follow", "trace --session 17 --format csv"))]
    Trace(Trace),
    /// List the slowest executions
    #[command(after_help = examples!("slow", "slow --over 2s --since 10m", "slow --over 10ms --application api"))]
    Slow(Slow),
    /// Show where one execution's time went
    #[command(after_help = examples!("explain --pid 4242", "explain --session 17 --execution 3"))]
    Explain(Explain),
    /// Copy the segment and a window of history to a file that every command reads with --file
    #[command(after_help = examples!("save incident.waitscope", "save --last 1d incident.waitscope", "slow --file incident.waitscope"))]
    Save(Save),
    /// Say what changed, and why: between a window and an earlier one, or between two saved files
    #[command(after_help = examples!("diff --last 1h", "diff --since 03:00 --until 04:00 --against 1d", "diff before.waitscope after.waitscope"))]
    Diff(Diff),
    /// Write one HTML page that needs nothing else
    #[command(after_help = examples!("report -o incident.html", "report --since 03:00 -o incident.html"))]
    Report(Report),
    /// Write a timeline for Perfetto, folded stacks for a flame graph, or a window as Parquet
    #[command(after_help = examples!(
        "export --format perfetto -o timeline.json",
        "export --format folded | flamegraph.pl --countname ns > waits.svg",
        "export --format parquet --last 1d -o load.parquet",
    ))]
    Export(Export),
    /// Print metrics in Prometheus's text format, once
    #[command(after_help = examples!("metrics", "metrics --queries 20 -o waitscope.prom"))]
    Metrics(Metrics),
    /// Serve metrics to Prometheus over HTTP
    #[command(after_help = examples!("serve", "serve --listen 0.0.0.0:9654 --queries 20", "serve --lean --by database,application"))]
    Serve(Serve),
    /// Print a completion script for a shell
    #[command(after_help = examples!("completions bash > /etc/bash_completion.d/waitscope"))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a folder, for the packages
    #[command(hide = true)]
    ManualPages { folder: std::path::PathBuf },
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
