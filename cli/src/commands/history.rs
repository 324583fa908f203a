//! `waitscope history`.

use anyhow::Result;
use waitscope::Nanos;
use waitscope::model::{HistoryPoint, Info, Topic, Warning};
use waitscope::rows::HistoryRow;

use crate::analysis::history;
use crate::args::History;
use crate::output::console::{self, Ink, note};
use crate::output::human;
use crate::output::table::{Cell, Table};
use crate::source::Source;
use crate::source::warnings::warn;

pub fn run(source: &Source, options: &History) -> Result<()> {
    let info = super::look(source, &options.layout)?.snapshot.info;
    let (all, span) = (source.history()?, options.window.span(info.at)?);
    warn(source, &info, &[Topic::History], span)?;
    let reason = why_none(&all, &info, &source.warnings()?);
    let mut points = history::within(all, span);
    if points.is_empty() {
        note(reason);
    }
    if let Some(step) = options.step {
        points = history::stepped(&points, step);
    }
    if options.layout.is_brief() {
        return chart(&points, options.step.unwrap_or_default());
    }
    Ok(options.layout.print(&[], points.iter().flat_map(HistoryRow::of))?)
}

fn why_none(all: &[HistoryPoint], info: &Info, warnings: &[Warning]) -> String {
    let lacks_worker =
        |warning: &Warning| matches!(&*warning.kind, "no_worker" | "worker_stopped" | "not_collecting");
    match all.first().zip(all.last()) {
        Some((first, last)) => format!(
            "the history has nothing for that time; it runs from {} to {}",
            human::moment(first.at - first.interval),
            human::moment(last.at)
        ),
        None if info.history_seconds == 0 => "no history is kept. Set waitscope.history, and restart".into(),
        None if warnings.iter().any(lacks_worker) => {
            "there is no history, since the worker is not running".into()
        }
        None => "there is no history yet; a point is added each second".into(),
    }
}

fn chart(points: &[HistoryPoint], step: Nanos) -> Result<()> {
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
            .take(4)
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
