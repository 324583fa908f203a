//! What sessions say in the [journal](super::journal), and how each kind of report is spelled in words.
//!
//! A session's life is a row of *parts*: its executions, and what lies between two of them.

use super::cell::Tally;
use super::files::FileTally;
use super::journal::Journal;
use super::lane::{LANE_EVENTS, LaneSums};
use super::plain::{Label, ShortStatement};
use super::record::Subject;
use super::slot::{Identity, Progress, QueryKey};
use crate::model::Outcome;
use crate::scheduler::KernelTime;
use crate::units::{Nanos, SessionId, Ticks, WaitEvent};

const SHORT_PART: u16 = 1;
const LONG_PART: u16 = 2;
const LANE: u16 = 3;
const CHANGE: u16 = 4;
const END: u16 = 5;
const ZEROING: u16 = 6;
const FILE: u16 = 7;
const LOCK: u16 = 8;
const KERNEL: u16 = 9;
const KEPT: u16 = 10;
const KIND: u16 = 0xF;
/// The report names a query, and that is a parallel worker's.
const HAS_QUERY: u16 = 1 << 4;
const IS_WORKER: u16 = 1 << 5;
const OUTCOME_SHIFT: u16 = 8;

/// The number of a part: twice an execution's id, or one more for what follows that execution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartId(u64);

impl PartId {
    pub fn new(execution: u64, is_execution: bool) -> Self {
        Self(execution << 1 | u64::from(!is_execution))
    }

    pub fn of(progress: &Progress) -> Self {
        Self::new(progress.execution, progress.start.0 != 0)
    }
}

/// A part that has ended and went into no lane.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// `None` between executions.
    pub query: Option<QueryKey>,
    pub outcome: Outcome,
    pub cpu: Nanos,
    /// For one that the monitor may have seen in progress.
    pub bounds: Option<Bounds>,
}

/// Where in its session's life a part lies.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub id: PartId,
    /// The session's time outside waits when it began.
    pub unwaited: Nanos,
}

/// A part's waits for one event. With [`Bounds`], also the calls and the time in the event's cell after them.
pub type PartWait = (Tally, [u64; 2]);

/// A lane's sums so far.
#[derive(Clone, Copy, Debug)]
pub struct LaneReport {
    pub number: usize,
    pub turn: u64,
    pub query: QueryKey,
    pub sums: LaneSums,
}

/// What history tells sessions apart by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Who {
    pub dbid: u32,
    pub userid: u32,
    pub backend_type: Label,
    pub datname: Label,
    pub usename: Label,
    pub application_name: Label,
    pub client_addr: Label,
}

impl Who {
    pub fn new(identity: &Identity, client_addr: Label) -> Self {
        let &Identity { backend_type, datname, usename, application_name, .. } = identity;
        let (dbid, userid) = (identity.dbid as u32, identity.userid as u32);
        Self { dbid, userid, backend_type, datname, usename, application_name, client_addr }
    }

    /// Whether `next` is somebody else, and not just more of what a process learns of itself as it starts.
    pub fn is_replaced_by(&self, next: &Self) -> bool {
        let ids = [(self.dbid, next.dbid), (self.userid, next.userid)];
        let mut labels = self.labels().into_iter().zip(next.labels());
        self.application_name != next.application_name
            || ids.iter().any(|&(old, new)| old != 0 && old != new)
            || labels.any(|(old, new)| !old.bytes().is_empty() && old != new)
    }

    fn labels(&self) -> [&Label; 5] {
        [&self.backend_type, &self.datname, &self.usename, &self.application_name, &self.client_addr]
    }
}

/// Who a session has been up to some moment, and its time outside waits by then.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub pid: u32,
    pub who: Who,
    /// The version of the session's identity that says so.
    pub version: u64,
    pub unwaited: Nanos,
    /// The part of that which is `CPU*`.
    pub cpu: Nanos,
}

/// A session that is about to be folded.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub standing: Standing,
    /// The last reset of everything that its cells have seen.
    pub full_reset: u64,
    /// That of the execution in which it died.
    pub query: Option<QueryKey>,
}

/// A finished wait that had a subject.
#[derive(Clone, Copy, Debug, Default)]
pub struct LockWait {
    pub subject: Subject,
    pub event: WaitEvent,
    /// The execution that it was in, or 0.
    pub execution: u64,
    pub start: Ticks,
    pub time: Nanos,
}

