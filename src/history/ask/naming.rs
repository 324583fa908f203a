//! Gives the time of an execution that had no name yet to the query that it turned out to be.
//!
//! The name comes in a later batch, so batches are held back until it has. Past the window's end, only names are
//! read.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::source::{Found, Part, Scanned, Source, Wanted};
use super::window::{SECOND, Window};
use crate::Result;
use crate::history::model::{Batch, Cell, ExecutionName, QueryLatency, Work};
use crate::load::QueryKey;
use crate::units::{Nanos, Timestamp};

/// An execution that no batch has spoken of for this long has ended without a name.
const PATIENCE: Nanos = Nanos(120 * SECOND.0);
/// How far past the window a name is looked for.
const LOOK_AHEAD: Nanos = Nanos(86_400 * SECOND.0);
/// With more than this held back, the oldest batch goes on as it is.
const MAX_HELD_BYTES: usize = 24 << 20;

/// What came of one step of reading.
pub(super) enum Read {
    Found(Found),
    NotYet,
    End,
}

#[derive(Default)]
struct Awaited {
    name: Option<QueryKey>,
    last_seen: Timestamp,
    /// The held batches that speak of it.
    batches: usize,
}

pub(super) struct Naming {
    scan: Option<Scanned>,
    /// Starts the scan past the window's end. It is `None` once that has begun, or if no names are wanted.
    look_ahead: Option<Box<dyn FnOnce() -> Result<Scanned> + Send>>,
    is_past_window: bool,
    held: VecDeque<Batch>,
    held_bytes: usize,
    awaited: HashMap<ExecutionName, Awaited>,
    read_until: Timestamp,
}

impl Naming {
    /// Without `needs_names`, batches pass straight through.
    pub fn new(source: &impl Source, wanted: Wanted, needs_names: bool) -> Result<Self> {
        let after = Window { since: wanted.window.until, until: wanted.window.until + LOOK_AHEAD };
        let (ahead, again) =
            (Wanted { window: after, grain: Nanos(60 * SECOND.0), part: Part::Names }, source.clone());
        Ok(Self {
            scan: Some(source.batches(&wanted)?),
            look_ahead: needs_names.then(|| Box::new(move || again.batches(&ahead)) as _),
            is_past_window: false,
            held: VecDeque::new(),
            held_bytes: 0,
            awaited: HashMap::default(),
            read_until: Timestamp(i64::MIN),
        })
    }

    /// Reads at most one batch.
    pub fn read(&mut self) -> Result<Read> {
        if let Some(batch) = self.release() {
            return Ok(Read::Found(Found::Batch(batch)));
        }
        let Some(scan) = self.scan.as_mut().filter(|_| !self.is_past_window || !self.held.is_empty()) else {
            return Ok(Read::End);
        };
        match scan.next().transpose()? {
            Some(Found::Batch(batch)) if self.is_past_window => self.learn(&batch),
            Some(Found::Batch(batch)) if self.look_ahead.is_some() => self.hold(batch)?,
            Some(found) if !self.is_past_window => return Ok(Read::Found(found)),
            Some(_) => {}
            None => {
                self.is_past_window = true;
                let open = self.look_ahead.take().filter(|_| !self.held.is_empty());
                self.scan = open.map(|open| open()).transpose()?;
            }
        }
        Ok(Read::NotYet)
    }

    fn hold(&mut self, batch: Batch) -> Result<()> {
        self.held.try_reserve(1)?;
        self.awaited.try_reserve(unnamed(&batch).count())?;
        unnamed(&batch).for_each(|execution| self.awaited.entry(execution).or_default().batches += 1);
        self.learn(&batch);
        self.held_bytes += bytes_of(&batch);
        self.held.push_back(batch);
        Ok(())
    }

    fn learn(&mut self, batch: &Batch) {
        self.read_until = batch.intervals.last().map_or(self.read_until, |last| last.end);
        for execution in unnamed(batch) {
            if let Some(awaited) = self.awaited.get_mut(&execution) {
                awaited.last_seen = self.read_until;
            }
        }
        for (execution, key) in &batch.late_names {
            if let Some(awaited) = self.awaited.get_mut(execution) {
                awaited.name = Some(*key);
            }
        }
    }

    /// The oldest batch, if it has nothing more to wait for.
    fn release(&mut self) -> Option<Batch> {
        let must_go = self.scan.is_none() || self.held_bytes > MAX_HELD_BYTES;
        let is_settled = |it: &Awaited| it.name.is_some() || self.read_until.since(it.last_seen) >= PATIENCE;
        let mut batch = self.held.pop_front_if(|batch| {
            must_go || unnamed(batch).all(|execution| self.awaited.get(&execution).is_none_or(is_settled))
        })?;
        self.held_bytes -= bytes_of(&batch);
        for (work, _) in &mut batch.names.queries {
            let Work::Unnamed(execution) = *work else { continue };
            let Some(awaited) = self.awaited.get_mut(&execution) else { continue };
            *work = awaited.name.map_or(*work, Work::Query);
            awaited.batches -= 1;
            if awaited.batches == 0 {
                self.awaited.remove(&execution);
            }
        }
        Some(batch)
    }
}

fn unnamed(batch: &Batch) -> impl Iterator<Item = ExecutionName> {
    batch.names.queries.iter().filter_map(|(work, _)| match work {
        Work::Unnamed(execution) => Some(*execution),
        _ => None,
    })
}

/// Roughly the memory that it takes.
fn bytes_of(batch: &Batch) -> usize {
    let names = &batch.names;
    let texts: usize = names.queries.iter().map(|(_, text)| text.as_ref().map_or(0, |text| text.len())).sum();
    let intervals = batch.intervals.iter().map(|it| {
        size_of_val(it)
            + (it.cells.len() + it.small_queries.len()) * size_of::<Cell>()
            + (it.event_latencies.len() + it.query_latencies.len()) * size_of::<QueryLatency>()
    });
    let lists = (names.events.len() + names.queries.len()) * 100 + names.origins.len() * 300;
    texts + lists + size_of_val(names.sessions.as_slice()) + intervals.sum::<usize>()
}
