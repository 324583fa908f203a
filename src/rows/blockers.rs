//! The rows of `waitscope_blockers`.

use super::declaration::{Audience, row};
use crate::model::{Blocker, BlockerEntry, Text};

/// A waiter sees its own wait, but not who of another role is in its way.
const BLOCKERS_ROLE: Audience = Audience::RoleIn("blocker_userid");

/// Declares a row that has the columns of a [`Blocker`], and then any more.
macro_rules! blocker_row {
    ($type:ty, |$row:ident| $blocker:expr, { $($more:tt)* }) => {
        row!($type, Audience::RoleIn("userid"), |$row| {
            "session_id": Int8 => Some($blocker.session_id).filter(|id| id.0 != 0),
            "pid": Int4 => $blocker.pid,
            "blocker_session_id": Int8 for BLOCKERS_ROLE => $blocker.blocker_session_id,
            "blocker_pid": Int4 for BLOCKERS_ROLE => $blocker.blocker_pid,
            "blocker_state": Text for BLOCKERS_ROLE => $blocker.blocker_state.clone(),
            "blocker_query": Text for BLOCKERS_ROLE => $blocker.blocker_query.clone(),
            "locktype": Text => $blocker.locktype.clone(),
            "mode": Text => $blocker.mode.clone(),
            "relation": Oid => $blocker.relation,
            "started_at": Time => $blocker.started_at,
            "duration_ms": Float in Millis => $blocker.duration,
            "ongoing": Bool => $blocker.ongoing,
            "dbid": Oid => $blocker.dbid,
            "userid": Oid => $blocker.userid,
            "query": Text => $blocker.query.clone(),
            "detail": Text => $blocker.detail.clone(),
            "blocker_xid": Xid for BLOCKERS_ROLE => $blocker.blocker_xid,
            "blocker_userid": Oid for BLOCKERS_ROLE => $blocker.blocker_userid,
            "blocker_application_name": Text for BLOCKERS_ROLE => $blocker.blocker_application_name.clone(),
            $($more)*
        });
    };
}

blocker_row!(Blocker, |blocker| blocker, {});

blocker_row!(BlockerEntry, |entry| entry.edge, {
    "tuple": Tid => entry.tuple.clone(),
    "waiters": Int4 => entry.waiters,
    "blocker_usename": Text for BLOCKERS_ROLE => entry.blocker_usename.clone(),
    "blocker_backend_type": Text for BLOCKERS_ROLE => entry.blocker_backend_type.clone(),
    "blocker_client_addr": Text for BLOCKERS_ROLE => entry.blocker_client_addr.clone(),
    "blocker_xact_start": Time for BLOCKERS_ROLE => entry.blocker_xact_start,
    "datname": Text => entry.datname.clone(),
    "relname": Text => entry.relname.clone(),
    "blocker_statements": Lines for BLOCKERS_ROLE => entry.blocker_statements.as_ref().map(|it| Text::from(it.join("\n"))),
});
