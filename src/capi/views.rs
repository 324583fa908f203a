//! What each view and column holds, and who may see it. None of this needs a segment.

use std::ffi::c_char;

use super::boundary::guard;
use super::pointers::SizedOutput;
use super::status::waitscope_status::{self, WAITSCOPE_END};
use crate::rows::registry::{self, View};
use crate::rows::{Audience, Type, Unit};
use crate::{Error, Result};

/// Anyone may see it.
pub const WAITSCOPE_AUDIENCE_EVERYONE: u32 = 1;
/// It is for those who may see all statistics.
pub const WAITSCOPE_AUDIENCE_STATISTICS: u32 = 2;
/// It is for those, and for those with the privileges of the role in the row's `role_column`.
pub const WAITSCOPE_AUDIENCE_ROLE: u32 = 3;
/// It is for those, and for those with the privileges of the role of the one session that was asked for.
pub const WAITSCOPE_AUDIENCE_SESSION_ROLE: u32 = 4;
/// It is for those who may see all of the host's settings, its paths among them.
pub const WAITSCOPE_AUDIENCE_SETTINGS: u32 = 5;
/// It is for anyone, but it is a sum: ask with `waitscope_question_only_roles` for those who may not see all
/// statistics.
pub const WAITSCOPE_AUDIENCE_SUMMED_ROLES: u32 = 6;

/// A view. The library knows no users and hides nothing, so a host that has some applies the audiences, and
/// shows nobody what has an audience that it does not know.
#[repr(C)]
pub struct waitscope_view {
    /// `sizeof(waitscope_view)`, set by the caller.
    pub size: usize,
    /// Its name in SQL, after `waitscope_`.
    pub name: [c_char; 64],
    /// Who may see a row: a `WAITSCOPE_AUDIENCE_`.
    pub audience: u32,
    /// For `WAITSCOPE_AUDIENCE_ROLE`.
    pub role_column: usize,
}

/// A column of a view.
#[repr(C)]
pub struct waitscope_column {
    /// `sizeof(waitscope_column)`, set by the caller.
    pub size: usize,
    /// Its name.
    pub name: [c_char; 64],
    /// Its type in SQL, such as `int8`.
    pub sql_type: *const c_char,
    /// `ms`, `s`, `bytes`, `calls` or `share`; NULL if it has none.
    pub unit: *const c_char,
    /// Who may see it, of those who may see the row: a `WAITSCOPE_AUDIENCE_`. To others it is null.
    pub audience: u32,
    /// For `WAITSCOPE_AUDIENCE_ROLE`.
    pub role_column: usize,
}

fn name(name: &str) -> [c_char; 64] {
    let mut padded = [0; 64];
    padded[..63].iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
    padded
}

/// Its constant, and the column that holds its role.
fn audience(view: &View, audience: Audience) -> Result<(u32, usize)> {
    const UNDECLARED: Error = Error::InvalidArgument("the view lacks the column that says who may see it");
    Ok(match audience {
        Audience::Everyone => (WAITSCOPE_AUDIENCE_EVERYONE, 0),
        Audience::Statistics => (WAITSCOPE_AUDIENCE_STATISTICS, 0),
        Audience::RoleIn(name) => (WAITSCOPE_AUDIENCE_ROLE, view.column(name.as_bytes()).ok_or(UNDECLARED)?),
        Audience::SessionRole => (WAITSCOPE_AUDIENCE_SESSION_ROLE, 0),
        Audience::Settings => (WAITSCOPE_AUDIENCE_SETTINGS, 0),
        Audience::SummedRoles => (WAITSCOPE_AUDIENCE_SUMMED_ROLES, 0),
    })
}

/// Describes a `WAITSCOPE_VIEW_`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_view_describe(
    view: u32,
    description: *mut waitscope_view,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { SizedOutput::new(description) }?;
        let view = registry::view(view)?;
        let (audience, role_column) = audience(&view, view.audience)?;
        output.write(waitscope_view { size: 0, name: name(view.name), audience, role_column })
    })
}

/// Describes a column of a `WAITSCOPE_VIEW_`. Columns count from 0, as in its rows; past the last, the status is
/// `WAITSCOPE_END`. The pointers in the description are valid for good.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_view_describe_column(
    view: u32,
    column: usize,
    description: *mut waitscope_column,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { SizedOutput::new(description) }?;
        let view = registry::view(view)?;
        let field = view.fields.get(column).ok_or(WAITSCOPE_END)?;
        let (audience, role_column) = audience(&view, field.audience)?;
        let sql_type = match field.value_type {
            Type::Bool => c"bool",
            Type::Int4 => c"int4",
            Type::Int8 => c"int8",
            Type::Oid => c"oid",
            Type::Xid => c"xid",
            Type::Tid => c"tid",
            Type::Float => c"float8",
            Type::Text => c"text",
            Type::Time => c"timestamptz",
            Type::Counts => c"int8[]",
            Type::Lines => c"text[]",
        };
        let unit = field.unit.map(|unit| match unit {
            Unit::Millis => c"ms",
            Unit::Seconds => c"s",
            Unit::Bytes => c"bytes",
            Unit::Calls => c"calls",
            Unit::Share => c"share",
        });
        output.write(waitscope_column {
            size: 0,
            name: name(field.name),
            sql_type: sql_type.as_ptr(),
            unit: unit.map_or(std::ptr::null(), |unit| unit.as_ptr()),
            audience,
            role_column,
        })
    })
}
