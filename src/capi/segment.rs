//! The host's side of a segment.

use std::ffi::c_char;
use std::sync::Arc;

use super::boundary::guard;
use super::handles::{self, Handle};
use super::pointers::{Output, only_known, optional_path, read_sized, text, write_text};
use super::status::waitscope_status::{self, WAITSCOPE_END, WAITSCOPE_NO_SUCH_SESSION};
use crate::Error;
use crate::segment::names::{NameKind, Property, event_number};
use crate::segment::{Config, PATIENCE, Segment};
use crate::units::{Nanos, SessionId, WaitEvent};

/// A segment that this process, or one that it was forked from, has made. Any thread may use it.
pub struct waitscope_segment;

pub(super) struct Host(pub Arc<Segment>);

impl Handle for waitscope_segment {
    type Object = Host;
}

impl Drop for Host {
    fn drop(&mut self) {
        self.0.release_host();
        if self.0.is_running() {
            // Another thread's list of robust mutexes may still point into the mapping.
            std::mem::forget(self.0.clone());
        }
    }
}

/// Lets the data directory's group read the segment: mode 0640 instead of 0600.
pub const WAITSCOPE_SEGMENT_GROUP_READABLE: u32 = 1;
/// Uses `CLOCK_MONOTONIC` even where the kernel trusts the processor's counter.
pub const WAITSCOPE_SEGMENT_MONOTONIC_CLOCK: u32 = 2;
/// Keeps no load history.
pub const WAITSCOPE_SEGMENT_NO_HISTORY: u32 = 4;

/// How to make a segment. A field that is 0 or NULL takes its default.
#[repr(C)]
pub struct waitscope_segment_config {
    /// `sizeof(waitscope_segment_config)`.
    pub size: usize,
    /// A directory on tmpfs. The default is "/dev/shm".
    pub directory: *const c_char,
    /// The directory that the host serves, by default none. Its `pg_stat_tmp/waitscope` becomes a link to the
    /// segment. Of its earlier segments one is kept as the previous generation, and the rest are removed
    /// unless they cannot be read.
    pub data_directory: *const c_char,
    /// The limit for the whole file, from 1 MiB to 64 GiB. The default is 256 MiB or 224 KiB for each of
    /// `max_processes`, whichever is more, but at most a quarter of the directory's free space.
    pub max_bytes: u64,
    /// The size of each ring, from 8 KiB to 32 MiB. A record takes 32 bytes. The default is 1 MiB.
    pub ring_bytes: u64,
    /// Live sessions, orphans and the baselines of sessions that were reset, together. The default is 4096.
    pub max_sessions: u32,
    /// Queries with a row of their own. The default is 5000.
    pub max_queries: u32,
    /// Seconds of load history. The default is 3600.
    pub history_seconds: u32,
    /// `WAITSCOPE_SEGMENT_` flags.
    pub flags: u32,
    /// The most sessions that can be live at once. Rings get the memory that the statistics of so many leave, or
    /// an eighth of the limit if that is more. The default is as many as fit in a quarter of the limit.
    pub max_processes: u64,
}

/// Makes a segment. Readers take the host to be running until the calling thread closes it or dies.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_segment_create(
    config: *const waitscope_segment_config,
    segment: *mut *mut waitscope_segment,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (given, output) = unsafe { (read_sized(config)?, Output::new(segment)?) };
        // SAFETY: likewise.
        let (directory, data_directory) =
            unsafe { (optional_path(given.directory), optional_path(given.data_directory)) };
        let known = WAITSCOPE_SEGMENT_GROUP_READABLE
            | WAITSCOPE_SEGMENT_MONOTONIC_CLOCK
            | WAITSCOPE_SEGMENT_NO_HISTORY;
        only_known(given.flags, known)?;
        let default = Config::default();
        let or = |value: u64, default: u64| if value == 0 { default } else { value };
        let has = |flag: u32| given.flags & flag != 0;
        let config = Config {
            directory: directory.map_or(default.directory, Into::into),
            data_directory: data_directory.map(Into::into),
            group_readable: has(WAITSCOPE_SEGMENT_GROUP_READABLE),
            monotonic_clock: has(WAITSCOPE_SEGMENT_MONOTONIC_CLOCK),
            max_bytes: Some(given.max_bytes).filter(|&bytes| bytes != 0),
            ring_bytes: or(given.ring_bytes, default.ring_bytes),
            max_sessions: or(given.max_sessions.into(), default.max_sessions),
            max_processes: Some(given.max_processes.min(u32::MAX.into())).filter(|&count| count != 0),
            max_queries: or(given.max_queries.into(), default.max_queries),
            history_seconds: match has(WAITSCOPE_SEGMENT_NO_HISTORY) {
                true => 0,
                false => or(given.history_seconds.into(), default.history_seconds),
            },
        };
        output.write(handles::open(Host(Arc::new(Segment::create(&config)?)))?)
    })
}

