//! `waitscope ui`: who may see the explorer, and what its page may do.

use std::io::Write;
use std::net::IpAddr;

use anyhow::{Result, anyhow};
use hyper::StatusCode;
use hyper::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, HeaderValue, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use hyper::http::uri::Authority;

use super::http::{self, Request, Response};
use crate::args::Ui;
use crate::explorer::{self, Address};
use crate::output::console::{self, note};
use crate::source::{Place, Watcher};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn run(place: Place, options: &Ui) -> Result<()> {
    let mut watcher = Watcher::new(place);
    let source = watcher.history()?;
    let start = Address::of_options(options, source.now(&source.info()?))?;
    let (listener, token) = (http::listen(options.listen)?, token()?);
    let mut out = console::stdout();
    writeln!(out, "http://{}/{token}/{}", listener.local_addr()?, start.link().trim_end_matches('?'))?;
    out.flush()?;
    drop(out);
    note("whoever has that address sees all that this command can. Ctrl-C stops it");
    http::serve(listener, move |request: &Request| {
        let mut response = route(request, &token, &mut watcher);
        let manners = [
            (CONTENT_SECURITY_POLICY, POLICY),
            (REFERRER_POLICY, "no-referrer"),
            (CACHE_CONTROL, "no-store"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        response.headers_mut().extend(manners.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    })
}

fn token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("could not draw a random token: {error}"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

fn route(request: &Request, token: &str, watcher: &mut Watcher) -> Response {
    if !request.headers.get(HOST).and_then(|host| host.to_str().ok()).is_some_and(is_loopback) {
        return http::plain(
            StatusCode::FORBIDDEN,
            "The explorer answers only to localhost and to loopback addresses.",
        );
    }
    let path = request.uri.path().strip_prefix('/').and_then(|path| path.split_once('/'));
    match path.filter(|(given, _)| is_same(given, token)).map(|(_, file)| file) {
        None => http::plain(
            StatusCode::FORBIDDEN,
            "Open the whole address that `waitscope ui` printed. Each run has a new one.",
        ),
        Some("") => {
            let address = Address::parse(request.uri.query().unwrap_or_default());
            let page = explorer::page(watcher.history(), &address);
            http::response(StatusCode::OK, "text/html; charset=utf-8", page)
        }
        Some("style.css") => {
            http::response(StatusCode::OK, "text/css; charset=utf-8", explorer::STYLES.concat())
        }
        Some("script.js") => {
            http::response(StatusCode::OK, "text/javascript; charset=utf-8", explorer::SCRIPT.into())
        }
        Some(_) => http::plain(StatusCode::NOT_FOUND, "There is no such page."),
    }
}

/// Any other name may be a stranger's that leads here. The port can be any, as through `ssh -L`.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// Takes as long wherever they differ.
fn is_same(given: &str, token: &str) -> bool {
    given.len() == token.len() && given.bytes().zip(token.bytes()).fold(0, |sum, (a, b)| sum | a ^ b) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopbacks_own_names_are_hosts() {
        for host in ["localhost", "LOCALHOST:9655", "127.0.0.1:1", "127.8.9.1", "[::1]:9655"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in [
            "",
            "example.com",
            "localhost.example.com",
            "127.0.0.1.example.com:80",
            "localhost@example.com",
            "10.0.0.1",
        ] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
