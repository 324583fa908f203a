//! Writers, and the hooks that serve one.

use std::ffi::{c_char, c_void};

use super::boundary::guard;
use super::pointers::{Output, only_known, read_sized, text, variable};
use super::segment::waitscope_segment;
use super::status::CResult;
use super::status::waitscope_status::{self, WAITSCOPE_OK};
use super::writer_handles::waitscope_writer;
use super::{handles, writer_handles};
use crate::Error;
use crate::format::plain::Label;
use crate::format::slot::Identity;
use crate::model::Level;
use crate::units::{Timestamp, WaitEvent};
use crate::writer::Writer;
use crate::writer::context::{ContextSource, waitscope_context_callback};
use crate::writer::hooks::{self, waitscope_hook};
use crate::writer::remote::waitscope_level_callback;

/// Collect nothing more. What the session has stays readable.
pub const WAITSCOPE_LEVEL_OFF: u32 = 0;
/// Collect statistics.
pub const WAITSCOPE_LEVEL_STATS: u32 = 1;
/// Collect statistics, and write each wait to a ring.
pub const WAITSCOPE_LEVEL_TRACE: u32 = 2;

/// The event of a session's sleeps for the segment's lock, which the library records itself. The host names it.
pub const WAITSCOPE_EVENT_SEGMENT_LOCK: u32 = 0x0700_FFFF;
const _: () = assert!(WAITSCOPE_EVENT_SEGMENT_LOCK == crate::postgres::SEGMENT_LOCK.0);

/// Work outside any execution. From a callback: more of whatever came before, such as a statement's commit.
pub const WAITSCOPE_ACTIVITY_BACKGROUND: u32 = 0;
/// Part of an execution. From a callback: a statement is under way, so start an execution if none is running.
pub const WAITSCOPE_ACTIVITY_EXECUTION: u32 = 1;
/// Waiting for the client's next statement.
pub const WAITSCOPE_ACTIVITY_IDLE: u32 = 2;
/// The same, with a transaction open.
pub const WAITSCOPE_ACTIVITY_IDLE_IN_TRANSACTION: u32 = 3;
/// A background process waiting for something to do, or pausing on purpose: no load.
pub const WAITSCOPE_ACTIVITY_MAIN_LOOP: u32 = 4;

same_codes!(Level {
    WAITSCOPE_LEVEL_OFF = Off,
    WAITSCOPE_LEVEL_STATS = Stats,
    WAITSCOPE_LEVEL_TRACE = Trace,
});

same_codes!(Activity {
    WAITSCOPE_ACTIVITY_BACKGROUND = Background,
    WAITSCOPE_ACTIVITY_EXECUTION = Execution,
    WAITSCOPE_ACTIVITY_IDLE = Idle,
    WAITSCOPE_ACTIVITY_IDLE_IN_TRANSACTION = IdleInTransaction,
    WAITSCOPE_ACTIVITY_MAIN_LOOP = MainLoop,
});

/// `procnumber` is set.
pub const WAITSCOPE_IDENTITY_HAS_PROCNUMBER: u32 = 1;
/// Keeps this session's statements out of the blocker log, and the texts of nested ones out of its ring.
pub const WAITSCOPE_IDENTITY_HIDES_TEXT: u32 = 2;

/// Who a session is. What is 0 or NULL shows as null. Strings are copied, up to 64 bytes each.
#[repr(C)]
pub struct waitscope_identity {
    /// `sizeof(waitscope_identity)`.
    pub size: usize,
    /// The kind of process. Cluster totals are kept by this, so settle it before the first wait.
    pub backend_type: *const c_char,
    /// Its database's name.
    pub datname: *const c_char,
    /// Its role's name.
    pub usename: *const c_char,
    /// What its client calls itself.
    pub application_name: *const c_char,
    /// When the process started, in nanoseconds since 1970. 0 is when the writer was opened.
    pub started_at_ns: i64,
    /// Its database.
    pub dbid: u32,
    /// Its role.
    pub userid: u32,
    /// The host's number for the process.
    pub procnumber: u32,
    /// For a parallel worker, its leader.
    pub leader_pid: u32,
    /// `WAITSCOPE_IDENTITY_` flags.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
    /// Where its client is, for the history.
    pub client_addr: *const c_char,
}

