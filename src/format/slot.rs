//! A session's place in the segment: a small entry that scans can afford to touch, and a large body.
//!
//! OWNER: the entry's `owner` changes only under the segment's lock. It is cleared before a body is given
//! to a successor, and set after the body is ready. A reader loads it before and after all else.

use super::cpu::CpuMeter;
use super::mutex::RobustMutex;
use super::offer::Offer;
use super::plain::{Label, ShortStatement, plain_struct};
use super::published::Published;
use super::record::Subject;
use super::stamped::Stamped;
use super::stats::Stats;
use super::transaction::Transaction;
use crate::model::SessionState;
use crate::scheduler::KernelTime;
use crate::sync::{Word, before_recheck, sized};
use crate::units::{Nanos, SessionId, Ticks, Timestamp};

/// The most blockers that are kept for one wait at one time.
pub const BLOCKERS_PER_WAIT: usize = sized(8, 1);

/// Set in `owner`, with that session's slot number, when the slot holds a session's baseline.
const BASELINE: u64 = 1 << 63;

/// Who a slot belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    Session(SessionId),
    /// It holds the counts at which the session in that slot was reset, if that slot still says so.
    BaselineOf(usize),
}

#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Slot {
    /// Held by the owner for its life.
    pub life: RobustMutex,
    pub(super) owner: Word,
    pub pid: Word,
    /// When the owner said that it was leaving, in ticks. Owner.
    pub exited_at: Word,
    /// The last sign of life of an owner that did not, in ticks. Lock holder.
    pub died_at: Word,
    /// The number of the fold that put it in the totals. Lock holder.
    pub folded_in: Word,
    /// Its ring's number plus one. Lock holder.
    pub ring: Word,
    /// How often it was reset, above its baseline's slot number plus one. Lock holder.
    pub(super) baseline: Word,
    /// The number plus one of the query row that it is using. Owner.
    pub pinned_query: Word,
}

/// A session's latest reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Baseline {
    pub resets: u32,
    pub slot: Option<usize>,
}

impl Slot {
    pub fn owner(&self) -> Owner {
        match self.owner.acquire() {
            0 => Owner::Nobody,
            word if word & BASELINE != 0 => Owner::BaselineOf((word & !BASELINE) as usize),
            id => Owner::Session(SessionId(id)),
        }
    }

    pub fn session(&self) -> Option<SessionId> {
        match self.owner() {
            Owner::Session(id) => Some(id),
            _ => None,
        }
    }

    pub fn set_owner(&self, owner: Owner) {
        self.owner.release(match owner {
            Owner::Nobody => 0,
            Owner::Session(id) => id.0,
            Owner::BaselineOf(slot) => BASELINE | slot as u64,
        });
    }

    /// Whether all that was read since [`Slot::session`] returned `id` was that session's.
    #[inline]
    pub fn is_still(&self, id: SessionId) -> bool {
        // OWNER: pairs with the fence in `Locked::commit_slot`.
        before_recheck();
        self.owner.get() == id.0
    }

    pub fn state(&self) -> SessionState {
        if self.life.is_held() {
            SessionState::Live
        } else if self.exited_at.get() != 0 {
            SessionState::Exited
        } else {
            SessionState::Died
        }
    }

    pub fn ring(&self) -> Option<usize> {
        (self.ring.acquire() as usize).checked_sub(1)
    }

    pub fn baseline(&self) -> Baseline {
        let word = self.baseline.acquire();
        Baseline { resets: (word >> 32) as u32, slot: (word as u32 as usize).checked_sub(1) }
    }

    pub fn set_baseline(&self, baseline: Baseline) {
        self.baseline
            .release(u64::from(baseline.resets) << 32 | baseline.slot.map_or(0, |slot| slot as u64 + 1));
    }
}

plain_struct! {
    /// Who a session is, in the host's words. A number that it lacks is 0.
    #[derive(Default)]
    Identity / SharedIdentity {
        started_at: Timestamp,
        procnumber_plus_one: u64,
        leader_pid: u64,
        dbid: u64,
        userid: u64,
        /// Not 0 to keep its statements out of the blocker log, and the texts of nested ones out of its ring.
        hides_text: u64,
        backend_type: Label,
        datname: Label,
        usename: Label,
        application_name: Label,
    }
}

plain_struct! {
    /// How much a session collects, and for how long it has.
    #[derive(Default)]
    Capture / SharedCapture {
        level: u64,
        since: Ticks,
        /// The time that it collected before that.
        before: Nanos,
    }
}

plain_struct! {
    /// A query, as its totals are filed.
    #[derive(Default, Eq, Hash)]
    QueryKey / SharedQueryKey {
        /// 0 for the executions that have no id.
        queryid: u64,
        /// The database above the role.
        database_and_role: u64,
        /// 1 for parallel workers.
        worker: u64,
    }
}

plain_struct! {
    /// The execution in progress.
    #[derive(Default)]
    Progress / SharedProgress {
        /// The latest execution's id.
        execution: u64,
        /// 0 once it has ended.
        start: Ticks,
        query: QueryKey,
        /// The sums of the session's life when it started.
        calls_before: u64,
        waited_before: Nanos,
    }
}

plain_struct! {
    /// The innermost nested statement in progress. Kept only while tracing.
    #[derive(Default)]
    Nesting / SharedNesting { execution: u64, depth: u64, queryid: u64 }
}

plain_struct! {
    /// The latest wait that had a subject. The host may report one long wait as several; they are one episode.
    #[derive(Default)]
    Episode / SharedEpisode { start: Ticks, subject: Subject }
}

#[repr(C, align(4096))]
#[cfg_attr(loom, derive(Default))]
pub struct Body {
    /// How many records the ring has taken. Owner.
    pub head: Word,
    /// The epoch that the session began in. Lock holder.
    pub epoch: Word,
    /// The number of the last reset of everything before it began. Lock holder.
    pub first_full_reset: Word,
    /// When it was last reset, in ticks. Lock holder.
    pub reset_at: Word,
    /// Its leader's session id. Owner.
    pub leader: Word,
    /// How many waits of class 1 went to its overflow cell since it last applied a reset. Owner.
    pub lwlock_overflows: Word,
    pub progress: Published<Progress>,
    pub nesting: Published<Nesting>,
    pub capture: Published<Capture>,
    pub episode: Published<Episode>,
    /// Positions plus one in the blocker log, where the owner notes the end of its episode. Monitor.
    pub watches: [Word; BLOCKERS_PER_WAIT],
    pub identity: Published<Identity>,
    /// The nanoseconds of the waits with a subject that the execution had finished before its latest. Owner.
    pub earlier_subject_time: Word,
    /// The root's pid above the nearest blocker's, stamped with the start of the episode that they block. Monitor.
    pub blocked_by: Stamped<u64>,
    /// The text of an execution that waited for a subject before its query was known, stamped with its id. Owner.
    pub statement: Stamped<ShortStatement>,
    /// Lock holder.
    pub cpu: CpuMeter,
    /// How many lanes it has taken in its life. The first of them are taken in order. Owner.
    pub lanes_taken: Word,
    /// Where its client is, in the host's words. Owner.
    pub client_addr: Published<Label>,
    /// Lock holder and owner.
    pub offer: Offer,
    /// How many tallies of files it has begun. Owner.
    pub files_taken: Word,
    /// What the scheduler's figures have that was not spent collecting, or zeros if they are not counted. Owner.
    pub kernel_offset: Published<KernelTime>,
    /// Owner.
    pub transaction: Transaction,
    pub stats: Stats,
}
