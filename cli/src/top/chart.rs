//! Active sessions over time, stacked: a column to a step, the newest on the right.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use crate::analysis::history;
use crate::answers::stack::{Column, Series, Stack};
use crate::output::colours::{Colour, class_colour};
use crate::output::console::has_colour;
use crate::output::{human, text};

fn style(colour: Colour) -> Style {
    if has_colour() { Style::new().fg(Color::Indexed(colour.index)) } else { Style::new() }
}

pub fn class_style(class: &str) -> Style {
    style(class_colour(class))
}

pub const AXIS_WIDTH: u16 = 6;

pub struct Chart<'a>(pub &'a Stack);

/// From the newest back, with `None` for each that a gap would have held.
fn columns(all: &[Column], width: usize) -> Vec<Option<&Column>> {
    let (mut columns, mut next) = (Vec::new(), None::<&Column>);
    for column in all.iter().rev().take(width) {
        let gap = next.map_or(0, |next| {
            next.window.since.since(column.window.until).0 / column.window.length().0.max(1)
        });
        columns.extend((0..gap.min(width as u64)).map(|_| None).chain([Some(column)]));
        next = Some(column);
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
        let columns = columns(&self.0.columns, plot.width.into());
        let top = history::axis_top(columns.iter().flatten().map(|column| column.active).fold(1.0, f64::max));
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
        for (x, column) in (plot.left()..plot.right()).rev().zip(&columns) {
            column.inspect(|column| {
                stack(&self.0.series, &column.loads, top, Rect { x, width: 1, ..plot }, buffer)
            });
        }
        let shown = &self.0.columns[self.0.columns.len() - columns.iter().flatten().count()..];
        legend(&self.0.series, shown, Rect { y: plot.bottom(), height: 1, ..plot }, buffer);
    }
}

/// Each cell is split at an eighth between the two things that fill most of it.
fn stack(series: &[Series], loads: &[f64], top: f64, column: Rect, buffer: &mut Buffer) {
    let eighths_per_session = f64::from(column.height) * 8.0 / top;
    let mut layers: Vec<(Option<Colour>, usize)> = Vec::new();
    let mut height = 0.0;
    for (series, load) in series.iter().zip(loads) {
        height += load * eighths_per_session;
        layers.push((Some(series.colour), height.round() as usize));
    }
    layers.push((None, usize::MAX));
    for (row, y) in (column.top()..column.bottom()).rev().enumerate() {
        let mut filled = row * 8;
        let share = |(order, (colour, end)): (usize, &(Option<Colour>, usize))| {
            let eighths = (*end).clamp(filled, row * 8 + 8) - filled;
            filled += eighths;
            (eighths, order, *colour)
        };
        let mut shares: Vec<_> =
            layers.iter().enumerate().map(share).filter(|&(eighths, ..)| eighths > 0).collect();
        shares.sort_by_key(|&(eighths, order, _)| (std::cmp::Reverse(eighths), order));
        shares.truncate(if has_colour() { 2 } else { 1 });
        shares.sort_by_key(|&(_, order, _)| order);
        let colour = |colour: &Option<Colour>| colour.map_or(Color::Reset, |it| Color::Indexed(it.index));
        let cell = &mut buffer[(column.x, y)];
        match &shares[..] {
            [(_, _, Some(only))] if !has_colour() => cell.set_char(only.glyph),
            [(_, _, only @ Some(_))] => cell.set_char('█').set_fg(colour(only)),
            [(low, _, lower), (high, _, upper)] => {
                let block = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'][(low * 8 / (low + high)).clamp(1, 7) - 1];
                cell.set_char(block).set_fg(colour(lower)).set_bg(colour(upper))
            }
            _ => cell,
        };
    }
}

fn legend(series: &[Series], columns: &[Column], area: Rect, buffer: &mut Buffer) {
    let room = (usize::from(area.width).saturating_sub(21) / series.len().max(1)).max(13) - 4;
    let key = |Series { name, colour, .. }: &Series| {
        let mark = if has_colour() { '■' } else { colour.glyph };
        Span::styled(format!("{mark} {}  ", text::fit(&text::line(name), room)), style(*colour))
    };
    Line::from_iter(series.iter().map(key)).render(area, buffer);
    if let Some((first, last)) = columns.first().zip(columns.last()) {
        let span = format!(
            " {} to {}",
            human::local(first.window.since, "%T"),
            human::local(last.window.until, "%T")
        );
        Line::from(span.dim()).right_aligned().render(area, buffer);
    }
}
