//! The work up to one saved file, against the work between it and the next.

use std::collections::BTreeMap;

use waitscope::Nanos;
use waitscope::load::{Break, QueryKey, Reading};
use waitscope::model::{EventName, Query, Text, Totals};

use super::{events, queries};

/// The figures of one side of a comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Side {
    pub executions: u64,
    pub calls: Option<u64>,
    pub total: Nanos,
    pub p99: Option<Nanos>,
}

impl Side {
    pub fn per_execution(self) -> Option<f64> {
        (self.executions > 0).then(|| self.total.millis() / self.executions as f64)
    }
}

/// Before and after.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pair(pub [Side; 2]);

impl Pair {
    /// In milliseconds per execution.
    pub fn change(self) -> Option<f64> {
        Some(self.0[1].per_execution()? - self.0[0].per_execution()?)
    }

    /// What a list is sorted by: the milliseconds that the change adds or saves over the later executions.
    fn weight(self) -> f64 {
        self.change().map_or(self.0[1].total.millis(), |change| change.abs() * self.0[1].executions as f64)
    }
}

/// The whole cluster, or one query.
#[derive(Default)]
pub struct Subject {
    pub text: Option<Text>,
    pub label: String,
    pub whole: Pair,
    events: BTreeMap<EventName, Pair>,
}

impl Subject {
    /// An event that one side lacks took no time in that side's executions.
    pub fn events(&self) -> Vec<(&EventName, Pair)> {
        let of_all = |pair: &Pair| {
            Pair([0, 1].map(|at| Side { executions: self.whole.0[at].executions, ..pair.0[at] }))
        };
        let mut events: Vec<_> = self.events.iter().map(|(event, pair)| (event, of_all(pair))).collect();
        events.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
        events
    }

    fn add(&mut self, side: usize, event: EventName, calls: u64, total: Nanos, p99: Option<Nanos>) {
        let is_wait = !event.is_cpu();
        let unseen = Pair([Side { calls: is_wait.then_some(0), ..Side::default() }; 2]);
        self.events.entry(event).or_insert(unseen).0[side] =
            Side { executions: 0, calls: is_wait.then_some(calls), total, p99 };
        self.whole.0[side].total += total;
    }
}

pub struct Comparison {
    pub discontinuity: Option<Break>,
    pub cluster: Subject,
    pub queries: Vec<(QueryKey, Subject)>,
}

impl Comparison {
    pub fn new(before: &Reading, after: &Reading) -> Self {
        let (totals, queries, discontinuity) = match after.since(before) {
            Ok(change) => (change.totals(), change.queries(), None),
            Err(why) => (after.overview.snapshot.totals.clone(), after.queries.clone(), Some(why)),
        };
        let (mut cluster, mut by_query) = (Subject::default(), BTreeMap::<_, Subject>::new());
        let sides: [(&[Totals], &[Query]); 2] =
            [(&before.overview.snapshot.totals, &before.queries), (&totals, &queries)];
        for (side, (totals, queries)) in sides.into_iter().enumerate() {
            let of_leaders = queries.iter().filter(|query| !query.worker);
            cluster.whole.0[side].executions =
                of_leaders.fold(0, |sum, query| query.executions.saturating_add(sum));
            cluster.add(side, EventName::cpu(), 0, queries.iter().map(|query| query.cpu).sum(), None);
            for (event, stats) in events::merged(events::active(totals)) {
                cluster.add(side, event, stats.calls(), stats.total, stats.quantile(0.99));
            }
            for query in queries {
                let subject = by_query.entry(QueryKey::of(query)).or_default();
                (subject.text, subject.label) = (query.text.clone(), queries::label(query));
                subject.whole.0[side].executions = query.executions;
                for part in queries::parts(query) {
                    subject.add(side, part.event, part.calls, part.total, None);
                }
            }
        }
        let mut queries = Vec::from_iter(by_query);
        queries.sort_by(|a, b| b.1.whole.weight().total_cmp(&a.1.whole.weight()));
        Self { discontinuity, cluster, queries }
    }
}

#[cfg(test)]
mod tests {
    use waitscope::model::Snapshot;

    use super::*;
    use crate::samples::{event, query, second};

    fn reading(queries: &[Query]) -> Reading {
        Reading::new(Snapshot::default().into(), queries.into())
    }

    /// Milliseconds per execution of the only query's wait, before and after.
    fn compared(later: &Snapshot, after: Query) -> (Option<Break>, [Option<f64>; 2]) {
        let comparison = Comparison::new(
            &reading(&[query(1, 10, "IO:WalSync", 10)]),
            &Reading::new(later.clone().into(), vec![after]),
        );
        let events = comparison.queries[0].1.events();
        let (_, pair) = events.iter().find(|(name, _)| **name == event("IO:WalSync")).unwrap();
        (comparison.discontinuity, pair.0.map(Side::per_execution))
    }

    #[test]
    fn the_later_file_counts_only_what_came_after_the_earlier() {
        let found = compared(&Snapshot::default(), query(1, 12, "IO:WalSync", 20));
        assert_eq!(found, (None, [Some(1.0), Some(5.0)]));
    }

    #[test]
    fn nothing_is_subtracted_across_a_reset_or_restart_even_if_the_totals_are_higher() {
        let (mut reset, mut restarted) = (Snapshot::default(), Snapshot::default());
        reset.info.reset_at = Some(second(5));
        restarted.info.segment_id = "new".into();
        for (later, why) in [(reset, Break::Reset), (restarted, Break::Restart)] {
            assert_eq!(compared(&later, query(1, 20, "IO:WalSync", 60)), (Some(why), [Some(1.0), Some(3.0)]));
        }
    }

    #[test]
    fn a_query_that_did_not_run_has_no_time_per_execution() {
        assert_eq!(compared(&Snapshot::default(), query(1, 10, "IO:WalSync", 10)).1, [Some(1.0), None]);
    }

    #[test]
    fn a_query_that_was_folded_and_came_back_starts_afresh() {
        for (executions, millis) in [(2, 8), (20, 80)] {
            let again = Query { serial: 2, ..query(1, executions, "IO:WalSync", millis) };
            assert_eq!(compared(&Snapshot::default(), again).1, [Some(1.0), Some(4.0)]);
        }
    }

    #[test]
    fn the_past_of_a_folded_query_does_not_count_as_after() {
        let other = |executions, millis| Query {
            queryid: None,
            other: true,
            ..query(0, executions, "IO:WalSync", millis)
        };
        let before = [query(1, 500, "IO:WalSync", 500), query(2, 400, "IO:WalSync", 400), other(100, 100)];
        let after = [query(1, 1490, "IO:WalSync", 1490), other(510, 530)];
        let comparison = Comparison::new(&reading(&before), &reading(&after));
        assert_eq!(comparison.cluster.whole.0.map(|side| side.executions), [1000, 1000]);
        let (_, other) = comparison.queries.iter().find(|(key, _)| key.other).unwrap();
        assert_eq!(other.whole.0.map(Side::per_execution), [Some(1.0), Some(3.0)]);
    }
}
