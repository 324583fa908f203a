//! Tests of the writer and the reader together, on real segments.

mod allocation;
mod blockers;
mod cells;
mod comparison;
mod damage;
mod format;
mod history;
mod lanes;
mod limits;
mod load;
mod memory;
mod offers;
mod queries;
mod resets;
mod rings;
mod sample;
mod traces;
mod vandal;
mod warnings;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use tempfile::TempDir;

use crate::format::plain::Label;
use crate::format::slot::{Identity, QueryKey};
use crate::format::tables::StatementText;
use crate::model::{Activity, Counter, EventName, EventStats, Level, Outcome, TraceEntry};
use crate::segment::{Config, Locked, PATIENCE, Segment};
use crate::units::{Nanos, SessionId, WaitEvent};
use crate::writer::Writer;
use crate::writer::context::{ContextSource, waitscope_wait_context};
use crate::{self as library, Reader, Result};

const READ: WaitEvent = WaitEvent(0x0A00_0001);
const WRITE: WaitEvent = WaitEvent(0x0A00_0002);
/// The host says that this one is idle.
const CLIENT: WaitEvent = WaitEvent(0x0600_0000);
/// The host says that this one is a statement's, and has a subject.
const LOCK: WaitEvent = WaitEvent(0x0300_0000);
/// The records in a ring of [`small`]'s.
const PLACES: u64 = 256;

pub fn small() -> Config {
    Config { max_bytes: Some(16 << 20), ring_bytes: 8 << 10, ..Config::default() }
}

/// A segment in a directory of its own.
pub struct Host {
    pub segment: Arc<Segment>,
    /// It has its own, read-only mapping.
    reader: Reader,
    directory: TempDir,
}

impl Host {
    pub fn new(config: Config) -> Self {
        let directory = tempfile::Builder::new().prefix("test-waitscope-").tempdir_in("/dev/shm").unwrap();
        let segment = Segment::create(&Config { directory: directory.path().into(), ..config }).unwrap();
        Self { reader: Reader::open(&segment.path).unwrap(), segment: Arc::new(segment), directory }
    }

    fn open(&self, level: Level) -> Box<Writer> {
        open(&self.segment, level).unwrap()
    }

    /// Runs a session on a thread that ends without closing it. To the kernel, that is a death.
    fn die(&self, level: Level, life: impl FnOnce(&mut Writer) + Send + 'static) -> SessionId {
        let segment = self.segment.clone();
        let thread = std::thread::spawn(move || {
            let writer = Box::leak(open(&segment, level).unwrap());
            life(writer);
            writer.claim().id
        });
        thread.join().unwrap()
    }

    fn lock(&self) -> Locked<'_> {
        self.segment.lock(PATIENCE).unwrap()
    }

    fn counter(&self, counter: Counter) -> u64 {
        self.reader.info().unwrap().counter(counter)
    }

    fn waits(&self, writer: &Writer) -> Vec<EventStats> {
        self.reader.session(writer.claim().id).unwrap().waits
    }

    fn totals(&self) -> Vec<EventStats> {
        self.reader.snapshot().unwrap().totals.into_iter().flat_map(|totals| totals.waits).collect()
    }

    fn trace(&self, id: SessionId) -> Vec<TraceEntry> {
        self.reader.trace(id).unwrap().map(Result::unwrap).collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.segment.release_host();
    }
}

unsafe extern "C" fn describe(event: u32, context: *mut waitscope_wait_context, _: *mut c_void) {
    // SAFETY: the writer lends a live context.
    let context = unsafe { &mut *context };
    match WaitEvent(event) {
        CLIENT => context.activity = Activity::Idle as u32,
        LOCK => {
            context.activity = Activity::Execution as u32;
            (context.subject_type, context.subject_fields) = (1, [5, 6, 7, 8]);
        }
        _ => {}
    }
}

fn open(segment: &Arc<Segment>, level: Level) -> Result<Box<Writer>> {
    let identity = Identity { backend_type: Label::new(b"client backend"), ..Identity::default() };
    let mut writer = Writer::open(segment.clone(), &identity)?;
    let classes = 1 << CLIENT.class() | 1 << LOCK.class();
    // SAFETY: the callback ignores its argument.
    writer.set_context(unsafe { ContextSource::new(Some(describe), std::ptr::null_mut(), classes, true) });
    writer.set_level(level)?;
    Ok(writer)
}

fn wait(writer: &mut Writer, event: WaitEvent) {
    writer.begin(event);
    writer.end();
}

fn wait_at_least(writer: &mut Writer, event: WaitEvent, duration: Nanos) {
    writer.begin(event);
    std::thread::sleep(std::time::Duration::from_nanos(duration.0));
    writer.end();
}

/// Starts an execution of a query whose text is "query" and its id.
fn start(writer: &mut Writer, queryid: u64) {
    if !writer.identify(QueryKey { queryid, ..QueryKey::default() }, true) {
        writer.add_query(Some(&StatementText::new(format!("query {queryid}").as_bytes())));
    }
}

fn execute(writer: &mut Writer, queryid: u64, events: &[WaitEvent]) {
    start(writer, queryid);
    events.iter().for_each(|&event| wait(writer, event));
    writer.end_execution(Outcome::Ok);
}

/// An event that the host has not named is shown as its number.
fn event_of(name: &EventName) -> WaitEvent {
    WaitEvent(u32::from_str_radix(name.name.trim_start_matches("0x"), 16).unwrap())
}

fn calls(waits: &[EventStats]) -> BTreeMap<WaitEvent, u64> {
    waits.iter().map(|waits| (event_of(&waits.event), waits.stats.calls())).collect()
}
