//! Making a segment.

use super::mapped::Store;
use super::plan::Plan;
use super::{Config, Locked, PATIENCE, Segment, files};
use crate::Result;
use crate::clock::{Clock, monotonic, monotonic_offset};
use crate::format::header::{Creation, FORMAT_VERSION, Setup};
use crate::format::mutex::kernel_marks_the_dead;
use crate::format::plain::Plain;
use crate::format::tables::{Size, Table, repair_tables};
use crate::model::LaterCounter;
use crate::units::{Nanos, Timestamp};

impl Segment {
    /// Makes a new segment, and holds its host mutex until [`Segment::release_host`].
    pub fn create(config: &Config) -> Result<Self> {
        let plan = Plan::new(config)?;
        let new = files::create_file(config)?;
        let clock = if config.monotonic_clock { Clock::MONOTONIC } else { Clock::best() };
        let creation = Creation {
            segment_id: new.segment_id,
            created_at: Timestamp::now(),
            created_ticks: clock.now(),
            created_monotonic: monotonic(),
            clock_is_counter: clock.is_counter.into(),
            clock_scale: clock.scale,
            max_bytes: plan.max_bytes,
            reserved_bytes: plan.reserved_bytes,
            file: new.id,
            data_directory: new.data_directory,
        };
        let made = Store::create(new.file, &new.path, &creation, &plan.tables)
            .and_then(|store| {
                setup(config).store(&store.header().setup);
                store
                    .header()
                    .cores
                    .set(std::thread::available_parallelism().map_or(0, |it| it.get() as u64));
                Self::set_up(Self {
                    store,
                    creation,
                    clock,
                    path: new.path.clone(),
                    is_copy: false,
                    pool: plan.pool,
                    repair: |_| (),
                })
            })
            .and_then(|segment| files::announce(&segment, config).map(|()| segment));
        match made {
            Ok(segment) => {
                segment.header().host.0.lock(Nanos(0));
                segment.later_counter(LaterCounter::UnreadableSegments).set(segment.notices().len() as u64);
                Ok(segment)
            }
            Err(error) => {
                let _ = std::fs::remove_file(&new.path);
                Err(error)
            }
        }
    }

    /// Commits what must never be missing, and opens the segment to readers.
    pub(crate) fn set_up(mut self) -> Result<Self> {
        self.repair = repair;
        let header = self.header();
        header.epoch.set(1);
        header.heartbeat.set(self.creation.created_ticks.0);
        for mutex in [&header.host.0, &header.monitor, &header.lock.0] {
            mutex.init();
        }
        {
            let locked = self.lock(PATIENCE)?;
            locked.commit_row(Table::NameKeys, 0)?;
            let is_log = |table: Table| matches!(table.size(), Size::Log { .. } | Size::Whole { .. });
            let mut logs = Table::ALL.iter().filter(|&&it| is_log(it) && self.store.capacity(it) != 0);
            logs.try_for_each(|&log| locked.commit_row(log, 0))?;
            locked.set_up_anchors()?;
            locked.set_up_totals()?;
            locked.set_up_queries()?;
        }
        header.version.release(FORMAT_VERSION.into());
        Ok(self)
    }
}

fn setup(config: &Config) -> Setup {
    let offset = monotonic_offset();
    Setup {
        history_seconds: config.history_seconds,
        max_queries: config.max_queries,
        lacks_robust_futexes: (!kernel_marks_the_dead()).into(),
        knows_monotonic_offset: offset.is_some().into(),
        monotonic_offset: offset.unwrap_or(0) as u64,
    }
}

fn repair(segment: &Segment) {
    let locked = Locked::already(segment);
    segment.store.finish_commit();
    repair_tables!(locked);
}
