//! Statements: telling a writer where its executions begin and end.

use std::ffi::c_char;

use super::boundary::guard;
use super::pointers::{SizedOutput, buffer, slice};
use super::status::waitscope_status::{self, *};
use super::writer::infallibly;
use super::writer_handles::waitscope_writer;
use super::writer_handles::with;
use crate::format::key::EventKey;
use crate::format::slot::QueryKey;
use crate::format::tables::StatementText;
use crate::model::{Outcome, TraceKind};
use crate::units::Nanos;

/// It ran to its end.
pub const WAITSCOPE_OUTCOME_OK: u32 = 0;
/// It failed or was cancelled.
pub const WAITSCOPE_OUTCOME_ERROR: u32 = 1;
/// It has more rows than the client asked for.
pub const WAITSCOPE_OUTCOME_SUSPENDED: u32 = 2;
/// The statement is prepared. If the same query is identified next, the execution goes on; otherwise its time goes
/// to the query without counting as an execution of it.
pub const WAITSCOPE_OUTCOME_PREPARED: u32 = 3;
/// It is the late commit of an earlier statement, and likewise not counted.
pub const WAITSCOPE_OUTCOME_COMMIT: u32 = 4;

same_codes!(Outcome {
    WAITSCOPE_OUTCOME_OK = Ok,
    WAITSCOPE_OUTCOME_ERROR = Error,
    WAITSCOPE_OUTCOME_SUSPENDED = Suspended,
    WAITSCOPE_OUTCOME_PREPARED = Prepared,
    WAITSCOPE_OUTCOME_COMMIT = Commit,
});

pub(super) fn query_key(queryid: i64, dbid: u32, userid: u32) -> QueryKey {
    QueryKey {
        queryid: queryid as u64,
        database_and_role: u64::from(dbid) << 32 | u64::from(userid),
        worker: 0,
    }
}

/// Starts an execution whose query is not known, unless one is running. A completed one is ended first.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_begin(writer: *mut waitscope_writer) -> waitscope_status {
    infallibly(writer, |writer| writer.begin_execution())
}

/// Like `waitscope_execution_begin`, and says which query is running; the last word counts. It takes no lock.
/// Returns `WAITSCOPE_NEW_QUERY` if the query has no row, or if the host `has_text` and the row has none.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_identify(
    writer: *mut waitscope_writer,
    queryid: i64,
    dbid: u32,
    userid: u32,
    has_text: bool,
) -> waitscope_status {
    with(writer, |writer| match writer.identify(query_key(queryid, dbid, userid), has_text) {
        true => WAITSCOPE_OK,
        false => WAITSCOPE_NEW_QUERY,
    })
}

/// Gives the identified query a row, and `length` bytes of SQL as its text, or none if `text` is NULL. Literals
/// and comments are removed before anything is stored. It takes the lock; without it or without room, the
/// execution goes to the "other" row. Once queries are being evicted, it does not sleep for the lock: the execution
/// tries again as it completes, and sleeps only if it has taken 100 ms.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_execution_add_query(
    writer: *mut waitscope_writer,
    text: *const c_char,
    length: usize,
) -> waitscope_status {
    with(writer, |writer| {
        guard(|| {
            // SAFETY: the caller's promise.
            let text = (!text.is_null()).then(|| unsafe { slice(text.cast::<u8>(), length) }).transpose()?;
            writer.add_query(text.map(StatementText::of_statement).as_ref());
            Ok(())
        })
    })
}

/// Starts a parallel worker's execution, of the query that the process `leader_pid` is running. If that is not
/// known, the query is the one given. The time is kept apart from the leader's.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_follow(
    writer: *mut waitscope_writer,
    leader_pid: u32,
    queryid: i64,
    dbid: u32,
    userid: u32,
) -> waitscope_status {
    infallibly(writer, |writer| writer.follow(leader_pid, query_key(queryid, dbid, userid)))
}

/// Gives the execution, if there is one, a `WAITSCOPE_OUTCOME_`. It stays open for a commit that may follow: the
/// waits and marks after this are its own until an idle wait, the next execution or `waitscope_execution_end`.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_complete(
    writer: *mut waitscope_writer,
    outcome: u32,
) -> waitscope_status {
    match final_outcome(outcome) {
        Some(outcome) => infallibly(writer, |writer| writer.complete(outcome)),
        None => WAITSCOPE_INVALID_ARGUMENT,
    }
}

/// Ends the execution now, if there is one, and adds it to its query's totals. One that was not completed gets
/// `outcome`. The next execution starts no earlier than this.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_end(writer: *mut waitscope_writer, outcome: u32) -> waitscope_status {
    match final_outcome(outcome) {
        Some(outcome) => infallibly(writer, |writer| writer.end_execution(outcome)),
        None => WAITSCOPE_INVALID_ARGUMENT,
    }
}

#[inline(always)]
pub(super) fn final_outcome(outcome: u32) -> Option<Outcome> {
    if outcome > WAITSCOPE_OUTCOME_COMMIT {
        std::hint::cold_path();
        return None;
    }
    Outcome::from_code(outcome.into())
}

