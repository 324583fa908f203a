//! The monitor, for a host's background worker.

use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use super::boundary::guard;
use super::handles::{self, Handle};
use super::pointers::{Output, optional_path, read_sized, slice, text};
use super::segment::waitscope_segment;
use super::status::CResult;
use super::status::waitscope_status::{self, WAITSCOPE_END, WAITSCOPE_OK};
use crate::Error;
use crate::format::plain::{Label, ShortStatement};
use crate::format::record::Subject;
use crate::history::folder::default_directory;
use crate::history::write::limits::Limits;
use crate::monitor::Monitor;
use crate::monitor::blockers::host::{
    Description, LockCopy, LockManager, Lookup, Process, waitscope_lock_member,
};
use crate::units::{Nanos, Timestamp};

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

/// Where history is kept on disk, and how much of it.
#[repr(C)]
pub struct waitscope_history_config {
    /// `sizeof(waitscope_history_config)`.
    pub size: usize,
    /// Absolute, or from the segment's data directory. NULL or empty is `pg_stat_tmp/waitscope.history`. Several
    /// clusters may share one.
    pub directory: *const c_char,
    /// Older files are removed. With 0, all are, and nothing is written.
    pub retention_seconds: u64,
    /// The most that the files take together. At least 1 MB.
    pub max_bytes: u64,
}

/// Has history and the blocker log saved to disk, by a thread that blocks all signals and never calls the host. The
/// segment must have a data directory. Call it again to change the limits, but not the directory. It does not touch the
/// disk: what goes wrong there is the warning `history_not_saved`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_monitor_keep_history(
    monitor: *mut waitscope_monitor,
    config: *const waitscope_history_config,
) -> waitscope_status {
    guard(|| {
        crate::headroom::ensure()?;
        handles::with(monitor, |monitor| {
            // SAFETY: the caller's promise, here and below.
            let waitscope_history_config { directory, retention_seconds, max_bytes, .. } =
                unsafe { read_sized(config) }?;
            // SAFETY: as above.
            let directory = unsafe { optional_path(directory) }.filter(|path| !path.as_os_str().is_empty());
            if max_bytes < 1 << 20 {
                return Err(Error::InvalidArgument("history's limit on disk must be at least 1 MB").into());
            }
            let limits =
                Limits { retention: Nanos::from_millis(retention_seconds.saturating_mul(1000)), max_bytes };
            Ok(monitor.keep_history(directory.unwrap_or(&default_directory()), limits)?)
        })
    })
}

/// Closes the monitor. If it keeps history on disk, this waits up to 2 s for the rest to be written.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_monitor_close(monitor: *mut waitscope_monitor) -> waitscope_status {
    guard(|| handles::close(monitor))
}

/// Does what is due, and says how long to sleep before the next call: 100 ms at most. Unless `blockers_after_ns`
/// is negative, it also looks for waits with a subject that are older than that. With a lock manager, it adds up an
/// execution's waits for subjects, and asks who blocks them.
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

/// For a host that sets no lock manager: after a tick, gives the next process whose blockers it should report. Returns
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
#[derive(Default)]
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
    /// Its role's name.
    pub usename: *const c_char,
    /// What kind of process it is.
    pub backend_type: *const c_char,
    /// Where its client is.
    pub client_addr: *const c_char,
    /// When its transaction began, in nanoseconds since 1970.
    pub xact_start_ns: i64,
}

