//! The hook contract on a server that has no hooks.
//!
//! PostgreSQL sets a word around each libc call in which it waits. [`wrap`] points the executable's imports of
//! those calls at wrappers, which fire the hooks in `pointers` when the word is set.
//!
//! - `executable` finds the imports, and `got` rewrites them.
//! - `wrappers` lists the calls.
//! - `waits` decides which calls make up one wait.
//! - `files` knows which relation a descriptor is of. A server with hooks needs that too.

mod executable;
mod files;
mod got;
mod pointers;
mod waits;
mod wrappers;

use std::sync::{Mutex, PoisonError};

pub(crate) use got::{FOR_FILES, FOR_WAITS};
pub(crate) use waits::{Host, end_wait, is_resuming};

use crate::Result;

struct Stage {
    /// The plan that [`check`] made. Making one reads all the executable's relocations, which a newly forked process
    /// would have to fault in.
    plan: Option<got::Patch>,
    is_wrapped: bool,
}

/// Held while page protections are changed.
static STAGE: Mutex<Stage> = Mutex::new(Stage { plan: None, is_wrapped: false });

/// Tells whether [`wrap`] would work, and leaves the process as it was.
pub(crate) fn check() -> Result<()> {
    let mut stage = STAGE.lock().unwrap_or_else(PoisonError::into_inner);
    if stage.is_wrapped { Ok(()) } else { stage.plan.insert(got::Patch::plan(wrappers::ALL)?).rehearse() }
}

/// Wraps this process's calls, all or none, and reports the waits of the calling thread.
///
/// Once it has worked, further calls do nothing. Patching again could make a loop: a tool that has since put
/// its own wrapper over ours would become our original.
pub(crate) fn wrap(host: Host) -> Result<()> {
    let mut stage = STAGE.lock().unwrap_or_else(PoisonError::into_inner);
    match &stage.plan {
        _ if stage.is_wrapped => return Ok(()),
        Some(patch) if patch.is_current() => patch.apply(host.purposes)?,
        _ => got::Patch::plan(wrappers::ALL)?.apply(host.purposes)?,
    }
    waits::start(host);
    stage.is_wrapped = true;
    Ok(())
}
