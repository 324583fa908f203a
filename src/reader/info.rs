//! Facts about a segment as a whole.

use std::path::Path;

use super::names::Legend;
use super::warnings;
use crate::format::plain::readable;
use crate::format::tables::{FIRST_ROW, Table};
use crate::model::{Info, Warning};
use crate::segment::Segment;
use crate::segment::names::{NameKind, Property};
use crate::units::Ticks;

/// The clock, or the last sign of life if nothing runs any more.
pub(super) fn now(segment: &Segment) -> Ticks {
    if segment.has_life() {
        return segment.clock.now();
    }
    segment
        .sessions()
        .map(|claim| segment.ended_at(&claim))
        .fold(Ticks(segment.header().heartbeat.get()), Ord::max)
}

pub(super) fn read(segment: &Segment, now: Ticks, legend: &Legend) -> Info {
    let header = segment.header();
    let property = |property: Property| legend.names.get(NameKind::Property, property as u64);
    let path = |path: &Path| readable(path.as_os_str().as_encoded_bytes());
    let counters = std::array::from_fn(|number| header.counters.0[number].get());
    let trouble = || warnings::read(segment, now).iter().find_map(Warning::reason).map(Into::into);
    Info {
        source: property(Property::Source),
        reason: property(Property::Reason).or_else(trouble),
        clock: segment.clock.name().into(),
        segment: path(&segment.path),
        segment_id: format!("{:016x}", segment.creation.segment_id).into(),
        format_version: header.version.get() as u32,
        server_version: property(Property::ServerVersion),
        data_directory: segment.data_directory().as_deref().map(path),
        query_ids: property(Property::QueryIds),
        running: segment.is_running(),
        created_at: segment.creation.created_at,
        at: legend.timeline.time_of(now),
        reset_at: header
            .full_reset
            .read()
            .filter(|full_reset| full_reset.number != 0)
            .map(|full_reset| full_reset.time),
        crash_restarts: header.epoch.get().saturating_sub(1),
        memory_bytes: segment.store.bytes(),
        max_memory_bytes: segment.creation.max_bytes,
        ring_bytes: segment.store.stride(Table::Rings),
        max_queries: segment.store.capacity(Table::QueryHeads).saturating_sub(FIRST_ROW) as u64,
        history_seconds: segment.store.capacity(Table::History) as u64,
        counters,
    }
}
