//! Sharing the scheduler's figures out among queries.
//!
//! A reading takes two system calls, so it is made only at safe points, and only for an execution that is *long*, or
//! once the short ones have used as much `CPU*` together. Those all go to the query that passed the mark, which is
//! *picked* in proportion to its `CPU*`. A reading is passed on as the execution ends, which may be in a hook.

use super::{OWES_KERNEL_TIME, Writer};
use crate::format::reports::KernelShare;
use crate::format::slot::QueryKey;
use crate::model::Level;
use crate::scheduler::{KernelTime, Schedstat};
use crate::units::{Nanos, Ticks};

const PERIOD: Nanos = Nanos::from_millis(5);
/// A long execution is read again for its commit, if that took so long.
const AGAIN: Nanos = Nanos::from_millis(1);

#[repr(C)]
pub(super) struct Kernel {
    /// The nanoseconds of `CPU*` until a query is picked.
    left: i64,
    /// An execution that has lasted so many ticks is followed by a reading.
    patience: u64,
    picked: Option<QueryKey>,
    source: Option<Schedstat>,
    /// How much of the figures belongs to somebody. It leaves out the session's `kernel_offset`.
    shared_out: KernelTime,
    read_at: Ticks,
    /// What is still to be passed on: the short executions' share, and that of the one in progress.
    earlier: Option<KernelShare>,
    own: Option<KernelTime>,
}

impl Default for Kernel {
    fn default() -> Self {
        let (picked, source, shared_out, read_at, earlier, own) = Default::default();
        Self { left: i64::MAX, patience: u64::MAX, picked, source, shared_out, read_at, earlier, own }
    }
}

impl Kernel {
    #[inline(always)]
    pub fn is_due(&self, start: Ticks, now: Ticks) -> bool {
        now.0.wrapping_sub(start.0) >= self.patience
    }

    /// Counts the `CPU*` of an execution that had no reading of its own. Safe in a hook.
    #[inline(always)]
    pub fn spend(&mut self, cpu: Nanos, query: &QueryKey) {
        self.left = self.left.wrapping_sub(cpu.0 as i64);
        if self.left < 0 {
            std::hint::cold_path();
            (self.picked, self.patience) = (Some(*query), 0);
        }
    }

    /// The same for any execution.
    #[inline(always)]
    pub fn spend_unless_read(&mut self, cpu: Nanos, query: &QueryKey) {
        if self.own.is_none() {
            self.spend(cpu, query);
        }
    }

    pub fn of_execution(&self) -> KernelTime {
        self.own.unwrap_or_default()
    }

    /// The `CPU*` of the short executions that have had no share.
    fn spent(&self) -> Nanos {
        Nanos((PERIOD.0 as i64).saturating_sub(self.left) as u64)
    }
}

impl Writer {
    /// Starts counting, if the kernel has the figures. Called again, it gives those so far to no statement.
    pub fn count_kernel_time(&mut self) {
        if self.tracker.kernel.source.is_some() {
            return self.share_out_kernel_time();
        }
        self.tracker.kernel.source = Schedstat::of_this_thread();
        self.resume_kernel_time();
    }

    /// Leaves out all that is not shared out yet, since the session was not collecting.
    pub(in crate::writer) fn resume_kernel_time(&mut self) {
        let kernel = &mut self.tracker.kernel;
        match kernel.source.as_ref().and_then(Schedstat::read_own) {
            Some(reading) => {
                self.claim.body.kernel_offset.publish(&(reading - kernel.shared_out));
                self.restart_kernel_period();
            }
            None => *kernel = Kernel::default(),
        }
    }

    fn restart_kernel_period(&mut self) {
        let patience = self.clock().scale.after(Ticks(0), PERIOD).0;
        let kernel = &mut self.tracker.kernel;
        (kernel.left, kernel.patience, kernel.picked) = (PERIOD.0 as i64, patience, None);
    }

