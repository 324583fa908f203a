//! The cells and the tables of the screen.

use ratatui::Frame;
use ratatui::layout::Constraint::{self, Length};
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};
use waitscope::model::EventName;

use super::chart::class_style;
use crate::output::{human, text};

/// All text from the segment enters the screen through this.
pub fn words(words: impl AsRef<str>) -> Line<'static> {
    text::line(words.as_ref()).into_owned().into()
}

pub fn figure(figure: impl Into<String>) -> Line<'static> {
    Line::from(figure.into()).right_aligned()
}

pub fn event(event: &EventName) -> Line<'static> {
    words(human::event(event)).style(class_style(&event.class))
}

/// A column: its heading, and its width. Those of a fixed width hold figures, unless the heading starts with
/// `<`.
type Column<'a> = (&'a str, Constraint);

pub fn table(frame: &mut Frame, area: Rect, columns: &[Column], rows: impl Iterator<Item = Row<'static>>) {
    let heading = |&(name, width): &Column| match (name.strip_prefix('<'), width) {
        (None, Length(_)) => figure(name),
        (rest, _) => words(rest.unwrap_or(name)),
    };
    let rows = rows.take(area.height.into());
    let table = Table::new(rows, columns.iter().map(|&(_, width)| width));
    frame.render_widget(table.header(Row::new(columns.iter().map(heading)).bold().underlined()), area);
}
