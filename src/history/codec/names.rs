//! The dictionary of a block of intervals, and the blocks that hold texts and late names.

use super::columns::{
    Damage, Decoded, Draft, Payload, Strings, Table, from_flags, from_optional, to_flags, to_optional,
};
use crate::format::plain::nonzero;
use crate::history::model::{ExecutionName, NamedObject, Names, OTHER, Origin, Place, Work};
use crate::load::QueryKey;
use crate::model::{EventName, Object, RelationKey, RelationName, Text};
use crate::units::{SessionId, Timestamp};

/// The most rows in each of these tables.
pub const MAX_NAMES: usize = 1 << 17;

const BACKGROUND: u64 = 0;
const UNNAMED: u64 = 1;
const QUERY: u64 = 2;

fn from_key(key: &QueryKey) -> [u64; 4] {
    let flags = from_flags([key.queryid.is_some(), key.worker, key.other]);
    [QUERY + flags, key.queryid.unwrap_or(0) as u64, from_optional(key.dbid), from_optional(key.userid)]
}

fn to_key([kind, queryid, dbid, userid]: [u64; 4]) -> QueryKey {
    let [has_id, worker, other] = to_flags(kind.wrapping_sub(QUERY));
    let (dbid, userid) = (to_optional(dbid), to_optional(userid));
    QueryKey { queryid: has_id.then_some(queryid as i64), dbid, userid, worker, other }
}

fn to_execution(started_at: u64, pid: u64) -> ExecutionName {
    ExecutionName { started_at: Timestamp(started_at as i64), pid: pid as u32 }
}

/// A place, as a column holds it.
pub fn stored(place: Place) -> u64 {
    place.wrapping_add(1).into()
}

pub fn place<T>(stored: u64, list: &[T]) -> Decoded<Place> {
    (stored <= list.len() as u64).then(|| (stored as Place).checked_sub(1).unwrap_or(OTHER)).ok_or(Damage)
}

pub fn put(draft: &mut Draft, names: &Names) {
    let event = |event: &EventName| [&event.class, &event.name].map(|text| draft.string(Some(text)));
    let events: Vec<_> = names.events.iter().map(event).collect();
    let origin = |origin: &Origin| {
        [
            draft.string(origin.backend_type.as_ref()),
            from_optional(origin.dbid),
            draft.string(origin.datname.as_ref()),
            from_optional(origin.userid),
            draft.string(origin.usename.as_ref()),
            draft.string(origin.application_name.as_ref()),
            draft.string(origin.client_addr.as_ref()),
            from_flags([origin.lost_application, origin.lost_client]),
        ]
    };
    let origins: Vec<_> = names.origins.iter().map(origin).collect();
    let query = |(work, _): &(Work, _)| match work {
        Work::Background => [BACKGROUND, 0, 0, 0],
        Work::Unnamed(execution) => [UNNAMED, execution.started_at.0 as u64, execution.pid.into(), 0],
        Work::Query(key) => from_key(key),
    };
    let sessions: Vec<_> = names.sessions.iter().map(|&(id, pid)| [id.0, pid.into()]).collect();
    let object = |(Object { key, page, row }, name): &NamedObject| {
        let name = name.as_ref();
        [
            key.dbid.into(),
            key.tablespace.into(),
            key.number.into(),
            from_optional(*page),
            from_optional(*row),
            from_optional(name.map(|name| name.relation.unwrap_or(0))),
            draft.string(name.and_then(|name| name.datname.as_ref())),
            draft.string(name.and_then(|name| name.relname.as_ref())),
        ]
    };
    let objects: Vec<_> = names.objects.iter().map(object).collect();
    draft.put_rows(Table::Objects, &objects);
    draft.put_rows(Table::Events, &events);
    draft.put_rows(Table::Queries, &names.queries.iter().map(query).collect::<Vec<_>>());
    draft.put_rows(Table::Origins, &origins);
    draft.put_rows(Table::Sessions, &sessions);
}

