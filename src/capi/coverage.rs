//! What an answer from history really covers.

use std::ffi::c_char;

use super::boundary::guard;
use super::handles;
use super::pointers::{Output, SizedOutput};
use super::rows::waitscope_rows;
use super::status::waitscope_status::{self, WAITSCOPE_END};

/// What the rows of an answer cover, and what they lack. Times are nanoseconds since 1970.
#[repr(C)]
pub struct waitscope_coverage {
    /// `sizeof(waitscope_coverage)`, set by the caller.
    pub size: usize,
    /// The start of the period that was found. It is before the window where only coarser sums are left.
    pub since_ns: i64,
    /// Its end. Both are 0 if nothing was found.
    pub until_ns: i64,
    /// How much of the period was watched.
    pub watched_ns: u64,
    /// The step of the rows, which is longer than was asked for where nothing finer is kept. 0 if there is none.
    pub step_ns: u64,
    /// The time that passed the filter.
    pub total_ns: u64,
    /// Time in `<other>` that the filter could not see into. It is in no row, though some of it may belong there.
    pub unseen_ns: u64,
    /// The blocks that could not be read.
    pub damaged_blocks: u64,
    /// Why files of history could not be read, or NULL. It is valid until the rows are closed.
    pub unreadable: *const c_char,
}

/// Says what rows from `waitscope_history_ask` cover. It is complete once the status of the rows is `WAITSCOPE_END`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_rows_coverage(
    rows: *mut waitscope_rows,
    coverage: *mut waitscope_coverage,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { SizedOutput::new(coverage) }?;
        handles::with(rows, |rows| {
            let (unreadable, coverage) = (rows.unreadable()?, rows.coverage()?);
            let period = coverage.period.unwrap_or_default();
            output.write(waitscope_coverage {
                size: 0,
                since_ns: period.window.since.0,
                until_ns: period.window.until.0,
                watched_ns: period.watched.0,
                step_ns: coverage.step.unwrap_or_default().0,
                total_ns: coverage.total.0,
                unseen_ns: coverage.unseen.0,
                damaged_blocks: coverage.damaged_blocks,
                unreadable,
            })
        })
    })
}

/// Gives one of the first thousand stretches within that period that nobody watched, or that were damaged. They
/// count from 0; past the last, the status is `WAITSCOPE_END`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_rows_gap(
    rows: *mut waitscope_rows,
    number: usize,
    since_ns: *mut i64,
    until_ns: *mut i64,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (since, until) = unsafe { (Output::new(since_ns)?, Output::new(until_ns)?) };
        handles::with(rows, |rows| {
            let gap = rows.coverage()?.gaps.get(number).ok_or(WAITSCOPE_END)?;
            since.write(gap.since.0).and(until.write(gap.until.0))
        })
    })
}
