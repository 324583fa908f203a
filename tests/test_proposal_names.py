"""The names of the wait event timing proposal on pgsql-hackers."""

import itertools

import pytest

from emitting import EVENT, emit, session_row, traced, with_emitter
from harness import wait_until

TRACE = "seq timestamp_ns wait_event_type wait_event duration_us query_id depth"
COLUMNS = {
    "pg_stat_wait_event_timing": "pid backend_type procnumber wait_event_type wait_event calls total_time_ms"
    " avg_time_us max_time_us histogram",
    "pg_stat_wait_event_timing_overflow": "pid backend_type procnumber lwlock_overflow_count"
    " flat_overflow_count reset_count",
    "pg_wait_event_timing_histogram_buckets": "bucket_idx lower_ns upper_ns label",
    "pg_backend_wait_event_trace": TRACE,
    "pg_get_wait_event_trace(0)": f"owner_pid {TRACE}",
    "pg_get_backend_wait_event_trace()": TRACE,
    "pg_wait_event_trace_by_statement(0)": "bucket statement_seq query_id phase wait_event_type wait_event"
    " calls total_time_us",
}
COLUMNS["pg_stat_get_wait_event_timing()"] = COLUMNS["pg_stat_wait_event_timing"]
COLUMNS["pg_stat_get_wait_event_timing_overflow()"] = COLUMNS["pg_stat_wait_event_timing_overflow"]


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return with_emitter(make_module_cluster(fsync="off"))


@pytest.mark.parametrize("place", COLUMNS)
def test_columns_are_the_proposals_in_its_order(cluster, place):
    columns = cluster.observer.connection.execute(f"SELECT * FROM {place}").description
    assert [column.name for column in columns] == COLUMNS[place].split()


def test_the_buckets_double_from_a_microsecond_and_leave_no_gap(cluster):
    buckets = cluster.rows("SELECT * FROM pg_wait_event_timing_histogram_buckets")
    edges = [0, *(2**power for power in range(10, 41)), None]
    assert [(row["bucket_idx"], (row["lower_ns"], row["upper_ns"])) for row in buckets] == list(
        enumerate(itertools.pairwise(edges))
    )
    labels = [row["label"] for row in buckets]
    assert (labels[0], labels[1], labels[10], labels[31]) == ("<1us", "1us-2us", "512us-1ms", ">=1024s")


def test_the_timing_view_agrees_with_the_waits_in_the_ring(cluster, connect):
    session = connect(capture="trace")
    for count, microseconds in [(200, 0), (20, 100), (2, 5000)]:
        emit(session, count, microseconds)
    durations_ns = [round(wait["duration_ms"] * 1e6) for wait in traced(cluster, session.pid)]
    sql = "SELECT * FROM pg_stat_wait_event_timing WHERE pid = %s AND wait_event = %s"
    row = cluster.row(sql, session.pid, EVENT)

    assert (row["backend_type"], row["wait_event_type"], row["calls"]) == ("client backend", "Timeout", 222)
    assert row["total_time_ms"] == pytest.approx(sum(durations_ns) / 1e6)
    assert row["avg_time_us"] == pytest.approx(sum(durations_ns) / 222 / 1e3)
    assert row["max_time_us"] == pytest.approx(max(durations_ns) / 1e3)
    assert row["max_time_us"] >= 4990
    assert row["histogram"] == [
        sum(bucket["lower_ns"] <= ns < (bucket["upper_ns"] or 2**64) for ns in durations_ns)
        for bucket in cluster.rows("SELECT * FROM pg_wait_event_timing_histogram_buckets")
    ]
    of_one = "SELECT * FROM pg_stat_get_wait_event_timing(%s) WHERE wait_event = %s"
    assert [cluster.rows(of_one, pid, EVENT) for pid in (session.pid, None, -1)] == [[row], [row], []]
    assert cluster.column("SELECT pid FROM pg_stat_get_wait_event_timing_overflow(%s)", session.pid) == [
        session.pid
    ]
    session.close()
    assert cluster.rows(sql, session.pid, EVENT) == []


def test_overflow_is_counted_apart_for_lwlocks(cluster, connect):
    session = connect(capture="stats")
    session.execute("SELECT emit(emitter_event(), 0), count(*) FROM pg_stat_wait_event_timing_overflow")
    overflows = (
        "SELECT ARRAY[lwlock_overflow_count, flat_overflow_count]"
        " FROM pg_stat_wait_event_timing_overflow WHERE pid = pg_backend_pid()"
    )
    assert session.value(overflows) == [0, 0]
    # A client that has always been ahead would otherwise add its first idle wait to the overflow.
    cluster.wait_for_event(session.pid, "ClientRead")
    session.execute("SELECT emit(emitter_tranche('Filler ' || i)) FROM generate_series(1, 100) i")
    lwlocks, others = session.value(overflows)
    assert lwlocks > 0
    session.execute("SELECT emit(emitter_tranche('Late'), 5), emit(emitter_event(), 70)")
    now_lwlocks, now_others = session.value(overflows)
    assert now_lwlocks == lwlocks + 5
    assert now_others == others + 70
    for reset in ("waitscope_reset", "waitscope_reset_all"):
        session.execute(f"SELECT {reset}()")
        assert session.value(overflows) == [0, 0]
        session.execute("SELECT emit(emitter_tranche('Later'), 2), emit(emitter_event(), 9)")
        assert session.value(overflows) == [2, 9]