/// Writes a marker: `WAITSCOPE_RECORD_COMMIT_START`, `WAITSCOPE_RECORD_COMMIT` or `WAITSCOPE_RECORD_ABORT`.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_mark(writer: *mut waitscope_writer, kind: u32) -> waitscope_status {
    match TraceKind::from_code(kind.into()) {
        Some(kind @ (TraceKind::CommitStart | TraceKind::Commit | TraceKind::Abort)) => {
            infallibly(writer, |writer| writer.mark(kind))
        }
        _ => WAITSCOPE_INVALID_ARGUMENT,
    }
}

/// Returns `WAITSCOPE_NEW_QUERY` if the session traces, and has no text for a statement that is about to start
/// inside the execution.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_look_up_nested(
    writer: *mut waitscope_writer,
    queryid: i64,
) -> waitscope_status {
    with(writer, |writer| match writer.lacks_nested_text(queryid as u64) {
        true => WAITSCOPE_NEW_QUERY,
        false => WAITSCOPE_OK,
    })
}

/// Gives a nested statement `length` bytes of SQL as its text, for the markers that follow. Literals and comments
/// are removed before anything is stored. It allocates, but takes no lock and no query's row.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_execution_add_nested(
    writer: *mut waitscope_writer,
    queryid: i64,
    text: *const c_char,
    length: usize,
) -> waitscope_status {
    with(writer, |writer| {
        // SAFETY: the caller's promise.
        guard(|| Ok(writer.add_nested_text(queryid as u64, unsafe { slice(text.cast::<u8>(), length) }?)?))
    })
}

/// Says that a statement starts inside the execution. Its waits still count toward the execution's query.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_begin_nested(
    writer: *mut waitscope_writer,
    queryid: i64,
) -> waitscope_status {
    infallibly(writer, |writer| writer.begin_nested(queryid as u64))
}

/// Says that the innermost nested statement has ended.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_end_nested(
    writer: *mut waitscope_writer,
    queryid: i64,
) -> waitscope_status {
    infallibly(writer, |writer| writer.end_nested(queryid as u64))
}

/// Keeps the details of each execution that takes `threshold_ns` or longer, or of none if that is negative.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_set_slow_threshold(
    writer: *mut waitscope_writer,
    threshold_ns: i64,
) -> waitscope_status {
    with(writer, |writer| guard(|| Ok(writer.set_slow_threshold(threshold_ns.try_into().ok().map(Nanos))?)))
}

/// Has history keep each execution that takes `threshold_ns` or longer, and each that takes over a millisecond and ten
/// times its query's median. With a negative threshold, as at first, it keeps none.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_execution_keep_slow(
    writer: *mut waitscope_writer,
    threshold_ns: i64,
) -> waitscope_status {
    infallibly(writer, |writer| writer.keep_slow(threshold_ns.try_into().ok().map(Nanos)))
}

/// Has the scheduler's figures for this thread counted from now on, if the kernel has them. That holds a descriptor open,
/// and takes two system calls for each 5 ms of work, as an execution is completed or ended. Called again between
/// executions, it gives the figures so far to no statement.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_writer_count_kernel_time(writer: *mut waitscope_writer) -> waitscope_status {
    infallibly(writer, |writer| writer.count_kernel_time())
}

/// An execution's waits for one event.
#[repr(C)]
pub struct waitscope_wait_total {
    /// The event, or 0 for those that the session had no room to tell apart.
    pub wait_event_info: u32,
    /// How often.
    pub calls: u64,
    /// How long in all.
    pub total_ns: u64,
}

/// An execution that was slow.
#[repr(C)]
pub struct waitscope_slow_execution {
    /// `sizeof(waitscope_slow_execution)`, set by the caller.
    pub size: usize,
    /// Its query, or 0.
    pub queryid: i64,
    /// How long it took.
    pub elapsed_ns: u64,
    /// How much of that was no wait.
    pub cpu_ns: u64,
    /// How many of `waits` were filled in.
    pub wait_count: usize,
    /// The stored text of its query: `query_length` bytes, valid until the writer is next used.
    pub query: *const c_char,
    /// 0 if there is no text.
    pub query_length: usize,
    /// A `WAITSCOPE_OUTCOME_`.
    pub outcome: u32,
    /// Zero.
    pub reserved: u32,
}

/// Gives the latest slow execution, once, and up to `capacity` of its waits, longest first. Returns
/// `WAITSCOPE_END` if there is none.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_execution_take_slow(
    writer: *mut waitscope_writer,
    capacity: usize,
    waits: *mut waitscope_wait_total,
    execution: *mut waitscope_slow_execution,
) -> waitscope_status {
    with(writer, |writer| {
        guard(|| {
            // SAFETY: the caller's promise.
            let (room, output) = unsafe { (buffer(waits, capacity)?, SizedOutput::new(execution)?) };
            let (ended, slow) = writer.take_slow().ok_or(WAITSCOPE_END)?;
            for (place, wait) in room.iter_mut().zip(&slow.waits) {
                let wait_event_info = EventKey(wait.key).event().0;
                place.write(waitscope_wait_total {
                    wait_event_info,
                    calls: wait.calls,
                    total_ns: wait.time.0,
                });
            }
            let text = slow.text.bytes();
            output.write(waitscope_slow_execution {
                size: 0,
                queryid: ended.queryid as i64,
                elapsed_ns: ended.elapsed.0,
                cpu_ns: (ended.elapsed - ended.waited).0,
                wait_count: slow.waits.len().min(capacity),
                query: text.as_ptr().cast(),
                query_length: text.len(),
                outcome: ended.outcome as u32,
                reserved: 0,
            })
        })
    })
}