/// Some of the scheduler's figures.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelShare {
    /// `None` outside statements.
    pub query: Option<QueryKey>,
    pub amount: KernelTime,
    /// All of the session's that has been shared out, this included. What no report claims is no statement's.
    pub so_far: KernelTime,
}

/// An execution that is worth keeping. Its report also has its files, its waits, and its text if it has no query id.
#[derive(Clone, Copy, Debug)]
pub struct Kept {
    pub query: QueryKey,
    pub execution: u64,
    pub start: Ticks,
    pub elapsed: Nanos,
    pub outcome: Outcome,
    pub kernel: KernelTime,
}

fn file_words(tally: &FileTally) -> [u64; 4] {
    [tally.calls, tally.time.0, tally.database_and_number, tally.tablespace_and_event]
}

fn query_flags(query: Option<QueryKey>) -> u16 {
    query.map_or(0, |query| HAS_QUERY | if query.worker != 0 { IS_WORKER } else { 0 })
}

fn first_words(session: SessionId, query: Option<QueryKey>) -> impl Iterator<Item = u64> {
    let query = query.unwrap_or_default();
    [session.0, query.queryid, query.database_and_role].into_iter()
}

fn tally_words(tally: Tally) -> [u64; 3] {
    [tally.key, tally.calls, tally.time.0]
}

fn standing_words(standing: &Standing) -> impl Iterator<Item = u64> {
    let &Standing { pid, ref who, version, unwaited, cpu } = standing;
    let lengths = who.labels().iter().rfold(0, |lengths, label| lengths << 4 | label.words().count() as u64);
    [
        lengths << 32 | u64::from(pid),
        version,
        unwaited.0,
        cpu.0,
        u64::from(who.dbid) << 32 | u64::from(who.userid),
    ]
    .into_iter()
    .chain(who.labels().into_iter().flat_map(Label::words))
}

