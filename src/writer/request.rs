//! Waits for something that the process has asked for, such as a lock. All of this runs in hooks.

use super::context::{Request, Token};
use crate::format::blockers::BlockerRow;
use crate::format::slot::{Body, Episode};
use crate::segment::{Claim, Segment};
use crate::units::{Nanos, Ticks};

#[derive(Default)]
pub struct LatestRequest {
    /// Kept until the request is known to be over, or its wait is settled.
    pending: Token,
    /// The host's number for the latest request that had a subject, and when that began.
    episode: (u64, Ticks),
    /// The execution of that request, and how long it has waited for subjects.
    subject_time: (u64, Nanos),
}

impl LatestRequest {
    pub fn begin(&mut self, request: &Request, execution: u64, body: &Body, now: Ticks) {
        self.pending = request.token;
        let Some(subject) = request.subject else { return };
        if execution == 0 || execution != self.subject_time.0 {
            self.subject_time = (execution, Nanos(0));
        }
        if request.token.number == 0 || request.token.number != self.episode.0 {
            self.episode = (request.token.number, now);
            body.earlier_subject_time.set(self.subject_time.1.0);
        }
        body.episode.publish(&Episode { start: self.episode.1, subject });
    }

    /// Whether the request was pending when the host was last asked.
    pub fn was_pending(&self) -> bool {
        self.pending.may_go_on()
    }

    /// Asks the host, unless it has already said no.
    pub fn is_pending(&mut self) -> bool {
        if !self.pending.goes_on() {
            self.pending = Token::default();
        }
        self.was_pending()
    }

    /// Takes note of a settled wait. One with a subject also tells the blocker log how long it lasted, since the
    /// monitor may never see its end.
    #[cold]
    pub fn end(&mut self, segment: &Segment, claim: &Claim<'_>, subject_time: Option<Nanos>, end: Ticks) {
        self.pending = Token::default();
        let Some(time) = subject_time else { return };
        self.subject_time.1 += time;
        let ours = (claim.id.0, self.episode.1.0);
        for position in claim.body.watches.iter().filter_map(|watch| watch.acquire().checked_sub(1)) {
            if let Some(row) = segment.log_row::<BlockerRow>(position)
                && row.entry.read_with(position, |entry| (entry.waiter.session.get(), entry.episode.get()))
                    == Some(ours)
            {
                row.until.raise(end.0);
            }
        }
    }
}
