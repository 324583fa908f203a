//! The hooked writer's statement. These are the steps that every statement takes, so they check no handle.

use std::ffi::c_char;

use super::boundary::guard;
use super::execution::{final_outcome, query_key};
use super::pointers::{Output, text};
use super::status::waitscope_status::{self, *};
use super::writer_handles::{self, waitscope_writer};
use crate::format::plain::Label;
use crate::format::slot::QueryKey;
use crate::model::{Activity, Outcome};
use crate::units::WaitEvent;
use crate::writer::Writer;
use crate::writer::context::waitscope_statement;
use crate::writer::execution::phase::Phase;
use crate::writer::hooks::{alone, with_hooked, with_hooked_alone};

/// The session collects nothing. The phases have an order that a host may rely on: up to
/// `WAITSCOPE_PHASE_UNCOMMITTED` there is no execution, up to `WAITSCOPE_PHASE_RUNNING` one is under way, and
/// after that it is completed and held.
pub const WAITSCOPE_PHASE_OFF: u32 = 0;
/// A statement is being ignored, until `waitscope_statement_end`.
pub const WAITSCOPE_PHASE_SKIPPING: u32 = 1;
/// Between executions.
pub const WAITSCOPE_PHASE_BETWEEN: u32 = 2;
/// The same, but an idle wait closed the latest before the host had ended it, so its commit may be still to come.
pub const WAITSCOPE_PHASE_UNCOMMITTED: u32 = 3;
/// An execution is under way, and its query is not known.
pub const WAITSCOPE_PHASE_STARTED: u32 = 4;
/// Its query is known.
pub const WAITSCOPE_PHASE_NAMED: u32 = 5;
/// Its plan has started.
pub const WAITSCOPE_PHASE_RUNNING: u32 = 6;
/// It is held with `WAITSCOPE_OUTCOME_OK`.
pub const WAITSCOPE_PHASE_SUCCEEDED: u32 = 7;
/// It is held with `WAITSCOPE_OUTCOME_ERROR`.
pub const WAITSCOPE_PHASE_FAILED: u32 = 8;
/// It is held with `WAITSCOPE_OUTCOME_SUSPENDED`.
pub const WAITSCOPE_PHASE_SUSPENDED: u32 = 9;
/// It is held with `WAITSCOPE_OUTCOME_PREPARED`.
pub const WAITSCOPE_PHASE_PREPARED: u32 = 10;
/// It is held with `WAITSCOPE_OUTCOME_COMMIT`.
pub const WAITSCOPE_PHASE_COMMITTING: u32 = 11;

same_codes!(Phase {
    WAITSCOPE_PHASE_OFF = Off,
    WAITSCOPE_PHASE_SKIPPING = Skipping,
    WAITSCOPE_PHASE_BETWEEN = Between,
    WAITSCOPE_PHASE_UNCOMMITTED = Uncommitted,
    WAITSCOPE_PHASE_STARTED = Started,
    WAITSCOPE_PHASE_NAMED = Named,
    WAITSCOPE_PHASE_RUNNING = Running,
    WAITSCOPE_PHASE_SUCCEEDED = Succeeded,
    WAITSCOPE_PHASE_FAILED = Failed,
    WAITSCOPE_PHASE_SUSPENDED = Suspended,
    WAITSCOPE_PHASE_PREPARED = Prepared,
    WAITSCOPE_PHASE_COMMITTING = Committing,
});

/// Gives the place where a writer keeps its statement's phase and query. It is valid until the writer is closed.
/// A context callback reads its context's `current` instead.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_writer_statement(
    writer: *mut waitscope_writer,
    statement: *mut *mut waitscope_statement,
) -> waitscope_status {
    guard(|| {
        let writer = writer_handles::entry(writer)?.writer();
        // SAFETY: the caller's promise, and the writer is open.
        unsafe { Output::new(statement)?.write((&raw mut (*writer.cast_mut()).tracker).cast()) }
    })
}

/// `waitscope_execution_begin` for the writer that the hooks serve. Like all `waitscope_statement_` functions, it
/// does nothing if they serve none.
///
/// # Safety
///
/// Only that writer's thread may call these, and not from a hook or from a signal handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_statement_begin() {
    with_hooked_alone(Writer::begin_execution);
}

/// Between executions, ignores the statement that is under way. It is for when collecting starts in the middle of one.
///
/// # Safety
///
/// As for `waitscope_statement_begin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_statement_skip() {
    with_hooked_alone(Writer::skip);
}

