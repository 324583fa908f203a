//! Turns wrapped calls into waits.
//!
//! The server's word says which wait a call is in, but not where one wait ends and the next begins. Mostly a call
//! is a wait. The exceptions are known by what the call before it, under the same word, left behind:
//!
//! | Last call | Leaves | Next call under the same word |
//! |---|---|---|
//! | poll, latch descriptor ready | the wait open | `read` drains the descriptor, and ends or pauses the wait |
//! | drain or interrupted poll, latch not set | the wait paused | a poll resumes it |
//! | any other poll or drain | the wait ended | `read` and `write` are its housekeeping, not waits |
//! | interrupted semaphore, or a call of a multi-call event | the wait paused | any call resumes it |
//!
//! A call under another word, or under none, forgets all that.
//!
//! Only one thread changes the state. It is atomic for that thread's signal handlers, and because other
//! threads look at it before they find that they are not concerned.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, compiler_fence};
use std::{mem, ptr};

use super::files;
use super::got::FOR_WAITS;
use super::pointers::{waitscope_begin_hook, waitscope_end_hook};
use crate::sync::this_thread;
use crate::writer::hooks::{self, announce_pause, announce_resume};

type DrainFollows = unsafe extern "C" fn(*const c_void, c_int) -> bool;

/// What the program tells us about its waits. `waitscope_calls_config` has the meanings.
pub(crate) struct Host {
    /// Must always lead to a readable word.
    pub(crate) wait_event_word: *const *mut u32,
    pub(crate) drain_follows: Option<DrainFollows>,
    pub(crate) will_sleep_again: Option<unsafe extern "C" fn() -> bool>,
    pub(crate) multi_call_events: Box<[u32]>,
    /// Without `FOR_WAITS`, it fires the hooks itself.
    pub(crate) purposes: u8,
}

/// The kinds of call that are counted differently.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Plain,
    /// A plain one on a descriptor that may be a relation's.
    File {
        fd: c_int,
    },
    Read,
    Write {
        fd: c_int,
    },
    /// Always retried after `EINTR`.
    Semaphore,
    /// The sleep of a latch wait. `events` is the result array of `epoll_wait`; `poll` has none.
    Poll {
        events: Option<*mut c_void>,
        timeout: c_int,
    },
}

impl Call {
    pub(super) const fn poll(timeout: c_int) -> Self {
        Self::Poll { events: None, timeout }
    }

    #[inline(always)]
    pub(super) fn note_file(self) {
        if let Self::File { fd } = self {
            files::using(fd);
        }
    }

    /// The word stays set while the server logs an error from inside a wait.
    #[inline(always)]
    fn is_log_line(self) -> bool {
        matches!(self, Self::Write { fd: libc::STDERR_FILENO })
    }
}

/// What the last call left behind: a set of these bits.
mod left {
    /// The word is that of a latch wait.
    pub(super) const LATCH_WAIT: u8 = 1;
    /// The wait is open, and its drain comes next.
    pub(super) const DRAIN_DUE: u8 = 2;
    /// Nothing but the latch can end the wait after that drain.
    pub(super) const MAY_SLEEP_AGAIN: u8 = 4;
    /// The wait's end was announced as a pause.
    pub(super) const PAUSED: u8 = 8;
    /// The call has not returned, or its hooks have not. So a signal handler's calls pass through.
    pub(super) const IN_WRAPPER: u8 = 16;
}

// SAFETY: other threads only read the wait event word; see `word`.
unsafe impl Sync for Host {}
// SAFETY: as above, and it is never dropped.
unsafe impl Send for Host {}