pub fn take(payload: &Payload, strings: &Strings, with_objects: bool) -> Decoded<Names> {
    let event =
        |[class, name]: [u64; 2]| Some(EventName { class: strings.get(class)?, name: strings.get(name)? });
    let query = |row: [u64; 4]| match row[0] {
        BACKGROUND => (Work::Background, None),
        UNNAMED => (Work::Unnamed(to_execution(row[1], row[2])), None),
        _ => (Work::Query(to_key(row)), None),
    };
    let origin = |[backend_type, dbid, datname, userid, usename, application, client, lost]: [u64; 8]| {
        let [lost_application, lost_client] = to_flags(lost);
        Origin {
            backend_type: strings.get(backend_type),
            dbid: to_optional(dbid),
            datname: strings.get(datname),
            userid: to_optional(userid),
            usename: strings.get(usename),
            application_name: strings.get(application),
            client_addr: strings.get(client),
            lost_application,
            lost_client,
        }
    };
    let session = |[id, pid]: [u64; 2]| (SessionId(id), pid as u32);
    let object = |[dbid, tablespace, number, page, row, relation, datname, relname]: [u64; 8]| {
        let key = RelationKey { dbid: dbid as u32, tablespace: tablespace as u32, number: number as u32 };
        let name = to_optional(relation).map(|relation| RelationName {
            dbid: nonzero(key.dbid.into()),
            datname: strings.get(datname),
            relation: nonzero(relation.into()),
            relname: strings.get(relname),
        });
        (Object { key, page: to_optional(page), row: to_optional(row) }, name)
    };
    let objects = if with_objects { payload.rows(Table::Objects, MAX_NAMES)? } else { Vec::new() };
    let events = payload.rows(Table::Events, MAX_NAMES)?.into_iter().map(event);
    Ok(Names {
        events: events.collect::<Option<_>>().ok_or(Damage)?,
        queries: payload.rows(Table::Queries, MAX_NAMES)?.into_iter().map(query).collect(),
        origins: payload.rows(Table::Origins, MAX_NAMES)?.into_iter().map(origin).collect(),
        sessions: payload.rows(Table::Sessions, MAX_NAMES)?.into_iter().map(session).collect(),
        objects: objects.into_iter().map(object).collect(),
    })
}

pub fn encode_texts(texts: &[(QueryKey, Text)]) -> Vec<u8> {
    let mut draft = Draft::default();
    let row = |(key, text): &(QueryKey, Text)| {
        let [kind, queryid, dbid, userid] = from_key(key);
        [kind, queryid, dbid, userid, draft.string(Some(text))]
    };
    let rows: Vec<_> = texts.iter().map(row).collect();
    draft.put_rows(Table::Texts, &rows);
    draft.finish()
}

/// Inflates no text unless one is wanted.
pub fn decode_texts(payload: &[u8], is_wanted: impl Fn(&QueryKey) -> bool) -> Decoded<Vec<(QueryKey, Text)>> {
    let payload = Payload::parse(payload)?;
    let rows = payload.rows::<5>(Table::Texts, MAX_NAMES)?.into_iter();
    let wanted: Vec<_> =
        rows.map(|[key @ .., text]| (to_key(key), text)).filter(|it| is_wanted(&it.0)).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let strings = payload.strings()?;
    wanted.into_iter().map(|(key, text)| Ok((key, strings.get(text).ok_or(Damage)?))).collect()
}

pub fn encode_late_names(late_names: &[(ExecutionName, QueryKey)]) -> Vec<u8> {
    let row = |(execution, key): &(ExecutionName, QueryKey)| {
        let [kind, queryid, dbid, userid] = from_key(key);
        [kind, queryid, dbid, userid, execution.started_at.0 as u64, execution.pid.into()]
    };
    let mut draft = Draft::default();
    draft.put_rows(Table::LateNames, &late_names.iter().map(row).collect::<Vec<_>>());
    draft.finish()
}

pub fn decode_late_names(payload: &[u8]) -> Decoded<Vec<(ExecutionName, QueryKey)>> {
    let rows = Payload::parse(payload)?.rows::<6>(Table::LateNames, MAX_NAMES)?.into_iter();
    Ok(rows.map(|[key @ .., started_at, pid]| (to_execution(started_at, pid), to_key(key))).collect())
}
