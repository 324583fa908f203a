//! Writes any rows as Parquet, by what is declared of their columns.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, bail};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as Schema;
use waitscope::rows::{Field, Type, Value};

/// The rows that are held at once.
const GROUP_ROWS: usize = 50_000;

pub fn write<Row: IntoIterator<Item = Value>>(
    out: &mut (dyn Write + Send),
    fields: &[Field],
    rows: impl Iterator<Item = Result<Row>>,
) -> Result<()> {
    let columns = fields.iter().map(|field| column(field).map(Arc::new)).collect::<Result<_>>()?;
    let schema = Schema::group_type_builder("waitscope").with_fields(columns).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(out, schema.into(), properties.into()).map_err(failure)?;
    let (mut rows, mut held) = (rows.peekable(), vec![Vec::new(); fields.len()]);
    while rows.peek().is_some() {
        for row in rows.by_ref().take(GROUP_ROWS) {
            held.iter_mut().zip(row?).for_each(|(column, value)| column.push(value));
        }
        write_group(&mut file, fields, &mut held).map_err(failure)?;
    }
    file.close().map(drop).map_err(failure)
}

fn column(field: &Field) -> Result<Schema> {
    let (physical, logical) = match field.value_type {
        Type::Bool => (Physical::BOOLEAN, None),
        Type::Int4 | Type::Int8 | Type::Oid | Type::Xid => (Physical::INT64, None),
        Type::Float => (Physical::DOUBLE, None),
        Type::Text | Type::Tid => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Type::Time => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        other => bail!("Parquet has no column for {other:?}"),
    };
    let column = Schema::primitive_type_builder(field.name, physical);
    Ok(column.with_repetition(Repetition::OPTIONAL).with_logical_type(logical).build()?)
}

/// Writes the values that are held for each column, and forgets them.
fn write_group(
    file: &mut SerializedFileWriter<impl Write + Send>,
    fields: &[Field],
    held: &mut [Vec<Value>],
) -> Result<(), ParquetError> {
    let mut group = file.next_row_group()?;
    for (field, values) in fields.iter().zip(held) {
        let mut column = group.next_column()?.expect("the schema has a column for each field");
        match field.value_type {
            Type::Bool => put::<BoolType>(&mut column, values, |value| Some(*value == Value::Bool(true))),
            Type::Float => put::<DoubleType>(&mut column, values, |value| match *value {
                Value::Float(number) => Some(number),
                _ => None,
            }),
            Type::Text | Type::Tid => put::<ByteArrayType>(&mut column, values, |value| match value {
                Value::Text(words) => Some(ByteArray::from(&**words)),
                _ => None,
            }),
            _ => put::<Int64Type>(&mut column, values, |value| match *value {
                Value::Integer(number) | Value::QueryId(number) => Some(number),
                Value::Time(at) => Some(at.0.div_euclid(1000)),
                _ => None,
            }),
        }?;
        column.close()?;
        values.clear();
    }
    group.close().map(drop)
}

fn put<T: DataType>(
    column: &mut SerializedColumnWriter,
    values: &[Value],
    convert: impl Fn(&Value) -> Option<T::T>,
) -> Result<(), ParquetError> {
    // A few at a time, since converting copies each text.
    for values in values.chunks(1024) {
        let values =
            Vec::from_iter(values.iter().map(|value| convert(value).filter(|_| *value != Value::Null)));
        let is_present = Vec::from_iter(values.iter().map(|value| i16::from(value.is_some())));
        column.typed::<T>().write_batch(
            &Vec::from_iter(values.into_iter().flatten()),
            Some(&is_present),
            None,
        )?;
    }
    Ok(())
}

/// Keeps the error of a write as it is, by which a closed pipe is known.
fn failure(error: ParquetError) -> anyhow::Error {
    match error {
        ParquetError::External(cause) => match cause.downcast::<io::Error>() {
            Ok(cause) => (*cause).into(),
            Err(cause) => anyhow::Error::from_boxed(cause),
        },
        error => error.into(),
    }
}