/// One static, with all that the usual call needs in its first cache line.
#[repr(C, align(64))]
struct State {
    /// The host's [`Host::wait_event_word`], or until there is a host, one that says "no wait".
    word: AtomicPtr<*mut u32>,
    thread: AtomicUsize,
    /// That thread's `errno`, so that hooks need not look it up.
    errno: AtomicPtr<c_int>,
    /// A [`DrainFollows`]: the host's, or one that says no.
    drain_follows: AtomicPtr<()>,
    /// The event that has begun and not ended, or 0.
    open: AtomicU32,
    /// The word under which the last call left anything behind.
    last_word: AtomicU32,
    left_behind: AtomicU8,
    resuming: AtomicBool,
    /// The host fires the hooks itself, and the word is never set.
    only_files: AtomicBool,
    host: OnceLock<Host>,
    /// By an event's low byte.
    may_be_multi_call: [AtomicBool; 256],
}

static NO_WAIT: &u32 = &0;

extern "C" fn no_drain(_: *const c_void, _: c_int) -> bool {
    false
}

static STATE: State = State {
    word: AtomicPtr::new((&raw const NO_WAIT).cast_mut().cast()),
    thread: AtomicUsize::new(0),
    errno: AtomicPtr::new(ptr::null_mut()),
    drain_follows: AtomicPtr::new(no_drain as *mut ()),
    open: AtomicU32::new(0),
    last_word: AtomicU32::new(0),
    left_behind: AtomicU8::new(0),
    resuming: AtomicBool::new(false),
    only_files: AtomicBool::new(false),
    host: OnceLock::new(),
    may_be_multi_call: [const { AtomicBool::new(false) }; 256],
};

/// Starts reporting the calling thread's waits. Until then wrappers only pass calls on.
pub(super) fn start(host: Host) {
    let host = STATE.host.get_or_init(|| host);
    for &event in &host.multi_call_events {
        STATE.may_be_multi_call[usize::from(event as u8)].store(true, Relaxed);
    }
    STATE.drain_follows.store(host.drain_follows.unwrap_or(no_drain) as *mut (), Relaxed);
    // SAFETY: `__errno_location` has no preconditions.
    STATE.errno.store(unsafe { libc::__errno_location() }, Relaxed);
    compiler_fence(SeqCst);
    STATE.thread.store(this_thread(), Relaxed);
    match host.purposes & FOR_WAITS {
        0 => STATE.only_files.store(true, Relaxed),
        _ => STATE.word.store(host.wait_event_word.cast_mut(), Relaxed),
    }
}

/// Whether the begin hook now running continues the last wait.
pub(crate) fn is_resuming() -> bool {
    STATE.resuming.load(Relaxed)
}

/// Ends the wait of a wrapper that will never return.
pub(crate) fn end_wait() {
    if is_own_thread() {
        enter();
        keeping_errno(|_| end(false));
        STATE.resuming.store(false, Relaxed);
        leave(0, 0);
    }
}

/// How a wrapper goes on.
pub(super) enum Route {
    /// The call is in no wait, and there is nothing to forget.
    Past,
    /// The host's own hooks are around it, if it is in a wait.
    InHooks,
    /// The usual wait: it owes nothing to the call before, and this library is the only consumer. See [`time`].
    Direct(u32),
    /// See [`observe`].
    Observed,
}

#[inline(always)]
pub(super) fn route(call: Call) -> Route {
    let (word, left_behind) = (word(), STATE.left_behind.load(Relaxed));
    if word == 0 {
        if matches!(call, Call::File { .. }) && STATE.only_files.load(Relaxed) && is_own_thread() {
            return Route::InHooks;
        }
        return if left_behind == 0 { Route::Past } else { Route::Observed };
    }
    let is_single = || !STATE.may_be_multi_call[usize::from(word as u8)].load(Relaxed);
    let is_whole = match call {
        Call::Poll { .. } | Call::Semaphore => true,
        Call::Plain | Call::File { .. } => is_single(),
        Call::Read | Call::Write { .. } => is_single() && left_behind == 0 && !call.is_log_line(),
    };
    // SAFETY: as in `begin`.
    let is_alone = || unsafe { hooks::is_own_pair(waitscope_begin_hook, waitscope_end_hook) };
    if left_behind <= left::LATCH_WAIT && is_whole && is_own_thread() && is_alone() {
        Route::Direct(word)
    } else {
        Route::Observed
    }
}

