//! Prints any rows as a table, as JSON or as CSV, knowing only their columns' names.

use std::io::{self, BufWriter, StdoutLock, Write};

use clap::{Args, ValueEnum};
use waitscope::Nanos;
use waitscope::rows::{Row, Value};

use super::console::{self, Ink};
use super::table::{Cell, Table};
use super::{human, text};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// For people: the main columns, with units
    Table,
    /// One object a line, with every column
    Json,
    /// A heading and one line a row, with every column
    Csv,
}

#[derive(Args)]
pub struct Layout {
    /// How to print
    #[arg(long, default_value = "table", ignore_case = true)]
    pub format: Format,
    /// Print a plain table of every column, and cut no text
    #[arg(short, long)]
    pub wide: bool,
}

impl Layout {
    /// Whether a command may leave out columns, or draw its rows in a form of its own.
    pub fn is_brief(&self) -> bool {
        self.format == Format::Table && !self.wide
    }

    /// Prints rows. A brief table shows only the `brief` columns, in that order.
    pub fn print<R: Row>(&self, brief: &[&str], rows: impl IntoIterator<Item = R>) -> io::Result<()> {
        let mut printer = self.printer(names_of::<R>().collect(), brief)?;
        rows.into_iter().try_for_each(|row| printer.push(row.values()))?;
        printer.flush()
    }

    pub fn printer(&self, names: Vec<&'static str>, brief: &[&str]) -> io::Result<Printer> {
        let out = console::stdout();
        let sink = match self.format {
            Format::Json => Sink::Json(out),
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(out);
                writer.write_record(&names).map_err(csv_failure)?;
                Sink::Csv(writer.into())
            }
            Format::Table => {
                let position = |name: &&str| names.iter().position(|known| known == name).expect("a column");
                let shown: Vec<_> =
                    if self.wide { (0..names.len()).collect() } else { brief.iter().map(position).collect() };
                let table = Table::new(out, shown.iter().map(|&column| heading(names[column])));
                Sink::Table(if self.wide { table.uncut() } else { table }, shown)
            }
        };
        let time_format = if self.wide { "%F %T%.6f" } else { "%F %T" };
        Ok(Printer { names, sink, time_format })
    }

    /// Prints one row. A table has it on its side, a column to a line.
    pub fn print_one<R: Row>(&self, row: R) -> io::Result<()> {
        if self.format != Format::Table {
            return self.print(&[], [row]);
        }
        let mut table = Table::without_headings(console::stdout());
        for (name, value) in names_of::<R>().zip(row.values()) {
            table.push([
                Cell::text(heading(name)).ink(Ink::Bold),
                Cell::text(readable(name, &value, "%F %T %Z")),
            ])?;
        }
        table.flush()
    }
}

pub fn names_of<R: Row>() -> impl Iterator<Item = &'static str> {
    R::COLUMNS.iter().map(|&(name, _)| name)
}

type Out = BufWriter<StdoutLock<'static>>;

enum Sink {
    /// With the positions of the columns that it shows.
    Table(Table<Out>, Vec<usize>),
    Json(Out),
    Csv(Box<csv::Writer<Out>>),
}

/// Prints rows as they come, in memory that does not grow with their number.
pub struct Printer {
    names: Vec<&'static str>,
    sink: Sink,
    /// How a table shows a time.
    pub time_format: &'static str,
}

impl Printer {
    pub fn push(&mut self, values: impl IntoIterator<Item = Value>) -> io::Result<()> {
        match &mut self.sink {
            Sink::Table(table, shown) => {
                let values: Vec<_> = values.into_iter().collect();
                table.push(
                    shown.iter().map(|&column| cell(self.names[column], &values[column], self.time_format)),
                )
            }
            Sink::Json(out) => {
                for (column, (name, value)) in self.names.iter().zip(values).enumerate() {
                    write!(out, "{}\"{name}\":{}", if column == 0 { '{' } else { ',' }, json(&value))?;
                }
                writeln!(out, "}}")
            }
            Sink::Csv(writer) => writer.write_record(values.into_iter().map(csv_field)).map_err(csv_failure),
        }
    }

    /// Leaves room in a table's column for rows that have yet to come.
    pub fn reserve(&mut self, name: &str, width: usize, is_number: bool) {
        if let Sink::Table(table, shown) = &mut self.sink
            && let Some(column) = shown.iter().position(|&column| self.names[column] == name)
        {
            table.reserve(column, width, is_number);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.sink {
            Sink::Table(table, _) => table.flush(),
            Sink::Json(out) => out.flush(),
            Sink::Csv(writer) => writer.flush(),
        }
    }
}

/// Keeps the kind of the error, by which a closed pipe is known.
fn csv_failure(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// In a table each value carries its own unit.
fn heading(name: &str) -> String {
    match name {
        "wait_event_type" => "type".into(),
        "wait_event" => "event".into(),
        "session_id" | "execution_id" => name.replace("_id", ""),
        _ => name.replace("_ms", "").replace("_bytes", ""),
    }
}

fn readable(name: &str, value: &Value, time_format: &str) -> String {
    match *value {
        Value::Null => String::new(),
        Value::Bool(yes) => if yes { "yes" } else { "no" }.into(),
        Value::Integer(size) if name.ends_with("_bytes") => human::bytes(size.unsigned_abs()),
        Value::Integer(calls) if name == "calls" => human::count(calls.unsigned_abs()),
        Value::Float(millis) if name.ends_with("_ms") => {
            let sign = if millis < 0.0 { "-" } else { "" };
            format!("{sign}{}", human::duration(Nanos((millis.abs() * 1e6).round() as u64)))
        }
        Value::Float(share) if name.ends_with("share") => format!("{:.1}%", 100.0 * share),
        Value::Float(number) => format!("{number:.3}"),
        Value::Time(at) => human::local(at, time_format),
        Value::Text(ref words) => words.to_string(),
        Value::QueryId(id) => id.to_string(),
        Value::Integer(_) | Value::Counts(_) => json(value),
    }
}

fn cell(name: &str, value: &Value, time_format: &str) -> Cell {
    let words = readable(name, value, time_format);
    match value {
        Value::Integer(_) | Value::QueryId(_) | Value::Float(_) => Cell::number(words),
        Value::Text(class) if name == "wait_event_type" => Cell::text(words).ink(Ink::of_class(class)),
        Value::Text(_)
            if matches!((name, &*words), ("state" | "outcome", "died" | "error") | ("kind", "lost")) =>
        {
            Cell::text(words).ink(Ink::WARNING)
        }
        _ => Cell::text(words),
    }
}

fn json(value: &Value) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Bool(yes) => yes.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::QueryId(id) => format!("\"{id}\""),
        Value::Float(number) => serde_json::Value::from(*number).to_string(),
        Value::Text(words) => text::json(words),
        Value::Time(at) => format!("\"{:.6}\"", human::instant(*at)),
        Value::Counts(counts) => serde_json::Value::from(&counts[..]).to_string(),
    }
}

fn csv_field(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Text(words) => text::spreadsheet_cell(&words).into(),
        _ => json(&value).trim_matches('"').into(),
    }
}
