//! The commands and their options. The doc comments here are the text of `--help`.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint, value_parser};
use waitscope::Nanos;

use crate::analysis::events::EventPattern;
use crate::output::Layout;
use crate::source::{Place, Selector};
use crate::when::{self, When};

/// Options that parse one by one, but make no sense together. The exit status is 2.
#[derive(Debug)]
pub struct WrongUsage(pub String);

impl fmt::Display for WrongUsage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for WrongUsage {}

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
    #[command(after_help = examples!("trace --pid 4242 --follow", "trace --session 17 --format csv"))]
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

#[derive(Args)]
pub struct Period {
    /// From this time: 10m (ago), 1h30m, 03:10, "2031-05-04 03:10" or 2031-05-04T03:10:00Z
    #[arg(long, value_name = "TIME")]
    pub since: Option<When>,
    /// Up to this time
    #[arg(long, value_name = "TIME")]
    pub until: Option<When>,
}

impl Period {
    /// The span that these options name, seen from the moment `now`.
    pub fn at(&self, now: waitscope::Timestamp) -> Result<when::Span, WrongUsage> {
        when::span(self.since.as_ref(), self.until.as_ref(), now, &jiff::tz::TimeZone::system())
            .map_err(WrongUsage)
    }
}

#[derive(Args)]
pub struct Top {
    /// The time between refreshes
    #[arg(long, default_value = "1s", value_name = "DURATION", value_parser = when::interval)]
    pub interval: Duration,
    /// Start with idle waits and sessions shown
    #[arg(long)]
    pub idle: bool,
}

#[derive(Args)]
pub struct Sessions {
    #[command(flatten)]
    pub session: Selector,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Waits {
    #[command(flatten)]
    pub session: Selector,
    /// Only this event, in any letter case: WALSync, IO:WALSync or 'IO:*'
    #[arg(long, value_name = "NAME")]
    pub event: Option<EventPattern>,
    /// Draw the distribution of that event's durations
    #[arg(long, requires = "event")]
    pub histogram: bool,
    /// Wait this long, and show only the waits that finished meanwhile
    #[arg(long, value_name = "DURATION", value_parser = when::interval)]
    pub interval: Option<Duration>,
    /// Leave out idle clients and the main loops of background processes
    #[arg(long)]
    pub no_idle: bool,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Queries {
    /// Only so many queries, of those with the most time
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    pub period: Period,
    /// Average over steps of this length
    #[arg(long, value_name = "DURATION", value_parser = when::duration)]
    pub step: Option<Nanos>,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Blockers {
    /// Only the waits that were going on at this time, or `now`
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    pub at: Option<When>,
    #[command(flatten)]
    pub period: Period,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
#[command(mut_group("Selector", |group| group.required(true)))]
pub struct Trace {
    #[command(flatten)]
    pub session: Selector,
    /// Keep printing until the session ends
    #[arg(short, long)]
    pub follow: bool,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Slow {
    /// Only executions that took at least this long
    #[arg(long, default_value = "200ms", value_name = "DURATION", value_parser = when::duration)]
    pub over: Nanos,
    /// Only so many, of the slowest
    #[arg(long, default_value = "100", value_name = "N")]
    pub limit: usize,
    #[command(flatten)]
    pub session: Selector,
    #[command(flatten)]
    pub period: Period,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
#[command(mut_group("Selector", |group| group.required(true)))]
pub struct Explain {
    #[command(flatten)]
    pub session: Selector,
    /// The execution, as `slow` and `trace` number it [default: the session's last]
    #[arg(long, value_name = "N")]
    pub execution: Option<u64>,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Save {
    /// The file to write, or - for standard output
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct Diff {
    /// The earlier saved file
    #[arg(value_hint = ValueHint::FilePath)]
    pub before: PathBuf,
    /// The later one
    #[arg(value_hint = ValueHint::FilePath)]
    pub after: PathBuf,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Report {
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    #[command(flatten)]
    pub period: Period,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExportFormat {
    /// Trace Event JSON: a track for each session, with waits inside executions
    Perfetto,
    /// query;type;event and its nanoseconds, a line each
    Folded,
}

#[derive(Args)]
pub struct Export {
    /// What to write
    #[arg(long, ignore_case = true)]
    pub format: ExportFormat,
    /// The file to write, or - for standard output
    #[arg(short, long, default_value = "-", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    #[command(flatten)]
    pub session: Selector,
}

#[derive(Args)]
pub struct QuerySeries {
    /// Add series for the N queries with the most time, at most 1000
    #[arg(long, default_value = "0", value_name = "N", value_parser = value_parser!(u16).range(..=1000))]
    pub queries: u16,
}

#[derive(Args)]
pub struct Metrics {
    /// The file to replace, for node_exporter's textfile collector, or - for standard output
    #[arg(short, long, default_value = "-", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    #[command(flatten)]
    pub series: QuerySeries,
}

#[derive(Args)]
pub struct Serve {
    /// The address and port; :9654 is short for 127.0.0.1:9654
    #[arg(long, default_value = "127.0.0.1:9654", value_name = "ADDRESS", value_parser = address)]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub series: QuerySeries,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse().map(|port: u16| SocketAddr::from(([127, 0, 0, 1], port)));
    on_loopback.or(text.parse()).or(Err("give an IP address and a port, as in 127.0.0.1:9654 or [::1]:9654"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_are_consistent() {
        <Arguments as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn a_port_alone_stays_on_loopback() {
        for text in ["9000", ":9000", "localhost:9000", "127.0.0.1:9000"] {
            assert_eq!(address(text).unwrap().to_string(), "127.0.0.1:9000");
        }
        assert_eq!(address("[::1]:1").unwrap().to_string(), "[::1]:1");
        assert!(address("127.0.0.1").is_err() && address(":70000").is_err());
    }

    #[test]
    fn serve_listens_on_loopback_by_default() {
        let Command::Serve(serve) = Arguments::parse_from(["waitscope", "serve"]).command else { panic!() };
        assert_eq!(serve.listen.to_string(), "127.0.0.1:9654");
    }
}