/// Makes a call that is [`Route::Direct`]. Our own hooks keep `errno`, and need no indirect call. `call` is a
/// function so that only the rare branch puts its value in memory.
#[inline(always)]
pub(super) fn time<R: Copy>(
    call: impl Fn() -> Call,
    event: u32,
    make: impl FnOnce() -> R,
    as_number: impl FnOnce(R) -> isize,
) -> R {
    enter();
    STATE.open.store(event, Relaxed);
    // SAFETY: this is the hook that `begin` would call.
    unsafe { hooks::waitscope_begin(event) };
    call().note_file();
    let result = make();
    let (event, number) = (STATE.open.load(Relaxed), as_number(result));
    let is_over = match call() {
        Call::Poll { events, .. } => number >= 0 && !keeping_errno(|_| drain_follows(events, number)),
        Call::Semaphore => number >= 0,
        _ => true,
    };
    if is_over {
        // SAFETY: this is the hook that `end` would call.
        unsafe { hooks::waitscope_end(event) };
        STATE.open.store(0, Relaxed);
        leave(event, if matches!(call(), Call::Poll { .. }) { left::LATCH_WAIT } else { 0 });
    } else {
        std::hint::cold_path();
        conclude(call(), event, 0, number);
    }
    result
}

/// Makes a call, with the hooks that it is due. `as_number` gives the result's value as a count or -1.
#[inline(always)]
pub(super) fn observe<R: Copy>(
    call: Call,
    make: impl FnOnce() -> R,
    as_number: impl FnOnce(R) -> isize,
) -> R {
    let left_behind = STATE.left_behind.load(Relaxed);
    if !is_own_thread() || call.is_log_line() || left_behind & left::IN_WRAPPER != 0 {
        return make();
    }
    enter();
    let word = word();
    let found = if word != 0 && word == STATE.last_word.load(Relaxed) { left_behind } else { 0 };
    if !keeping_errno(|_| before(call, word, found)) {
        leave(word, found);
        return make();
    }
    call.note_file();
    let result = make();
    conclude(call, word, found, as_number(result));
    result
}

/// Ends or pauses the wait after a call that has returned `result`, unless its drain is still to come.
#[inline(never)]
fn conclude(call: Call, word: u32, found: u8, result: isize) {
    let Some(host) = STATE.host.get() else { return };
    keeping_errno(|errno| {
        let mut left_behind = host.after(call, word, found, result, errno);
        if left_behind & left::DRAIN_DUE == 0 {
            end(left_behind & left::PAUSED != 0);
        }
        // A latch that is set after our last look, and before the server's, merges two waits. So look last.
        if left_behind == left::LATCH_WAIT | left::PAUSED && !host.will_sleep_again() {
            left_behind = left::LATCH_WAIT;
        }
        leave(word, left_behind);
    });
}

/// Opens the wait that `call` is in, given what the last call left for it. Says whether it is in one.
#[inline(always)]
fn before(call: Call, word: u32, found: u8) -> bool {
    match call {
        Call::Read if found & left::DRAIN_DUE != 0 => return true,
        // The postmaster-death pipe, the rest of a long drain, or a signal handler's write to the self-pipe.
        Call::Read | Call::Write { .. } if found & left::LATCH_WAIT != 0 => return false,
        _ => {}
    }
    if STATE.open.load(Relaxed) != 0 {
        std::hint::cold_path();
        end(false);
    }
    if word != 0 {
        let is_same_kind = (found & left::LATCH_WAIT != 0) == matches!(call, Call::Poll { .. });
        begin(word, found & left::PAUSED != 0 && is_same_kind);
    }
    word != 0
}

