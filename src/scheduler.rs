//! The kernel's own count of a process's time on a processor and in the run queue.

use std::ffi::{CStr, CString};
use std::ops::{Add, AddAssign, Sub};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::units::Nanos;

/// It overlaps the waits. Both are zero where it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelTime {
    pub on_cpu: Nanos,
    pub run_queue: Nanos,
}

impl KernelTime {
    pub fn known(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    pub fn min(self, other: Self) -> Self {
        Self { on_cpu: self.on_cpu.min(other.on_cpu), run_queue: self.run_queue.min(other.run_queue) }
    }

    /// The part that has at most so long on a processor, with as large a share of the run queue.
    pub fn part(self, on_cpu: Nanos) -> Self {
        if on_cpu >= self.on_cpu {
            return self;
        }
        let share = on_cpu.0 as f64 / self.on_cpu.0 as f64;
        Self { on_cpu, run_queue: Nanos((self.run_queue.0 as f64 * share) as u64) }
    }
}

impl Add for KernelTime {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { on_cpu: self.on_cpu + other.on_cpu, run_queue: self.run_queue + other.run_queue }
    }
}

impl AddAssign for KernelTime {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for KernelTime {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { on_cpu: self.on_cpu - other.on_cpu, run_queue: self.run_queue - other.run_queue }
    }
}

/// One thread's file of figures, held open. Nothing here changes `errno`.
pub struct Schedstat(OwnedFd);

impl Schedstat {
    pub fn of_this_thread() -> Option<Self> {
        Self::open(c"/proc/thread-self/schedstat")
    }

    pub fn of_process(pid: u32) -> Option<Self> {
        Self::open(&CString::new(format!("/proc/{pid}/schedstat")).ok()?)
    }

    fn open(path: &CStr) -> Option<Self> {
        // SAFETY: the path is a C string, and nobody else has the descriptor.
        keeping_errno(|| unsafe {
            let fd = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
            (fd >= 0).then(|| Self(OwnedFd::from_raw_fd(fd)))
        })
    }

    /// For a thread that is running, the time on a processor is up to a tick behind. A kernel that keeps no figures
    /// gives zeros.
    pub fn read(&self) -> Option<KernelTime> {
        let mut line = [0u8; 64];
        // SAFETY: the descriptor is open, and the buffer is as long as it is said to be.
        let length = keeping_errno(|| unsafe {
            libc::pread(self.0.as_raw_fd(), line.as_mut_ptr().cast(), line.len(), 0)
        });
        parse(line.get(..length.try_into().ok()?)?)?.known()
    }

    /// For the calling thread's own. Asking for its clock brings the figures up to date.
    pub fn read_own(&self) -> Option<KernelTime> {
        crate::clock::read(libc::CLOCK_THREAD_CPUTIME_ID);
        self.read()
    }
}

fn parse(line: &[u8]) -> Option<KernelTime> {
    let digit =
        |sum: u64, byte: &u8| sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
    let mut numbers = line.split(|&byte| byte == b' ').map(|digits| digits.iter().try_fold(0, digit));
    Some(KernelTime { on_cpu: Nanos(numbers.next()??), run_queue: Nanos(numbers.next()??) })
}

fn keeping_errno<R>(call: impl FnOnce() -> R) -> R {
    // SAFETY: it points to this thread's `errno`.
    unsafe {
        let errno = libc::__errno_location();
        let (before, result) = (*errno, call());
        *errno = before;
        result
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_first_two_numbers_or_nothing() {
        assert_eq!(parse(b"1200 34 5\n"), Some(KernelTime { on_cpu: Nanos(1200), run_queue: Nanos(34) }));
        assert_eq!(parse(b"0 0 0\n").and_then(KernelTime::known), None);
        for line in ["", "12", "12 x 3", "99999999999999999999 1 1"] {
            assert_eq!(parse(line.as_bytes()), None, "{line}");
        }
    }
}
