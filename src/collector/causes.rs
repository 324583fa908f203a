//! One session's waits by object, and its kept executions, until their origin is known.
//!
//! A file's tally is read or reported with its sums so far, and gives what is new. A lock wait is reported as it ends,
//! less any advance that it had while it lasted.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::gain::{Gain, Task};
use crate::format::cell::Tally;
use crate::format::files::{FILE_TALLIES, FileTally};
use crate::format::record::Subject;
use crate::format::reports::{Kept, LockWait};
use crate::history::thin_causes::keep_fairly;
use crate::model::{Object, Text};
use crate::reader::names::Names;
use crate::units::{Nanos, Ticks, WaitEvent};

/// With more than this, an object loses its page, and past twice as many it is `<other>`.
const MOST_OBJECTS: usize = 1 << 14;
const MOST_KEPT: usize = 64;
/// The locks that a kept execution names, and the waits whose advances are remembered.
const MOST_LOCKS: usize = 8;
/// In a lock's object, it stands for the waiter's database.
pub const OWN_DATABASE: u32 = u32::MAX;

pub type ObjectWaits = (WaitEvent, Object, Gain);

pub struct KeptExecution {
    pub kept: Kept,
    pub statement: Option<Text>,
    pub waits: Vec<Tally>,
    pub objects: Vec<ObjectWaits>,
    pub more: u64,
}

/// What goes on the sheet.
#[derive(Default)]
pub struct Found {
    pub objects: HashMap<(Task, WaitEvent, Option<Object>), Gain>,
    pub kept: Vec<KeptExecution>,
}

#[derive(Default)]
pub struct Causes {
    pub found: Found,
    /// For each place of a file's tally: the turn, and what that has given.
    files: Vec<(u64, Gain)>,
    /// When each lock wait that has had an advance began, and how much.
    advances: Vec<(Ticks, Nanos)>,
    last_lock_start: Ticks,
    /// The latest execution that waited for a lock, and for which longest.
    locks: (u64, Vec<ObjectWaits>),
}

fn gain(calls: u64, time: Nanos) -> Gain {
    Gain { calls, time, ..Gain::default() }
}

impl Causes {
    fn add(&mut self, task: Task, (event, object, gain): ObjectWaits) {
        let objects = &mut self.found.objects;
        let object = match objects.len() / MOST_OBJECTS {
            0 => Some(object),
            1 => Some(object.key.into()),
            _ => None,
        };
        if gain != Gain::default() {
            *objects.entry((task, event, object)).or_default() += gain;
        }
    }

    /// A tally may be read after a later report of it has been taken, and then adds nothing.
    pub fn take_file(&mut self, tally: &FileTally, turn: u64) {
        let at = turn as usize % FILE_TALLIES;
        self.files.resize(self.files.len().max(at + 1), Default::default());
        let (last_turn, given) = &mut self.files[at];
        if *last_turn < turn {
            (*last_turn, *given) = (turn, Gain::default());
        }
        if *last_turn == turn {
            let new = gain(tally.calls.saturating_sub(given.calls), tally.time - given.time);
            *given += new;
            self.add(
                tally.query().map_or(Task::Background, Task::Query),
                (tally.event(), tally.file().into(), new),
            );
        }
    }

    pub fn take_lock(&mut self, task: Task, wait: &LockWait, names: &Names) {
        let object = names.object(&wait.subject, OWN_DATABASE);
        let advance = self.advances.extract_if(.., |it| it.0 == wait.start).map(|it| it.1).sum();
        self.last_lock_start = self.last_lock_start.max(wait.start);
        self.add(task, (wait.event, object, gain(1, wait.time - advance)));

        let (execution, locks) = &mut self.locks;
        if std::mem::replace(execution, wait.execution) != wait.execution {
            locks.clear();
        }
        match locks.iter_mut().find(|it| (it.0, it.1) == (wait.event, object)) {
            Some((.., sum)) => *sum += gain(1, wait.time),
            None => locks.push((wait.event, object, gain(1, wait.time))),
        }
        locks.sort_by_key(|it| Reverse(it.2.time));
        locks.truncate(MOST_LOCKS);
    }

    /// For a wait that was in progress, and had lasted for `age`.
    pub fn advance_lock(
        &mut self,
        task: Task,
        (event, subject): (WaitEvent, &Subject),
        start: Ticks,
        age: Nanos,
        names: &Names,
    ) {
        if start <= self.last_lock_start {
            return;
        }
        let given: Nanos = self.advances.extract_if(.., |it| it.0 == start).map(|it| it.1).sum();
        self.advances.insert(0, (start, age.max(given)));
        self.advances.truncate(MOST_LOCKS);
        self.add(task, (event, names.object(subject, OWN_DATABASE), gain(0, age - given)));
    }

    pub fn take_kept(&mut self, kept: Kept, files: &[FileTally], statement: Option<Text>, waits: Vec<Tally>) {
        let locks =
            if self.locks.0 == kept.execution { std::mem::take(&mut self.locks.1) } else { Vec::new() };
        let files = files.iter().map(|it| (it.event(), it.file().into(), gain(it.calls, it.time)));
        let objects = files.chain(locks).filter(|it| it.2.calls != 0).collect();
        self.found.kept.push(KeptExecution { kept, statement, waits, objects, more: 0 });
        if self.found.kept.len() > 2 * MOST_KEPT {
            keep_fairly(&mut self.found.kept, MOST_KEPT, |it| (it.kept.query, it.kept.elapsed, &mut it.more));
        }
    }
}
