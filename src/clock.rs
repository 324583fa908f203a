//! The clock: the processor's counter where the kernel trusts it, `CLOCK_MONOTONIC` elsewhere.

#[cfg(loom)]
pub use crate::loom::counter;
use crate::units::{Nanos, Ticks};

const COUNTER_NAME: &str = if cfg!(target_arch = "x86_64") { "tsc" } else { "cntvct" };
const KERNEL_COUNTER_NAME: &str = if cfg!(target_arch = "x86_64") { "tsc" } else { "arch_sys_counter" };
const KERNEL_CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// Nanoseconds per tick, with 32 binary places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scale(pub u64);

impl Scale {
    const ONE: Self = Self(1 << 32);

    /// The time between two readings. A backward step counts as zero.
    #[inline(always)]
    pub fn between(self, start: Ticks, end: Ticks) -> Nanos {
        Nanos(((u128::from(end.0.saturating_sub(start.0)) * u128::from(self.0)) >> 32) as u64)
    }

    /// The reading that came so long before `end`.
    pub fn before(self, end: Ticks, duration: Nanos) -> Ticks {
        Ticks(end.0.saturating_sub(self.ticks_in(duration)))
    }

    /// The reading that comes so long after `start`.
    pub fn after(self, start: Ticks, duration: Nanos) -> Ticks {
        Ticks(start.0.saturating_add(self.ticks_in(duration)))
    }

    fn ticks_in(self, duration: Nanos) -> u64 {
        let ticks = (u128::from(duration.0) << 32).checked_div(self.0.into()).unwrap_or(0);
        ticks.try_into().unwrap_or(u64::MAX)
    }

    /// Times the counter against the kernel's clock, even if it is preempted. That is the raw clock: time
    /// synchronisation may be slewing the other by several percent, above all at boot.
    fn measure() -> Option<Self> {
        // Of many tries, the one that was least held up.
        let both_clocks = || {
            let tries = (0..100).map(|_| (counter().0, read(libc::CLOCK_MONOTONIC_RAW).0, counter().0));
            let (before, nanos, after) =
                tries.min_by_key(|(before, _, after)| after.wrapping_sub(*before))?;
            Some((before.midpoint(after), nanos))
        };
        let start = both_clocks()?;
        std::thread::sleep(std::time::Duration::from_millis(20));
        let end = both_clocks()?;
        let scale = (u128::from(end.1 - start.1) << 32).checked_div(end.0.checked_sub(start.0)?.into())?;
        scale.try_into().ok().map(Self)
    }
}

/// A source of ticks and their scale. A segment has one, which every process takes from its header.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub is_counter: bool,
    pub scale: Scale,
    /// What a reader in another time namespace adds to `CLOCK_MONOTONIC`, with wrapping, to get the host's.
    pub shift: u64,
}

impl Clock {
    pub const MONOTONIC: Self = Self { is_counter: false, scale: Scale::ONE, shift: 0 };

    /// The cheapest clock that is right on this machine. Takes 20 ms to calibrate.
    pub fn best() -> Self {
        let scale = (kernel_uses_counter() == Some(true)).then(Scale::measure).flatten();
        scale.map_or(Self::MONOTONIC, |scale| Self { is_counter: true, scale, shift: 0 })
    }

    pub fn name(self) -> &'static str {
        if self.is_counter { COUNTER_NAME } else { "monotonic" }
    }

    #[inline(always)]
    pub fn now(self) -> Ticks {
        if self.is_counter { counter() } else { Ticks(monotonic().0.wrapping_add(self.shift)) }
    }
}

/// Whether the kernel keeps its own time by the processor's counter, if it says.
pub fn kernel_uses_counter() -> Option<bool> {
    std::fs::read_to_string(KERNEL_CLOCK_SOURCE).ok().map(|name| name.trim() == KERNEL_COUNTER_NAME)
}

/// The nanoseconds by which this process's time namespace has `CLOCK_MONOTONIC` ahead of the machine's, if known.
pub fn monotonic_offset() -> Option<i64> {
    let namespace = |name: &str| std::fs::read_link(format!("/proc/self/ns/{name}"));
    // A kernel that shows other namespaces and not this one has none of its kind.
    let Ok(own) = namespace("time") else { return namespace("mnt").ok().map(|_| 0) };
    // The kernel gives the offsets of the namespace that children would get.
    namespace("time_for_children").ok().filter(|childrens| *childrens == own)?;
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut words = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    let mut number = || words.next()?.parse::<i64>().ok();
    number()?.checked_mul(1_000_000_000)?.checked_add(number()?)
}

/// The processor's counter.
#[cfg(all(target_arch = "x86_64", not(loom)))]
#[inline(always)]
pub fn counter() -> Ticks {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    Ticks(unsafe { std::arch::x86_64::_rdtsc() })
}

/// The processor's counter.
#[cfg(all(target_arch = "aarch64", not(loom)))]
#[inline(always)]
pub fn counter() -> Ticks {
    let ticks: u64;
    // SAFETY: Linux lets every process read this register, and reading it touches no memory.
    unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    Ticks(ticks)
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
#[inline(never)]
pub fn monotonic() -> Ticks {
    read(libc::CLOCK_MONOTONIC)
}

pub fn read(clock: libc::clockid_t) -> Ticks {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec. With these clocks the call cannot fail, so `errno` is kept.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Ticks((time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_backward_step_counts_as_zero() {
        assert_eq!(Scale::ONE.between(Ticks(9), Ticks(4)), Nanos(0));
    }

    #[test]
    fn a_wait_of_years_does_not_overflow() {
        assert_eq!(Scale(1 << 30).between(Ticks(0), Ticks(1 << 60)), Nanos(1 << 58));
    }

    #[test]
    fn the_best_clock_keeps_pace_with_the_kernel() {
        assert_keeps_pace(Clock::best());
    }

    #[test]
    fn a_measured_scale_keeps_pace_with_the_kernel() {
        assert_keeps_pace(Clock { is_counter: true, scale: Scale::measure().unwrap(), shift: 0 });
    }

    fn assert_keeps_pace(clock: Clock) {
        let (outer_start, start, inner_start) = (monotonic(), clock.now(), monotonic());
        std::thread::sleep(std::time::Duration::from_millis(50));
        let (inner_end, end, outer_end) = (monotonic(), clock.now(), monotonic());
        let measured = clock.scale.between(start, end).0 as f64;
        assert!(measured >= (inner_end.0 - inner_start.0) as f64 * 0.999);
        assert!(measured <= (outer_end.0 - outer_start.0) as f64 * 1.001);
    }
}
