//! The writer: one thread's session.
//!
//! [`waits`] is what runs in a hook, and [`execution`] decides which statement each wait belongs to. Both use
//! only memory that was committed here, at a safe point.

pub mod context;
pub mod execution;
pub mod files;
pub mod hooks;
pub mod remote;
mod request;
mod resets;
mod tallies;
mod waits;

use std::sync::Arc;

use context::ContextSource;
use execution::Tracker;
use execution::phase::Phase;
use files::Files;
use remote::Remote;
use tallies::Tallies;
use waits::Latest;

use crate::format::ring::{Place, RingWriter};
use crate::format::slot::{Capture, Identity};
use crate::model::{Counter, Level, Outcome};
use crate::segment::counts::Lack;
use crate::segment::{Claim, Locked, PATIENCE, Segment};
use crate::units::Nanos;
use crate::{Error, Result};

/// How long a session that is leaving waits to be folded. Otherwise it is left for the next holder of the lock.
const LEAVING_PATIENCE: Nanos = Nanos::from_millis(2);

/// A live session. It must be dropped by the thread that opened it, and by no forked child.
#[repr(C)]
pub struct Writer {
    latest: Latest,
    /// Present while it traces.
    ring: Option<RingWriter<'static>>,
    context: ContextSource,
    /// Its own, whatever it has been offered.
    level: Level,
    epoch: u32,
    claim: Claim<'static>,
    segment: &'static Segment,
    /// These have large tables, and so come after all that is small and often used.
    pub tracker: Tracker,
    tallies: Tallies,
    files: Files,
    remote: Remote,
    /// What makes the references above good.
    _mapping: Arc<Segment>,
}

impl Writer {
    /// Claims a slot. The session collects nothing until its level is set.
    pub fn open(mapping: Arc<Segment>, identity: &Identity) -> Result<Box<Self>> {
        // SAFETY: the writer keeps the Arc for as long as it keeps the references, and lends none of them out
        // for longer than itself.
        let segment: &'static Segment = unsafe { &*Arc::as_ptr(&mapping) };
        // Running out of memory must be an error, and must not leave a slot claimed.
        let room = crate::headroom::empty_box()?;
        let claimed = segment.lock(PATIENCE).and_then(|locked| {
            locked.anchor();
            let claim = locked.claim(identity)?;
            Ok((claim, segment.file_tallies(&claim).ok_or(Error::Damaged("a session's totals are missing"))?))
        });
        let (claim, file_tallies) = claimed.inspect_err(|_| segment.count_refusal(Lack::Session))?;
        Ok(Box::write(
            room,
            Self {
                latest: Latest::new(&claim.body.stats, segment.clock),
                ring: None,
                tallies: Tallies::new(&claim.body.stats),
                files: Files::new(claim.id, file_tallies),
                tracker: Tracker::new(&claim.body.transaction),
                context: ContextSource::default(),
                level: Level::Off,
                epoch: claim.body.epoch.get() as u32,
                claim,
                segment,
                remote: Remote::default(),
                _mapping: mapping,
            },
        ))
    }

    pub fn claim(&self) -> Claim<'_> {
        self.claim
    }

    pub fn segment(&self) -> &Segment {
        self.segment
    }

    #[inline(always)]
    pub fn has_ring(&self) -> bool {
        self.ring.is_some()
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// Changes what is collected. If no ring is to be had, it collects statistics and says why.
    pub fn set_level(&mut self, wanted: Level) -> Result<()> {
        if wanted == self.level {
            return Ok(());
        }
        self.settle();
        if wanted == Level::Off {
            self.end_execution(Outcome::Ok);
            self.share_out_kernel_time();
        } else if self.level == Level::Off {
            self.resume_kernel_time();
        }
        let result = match wanted {
            Level::Trace => self.start_tracing(),
            _ => {
                // From here on the ring is not written, so another session may take it once the level is published.
                self.trace_query();
                self.leave_offer();
                self.ring = None;
                self.publish_level(wanted);
                Ok(())
            }
        };
        self.return_to_offer();
        result
    }

    fn start_tracing(&mut self) -> Result<()> {
        let traced = self.lock().and_then(|locked| {
            let places = locked.claim_ring(&self.claim)?;
            self.leave_offer();
            self.write_to(places);
            self.publish_level(Level::Trace);
            Ok(())
        });
        traced.inspect_err(|_| {
            self.segment.count_refusal(Lack::Ring);
            self.publish_level(Level::Stats);
        })
    }

    fn write_to(&mut self, places: &'static [Place]) {
        let wraps = self.segment.counter(Counter::RingWraps).word();
        self.ring = Some(RingWriter::new(places, &self.claim.body.head, wraps));
    }

    /// Takes the segment's lock. A sleep for it is one of the session's waits.
    fn lock(&mut self) -> Result<Locked<'static>> {
        self.segment.lock_telling(PATIENCE, |sleep| self.note_sleep(sleep))
    }

    fn publish_level(&mut self, level: Level) {
        let now = self.segment.clock.now();
        let before = self.segment.collected_time(&self.claim, now);
        self.claim.body.capture.publish(&Capture { level: level as u64, since: now, before });
        if level == Level::Off {
            self.tracker.phase = Phase::Off;
        } else if self.level == Level::Off {
            self.tracker.start_at(now);
        }
        self.level = level;
        self.tell_level();
    }

    pub fn set_context(&mut self, context: ContextSource) {
        self.settle();
        let clock = self.clock();
        self.tallies.set_fast(|key| waits::can_be_foreseen(key, &context, clock));
        self.context = context;
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.end_execution(Outcome::Error);
        self.share_out_kernel_time();
        let slot = self.claim.slot;
        slot.exited_at.set(self.segment.clock.now().0.max(1));
        slot.life.unlock();
        if let Ok(locked) = self.segment.lock(LEAVING_PATIENCE) {
            locked.retire(&self.claim);
        }
    }
}
