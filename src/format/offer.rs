//! One session's request that another trace for a time, and the say over that session's ring meanwhile.
//!
//! A hook cannot take the lock, so this word decides between an owner that starts to write its ring and a
//! holder of the lock that takes the ring away. Every change is one exchange. While the word is not 0, the slot
//! has a ring.

use crate::sync::Word;
use crate::units::Ticks;

/// Set while the owner may be writing the ring on the strength of the offer.
const HELD: u64 = 1 << 63;

#[repr(transparent)]
#[cfg_attr(loom, derive(Default))]
pub struct Offer(Word);

impl Offer {
    /// When the time is up, or 0 if there is no offer.
    pub fn until(&self) -> Ticks {
        Ticks(self.0.get() & !HELD)
    }

    /// For a new session.
    pub fn clear(&self) {
        self.0.set(0);
    }

    /// For the lock's holder, once the slot has a ring.
    pub fn set_until(&self, until: Ticks) {
        self.0.update(|word| Some(word & HELD | until.0.clamp(1, !HELD)));
    }

    /// Whether the ring must stay with its session.
    pub fn keeps_ring(&self, now: Ticks) -> bool {
        self.0.get() > now.0
    }

    /// For the lock's holder, before it takes the ring away. Says whether it may.
    pub fn withdraw(&self, now: Ticks) -> bool {
        self.0.update(|word| (word <= now.0).then_some(0))
    }

    /// For the owner, before it writes the ring. Says whether it may.
    pub fn hold(&self) -> bool {
        self.0.update(|word| (word != 0).then_some(word | HELD))
    }

    /// For the owner, when it has stopped writing.
    pub fn let_go(&self) {
        self.0.update(|word| Some(word & !HELD));
    }
}
