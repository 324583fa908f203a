//! What to tell the user when a source lacks what was asked for.

use anyhow::anyhow;
use waitscope::model::{FullInfo, Session, Snapshot};

use crate::output::console::note;

/// The advice for a segment that has seen no session.
const CAPTURE_IS_OFF: &str = "no session has collected anything, so waitscope.capture is probably off. \
    Turn it on with: ALTER SYSTEM SET waitscope.capture = 'stats'; SELECT pg_reload_conf();";

/// Why a snapshot is empty, if it is.
pub fn why_empty(snapshot: &Snapshot) -> Option<String> {
    let is_empty =
        snapshot.sessions.is_empty() && snapshot.totals.iter().all(|totals| totals.waits.is_empty());
    let is_hindered = || {
        let warnings = FullInfo::from(snapshot.info.clone()).warnings;
        warnings.iter().any(|warning| matches!(&*warning.kind, "not_collecting" | "sessions_refused"))
    };
    match &snapshot.info.reason {
        _ if !is_empty => None,
        Some(reason) if is_hindered() => Some(format!("nothing is being collected: {reason}")),
        _ => Some(CAPTURE_IS_OFF.into()),
    }
}

/// Tells the user if a snapshot is empty because capture is off. Any other cause is a warning.
pub fn note_if_empty(snapshot: &Snapshot) {
    if let Some(advice) = why_empty(snapshot).filter(|why| why == CAPTURE_IS_OFF) {
        note(advice);
    }
}

/// The error for a command that needs the ring of a session that has none.
pub fn no_ring(session: &Session) -> anyhow::Error {
    anyhow!(
        "session {} (pid {}) has no ring. Only sessions with waitscope.capture = 'trace' get one, and \
         only while waitscope.max_memory allows; `waitscope waits --session {0}` has its statistics, and \
         SELECT waitscope_start_trace({1}) traces it while it lives",
        session.id,
        session.pid
    )
}
