//! The blocks that hold entries of the blocker log.

use super::block::{Block, Kind, Span};
use super::columns::{Decoded, Draft, Payload, Table, from_flags, from_optional, to_flags, to_optional};
use crate::model::{Blocker, BlockerEntry};
use crate::units::{Nanos, SessionId, Timestamp};

const MAX_INCIDENTS: usize = 1 << 14;

/// An entry, and its position in its segment's log. An entry that is stored again replaces the earlier one.
pub type Incident = (u64, BlockerEntry);

pub fn encode_incidents(run: u64, incidents: &[Incident]) -> Block {
    let mut draft = Draft::default();
    let row = |(position, entry): &Incident| {
        let edge = &entry.edge;
        let flags = [
            entry.is_rest,
            entry.blocker_waits,
            edge.blocker_session_id.is_some(),
            entry.blocker_xact_start.is_some(),
        ];
        [
            *position,
            from_flags(flags),
            edge.started_at.0 as u64,
            edge.duration.0,
            edge.session_id.0,
            edge.pid.into(),
            from_optional(edge.dbid),
            from_optional(edge.userid),
            draft.string(edge.query.as_ref()),
            edge.blocker_session_id.unwrap_or_default().0,
            from_optional(edge.blocker_pid),
            from_optional(edge.blocker_xid),
            from_optional(edge.blocker_userid),
            draft.string(edge.blocker_application_name.as_ref()),
            draft.string(edge.blocker_state.as_ref()),
            draft.string(edge.blocker_query.as_ref()),
            draft.string(edge.locktype.as_ref()),
            draft.string(edge.mode.as_ref()),
            from_optional(edge.relation),
            draft.string(edge.detail.as_ref()),
            draft.string(entry.tuple.as_ref()),
            entry.waiters,
            from_optional(entry.leader_pid),
            draft.string(entry.blocker_usename.as_ref()),
            draft.string(entry.blocker_backend_type.as_ref()),
            draft.string(entry.blocker_client_addr.as_ref()),
            entry.blocker_xact_start.unwrap_or_default().0 as u64,
            draft.string(entry.datname.as_ref()),
            draft.string(entry.relname.as_ref()),
            draft.string(entry.blocker_statements.as_ref().map(|lines| lines.join("\n").into()).as_ref()),
        ]
    };
    let rows: Vec<_> = incidents.iter().map(row).collect();
    draft.put_rows(Table::Incidents, &rows);
    let edges = incidents.iter().map(|(_, entry)| &entry.edge);
    let span = Span {
        numbers: 0..0,
        first: edges.clone().map(|edge| edge.started_at).min().unwrap_or_default(),
        last: edges.map(|edge| edge.started_at + edge.duration).max().unwrap_or_default(),
    };
    Block::new(Kind::Incidents, run, span, &draft.finish())
}

/// None of them is ongoing: only a segment can say that.
pub fn decode_incidents(payload: &[u8]) -> Decoded<Vec<Incident>> {
    let payload = Payload::parse(payload)?;
    let strings = payload.strings()?;
    let incident = |row: [u64; 30]| {
        let mut fields = row.into_iter();
        let mut next = || fields.next().unwrap_or(0);
        let (position, [is_rest, blocker_waits, has_session, has_xact_start]) = (next(), to_flags(next()));
        let edge = Blocker {
            started_at: Timestamp(next() as i64),
            duration: Nanos(next()),
            session_id: SessionId(next()),
            pid: next() as u32,
            dbid: to_optional(next()),
            userid: to_optional(next()),
            query: strings.get(next()),
            blocker_session_id: has_session.then_some(SessionId(next())),
            blocker_pid: to_optional(next()),
            blocker_xid: to_optional(next()),
            blocker_userid: to_optional(next()),
            blocker_application_name: strings.get(next()),
            blocker_state: strings.get(next()),
            blocker_query: strings.get(next()),
            locktype: strings.get(next()),
            mode: strings.get(next()),
            relation: to_optional(next()),
            detail: strings.get(next()),
            ongoing: false,
        };
        let entry = BlockerEntry {
            edge,
            is_rest,
            blocker_waits,
            tuple: strings.get(next()),
            waiters: next(),
            leader_pid: to_optional(next()),
            blocker_usename: strings.get(next()),
            blocker_backend_type: strings.get(next()),
            blocker_client_addr: strings.get(next()),
            blocker_xact_start: has_xact_start.then_some(Timestamp(next() as i64)),
            datname: strings.get(next()),
            relname: strings.get(next()),
            blocker_statements: strings.get(next()).map(|lines| BlockerEntry::statements_in(&lines)),
        };
        (position, entry)
    };
    Ok(payload.rows(Table::Incidents, MAX_INCIDENTS)?.into_iter().map(incident).collect())
}
