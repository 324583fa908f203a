//! The views, as rows of named values.

use std::ffi::{CString, c_char};
use std::sync::Mutex;

use super::boundary::guard;
use super::handles::{self, Handle};
use super::pointers::{Output, SizedOutput, text};
use super::reader::waitscope_reader;
use super::status::CResult;
use super::status::waitscope_status::{self, WAITSCOPE_END, WAITSCOPE_NOT_YET};
use crate::history::{Coverage, Progress};
use crate::rows::Value;
use crate::rows::registry::{self, Request, View};
use crate::rows::stream::Stream;
use crate::units::SessionId;
use crate::{Error, Result};

/// One reading of a view. Its columns are those of the SQL object of the same name; later releases may add
/// more, so find them by name. One thread at a time may use it.
pub struct waitscope_rows;

/// No value.
pub const WAITSCOPE_TYPE_NULL: u32 = 0;
/// `integer` is 0 or 1.
pub const WAITSCOPE_TYPE_BOOL: u32 = 1;
/// In `integer`.
pub const WAITSCOPE_TYPE_INTEGER: u32 = 2;
/// In `real`.
pub const WAITSCOPE_TYPE_REAL: u32 = 3;
/// In `text`, with `length`.
pub const WAITSCOPE_TYPE_TEXT: u32 = 4;
/// `integer` is nanoseconds since 1970.
pub const WAITSCOPE_TYPE_TIME: u32 = 5;
/// In `counts`, with `length`.
pub const WAITSCOPE_TYPE_COUNTS: u32 = 6;

/// One value of a row. Its pointers are valid until the next row is read, or the rows are closed.
#[repr(C)]
pub struct waitscope_value {
    /// `sizeof(waitscope_value)`, set by the caller.
    pub size: usize,
    /// A `WAITSCOPE_TYPE_`, which says where the value is.
    pub value_type: u32,
    /// A number, a truth or a time.
    pub integer: i64,
    /// Milliseconds, or a ratio.
    pub real: f64,
    /// UTF-8 with a final zero. It may hold control characters.
    pub text: *const c_char,
    /// A histogram.
    pub counts: *const u64,
    /// Of the text in bytes, or of the histogram.
    pub length: usize,
}

pub(super) struct Rows {
    names: Vec<CString>,
    source: Box<dyn Stream>,
    /// The current row, with each text as C wants it.
    current: Vec<(Value, Option<CString>)>,
    /// The coverage's, once it has been asked for.
    unreadable: Option<CString>,
}

impl Handle for waitscope_rows {
    type Object = Mutex<Rows>;
}

impl Rows {
    pub fn new(view: &View, source: Box<dyn Stream>) -> Self {
        let names = view.fields.iter().filter_map(|field| CString::new(field.name).ok()).collect();
        Self { names, source, current: Vec::new(), unreadable: None }
    }

    /// Takes one short step, and says whether that came to a row.
    fn advance(&mut self) -> CResult<bool> {
        self.current.clear();
        crate::headroom::ensure()?;
        let values = match self.source.advance()? {
            Progress::Row(values) => values,
            Progress::NotYet => return Ok(false),
            Progress::End => return Err(WAITSCOPE_END.into()),
        };
        self.current.extend(values.into_iter().map(|value| {
            let text = if let Value::Text(text) = &value { CString::new(text.as_bytes()).ok() } else { None };
            (value, text)
        }));
        Ok(true)
    }

    pub fn coverage(&self) -> Result<&Coverage> {
        self.source.coverage().ok_or(Error::InvalidArgument("only rows from history have a coverage"))
    }

    pub fn unreadable(&mut self) -> Result<*const c_char> {
        if self.unreadable.is_none() {
            self.unreadable = self.coverage()?.unreadable.as_ref().and_then(|why| CString::new(&**why).ok());
        }
        Ok(self.unreadable.as_ref().map_or(std::ptr::null(), |why| why.as_ptr()))
    }
}

