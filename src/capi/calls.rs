//! Wrapping libc calls, for a program that has no wait hooks of its own.

use std::ffi::{c_int, c_void};

use super::boundary::guard;
use super::pointers::{read_sized, slice};
use super::status::{CResult, waitscope_status};
use crate::{Error, calls};

/// How to recognise the program's waits. The callbacks must keep the rules of `waitscope_begin_hook`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct waitscope_calls_config {
    /// `sizeof(waitscope_calls_config)`.
    pub size: usize,
    /// The variable that points to the current wait event, which is 0 outside a wait: `&my_wait_event_info` in
    /// PostgreSQL. It may be changed, but must point to a readable word for as long as the process runs.
    pub wait_event_word: *const *mut u32,
    /// Given the `count` results of an `epoll_wait`, at least one, says whether the program will now `read` its wake-up
    /// descriptor. If so, the wait lasts until after that read. May be NULL.
    pub drain_follows: Option<unsafe extern "C" fn(epoll_events: *const c_void, count: c_int) -> bool>,
    /// After that read, or `EINTR`, says whether the program will go back to sleep in the same wait. May be NULL.
    pub will_sleep_again: Option<unsafe extern "C" fn() -> bool>,
    /// The events whose consecutive calls are one wait. The list is copied. May be NULL if it is empty.
    pub multi_call_events: *const u32,
    /// The length of `multi_call_events`.
    pub multi_call_event_count: usize,
    /// A set of `WAITSCOPE_CALLS_` flags.
    pub flags: u64,
}

/// Also wraps `open` and `close`, to sum the hooked writer's waits by the relation that they are on. The program must
/// name its files as PostgreSQL does. Those that are open already have no relation.
pub const WAITSCOPE_CALLS_FOLLOW_FILES: u64 = 1;
/// Wraps only what that needs, and fires no hook, since the program does so itself.
pub const WAITSCOPE_CALLS_FIRE_NO_HOOKS: u64 = 2;

/// Tells whether `waitscope_calls_wrap` would work in this process and its children. Leaves the process as it was.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_calls_check() -> waitscope_status {
    guard(|| -> CResult { Ok(calls::check()?) })
}

/// Makes the executable's blocking libc calls fire `waitscope_begin_hook` and `waitscope_end_hook` whenever the
/// calling thread makes one during a wait. Calls by other threads and by shared libraries are left alone.
///
/// On failure nothing is wrapped. Success lasts for the life of the process and is inherited by `fork`; further
/// calls then change nothing. The library must not be unloaded afterwards. Do not call this from a hook.
///
/// # Safety
///
/// `config` must be NULL or point to a struct that is filled in as its fields describe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_calls_wrap(config: *const waitscope_calls_config) -> waitscope_status {
    guard(|| -> CResult {
        // SAFETY: the caller vouches for the struct.
        let config: waitscope_calls_config = unsafe { read_sized(config) }?;
        // SAFETY: likewise for the variable that it names.
        if config.wait_event_word.is_null() || unsafe { config.wait_event_word.read() }.is_null() {
            return Err(
                Error::InvalidArgument("wait_event_word must lead to the wait event, not NULL").into()
            );
        }
        // SAFETY: likewise for the list.
        let multi_call_events =
            unsafe { slice(config.multi_call_events, config.multi_call_event_count) }?.into();
        let purposes = match config.flags {
            0 => calls::FOR_WAITS,
            WAITSCOPE_CALLS_FOLLOW_FILES => calls::FOR_WAITS | calls::FOR_FILES,
            both if both == WAITSCOPE_CALLS_FOLLOW_FILES | WAITSCOPE_CALLS_FIRE_NO_HOOKS => calls::FOR_FILES,
            _ => return Err(Error::InvalidArgument("the flags are unknown, or leave nothing to wrap").into()),
        };
        Ok(calls::wrap(calls::Host {
            purposes,
            wait_event_word: config.wait_event_word,
            drain_follows: config.drain_follows,
            will_sleep_again: config.will_sleep_again,
            multi_call_events,
        })?)
    })
}

/// True during a call of `waitscope_begin_hook` that continues the last wait instead of starting one.
///
/// A consumer that counts waits should then add the time, but not count again.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_calls_resuming() -> bool {
    calls::is_resuming()
}

/// Fires `waitscope_end_hook` if a wrapped call is still open, and lets the next call be timed.
///
/// Call it when a wrapped call may have been left for good: at exit, and after a `longjmp` out of a signal
/// handler. It is harmless at other times, outside hooks, and does nothing in another thread.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_calls_end_wait() {
    calls::end_wait();
}
