//! `waitscope history`.

use anyhow::Result;
use waitscope::Nanos;
use waitscope::model::{HistoryPoint, Topic};
use waitscope::rows::HistoryRow;

use super::history_by;
use crate::analysis::history;
use crate::answers::{Answered, timeline};
use crate::args::History;
use crate::output::console::{self, Ink};
use crate::output::human;
use crate::output::table::{Cell, Table};
use crate::source::Source;
use crate::source::warnings::warn;
use crate::when::Span;

/// With no --step, a longer window than the segment keeps is drawn in at most so many lines.
const LINES: u64 = 120;

pub fn run(source: &Source, options: &History) -> Result<()> {
    if !options.by.is_empty() {
        return history_by::run(
            &super::inquire(source, &options.window, &options.filters, Topic::History)?,
            options,
        );
    }
    let mut inquiry = super::inquire_quietly(source, &options.window, &options.filters)?;
    warn(source, &inquiry.info, &[Topic::History], inquiry.span)?;
    // The segment's seconds end a little off the clock's, and the slivers at the edges are not meant.
    let half = Nanos::from_millis(500);
    if options.window.at.is_some() && inquiry.span.to > inquiry.span.from {
        inquiry.span = Span { from: inquiry.span.from + half, to: inquiry.span.to + Nanos(1) - half };
    }
    let is_long = inquiry.reach().length().seconds() > 1.1 * inquiry.info.history_seconds.max(3600) as f64;
    let usual = (is_long && options.layout.is_brief()).then(|| timeline::step_for(&inquiry, LINES));
    let step = options.step.filter(|&step| step > Nanos(0)).or(usual);
    let Answered { rows: mut points, notes, .. } = timeline::points(&inquiry, step)?;
    if options.layout.is_brief() {
        chart(&points, step.unwrap_or_default(), options.limit.unwrap_or(4))?;
    } else {
        if let Some(limit) = options.limit {
            for point in &mut points {
                point.load = history::busiest(point).into_iter().take(limit).cloned().collect();
            }
        }
        options.layout.print(&[], points.iter().flat_map(HistoryRow::of))?;
    }
    super::conclude(&notes)
}

fn chart(points: &[HistoryPoint], step: Nanos, events: usize) -> Result<()> {
    if points.is_empty() {
        return Ok(());
    }
    let peak = points.iter().map(history::active_sessions).fold(1.0, f64::max);
    let mut table = Table::new(console::stdout(), ["at", "active", "", "active sessions by event"]);
    let mut previous = None;
    for point in points {
        let missing = previous.replace(point.at).map_or(Nanos(0), |at| point.at.since(at) - point.interval);
        if missing > step.max(Nanos::from_millis(500)) {
            table.push([Cell::text(format!("(gap of {})", human::duration(missing))).ink(Ink::WARNING)])?;
        }
        let busiest = history::busiest(point);
        let loads =
            busiest.iter().map(|load| (human::event(&load.event), human::ratio(load.time, point.interval)));
        let named: Vec<_> = loads
            .filter(|&(_, load)| load >= 0.005)
            .take(events)
            .map(|(name, load)| format!("{name} {load:.2}"))
            .collect();
        let ink = busiest.first().map_or(Ink::Plain, |load| Ink::of_class(&load.event.class));
        table.push([
            Cell::text(human::moment(point.at)),
            Cell::number(format!("{:.2}", history::active_sessions(point))),
            Cell::text(human::bar((history::active_sessions(point) * 100.0).round() / 100.0 / peak, 16))
                .ink(ink),
            Cell::text(named.join(", ")),
        ])?;
    }
    Ok(table.flush()?)
}
