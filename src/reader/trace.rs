//! From a ring's records to the entries of a trace, a batch at a time.
//!
//! A record says which execution it is part of, but not that execution's query, which may not have been known
//! yet; and after a gap it is unknown which nested statements are open. Both are found by looking ahead, at
//! records that are newer and so still there, or else in the slot. So is a nested statement's text that was in the gap.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;

use super::cursor::Cursor;
use super::names::Legend;
use super::sessions;
use crate::format::plain::readable;
use crate::format::record::{NESTED_TEXT, Record, SUBJECT, TEXT, TOTALS};
use crate::format::slot::{Nesting, Progress};
use crate::model::{Activity, Execution, Session, SessionState, Text, TraceEntry, TraceKind};
use crate::segment::Segment;
use crate::units::{SessionId, Timestamp};
use crate::{Error, Result};

const BATCH: usize = 8192;
/// Deeper nested statements are counted but not named.
const NAMED_DEPTH: usize = 256;

/// More texts than this are dropped, so that following a session takes bounded memory.
const MAX_TEXTS: usize = 1 << 14;

fn known(queryid: u64) -> Option<i64> {
    (queryid != 0).then_some(queryid as i64)
}

/// The execution that the last record was part of.
#[derive(Default)]
struct Current {
    id: u64,
    queryid: Option<i64>,
    /// It was still running when its query was looked up, so that may change.
    is_tentative: bool,
    depth: u32,
    nested: Vec<u64>,
}

impl Current {
    fn name(&mut self, depth: u32, queryid: u64) {
        if let Some(at) = (depth as usize).checked_sub(1).filter(|&at| at < NAMED_DEPTH) {
            self.nested.resize(self.nested.len().max(at + 1), 0);
            self.nested[at] = queryid;
        }
    }

    fn entry(&self, seq: u64, kind: TraceKind) -> TraceEntry {
        TraceEntry {
            seq,
            kind,
            execution_id: (self.id != 0).then_some(self.id),
            queryid: self.queryid,
            nested_queryid: self.nested.get((self.depth as usize).wrapping_sub(1)).copied().and_then(known),
            depth: self.depth,
            ..TraceEntry::default()
        }
    }
}

/// The texts that have been read.
#[derive(Default)]
struct Texts {
    /// The pieces that the latest records held, and the position after them.
    latest: Vec<u8>,
    next: u64,
    nested: BTreeMap<u64, Text>,
    /// The ring has not been searched since a gap.
    may_lack_some: bool,
}

impl Texts {
    /// Says whether the record was part of a text.
    fn take(&mut self, position: u64, record: Record) -> bool {
        if !matches!(record.kind(), TEXT | NESTED_TEXT) {
            return false;
        }
        if std::mem::replace(&mut self.next, position.wrapping_add(1)) != position {
            self.latest.clear();
        }
        if record.kind() == TEXT {
            record.add_to_text(&mut self.latest);
        } else if let Some(text) = self.whole() {
            self.nested.insert(record.queryid(), text);
        }
        true
    }

    /// For the record that follows a text's pieces.
    fn whole(&mut self) -> Option<Text> {
        let bytes = std::mem::take(&mut self.latest);
        (!bytes.is_empty()).then(|| readable(&bytes))
    }
}

/// The entries of one session's ring, oldest first.
pub struct Trace {
    cursor: Cursor,
    legend: Legend,
    epoch: u32,
    /// Where to stop, and the session as it was there and then. `None` while following a live session.
    end: Option<(u64, Session, Timestamp)>,
    is_finished: bool,
    batch: VecDeque<(u64, Record)>,
    /// Entries that are ready, ahead of the batch.
    ready: VecDeque<TraceEntry>,
    /// The slot, as it was just after the batch was copied.
    progress: Progress,
    /// The first half of an entry that takes two records.
    half: Option<Record>,
    current: Current,
    texts: Texts,
    /// How many more records may be looked ahead at. It keeps a damaged ring from taking quadratic time.
    foresight: u64,
}

