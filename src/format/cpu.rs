//! Which part of a session's time outside waits counts as `CPU*`.

use crate::sync::Word;
use crate::units::Nanos;

/// Set while none counts.
const STOPPED: u64 = 1 << 63;

/// While it is stopped, the `CPU*` that it stopped at; otherwise the time that was left out so far. Being one
/// word, it is never seen in mid-change.
#[repr(transparent)]
#[cfg_attr(loom, derive(Default))]
pub struct CpuMeter(Word);

impl CpuMeter {
    pub fn clear(&self) {
        self.0.set(0);
    }

    pub fn is_counting(&self) -> bool {
        self.0.get() & STOPPED == 0
    }

    /// The `CPU*` of a session that has spent `unwaited` outside waits.
    pub fn read(&self, unwaited: Nanos) -> Nanos {
        match self.0.get() {
            word if word & STOPPED != 0 => Nanos(word & !STOPPED).min(unwaited),
            left_out => unwaited - Nanos(left_out),
        }
    }

    /// Starts or stops it when it reads `cpu`, and the session has spent `unwaited` outside waits.
    pub fn set_counting(&self, counts: bool, cpu: Nanos, unwaited: Nanos) {
        self.0.set(if counts { (unwaited - cpu).0 & !STOPPED } else { cpu.0 | STOPPED });
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn cpu_stands_still_while_it_is_stopped_and_goes_on_from_there() {
        let meter = CpuMeter(Word::default());
        let switch = |counts, at| meter.set_counting(counts, meter.read(Nanos(at)), Nanos(at));
        switch(false, 10);
        assert_eq!(meter.read(Nanos(50)), Nanos(10));
        switch(true, 50);
        assert_eq!(meter.read(Nanos(57)), Nanos(17));
        switch(false, 60);
        switch(true, 100);
        assert_eq!(meter.read(Nanos(101)), Nanos(21));
    }
}
