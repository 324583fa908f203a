//! The load by event over time, from the segment's own points or else from the cells.

use anyhow::Result;
use waitscope::Nanos;
use waitscope::history::{Dimension, LoadRow, Window};
use waitscope::model::{EventLoad, EventName, HistoryPoint};

use super::inquiry::{Answered, Inquiry};
use super::note::Note;
use super::{coverage, load};
use crate::analysis::history;
use crate::output::human;
use crate::when::Span;

const SECOND: Nanos = Nanos::from_millis(1000);

/// The shortest round step that divides what history has of the window into at most so many.
pub fn step_for(inquiry: &Inquiry, most: u64) -> Nanos {
    round_step(inquiry.reach().length(), most)
}

/// The same for any length.
pub fn round_step(length: Nanos, most: u64) -> Nanos {
    let (length, day) = (length.0 / SECOND.0, 86_400);
    let round = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
    let seconds = round.into_iter().find(|step| length <= step * most);
    Nanos(SECOND.0 * seconds.unwrap_or(length.div_ceil(day * most) * day))
}

/// With no step, the points are as fine as they are kept.
pub fn points(inquiry: &Inquiry, step: Option<Nanos>) -> Result<Answered<HistoryPoint>> {
    let own = inquiry.source.history()?;
    let own_start = own.first().map(|first| first.at - first.interval);
    let has_older = |extent: Window| own_start.is_none_or(|start| extent.since + SECOND + SECOND < start);
    let reaches_older =
        own_start.is_none_or(|start| inquiry.span != Span::ALWAYS && inquiry.span.from < start);
    let filter = &inquiry.question.filter;
    // A segment of format 1 has only its points.
    let points_will_do = filter.is_empty()
        || inquiry.extent.is_none() && filter.only_by(&[Dimension::Type, Dimension::Event], "").is_ok();
    if !points_will_do || reaches_older && inquiry.extent.is_some_and(has_older) {
        return of_cells(inquiry, step);
    }
    let extent = own_start.zip(own.last()).map(|(since, last)| Window { since, until: last.at });
    let older = inquiry.extent.filter(|&extent| inquiry.span == Span::ALWAYS && has_older(extent));
    let mut notes = inquiry.about_source(inquiry.span != Span::ALWAYS);
    notes.extend(older.map(|older| {
        Note::new(format!("there is older history, from {}; --since shows it", human::moment(older.since)))
    }));
    let mut rows = history::within(own, inquiry.span);
    rows.iter_mut().for_each(|point| point.load.retain(|load| filter.admits_event(&load.event)));
    if rows.is_empty() {
        notes.push(coverage::why_none(inquiry.source, &inquiry.info, inquiry.question.window, extent)?);
    }
    let between =
        rows.windows(2).map(|pair| Window { since: pair[0].at, until: pair[1].at - pair[1].interval });
    notes.extend(coverage::gaps(&Vec::from_iter(between.filter(|gap| gap.length().0 > SECOND.0 / 2))));
    Ok(Answered { rows: step.map(|step| history::stepped(&rows, step)).unwrap_or(rows), period: None, notes })
}

/// The same, of exactly the seconds that the other answers about the window are of.
pub fn of_cells(inquiry: &Inquiry, step: Option<Nanos>) -> Result<Answered<HistoryPoint>> {
    let mut answer =
        load::question(inquiry, &[Dimension::Event], step.or(Some(SECOND))).load(&inquiry.store)?;
    let mut points = Vec::<HistoryPoint>::new();
    for row in answer.by_ref() {
        let LoadRow { period, group, time, calls, .. } = row?;
        if points.last().is_none_or(|last| last.at != period.window.until) {
            let load = vec![EventLoad { event: EventName::cpu(), calls: 0, time: Nanos(0) }];
            points.push(HistoryPoint { at: period.window.until, interval: period.watched, load });
        }
        let load = &mut points.last_mut().expect("one was just added").load;
        let event =
            group.wait_event_type.zip(group.wait_event).map(|(class, name)| EventName { class, name });
        match event.or((time > Nanos(0)).then(EventName::overflow)) {
            Some(event) if event == load[0].event => load[0].time = time,
            Some(event) => load.push(EventLoad { event, calls: calls.unwrap_or(0), time }),
            None => {}
        }
    }
    if let Some((last, period)) = points.last_mut().zip(answer.coverage().period) {
        last.at = last.at.min(period.window.until);
    }
    Ok(Answered {
        rows: points,
        period: answer.coverage().period,
        notes: inquiry.notes(answer.coverage(), step.or(Some(SECOND)))?,
    })
}