impl Trace {
    pub(super) fn open(segment: &Arc<Segment>, id: SessionId, follow: bool) -> Result<Self> {
        let cursor = Cursor::open(segment.clone(), id)?;
        let (claim, places) = cursor.ring()?;
        let mut trace = Self {
            legend: Legend::of(segment),
            epoch: claim.body.epoch.get() as u32,
            end: None,
            is_finished: false,
            batch: VecDeque::new(),
            ready: VecDeque::new(),
            progress: Progress::default(),
            half: None,
            current: Current::default(),
            texts: Texts::default(),
            foresight: 4 * places.len() as u64,
            cursor,
        };
        if !follow {
            trace.fix_end()?;
        }
        trace.refill()?;
        Ok(trace)
    }

    /// Whether nothing more will come.
    pub fn is_finished(&self) -> bool {
        self.is_finished && self.ready.is_empty()
    }

    /// Stops the trace at what has been written by now.
    fn fix_end(&mut self) -> Result<()> {
        let before = self.cursor.written()?;
        let now = self.cursor.segment.clock.now();
        let mut session = sessions::one(&self.cursor.segment, self.cursor.id(), now, &self.legend)?;
        let read_at = session.ended_at.unwrap_or(self.legend.timeline.time_of(now));
        let written = self.cursor.written()?;
        if written != before {
            // What was unfinished may be in the ring by now, and must not be shown twice.
            let progress = self.cursor.ring()?.0.body.progress.read().unwrap_or_default();
            session.wait = None;
            session
                .execution
                .take_if(|execution| execution.id != progress.execution || progress.start.0 == 0);
        }
        self.end = Some((written, session, read_at));
        Ok(())
    }

    fn refill(&mut self) -> Result<()> {
        let segment = &self.cursor.segment;
        if self.end.is_none() && segment.state(self.cursor.ring()?.0.slot) != SessionState::Live {
            self.fix_end()?;
        }
        let (from, limit) = (self.cursor.position, self.end.as_ref().map_or(u64::MAX, |end| end.0));
        let batch = &mut self.batch;
        let run = self.cursor.read(BATCH, limit, |position, record| batch.push_back((position, record)))?;
        self.progress = self.cursor.ring()?.0.body.progress.read().unwrap_or_default();
        self.foresight = self.foresight.saturating_add(4 * self.batch.len() as u64);
        if self.end.is_none() && !run.is_empty() || self.legend.names.is_outdated(&self.cursor.segment) {
            self.legend = Legend::of(&self.cursor.segment);
        }
        if self.texts.nested.len() > MAX_TEXTS {
            (self.texts.nested, self.texts.may_lack_some) = (BTreeMap::new(), true);
        }
        if run.start > from {
            (self.texts.latest, self.texts.may_lack_some) = (Vec::new(), true);
            (self.half, self.current) = (None, Current::default());
            self.ready.push_back(TraceEntry {
                lost_records: run.start - from,
                ..self.current.entry(from, TraceKind::Lost)
            });
        } else if self.current.is_tentative {
            self.find_query();
        }
        if run.end == from
            && let Some((seq, session, read_at)) = self.end.take()
        {
            self.add_unfinished(seq, session, read_at);
            self.is_finished = true;
        }
        Ok(())
    }

    fn add_unfinished(&mut self, seq: u64, session: Session, read_at: Timestamp) {
        let execution = session.execution;
        if let Some(execution) = execution.as_ref().filter(|execution| execution.id != self.current.id) {
            self.current = Current { id: execution.id, ..Current::default() };
            self.find_nesting();
        }
        if let Some(execution) = &execution {
            self.current.queryid = execution.queryid;
        }
        if let Some(wait) = session.wait {
            let outside = Current::default();
            let within = if wait.activity == Activity::Execution { &self.current } else { &outside };
            self.ready.push_back(TraceEntry {
                started_at: Some(read_at - wait.age),
                event: Some(wait.event),
                duration: Some(wait.age),
                activity: Some(wait.activity),
                detail: wait.detail,
                ..within.entry(seq, TraceKind::UnfinishedWait)
            });
        }
        if let Some(execution) = execution {
            let entry = self.current.entry(seq.wrapping_add(1), TraceKind::UnfinishedExecution);
            let started_at = Some(execution.started_at + execution.elapsed);
            self.ready.push_back(TraceEntry { started_at, execution: Some(execution), ..entry });
        }
    }