/// Gives the client's address too.
///
/// # Safety
///
/// The pointer is NULL or valid.
unsafe fn read_identity(
    identity: *const waitscope_identity,
    opened_at: impl FnOnce() -> Timestamp,
) -> CResult<(Identity, Label)> {
    // SAFETY: the caller's promise.
    let given = unsafe { read_sized(identity) }?;
    only_known(given.flags, WAITSCOPE_IDENTITY_HAS_PROCNUMBER | WAITSCOPE_IDENTITY_HIDES_TEXT)?;
    only_known(given.reserved, 0)?;
    // SAFETY: likewise.
    let label = |string| Label::new(unsafe { text(string) });
    let has_procnumber = given.flags & WAITSCOPE_IDENTITY_HAS_PROCNUMBER != 0;
    let identity = Identity {
        started_at: if given.started_at_ns == 0 { opened_at() } else { Timestamp(given.started_at_ns) },
        procnumber_plus_one: if has_procnumber { u64::from(given.procnumber) + 1 } else { 0 },
        leader_pid: given.leader_pid.into(),
        dbid: given.dbid.into(),
        userid: given.userid.into(),
        hides_text: (given.flags & WAITSCOPE_IDENTITY_HIDES_TEXT).into(),
        backend_type: label(given.backend_type),
        datname: label(given.datname),
        usename: label(given.usename),
        application_name: label(given.application_name),
    };
    Ok((identity, label(given.client_addr)))
}

/// Starts a session for the calling thread, at `WAITSCOPE_LEVEL_OFF`. It commits the session's memory and takes
/// the segment's lock, so it is not for a hook. `WAITSCOPE_FULL`, `WAITSCOPE_NO_SPACE` and `WAITSCOPE_BUSY` are
/// counted in the segment; the host should carry on without collecting.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_writer_open(
    segment: *mut waitscope_segment,
    identity: *const waitscope_identity,
    writer: *mut *mut waitscope_writer,
) -> waitscope_status {
    guard(|| {
        let segment = handles::get(segment)?.0.clone();
        // SAFETY: the caller's promise.
        let ((identity, client_addr), output) =
            unsafe { (read_identity(identity, Timestamp::now)?, Output::new(writer)?) };
        let writer = Writer::open(segment, &identity)?;
        writer.claim().body.client_addr.publish(&client_addr);
        output.write(writer_handles::open(writer)?)
    })
}

/// Ends the session, closing its wait and its execution. Its waits go to the cluster totals; if it has a ring,
/// that stays as an orphan.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_writer_close(writer: *mut waitscope_writer) -> waitscope_status {
    guard(|| writer_handles::close(writer))
}

/// Gives the session's id.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_writer_session_id(
    writer: *mut waitscope_writer,
    session_id: *mut u64,
) -> waitscope_status {
    guard(|| {
        let id = writer_handles::entry(writer)?.session();
        // SAFETY: the caller's promise.
        unsafe { Output::new(session_id) }?.write(id.0)
    })
}

/// Sets a `WAITSCOPE_LEVEL_`. Trace needs a ring; if none is to be had, the session collects statistics and the
/// status says why. At a lower level it keeps its ring until others need the memory. Not for a hook.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_writer_set_level(writer: *mut waitscope_writer, level: u32) -> waitscope_status {
    writer_handles::with(writer, |writer| {
        let level = Level::from_code(level.into()).ok_or(Error::InvalidArgument("no such level"));
        guard(|| Ok(writer.set_level(level?)?))
    })
}

/// Registers a callback, or none, that hears the level in force: at once, and whenever that may have changed. It is not
/// the level that was set if a ring was refused, or during `waitscope_segment_start_trace`.
///
/// # Safety
///
/// The callback must be safe to call with `argument` until it is replaced or the writer is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_writer_set_level_callback(
    writer: *mut waitscope_writer,
    callback: waitscope_level_callback,
    argument: *mut c_void,
) -> waitscope_status {
    // SAFETY: the caller's promise.
    infallibly(writer, |writer| unsafe { writer.set_level_callback(callback, argument) })
}

