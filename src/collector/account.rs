//! One session's account: what it has reported is exact, and the rest of its time follows from its cells.
//!
//! That rest is an *advance* on the part in progress, and is left out when the part is reported. An execution gets
//! none until it is too long for a lane, so that its report says where in the cells it lies.

use std::sync::Arc;

use foldhash::HashMap;

use super::balance::{Amount, Balances, Unnamed};
use super::causes::Causes;
use super::gain::{Gain, Task};
use super::sample::Seen;
use super::sheet::Sheet;
use crate::format::key::EventKey;
use crate::format::lane::{LANES, LONG};
use crate::format::reports::{End, KernelShare, LaneReport, Part, PartId, Report, Standing, Waits, Who};
use crate::format::slot::QueryKey;
use crate::histogram::Distribution;
use crate::history::model::ExecutionName;
use crate::model::{Activity, Outcome, SessionState};
use crate::reader::names::Names;
use crate::scheduler::{KernelTime, Schedstat};
use crate::segment::{Claim, Segment};
use crate::units::{Nanos, SessionId, Ticks};

/// The time since a client spoke goes to a statement if one follows. For so long it is left undecided.
const UNDECIDED: Nanos = Nanos::from_millis(100);
/// Later reports hide some of what was lost from the next reading, but not from so many.
const DOUBTS: u8 = 2;
/// Gains that wait for their origin. Any more lose their query, unless they are long.
const MOST_GAINS: usize = 8192;

/// The scheduler is asked about a session once it has had so much `CPU*` outside statements.
const BUSY: Nanos = Nanos::from_millis(5);

/// Which of a monitor's readings one is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    First,
    Usual,
    Last,
}

/// The part that has had an advance.
#[derive(Clone, Copy)]
struct Advanced {
    id: PartId,
    task: Task,
    /// How much of its waits that covers.
    waited: Nanos,
}

#[derive(Default)]
pub struct Account {
    pub seen: Option<Arc<Seen>>,
    /// The readings in a row that did not find the session.
    pub absences: u8,
    /// For so many more readings, what is left over cannot be told from the time of reports that were lost.
    doubts: u8,
    /// The last reading came too late to be taken.
    is_behind: bool,
    /// The waits that no report has claimed by the next reading are in history already, or in a gap.
    is_written_off: bool,
    /// The version of its identity at the last reading that was taken.
    read_version: Option<u64>,
    /// It has reported its end.
    is_closed: bool,
    /// All that `seen` shows has gone into history.
    is_square: bool,
    waits: Balances,
    /// The `CPU*` that has gone into history, and the time outside waits up to which all has.
    cpu: Nanos,
    unwaited: Nanos,
    advanced: Option<Advanced>,
    /// The latest part that was reported with its bounds.
    reported: Option<PartId>,
    /// The latest version of its identity that it has left behind.
    left_version: Option<u64>,
    lanes: [Option<Box<LaneReport>>; LANES],
    gains: HashMap<(Task, EventKey), Gain>,
    causes: Causes,
    /// The scheduler's figures that have gone into history, and the `CPU*` outside statements since they last grew.
    kernel: KernelTime,
    unread_cpu: Nanos,
}

impl Account {
    /// For when reports may have been lost.
    pub fn doubt(&mut self) {
        self.doubts = DOUBTS;
    }

    /// For when the last interval has been made up or left out. What it did not get from here is never to follow.
    pub fn write_off(&mut self) {
        self.is_written_off |= self.is_behind;
    }

    fn add(&mut self, task: Task, key: EventKey, gain: Gain) {
        let is_kept =
            self.gains.len() < MOST_GAINS || gain.time >= LONG || self.gains.contains_key(&(task, key));
        if gain != Gain::default() {
            *self.gains.entry((if is_kept { task } else { Task::Other }, key)).or_default() += gain;
        }
    }

    fn give_waits(&mut self, task: Task, key: EventKey, amount: Amount) {
        self.waits.give(key, amount);
        self.add(
            task,
            key,
            Gain { calls: amount.calls as u64, time: Nanos(amount.time as u64), ..Gain::default() },
        );
    }