    /// Shows `look` the rest of the current execution's records. Says whether they ran up to the ring's head.
    fn look_ahead(&mut self, mut look: impl FnMut(&mut Current, Record) -> ControlFlow<()>) -> bool {
        let mut current = std::mem::take(&mut self.current);
        let reached_head = self.read_ahead(|_, record| match record.execution() == current.id as u32 {
            true => look(&mut current, record),
            false => ControlFlow::Break(()),
        });
        self.current = current;
        reached_head
    }

    /// The same for all the records that are still to come.
    fn read_ahead(&mut self, mut look: impl FnMut(u64, Record) -> ControlFlow<()>) -> bool {
        let foresight = &mut self.foresight;
        let mut step = |(position, record)| match foresight.checked_sub(1) {
            Some(left) => {
                *foresight = left;
                look(position, record)
            }
            None => ControlFlow::Break(()),
        };
        if self.batch.iter().copied().try_for_each(&mut step).is_break() {
            return false;
        }
        let (mut ahead, mut records) = (self.cursor.clone(), Vec::new());
        let limit = ahead.written().unwrap_or(0);
        while ahead.position < limit {
            records.clear();
            let from = ahead.position;
            if !ahead
                .read(256, limit, |position, record| records.push((position, record)))
                .is_ok_and(|run| run.end > from)
                || records.iter().copied().try_for_each(&mut step).is_break()
            {
                return false;
            }
        }
        true
    }

