//! The load history, by name.

use super::names::Names;
use crate::Result;
use crate::format::tables::{Point, PointEvent, Table};
use crate::model::{ByEvent, EventName, HistoryPoint};
use crate::segment::Segment;
use crate::units::WaitEvent;

pub(super) fn read(segment: &Segment) -> Result<Vec<HistoryPoint>> {
    let names = Names::of(segment);
    let mut points = Vec::new();
    points.try_reserve_exact(segment.used(Table::History))?;
    for point in segment.log::<Point>() {
        crate::headroom::ensure()?;
        let waits = point.waits.iter().filter(|&&load| load != PointEvent::default()).map(|load| {
            let event = match load.calls_above_event as u32 {
                0 => EventName::overflow(),
                event => names.event(WaitEvent(event), point.epoch as u32),
            };
            (event, load.calls_above_event >> 32, load.time)
        });
        points.push(HistoryPoint::new(point.at, point.interval, point.cpu, ByEvent::of(waits)));
    }
    Ok(points)
}