    /// For waits that no report has claimed.
    fn give_owed(&mut self, task: Task, key: EventKey, amount: Amount) {
        match task {
            Task::Background | Task::Other if self.is_written_off => self.waits.give(key, amount),
            _ => self.give_waits(task, key, amount),
        }
    }

    fn give_cpu(&mut self, task: Task, gain: Gain) {
        self.cpu += gain.time;
        self.add(task, EventKey::CPU, gain);
    }

    /// Whose the time is that no report has claimed.
    fn rest(&self) -> Task {
        if self.doubts != 0 { Task::Other } else { Task::Background }
    }

    /// Gives `task` the `CPU*` that no report has claimed, up to a moment.
    fn give_cpu_until(&mut self, task: Task, unwaited: Nanos, cpu: Nanos) {
        self.unread_cpu += cpu - self.cpu;
        self.give_cpu(task, Gain { time: cpu - self.cpu, ..Gain::default() });
        self.unwaited = self.unwaited.max(unwaited);
    }

    /// Gives `task` up to `amount` of what the scheduler's figures have grown by, and the rest to no statement.
    fn give_kernel_time(&mut self, task: Task, amount: KernelTime, so_far: KernelTime) {
        let new = so_far - self.kernel;
        (self.kernel, self.unread_cpu) = (self.kernel + new, Nanos(0));
        self.add(task, EventKey::CPU, Gain { kernel: new.min(amount), ..Gain::default() });
        self.add(self.rest(), EventKey::CPU, Gain { kernel: new - amount, ..Gain::default() });
    }

    /// Asks the scheduler about a session whose work goes on, and so has not been reported.
    fn read_kernel_time(&mut self, claim: &Claim<'_>, pid: u32) -> Option<()> {
        let offset = claim.body.kernel_offset.read()?.known()?;
        let so_far = Schedstat::of_process(pid)?.read()? - offset;
        let is_same = claim.slot.life.is_held() && claim.body.kernel_offset.read()? == offset;
        (is_same && claim.slot.is_still(claim.id))
            .then(|| self.give_kernel_time(self.in_progress(), so_far, so_far))
    }

    /// Whose the work in progress is, as far as it has had an advance.
    fn in_progress(&self) -> Task {
        self.advanced.map_or(self.rest(), |advanced| advanced.task)
    }

    /// Puts the gains on the sheet, now that their origin is known, or will never be.
    fn settle(&mut self, id: SessionId, who: Option<(u32, &Who)>, version: Option<u64>, sheet: &mut Sheet) {
        // A change of its identity may be among the lost reports.
        let is_sure = self.doubts != DOUBTS || version.is_some() && version == self.read_version;
        sheet.add_all(id, who, is_sure, std::mem::take(&mut self.gains).into_iter());
        sheet.add_causes(id, who, is_sure, std::mem::take(&mut self.causes.found));
    }

    /// For a session that is gone, even if the report of that was lost.
    pub fn close(&mut self, id: SessionId, sheet: &mut Sheet) {
        let seen = self.seen.take();
        self.settle(id, seen.as_ref().map(|seen| (seen.pid, &seen.who)), None, sheet);
    }

    pub fn take(&mut self, id: SessionId, report: Report<'_>, names: &Names, sheet: &mut Sheet) {
        self.is_square = false;
        match report {
            _ if self.is_closed => {}
            Report::Part(part, waits) => self.take_part(&part, waits, sheet),
            Report::Lane(lane) => self.take_lane(&lane, sheet),
            Report::Change(Standing { pid, who, version, unwaited, cpu }) => {
                self.give_cpu_until(self.rest(), unwaited, cpu);
                self.left_version = Some(version);
                self.settle(id, Some((pid, &who)), Some(version), sheet);
            }
            Report::File(tally, turn) => self.causes.take_file(&tally, turn),
            Report::Lock(query, wait) => {
                let task = match (query, self.in_progress()) {
                    (Some(QueryKey { queryid: 0, .. }), unnamed @ Task::Unnamed(_)) => unnamed,
                    _ => query.map_or(Task::Background, Task::Query),
                };
                self.causes.take_lock(task, &wait, names);
            }
            Report::Kernel(KernelShare { query, amount, so_far }) => {
                self.give_kernel_time(query.map_or(Task::Background, Task::Query), amount, so_far)
            }
            Report::Kept(kept, files, statement, waits) => {
                self.causes.take_kept(kept, &files, statement.text(), waits.map(|(it, _)| it).collect())
            }
            Report::Zeroing(full_reset, cells) => self.waits.zero(full_reset, amounts(cells)),
            Report::End(end, cells) => {
                self.take_end(&end, cells, sheet);
                self.settle(
                    id,
                    Some((end.standing.pid, &end.standing.who)),
                    Some(end.standing.version),
                    sheet,
                );
                *self = Self { is_closed: true, ..Self::default() };
            }
        }
    }