    fn find_nested_text(&mut self, queryid: u64) -> Option<Text> {
        if !self.texts.nested.contains_key(&queryid) && std::mem::take(&mut self.texts.may_lack_some) {
            let mut later = Texts::default();
            self.read_ahead(|position, record| {
                later.take(position, record);
                let has_room = record.kind() != NESTED_TEXT
                    || later.nested.len() < MAX_TEXTS / 2 && crate::headroom::ensure().is_ok();
                if has_room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            self.texts.nested.extend(later.nested);
        }
        self.texts.nested.get(&queryid).cloned()
    }

    fn find_query(&mut self) {
        let current = &mut self.current;
        current.is_tentative = self.progress.execution == current.id && self.progress.start.0 != 0;
        if self.progress.execution == current.id {
            current.queryid = known(self.progress.query.queryid);
            return;
        }
        self.look_ahead(|current, record| match record.kind() {
            TOTALS => {
                current.queryid = known(record.queryid());
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
    }

    /// Works out which nested statements are open, from the ends that have no start.
    fn find_nesting(&mut self) {
        let nesting: Nesting =
            self.cursor.ring().ok().and_then(|(claim, _)| claim.body.nesting.read()).unwrap_or_default();
        // How many of those that are open now are still open at the record being looked at.
        let mut still_open = None;
        let reached_head = self.look_ahead(|current, record| {
            let is_end = record.kind() == TraceKind::NestedEnd as u8;
            if is_end || record.kind() == TraceKind::NestedStart as u8 {
                let (queryid, depth) = record.to_nested();
                let open = still_open.get_or_insert_with(|| {
                    current.depth = if is_end { depth } else { depth.saturating_sub(1) };
                    current.depth
                });
                if is_end && depth <= *open {
                    current.name(depth, queryid);
                    *open = depth.saturating_sub(1);
                }
            }
            if still_open == Some(0) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let depth = nesting.depth as u32;
        if reached_head && nesting.execution == self.current.id && still_open.is_none_or(|open| open == depth)
        {
            self.current.depth = self.current.depth.max(depth);
            self.current.name(depth, nesting.queryid);
        }
    }

    /// Moves on to the execution of the record at the front of the batch.
    fn enter(&mut self, record: &Record) {
        let (low, latest) = (record.execution(), self.progress.execution);
        self.current = Current::default();
        if low != 0 {
            // The slot's id is the nearest one whole. A start marker may be one ahead of it.
            self.current.id = latest.wrapping_add_signed((low.wrapping_sub(latest as u32) as i32).into());
            self.find_query();
            self.current.is_tentative |= self.current.id > latest;
            if record.kind() != TraceKind::ExecutionStart as u8 {
                self.find_nesting();
            }
        }
    }

    /// `None` for the first half of an entry, and for a kind of record from a later release.
    fn decode(&mut self, seq: u64, record: Record) -> Option<TraceEntry> {
        let half = self.half.take();
        if self.texts.take(seq, record) {
            return None;
        }
        if matches!(record.kind(), SUBJECT | TOTALS) {
            self.half = Some(record);
            return None;
        }
        let kind = TraceKind::from_code(record.kind().into())?;
        let mut detail = self.texts.whole();
        if matches!(kind, TraceKind::NestedStart | TraceKind::NestedEnd) {
            let (queryid, depth) = record.to_nested();
            self.current.depth = depth;
            self.current.name(depth, queryid);
            detail = self.find_nested_text(queryid);
        }
        let Legend { names, timeline } = &self.legend;
        let started_at = timeline.time_of(record.ticks());
        let mut entry = TraceEntry { started_at: Some(started_at), detail, ..self.current.entry(seq, kind) };
        match kind {
            TraceKind::Wait => {
                entry.event = Some(names.event(record.event(), self.epoch));
                entry.duration = Some(record.duration());
                entry.activity = Activity::from_code(record.activity_code().into());
                entry.detail =
                    half.filter(|half| half.kind() == SUBJECT).map(|half| names.describe(&half.to_subject()));
            }
            TraceKind::NestedEnd => self.current.depth = self.current.depth.saturating_sub(1),
            TraceKind::ExecutionEnd => {
                let ended = record.to_ended(half.filter(|half| half.kind() == TOTALS)?);
                entry.started_at = Some(started_at + ended.elapsed);
                entry.queryid = known(ended.queryid);
                entry.execution = Some(Execution {
                    id: self.current.id,
                    queryid: entry.queryid,
                    started_at,
                    elapsed: ended.elapsed,
                    waited: ended.waited,
                    waits: ended.waits,
                    outcome: ended.outcome,
                    ..Execution::default()
                });
            }
            TraceKind::Lost | TraceKind::UnfinishedWait | TraceKind::UnfinishedExecution => return None,
            _ => {}
        }
        Some(entry)
    }

    fn advance(&mut self) -> Result<Option<TraceEntry>> {
        loop {
            if let Some(entry) = self.ready.pop_front() {
                return Ok(Some(entry));
            }
            let Some(&(seq, record)) = self.batch.front() else {
                if self.is_finished {
                    return Ok(None);
                }
                self.refill()?;
                if self.batch.is_empty() && self.ready.is_empty() {
                    return Ok(None);
                }
                continue;
            };
            if record.execution() != self.current.id as u32 {
                self.enter(&record);
            }
            self.batch.pop_front();
            if let Some(entry) = self.decode(seq, record) {
                return Ok(Some(entry));
            }
        }
    }
}

impl Iterator for Trace {
    type Item = std::result::Result<TraceEntry, Error>;

    /// While following, `None` means only that there is nothing more yet.
    fn next(&mut self) -> Option<Self::Item> {
        let entry = self.advance().transpose();
        if let Some(Err(_)) = entry {
            self.is_finished = true;
            self.batch.clear();
        }
        entry
    }
}
