//! Applying the resets that others have asked for. All of this runs in hooks.

use super::Writer;
use crate::units::Ticks;

impl Writer {
    /// A wait belongs after a reset if it ended after it.
    #[cold]
    pub(super) fn apply_resets_before(&mut self, moment: Ticks) {
        let body = self.claim.body;
        if let Some(full_reset) = self.segment.header().full_reset.read()
            && full_reset.number != body.stats.ledger.current().full_reset
            && full_reset.at < moment
        {
            let (calls, waited) = self.tallies.lifetime();
            self.restart_lwlock_overflows();
            self.segment.report_zeroing(&self.claim);
            body.stats.clear(full_reset.number, calls, waited);
        }
        let reset_at = Ticks(body.reset_at.acquire());
        if reset_at.0 != body.stats.max_since.get() && reset_at < moment {
            self.restart_lwlock_overflows();
            body.stats.forget_max(reset_at);
        }
    }

    /// These are counted as they finish, so after a reset only a wait that is not settled yet remains.
    fn restart_lwlock_overflows(&mut self) {
        let remains = self.has_unsettled_lwlock_overflow();
        self.claim.body.lwlock_overflows.set(remains.into());
    }
}
