//! The totals of each query, by name.

use super::names::Names;
use crate::Result;
use crate::format::key::EventKey;
use crate::format::plain::nonzero;
use crate::model::{ByEvent, Query, QueryWait};
use crate::segment::Segment;
use crate::units::Nanos;

pub(super) fn read(segment: &Segment) -> Result<Vec<Query>> {
    let (names, readings) = (Names::of(segment), segment.read_queries()?);
    let mut queries = Vec::new();
    queries.try_reserve_exact(readings.len())?;
    for parts in readings.chunk_by(|a, b| (a.key, b.key, a.is_worker) == (None, None, b.is_worker)) {
        crate::headroom::ensure()?;
        let (reading, totals) = (&parts[0], || parts.iter().map(|part| &part.totals));
        let waits = totals().flat_map(|totals| &totals.waits).filter(|tally| tally.calls != 0);
        let waits = waits.map(|tally| (names.key(EventKey(tally.key)), tally.calls, tally.time));
        let key = reading.key.unwrap_or_default();
        let text = match reading.key {
            None => Some("<other>".into()),
            Some(key) if key.queryid == 0 => Some("<no query id>".into()),
            Some(_) => reading.text.and_then(|text| text.text()),
        };
        let query = Query {
            dbid: nonzero(key.database_and_role >> 32),
            userid: nonzero(key.database_and_role & 0xFFFF_FFFF),
            queryid: Some(key.queryid as i64).filter(|&id| id != 0),
            worker: reading.is_worker,
            other: reading.key.is_none(),
            serial: reading.serial,
            text,
            executions: totals().fold(0, |sum, totals| totals.executions.wrapping_add(sum)),
            cpu: totals().fold(Nanos(0), |sum, totals| sum + totals.cpu),
            waits: ByEvent::of(waits)
                .0
                .into_iter()
                .map(|(event, (calls, total))| QueryWait { event, calls, total })
                .collect(),
        };
        // A query in its first execution is kept, for the sake of its text.
        if !query.other || query.elapsed().0 != 0 {
            queries.push(query);
        }
    }
    // Workers store no text. Each sorts just after its leader, and takes that one's.
    let query_of = |query: &Query| (query.other, query.dbid, query.userid, query.queryid);
    queries.sort_unstable_by_key(|query| (query_of(query), query.worker));
    for pair in queries.chunk_by_mut(|a, b| query_of(a) == query_of(b)) {
        if let [leader, worker] = pair {
            worker.text = leader.text.clone();
        }
    }
    Ok(queries)
}