/// Replaces the session's identity. With a valid `identity` it keeps the hooks' contract, and may be called from
/// a context callback.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_writer_set_identity(
    writer: *mut waitscope_writer,
    identity: *const waitscope_identity,
) -> waitscope_status {
    match writer_handles::entry(writer) {
        Err(status) => status,
        Ok(entry) => guard(|| {
            let (segment, claim) = entry.claim().ok_or(Error::Damaged("a session has lost its slot"))?;
            // SAFETY: the caller's promise.
            let (identity, client_addr) =
                unsafe { read_identity(identity, || claim.body.identity.current().started_at) }?;
            segment.set_identity(&claim, &identity, client_addr);
            Ok(())
        }),
    }
}

/// The session runs statements: the callback is also asked about each wait while no execution is running, and an
/// execution starts where the last one, or the last wait outside any, ended.
pub const WAITSCOPE_CONTEXT_RUNS_STATEMENTS: u32 = 1;

/// Registers a context callback, or none. It is asked about each wait whose class has its bit set in `classes`
/// (bit 63 stands for the classes from 63 on), and about each event that has no statistics of its own yet.
/// `flags` are `WAITSCOPE_CONTEXT_` flags.
///
/// # Safety
///
/// The callback must be safe to call with `argument` until it is replaced or the writer is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_writer_set_context(
    writer: *mut waitscope_writer,
    callback: waitscope_context_callback,
    argument: *mut c_void,
    classes: u64,
    flags: u32,
) -> waitscope_status {
    if let Err(failure) = only_known(flags, WAITSCOPE_CONTEXT_RUNS_STATEMENTS) {
        return failure.report();
    }
    // SAFETY: the caller's promise.
    let source = unsafe {
        ContextSource::new(callback, argument, classes, flags & WAITSCOPE_CONTEXT_RUNS_STATEMENTS != 0)
    };
    infallibly(writer, |writer| writer.set_context(source))
}

/// For what cannot fail or panic, and may be called where a hook may.
#[inline(always)]
pub(super) fn infallibly(writer: *mut waitscope_writer, work: impl FnOnce(&mut Writer)) -> waitscope_status {
    writer_handles::with(writer, |writer| {
        work(writer);
        WAITSCOPE_OK
    })
}

/// Begins a wait: `waitscope_begin` for a writer that is named, under the same contract.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_writer_begin(
    writer: *mut waitscope_writer,
    wait_event_info: u32,
) -> waitscope_status {
    infallibly(writer, |writer| writer.begin(WaitEvent(wait_event_info)))
}

/// Ends the wait, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_writer_end(writer: *mut waitscope_writer) -> waitscope_status {
    infallibly(writer, Writer::end)
}

/// Ends the wait for now. It is counted only once anything but `waitscope_writer_resume` follows, so that
/// resuming it lowers no counter that a reader has seen.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_writer_pause(writer: *mut waitscope_writer) -> waitscope_status {
    infallibly(writer, |writer| {
        writer.announce_pause();
        writer.end();
    })
}

/// Continues the paused wait from its first start, if it is for this event. Otherwise begins a new one.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_writer_resume(
    writer: *mut waitscope_writer,
    wait_event_info: u32,
) -> waitscope_status {
    infallibly(writer, |writer| {
        writer.announce_resume();
        writer.begin(WaitEvent(wait_event_info));
    })
}

/// Puts the hook pair into a host's two pointers, chained to what they hold, in the order: previous begin, own
/// begin, own end, previous end. Once in a process; the same pointers again change nothing.
///
/// # Safety
///
/// Pointers are NULL or valid. Whoever calls the hooks keeps the contract of `waitscope_begin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_hooks_install(
    begin: *mut waitscope_hook,
    end: *mut waitscope_hook,
) -> waitscope_status {
    guard(|| {
        if begin == end {
            return Err(Error::InvalidArgument("the hooks need two different pointers").into());
        }
        // SAFETY: the caller's promise.
        let (begin, end) = unsafe { (variable(begin)?, variable(end)?) };
        Ok(hooks::install(begin, end)?)
    })
}

/// Makes the hook pair serve this writer, until it is closed or its thread names another. While another thread's
/// writer is served, the status is `WAITSCOPE_BUSY`. In a forked child the pair serves none.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_hooks_set_writer(writer: *mut waitscope_writer) -> waitscope_status {
    guard(|| writer_handles::hook(writer))
}