    fn take_part(&mut self, part: &Part, waits: Waits<'_>, sheet: &mut Sheet) {
        let advanced = part.bounds.and_then(|bounds| self.advanced.take_if(|it| it.id == bounds.id));
        let task = part.query.map_or(Task::Background, |query| named(advanced, query, sheet));
        let mut cpu = part.cpu;
        if let Some(bounds) = part.bounds {
            self.reported = Some(bounds.id);
            cpu = cpu - (self.unwaited - bounds.unwaited);
        }
        let mut elapsed = part.cpu;
        for (tally, [calls, time]) in waits {
            let (key, whole) = (EventKey(tally.key), Amount::of(tally));
            let rest = match advanced.filter(|it| it.waited.0 != 0) {
                Some(_) => self.waits.since_advance(key, Amount::new(calls, Nanos(time))).min(whole),
                None => whole,
            };
            self.give_waits(task, key, rest);
            elapsed += tally.time;
        }
        let is_execution = part.query.is_some() && part.outcome.is_execution();
        self.give_cpu(
            task,
            Gain {
                calls: is_execution.into(),
                errors: (part.outcome == Outcome::Error).into(),
                time: cpu,
                ..Gain::default()
            },
        );
        if is_execution {
            sheet.latency(task).record(elapsed);
        }
    }

    /// A lane may be read after a later report of it has been taken, and then adds nothing.
    fn take_lane(&mut self, lane: &LaneReport, sheet: &mut Sheet) {
        let Some(place) = self.lanes.get_mut(lane.number) else { return };
        let mut last = match place.take() {
            Some(last) if last.turn >= lane.turn => last,
            _ => Box::new(LaneReport { sums: Default::default(), ..*lane }),
        };
        if last.turn == lane.turn && last.sums != lane.sums {
            let (task, then, now) = (Task::Query(lane.query), &mut last.sums, &lane.sums);
            let gained =
                |then: &mut u64, now: u64| now.saturating_sub(std::mem::replace(then, now.max(*then)));
            for (then, now) in then.waits.iter_mut().zip(now.waits).filter(|(_, now)| now.key != 0) {
                then.key = now.key;
                let (calls, time) =
                    (gained(&mut then.calls, now.calls), gained(&mut then.time.0, now.time.0));
                self.give_waits(task, EventKey(now.key), Amount::new(calls, Nanos(time)));
            }
            then.max = then.max.max(now.max);
            let total = Nanos(gained(&mut then.elapsed.0, now.elapsed.0));
            let mut executions = Distribution { total, max: then.max, ..Distribution::default() };
            for ((count, then), now) in executions.buckets.iter_mut().zip(&mut then.buckets).zip(now.buckets)
            {
                *count = gained(then, now);
            }
            let (errors, time) =
                (gained(&mut then.errors, now.errors), Nanos(gained(&mut then.cpu.0, now.cpu.0)));
            self.give_cpu(task, Gain { calls: executions.calls(), errors, time, ..Gain::default() });
            // That bounds the lane's longest by the buckets that have grown.
            sheet.latency(task).merge(&executions.since(&Distribution::default()));
        }
        self.lanes[lane.number] = Some(last);
    }

    fn take_end(&mut self, end: &End, cells: Waits<'_>, sheet: &mut Sheet) {
        let advanced = self.advanced.filter(|advanced| matches!(advanced.task, Task::Unnamed(_)));
        let task = match (end.query.filter(|_| self.doubts == 0), advanced) {
            (Some(query), Some(advanced)) if query == QueryKey::default() => advanced.task,
            (Some(query), _) => named(advanced, query, sheet),
            (None, _) => self.rest(),
        };
        if !self.waits.is_outdated(end.full_reset) {
            self.waits.count(end.full_reset, amounts(cells), None);
        }
        self.waits.owed().into_iter().for_each(|(key, amount)| self.give_owed(task, key, amount));
        self.give_cpu_until(task, end.standing.unwaited, end.standing.cpu);
    }

