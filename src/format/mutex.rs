//! A robust, process-shared mutex. Held for life, it is a sign of life: when its owner dies the kernel marks
//! its word, which a reader with a read-only mapping, in any PID namespace, can simply load.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use crate::clock::monotonic;
use crate::units::{Nanos, Timestamp};

const OWNER_MASK: u32 = 0x3FFF_FFFF;
const OWNER_DIED: u32 = 0x4000_0000;

/// glibc's `pthread_mutex_t`, whose first field is the kernel's futex word, padded to one size everywhere.
#[repr(C, align(8))]
pub struct RobustMutex(UnsafeCell<[u8; 64]>);

const _: () = assert!(size_of::<libc::pthread_mutex_t>() <= size_of::<RobustMutex>());

// SAFETY: the bytes are touched only by pthread calls, which are made for sharing, and by one atomic load.
unsafe impl Sync for RobustMutex {}

/// Whether the kernel marks the mutexes of the dead. Under some emulators and seccomp filters glibc's call to ask
/// for that fails, and glibc carries on.
pub fn kernel_marks_the_dead() -> bool {
    // SAFETY: a kernel that has the call refuses a list of no length, and changes nothing.
    let status = unsafe { libc::syscall(libc::SYS_set_robust_list, 0usize, 0usize) };
    status == -1 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// How a mutex was won.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acquired {
    Released,
    /// Its last owner died holding it, perhaps halfway through a change.
    Abandoned,
}

impl RobustMutex {
    fn raw(&self) -> *mut libc::pthread_mutex_t {
        self.0.get().cast()
    }

    /// Makes it a free mutex. Nobody may hold it or wait for it.
    pub fn init(&self) {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before use, and the mutex is large enough and aligned.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.raw(), attributes.as_ptr());
        }
    }

    /// Takes it, waiting at most `patience`. The mapping must outlive the hold, because the thread's list of
    /// robust mutexes points into it.
    pub fn lock(&self, patience: Nanos) -> Option<Acquired> {
        // SAFETY: the mutex was initialised, in memory that this process has mapped writable.
        let mut status = unsafe { libc::pthread_mutex_trylock(self.raw()) };
        if status == libc::EBUSY && patience.0 > 0 {
            status = self.wait(patience);
        }
        match status {
            0 => Some(Acquired::Released),
            libc::EOWNERDEAD => {
                // SAFETY: this thread holds it. Dying before the repair is done abandons it again.
                unsafe { libc::pthread_mutex_consistent(self.raw()) };
                Some(Acquired::Abandoned)
            }
            _ => None,
        }
    }

    /// Waits by a clock that cannot be set back, where glibc is new enough (2.30) to offer that.
    #[cold]
    fn wait(&self, patience: Nanos) -> libc::c_int {
        type ClockLock = unsafe extern "C" fn(
            *mut libc::pthread_mutex_t,
            libc::clockid_t,
            *const libc::timespec,
        ) -> libc::c_int;
        let deadline = |now: i64| {
            let limit = now.saturating_add_unsigned(patience.0);
            libc::timespec { tv_sec: limit / 1_000_000_000, tv_nsec: limit % 1_000_000_000 }
        };
        // SAFETY: the symbol is null or has that type, the mutex is as in `lock`, and the deadlines are live.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"pthread_mutex_clocklock".as_ptr());
            match std::mem::transmute::<*mut libc::c_void, Option<ClockLock>>(symbol) {
                Some(lock) => lock(self.raw(), libc::CLOCK_MONOTONIC, &deadline(monotonic().0 as i64)),
                None => libc::pthread_mutex_timedlock(self.raw(), &deadline(Timestamp::now().0)),
            }
        }
    }

    /// Releases it. Does nothing unless this thread holds it.
    pub fn unlock(&self) {
        // SAFETY: the mutex was initialised, and a robust mutex refuses a thread that is not its owner.
        unsafe { libc::pthread_mutex_unlock(self.raw()) };
    }

    /// Whether a thread that is alive holds it. If not, all that its last owner stored is visible.
    #[inline]
    pub fn is_held(&self) -> bool {
        // SAFETY: the first four bytes are aligned, and glibc and the kernel change them atomically.
        let word = unsafe { AtomicU32::from_ptr(self.raw().cast()) }.load(Ordering::Relaxed);
        // Not an acquiring load, which Rust does not allow on a read-only mapping.
        fence(Ordering::Acquire);
        (1..=OWNER_MASK).contains(&(word & (OWNER_MASK | OWNER_DIED)))
    }
}
