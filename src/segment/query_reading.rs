//! Reading the totals of all queries, so that each execution is counted exactly once.
//!
//! A query's total is its row and the lanes that name that row's serial. Lanes are read first and the row last. If a
//! lane has moved on meanwhile, the row may hold some of it, so both are read again.

use super::query_row::{QueryRow, QuerySums};
use super::{Claim, Segment};
use crate::format::cell::Tally;
use crate::format::lane::{Lane, LaneCopy};
use crate::format::plain::Plain;
use crate::format::published::Published;
use crate::format::slot::QueryKey;
use crate::format::tables::{FoldedQueries, Latency, QueryNames, StatementText};
use crate::sync::{attempts, before_recheck};
use crate::units::Nanos;
use crate::{Error, Result};

const ATTEMPTS: usize = 200;

/// A query as a reader finds it.
#[derive(Default)]
pub struct QueryReading {
    /// `None` for the sum of the queries that have no row.
    pub key: Option<QueryKey>,
    pub serial: u64,
    pub is_worker: bool,
    pub text: Option<StatementText>,
    pub names: QueryNames,
    pub executions: u64,
    pub cpu: Nanos,
    /// Several may have one key.
    pub waits: Vec<Tally>,
    pub latency: Latency,
}

impl QueryReading {
    fn add(&mut self, sums: &QuerySums) {
        self.executions = self.executions.wrapping_add(sums.executions());
        self.add_times(sums.totals.cpu, &sums.totals.waits, &sums.latency);
    }

    fn add_lane(&mut self, lane: &LaneCopy) {
        self.executions =
            lane.sums.buckets.iter().fold(self.executions, |sum, &count| sum.wrapping_add(count));
        self.add_times(lane.sums.cpu, &lane.sums.waits, &lane.latency());
    }

    fn add_times(&mut self, cpu: Nanos, waits: &[Tally], latency: &Latency) {
        self.cpu += cpu;
        self.waits.extend(waits.iter().filter(|tally| tally.calls != 0));
        self.latency.add(latency);
    }
}

/// A lane, and what it held when it was last read: nothing, once it has been folded.
struct Share<'a> {
    serial: u64,
    claim: Claim<'a>,
    lane: &'a Lane,
    copy: Option<LaneCopy>,
}

impl Share<'_> {
    /// Whether the copy still holds. If not, takes another.
    fn holds(&mut self) -> bool {
        let Some(LaneCopy { state, .. }) = self.copy else { return true };
        let is_same = self.lane.is_still(state);
        let is_ours = self.claim.slot.session() == Some(self.claim.id);
        if !(is_same && is_ours) {
            self.copy = self.lane.copy().filter(|copy| is_ours && copy.state.turn() == state.turn());
        }
        is_same && is_ours
    }
}

/// Adds a row, if there is one, and the lanes that would be folded into it.
fn add_row(reading: &mut QueryReading, row: Option<QueryRow<'_>>, shares: &mut [Share<'_>]) -> Result<()> {
    let whole = attempts(ATTEMPTS + 2 * shares.len()).find_map(|_| {
        let sums = row.map(|row| row.load_raw()).unwrap_or_default();
        shares.iter_mut().fold(true, |all, share| share.holds() & all).then_some(sums)
    });
    let mut sums = whole.ok_or(Error::Busy)?;
    for lane in shares.iter().filter_map(|share| share.copy.as_ref()) {
        if lane.state.is_folding() { lane.finish_in(&mut sums) } else { reading.add_lane(lane) }
    }
    reading.add(&sums.cleaned());
    Ok(())
}

impl Segment {
    /// Reads all rows, as of one eviction.
    pub fn read_queries(&self) -> Result<Vec<QueryReading>> {
        let Some(folded) = self.store.row::<Published<FoldedQueries>>(0) else { return Ok(Vec::new()) };
        for _ in attempts(ATTEMPTS) {
            let full_reset = self.full_reset()?.number;
            let (version, evicted) = folded.read_versioned().ok_or(Error::Busy)?;
            let evicted = self.evicted_sums(version, &evicted, full_reset);
            let readings = self.read_rows(version, &evicted, full_reset)?;
            before_recheck();
            if folded.version() == version && self.full_reset()?.number == full_reset {
                return Ok(readings);
            }
        }
        Err(Error::Busy)
    }

