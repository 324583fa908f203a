//! The rows of `waitscope_sessions`.

use super::declaration::{Audience, row};
use super::value::Value;
use crate::model::{EventName, Session};

row!(Session, Audience::RoleIn("userid"), |session| {
    "session_id": Int8 => session.id,
    "pid": Int4 => session.pid,
    "procnumber": Int4 => session.procnumber,
    "leader_pid": Int4 => session.leader_pid,
    "leader_session_id": Int8 => session.leader_session_id,
    "backend_type": Text => session.backend_type.clone(),
    "dbid": Oid => session.dbid,
    "datname": Text => session.datname.clone(),
    "userid": Oid => session.userid,
    "usename": Text => session.usename.clone(),
    "application_name": Text => session.application_name.clone(),
    "capture": Text => session.capture.name(),
    "state": Text => session.state.name(),
    "started_at": Time => session.started_at,
    "ended_at": Time => session.ended_at,
    "wait_event_type": Text => session.wait.as_ref().map(|wait| wait.event.class.clone()),
    "wait_event": Text => session.wait.as_ref().map(|wait| wait.event.name.clone()),
    "waiting_ms": Float in Millis => session.wait.as_ref().map(|wait| wait.age),
    "activity": Text => session.wait.as_ref().map(|wait| wait.activity.name()),
    "detail": Text => session.wait.as_ref().and_then(|wait| wait.detail.clone()),
    "execution_id": Int8 => session.execution.as_ref().map(|execution| execution.id),
    "queryid": Int8 => session.execution.as_ref().and_then(|execution| execution.queryid).map(Value::QueryId),
    "elapsed_ms": Float in Millis => session.execution.as_ref().map(|execution| execution.elapsed),
    "has_ring": Bool => session.has_ring,
    "resets": Int8 => session.resets,
    "overflow_waits": Int8 => overflow_waits(session),
    "lwlock_overflow_waits": Int8 => session.lwlock_overflow_waits.min(overflow_waits(session)),
});

fn overflow_waits(session: &Session) -> u64 {
    let overflow = EventName::overflow();
    let rows = session.waits.iter().filter(|waits| waits.event == overflow);
    rows.fold(0, |sum, waits| sum.saturating_add(waits.stats.calls()))
}
