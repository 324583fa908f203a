//! Models of the protocols, run by loom on the code that ships: `make test-rust`.
//!
//! Four things are stood in for: the atomics, the mapping, the robust mutex and the clock.
//! `scripts/mutate.py` shows that the models fail when a fence or an ordering is taken away.
//!
//! Waits here last 1, 2, 4, … ns, so that a total says which of them it includes.

mod causes;
mod journal;
mod lanes;
pub mod memory;
mod queries;
mod rings;
mod slots;
mod stats;
pub mod store;
mod totals;

use std::cell::Cell;
use std::sync::Arc;

use store::{Room, Store};

use crate::clock::Clock;
use crate::format::header::Creation;
use crate::format::slot::Identity;
use crate::format::tables::Table;
use crate::histogram::Distribution;
use crate::model::{EventStats, Level};
use crate::segment::plan::Pool;
use crate::segment::{Locked, PATIENCE, Segment};
use crate::units::{Ticks, WaitEvent};
use crate::writer::Writer;
use crate::{Reader, Result};

const READ: WaitEvent = WaitEvent(0x0A00_0001);
const WRITE: WaitEvent = WaitEvent(0x0A00_0002);

thread_local!(static NOW: Cell<u64> = const { Cell::new(0) });

/// A clock that moves only by [`pass`].
pub fn counter() -> Ticks {
    Ticks(NOW.get())
}

fn pass(nanos: u64) {
    NOW.set(NOW.get() + nanos);
}

fn segment(room: Room) -> Reader {
    NOW.set(1000);
    let (store, clock) = (Store::new(room), Clock { is_counter: true, ..Clock::MONOTONIC });
    let pool = Pool {
        max_sessions: room.slots,
        own_bodies: room.slots,
        blocks: room.places.min(1),
        rings_per_block: 1,
        ..Pool::default()
    };
    let (creation, path) = (Creation::default(), "model".into());
    let segment = Segment { store, creation, clock, path, is_copy: false, pool, repair: |_| () };
    let segment = segment.set_up().unwrap();
    // With no anchor to drift from, nothing depends on the wall clock.
    segment.length(Table::Anchors).set(0);
    Reader(Arc::new(segment))
}

fn open(reader: &Reader, level: Level) -> Result<Box<Writer>> {
    let mut writer = Writer::open(reader.0.clone(), &Identity::default())?;
    writer.set_level(level)?;
    Ok(writer)
}

fn lock(reader: &Reader) -> Locked<'_> {
    pass(1);
    reader.0.lock(PATIENCE).unwrap()
}

fn wait(writer: &mut Writer, event: WaitEvent, nanos: u64) {
    writer.begin(event);
    pass(nanos);
    writer.end();
}

/// The calls and the total of some waits. The maximum may show early, but never late.
fn sum<'a>(all: impl IntoIterator<Item = &'a Distribution>) -> (u64, u64) {
    let mut sum = Distribution::default();
    all.into_iter().for_each(|stats| sum.merge(stats));
    let is_max_late = sum.max.0 * 2 <= sum.total.0 && sum.total.0 != 0;
    (sum.calls(), if is_max_late { u64::MAX } else { sum.total.0 })
}

fn sum_of(waits: &[EventStats]) -> (u64, u64) {
    sum(waits.iter().map(|waits| &waits.stats))
}

/// Whether everything has been reset, and the cluster's calls and total.
fn totals(reader: &Reader) -> (bool, (u64, u64)) {
    let snapshot = reader.snapshot().unwrap();
    let waits = snapshot.totals.iter().flat_map(|totals| &totals.waits);
    (snapshot.info.reset_at.is_some(), sum(waits.map(|waits| &waits.stats)))
}
