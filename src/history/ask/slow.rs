//! The executions that were kept one by one.

use std::cmp::Reverse;

use super::answer::{Answer, Summing};
use super::coverage::Coverage;
use super::objects::ObjectName;
use super::question::Question;
use super::sieve::Sieve;
use super::texts::Blank;
use super::window::{Period, SECOND, Window};
use crate::Result;
use crate::history::Store;
use crate::history::codec::Lists;
use crate::history::model::{DAY, HOUR, Interval, MINUTE, Names, Origin, Slow, SlowPart, Work};
use crate::history::read::scan::Wanted;
use crate::load::QueryKey;
use crate::model::{EventName, Outcome, Text};
use crate::units::{Nanos, SessionId, Timestamp};

/// An execution's waits for one event, or those of them that were for one object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SlowWait {
    /// What was waited for.
    pub event: EventName,
    /// The relation or the row.
    pub object: Option<ObjectName>,
    /// How often.
    pub calls: u64,
    /// How long in all.
    pub time: Nanos,
}

/// An execution that was slow, or much slower than its query's usual.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SlowExecution {
    /// Its session.
    pub session_id: SessionId,
    /// That one's process.
    pub pid: u32,
    /// Its number in the session.
    pub execution_id: u64,
    /// Who ran it.
    pub origin: Origin,
    /// Its query.
    pub queryid: Option<i64>,
    /// That one's text, or its own if it has no id.
    pub query: Option<Text>,
    /// When it began.
    pub started_at: Timestamp,
    /// How long it took.
    pub elapsed: Nanos,
    /// How it ended.
    pub outcome: Outcome,
    /// The scheduler's time on a processor, where that is known. It overlaps the waits.
    pub on_cpu: Option<Nanos>,
    /// Its time in the run queue, likewise.
    pub run_queue: Option<Nanos>,
    /// How many quicker executions of its query were slow too at about that time, and are not kept.
    pub more: u64,
    /// All its waits, by event. The longest are first.
    pub waits: Vec<SlowWait>,
    /// The longest of those once more, by event and object.
    pub objects: Vec<SlowWait>,
    key: QueryKey,
}

impl SlowExecution {
    /// Its time outside waits.
    pub fn cpu(&self) -> Nanos {
        self.elapsed - self.waits.iter().map(|wait| wait.time).sum()
    }
}

impl Question {
    /// The executions that were kept and ended in the window, in about that order. One passes a filter by event if it had
    /// that event. Each minute has room for so many. A window of over two days, or a [`step`](Self::step) of an hour or a
    /// day, gives those that the longer sums have room for.
    pub fn slow(&self, store: &Store) -> Result<Answer<SlowExecution>> {
        let window = self.window.in_whole_seconds();
        let usual = if window.length() > Nanos(2 * DAY as u64) { HOUR } else { MINUTE };
        let step = Some(self.step.unwrap_or(Nanos(usual as u64)).max(Nanos(MINUTE as u64)));
        // One that ended near an edge of the window may be in the second beyond.
        let wider = window.since - SECOND..window.until + SECOND;
        let wanted = Wanted { window: wider, step, origin: Timestamp(0), ..self.wanted(Lists::Slow)? };
        let (names, sieve, passed) = Default::default();
        let listing = Listing { question: Self { window, ..self.clone() }, names, sieve, passed };
        Ok(Answer::new(store, wanted, listing)?.asked_for(window))
    }
}

struct Listing {
    question: Question,
    names: Names,
    sieve: Sieve,
    /// The last is the next.
    passed: Vec<Slow>,
}

impl Summing<SlowExecution> for Listing {
    fn begin(&mut self, names: Names) -> Result<()> {
        self.sieve = Sieve::new(&self.question, &names)?;
        self.names = names;
        Ok(())
    }

    fn add(&mut self, interval: Interval, coverage: &mut Coverage) -> Result<()> {
        let (end, Window { since, until }) =
            (|slow: &Slow| slow.started_at + slow.elapsed, self.question.window);
        self.passed = interval.slow;
        self.passed.retain(|slow| (since..until).contains(&end(slow)) && self.sieve.admits_slow(slow));
        self.passed.sort_by_key(|slow| Reverse(end(slow)));
        coverage.total += self.passed.iter().map(|slow| slow.elapsed).sum();
        Ok(())
    }

    /// It covers no more than the window, whatever was read.
    fn finish(&mut self, coverage: &mut Coverage) -> Result<()> {
        let asked = self.question.window;
        coverage.gaps.retain(|gap| gap.overlaps(asked));
        coverage.period =
            coverage.period.filter(|found| found.window.overlaps(asked)).map(|Period { window, watched }| {
                let window =
                    Window { since: window.since.max(asked.since), until: window.until.min(asked.until) };
                Period { window, watched: watched.min(window.length()) }
            });
        Ok(())
    }

    fn next_row(&mut self) -> Option<SlowExecution> {
        let (mut slow, names) = (self.passed.pop()?, &self.names);
        slow.parts.retain(|part| self.question.may_name(names, slow.origin, part.object));
        slow.parts.sort_by_key(|part| Reverse(part.time));
        let wait = |&SlowPart { event, object, calls, time }: &SlowPart| SlowWait {
            event: names.events.get(event as usize).cloned().unwrap_or_else(EventName::overflow),
            object: names.objects.get(object as usize).map(ObjectName::of),
            calls,
            time,
        };
        let (waits, objects) = slow.parts.iter().map(wait).partition(|wait| wait.object.is_none());
        let key = match names.queries.get(slow.query as usize) {
            Some((Work::Query(key), _)) => *key,
            _ => QueryKey::default(),
        };
        let (session_id, pid) = names.sessions.get(slow.session as usize).copied().unwrap_or_default();
        Some(SlowExecution {
            session_id,
            pid,
            execution_id: slow.execution,
            origin: names.origins.get(slow.origin as usize).cloned().unwrap_or_default(),
            queryid: key.queryid,
            query: slow.statement,
            started_at: slow.started_at,
            elapsed: slow.elapsed,
            outcome: slow.outcome,
            on_cpu: slow.kernel.known().map(|it| it.on_cpu),
            run_queue: slow.kernel.known().map(|it| it.run_queue),
            more: slow.more,
            waits,
            objects,
            key,
        })
    }

    fn blank<'a>(&self, row: &'a mut SlowExecution) -> Option<Blank<'a>> {
        let end = row.started_at + row.elapsed;
        Some(Blank {
            key: row.key,
            window: Window { since: end, until: end + Nanos(MINUTE as u64) },
            text: &mut row.query,
        })
    }
}
