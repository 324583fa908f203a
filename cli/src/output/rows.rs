//! Prints any rows as a table, as JSON or as CSV, by what is declared of their columns.

use std::io::{self, BufWriter, StdoutLock, Write};

use clap::{Args, ValueEnum};
use waitscope::rows::{Declared, Field, Type, Unit, Value};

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
#[command(next_help_heading = "Output")]
pub struct Layout {
    /// How to print
    #[arg(long, default_value = "table", ignore_case = true)]
    #[arg(default_value_ifs = [("json", "true", "json"), ("csv", "true", "csv")])]
    pub format: Format,
    /// The same as --format json
    #[arg(long, overrides_with_all = ["format", "csv"])]
    json: bool,
    /// The same as --format csv
    #[arg(long, overrides_with = "format")]
    csv: bool,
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
    pub fn print<R: Declared>(&self, brief: &[&str], rows: impl IntoIterator<Item = R>) -> io::Result<()> {
        let mut printer = self.printer(R::FIELDS.into(), brief)?;
        rows.into_iter().try_for_each(|row| printer.push(row.values()))?;
        printer.flush()
    }

    pub fn printer(&self, fields: Vec<Field>, brief: &[&str]) -> io::Result<Printer> {
        let out = console::stdout();
        let sink = match self.format {
            Format::Json => Sink::Json(out),
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(out);
                writer.write_record(fields.iter().map(|field| field.name)).map_err(csv_failure)?;
                Sink::Csv(writer.into())
            }
            Format::Table => {
                let position =
                    |name: &&str| fields.iter().position(|field| field.name == *name).expect("a column");
                let shown: Vec<_> = if self.wide {
                    (0..fields.len()).collect()
                } else {
                    brief.iter().map(position).collect()
                };
                let table = Table::new(out, shown.iter().map(|&column| heading(&fields[column])));
                Sink::Table(if self.wide { table.uncut() } else { table }, shown)
            }
        };
        let time_format = if self.wide { "%F %T%.6f" } else { "%F %T" };
        Ok(Printer { fields, sink, time_format })
    }

    /// Prints one row. A table has it on its side, a column to a line.
    pub fn print_one<R: Declared>(&self, row: R) -> io::Result<()> {
        if self.format != Format::Table {
            return self.print(&[], [row]);
        }
        let mut table = Table::without_headings(console::stdout());
        for (field, value) in R::FIELDS.iter().zip(row.values()) {
            table.push([
                Cell::text(heading(field)).ink(Ink::Bold),
                Cell::text(readable(field, &value, "%F %T %Z")),
            ])?;
        }
        table.flush()
    }
}

/// Columns that commands add to the library's.
pub mod field {
    use super::{Field, Type, Unit};

    pub const EVENT: [Field; 2] =
        [Field::new("wait_event_type", Type::Text), Field::new("wait_event", Type::Text)];
    pub const CALLS: Field = Field::new("calls", Type::Int8).in_unit(Unit::Calls);
    pub const QUERY: Field = Field::new("query", Type::Text);

    pub const fn millis(name: &'static str) -> Field {
        Field::new(name, Type::Float).in_unit(Unit::Millis)
    }

    pub const fn share(name: &'static str) -> Field {
        Field::new(name, Type::Float).in_unit(Unit::Share)
    }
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
    fields: Vec<Field>,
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
                    shown.iter().map(|&column| cell(&self.fields[column], &values[column], self.time_format)),
                )
            }
            Sink::Json(out) => {
                for (column, (field, value)) in self.fields.iter().zip(values).enumerate() {
                    let json = list(field, &value).unwrap_or_else(|| json(&value));
                    write!(out, "{}\"{}\":{json}", if column == 0 { '{' } else { ',' }, field.name)?;
                }
                writeln!(out, "}}")
            }
            Sink::Csv(writer) => {
                let fields = self.fields.iter().zip(values);
                let fields =
                    fields.map(|(field, value)| list(field, &value).unwrap_or_else(|| csv_field(value)));
                writer.write_record(fields).map_err(csv_failure)
            }
        }
    }

    /// Leaves room in a table's column for rows that have yet to come.
    pub fn reserve(&mut self, name: &str, width: usize, is_number: bool) {
        if let Sink::Table(table, shown) = &mut self.sink
            && let Some(column) = shown.iter().position(|&column| self.fields[column].name == name)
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
fn heading(field: &Field) -> &'static str {
    match (field.name, field.unit) {
        ("wait_event_type", _) => "type",
        ("wait_event", _) => "event",
        ("session_id", _) => "session",
        ("execution_id", _) => "execution",
        (name, Some(Unit::Millis)) => name.trim_end_matches("_ms"),
        (name, Some(Unit::Bytes)) => name.trim_end_matches("_bytes"),
        (name, _) => name,
    }
}

fn readable(field: &Field, value: &Value, time_format: &str) -> String {
    match *value {
        Value::Null => String::new(),
        Value::Bool(yes) => if yes { "yes" } else { "no" }.into(),
        Value::Integer(size) if field.unit == Some(Unit::Bytes) => human::bytes(size.unsigned_abs()),
        Value::Integer(calls) if field.unit == Some(Unit::Calls) => human::count(calls.unsigned_abs()),
        Value::Float(millis) if field.unit == Some(Unit::Millis) => {
            let sign = if millis < 0.0 { "-" } else { "" };
            format!("{sign}{}", human::millis(millis.abs()))
        }
        Value::Float(share) if field.unit == Some(Unit::Share) => format!("{:.1}%", 100.0 * share),
        Value::Float(number) => format!("{number:.3}"),
        Value::Time(at) => human::local(at, time_format),
        Value::Text(ref lines) if field.value_type == Type::Lines => lines.replace('\n', "; "),
        Value::Text(ref words) => words.to_string(),
        Value::QueryId(id) => id.to_string(),
        Value::Integer(_) | Value::Counts(_) => json(value),
    }
}

fn cell(field: &Field, value: &Value, time_format: &str) -> Cell {
    let (name, words) = (field.name, readable(field, value, time_format));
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

/// A list of texts, in JSON.
fn list(field: &Field, value: &Value) -> Option<String> {
    let (Type::Lines, Value::Text(lines)) = (field.value_type, value) else { return None };
    Some(format!("[{}]", Vec::from_iter(lines.split('\n').map(text::json)).join(",")))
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
