//! The totals of the sessions that have ended, by backend type and event.
//!
//! Each row has two versions, stamped with the fold that wrote them. Fold n+1 writes the spare version of
//! each row that it touches, stamps the session's slot, and then commits by storing n+1 as the number of
//! folds. So at fold n, a session is in the totals exactly if its slot is stamped n or less, or is no longer
//! its own; a fold that was cut short shows nowhere.
//!
//! FOLD: a version that counts at fold n is next overwritten by fold n+2 at the earliest, after n+1 has been
//! committed. A reader therefore checks only that the number of folds has not changed.

use super::names::NameKind;
use super::{Claim, Locked, Segment};
use crate::format::cell::Tally;
use crate::format::key::EventKey;
use crate::format::stats::{CELLS, CellReading, FullReset};
use crate::format::tables::{Table, TotalKey, TotalRow};
use crate::histogram::Distribution;
use crate::model::Counter;
use crate::sync::{attempts, before_overwrite, before_recheck};
use crate::units::{Nanos, Ticks};
use crate::{Error, Result};

/// The backend type of the rows that are always there, for when no other can be made.
const ANY_TYPE: u64 = 0;
const FALLBACK_ROWS: [EventKey; 3] = [EventKey::overflow(false), EventKey::overflow(true), EventKey::CPU];
const ATTEMPTS: usize = 1000;

/// One row of the totals. For [`EventKey::CPU`] only the total means anything.
#[derive(Clone, Debug, Default)]
pub struct Total {
    pub backend_type: u64,
    pub key: EventKey,
    pub stats: Distribution,
    fold: u64,
}

/// Which version of a row counts when `folds` are committed, and the fold that wrote it.
fn current_version(key: &TotalKey, folds: u64, full_reset: &FullReset) -> Option<(usize, u64)> {
    let stamps = key.folds.iter().map(|stamp| stamp.get()).enumerate();
    stamps.filter(|&(_, fold)| full_reset.fold < fold && fold <= folds).max_by_key(|&(_, fold)| fold)
}

impl Segment {
    /// Reads the totals as of one fold, and sets `is_folded` for those of `sessions` that they include.
    pub fn read_totals(
        &self,
        full_reset: &FullReset,
        sessions: &[Claim<'_>],
        is_folded: &mut [bool],
    ) -> Result<Vec<Total>> {
        let folds_word = &self.header().guarded.0.folds;
        let mut totals: Vec<Total> = Vec::new();
        for _ in attempts(ATTEMPTS) {
            let folds = folds_word.acquire();
            let used = self.used(Table::TotalKeys).min(self.store.plausible_rows(Table::TotalRows));
            totals.try_reserve(used.saturating_sub(totals.len()))?;
            totals.resize(used, Total::default());
            for (index, total) in totals.iter_mut().enumerate() {
                let (Some(key), Some(row)) =
                    (self.store.row::<TotalKey>(index), self.store.row::<TotalRow>(index))
                else {
                    continue;
                };
                let Some((version, fold)) = current_version(key, folds, full_reset) else { continue };
                // A retry copies only the rows that have changed, so it soon outruns the folds. A torn copy
                // is among them: a version is overwritten only after a later one has been committed.
                if total.fold != fold {
                    let (backend_type, event) = (key.backend_type.get(), EventKey(key.event.get()));
                    *total = Total { backend_type, key: event, stats: row.0[version].load(), fold };
                }
            }
            for (claim, is_folded) in sessions.iter().zip(&mut *is_folded) {
                *is_folded =
                    (1..=folds).contains(&claim.slot.folded_in.get()) || !claim.slot.is_still(claim.id);
            }
            // FOLD: pairs with the fence in `fold_session`. It also orders the caller's second look at the full reset.
            before_recheck();
            if folds_word.get() == folds {
                totals.retain(|total| total.fold != 0);
                return Ok(totals);
            }
        }
        Err(Error::Busy)
    }

    /// Whether any totals read after this include the session.
    pub fn is_in_totals(&self, claim: &Claim<'_>) -> bool {
        // In this order, the stamp cannot be that of a fold which was undone and whose number was used again.
        let folds = self.header().guarded.0.folds.acquire();
        (1..=folds).contains(&claim.slot.folded_in.get())
    }

    /// The time that a session has collected for, up to `now`.
    pub fn collected_time(&self, claim: &Claim<'_>, now: Ticks) -> Nanos {
        let capture = claim.body.capture.read().unwrap_or_default();
        capture.before
            + if capture.level == 0 { Nanos(0) } else { self.clock.scale.between(capture.since, now) }
    }
}

impl Locked<'_> {
    pub(super) fn set_up_totals(&self) -> Result<()> {
        FALLBACK_ROWS.iter().try_for_each(|&key| self.total_row(ANY_TYPE, key).map(drop))
    }