def test_a_trace_has_the_waits_with_their_time_and_query(cluster, connect):
    session = connect(capture="trace")
    statement = "SELECT emit(emitter_event(), 3, 2000)"
    queryid = session.value(f"EXPLAIN (VERBOSE, FORMAT JSON) {statement}")[0]["Query Identifier"]
    now = "SELECT (extract(epoch FROM clock_timestamp()) * 1e9)::int8"
    before = session.value(now)
    session.execute(statement)
    after = session.value(now)

    own = session.rows("SELECT * FROM pg_backend_wait_event_trace WHERE wait_event = %s", EVENT)
    assert [(row["wait_event_type"], row["query_id"]) for row in own] == [("Timeout", queryid)] * 3
    assert all(before - 2e6 < row["timestamp_ns"] < after and row["duration_us"] >= 1990 for row in own)
    assert sum(row["duration_us"] for row in own) * 1000 <= after - before

    procnumber = session_row(cluster, session.pid)["procnumber"]
    session.close()
    ring = cluster.rows("SELECT * FROM pg_get_wait_event_trace(%s)", procnumber)
    assert [row for row in ring if row["wait_event"] == EVENT] == [
        {"owner_pid": session.pid} | row for row in own
    ]
    markers = [
        row["wait_event"] for row in ring if row["wait_event_type"] == "Query" and row["query_id"] == queryid
    ]
    assert {"QueryStart", "QueryEnd"} <= set(markers)


def test_a_process_number_with_no_ring_has_no_trace(cluster, connect):
    assert connect().rows("SELECT * FROM pg_backend_wait_event_trace") == []
    assert connect(capture="stats").rows("SELECT * FROM pg_backend_wait_event_trace") == []
    for procnumber in (None, -1, 2**31 - 1):
        assert cluster.rows("SELECT * FROM pg_get_wait_event_trace(%s)", procnumber) == []


def test_by_statement_has_each_wait_once_and_a_lock_before_parsing_under_its_statement(cluster, connect):
    cluster.execute("CREATE TABLE IF NOT EXISTS queued (id int)")
    session, holder = connect(capture="trace"), connect()
    for count in (3, 5):
        cluster.wait_for_event(session.pid, "ClientRead")
        emit(session, count, 100)
    holder.execute("BEGIN; LOCK queued")
    pending = session.start("SELECT * FROM queued")
    cluster.wait_for_event(session.pid, "relation")
    holder.execute("COMMIT")
    pending.result()
    procnumber = session_row(cluster, session.pid)["procnumber"]
    session.close()

    rows = cluster.rows("SELECT * FROM pg_wait_event_trace_by_statement(%s)", procnumber)
    ring = {row["seq"]: row for row in cluster.rows("SELECT * FROM pg_get_wait_event_trace(%s)", procnumber)}
    waits = [row["duration_us"] for row in ring.values() if row["wait_event_type"] != "Query"]
    assert sum(row["calls"] for row in rows) == len(waits)
    assert sum(row["total_time_us"] for row in rows) == pytest.approx(sum(waits))
    assert {row["bucket"] for row in rows if row["wait_event"] == "ClientRead"} == {"<idle>"}
    own = [row for row in rows if row["wait_event"] in (EVENT, "relation")]
    assert [(row["calls"], row["phase"]) for row in own] == [(calls, "statement") for calls in (3, 5, 1)]
    for row in own:
        assert (ring[int(row["bucket"])]["wait_event"], bool(row["query_id"])) == ("QueryStart", True)


def test_its_setting_names_ours_to_whoever_sets_it_but_not_to_every_client_at_a_reload(cluster, connect):
    session, notices = connect(), []
    session.connection.add_notice_handler(lambda notice: notices.append(notice.message_hint))
    cluster.reload({"pg_wait_event_tracing.capture": "stats"})
    cluster.wait_for_log('WARNING:  "pg_wait_event_tracing.capture" has no effect')
    wait_until(lambda: session.value("SHOW pg_wait_event_tracing.capture") == "stats")
    session.execute("SET pg_wait_event_tracing.capture = trace")
    assert notices == ['Set "waitscope.capture" instead. It takes the same values.']
    assert session.value("SHOW waitscope.capture") == "off"
