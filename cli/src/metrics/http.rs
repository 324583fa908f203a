//! Just enough HTTP for a scraper. Each connection has its own thread, a deadline and a size limit, and a new
//! one displaces the oldest when there are too many, so no client can keep another out.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 8 << 10;
/// For a whole request and its answer.
const PATIENCE: Duration = Duration::from_secs(10);

const PLAIN: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

type Scrape<'a> = &'a (dyn Fn() -> Result<String> + Sync);

pub fn serve(listener: &TcpListener, scrape: Scrape) -> ! {
    let mut open = VecDeque::<Weak<TcpStream>>::new();
    thread::scope(|scope| {
        loop {
            let Ok((stream, _)) = listener.accept() else {
                // Out of descriptors, most likely; the deadlines will free some.
                thread::sleep(Duration::from_millis(50));
                continue;
            };
            open.retain(|stream| stream.strong_count() > 0);
            if open.len() >= MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
            let stream = Arc::new(stream);
            open.push_back(Arc::downgrade(&stream));
            // A failure, of the thread or of the client, only closes this connection.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                Connection { stream: &stream, deadline: Instant::now() + PATIENCE }.answer(scrape)
            });
        }
    })
}

struct Connection<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Connection<'_> {
    fn answer(&mut self, scrape: Scrape) -> io::Result<()> {
        let (mut buffer, mut filled) = ([0; MAX_REQUEST_BYTES], 0);
        loop {
            match self.read(&mut buffer[filled..])? {
                0 => return Ok(()),
                more => filled += more,
            }
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut request = httparse::Request::new(&mut headers);
            return match request.parse(&buffer[..filled]) {
                Ok(httparse::Status::Complete(_)) => {
                    self.route(request.method.unwrap_or(""), request.path.unwrap_or(""), scrape)
                }
                Ok(httparse::Status::Partial) if filled < buffer.len() => continue,
                Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => self.send(
                    "431 Request Header Fields Too Large",
                    PLAIN,
                    "The request is too large.\n",
                    true,
                ),
                Err(_) => self.send("400 Bad Request", PLAIN, "This is not HTTP/1.\n", true),
            };
        }
    }

    fn route(&mut self, method: &str, target: &str, scrape: Scrape) -> io::Result<()> {
        let directions = || "The metrics are at GET /metrics.\n".to_string();
        let (status, kind, body) = match (method, target.split('?').next()) {
            ("GET" | "HEAD", Some("/metrics")) => match scrape() {
                Ok(page) => ("200 OK", METRICS, page),
                Err(error) => ("500 Internal Server Error", PLAIN, format!("{error:#}\n")),
            },
            ("GET" | "HEAD", Some("/")) => ("200 OK", PLAIN, directions()),
            ("GET" | "HEAD", _) => ("404 Not Found", PLAIN, directions()),
            _ => ("405 Method Not Allowed", PLAIN, directions()),
        };
        self.send(status, kind, &body, method != "HEAD")
    }

    fn send(&mut self, status: &str, kind: &str, body: &str, with_body: bool) -> io::Result<()> {
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\
             Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
            body.len()
        );
        self.write_all((head + if with_body { body } else { "" }).as_bytes())?;
        // Closing with input unread would reset the connection, and the client might lose the answer.
        self.stream.shutdown(Shutdown::Write)?;
        io::copy(&mut Read::take(self, 1 << 20), &mut io::sink()).map(drop)
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.checked_duration_since(Instant::now());
        left.map(Some).ok_or(io::ErrorKind::TimedOut.into())
    }
}

impl Read for Connection<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.time_left()?)?;
        self.stream.read(buffer)
    }
}

impl Write for Connection<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.time_left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
