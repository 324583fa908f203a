//! One request to a connection, with a deadline and a size limit. A new connection displaces the oldest when there are
//! too many, so no client can keep another out.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::{ALLOW, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::{self, JoinHandle};
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 8 << 10;
/// For a whole request and its answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// A `GET` or a `HEAD`.
pub type Request = hyper::http::request::Parts;
pub type Response = hyper::Response<String>;

pub trait Route: FnMut(&Request) -> Response + Send + 'static {}
impl<F: FnMut(&Request) -> Response + Send + 'static> Route for F {}

pub fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn plain(status: StatusCode, words: &str) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{words}\n"))
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .with_context(|| format!("could not listen on {address}; choose another address with --listen"))
}

/// Returns only if it cannot start. `route` may block. It answers one request at a time, and none whose connection has
/// gone meanwhile.
pub fn serve(listener: TcpListener, route: impl Route) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    runtime.block_on(async {
        let (listener, route) = (tokio::net::TcpListener::from_std(listener)?, Arc::new(Mutex::new(route)));
        let mut open = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely; the deadlines will free some.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            open.retain(|connection| !connection.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                open.pop_front().inspect(JoinHandle::abort);
            }
            open.push_back(tokio::spawn(timeout(PATIENCE, answer(stream, route.clone()))));
        }
    })
}

/// A failure only closes this connection.
async fn answer(mut stream: TcpStream, route: Arc<Mutex<impl Route>>) -> io::Result<u64> {
    let respond = service_fn(|request: hyper::Request<_>| {
        let (request, route) = (request.into_parts().0, route.clone());
        async move {
            let mut route = route.lock_owned().await;
            task::spawn_blocking(move || respond(&request, &mut *route)).await
        }
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .title_case_headers(true)
        .auto_date_header(false);
    let _ = http.serve_connection(TokioIo::new(&mut stream), respond).await;
    // Closing with input unread would reset the connection, and the client might lose the answer.
    stream.shutdown().await?;
    io::copy(&mut stream.take(1 << 20), &mut io::sink()).await
}

fn respond(request: &Request, route: &mut impl Route) -> Response {
    let mut response = match request.method {
        Method::GET | Method::HEAD => route(request),
        _ => plain(StatusCode::METHOD_NOT_ALLOWED, "This only answers GET and HEAD."),
    };
    let length = response.body().len().into();
    response.headers_mut().extend([
        (CONTENT_LENGTH, length),
        (ALLOW, HeaderValue::from_static("GET, HEAD")),
        (CONNECTION, HeaderValue::from_static("close")),
    ]);
    response
}
