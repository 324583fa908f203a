//! Running sums of active time that include the waits in progress. So a long wait adds to each interval that it
//! spans, and adds nothing more when it finishes.

use crate::model::ByEvent;
use crate::units::Nanos;

#[derive(Clone, Debug)]
pub(crate) struct Sums<K> {
    pub cpu: Nanos,
    pub waits: ByEvent<K>,
}

impl<K: Ord + Clone> Sums<K> {
    pub fn new() -> Self {
        Self { cpu: Nanos(0), waits: ByEvent::new() }
    }

    /// What was added in an interval. `None` if time has gone missing, as the wait that a session dies in does.
    pub fn since(&self, earlier: &Self, interval: Nanos) -> Option<Self> {
        let now = |event| self.waits.0.get(event).map_or(Nanos(0), |sum| sum.1);
        if interval.0 == 0
            || earlier.waits.0.iter().any(|(event, sum)| (sum.1 - now(event)).0 > interval.0 / 100)
        {
            return None;
        }
        let added = self.waits.0.iter().map(|(event, sum)| {
            let before = earlier.waits.0.get(event).copied().unwrap_or_default();
            (event.clone(), (sum.0.saturating_sub(before.0), sum.1 - before.1))
        });
        Some(Self {
            cpu: self.cpu - earlier.cpu,
            waits: ByEvent(added.filter(|(_, sum)| *sum != (0, Nanos(0))).collect()),
        })
    }
}
