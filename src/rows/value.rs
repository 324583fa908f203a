//! The values that rows are made of.

use crate::model::Text;
use crate::units::{Nanos, SessionId, Timestamp};

/// One cell of a row.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Not known, or does not apply.
    Null,
    /// True or false.
    Bool(bool),
    /// A count or an id.
    Integer(i64),
    /// A query id: an integer that needs all 64 bits.
    QueryId(i64),
    /// A duration in milliseconds, or a ratio.
    Float(f64),
    /// Text.
    Text(Text),
    /// A moment.
    Time(Timestamp),
    /// A histogram.
    Counts(Vec<u64>),
}

macro_rules! value_from {
    ($($type:ty => $make:expr),+ $(,)?) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                $make(value)
            }
        }
    )+};
}

value_from! {
    bool => Self::Bool,
    u32 => |number: u32| Self::Integer(number.into()),
    u64 => |number: u64| Self::Integer(number.try_into().unwrap_or(i64::MAX)),
    f64 => Self::Float,
    &str => |text: &str| Self::Text(text.into()),
    Text => Self::Text,
    Timestamp => Self::Time,
    Nanos => |duration: Nanos| Self::Float(duration.millis()),
    SessionId => |id: SessionId| id.0.into(),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
