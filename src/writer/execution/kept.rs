//! Which executions history keeps one by one, and reporting them. All but the setting runs in hooks.

use super::Writer;
use crate::format::lane::{LONG, Lane};
use crate::format::plain::ShortStatement;
use crate::format::reports::Kept;
use crate::histogram::{BUCKETS, lower_edge};
use crate::model::Outcome;
use crate::segment::Segment;
use crate::segment::query_row::QueryRow;
use crate::units::Nanos;

/// Below the host's threshold, an execution is kept if it takes this long and so many times its query's median.
const UNUSUAL: (Nanos, u64) = (Nanos::from_millis(1), 10);
/// With fewer executions, a query has no median.
const FEWEST: u64 = 10;

/// How long an execution must take to be kept, whatever its query.
#[derive(Clone, Copy)]
pub struct Threshold(Nanos);

impl Default for Threshold {
    fn default() -> Self {
        Self::NONE
    }
}

impl Threshold {
    const NONE: Self = Self(Nanos(u64::MAX));

    /// No shorter execution of any query is kept.
    #[inline(always)]
    pub fn least(self) -> Nanos {
        if self.0 == Self::NONE.0 { self.0 } else { self.0.min(UNUSUAL.0) }
    }

    /// No shorter one of this query is. The row need not be pinned: it is only read.
    #[inline(never)]
    fn of_query(self, row: Option<QueryRow<'_>>, lane: Option<&Lane>) -> Nanos {
        let count = |bucket: usize| {
            let in_lane = lane.and_then(|lane| lane.sums.buckets.get(bucket)).map_or(0, |count| count.get());
            in_lane.wrapping_add(row.map_or(0, |row| row.executions_in(bucket)))
        };
        let all = (0..BUCKETS).map(count).fold(0, u64::wrapping_add);
        let mut below = 0u64;
        let median = (0..BUCKETS).find(|&bucket| {
            below = below.wrapping_add(count(bucket));
            below > all / 2
        });
        let median = median.filter(|_| all >= FEWEST && self.0 != Self::NONE.0);
        median.map_or(self.0, |bucket| Nanos(lower_edge(bucket).0 * UNUSUAL.1).max(UNUSUAL.0).min(self.0))
    }

    fn of_lane(self, segment: &Segment, lane: &Lane) -> Nanos {
        self.of_query(segment.query_row(lane.purpose.row.get() as usize), Some(lane))
    }

    /// How long an execution may take and still go to its lane with no further thought.
    pub fn limit_of(self, segment: &Segment, lane: &Lane) -> Nanos {
        self.of_lane(segment, lane).min(LONG)
    }
}

impl Writer {
    /// With `None`, no execution is kept.
    pub fn keep_slow(&mut self, threshold: Option<Nanos>) {
        self.tracker.destination.set_threshold(threshold.map_or(Threshold::NONE, Threshold));
    }

    /// For an execution that is about to be charged. A parallel worker's time is its leader's.
    pub(super) fn keep_if_slow(&self, elapsed: Nanos, outcome: Outcome, statement: Option<&ShortStatement>) {
        let (tracker, threshold) = (&self.tracker, self.tracker.destination.threshold());
        let of_query = || match tracker.destination.lane() {
            Some(lane) => threshold.of_lane(self.segment, lane),
            None => threshold.of_query(tracker.destination.pinned(), None),
        };
        let is_unusual = || outcome.is_execution() && tracker.query.queryid != 0 && elapsed >= of_query();
        let is_kept = elapsed >= threshold.0 || elapsed >= threshold.least() && is_unusual();
        let Some(journal) = self.segment.journal().filter(|_| is_kept && tracker.query.worker == 0) else {
            return;
        };
        let (query, execution, start) = (tracker.query, tracker.execution, tracker.start);
        let kept = Kept { query, execution, start, elapsed, outcome, kernel: tracker.kernel.of_execution() };
        let (files, statement) = (self.files.heaviest(execution), statement.copied().unwrap_or_default());
        let count = files.iter().rposition(|it| it.calls != 0).map_or(0, |last| last + 1);
        let files = files.get(..count).unwrap_or_default();
        journal.report_kept(self.claim.id, &kept, (files, &statement), || self.tallies.gains());
    }
}
