//! Aligned columns for people.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;
use waitscope::model::EventName;

use super::console::{self, Ink};
use super::{human, text};

/// Rows that are held back to find the widths. After these a table streams, and its columns only widen.
const SAMPLE_ROWS: usize = 2000;

#[derive(Default)]
pub struct Cell {
    words: String,
    ink: Ink,
    is_number: bool,
}

impl Cell {
    pub fn text(words: impl AsRef<str>) -> Self {
        Self { words: text::line(words.as_ref()).into(), ..Self::default() }
    }

    /// A cell whose column is set to the right.
    pub fn number(figure: impl ToString) -> Self {
        Self { words: figure.to_string(), is_number: true, ..Self::default() }
    }

    pub fn event(event: &EventName) -> Self {
        Self::text(human::event(event)).ink(Ink::of_class(&event.class))
    }

    pub fn ink(self, ink: Ink) -> Self {
        Self { ink, ..self }
    }
}

#[derive(Default)]
struct Column {
    width: usize,
    is_number: bool,
}

pub struct Table<W> {
    out: W,
    columns: Vec<Column>,
    held: Vec<Vec<Cell>>,
    /// Where the last column is cut.
    line_width: Option<usize>,
    has_started: bool,
}

impl<W: Write> Table<W> {
    /// A table whose last column is cut at the edge of the terminal.
    pub fn new<S: AsRef<str>>(out: W, headings: impl IntoIterator<Item = S>) -> Self {
        let headings: Vec<_> =
            headings.into_iter().map(|heading| Cell::text(heading).ink(Ink::Bold)).collect();
        let held = if headings.is_empty() { vec![] } else { vec![headings] };
        Self { out, columns: Vec::new(), held, line_width: console::width(), has_started: false }
    }

    pub fn without_headings(out: W) -> Self {
        Self::new(out, [""; 0]).uncut()
    }

    pub fn uncut(self) -> Self {
        Self { line_width: None, ..self }
    }

    /// Leaves room in a column for rows that have yet to come.
    pub fn reserve(&mut self, column: usize, width: usize, is_number: bool) {
        self.columns.resize_with(self.columns.len().max(column + 1), Column::default);
        let column = &mut self.columns[column];
        *column = Column { width: column.width.max(width), is_number: column.is_number || is_number };
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = Cell>) -> io::Result<()> {
        self.held.push(cells.into_iter().collect());
        if self.has_started || self.held.len() > SAMPLE_ROWS { self.write_held() } else { Ok(()) }
    }

    /// Writes all that has been pushed.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_held()?;
        self.out.flush()
    }

    fn write_held(&mut self) -> io::Result<()> {
        self.has_started = true;
        let rows = std::mem::take(&mut self.held);
        for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.reserve(column, cell.words.width(), cell.is_number);
        }
        rows.iter().try_for_each(|row| self.write_row(row))
    }

    fn write_row(&mut self, row: &[Cell]) -> io::Result<()> {
        let (mut start, mut written) = (0, 0);
        for (at, (cell, column)) in row.iter().zip(&self.columns).enumerate() {
            let is_cut = at + 1 == self.columns.len() && !column.is_number;
            let room = self.line_width.filter(|_| is_cut).map(|width| width.saturating_sub(start).max(24));
            let words = text::fit(&cell.words, room.unwrap_or(usize::MAX));
            if !words.is_empty() {
                let from = start + if column.is_number { column.width - words.width() } else { 0 };
                write!(self.out, "{}{}", " ".repeat(from - written), cell.ink.paint(&words))?;
                written = from + words.width();
            }
            start += column.width + 2;
        }
        writeln!(self.out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_display_width_and_the_last_is_cut() {
        let mut out = Vec::new();
        let mut table = Table { line_width: Some(37), ..Table::new(&mut out, ["name", "calls", "query"]) };
        table.push([Cell::text("日本"), Cell::number(7), Cell::text("x".repeat(99))]).unwrap();
        table.push([Cell::text("a"), Cell::number("1,000"), Cell::default()]).unwrap();
        table.flush().unwrap();
        let printed = String::from_utf8(out).unwrap();
        let rows: Vec<_> = printed.lines().skip(1).collect();
        assert_eq!(rows, [format!("日本      7  {}…", "x".repeat(23)), "a     1,000".into()]);
    }
}
