//! Active sessions over time, stacked by class: a column to a point, the newest on the right.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use waitscope::model::{HistoryPoint, Text};

use crate::analysis::history;
use crate::output::console::{class_colour, has_colour};
use crate::output::{human, text};

pub fn class_style(class: &str) -> Style {
    if has_colour() { Style::new().fg(Color::Indexed(class_colour(class).index)) } else { Style::new() }
}

const AXIS_WIDTH: u16 = 6;

pub struct Chart<'a>(pub &'a [HistoryPoint]);

/// The points from the newest back, with `None` for each that a gap would have held.
fn columns(points: &[HistoryPoint], width: usize) -> Vec<Option<&HistoryPoint>> {
    let (mut columns, mut next) = (Vec::new(), None::<&HistoryPoint>);
    for point in points.iter().rev().take(width) {
        let gap =
            next.map_or(0, |next| (next.at.since(point.at) - next.interval).0 / point.interval.0.max(1));
        columns.extend((0..gap.min(width as u64)).map(|_| None).chain([Some(point)]));
        next = Some(point);
    }
    columns.truncate(width);
    columns
}

impl Widget for Chart<'_> {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        if area.height < 3 || area.width <= AXIS_WIDTH {
            return;
        }
        let plot = Rect::new(area.x + AXIS_WIDTH, area.y, area.width - AXIS_WIDTH, area.height - 1);
        let columns = columns(self.0, plot.width.into());
        let top = history::axis_top(
            columns.iter().flatten().map(|point| history::active_sessions(point)).fold(1.0, f64::max),
        );
        for y in plot.top()..plot.bottom() {
            let label = if y == plot.top() {
                format!("{top:>4} ┐")
            } else if y + 1 == plot.bottom() {
                "   0 ┘".into()
            } else {
                "     │".into()
            };
            buffer.set_stringn(area.x, y, label, AXIS_WIDTH.into(), Style::new().dim());
        }
        for (x, point) in (plot.left()..plot.right()).rev().zip(&columns) {
            point.inspect(|point| stack(point, top, Rect { x, width: 1, ..plot }, buffer));
        }
        let shown = &self.0[self.0.len() - columns.iter().flatten().count()..];
        legend(shown, Rect { y: plot.bottom(), height: 1, ..plot }, buffer);
    }
}

/// Each cell is split at an eighth between the two things that fill most of it.
fn stack(point: &HistoryPoint, top: f64, column: Rect, buffer: &mut Buffer) {
    let eighths_per_session = f64::from(column.height) * 8.0 / top;
    let mut layers: Vec<(Option<Text>, usize)> = Vec::new();
    let mut height = 0.0;
    for (class, time) in history::by_class(point) {
        height += human::ratio(time, point.interval) * eighths_per_session;
        layers.push((Some(class), height.round() as usize));
    }
    layers.push((None, usize::MAX));
    for (row, y) in (column.top()..column.bottom()).rev().enumerate() {
        let mut filled = row * 8;
        let share = |(order, (class, end)): (usize, &(Option<Text>, usize))| {
            let eighths = (*end).clamp(filled, row * 8 + 8) - filled;
            filled += eighths;
            (eighths, order, class.clone())
        };
        let mut shares: Vec<_> =
            layers.iter().enumerate().map(share).filter(|&(eighths, ..)| eighths > 0).collect();
        shares.sort_by_key(|&(eighths, order, _)| (std::cmp::Reverse(eighths), order));
        shares.truncate(if has_colour() { 2 } else { 1 });
        shares.sort_by_key(|&(_, order, _)| order);
        let colour = |class: &Option<Text>| {
            class.as_ref().map_or(Color::Reset, |class| Color::Indexed(class_colour(class).index))
        };
        let cell = &mut buffer[(column.x, y)];
        match &shares[..] {
            [(_, _, Some(class))] if !has_colour() => cell.set_char(class_colour(class).glyph),
            [(_, _, only @ Some(_))] => cell.set_char('█').set_fg(colour(only)),
            [(low, _, lower), (high, _, upper)] => {
                let block = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'][(low * 8 / (low + high)).clamp(1, 7) - 1];
                cell.set_char(block).set_fg(colour(lower)).set_bg(colour(upper))
            }
            _ => cell,
        };
    }
}

fn legend(points: &[HistoryPoint], area: Rect, buffer: &mut Buffer) {
    let key = |class: Text| {
        let mark = if has_colour() { '■' } else { class_colour(&class).glyph };
        Span::styled(format!("{mark} {}  ", text::line(&class)), class_style(&class))
    };
    Line::from_iter(history::visible_classes(points).into_iter().map(key)).render(area, buffer);
    if let Some((first, last)) = points.first().zip(points.last()) {
        let span =
            format!(" {} to {}", human::local(first.at - first.interval, "%T"), human::local(last.at, "%T"));
        Line::from(span.dim()).right_aligned().render(area, buffer);
    }
}