    /// Takes a reading that was made at `now`, after all reports from before it. The first and the last hold no time back.
    pub fn take_reading(
        &mut self,
        (segment, names): (&Segment, &Names),
        seen: Arc<Seen>,
        now: Ticks,
        turn: Turn,
        sheet: &mut Sheet,
    ) {
        self.absences = 0;
        if self.is_closed {
            return;
        }
        let is_same = self.seen.replace(seen.clone()).is_some_and(|last| Arc::ptr_eq(&last, &seen));
        let waiting = seen.active_wait(segment, now);
        if is_same && self.is_square && waiting.is_none() {
            self.doubts = 0;
            return;
        }
        if !is_same {
            seen.lanes.iter().for_each(|lane| self.take_lane(lane, sheet));
            seen.files.iter().for_each(|(tally, turn)| self.causes.take_file(tally, *turn));
        }
        // If it has become somebody else or zeroed its cells since, the reading is older than the account.
        if self.waits.is_outdated(seen.vitals.sample.ledger.full_reset)
            || turn != Turn::First && self.left_version >= Some(seen.version)
        {
            self.is_behind = true;
            return self.settle_if_still(&seen, sheet);
        }
        let claim = segment.session_at(seen.slot).filter(|claim| claim.id == seen.id);
        self.count(&seen, waiting);

        let (id, vitals) = (PartId::of(&seen.progress), &seen.vitals);
        let is_open = self.reported < Some(id);
        let unwaited = if is_open && seen.progress.start.0 != 0 {
            self.advance_execution(segment, &seen, waiting, turn, sheet)
        } else {
            let rest = self.rest();
            self.waits.owed().into_iter().for_each(|(key, amount)| self.give_owed(rest, key, amount));
            self.waits.mark_advance();
            self.advanced = is_open.then_some(Advanced { id, task: Task::Background, waited: Nanos(1) });
            vitals.unwaited - if turn != Turn::Usual { Nanos(0) } else { undecided(segment, &seen) }
        };
        self.give_cpu_until(self.rest(), unwaited, vitals.cpu - (vitals.unwaited - unwaited).min(vitals.cpu));
        if let Some((wait, subject)) =
            seen.lock.filter(|_| self.advanced.is_some() && vitals.state == SessionState::Live)
        {
            let age = segment.clock.scale.between(wait.start, wait.end.unwrap_or(now));
            self.causes.advance_lock(
                self.in_progress(),
                (wait.descriptor.event(), &subject),
                wait.start,
                age,
                names,
            );
        }
        let is_at_work = !is_same && (self.in_progress() != self.rest() || self.unread_cpu >= BUSY);
        if seen.is_collecting && (is_at_work || turn != Turn::Usual) {
            claim.and_then(|claim| self.read_kernel_time(&claim, seen.pid));
        }
        self.settle(seen.id, Some((seen.pid, &seen.who)), Some(seen.version), sheet);
        (self.is_square, self.is_behind, self.is_written_off) = (true, false, false);
        self.read_version = Some(seen.version);
        self.doubts = match claim.is_some_and(|claim| seen.is_current(segment, &claim)) {
            true => 0,
            // What it has reported since the reading is gone with all that came before history.
            false if turn == Turn::First && seen.progress.execution != 0 => 1,
            false => self.doubts.saturating_sub(1),
        };
    }

    fn settle_if_still(&mut self, seen: &Seen, sheet: &mut Sheet) {
        if self.left_version < Some(seen.version) {
            self.settle(seen.id, Some((seen.pid, &seen.who)), Some(seen.version), sheet);
        }
    }

    fn count(&mut self, seen: &Seen, waiting: Option<(EventKey, Nanos)>) {
        let sample = &seen.vitals.sample;
        let age = |of: EventKey| waiting.filter(|&(key, _)| key == of).map_or(Nanos(0), |(_, age)| age);
        let cells = seen.cells.held_sums().filter(|(key, ..)| !key.is_idle());
        let cells = cells.map(|(key, calls, time)| (key, Amount::new(calls, time + age(key))));
        let unnamed =
            waiting.filter(|(key, _)| key.is_overflow()).zip(sample.wait).map(|((key, age), wait)| Unnamed {
                key,
                event: wait.descriptor.event(),
                amount: Amount::new(0, age),
            });
        self.waits.count(sample.ledger.full_reset, cells, unnamed);
    }

