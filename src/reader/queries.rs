//! The totals of each query, by name.

use super::names::Names;
use crate::Result;
use crate::format::key::EventKey;
use crate::format::plain::nonzero;
use crate::format::tables::{Latency, Table};
use crate::histogram::Distribution;
use crate::model::{ByEvent, Query, QueryDetails, QueryWait};
use crate::segment::Segment;
use crate::segment::query_reading::QueryReading;

/// Makes a `T` of each query and its reading. `query_of` finds the query in that again.
fn read_as<T>(
    segment: &Segment,
    make: impl Fn(Query, &QueryReading) -> T,
    query_of: fn(&T) -> &Query,
    query_of_mut: fn(&mut T) -> &mut Query,
) -> Result<Vec<T>> {
    let (names, readings) = (Names::of(segment), segment.read_queries()?);
    let mut queries = Vec::new();
    queries.try_reserve_exact(readings.len())?;
    for reading in &readings {
        crate::headroom::ensure()?;
        let query = named(reading, &names);
        // A query in its first execution is kept, for the sake of its text.
        if !query.other || query.elapsed().0 != 0 {
            queries.push(make(query, reading));
        }
    }
    // Workers store no text. Each sorts just after its leader, and takes that one's.
    let key_of = |query: &Query| (query.other, query.dbid, query.userid, query.queryid);
    queries.sort_unstable_by_key(|it| (key_of(query_of(it)), query_of(it).worker));
    for pair in queries.chunk_by_mut(|a, b| key_of(query_of(a)) == key_of(query_of(b))) {
        if let [leader, worker] = pair {
            query_of_mut(worker).text = query_of(leader).text.clone();
        }
    }
    Ok(queries)
}

pub(super) fn read(segment: &Segment) -> Result<Vec<Query>> {
    read_as(segment, |query, _| query, |query| query, |query| query)
}

pub(super) fn read_details(segment: &Segment) -> Result<Vec<QueryDetails>> {
    let detailed = |query: Query, reading: &QueryReading| {
        let Latency { elapsed: total, max, errors, buckets } = reading.latency;
        let has_latency = segment.store.stride(Table::QueryTotals) >= Table::QueryTotals.stride();
        QueryDetails {
            query,
            datname: reading.names.datname.text(),
            usename: reading.names.usename.text(),
            latency: has_latency.then_some(Distribution { total, max, buckets }),
            errors: has_latency.then_some(errors),
            on_cpu: reading.kernel.known().map(|time| time.on_cpu),
            run_queue: reading.kernel.known().map(|time| time.run_queue),
        }
    };
    read_as(segment, detailed, |details| &details.query, |details| &mut details.query)
}

fn named(reading: &QueryReading, names: &Names) -> Query {
    let waits = reading.waits.iter().map(|tally| (names.key(EventKey(tally.key)), tally.calls, tally.time));
    let key = reading.key.unwrap_or_default();
    let text = match reading.key {
        None => Some(Query::OTHER.into()),
        Some(key) if key.queryid == 0 => Some(Query::NO_ID.into()),
        Some(_) => reading.text.and_then(|text| text.text()),
    };
    Query {
        dbid: nonzero(key.database_and_role >> 32),
        userid: nonzero(key.database_and_role & 0xFFFF_FFFF),
        queryid: Some(key.queryid as i64).filter(|&id| id != 0),
        worker: reading.is_worker,
        other: reading.key.is_none(),
        serial: reading.serial,
        text,
        executions: reading.executions,
        cpu: reading.cpu,
        waits: (ByEvent::of(waits).0.into_iter())
            .map(|(event, (calls, total))| QueryWait { event, calls, total })
            .collect(),
    }
}