impl waitscope_blocker {
    /// # Safety
    ///
    /// Its strings are NULL or valid.
    unsafe fn description(&self) -> Description {
        // SAFETY: the caller's promise.
        let text = |string| unsafe { text(string) };
        Description {
            usename: Label::new(text(self.usename)),
            backend_type: Label::new(text(self.backend_type)),
            client_addr: Label::new(text(self.client_addr)),
            application_name: Label::new(text(self.application_name)),
            xact_start: Timestamp(self.xact_start_ns),
            state: Label::new(text(self.state)),
            query: ShortStatement::of_statement(text(self.query)),
        }
    }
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
    let read = |&blocker: &*const waitscope_blocker| -> CResult<(Process, Description)> {
        // SAFETY: the caller's promise, here and below.
        let given = unsafe { read_sized(blocker) }?;
        let waitscope_blocker { pid, xid, userid, reserved: 0, .. } = given else {
            return Err(Error::InvalidArgument("a blocker's reserved field must be 0").into());
        };
        // SAFETY: as above.
        Ok((Process { pid, xid, userid }, unsafe { given.description() }))
    };
    // SAFETY: as above.
    let text = |string| unsafe { text(string) };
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

/// A lock at one moment. It arrives zeroed, but for `size`.
#[repr(C)]
#[derive(Default)]
pub struct waitscope_lock {
    /// The size of this struct in the library. Write no field that lies beyond it.
    pub size: usize,
    /// Its holders, and its waiters in the order of their queue. They must last until the next callback.
    pub members: *const waitscope_lock_member,
    /// How many.
    pub member_count: usize,
    /// The lock, as the context of a wait would name it.
    pub subject_fields: [u32; 4],
    /// Likewise.
    pub subject_type: u8,
}

/// How the monitor asks a host about its locks. The callbacks run inside `waitscope_monitor_tick`. They must return,
/// and must not call this library.
#[repr(C)]
pub struct waitscope_lock_manager {
    /// `sizeof(waitscope_lock_manager)`.
    pub size: usize,
    /// Copies the lock that a process waits for, and returns `WAITSCOPE_OK`. Returns `WAITSCOPE_END` if it waits for
    /// none, or `WAITSCOPE_BUSY` rather than queue for anything: that is counted, and tried again.
    pub copy_lock:
        Option<unsafe extern "C" fn(pid: u32, lock: *mut waitscope_lock, argument: *mut c_void) -> i32>,
    /// Fills in what it knows of a process, of which `size`, `pid`, `xid` and `userid` are set. The strings must last
    /// until the next callback.
    pub describe: Option<unsafe extern "C" fn(process: *mut waitscope_blocker, argument: *mut c_void)>,
    /// Passed to both.
    pub argument: *mut c_void,
}

// SAFETY: the host has promised that any thread that ticks may make the calls.
unsafe impl Send for waitscope_lock_manager {}

impl LockManager for waitscope_lock_manager {
    fn copy_lock(&mut self, pid: u32) -> Lookup<'_> {
        let mut lock = waitscope_lock { size: size_of::<waitscope_lock>(), ..Default::default() };
        // SAFETY: promised to `waitscope_monitor_set_lock_manager`, here and below.
        let status = self.copy_lock.map(|copy| unsafe { copy(pid, &mut lock, self.argument) });
        // SAFETY: as above.
        match unsafe { slice(lock.members, lock.member_count) } {
            Ok(members) if status == Some(WAITSCOPE_OK as i32) => Lookup::Copied(LockCopy {
                subject: Subject::new(lock.subject_type, 0, lock.subject_fields),
                members,
            }),
            _ if status == Some(WAITSCOPE_END as i32) => Lookup::NotWaiting,
            _ => Lookup::Busy,
        }
    }

    fn describe(&mut self, &Process { pid, xid, userid }: &Process) -> Description {
        let mut said = waitscope_blocker {
            size: size_of::<waitscope_blocker>(),
            pid,
            xid,
            userid,
            ..Default::default()
        };
        // SAFETY: as above.
        unsafe {
            if let Some(describe) = self.describe {
                describe(&mut said, self.argument);
            }
            said.description()
        }
    }
}

/// Has each tick find blockers by itself, with one question for each lock however many wait for it. The struct is
/// copied.
///
/// # Safety
///
/// Pointers are NULL or valid. The callbacks must be safe to call with `argument`, by whichever thread ticks, until
/// they are replaced or the monitor is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_monitor_set_lock_manager(
    monitor: *mut waitscope_monitor,
    manager: *const waitscope_lock_manager,
) -> waitscope_status {
    guard(|| {
        handles::with(monitor, |monitor| {
            // SAFETY: the caller's promise.
            let manager = unsafe { read_sized(manager) }?;
            if manager.copy_lock.is_none() || manager.describe.is_none() {
                return Err(Error::InvalidArgument("a lock manager's callbacks must not be NULL").into());
            }
            monitor.watcher.lock_manager = Some(Box::new(manager));
            Ok(())
        })
    })
}