    /// Gives the execution in progress what it may have so far. Returns the time outside waits that is decided.
    fn advance_execution(
        &mut self,
        segment: &Segment,
        seen: &Seen,
        waiting: Option<(EventKey, Nanos)>,
        turn: Turn,
        sheet: &mut Sheet,
    ) -> Nanos {
        let (progress, vitals, id) = (&seen.progress, &seen.vitals, PartId::of(&seen.progress));
        let age = waiting.map_or(Nanos(0), |(_, age)| age);
        let (waited, cpu) =
            (vitals.waited + age - progress.waited_before, vitals.unwaited - seen.unwaited_before);
        let before = self.advanced.filter(|advanced| advanced.id == id);
        let mut advanced = before.unwrap_or(Advanced { id, task: Task::Other, waited: Nanos(0) });
        let is_long = waited + cpu >= LONG || turn != Turn::Usual;
        if is_long && progress.query != QueryKey::default() {
            advanced.task = named(before, progress.query, sheet);
        } else if is_long {
            let name = ExecutionName { started_at: segment.time_of(progress.start), pid: seen.pid };
            advanced.task = before.map_or(Task::Unnamed(name), |before| before.task);
        }

        let (owed, rest) = (self.waits.owed(), self.rest());
        if waited >= LONG || turn != Turn::Usual {
            // More than it has waited is owed only if reports were lost. Then only the wait in progress is known.
            let is_clear = owed.iter().map(|(_, amount)| Nanos(amount.time as u64)).sum::<Nanos>()
                <= waited - advanced.waited;
            for (key, amount) in owed {
                let in_progress =
                    waiting.filter(|wait| wait.0 == key).map_or(Amount::ZERO, |_| Amount::new(0, age));
                let own = if is_clear { amount } else { amount.min(in_progress) };
                self.give_waits(advanced.task, key, own);
                self.give_owed(Task::Other, key, amount - own);
            }
            self.waits.mark_advance();
            advanced.waited = waited.max(Nanos(1));
        } else {
            let held = Amount::new(vitals.calls.saturating_sub(progress.calls_before), waited);
            owed.into_iter().for_each(|(key, amount)| self.give_owed(rest, key, (amount - held).positive()));
        }

        self.advanced = is_long.then_some(advanced);
        if !is_long {
            return seen.unwaited_before.min(vitals.unwaited);
        }
        let time = vitals.unwaited - seen.unwaited_before.max(self.unwaited);
        self.give_cpu(advanced.task, Gain { time, ..Gain::default() });
        vitals.unwaited
    }
}

fn amounts(cells: Waits<'_>) -> impl Iterator<Item = (EventKey, Amount)> + Clone {
    cells.map(|(cell, _)| (EventKey(cell.key), Amount::of(cell)))
}

/// The task of an execution whose query is `query`. If it had an advance with no name, says what that was.
fn named(advanced: Option<Advanced>, query: QueryKey, sheet: &mut Sheet) -> Task {
    if let Some(Advanced { task: Task::Unnamed(name), .. }) = advanced {
        sheet.name_late(name, query);
    }
    Task::Query(query)
}

/// How much of the latest time outside waits may yet turn out to be an execution's, which starts at the boundary.
fn undecided(segment: &Segment, seen: &Seen) -> Nanos {
    let vitals = &seen.vitals;
    if vitals.unfinished.is_some() || vitals.state != SessionState::Live || !seen.is_collecting {
        return Nanos(0);
    }
    let latest = vitals.sample.wait.and_then(|wait| Some((wait.descriptor.activity(), wait.end?)));
    let since = |end| segment.clock.scale.between(end, vitals.at);
    match latest {
        Some((Activity::Idle | Activity::IdleInTransaction, end)) => since(end).min(UNDECIDED),
        Some((_, end)) => since(end).min(LONG),
        None => LONG,
    }
}
