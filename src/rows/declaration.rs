//! How a kind of row is declared.

use super::value::Value;

/// A column: its name, and how to get its value.
pub type Column<T> = (&'static str, fn(&T) -> Value);

/// Something that is shown as a row. Columns are only ever added.
pub trait Row: Sized + 'static {
    /// Its columns, in order.
    const COLUMNS: &'static [Column<Self>];

    /// Its values, in the order of the columns.
    fn values(&self) -> impl Iterator<Item = Value> {
        Self::COLUMNS.iter().map(|(_, value)| value(self))
    }
}

/// A row that says what its columns hold, and who may see them. All of this library's rows do.
pub trait Declared: Row {
    /// One for each of [`Row::COLUMNS`], in the same order.
    const FIELDS: &'static [Field];
    /// Who may see a row at all.
    const AUDIENCE: Audience;
}

/// What a column holds, in SQL's terms. Any column can also hold [`Value::Null`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    /// A [`Value::Bool`].
    Bool,
    /// A [`Value::Integer`] that fits 32 bits.
    Int4,
    /// A [`Value::Integer`] or a [`Value::QueryId`].
    Int8,
    /// A [`Value::Integer`] that identifies an object of the host's.
    Oid,
    /// A [`Value::Integer`] that identifies a transaction.
    Xid,
    /// A [`Value::Text`] that says where a row is in its relation, such as `(0,1)`.
    Tid,
    /// A [`Value::Float`].
    Float,
    /// A [`Value::Text`].
    Text,
    /// A [`Value::Time`].
    Time,
    /// A [`Value::Counts`].
    Counts,
    /// A [`Value::Text`] that is a list, with one item to a line.
    Lines,
}

/// What a number measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Milliseconds.
    Millis,
    /// Whole seconds.
    Seconds,
    /// Bytes.
    Bytes,
    /// The number of waits that a row stands for.
    Calls,
    /// A part of a whole, from 0 to 1.
    Share,
}

/// Who may see a row, or a column of a row that they may see. The library enforces none of this, since it
/// knows no users: a host that has some does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Audience {
    /// Anyone.
    Everyone,
    /// Those who may see all statistics.
    Statistics,
    /// Those, and those with the privileges of the role in this column.
    RoleIn(&'static str),
    /// Those, and those with the privileges of the role of the one session that was asked for.
    SessionRole,
    /// Those who may see all of the host's settings, its paths among them.
    Settings,
    /// Anyone, but the rows are sums: for those who may not see all statistics, they must be sums over only the
    /// roles whose privileges they have.
    SummedRoles,
}

/// All about a column but its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// Its name in SQL, JSON and CSV.
    pub name: &'static str,
    /// What it holds.
    pub value_type: Type,
    /// What it measures, if anything.
    pub unit: Option<Unit>,
    /// To anyone else it is null.
    pub audience: Audience,
}

impl Field {
    /// A column with no unit, for everyone who may see its row.
    pub const fn new(name: &'static str, value_type: Type) -> Self {
        Self { name, value_type, unit: None, audience: Audience::Everyone }
    }

    /// The same, with a unit.
    pub const fn in_unit(self, unit: Unit) -> Self {
        Self { unit: Some(unit), ..self }
    }

    pub(super) const fn only_for(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }
}

/// Declares a kind of row: its type, who may see one, and its columns in order. A column is
/// `"name": Type in Unit for audience => value`, where the unit and the audience can be left out.
macro_rules! row {
    ($row_type:ty, $readers:expr, |$row:ident| {
        $($name:tt: $type:ident $(in $unit:ident)? $(for $audience:expr)? => $value:expr),+ $(,)?
    }) => {
        const _: () = {
            use $crate::rows::declaration::{self as it, Column, Declared, Field, Row};

            impl Row for $row_type {
                const COLUMNS: &'static [Column<Self>] = &[$(($name, |$row| $value.into())),+];
            }

            impl Declared for $row_type {
                const FIELDS: &'static [Field] = &[$(
                    Field::new($name, it::Type::$type) $(.in_unit(it::Unit::$unit))? $(.only_for($audience))?
                ),+];
                const AUDIENCE: it::Audience = $readers;
            }
        };
    };
}
pub(super) use row;