impl Host {
    /// What a call that has just returned `result` leaves behind.
    #[inline(always)]
    fn after(&self, call: Call, word: u32, found: u8, result: isize, errno: c_int) -> u8 {
        let when = |condition: bool, bit: u8| if condition { bit } else { 0 };
        let interrupted = result < 0 && errno == libc::EINTR;
        match call {
            Call::Poll { events, timeout } if drain_follows(events, result) => {
                // A second event ends the wait whatever the latch says, and so does a timeout that has run out.
                left::LATCH_WAIT | left::DRAIN_DUE | when(result == 1 && timeout != 0, left::MAY_SLEEP_AGAIN)
            }
            Call::Poll { timeout, .. } => {
                left::LATCH_WAIT | when(interrupted && timeout != 0 && self.will_sleep_again(), left::PAUSED)
            }
            Call::Read if found & left::DRAIN_DUE != 0 => {
                left::LATCH_WAIT
                    | when(found & left::MAY_SLEEP_AGAIN != 0 && self.will_sleep_again(), left::PAUSED)
            }
            Call::Semaphore if interrupted => left::PAUSED,
            _ => when(self.multi_call_events.contains(&word), left::PAUSED),
        }
    }

    fn will_sleep_again(&self) -> bool {
        // SAFETY: the host gave this callback to be called at this point.
        self.will_sleep_again.is_some_and(|callback| unsafe { callback() })
    }
}

#[inline(always)]
fn drain_follows(events: Option<*mut c_void>, count: isize) -> bool {
    // SAFETY: it holds a function of that type, which is for the results of `epoll_wait`.
    events.filter(|_| count > 0).is_some_and(|events| unsafe {
        mem::transmute::<*mut (), DrainFollows>(STATE.drain_follows.load(Relaxed))(events, count as c_int)
    })
}

/// Runs `work`, which is given `errno`, and puts `errno` back: other consumers' hooks run in there too.
/// Only for the thread whose waits are reported.
#[inline(always)]
fn keeping_errno<R>(work: impl FnOnce(c_int) -> R) -> R {
    let place = STATE.errno.load(Relaxed);
    // SAFETY: callers have checked `is_own_thread`, and `start` set the pointer before it set the thread.
    let errno = unsafe { place.read() };
    let result = work(errno);
    // SAFETY: as above.
    unsafe { place.write(errno) };
    result
}

#[inline(always)]
fn word() -> u32 {
    // SAFETY: the host keeps both readable, and writes each whole. Another thread may read a stale value, which
    // only decides by which path its call is passed on.
    unsafe { STATE.word.load(Relaxed).read_volatile().read_volatile() }
}

#[inline(always)]
pub(super) fn is_own_thread() -> bool {
    STATE.thread.load(Relaxed) == this_thread()
}

#[inline(always)]
fn enter() {
    STATE.left_behind.store(left::IN_WRAPPER, Relaxed);
    compiler_fence(SeqCst);
}

#[inline(always)]
fn leave(word: u32, left_behind: u8) {
    if left_behind != 0 {
        STATE.last_word.store(word, Relaxed);
    }
    compiler_fence(SeqCst);
    STATE.left_behind.store(left_behind, Relaxed);
}

#[inline(always)]
fn begin(event: u32, resumes: bool) {
    STATE.open.store(event, Relaxed);
    // SAFETY: hooks are set by this thread, or before it wraps, to functions that keep the hook contract.
    unsafe {
        let Some(hook) = waitscope_begin_hook else { return };
        if resumes {
            announce_resume();
        }
        STATE.resuming.store(resumes, Relaxed);
        hook(event);
    }
    STATE.resuming.store(false, Relaxed);
}

/// Ends the open wait, if there is one.
#[inline(always)]
fn end(pauses: bool) {
    let event = STATE.open.load(Relaxed);
    // SAFETY: as in `begin`.
    unsafe {
        if event != 0
            && let Some(hook) = waitscope_end_hook
        {
            if pauses {
                announce_pause();
            }
            hook(event);
        }
    }
    STATE.open.store(0, Relaxed);
}
