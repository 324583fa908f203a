//! Aligned columns for people.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;
use waitscope::model::EventName;

use super::console::{self, Ink};
use super::{human, text};

/// Rows that are held back to find the widths. After these a table streams, and its columns only widen.
const SAMPLE_ROWS: usize = 2000;
/// The least room in which a statement can be told from others.
const READABLE: usize = 32;

#[derive(Default)]
pub struct Cell {
    words: String,
    ink: Ink,
    is_number: bool,
    /// It ends its row, widens no column, and moves left if it does not fit.
    is_aside: bool,
    /// The same words in several inks, which are never cut.
    parts: Vec<(String, Ink)>,
}

impl Cell {
    pub fn text(words: impl AsRef<str>) -> Self {
        Self { words: text::line(words.as_ref()).into(), ..Self::default() }
    }

    /// A cell whose column is set to the right.
    pub fn number(figure: impl ToString) -> Self {
        Self { words: figure.to_string(), is_number: true, ..Self::default() }
    }

    pub fn of_parts(parts: Vec<(String, Ink)>) -> Self {
        Self { words: parts.iter().map(|(words, _)| &**words).collect(), parts, ..Self::default() }
    }

    pub fn event(event: &EventName) -> Self {
        Self::text(human::event(event)).ink(Ink::of_class(&event.class))
    }

    pub fn indented(self, columns: usize) -> Self {
        Self { words: " ".repeat(columns) + &self.words, ..self }
    }

    pub fn ink(self, ink: Ink) -> Self {
        Self { ink, ..self }
    }

    fn painted(&self, fitted: &str) -> String {
        match &self.parts[..] {
            [] => self.ink.paint(fitted),
            parts => parts.iter().map(|(words, ink)| ink.paint(words)).collect(),
        }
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
    folds: bool,
    has_started: bool,
}

impl<W: Write> Table<W> {
    /// A table whose last column is cut at the edge of the terminal.
    pub fn new<S: AsRef<str>>(out: W, headings: impl IntoIterator<Item = S>) -> Self {
        let headings: Vec<_> =
            headings.into_iter().map(|heading| Cell::text(heading).ink(Ink::Bold)).collect();
        let held = if headings.is_empty() { vec![] } else { vec![headings] };
        Self {
            out,
            columns: Vec::new(),
            held,
            line_width: console::width(),
            folds: false,
            has_started: false,
        }
    }

    pub fn without_headings(out: W) -> Self {
        Self::new(out, [""; 0]).uncut()
    }

    pub fn uncut(self) -> Self {
        Self { line_width: None, ..self }
    }

    /// Gives the last column lines of its own if the others leave it too little room.
    pub fn folding(self) -> Self {
        Self { folds: true, ..self }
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

    /// Adds a line of words that starts in a column, but belongs to none.
    pub fn aside(&mut self, column: usize, cell: Cell) -> io::Result<()> {
        self.push(std::iter::repeat_with(Cell::default).take(column).chain([Cell { is_aside: true, ..cell }]))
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
            self.reserve(column, if cell.is_aside { 0 } else { cell.words.width() }, cell.is_number);
        }
        rows.iter().try_for_each(|row| self.write_row(row))
    }

    fn write_row(&mut self, row: &[Cell]) -> io::Result<()> {
        let (mut start, mut written) = (0, 0);
        for (at, (cell, column)) in row.iter().zip(&self.columns).enumerate() {
            if cell.is_aside {
                let room = self.line_width.unwrap_or(usize::MAX);
                let indent = " ".repeat(start.min(room.saturating_sub(cell.words.width())));
                return writeln!(self.out, "{indent}{}", cell.painted(&text::fit(&cell.words, room)));
            }
            let is_cut = at + 1 == self.columns.len() && !column.is_number;
            let is_cramped = |width: usize| width.saturating_sub(start) < column.width.min(READABLE);
            if is_cut && self.folds && !cell.words.is_empty() && self.line_width.is_some_and(is_cramped) {
                writeln!(self.out)?;
                (start, written) = (self.columns[0].width + 2, 0);
            }
            let room = self.line_width.filter(|_| is_cut).map(|width| width.saturating_sub(start).max(24));
            let words = text::fit(&cell.words, room.unwrap_or(usize::MAX));
            if !words.is_empty() {
                let from = start + if column.is_number { column.width - words.width() } else { 0 };
                write!(self.out, "{}{}", " ".repeat(from - written), cell.painted(&words))?;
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
