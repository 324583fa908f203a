//! What a host says of its locks, and who blocks whom by that.

#![allow(non_camel_case_types)]

use std::collections::{BTreeMap, BTreeSet};

use crate::format::plain::{Label, ShortStatement};
use crate::format::record::Subject;
use crate::format::slot::BLOCKERS_PER_WAIT;
use crate::units::Timestamp;

/// A process that holds a lock, or one that waits for it. One that does both is listed twice. This struct never
/// grows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct waitscope_lock_member {
    /// For a waiter, when it began to wait, in nanoseconds since 1970.
    pub waiting_since_ns: i64,
    /// Its process, or 0 for a transaction that has none.
    pub pid: u32,
    /// The leader of its group, or 0. Members of a group do not block each other, and block others as their leader.
    pub leader_pid: u32,
    /// Its transaction, or 0.
    pub xid: u32,
    /// Its database.
    pub dbid: u32,
    /// Its role.
    pub userid: u32,
    /// For a holder, a bit for each mode that it holds.
    pub held_modes: u32,
    /// For a waiter, a bit for each mode that conflicts with the one that it wants.
    pub conflicting_modes: u32,
    /// For a waiter, the mode that it wants, from 1 to 31. For a holder, 0.
    pub wanted_mode: u8,
    /// Whether the process is waiting for this or any other lock.
    pub is_waiting: bool,
}

/// A lock at one moment. Its waiters are in the order of their queue.
pub struct LockCopy<'a> {
    pub subject: Subject,
    pub members: &'a [waitscope_lock_member],
}

pub enum Lookup<'a> {
    Copied(LockCopy<'a>),
    NotWaiting,
    /// It could not be copied without queueing.
    Busy,
}

/// What a process is, and what it is doing. What is not known is empty or 0.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Description {
    pub usename: Label,
    pub backend_type: Label,
    pub client_addr: Label,
    pub application_name: Label,
    pub xact_start: Timestamp,
    pub state: Label,
    pub query: ShortStatement,
}

pub trait LockManager: Send {
    /// The lock that a process waits for.
    fn copy_lock(&mut self, pid: u32) -> Lookup<'_>;

    fn describe(&mut self, process: &Process) -> Description;
}

/// A process, or a transaction that has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub xid: u32,
    pub userid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProcessId {
    Pid(u32),
    Transaction(u32),
}

impl Process {
    pub fn id(&self) -> ProcessId {
        if self.pid == 0 { ProcessId::Transaction(self.xid) } else { ProcessId::Pid(self.pid) }
    }

    fn group_of(member: &waitscope_lock_member) -> Self {
        let &waitscope_lock_member { pid, leader_pid, xid, userid, .. } = member;
        Self { pid: if leader_pid == 0 { pid } else { leader_pid }, xid, userid }
    }
}

/// Who blocks one waiter: the holders first, then those ahead of it in the queue.
#[derive(Default)]
pub struct Blockers {
    pub first: Vec<Process>,
    /// How many there are besides.
    pub more: usize,
}

impl Blockers {
    pub fn of(all: impl Iterator<Item = Process>, count: usize) -> Self {
        let first: Vec<_> = all.take(BLOCKERS_PER_WAIT).collect();
        Self { more: count.saturating_sub(first.len()), first }
    }
}

/// The members so far that conflict with one mode, each group once.
#[derive(Default)]
struct Conflicting {
    in_order: Vec<Process>,
    ids: BTreeSet<ProcessId>,
    /// How many members have been looked at.
    seen: usize,
}

impl LockCopy<'_> {
    /// Each waiter and its blockers, in the order of the queue. The work grows only as the queue does.
    pub fn queue(&self) -> impl Iterator<Item = (&waitscope_lock_member, Blockers)> {
        let (mut members, waiters): (Vec<&waitscope_lock_member>, Vec<_>) =
            self.members.iter().partition(|it| it.wanted_mode == 0);
        let mut by_modes = BTreeMap::<u32, Conflicting>::new();
        waiters.into_iter().map(move |waiter| {
            let Conflicting { in_order, ids, seen } = by_modes.entry(waiter.conflicting_modes).or_default();
            for &member in &members[std::mem::replace(seen, members.len())..] {
                let modes =
                    if member.wanted_mode == 0 { member.held_modes } else { 1 << (member.wanted_mode % 32) };
                let process = Process::group_of(member);
                if modes & waiter.conflicting_modes != 0 && ids.insert(process.id()) {
                    in_order.push(process);
                }
            }
            members.push(waiter);
            let own = Process::group_of(waiter).id();
            let others = in_order.iter().copied().filter(|process| process.id() != own);
            (waiter, Blockers::of(others, ids.len() - usize::from(ids.contains(&own))))
        })
    }
}
