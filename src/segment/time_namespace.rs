//! Reading `CLOCK_MONOTONIC` as the host does, from another time namespace.
//!
//! The kernel says exactly how far each namespace's clock is ahead of the machine's, so the difference of two such
//! offsets corrects a reader's clock. The processor's counter is the same in all of them.

use super::Segment;
use crate::clock::monotonic_offset;
use crate::format::header::Setup;
use crate::format::plain::Plain;
use crate::units::{Nanos, Timestamp};
use crate::{Error, Result};

/// How far the segment's idea of the time may be from the wall clock. Anchors keep it a hundred times closer.
const TOLERANCE: Nanos = Nanos::from_millis(50);

impl Segment {
    /// Makes a reader's clock agree with the host's, or fails if it cannot.
    pub fn with_hosts_clock(mut self) -> Result<Self> {
        if self.clock.is_counter || !self.has_life() {
            return Ok(self);
        }
        let setup = Setup::load(&self.header().setup);
        let own = monotonic_offset().filter(|_| setup.knows_monotonic_offset != 0);
        let shift = own.map(|own| setup.monotonic_offset.wrapping_sub(own as u64));
        if shift == Some(0) {
            return Ok(self);
        }
        // An offset may be unknown, or out of date if the host was checkpointed and restored.
        self.clock.shift = shift.unwrap_or(0);
        let (before, ticks, after) = (Timestamp::now(), self.clock.now(), Timestamp::now());
        if (before - TOLERANCE..=after + TOLERANCE).contains(&self.time_of(ticks)) {
            return Ok(self);
        }
        Err(Error::OtherClock(self.path.clone()))
    }
}
