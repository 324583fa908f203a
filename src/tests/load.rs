//! Readings of a segment that changes while they are taken.

use super::*;
use crate::load::Reading;

#[test]
fn an_execution_that_ends_during_a_reading_is_finished_and_not_also_in_progress() {
    let host = Host::new(small());
    let take = |overview| Reading::take(&host.reader, overview).unwrap();
    let mut writer = host.open(Level::Stats);
    start(&mut writer, 7);
    wait_at_least(&mut writer, READ, Nanos::from_millis(20));
    let earlier = take(host.reader.overview().unwrap());

    let overview = host.reader.overview().unwrap();
    writer.end_execution(Outcome::Ok);
    let work = take(overview).since(&earlier).unwrap().work().unwrap();

    let [query] = &work.queries[..] else { panic!("{:?}", work.queries) };
    let before = earlier.overview.snapshot.sessions[0].execution.as_ref().unwrap().elapsed;
    assert_eq!((query.figures.calls, query.figures.in_progress), (1, 0));
    assert_eq!(query.figures.time, query.finished - before);
}