/// All of these are safe in a hook.
impl Journal<'_> {
    #[inline]
    pub fn report_part<I: Iterator<Item = PartWait>>(
        &self,
        session: SessionId,
        part: &Part,
        waits: impl Fn() -> I,
    ) {
        let flags = query_flags(part.query) | (part.outcome as u16) << OUTCOME_SHIFT;
        let first = || first_words(session, part.query).chain([part.cpu.0]);
        match part.bounds {
            None => {
                self.append(SHORT_PART | flags, || first().chain(waits().flat_map(|(it, _)| tally_words(it))))
            }
            Some(Bounds { id, unwaited }) => self.append(LONG_PART | flags, || {
                let waits =
                    waits().flat_map(|(it, [calls, time])| [it.key, it.calls, it.time.0, calls, time]);
                first().chain([id.0, unwaited.0]).chain(waits)
            }),
        }
    }

    pub fn report_lane(&self, session: SessionId, lane: &LaneReport) {
        let LaneSums { cpu, elapsed, max, errors, waits, buckets } = &lane.sums;
        let waits = || waits.iter().copied().take_while(|tally| tally.key != 0);
        let which = lane.turn << 16 | (waits().count() as u64) << 8 | lane.number as u64;
        self.append(LANE | query_flags(Some(lane.query)), || {
            let counts = (0u64..).zip(buckets).filter(|&(_, &count)| count != 0);
            first_words(session, Some(lane.query))
                .chain([which, cpu.0, elapsed.0, max.0, *errors])
                .chain(waits().flat_map(tally_words))
                .chain(counts.map(|(bucket, count)| count << 8 | bucket))
        });
    }

    pub fn report_file(&self, session: SessionId, turn: u64, tally: &FileTally) {
        let query = tally.query();
        self.append(FILE | query_flags(query), || {
            first_words(session, query).chain(file_words(tally)).chain([turn])
        });
    }

    pub fn report_lock(&self, session: SessionId, query: Option<QueryKey>, wait: &LockWait) {
        let &LockWait { subject, event, execution, start, time } = wait;
        let (kind, [low, high]) = (subject.type_and_mode << 32 | u64::from(event.0), subject.packed_fields);
        let words = [kind, low, high, execution, start.0, time.0];
        self.append_words(LOCK, session, query, &words);
    }

    pub fn report_kernel(&self, session: SessionId, &KernelShare { query, amount, so_far }: &KernelShare) {
        let words = [amount.on_cpu.0, amount.run_queue.0, so_far.on_cpu.0, so_far.run_queue.0];
        self.append_words(KERNEL, session, query, &words);
    }

    #[inline(never)]
    fn append_words(&self, kind: u16, session: SessionId, query: Option<QueryKey>, words: &[u64]) {
        self.append(kind | query_flags(query), || first_words(session, query).chain(words.iter().copied()));
    }

    pub fn report_kept<I: Iterator<Item = Tally>>(
        &self,
        session: SessionId,
        kept: &Kept,
        (files, statement): (&[FileTally], &ShortStatement),
        waits: impl Fn() -> I,
    ) {
        let &Kept { query, execution, start, elapsed, outcome, kernel } = kept;
        let lengths = (statement.words().count() << 8 | files.len()) as u64;
        self.append(KEPT | query_flags(Some(query)) | (outcome as u16) << OUTCOME_SHIFT, || {
            first_words(session, Some(query))
                .chain([execution, start.0, elapsed.0, kernel.on_cpu.0, kernel.run_queue.0, lengths])
                .chain(files.iter().flat_map(file_words))
                .chain(statement.words())
                .chain(waits().flat_map(tally_words))
        });
    }

    /// For a session that is about to become somebody else.
    pub fn report_change(&self, session: SessionId, standing: &Standing) {
        self.append(CHANGE, || first_words(session, None).chain(standing_words(standing)));
    }

    /// For cells that have seen this reset of everything, and are about to be zeroed for a later one.
    pub fn report_zeroing<I: Iterator<Item = Tally>>(
        &self,
        session: SessionId,
        full_reset: u64,
        cells: impl Fn() -> I,
    ) {
        self.append(ZEROING, || {
            first_words(session, None).chain([full_reset]).chain(cells().flat_map(tally_words))
        });
    }

    /// `cells` are those that are load.
    pub fn report_end(&self, session: SessionId, end: &End, cells: &[Tally]) {
        self.append(END | query_flags(end.query), || {
            first_words(session, end.query)
                .chain(standing_words(&end.standing))
                .chain([end.full_reset])
                .chain(cells.iter().copied().flat_map(tally_words))
        });
    }
}

/// An entry of the journal, as the monitor reads it. It is used at once, so its size is no matter.
#[allow(clippy::large_enum_variant)]
pub enum Report<'a> {
    Part(Part, Waits<'a>),
    Lane(LaneReport),
    Change(Standing),
    Zeroing(u64, Waits<'a>),
    End(End, Waits<'a>),
    /// A tally so far, and its turn.
    File(FileTally, u64),
    Lock(Option<QueryKey>, LockWait),
    Kernel(KernelShare),
    Kept(Kept, Vec<FileTally>, ShortStatement, Waits<'a>),
}

/// The waits at the end of a report.
#[derive(Clone)]
pub struct Waits<'a>(std::slice::ChunksExact<'a, u64>);

impl Iterator for Waits<'_> {
    type Item = PartWait;
    fn next(&mut self) -> Option<PartWait> {
        let (&[key, calls, time], rest) = self.0.next()?.split_first_chunk()?;
        Some((Tally { key, calls, time: Nanos(time) }, rest.first_chunk().copied().unwrap_or_default()))
    }
}

struct Words<'a>(&'a [u64]);