/// Closes the handle. The file stays, and so do the writers and readers that were opened through it.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_close(segment: *mut waitscope_segment) -> waitscope_status {
    guard(|| handles::close(segment))
}

/// Removes the file and the link to it. Whoever has it open carries on unharmed.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_remove(segment: *mut waitscope_segment) -> waitscope_status {
    guard(|| Ok(handles::get(segment)?.0.remove()?))
}

/// Copies the file's path into `path`, which has room for `capacity` bytes, its final zero included.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_segment_path(
    segment: *mut waitscope_segment,
    capacity: usize,
    path: *mut c_char,
) -> waitscope_status {
    guard(|| {
        let host = handles::get(segment)?;
        // SAFETY: the caller's promise.
        unsafe { write_text(host.0.path.as_os_str().as_encoded_bytes(), path, capacity) }
    })
}

/// Copies one of the things that the host should log after making a segment into `text`, as
/// `waitscope_segment_path` does. They are numbered from 0, and after the last the status is `WAITSCOPE_END`.
/// There is one for each earlier segment of the data directory that cannot be read, and is therefore kept.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_segment_notice(
    segment: *mut waitscope_segment,
    number: usize,
    capacity: usize,
    text: *mut c_char,
) -> waitscope_status {
    guard(|| {
        let notices = handles::get(segment)?.0.notices();
        // SAFETY: the caller's promise.
        unsafe { write_text(notices.get(number).ok_or(WAITSCOPE_END)?.as_bytes(), text, capacity) }
    })
}

/// A wait class, by the top byte of its events.
pub const WAITSCOPE_NAME_CLASS: u32 = 1;
/// The events of a class that have no name of their own, by that class. Otherwise they show as numbers.
pub const WAITSCOPE_NAME_UNNAMED_EVENT: u32 = 2;
/// An event, by its `wait_event_info`, for the segment's life. Name it before it is first waited for.
pub const WAITSCOPE_NAME_EVENT: u32 = 3;
/// An event whose number may stand for another after `waitscope_segment_begin_epoch`.
pub const WAITSCOPE_NAME_CUSTOM_EVENT: u32 = 4;
/// A type of subject, by its `subject_type`.
pub const WAITSCOPE_NAME_SUBJECT: u32 = 5;
/// How to describe a subject of a type. "{0}" to "{3}" stand for its fields; "{r}" is field 1, as a relation.
/// Beside that, "{2}" is a page of it and "({2},{3})" a row. "database {0}" names its database, which is otherwise
/// the waiter's.
pub const WAITSCOPE_NAME_SUBJECT_FORMAT: u32 = 6;
/// A subject's mode, by its `subject_mode`.
pub const WAITSCOPE_NAME_MODE: u32 = 7;
/// The `source` column of the info view. This and the next three take the number 0.
pub const WAITSCOPE_NAME_SOURCE: u32 = 8;
/// Its `reason` column: why the host is not collecting.
pub const WAITSCOPE_NAME_REASON: u32 = 9;
/// Its `server_version` column.
pub const WAITSCOPE_NAME_SERVER_VERSION: u32 = 10;
/// Its `query_ids` column.
pub const WAITSCOPE_NAME_QUERY_IDS: u32 = 11;
/// With the number 0: "on" if the host means to run a monitor, so that its absence is a warning; "off" if it would
/// but cannot.
pub const WAITSCOPE_NAME_MONITOR: u32 = 12;

