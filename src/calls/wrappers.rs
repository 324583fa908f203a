//! The wrapped calls.
//!
//! Most are cancellation points, so a wrapper is `C-unwind` and owns nothing that needs dropping.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{nfds_t, off_t};

use super::files;
use super::got::{FOR_FILES, FOR_WAITS, Wrapper};
use super::waits::{self, Call, Route};

/// Any pointer: wrappers only pass them on.
type Ptr = *mut c_void;

/// Each row gives the spellings of a function, its signature, and what kind of call it is.
macro_rules! wrappers {
    ($($($name:ident)|+ : $parameters:tt -> $result:ty = $call:expr;)*) => {
        pub(super) const ALL: &[Wrapper] = &[
            $($(wrapper!($name $parameters -> $result = $call),)+)*
            opener!(open), opener!(open64), opener!(__open_2), opener!(__open64_2), CLOSE,
        ];
    };
}

/// Declares where a wrapper finds the function that it replaces.
macro_rules! original {
    (($($type:ty),*) -> $result:ty) => {
        type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

        fn original() -> Function {
            loop {
                // Zero only to another thread, on a weakly ordered processor, in the instant of patching.
                let address = ORIGINAL.load(Ordering::Relaxed);
                if cfg!(target_arch = "x86_64") || address != 0 {
                    // SAFETY: it is the address of the function with this name, which has this signature.
                    return unsafe { mem::transmute::<usize, Function>(address) };
                }
            }
        }
    };
}

/// On both architectures the mode is passed as a third argument would be, and is harmless where none is wanted.
macro_rules! opener {
    ($name:ident) => {{
        original!((*const c_char, c_int, c_uint) -> c_int);

        unsafe extern "C-unwind" fn entry(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
            // SAFETY: the arguments are those that the program meant for this function.
            let fd = unsafe { original()(path, flags, mode) };
            if fd >= 0 && waits::is_own_thread() {
                // SAFETY: it has just been opened.
                unsafe { files::opened(fd, path) };
            }
            fd
        }

        Wrapper { name: stringify!($name), purposes: FOR_FILES, function: entry as *const (), original: &ORIGINAL }
    }};
}

const CLOSE: Wrapper = {
    original!((c_int) -> c_int);

    unsafe extern "C-unwind" fn entry(fd: c_int) -> c_int {
        files::closing(fd);
        // SAFETY: the argument is the one that the program meant for this function.
        unsafe { original()(fd) }
    }

    Wrapper { name: "close", purposes: FOR_FILES, function: entry as *const (), original: &ORIGINAL }
};

macro_rules! wrapper {
    ($name:ident ($($argument:ident: $type:ty),*) -> $result:ty = $call:expr) => {{
        original!(($($type),*) -> $result);

        // Apart from `entry`, so that outside a wait there is no stack frame, only a jump.
        #[inline(never)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the arguments are those that the program meant for this function.
            waits::observe($call, || unsafe { original()($($argument),*) }, |result| result as isize)
        }

        #[inline(never)]
        unsafe extern "C-unwind" fn direct($($argument: $type,)* event: u32) -> $result {
            // SAFETY: as above.
            waits::time(|| $call, event, || unsafe { original()($($argument),*) }, |result| result as isize)
        }

        #[inline(never)]
        unsafe extern "C-unwind" fn in_hooks($($argument: $type),*) -> $result {
            $call.note_file();
            // SAFETY: as above.
            unsafe { original()($($argument),*) }
        }

        unsafe extern "C-unwind" fn entry($($argument: $type),*) -> $result {
            // SAFETY: as above.
            unsafe {
                match waits::route($call) {
                    Route::Past => original()($($argument),*),
                    Route::InHooks => in_hooks($($argument),*),
                    Route::Direct(event) => direct($($argument,)* event),
                    Route::Observed => $name($($argument),*),
                }
            }
        }

        // SAFETY: numbers and pointers may be zero. Only the kind of the call is looked at.
        #[allow(unused_variables)]
        let ($($argument,)*): ($($type,)*) = unsafe { mem::zeroed() };
        let purposes = if matches!($call, Call::File { .. }) { FOR_WAITS | FOR_FILES } else { FOR_WAITS };
        Wrapper { name: stringify!($name), purposes, function: entry as *const (), original: &ORIGINAL }
    }};
}

wrappers! {
    epoll_wait: (fd: c_int, events: Ptr, room: c_int, timeout: c_int) -> c_int =
        Call::Poll { events: Some(events), timeout };
    poll: (fds: Ptr, count: nfds_t, timeout: c_int) -> c_int = Call::poll(timeout);
    __poll_chk: (fds: Ptr, count: nfds_t, timeout: c_int, room: usize) -> c_int = Call::poll(timeout);

    sem_wait: (semaphore: Ptr) -> c_int = Call::Semaphore;
    semop: (id: c_int, operations: Ptr, count: usize) -> c_int = Call::Semaphore;

    read: (fd: c_int, buffer: Ptr, count: usize) -> isize = Call::Read;
    __read_chk: (fd: c_int, buffer: Ptr, count: usize, room: usize) -> isize = Call::Read;
    write: (fd: c_int, buffer: Ptr, count: usize) -> isize = Call::Write { fd };

    nanosleep: (duration: Ptr, left: Ptr) -> c_int = Call::Plain;
    select: (count: c_int, reads: Ptr, writes: Ptr, errors: Ptr, timeout: Ptr) -> c_int = Call::Plain;
    system: (command: Ptr) -> c_int = Call::Plain;

    pread | pread64 | pwrite | pwrite64: (fd: c_int, buffer: Ptr, count: usize, at: off_t) -> isize = Call::File { fd };
    __pread_chk | __pread64_chk:
        (fd: c_int, buffer: Ptr, count: usize, at: off_t, room: usize) -> isize = Call::File { fd };
    preadv | preadv64 | pwritev | pwritev64: (fd: c_int, parts: Ptr, count: c_int, at: off_t) -> isize = Call::File { fd };
    fgets: (line: Ptr, size: c_int, file: Ptr) -> Ptr = Call::Plain;
    __fgets_chk: (line: Ptr, room: usize, size: c_int, file: Ptr) -> Ptr = Call::Plain;

    fsync | fdatasync: (fd: c_int) -> c_int = Call::File { fd };
    sync_file_range: (fd: c_int, at: off_t, length: off_t, flags: c_uint) -> c_int = Call::File { fd };
    ftruncate | ftruncate64: (fd: c_int, length: off_t) -> c_int = Call::File { fd };
    posix_fallocate | posix_fallocate64: (fd: c_int, at: off_t, length: off_t) -> c_int = Call::File { fd };
    posix_fadvise | posix_fadvise64: (fd: c_int, at: off_t, length: off_t, advice: c_int) -> c_int = Call::File { fd };
    rename: (from: Ptr, to: Ptr) -> c_int = Call::Plain;
    copy_file_range:
        (from: c_int, from_at: Ptr, to: c_int, to_at: Ptr, length: usize, flags: c_uint) -> isize = Call::Plain;

    io_uring_submit: (ring: Ptr) -> c_int = Call::Plain;
    io_uring_wait_cqes: (ring: Ptr, first: Ptr, count: c_uint, timeout: Ptr, signals: Ptr) -> c_int = Call::Plain;
}
