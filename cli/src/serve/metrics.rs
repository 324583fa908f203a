//! `waitscope serve`.

use anyhow::{Result, ensure};
use hyper::StatusCode;

use super::http;
use crate::args::Serve;
use crate::metrics::Exporter;
use crate::output::console::note;
use crate::source::{Place, Watcher};

const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const DIRECTIONS: &str = "The metrics are at GET /metrics.";

pub fn run(place: Place, options: &Serve) -> Result<()> {
    // A cluster that is named may have yet to start. Anything else has to be there now.
    let named = place.data_directory();
    let mut watcher = Watcher::new(place);
    match named {
        Some(directory) => ensure!(
            directory.try_exists().unwrap_or(true),
            "there is no data directory {directory:?}; check -D"
        ),
        None => drop(watcher.read()?),
    }
    let listener = http::listen(options.listen)?;
    note(format_args!("serving http://{}/metrics", listener.local_addr()?));
    let mut exporter = Exporter::new(watcher, options);
    exporter.scrape()?;
    http::serve(listener, move |request: &http::Request| match request.uri.path() {
        "/metrics" => match exporter.scrape() {
            Ok(page) => http::response(StatusCode::OK, METRICS, page),
            Err(error) => http::plain(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}")),
        },
        "/" => http::plain(StatusCode::OK, DIRECTIONS),
        _ => http::plain(StatusCode::NOT_FOUND, DIRECTIONS),
    })
}
