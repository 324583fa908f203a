//! Reading a ring's records as fast as they can be written.

use std::sync::Mutex;

use super::boundary::guard;
use super::handles::{self, Handle};
use super::pointers::{Output, buffer};
use super::reader::waitscope_reader;
use super::status::waitscope_status;
use crate::reader::cursor::Cursor;
use crate::units::SessionId;

/// A place in one session's ring, live or orphaned. One thread at a time may use it. For names, query ids and
/// executions, read `WAITSCOPE_VIEW_TRACE` instead.
pub struct waitscope_cursor;

impl Handle for waitscope_cursor {
    type Object = Mutex<Cursor>;
}

/// A finished wait.
pub const WAITSCOPE_RECORD_WAIT: u32 = 0;
/// An execution starts.
pub const WAITSCOPE_RECORD_EXECUTION_START: u32 = 1;
/// An execution ends. `ticks` is its start, and `duration_ns` its elapsed time.
pub const WAITSCOPE_RECORD_EXECUTION_END: u32 = 2;
/// A nested statement starts.
pub const WAITSCOPE_RECORD_NESTED_START: u32 = 3;
/// A nested statement ends.
pub const WAITSCOPE_RECORD_NESTED_END: u32 = 4;
/// A transaction that wrote starts to commit.
pub const WAITSCOPE_RECORD_COMMIT_START: u32 = 5;
/// A transaction has committed.
pub const WAITSCOPE_RECORD_COMMIT: u32 = 6;
/// A transaction has rolled back.
pub const WAITSCOPE_RECORD_ABORT: u32 = 7;
/// The session is idle.
pub const WAITSCOPE_RECORD_IDLE: u32 = 8;
/// The session is idle in a transaction.
pub const WAITSCOPE_RECORD_IDLE_IN_TRANSACTION: u32 = 9;

same_codes!(TraceKind {
    WAITSCOPE_RECORD_WAIT = Wait,
    WAITSCOPE_RECORD_EXECUTION_START = ExecutionStart,
    WAITSCOPE_RECORD_EXECUTION_END = ExecutionEnd,
    WAITSCOPE_RECORD_NESTED_START = NestedStart,
    WAITSCOPE_RECORD_NESTED_END = NestedEnd,
    WAITSCOPE_RECORD_COMMIT_START = CommitStart,
    WAITSCOPE_RECORD_COMMIT = Commit,
    WAITSCOPE_RECORD_ABORT = Abort,
    WAITSCOPE_RECORD_IDLE = Idle,
    WAITSCOPE_RECORD_IDLE_IN_TRANSACTION = IdleInTransaction,
});

/// One record. This struct never grows. Skip a record whose kind is no `WAITSCOPE_RECORD_` constant: it holds
/// details of the next, or comes from a later release.
#[repr(C)]
pub struct waitscope_record {
    /// When the wait began or the marker was set. See `waitscope_reader_time`.
    pub ticks: u64,
    /// For a wait, how long it took.
    pub duration_ns: u64,
    /// For a wait, its event.
    pub wait_event_info: u32,
    /// The low half of the id of the execution that it is part of, or 0.
    pub execution: u32,
    /// A `WAITSCOPE_RECORD_`.
    pub kind: u32,
    /// For a wait, a `WAITSCOPE_ACTIVITY_`.
    pub activity: u32,
}

/// Opens a cursor before the first record that the session wrote.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_cursor_open(
    reader: *mut waitscope_reader,
    session_id: u64,
    cursor: *mut *mut waitscope_cursor,
) -> waitscope_status {
    guard(|| {
        let segment = handles::get(reader)?.0.clone();
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(cursor) }?;
        output.write(handles::open(Mutex::new(Cursor::open(segment, SessionId(session_id))?))?)
    })
}

/// Closes the cursor.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_cursor_close(cursor: *mut waitscope_cursor) -> waitscope_status {
    guard(|| handles::close(cursor))
}

/// Copies up to `capacity` consecutive records, and gives their `count` and how many were `lost` just before
/// them because the writer had overwritten them. Both are 0 when there is nothing new. Over all calls, counts
/// and losses add up to what the session has written. After a failure, ignore what `records` holds; once the
/// session's slot is freed, the status is `WAITSCOPE_NO_SUCH_SESSION`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_cursor_read(
    cursor: *mut waitscope_cursor,
    capacity: usize,
    records: *mut waitscope_record,
    count: *mut usize,
    lost: *mut u64,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (room, count, lost) =
            unsafe { (buffer(records, capacity)?, Output::new(count)?, Output::new(lost)?) };
        handles::with(cursor, |cursor| {
            let (from, mut places) = (cursor.position, room.iter_mut());
            let run = cursor.read(capacity, u64::MAX, |_, record| {
                if let Some(place) = places.next() {
                    place.write(waitscope_record {
                        ticks: record.ticks().0,
                        duration_ns: record.duration().0,
                        wait_event_info: record.event().0,
                        execution: record.execution(),
                        kind: record.kind().into(),
                        activity: record.activity_code().into(),
                    });
                }
            })?;
            lost.write(run.start - from)?;
            count.write((run.end - run.start) as usize)
        })
    })
}
