//! Which relation's file a wait is on. All of this runs in hooks, or between them.
//!
//! The wrapper of a call says which file it is on. The writer finds the tally for that file, the event and the query,
//! and the wait is added there as it is settled. Each open file remembers its last tally, which holds for as long as
//! the writer's `stamp` does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Writer;
use crate::format::files::{FILE_TALLIES, FilePlace, FileTallies, FileTally};
use crate::model::RelationKey;
use crate::units::{Nanos, SessionId, WaitEvent};

/// The files that a kept execution names.
pub const HEAVIEST_FILES: usize = 8;
const STAMP_STEP: u64 = 1 << 32;

/// What is known of one descriptor. Only one thread uses it.
#[repr(align(32))]
pub struct OpenFile {
    /// The writer's stamp and the event for which `place` was found.
    found_for: AtomicU64,
    place: AtomicU32,
    /// A [`RelationKey`], or zeros.
    key: [AtomicU32; 3],
}

impl OpenFile {
    pub const fn closed() -> Self {
        Self { found_for: AtomicU64::new(0), place: AtomicU32::new(0), key: [const { AtomicU32::new(0) }; 3] }
    }

    pub fn set(&self, key: Option<RelationKey>) {
        let RelationKey { dbid, tablespace, number } = key.unwrap_or_default();
        self.found_for.store(0, Relaxed);
        self.key.iter().zip([dbid, tablespace, number]).for_each(|(word, value)| word.store(value, Relaxed));
    }

    #[inline(always)]
    fn key(&self) -> Option<RelationKey> {
        let [dbid, tablespace, number] = self.key.each_ref().map(|word| word.load(Relaxed));
        (number != 0).then_some(RelationKey { dbid, tablespace, number })
    }
}

/// What a tally held before an execution first added to it.
#[derive(Clone, Copy, Default)]
struct Before {
    execution: u64,
    calls: u64,
    time: Nanos,
}

/// An execution's heaviest shares in the tallies that have given up their places.
#[derive(Default)]
struct Displaced {
    execution: u64,
    heaviest: [FileTally; HEAVIEST_FILES],
}

impl Displaced {
    fn of(&self, execution: u64) -> [FileTally; HEAVIEST_FILES] {
        if self.execution == execution { self.heaviest } else { Default::default() }
    }
}

fn keep_if_heavy(heaviest: &mut [FileTally; HEAVIEST_FILES], share: FileTally) {
    if let Some(same) =
        heaviest.iter_mut().find(|it| (it.file(), it.event()) == (share.file(), share.event()))
    {
        (same.calls, same.time) = (same.calls.wrapping_add(share.calls), same.time + share.time);
    } else if let Some(lightest) = heaviest.iter_mut().min_by_key(|it| (it.calls != 0, it.time))
        && (lightest.calls == 0 || lightest.time < share.time)
    {
        *lightest = share;
    }
}

#[repr(C)]
pub struct Files {
    /// Changes with the query, and when a tally gives up its place. Its low half is 0.
    stamp: u64,
    tallies: FileTallies<'static>,
    hashes: [u16; FILE_TALLIES],
    before: [Before; FILE_TALLIES],
    displaced: Displaced,
}

fn hash(tally: &FileTally) -> u16 {
    let mixed = tally.database_and_number ^ tally.tablespace_and_event.rotate_left(24) ^ tally.queryid;
    (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) as u16
}

impl Files {
    pub fn new(id: SessionId, tallies: FileTallies<'static>) -> Self {
        // Far from that of an earlier writer in this process, whose files may still be open.
        let stamp = id.0.wrapping_mul(0x9E37_79B9).wrapping_mul(STAMP_STEP);
        Self {
            stamp,
            tallies,
            hashes: [0; FILE_TALLIES],
            before: [Before::default(); FILE_TALLIES],
            displaced: Displaced::default(),
        }
    }

    /// Has each file look for its tally again.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.stamp = self.stamp.wrapping_add(STAMP_STEP);
    }

    fn in_use(&self) -> usize {
        self.tallies.taken.get().min(FILE_TALLIES as u64) as usize
    }

    /// `likely` is tried first.
    fn find(&self, wanted: &FileTally, likely: usize) -> Option<usize> {
        let (used, hash) = (self.in_use(), hash(wanted));
        let is_it = |&at: &usize| {
            self.hashes[at % FILE_TALLIES] == hash
                && self.tallies.place(at as u64).current().emptied() == *wanted
        };
        Some(likely).filter(|&at| at < used).filter(is_it).or_else(|| (0..used).find(is_it))
    }

    /// What the execution that last added to a tally has added.
    fn share_in(&self, at: usize) -> FileTally {
        let (now, before) = (self.tallies.places[at].current(), self.before[at]);
        FileTally { calls: now.calls.wrapping_sub(before.calls), time: now.time - before.time, ..now }
    }

    /// An execution's share of the tallies that it added most to. The rest of them have no calls.
    pub fn heaviest(&self, execution: u64) -> [FileTally; HEAVIEST_FILES] {
        let mut heaviest = self.displaced.of(execution);
        let own = (0..FILE_TALLIES).filter(|&at| self.before[at].execution == execution);
        own.for_each(|at| keep_if_heavy(&mut heaviest, self.share_in(at)));
        heaviest
    }
}

impl Writer {
    /// The tally for the open wait, which is for `event` and on `file`.
    #[inline(always)]
    pub(super) fn tally_of(&mut self, file: &OpenFile, event: WaitEvent) -> Option<&'static FilePlace> {
        if file.found_for.load(Relaxed) != self.files.stamp | u64::from(event.0) {
            std::hint::cold_path();
            return self.find_tally(file, file.key()?, event);
        }
        Some(self.files.tallies.place(file.place.load(Relaxed).into()))
    }

    #[inline(never)]
    fn find_tally(
        &mut self,
        file: &OpenFile,
        key: RelationKey,
        event: WaitEvent,
    ) -> Option<&'static FilePlace> {
        let execution = self.tracker.execution();
        let wanted = FileTally::new(key, event, (execution != 0).then_some(self.tracker.query));
        let at = self.files.find(&wanted, file.place.load(Relaxed) as usize);
        let at = at.unwrap_or_else(|| self.begin_tally(&wanted)) % FILE_TALLIES;
        let (place, before) = (&self.files.tallies.places[at], &mut self.files.before[at]);
        if before.execution != execution {
            let FileTally { calls, time, .. } = place.current();
            *before = Before { execution, calls, time };
        }
        file.place.store(at as u32, Relaxed);
        file.found_for.store(self.files.stamp | u64::from(event.0), Relaxed);
        Some(place)
    }

    #[cold]
    fn begin_tally(&mut self, wanted: &FileTally) -> usize {
        let files = &mut self.files;
        if let Some(oldest) = files.tallies.taken.get().checked_sub(FILE_TALLIES as u64) {
            self.segment.report_file(&self.claim, files.tallies, oldest);
            files.forget();
            let (at, execution) = (oldest as usize % FILE_TALLIES, self.tracker.execution());
            if execution != 0 && files.before[at].execution == execution {
                let mut heaviest = files.displaced.of(execution);
                keep_if_heavy(&mut heaviest, files.share_in(at));
                files.displaced = Displaced { execution, heaviest };
            }
        }
        let at = files.tallies.begin(wanted) as usize % FILE_TALLIES;
        (files.hashes[at], files.before[at]) = (hash(wanted), Before::default());
        at
    }
}
