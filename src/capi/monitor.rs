//! The monitor, for a host's background worker.

use std::ffi::c_char;
use std::sync::Mutex;

use super::boundary::guard;
use super::handles::{self, Handle};
use super::pointers::{Output, read_sized, slice, text};
use super::segment::waitscope_segment;
use super::status::CResult;
use super::status::waitscope_status::{self, WAITSCOPE_END};
use crate::format::blockers::{Blocking, Party};
use crate::format::plain::{Label, ShortStatement};
use crate::monitor::Monitor;
use crate::units::Nanos;

/// Writes a segment's history, blocker log and clock anchors, and folds its dead sessions. A segment has one at
/// a time, until the thread that opened it closes it or dies. Collection does not depend on it.
pub struct waitscope_monitor;

impl Handle for waitscope_monitor {
    type Object = Mutex<Monitor>;
}

/// Becomes the segment's monitor.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_monitor_open(
    segment: *mut waitscope_segment,
    monitor: *mut *mut waitscope_monitor,
) -> waitscope_status {
    guard(|| {
        let segment = handles::get(segment)?.0.clone();
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(monitor) }?;
        output.write(handles::open(Mutex::new(Monitor::open(segment)?))?)
    })
}

/// Closes the monitor.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_monitor_close(monitor: *mut waitscope_monitor) -> waitscope_status {
    guard(|| handles::close(monitor))
}

/// Does what is due, and says how long to sleep before the next call: 100 ms at most. Unless `blockers_after_ns`
/// is negative, it also looks for waits with a subject that are older than that.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_monitor_tick(
    monitor: *mut waitscope_monitor,
    blockers_after_ns: i64,
    sleep_ns: *mut u64,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(sleep_ns) }?;
        crate::headroom::ensure()?;
        handles::with(monitor, |monitor| {
            output.write(monitor.tick(blockers_after_ns.try_into().ok().map(Nanos)).0)
        })
    })
}

/// After a tick, gives the next process whose blockers the host should look up and report. Returns
/// `WAITSCOPE_END` if none is due, or if five have been given in the last 100 ms.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_monitor_next_waiter(
    monitor: *mut waitscope_monitor,
    pid: *mut u32,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(pid) }?;
        handles::with(monitor, |monitor| output.write(monitor.watcher.next_waiter().ok_or(WAITSCOPE_END)?))
    })
}

/// Somebody that keeps a session waiting. What is 0 or NULL shows as null.
#[repr(C)]
pub struct waitscope_blocker {
    /// `sizeof(waitscope_blocker)`.
    pub size: usize,
    /// What it is doing.
    pub state: *const c_char,
    /// Its last statement. Literals and comments are removed before it is stored.
    pub query: *const c_char,
    /// What its client calls itself.
    pub application_name: *const c_char,
    /// Its process, or 0 for a transaction that has none.
    pub pid: u32,
    /// Its transaction.
    pub xid: u32,
    /// Its role.
    pub userid: u32,
    /// Must be 0.
    pub reserved: u32,
}

/// Reports who blocks the process that `waitscope_monitor_next_waiter` gave last, and that one's own statement,
/// which may be NULL. The first eight blockers are kept.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_monitor_report(
    monitor: *mut waitscope_monitor,
    query: *const c_char,
    blockers: *const *const waitscope_blocker,
    count: usize,
) -> waitscope_status {
    // SAFETY: the caller's promise, here and below.
    let text = |string| unsafe { text(string) };
    let read = |&blocker: &*const waitscope_blocker| -> CResult<Blocking> {
        // SAFETY: as above.
        let given = unsafe { read_sized(blocker) }?;
        let query = ShortStatement::of_statement(text(given.query));
        Ok(Blocking {
            blocker: Party { pid: given.pid.into(), userid: given.userid.into(), query, ..Party::default() },
            blocker_xid: given.xid.into(),
            blocker_state: Label::new(text(given.state)),
            blocker_application_name: Label::new(text(given.application_name)),
            ..Blocking::default()
        })
    };
    guard(|| {
        crate::headroom::ensure()?;
        // SAFETY: as above.
        let blockers = unsafe { slice(blockers, count) }?.iter().map(read).collect::<CResult<Vec<_>>>()?;
        handles::with(monitor, |monitor| {
            monitor.watcher.report(ShortStatement::of_statement(text(query)), &blockers);
            Ok(())
        })
    })
}