    /// In the order of their serials.
    fn shares(&self, full_reset: u64) -> Result<Vec<Share<'_>>> {
        let mut shares = Vec::new();
        for claim in self.sessions() {
            for lane in self.lanes_in_use(&claim) {
                if let Some(copy) = lane.copy().filter(|copy| copy.purpose.full_reset == full_reset) {
                    shares.try_reserve(1)?;
                    shares.push(Share { serial: copy.purpose.serial, claim, lane, copy: Some(copy) });
                }
            }
        }
        // LANE: a copy that has any of a later query is not found with its row, which by then has all of it.
        before_recheck();
        shares.sort_unstable_by_key(|share| share.serial);
        Ok(shares)
    }

    fn read_rows(
        &self,
        version: u64,
        evicted: &[QuerySums; 2],
        full_reset: u64,
    ) -> Result<Vec<QueryReading>> {
        let (mut readings, mut shares) = (Vec::new(), self.shares(full_reset)?);
        for row in self.query_rows() {
            let serial = row.head.serial.acquire();
            let is_folded = (1..=version).contains(&row.head.folded_in.get());
            if serial == 0 || is_folded || !row.dates_from(full_reset) {
                continue;
            }
            crate::headroom::ensure()?;
            let key = QueryKey::load(&row.head.key);
            let (text, names, is_worker) = (self.query_text(&row), self.query_names(&row), key.worker != 0);
            let mut reading =
                QueryReading { key: Some(key), serial, is_worker, text, names, ..Default::default() };
            let own = shares.partition_point(|it| it.serial < serial)
                ..shares.partition_point(|it| it.serial <= serial);
            add_row(&mut reading, Some(row), &mut shares[own.clone()])?;
            before_recheck();
            if row.head.serial.get() == serial {
                shares[own].iter_mut().for_each(|share| share.copy = None);
                readings.try_reserve(1)?;
                readings.push(reading);
            }
        }
        // The lanes that are left have lost their rows.
        let is_workers = |share: &Share<'_>| share.copy.is_some_and(|copy| copy.purpose.query.worker != 0);
        shares.retain(|share| share.copy.is_some());
        shares.sort_unstable_by_key(is_workers);
        let leaders = shares.partition_point(|share| !is_workers(share));
        let (of_leaders, of_workers) = shares.split_at_mut(leaders);
        for (index, shares) in [of_leaders, of_workers].into_iter().enumerate() {
            crate::headroom::ensure()?;
            let mut reading = QueryReading { is_worker: index != 0, ..QueryReading::default() };
            let spilled = self.query_row(index).filter(|row| row.head.full_reset.acquire() == full_reset);
            add_row(&mut reading, spilled, shares)?;
            reading.add(&evicted[index]);
            readings.try_reserve(1)?;
            readings.push(reading);
        }
        Ok(readings)
    }

    /// The text in a row that is not pinned, if that still has this serial.
    pub fn text_in_row(&self, index: usize, serial: u64) -> Option<StatementText> {
        let row = self.query_row(index)?;
        let text = self.query_text(&row);
        before_recheck();
        text.filter(|_| row.serial() == serial)
    }

    /// The text and the names in a query's row, if it has one.
    pub fn describe_query(&self, key: &QueryKey) -> Option<(Option<StatementText>, QueryNames)> {
        let row = self.find_query(key, self.header().full_reset.version())?;
        let serial = row.head.serial.acquire();
        let found = (self.query_text(&row), self.query_names(&row));
        let is_it = key.is(row.head);
        before_recheck();
        (is_it && serial != 0 && row.serial() == serial).then_some(found)
    }
}
