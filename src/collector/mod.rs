//! The collector: turns readings of the sessions, and what they report in the journal, into the cells of history.
//!
//! | File | Job |
//! |---|---|
//! | `sample` | Reads all sessions and the totals |
//! | `drain` | Reads the journal |
//! | `account`, `balance` | Works out what one session has gained, and for which query |
//! | `causes` | The same by object, and its kept executions |
//! | `sheet` | Sums the gains by origin, and names them |

mod account;
mod balance;
mod causes;
mod drain;
mod gain;
mod sample;
mod sheet;

use foldhash::HashMap;

use account::Account;
pub use account::Turn;
use drain::Drain;
use sample::{Reading, Sample};
use sheet::{Sheet, Texts};

use crate::format::key::EventKey;
use crate::history::model::{Batch, Interval};
use crate::load::sums::Sums;
use crate::model::LaterCounter;
use crate::reader::names::Names;
use crate::segment::Segment;
use crate::units::{Nanos, SessionId, Ticks, Timestamp};

/// A longer interval is left out, rather than shown as its average.
pub const LONGEST_INTERVAL: Nanos = Nanos::from_millis(10_000);
/// A session that one reading misses may only have begun after it. One that so many miss has gone.
const ABSENCES: u8 = 2;

pub struct Collector {
    drain: Drain,
    drained_at: Nanos,
    accounts: HashMap<SessionId, Account>,
    sheet: Sheet,
    /// Reports were lost in this interval.
    has_lost: bool,
    /// The last reading, and its time by the wall clock.
    last: Option<(Sample, Timestamp)>,
    names: Names,
    texts: Texts,
}

/// What happened between two readings.
#[derive(Default)]
pub struct Collected {
    /// The interval, and its load by event from the statistics alone. A reset of everything or a death makes that
    /// unknowable.
    pub load: Option<(Nanos, Sums<EventKey>)>,
    pub epoch: u32,
    /// It has no interval after the first reading, or if that was too long.
    pub batch: Batch,
}

fn age_of(segment: &Segment) -> Nanos {
    segment.clock.scale.between(segment.creation.created_ticks, segment.clock.now())
}

impl Collector {
    pub fn new(segment: &Segment) -> Self {
        let (accounts, sheet, has_lost, last, names, texts) = Default::default();
        let (drain, drained_at) = (Drain::new(segment.journal()), age_of(segment));
        Self { drain, drained_at, accounts, sheet, has_lost, last, names, texts }
    }

    /// Takes what the journal holds. Says how soon a quarter of it will be full again, if anybody writes to it.
    pub fn drain(&mut self, segment: &Segment) -> Option<Nanos> {
        self.drain_until(segment, segment.journal()?.head())
    }

    fn drain_until(&mut self, segment: &Segment, until: u64) -> Option<Nanos> {
        let (journal, now) = (segment.journal()?, age_of(segment));
        if self.drain.is_overrun(journal) {
            self.doubt_all();
        }
        let drained = self.drain.run(journal, until, now, |id, report| {
            account(&mut self.accounts, id, self.has_lost).take(id, report, &self.names, &mut self.sheet);
        });
        if drained.is_overrun {
            self.doubt_all();
            segment.later_counter(LaterCounter::JournalOverruns).add(1);
        }
        let since = now - std::mem::replace(&mut self.drained_at, now);
        since.0.saturating_mul(journal.lines() / 4).checked_div(drained.written).map(Nanos)
    }

    fn doubt_all(&mut self) {
        self.has_lost = true;
        self.accounts.values_mut().for_each(Account::doubt);
    }

    /// Reads all sessions at `now`, which is `at` by the wall clock, and ends the interval. `None` if that failed.
    pub fn collect(&mut self, segment: &Segment, now: Ticks, at: Timestamp) -> Option<Collected> {
        self.take_turn(segment, now, at, if self.last.is_none() { Turn::First } else { Turn::Usual })
    }

    /// Ends the last interval now, with all that a reading would usually leave for the next.
    pub fn finish(&mut self, segment: &Segment) -> Option<Batch> {
        self.last.as_ref()?;
        Some(self.take_turn(segment, segment.clock.now(), Timestamp::now(), Turn::Last)?.batch)
    }

    fn take_turn(&mut self, segment: &Segment, now: Ticks, at: Timestamp, turn: Turn) -> Option<Collected> {
        let reading = self.read(segment, now)?;
        Some(self.end_interval(segment, reading, at, turn))
    }

    pub fn read(&mut self, segment: &Segment, now: Ticks) -> Option<Reading> {
        Sample::take(segment, now, &mut self.names, |id| self.accounts.get(&id)?.seen.clone())
    }

    pub fn end_interval(
        &mut self,
        segment: &Segment,
        (sample, sessions): Reading,
        at: Timestamp,
        turn: Turn,
    ) -> Collected {
        let now = sample.at;
        // Whatever the reading shows of a part that has ended is in a lane that it shows, or has been reported.
        self.drain_until(segment, sample.reported);
        self.accounts.values_mut().for_each(|account| account.absences += 1);
        for seen in sessions {
            let account = account(&mut self.accounts, seen.id, self.has_lost);
            account.take_reading((segment, &self.names), seen, now, turn, &mut self.sheet);
        }
        for (id, mut account) in self.accounts.extract_if(|_, account| account.absences >= ABSENCES) {
            account.close(id, &mut self.sheet);
        }

        let (mut sheet, has_lost) = (std::mem::take(&mut self.sheet), std::mem::take(&mut self.has_lost));
        let mut collected = Collected { epoch: sample.epoch, ..Collected::default() };
        let last =
            self.last.take().map(|(last, start)| (segment.clock.scale.between(last.at, now), last, start));
        match last.filter(|&(watched, ..)| watched <= LONGEST_INTERVAL) {
            None => collected.batch.late_names = sheet.into_late_names(),
            Some((watched, last, start)) => {
                collected.load = sample.load_since(&last, watched).map(|load| (watched, load));
                if let Some((_, load)) = collected.load.as_ref().filter(|_| has_lost) {
                    sheet.make_up(load);
                }
                let cores = segment.header().cores.get() as u32;
                let interval = Interval { start, end: at, watched, cores, ..Interval::default() };
                let finished = sample.finished_since(&last);
                collected.batch =
                    sheet.into_batch(segment, (&self.names, &mut self.texts), interval, finished);
            }
        }
        if collected.batch.intervals.is_empty() || has_lost && collected.load.is_some() {
            self.accounts.values_mut().for_each(Account::write_off);
        }
        self.last = Some((sample, at));
        collected
    }
}

fn account(accounts: &mut HashMap<SessionId, Account>, id: SessionId, has_lost: bool) -> &mut Account {
    accounts.entry(id).or_insert_with(|| {
        let mut account = Account::default();
        if has_lost {
            account.doubt();
        }
        account
    })
}
