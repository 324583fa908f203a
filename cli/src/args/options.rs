//! Each command's own options.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, ValueHint, value_parser};
use waitscope::Nanos;
use waitscope::history::Dimension;

use super::filters::{Filters, dimension};
use super::window::Window;
use crate::output::Layout;
use crate::source::{OneSession, Selector};
use crate::when::{self, When};

#[derive(Args)]
pub struct Top {
    /// The time between refreshes
    #[arg(long, default_value = "1s", value_name = "DURATION", value_parser = when::interval)]
    pub interval: Duration,
    /// Start with idle waits and sessions shown
    #[arg(long)]
    pub idle: bool,
    /// Slice the load by this: query, database, user, application, client or backend_type
    #[arg(long, aliases = ["group-by", "group_by"], value_name = "DIMENSION", value_parser = dimension)]
    pub by: Option<Dimension>,
    /// Start at this time in the past, as if stepped back to it
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub at: Option<When>,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Args)]
pub struct Ui {
    /// The loopback address and port; :9655 is short for 127.0.0.1:9655, and port 0 is any that is free
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDRESS", value_parser = loopback)]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Args)]
pub struct Sessions {
    #[command(flatten)]
    pub session: Selector,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Load {
    /// Group by these: type, event, query, database, user, application, client, backend_type, session
    #[arg(long, aliases = ["group-by", "group_by"], value_name = "DIMENSION", value_delimiter = ',')]
    #[arg(value_parser = dimension, default_value = "event")]
    pub by: Vec<Dimension>,
    /// Only so many lines, of the heaviest [a table has 20]
    #[arg(short = 'n', long, alias = "top", value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Waits {
    /// Draw the distribution of the durations of --event
    #[arg(long, requires = "event")]
    pub histogram: bool,
    /// Wait this long, and show only the waits that finished meanwhile
    #[arg(long, value_name = "DURATION", value_parser = when::interval, conflicts_with = "Window")]
    pub interval: Option<Duration>,
    /// Leave out idle clients and the main loops of background processes
    #[arg(long)]
    pub no_idle: bool,
    /// Only so many rows, of those with the most time
    #[arg(short = 'n', long, alias = "top", value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Queries {
    /// Only so many queries, of those with the most time
    #[arg(short = 'n', long, alias = "top", value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct History {
    /// Group by these, as `load` does [by event, in the columns of waitscope_history, if left out]
    #[arg(long, aliases = ["group-by", "group_by"], value_name = "DIMENSION", value_delimiter = ',')]
    #[arg(value_parser = dimension)]
    pub by: Vec<Dimension>,
    /// Average over steps of this length
    #[arg(long, value_name = "DURATION", value_parser = when::duration)]
    pub step: Option<Nanos>,
    /// Only so many groups or events, of the heaviest
    #[arg(short = 'n', long, alias = "top", value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Blockers {
    /// Only so many incidents, of those with the most waiting
    #[arg(short = 'n', long, alias = "top", value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Objects {
    /// Only so many of the heaviest [a table has 10 relations]
    #[arg(short = 'n', long, alias = "top", value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Trace {
    #[command(flatten)]
    pub session: OneSession,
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
    #[arg(short = 'n', long, alias = "top", default_value = "100", value_name = "N")]
    pub limit: usize,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub session: OneSession,
    /// The execution, as `slow` and `trace` number it [default: the session's last on record]
    #[arg(long, value_name = "N")]
    pub execution: Option<u64>,
    /// Give a row for each event of each statement inside the execution
    #[arg(long)]
    pub nested: bool,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Save {
    /// The file to write, or - for standard output
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Args)]
pub struct Diff {
    /// The earlier of two saved files, in place of a window
    #[arg(value_hint = ValueHint::FilePath, requires = "after")]
    #[arg(conflicts_with_all = ["Window", "Filters", "against", "limit"])]
    pub before: Option<PathBuf>,
    /// The later one
    #[arg(value_hint = ValueHint::FilePath)]
    pub after: Option<PathBuf>,
    /// Compare the window with the one so much earlier: 1h, 1d, 1w [the one just before, if left out]
    #[arg(long, value_name = "DURATION", value_parser = when::length)]
    pub against: Option<Nanos>,
    /// Only so many, of those that changed most [a table has 10 queries]
    #[arg(short = 'n', long, alias = "top", value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub struct Report {
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// Trace Event JSON: a track for each session, with waits inside executions
    Perfetto,
    /// query;type;event and its nanoseconds, a line each
    Folded,
    /// The cells of a window, for DuckDB and pandas
    Parquet,
}

#[derive(Args)]
pub struct Export {
    /// What to write
    #[arg(long, ignore_case = true)]
    pub format: ExportFormat,
    /// The file to write, or - for standard output
    #[arg(short, long, default_value = "-", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    /// For parquet: the coarsest cells that fit this step, such as 1m [the finest, if left out]
    #[arg(long, value_name = "DURATION", value_parser = when::length)]
    pub step: Option<Nanos>,
    #[command(flatten)]
    pub window: Window,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Args, Clone, Copy)]
pub struct Series {
    /// Add series for the N queries with the most time, at most 1000
    #[arg(long, default_value = "0", value_name = "N", value_parser = value_parser!(u16).range(..=1000))]
    pub queries: u16,
    /// Far fewer series: no idle waits, and histograms only for WAL syncs
    #[arg(long)]
    pub lean: bool,
}

#[derive(Args)]
pub struct Metrics {
    /// The file to replace, for node_exporter's textfile collector, or - for standard output
    #[arg(short, long, default_value = "-", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    #[command(flatten)]
    pub series: Series,
}

#[derive(Args)]
pub struct Serve {
    /// The address and port; :9654 is short for 127.0.0.1:9654
    #[arg(long, default_value = "127.0.0.1:9654", value_name = "ADDRESS", value_parser = address)]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub series: Series,
    /// Add active time by each of these: database, user, application
    #[arg(long, value_name = "DIMENSION", value_delimiter = ',', value_parser = owner)]
    pub by: Vec<Dimension>,
    /// The most names that each of those has, at most 1000. The rest are <other>.
    #[arg(long, default_value = "20", value_name = "N", requires = "by")]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    pub by_limit: u16,
}

fn owner(text: &str) -> Result<Dimension, &'static str> {
    let is_offered =
        |it: &Dimension| [Dimension::Database, Dimension::User, Dimension::Application].contains(it);
    dimension(text).ok().filter(is_offered).ok_or("use one or more of database, user, application")
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    Some(address(text)?).filter(|address| address.ip().is_loopback()).ok_or(
        "the explorer has no TLS, so it listens only on loopback. From another machine, use ssh -L 9655:127.0.0.1:9655",
    )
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
    fn a_port_alone_stays_on_loopback() {
        for text in ["9000", ":9000", "localhost:9000", "127.0.0.1:9000"] {
            assert_eq!(address(text).unwrap().to_string(), "127.0.0.1:9000");
        }
        assert_eq!(address("[::1]:1").unwrap().to_string(), "[::1]:1");
        assert!(address("127.0.0.1").is_err() && address(":70000").is_err());
    }
}
