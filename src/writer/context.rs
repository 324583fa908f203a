//! What the host can say about a wait beyond its event.

#![allow(non_camel_case_types)]

use std::ffi::{CStr, c_char, c_void};

use crate::format::record::Subject;
use crate::model::Activity;
use crate::units::WaitEvent;

/// What a context callback says of the wait that is beginning. It arrives zeroed, but for `size` and `current`.
#[repr(C)]
#[derive(Default)]
pub struct waitscope_wait_context {
    /// The size of this struct in the library. Write no field that lies beyond it.
    pub size: usize,
    /// A `WAITSCOPE_ACTIVITY_` constant. It is ignored while an execution is under way.
    pub activity: u32,
    /// What kind of thing is waited for, such as a type of lock, or 0. Only waits with a subject have blockers.
    pub subject_type: u8,
    /// In what mode.
    pub subject_mode: u8,
    /// Which one.
    pub subject_fields: [u32; 4],
    /// If this is not 0, and is the same as for the last wait with a subject, then the two are one long wait
    /// as far as blockers are concerned.
    pub episode: u64,
    /// With an `episode`, this makes all of it one wait in the statistics and the ring too, however often the
    /// process is woken. It is called in each hook, under the hooks' contract, until it returns another number
    /// than `episode`. Until then no other wait is counted.
    pub pending_episode: Option<unsafe extern "C" fn() -> u64>,
    /// With a subject, the statement under way, or NULL. It is kept, without its literals and comments, for an
    /// execution whose query is not known.
    pub statement: *const c_char,
    /// Set by the library: where the writer's statement stands. It is valid until the callback returns.
    pub current: *const waitscope_statement,
}

/// Where a writer's statement stands. The host reads it. Later releases may add fields.
#[repr(C)]
pub struct waitscope_statement {
    /// A `WAITSCOPE_PHASE_`.
    pub phase: u32,
    /// The execution's query, or 0. Between executions, the latest one's.
    pub queryid: i64,
    /// The role that goes with that query.
    pub userid: u32,
    /// Its database.
    pub dbid: u32,
    /// Of no use to the host.
    pub reserved: u64,
    /// Where the writer counts the open transaction's statements, for its blockers. The host stores 0 there whenever a
    /// transaction ends, and `WAITSCOPE_TRANSACTION_JOINED_LATE` when it begins to collect inside one.
    pub transaction: *mut u64,
}

/// See `waitscope_statement`.
pub const WAITSCOPE_TRANSACTION_JOINED_LATE: u64 = 2;
const _: () = assert!(WAITSCOPE_TRANSACTION_JOINED_LATE == crate::format::transaction::IS_JOINED_LATE);

/// Only from a callback: in `WAITSCOPE_PHASE_UNCOMMITTED`, the wait is that of the commit.
pub const WAITSCOPE_ACTIVITY_LATE_COMMIT: u32 = 5;

/// Fills in the context of a wait. It runs inside the begin hook, under the same contract, and the only
/// function of this library that it may call is `waitscope_writer_set_identity`.
pub type waitscope_context_callback = Option<
    unsafe extern "C" fn(wait_event_info: u32, context: *mut waitscope_wait_context, argument: *mut c_void),
>;

/// A host's callback, and when it wants to be asked.
#[derive(Clone, Copy, Default)]
pub(crate) struct ContextSource {
    callback: waitscope_context_callback,
    argument: *mut c_void,
    classes: u64,
    /// The session runs statements, so the host is asked about each wait that is not known to be part of one.
    pub runs_statements: bool,
}

/// What the host says that a wait is part of.
#[derive(Clone, Copy, Default)]
pub(crate) enum Belonging {
    /// The execution, if there is one.
    #[default]
    AsBefore,
    /// A statement that is under way, which a held execution is not.
    Statement,
    LateCommit,
    Idle(Activity),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Context {
    pub belonging: Belonging,
    pub request: Option<Request>,
}

/// What a process has asked for and now waits for, such as a lock. It is of use only during the begin hook.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub subject: Option<Subject>,
    pub token: Token,
    statement: *const c_char,
}

impl Request {
    pub fn statement(&self) -> Option<&[u8]> {
        // SAFETY: the host's callback gave NULL or a C string, which lasts until the hook returns.
        (!self.statement.is_null()).then(|| unsafe { CStr::from_ptr(self.statement) }.to_bytes())
    }
}

/// The host's number for a request, and its way of telling whether that is still pending.
#[derive(Clone, Copy, Default)]
pub(crate) struct Token {
    pub number: u64,
    pending: Option<unsafe extern "C" fn() -> u64>,
}

impl Token {
    pub fn may_go_on(&self) -> bool {
        self.number != 0 && self.pending.is_some()
    }

    pub fn goes_on(&self) -> bool {
        // SAFETY: the host gave this function to be called in hooks.
        self.number != 0 && self.pending.is_some_and(|pending| unsafe { pending() } == self.number)
    }
}

impl ContextSource {
    /// # Safety
    ///
    /// The callback must be safe to call with `argument` for as long as a writer has this.
    pub unsafe fn new(
        callback: waitscope_context_callback,
        argument: *mut c_void,
        classes: u64,
        runs_statements: bool,
    ) -> Self {
        Self { callback, argument, classes, runs_statements }
    }

    pub fn covers(&self, event: WaitEvent) -> bool {
        self.classes >> event.class().min(63) & 1 != 0
    }

    #[inline(always)]
    pub fn ask(&self, event: WaitEvent, current: *const waitscope_statement) -> Context {
        let Some(callback) = self.callback else { return Context::default() };
        let mut said = waitscope_wait_context {
            size: size_of::<waitscope_wait_context>(),
            current,
            ..Default::default()
        };
        // SAFETY: promised to `new`; the context is live for the call.
        unsafe { callback(event.0, &mut said, self.argument) };
        Context {
            belonging: match Activity::from_code(said.activity.into()) {
                Some(Activity::Execution) => Belonging::Statement,
                Some(activity) if activity.is_idle() => Belonging::Idle(activity),
                None if said.activity == WAITSCOPE_ACTIVITY_LATE_COMMIT => Belonging::LateCommit,
                _ => Belonging::AsBefore,
            },
            request: (said.subject_type != 0 || said.episode != 0).then(|| Request {
                subject: (said.subject_type != 0)
                    .then(|| Subject::new(said.subject_type, said.subject_mode, said.subject_fields)),
                token: Token { number: said.episode, pending: said.pending_episode },
                statement: said.statement,
            }),
        }
    }
}
