//! Putting a question to history together.

use std::ffi::c_char;
use std::sync::Mutex;

use super::boundary::guard;
use super::handles::{self, Handle};
use super::pointers::{self, Output};
use super::status::waitscope_status;
use crate::Error;
use crate::history::{Question, Window};
use crate::units::{Nanos, Timestamp};

/// A window, and what is wanted of it, for `waitscope_history_ask`. One thread at a time may use it.
pub struct waitscope_question;

impl Handle for waitscope_question {
    type Object = Mutex<Question>;
}

/// Makes a question about everything from `since_ns` up to `until_ns`, which are nanoseconds since 1970.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_question_open(
    since_ns: i64,
    until_ns: i64,
    question: *mut *mut waitscope_question,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(question) }?;
        let question = Question::new(Window { since: Timestamp(since_ns), until: Timestamp(until_ns) });
        question.check()?;
        crate::headroom::ensure()?;
        output.write(handles::open(Mutex::new(question))?)
    })
}

/// Frees the question.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_question_close(question: *mut waitscope_question) -> waitscope_status {
    guard(|| handles::close(question))
}

/// Tells the load apart by one more dimension: `type`, `event`, `query`, `database`, `user`, `application`,
/// `client`, `backend_type` or `session`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_question_group_by(
    question: *mut waitscope_question,
    dimension: *const c_char,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let dimension = unsafe { pointers::utf8(dimension) }?.parse()?;
        handles::with(question, |question| {
            if !question.group_by.contains(&dimension) {
                question.group_by.push(dimension);
            }
            Ok(())
        })
    })
}

/// Keeps only the work that has this value in a dimension, or in `pid`. Several values for one dimension are
/// alternatives. The empty value stands for work that has no query id, database and so on.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_question_filter(
    question: *mut waitscope_question,
    dimension: *const c_char,
    value: *const c_char,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (dimension, value) = unsafe { (pointers::utf8(dimension)?, pointers::utf8(value)?) };
        handles::with(question, |question| Ok(question.filter.add(&dimension, &value)?))
    })
}

/// Divides the load into steps of a second or more, of which one starts at `align_ns`, such as a local midnight.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_question_set_step(
    question: *mut waitscope_question,
    step_ns: u64,
    align_ns: i64,
) -> waitscope_status {
    guard(|| {
        if Nanos(step_ns) < Nanos::from_millis(1000) {
            return Err(Error::InvalidArgument("the step must be at least a second").into());
        }
        handles::with(question, |question| {
            (question.step, question.align) = (Some(Nanos(step_ns)), Timestamp(align_ns));
            Ok(())
        })
    })
}

/// Leaves all work but that of these roles out of the rows and the coverage. Work whose role is not known is left
/// out too.
///
/// # Safety
///
/// `roles` is NULL, or points to `count` of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_question_only_roles(
    question: *mut waitscope_question,
    roles: *const u32,
    count: usize,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let roles = unsafe { pointers::slice(roles, count) }?;
        handles::with(question, |question| Ok(question.only_roles(roles)?))
    })
}
