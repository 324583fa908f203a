//! The monitor: the chores of a host's one background worker. Collection never depends on it, and it takes the
//! segment's lock only when it has found something to do.

pub mod blockers;
pub(crate) mod checks;
mod history;
pub(crate) mod naming;

use std::path::Path;
use std::sync::Arc;

use blockers::{PERIOD, Watcher};
use checks::Checks;
use history::Historian;
use naming::Naming;

use crate::history::recorder::Recorder;
use crate::history::write::keeper::Keeper;
use crate::history::write::limits::Limits;
use crate::model::RelationKey;
use crate::segment::Segment;
use crate::units::{Nanos, Timestamp};
use crate::{Error, Result};

/// It must be dropped by the thread that opened it.
pub struct Monitor {
    segment: Arc<Segment>,
    checks: Checks,
    historian: Historian,
    pub recorder: Recorder,
    keeper: Option<Keeper>,
    pub watcher: Watcher,
    naming: Naming,
}

impl Monitor {
    /// Fails if the segment has a monitor that is alive.
    pub fn open(segment: Arc<Segment>) -> Result<Self> {
        segment
            .header()
            .monitor
            .lock(Nanos(0))
            .ok_or(Error::InvalidArgument("the segment already has a monitor"))?;
        let (checks, historian) = (Checks::default(), Historian::new(&segment));
        let recorder = Recorder::new(segment.clone());
        Ok(Self {
            checks,
            historian,
            recorder,
            keeper: None,
            watcher: Watcher::new(segment.clone()),
            naming: Naming::default(),
            segment,
        })
    }

    /// Has history saved to disk from now on, or changes the limits.
    pub fn keep_history(&mut self, directory: &Path, limits: Limits) -> Result<()> {
        match &self.keeper {
            Some(keeper) if keeper.directory == directory => keeper.set_limits(limits),
            Some(_) => return Err(Error::InvalidArgument("a monitor's history directory cannot change")),
            None if self.segment.data_directory().is_none() => {
                return Err(Error::InvalidArgument(
                    "only a segment with a data directory has history on disk",
                ));
            }
            None => self.keeper = Keeper::start(self.segment.clone(), directory.into(), limits),
        }
        Ok(())
    }

    /// A database, and up to so many relations that the host should look up there now.
    pub fn relations_to_name(&mut self, most: usize) -> Option<(u32, Vec<RelationKey>)> {
        self.naming.next_batch(&self.segment, most, std::time::Instant::now())
    }

    /// Does what is due, and says how long to sleep.
    pub fn tick(&mut self, blockers_after: Option<Nanos>) -> Nanos {
        let segment = &*self.segment;
        let now = segment.clock.now();
        self.checks.tick(segment, now);
        let mut is_tidy = !segment.has_unretired();
        if (!is_tidy || segment.needed_anchor().is_some())
            && let Ok(locked) = segment.lock(PERIOD)
        {
            locked.retire_ended();
            locked.anchor();
            is_tidy = true;
        }
        // A death is dated by the heartbeat, so it must not pass one that has no date yet.
        if is_tidy {
            segment.header().heartbeat.set(now.0);
        }
        let next_drain = self.historian.tick(segment, &mut self.recorder).unwrap_or(PERIOD);
        self.keeper.iter_mut().for_each(Keeper::tick);
        let next_wait = self.watcher.look(blockers_after).unwrap_or(PERIOD);
        for (key, from) in self.recorder.take_relations().into_iter().chain(self.watcher.relations()) {
            self.naming.want(key, from);
        }
        next_wait.min(next_drain).min(Nanos(PERIOD.0 - Timestamp::now().0 as u64 % PERIOD.0))
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.historian.finish(&self.segment, &mut self.recorder);
        self.recorder.close_minute();
        self.keeper = None;
        let mutex = &self.segment.header().monitor;
        mutex.unlock();
        if mutex.is_held() {
            // Another thread's list of robust mutexes may still point into the mapping.
            std::mem::forget(self.segment.clone());
        }
    }
}