    fn unshared_kernel_time(&self) -> Option<KernelTime> {
        let reading = self.tracker.kernel.source.as_ref()?.read_own()?;
        Some(reading - self.claim.body.kernel_offset.current() - self.tracker.kernel.shared_out)
    }

    /// For a safe point in an execution that has completed.
    #[inline(always)]
    pub(super) fn read_kernel_time(&mut self) {
        if self.tracker.kernel.is_due(self.tracker.start, self.tracker.boundary) {
            self.divide_kernel_time();
        }
    }

    #[cold]
    #[inline(never)]
    fn divide_kernel_time(&mut self) {
        let (scale, tracker) = (self.clock().scale, &self.tracker);
        let (elapsed, kernel) = (scale.between(tracker.start, tracker.boundary), &tracker.kernel);
        if kernel.own.is_some() && scale.between(kernel.read_at, tracker.boundary) < AGAIN {
            return;
        }
        let Some(mut unshared) = self.unshared_kernel_time() else { return };
        let waited: Nanos = self.tallies.gains().map(|tally| tally.time).sum();
        let (spent, kernel) = (kernel.spent(), &mut self.tracker.kernel);
        kernel.read_at = self.tracker.boundary;
        self.tracker.duties |= OWES_KERNEL_TIME;
        if elapsed >= PERIOD {
            let earlier = kernel.of_execution();
            let mut own = unshared.part((unshared.on_cpu - spent).min(elapsed - earlier.on_cpu));
            // Its `CPU*` that was on no processor is what it stood in the run queue, if the figures have so much.
            let accounted = earlier.on_cpu + earlier.run_queue + own.on_cpu;
            let unaccounted = (elapsed - waited - accounted).min(unshared.run_queue);
            own.run_queue = own.run_queue.max(unaccounted).min(elapsed - accounted);
            (kernel.own, unshared) = (Some(earlier + own), unshared - own);
            kernel.shared_out += own;
        }
        // A session that is not asked about each wait does work of its own between statements.
        let short = if self.context.runs_statements { unshared } else { unshared.part(spent) };
        kernel.shared_out += unshared - short;
        if let Some(query) = kernel.picked {
            kernel.shared_out += short;
            let so_far = kernel.shared_out - kernel.of_execution();
            kernel.earlier = Some(KernelShare { query: Some(query), amount: short, so_far });
            self.restart_kernel_period();
        }
    }

    /// For an execution that has been charged, and so pins no row. Safe in a hook.
    pub(super) fn pass_on_kernel_time(&mut self) {
        let (kernel, query) = (&mut self.tracker.kernel, Some(self.tracker.query));
        let own = kernel.own.take().map(|amount| KernelShare { query, amount, so_far: kernel.shared_out });
        for share in [kernel.earlier.take(), own].iter().flatten() {
            self.give_kernel_time(share);
        }
    }

    /// Between executions, leaves nothing unshared.
    pub(in crate::writer) fn share_out_kernel_time(&mut self) {
        let is_between = self.level != Level::Off && self.tracker.execution == 0;
        let Some(unshared) = is_between.then(|| self.unshared_kernel_time()).flatten() else { return };
        let kernel = &mut self.tracker.kernel;
        kernel.shared_out += unshared;
        let query = (kernel.spent().0 != 0).then(|| kernel.picked.unwrap_or(self.tracker.query));
        let share = KernelShare { query, amount: unshared.part(kernel.spent()), so_far: kernel.shared_out };
        self.give_kernel_time(&share);
        self.restart_kernel_period();
    }

    #[inline(never)]
    fn give_kernel_time(&self, share: &KernelShare) {
        let (segment, slot) = (self.segment, self.claim.slot);
        if let Some(journal) = segment.journal() {
            journal.report_kernel(self.claim.id, share);
        }
        let full_reset = segment.header().full_reset.version();
        if let Some(query) = &share.query
            && let Some(row) =
                segment.find_query(query, full_reset).filter(|row| row.pin(slot, query, full_reset))
        {
            row.add_kernel_time(share.amount);
            slot.pinned_query.release(0);
        }
    }
}