    /// Adds an ended session to the totals. Allocates nothing.
    pub(super) fn fold_session(&self, claim: &Claim<'_>) {
        let fold = self.guarded().folds.get() + 1;
        let full_reset = self.header().full_reset.current();
        let backend_type =
            self.intern(NameKind::BackendType, claim.body.identity.current().backend_type.bytes());
        // FOLD: a reader that sees a stamp or a count of this fold also sees that the last was committed.
        before_overwrite();
        let stats = &claim.body.stats;
        if let Some(sample) = stats.sample(true) {
            let (mut waited, mut cell) = (sample.ledger.waited, CellReading::default());
            let (mut load, mut loaded) = ([Tally::default(); CELLS], 0);
            let (unfinished, ended_at) = (sample.wait.filter(|wait| !wait.is_finished), self.ended_at(claim));
            for index in 0..sample.used {
                stats.read_cell(index, &sample, &full_reset, self.clock.scale, &mut cell);
                waited += cell.waited;
                if !cell.key.is_idle() {
                    // History has the wait that it died in, which the statistics do not.
                    let last = unfinished.filter(|wait| wait.descriptor.cell() == index);
                    let age = last.map_or(Nanos(0), |wait| self.clock.scale.between(wait.start, ended_at));
                    load[loaded] = Tally { key: cell.key.0, calls: cell.calls, time: cell.waited + age };
                    loaded += 1;
                }
                if cell.stats.calls() != 0 {
                    self.add_to_total(
                        backend_type,
                        cell.key,
                        cell.stats.to_distribution(),
                        fold,
                        &full_reset,
                    );
                }
            }
            let unwaited =
                self.collected_time(claim, unfinished.map_or(ended_at, |wait| wait.start)) - waited;
            let cpu = Distribution { total: claim.body.cpu.read(unwaited), ..Distribution::default() };
            self.add_to_total(backend_type, EventKey::CPU, cpu, fold, &full_reset);
            self.report_end(claim, unwaited, &load[..loaded]);
        }
        claim.slot.folded_in.set(fold);
        self.guarded().folds.release(fold);
    }

    fn add_to_total(
        &self,
        backend_type: u64,
        key: EventKey,
        mut sum: Distribution,
        fold: u64,
        full_reset: &FullReset,
    ) {
        let found = self.total_row(backend_type, key).or_else(|_| {
            self.counter(Counter::OverflowTotals).add(1);
            self.total_row(
                ANY_TYPE,
                if key == EventKey::CPU { key } else { EventKey::overflow(key.is_idle()) },
            )
        });
        let Ok((key, row)) = found else { return };
        let current = current_version(key, fold, full_reset);
        let version = match current {
            // This fold has been here already, as happens with the fallback rows.
            Some((version, stamp)) if stamp == fold => version,
            Some((version, _)) => 1 - version,
            None => 0,
        };
        if let Some((version, _)) = current {
            sum.merge(&row.0[version].load());
        }
        key.folds[version].set(fold);
        row.0[version].store(&sum);
    }

    fn total_row(&self, backend_type: u64, event: EventKey) -> Result<(&TotalKey, &TotalRow)> {
        let is_it = |(_, key): &(usize, &TotalKey)| {
            key.event.get() == event.0 && key.backend_type.get() == backend_type
        };
        if let Some((index, key)) = self.rows().find(is_it) {
            return Ok((key, self.row(index)?));
        }
        let index = self.next_row(Table::TotalKeys)?;
        let key: &TotalKey = self.row(index)?;
        key.event.set(event.0);
        key.backend_type.set(backend_type);
        self.publish_row(Table::TotalKeys, index);
        Ok((key, self.row(index)?))
    }

    /// Removes the stamps of a fold that was never committed, before the next fold takes its number.
    pub(super) fn undo_fold(&self) {
        let folds = self.guarded().folds.get();
        let rows = self.rows::<TotalKey>().flat_map(|(_, key)| &key.folds);
        let slots = self.sessions().map(|claim| &claim.slot.folded_in);
        rows.chain(slots).filter(|stamp| stamp.get() > folds).for_each(|stamp| stamp.set(0));
    }
}
