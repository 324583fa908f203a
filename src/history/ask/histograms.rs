//! The latency histograms of some queries, summed over a window.

use foldhash::HashMap;

use super::answer::Summing;
use super::coverage::Coverage;
use crate::Result;
use crate::histogram::Distribution;
use crate::history::model::{Interval, Names, Work};
use crate::load::QueryKey;

pub(super) type Histogram = (QueryKey, Box<Distribution>);

#[derive(Default)]
pub(super) struct Histograms {
    sums: HashMap<QueryKey, Option<Box<Distribution>>>,
    names: Names,
    done: Vec<Histogram>,
}

impl Histograms {
    pub fn of(queries: impl Iterator<Item = QueryKey>) -> Self {
        Self { sums: queries.map(|key| (key, None)).collect(), ..Self::default() }
    }
}

impl Summing<Histogram> for Histograms {
    fn begin(&mut self, names: Names) -> Result<()> {
        self.names = names;
        Ok(())
    }

    fn add(&mut self, interval: Interval, _: &mut Coverage) -> Result<()> {
        for latency in &interval.query_latencies {
            let Some((Work::Query(key), _)) = self.names.queries.get(latency.query as usize) else {
                continue;
            };
            match self.sums.get_mut(key) {
                Some(Some(sum)) => sum.merge(&latency.executions),
                Some(none) => {
                    *none = Some(Box::write(crate::headroom::empty_box()?, latency.executions.clone()))
                }
                None => {}
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Coverage) -> Result<()> {
        self.done = self.sums.drain().filter_map(|(key, sum)| Some((key, sum?))).collect();
        Ok(())
    }

    fn next_row(&mut self) -> Option<Histogram> {
        self.done.pop()
    }
}
