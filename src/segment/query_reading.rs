//! Reading the totals of all queries, so that each execution is counted exactly once.
//!
//! A query's total is its row and the lanes that name that row's serial. Lanes are read first and the row last. If a
//! lane has moved on meanwhile, the row may hold some of it, so both are read again.
//!
//! The sum of the evicted is read last, and the rows that are in it by then are left out. So an eviction costs a
//! reader only that short step, and a storm of new queries cannot keep it from finishing.

use super::query_row::{QueryRow, QuerySums};
use super::{Claim, Segment};
use crate::format::cell::Tally;
use crate::format::lane::{Lane, LaneCopy};
use crate::format::plain::Plain;
use crate::format::published::Published;
use crate::format::slot::QueryKey;
use crate::format::tables::{FoldedQueries, Latency, QueryNames, StatementText};
use crate::scheduler::KernelTime;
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
    pub kernel: KernelTime,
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

/// The row and the serial that a reading is of, until that turns out to be evicted.
type Source<'a> = Option<(QueryRow<'a>, u64)>;

/// A lane, and what it held when it was last read: nothing, once it has been folded.
struct Share<'a> {
    serial: u64,
    claim: Claim<'a>,
    lane: &'a Lane,
    copy: Option<LaneCopy>,
    /// It has been added to its query's row.
    is_counted: bool,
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

/// Adds a row, if there is one, and the lanes that would be folded into it: those of `shares` that `belong`.
fn add_row(
    reading: &mut QueryReading,
    row: Option<QueryRow<'_>>,
    shares: &mut [Share<'_>],
    belong: impl Fn(&Share<'_>) -> bool,
) -> Result<()> {
    let whole = attempts(ATTEMPTS + 2 * shares.len()).find_map(|_| {
        let sums = row.map(|row| row.load_raw()).unwrap_or_default();
        let own = shares.iter_mut().filter(|share| belong(share));
        own.fold(true, |all, share| share.holds() & all).then_some(sums)
    });
    let mut sums = whole.ok_or(Error::Busy)?;
    for lane in shares.iter().filter(|share| belong(share)).filter_map(|share| share.copy.as_ref()) {
        if lane.state.is_folding() { lane.finish_in(&mut sums) } else { reading.add_lane(lane) }
    }
    reading.add(&sums.cleaned());
    Ok(())
}

/// The lanes that name a serial.
fn of_serial<'a, 'b>(shares: &'b mut [Share<'a>], serial: u64) -> &'b mut [Share<'a>] {
    let start = shares.partition_point(|it| it.serial < serial);
    let end = shares.partition_point(|it| it.serial <= serial);
    &mut shares[start..end]
}

impl Segment {
    /// Reads all rows, as of one eviction.
    pub fn read_queries(&self) -> Result<Vec<QueryReading>> {
        let Some(folded) = self.store.row::<Published<FoldedQueries>>(0) else { return Ok(Vec::new()) };
        for _ in attempts(ATTEMPTS) {
            let full_reset = self.full_reset()?.number;
            let mut shares = self.shares(full_reset)?;
            let (mut readings, mut sources) = self.read_rows(&mut shares, full_reset)?;
            crate::headroom::ensure()?;
            let others = self.read_others(folded, &mut sources, &mut shares, full_reset)?;
            if self.full_reset()?.number == full_reset {
                let mut sources = sources.iter();
                readings.retain(|_| sources.next().is_some_and(Option::is_some));
                readings.try_reserve(others.len())?;
                readings.extend(others);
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
                    let serial = copy.purpose.serial;
                    shares.push(Share { serial, claim, lane, copy: Some(copy), is_counted: false });
                }
            }
        }
        // LANE: a copy that has any of a later query is not found with its row, which by then has all of it.
        before_recheck();
        shares.sort_unstable_by_key(|share| share.serial);
        Ok(shares)
    }

    /// Gives each reading's source too.
    fn read_rows(
        &self,
        shares: &mut [Share<'_>],
        full_reset: u64,
    ) -> Result<(Vec<QueryReading>, Vec<Source<'_>>)> {
        let (mut readings, mut sources) = (Vec::new(), Vec::new());
        for row in self.query_rows() {
            let serial = row.head.serial.acquire();
            if serial == 0 || !row.dates_from(full_reset) {
                continue;
            }
            crate::headroom::ensure()?;
            let key = QueryKey::load(&row.head.key);
            let (text, names, is_worker) = (self.query_text(&row), self.query_names(&row), key.worker != 0);
            let kernel = KernelTime::load(&row.head.kernel);
            let mut reading =
                QueryReading { key: Some(key), serial, is_worker, text, names, kernel, ..Default::default() };
            let own = of_serial(shares, serial);
            add_row(&mut reading, Some(row), own, |_| true)?;
            own.iter_mut().for_each(|share| share.is_counted = true);
            readings.try_reserve(1)?;
            sources.try_reserve(1)?;
            readings.push(reading);
            sources.push(Some((row, serial)));
        }
        // A row that was taken for another query while it was read shows another serial from here on.
        before_recheck();
        Ok((readings, sources))
    }

    /// The leaders' and the workers' sums of all that has no row. Takes out of `sources` what those include.
    fn read_others(
        &self,
        folded: &Published<FoldedQueries>,
        sources: &mut [Source<'_>],
        shares: &mut [Share<'_>],
        full_reset: u64,
    ) -> Result<[QueryReading; 2]> {
        for _ in attempts(ATTEMPTS) {
            let (version, evicted) = folded.read_versioned().ok_or(Error::Busy)?;
            let evicted = self.evicted_sums(version, &evicted, full_reset);
            let is_gone = |(row, serial): &mut (QueryRow<'_>, u64)| {
                (1..=version).contains(&row.head.folded_in.acquire()) || row.head.serial.acquire() != *serial
            };
            for (_, serial) in sources.iter_mut().filter_map(|source| source.take_if(is_gone)) {
                of_serial(shares, serial).iter_mut().for_each(|share| share.is_counted = false);
            }
            let mut others = [false, true].map(|is_worker| QueryReading { is_worker, ..Default::default() });
            for (index, reading) in others.iter_mut().enumerate() {
                let spilled = self.query_row(index).filter(|row| row.head.full_reset.acquire() == full_reset);
                let is_worker = reading.is_worker;
                add_row(reading, spilled, shares, |share| {
                    !share.is_counted
                        && share.copy.as_ref().is_some_and(|it| (it.purpose.query.worker != 0) == is_worker)
                })?;
                reading.add(&evicted[index]);
            }
            before_recheck();
            if folded.version() == version {
                return Ok(others);
            }
        }
        Err(Error::Busy)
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