const NO_SUCH_COLUMN: Error = Error::InvalidArgument("there is no such column, or no current row");

/// Reads a `WAITSCOPE_VIEW_`. `session_id` is for the views that take one, where 0 means all if that is allowed.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_rows_open(
    reader: *mut waitscope_reader,
    view: u32,
    session_id: u64,
    rows: *mut *mut waitscope_rows,
) -> waitscope_status {
    guard(|| {
        let reader = handles::get(reader)?;
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(rows) }?;
        crate::headroom::ensure()?;
        let view = registry::view(view)?;
        let source = view.read(&reader, &Request { session: SessionId(session_id) })?;
        output.write(handles::open(Mutex::new(Rows::new(&view, source)))?)
    })
}

/// Frees the rows.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_rows_close(rows: *mut waitscope_rows) -> waitscope_status {
    guard(|| handles::close(rows))
}

/// Gives a column's name, valid until the rows are closed. Columns count from 0; past the last, the status is
/// `WAITSCOPE_END`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_rows_column_name(
    rows: *mut waitscope_rows,
    column: usize,
    name: *mut *const c_char,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(name) }?;
        handles::with(rows, |rows| output.write(rows.names.get(column).ok_or(WAITSCOPE_END)?.as_ptr()))
    })
}

/// Finds a column by its name.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_rows_find_column(
    rows: *mut waitscope_rows,
    name: *const c_char,
    column: *mut usize,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (name, output) = unsafe { (text(name), Output::new(column)?) };
        handles::with(rows, |rows| {
            output.write(rows.names.iter().position(|known| known.as_bytes() == name).ok_or(NO_SUCH_COLUMN)?)
        })
    })
}

/// Moves to the first or the next row. After the last, the status is `WAITSCOPE_END`.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_rows_next(rows: *mut waitscope_rows) -> waitscope_status {
    guard(|| {
        handles::with(rows, |rows| {
            while !rows.advance()? {}
            Ok(())
        })
    })
}

/// The same, but after a short while without a row the status is `WAITSCOPE_NOT_YET`. So a caller can give up on a
/// long answer from history, by closing the rows.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_rows_try_next(rows: *mut waitscope_rows) -> waitscope_status {
    guard(|| handles::with(rows, |rows| if rows.advance()? { Ok(()) } else { Err(WAITSCOPE_NOT_YET.into()) }))
}

/// Gives one value of the current row.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_rows_value(
    rows: *mut waitscope_rows,
    column: usize,
    value: *mut waitscope_value,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { SizedOutput::new(value) }?;
        handles::with(rows, |rows| {
            let null = std::ptr::null();
            let of = |value_type| waitscope_value {
                size: 0,
                value_type,
                integer: 0,
                real: 0.0,
                text: null,
                counts: null.cast(),
                length: 0,
            };
            output.write(match rows.current.get(column).ok_or(NO_SUCH_COLUMN)? {
                (_, Some(text)) => waitscope_value {
                    text: text.as_ptr(),
                    length: text.count_bytes(),
                    ..of(WAITSCOPE_TYPE_TEXT)
                },
                (Value::Null | Value::Text(_), _) => of(WAITSCOPE_TYPE_NULL),
                &(Value::Bool(truth), _) => {
                    waitscope_value { integer: truth.into(), ..of(WAITSCOPE_TYPE_BOOL) }
                }
                &(Value::Integer(integer) | Value::QueryId(integer), _) => {
                    waitscope_value { integer, ..of(WAITSCOPE_TYPE_INTEGER) }
                }
                &(Value::Float(real), _) => waitscope_value { real, ..of(WAITSCOPE_TYPE_REAL) },
                (Value::Time(time), _) => waitscope_value { integer: time.0, ..of(WAITSCOPE_TYPE_TIME) },
                (Value::Counts(counts), _) => waitscope_value {
                    counts: counts.as_ptr(),
                    length: counts.len(),
                    ..of(WAITSCOPE_TYPE_COUNTS)
                },
            })
        })
    })
}