impl<'a> Words<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u64; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn waits(self, words_each: usize) -> Waits<'a> {
        Waits(self.0.chunks_exact(words_each))
    }

    fn standing(&mut self) -> Option<Standing> {
        let [lengths_and_pid, version, unwaited, cpu, ids] = self.take()?;
        let mut label = |number: u64| {
            self.0.split_off(..(lengths_and_pid >> 32 >> (4 * number) & 0xF) as usize).map(Label::from_words)
        };
        let who = Who {
            dbid: (ids >> 32) as u32,
            userid: ids as u32,
            backend_type: label(0)?,
            datname: label(1)?,
            usename: label(2)?,
            application_name: label(3)?,
            client_addr: label(4)?,
        };
        Some(Standing {
            pid: lengths_and_pid as u32,
            who,
            version,
            unwaited: Nanos(unwaited),
            cpu: Nanos(cpu),
        })
    }

    fn file(&mut self, query: Option<QueryKey>) -> Option<FileTally> {
        let [calls, time, database_and_number, tablespace_and_event] = self.take()?;
        let of_query = FileTally::new(Default::default(), WaitEvent(0), query);
        Some(FileTally { calls, time: Nanos(time), database_and_number, tablespace_and_event, ..of_query })
    }

    fn kernel_time(&mut self) -> Option<KernelTime> {
        let [on_cpu, run_queue] = self.take()?.map(Nanos);
        Some(KernelTime { on_cpu, run_queue })
    }

    fn lock(&mut self) -> Option<LockWait> {
        let [kind, low, high, execution, start, time] = self.take()?;
        let subject = Subject { type_and_mode: kind >> 32, packed_fields: [low, high] };
        Some(LockWait {
            subject,
            event: WaitEvent(kind as u32),
            execution,
            start: Ticks(start),
            time: Nanos(time),
        })
    }

    fn kept(mut self, query: QueryKey, outcome: Outcome) -> Option<Report<'a>> {
        let ([execution, start, elapsed], kernel, [lengths]) =
            (self.take()?, self.kernel_time()?, self.take()?);
        let files = (0..lengths as u8).map(|_| self.file(None)).collect::<Option<_>>()?;
        let statement = ShortStatement::from_words(self.0.split_off(..(lengths >> 8) as usize)?);
        let kept = Kept { query, execution, start: Ticks(start), elapsed: Nanos(elapsed), outcome, kernel };
        Some(Report::Kept(kept, files, statement, self.waits(3)))
    }

    fn lane(mut self, query: QueryKey) -> Option<LaneReport> {
        let [which, cpu, elapsed, max, errors] = self.take()?;
        let mut sums = LaneSums {
            cpu: Nanos(cpu),
            elapsed: Nanos(elapsed),
            max: Nanos(max),
            errors,
            ..LaneSums::default()
        };
        for tally in &mut sums.waits[..usize::from((which >> 8) as u8).min(LANE_EVENTS)] {
            let [key, calls, time] = self.take()?;
            *tally = Tally { key, calls, time: Nanos(time) };
        }
        for &word in self.0 {
            *sums.buckets.get_mut(usize::from(word as u8))? = word >> 8;
        }
        Some(LaneReport { number: usize::from(which as u8), turn: which >> 16, query, sums })
    }
}

impl<'a> Report<'a> {
    /// The session that an entry is about, and what it says.
    pub fn decode(tag: u16, words: &'a [u64]) -> Option<(SessionId, Self)> {
        let mut words = Words(words);
        let [session, queryid, database_and_role] = words.take()?;
        let query = (tag & HAS_QUERY != 0).then_some(QueryKey {
            queryid,
            database_and_role,
            worker: (tag & IS_WORKER != 0).into(),
        });
        let outcome = Outcome::from_code((tag >> OUTCOME_SHIFT).into())?;
        let part = |cpu, bounds| Part { query, outcome, cpu: Nanos(cpu), bounds };
        let report = match tag & KIND {
            SHORT_PART => Self::Part(part(words.take::<1>()?[0], None), words.waits(3)),
            LONG_PART => {
                let [cpu, id, unwaited] = words.take()?;
                let bounds = Bounds { id: PartId(id), unwaited: Nanos(unwaited) };
                Self::Part(part(cpu, Some(bounds)), words.waits(5))
            }
            LANE => Self::Lane(words.lane(query?)?),
            CHANGE => Self::Change(words.standing()?),
            ZEROING => Self::Zeroing(words.take::<1>()?[0], words.waits(3)),
            END => Self::End(
                End { standing: words.standing()?, full_reset: words.take::<1>()?[0], query },
                words.waits(3),
            ),
            FILE => Self::File(words.file(query)?, words.take::<1>()?[0]),
            LOCK => Self::Lock(query, words.lock()?),
            KERNEL => Self::Kernel(KernelShare {
                query,
                amount: words.kernel_time()?,
                so_far: words.kernel_time()?,
            }),
            KEPT => words.kept(query?, outcome)?,
            _ => return None,
        };
        Some((SessionId(session), report))
    }
}