/// Publishes a name of up to 128 bytes for a `WAITSCOPE_NAME_` kind and a number, in place of any earlier one.
/// Publishing the same again is cheap and takes no lock.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_segment_set_name(
    segment: *mut waitscope_segment,
    kind: u32,
    number: u32,
    name: *const c_char,
) -> waitscope_status {
    guard(|| {
        let Host(segment) = &*handles::get(segment)?;
        let property = |property: Property| (NameKind::Property, property as u64);
        let (kind, number) = match kind {
            WAITSCOPE_NAME_CLASS => (NameKind::Class, number.into()),
            WAITSCOPE_NAME_UNNAMED_EVENT => (NameKind::UnnamedEvent, number.into()),
            WAITSCOPE_NAME_EVENT => (NameKind::Event, event_number(WaitEvent(number), 0)),
            WAITSCOPE_NAME_CUSTOM_EVENT => {
                (NameKind::Event, event_number(WaitEvent(number), segment.epoch()))
            }
            WAITSCOPE_NAME_SUBJECT => (NameKind::Subject, number.into()),
            WAITSCOPE_NAME_SUBJECT_FORMAT => (NameKind::SubjectFormat, number.into()),
            WAITSCOPE_NAME_MODE => (NameKind::Mode, number.into()),
            WAITSCOPE_NAME_SOURCE => property(Property::Source),
            WAITSCOPE_NAME_REASON => property(Property::Reason),
            WAITSCOPE_NAME_SERVER_VERSION => property(Property::ServerVersion),
            WAITSCOPE_NAME_QUERY_IDS => property(Property::QueryIds),
            WAITSCOPE_NAME_MONITOR => property(Property::Monitor),
            _ => return Err(Error::InvalidArgument("the kind is no WAITSCOPE_NAME_ constant").into()),
        };
        // SAFETY: the caller's promise.
        Ok(segment.set_name(kind, number, unsafe { text(name) })?)
    })
}

/// Says that the host has served a client, which makes this segment worth more than an older generation.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_mark_served(segment: *mut waitscope_segment) -> waitscope_status {
    guard(|| {
        let Host(segment) = &*handles::get(segment)?;
        if segment.header().served.get() == 0 {
            segment.header().served.set(1);
        }
        Ok(())
    })
}

/// Says whether the time that process `pid` spends outside waits counts as `CPU*`, and so as load, from now on. At
/// first it does. A process with no session is ignored. A change takes the lock, so it is not for a hook.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_count_cpu(
    segment: *mut waitscope_segment,
    pid: u32,
    counts: bool,
) -> waitscope_status {
    guard(|| Ok(crate::load::cpu::count_cpu(&handles::get(segment)?.0, pid, counts)?))
}

/// Says that the host has restarted after a crash: the dead are folded, and custom events need naming again.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_begin_epoch(segment: *mut waitscope_segment) -> waitscope_status {
    guard(|| {
        handles::get(segment)?.0.begin_epoch();
        Ok(())
    })
}

/// Finds the live session of a process.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_segment_find_session(
    segment: *mut waitscope_segment,
    pid: u32,
    session_id: *mut u64,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(session_id) }?;
        output.write(handles::get(segment)?.0.session_of_pid(pid).ok_or(WAITSCOPE_NO_SUCH_SESSION)?.id.0)
    })
}

/// Resets one live session's statistics, at once, and leaves the cluster totals alone. The session then takes a
/// second slot, so at the memory limit this can fail.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_reset(
    segment: *mut waitscope_segment,
    session_id: u64,
) -> waitscope_status {
    guard(|| Ok(handles::get(segment)?.0.lock(PATIENCE)?.reset(SessionId(session_id))?))
}

/// Resets every session's statistics, the cluster totals and the query totals. Rings and logs stay.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_reset_all(segment: *mut waitscope_segment) -> waitscope_status {
    guard(|| {
        handles::get(segment)?.0.lock(PATIENCE)?.reset_all();
        Ok(())
    })
}

/// Has a live session that collects statistics trace too, from its next wait or step of an execution, for `duration_ns`
/// (at most 24 hours) or what is left of an earlier call if that is longer. The caller commits the ring, so this fails
/// as `waitscope_writer_set_level` would, but counts no refusal. A session at `WAITSCOPE_LEVEL_OFF` gives
/// `WAITSCOPE_INVALID_ARGUMENT`.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_start_trace(
    segment: *mut waitscope_segment,
    session_id: u64,
    duration_ns: u64,
) -> waitscope_status {
    guard(|| {
        Ok(handles::get(segment)?.0.lock(PATIENCE)?.start_trace(SessionId(session_id), Nanos(duration_ns))?)
    })
}

/// Ends that time now, and leaves the session its own level. Gives `WAITSCOPE_END` if none was left.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_stop_trace(
    segment: *mut waitscope_segment,
    session_id: u64,
) -> waitscope_status {
    guard(|| {
        let was_on = handles::get(segment)?.0.lock(PATIENCE)?.stop_trace(SessionId(session_id))?;
        if was_on { Ok(()) } else { Err(WAITSCOPE_END.into()) }
    })
}

/// Frees all orphans for reuse, and gives their number. Their waits stay in the cluster totals.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_segment_sweep(
    segment: *mut waitscope_segment,
    freed: *mut u64,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(freed) }?;
        output.write(handles::get(segment)?.0.lock(PATIENCE)?.sweep())
    })
}