/// `waitscope_execution_identify` for the writer that the hooks serve.
///
/// # Safety
///
/// As for `waitscope_statement_begin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_statement_identify(
    queryid: i64,
    dbid: u32,
    userid: u32,
    has_text: bool,
) -> waitscope_status {
    #[inline(always)]
    fn identify<const MAY_TRACE: bool>(
        writer: &mut Writer,
        query: QueryKey,
        has_text: bool,
    ) -> waitscope_status {
        // SAFETY: it is the hooked writer.
        match unsafe { alone(writer, |writer| writer.identify_statement::<MAY_TRACE>(query, has_text)) } {
            true => WAITSCOPE_OK,
            false => WAITSCOPE_NEW_QUERY,
        }
    }
    #[inline(never)]
    extern "C" fn traced(
        queryid: i64,
        dbid: u32,
        userid: u32,
        has_text: bool,
        writer: &mut Writer,
    ) -> waitscope_status {
        identify::<true>(writer, query_key(queryid, dbid, userid), has_text)
    }
    let status = with_hooked(|writer| match writer.has_ring() {
        true => traced(queryid, dbid, userid, has_text, writer),
        false => identify::<false>(writer, query_key(queryid, dbid, userid), has_text),
    });
    status.unwrap_or(WAITSCOPE_OK)
}

/// Says what a role other than the session's is called, before `waitscope_execution_add_query` for one of its queries.
///
/// # Safety
///
/// As for `waitscope_statement_begin`, and `name` is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_statement_name_role(userid: u32, name: *const c_char) {
    // SAFETY: the caller's promise.
    let name = Label::new(unsafe { text(name) });
    with_hooked_alone(|writer| writer.name_role(userid, name));
}

/// Says that the plan of the named or prepared statement starts. All that it does is to turn
/// `WAITSCOPE_PHASE_NAMED` or `WAITSCOPE_PHASE_PREPARED` into `WAITSCOPE_PHASE_RUNNING`, so a host that has found
/// one of those may store that itself. It must store nothing else in its `waitscope_statement`.
///
/// # Safety
///
/// As for `waitscope_statement_begin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_statement_run() {
    with_hooked_alone(Writer::run);
}

/// `waitscope_execution_complete` for the writer that the hooks serve. An unknown outcome is an error's.
///
/// # Safety
///
/// As for `waitscope_statement_begin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_statement_complete(outcome: u32) {
    #[inline(never)]
    extern "C" fn complete(outcome: u32) {
        let outcome = final_outcome(outcome).unwrap_or(Outcome::Error);
        with_hooked_alone(|writer| writer.complete(outcome));
    }
    let is_done = |outcome| with_hooked(|writer| writer.complete_tidily(outcome)) != Some(false);
    if !final_outcome(outcome).is_some_and(is_done) {
        complete(outcome);
    }
}

/// In `WAITSCOPE_PHASE_UNCOMMITTED`, starts an execution for the commit, under the latest query.
///
/// # Safety
///
/// As for `waitscope_statement_begin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_statement_commit_late() {
    with_hooked_alone(Writer::commit_late);
}

/// `waitscope_execution_end` for the writer that the hooks serve. An unknown outcome is an error's. Unless
/// `idle_event` is 0, the next wait for that event is idle, `in_transaction` or not, and the context callback is
/// not asked about it. That holds until the next execution or end.
///
/// # Safety
///
/// As for `waitscope_statement_begin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_statement_end(outcome: u32, idle_event: u32, in_transaction: bool) {
    #[inline(always)]
    fn end<const MAY_TRACE: bool>(outcome: u32, idle_event: u32, in_transaction: bool, writer: &mut Writer) {
        let outcome = final_outcome(outcome).unwrap_or(Outcome::Error);
        let activity = if in_transaction { Activity::IdleInTransaction } else { Activity::Idle };
        // SAFETY: it is the hooked writer.
        unsafe { alone(writer, |it| it.end_statement::<MAY_TRACE>(outcome, WaitEvent(idle_event), activity)) }
    }
    #[inline(never)]
    extern "C" fn traced(outcome: u32, idle_event: u32, in_transaction: bool, writer: &mut Writer) {
        end::<true>(outcome, idle_event, in_transaction, writer);
    }
    with_hooked(|writer| match writer.has_ring() {
        true => traced(outcome, idle_event, in_transaction, writer),
        false => end::<false>(outcome, idle_event, in_transaction, writer),
    });
}
