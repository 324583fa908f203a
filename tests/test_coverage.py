"""Every kind of process records and traces, whether capture is on from the start or comes by a reload."""

import pytest

from emitting import EVENT, session_row, with_emitter
from harness import wait_until

BUSY_BACKGROUND = {
    "archive_mode": "on",
    "archive_command": "true",
    "autovacuum_naptime": "1s",
    "bgwriter_delay": "10ms",
    "wal_writer_delay": "10ms",
}


@pytest.fixture(scope="module", params=["at start", "by reload"])
def pair(request, make_module_cluster):
    capture = "trace" if request.param == "at start" else "off"
    primary = with_emitter(make_module_cluster(BUSY_BACKGROUND, capture=capture))
    if primary.server.major >= 17:
        primary.reload(summarize_wal="on")
    primary.execute("CREATE TABLE t AS SELECT i, repeat('x', 900) FROM generate_series(1, 2000) i")
    standby = make_module_cluster(standby_of=primary, capture=capture, fsync="off")
    wait_until(lambda: primary.rows("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"))
    if capture == "off":
        assert primary.rows("SELECT * FROM waitscope_sessions") == []
        assert standby.rows("SELECT * FROM waitscope_sessions") == []
        primary.reload(capture="trace")
        standby.reload(capture="trace")
    primary.execute("INSERT INTO t SELECT i, repeat('x', 900) FROM generate_series(1, 100) i")
    primary.execute("SELECT pg_switch_wal()")
    primary.execute("CHECKPOINT")
    yield primary, standby
    standby.destroy()
    primary.destroy()


@pytest.fixture
def primary(pair):
    return pair[0]


def pid_of(cluster, backend_type):
    sql = "SELECT min(pid) FROM pg_stat_activity WHERE backend_type = %s"
    return wait_until(lambda: cluster.value(sql, backend_type), f"a {backend_type}")


def recorded(cluster, condition, *parameters):
    """The events, in lower case, that are in the statistics and the ring of a session that fits."""
    sql = f"""
        SELECT lower(w.wait_event)
        FROM (SELECT session_id FROM waitscope_sessions WHERE {condition}) s
        JOIN waitscope_session_waits w USING (session_id)
        WHERE w.wait_event IN (SELECT wait_event FROM waitscope_trace(s.session_id) WHERE kind = 'wait')"""
    return set(cluster.column(sql, *parameters))


def assert_records(cluster, backend_type, *events):
    pid = pid_of(cluster, backend_type)
    wait_until(
        lambda: recorded(cluster, "pid = %s", pid) >= set(events), f"{backend_type} to record {events}"
    )
    row = session_row(cluster, pid)
    assert (row["backend_type"], row["state"], row["capture"]) == (backend_type, "live", "trace")
    assert row["procnumber"] is not None
    totals = cluster.column(
        "SELECT lower(wait_event) FROM waitscope_waits WHERE backend_type = %s", backend_type
    )
    assert set(totals) >= set(events)


@pytest.mark.parametrize(
    ("backend_type", "event"),
    [
        ("checkpointer", "controlfilesyncupdate"),
        ("background writer", "bgwritermain"),
        ("walwriter", "walwritermain"),
        ("autovacuum launcher", "autovacuummain"),
        ("archiver", "archivermain"),
        ("walsender", "walsendermain"),
        pytest.param("walsummarizer", "walsummarizerwal", marks=pytest.mark.only(min_major=17)),
    ],
)
def test_a_primarys_process_records(primary, backend_type, event):
    assert_records(primary, backend_type, event)


@pytest.mark.parametrize(("backend_type", "event"), [("startup", "walread"), ("walreceiver", "walwrite")])
def test_a_standbys_process_records(pair, backend_type, event):
    primary, standby = pair
    wait_until(
        lambda: standby.rows("SELECT pid FROM waitscope_sessions WHERE backend_type = %s", backend_type)
    )
    primary.execute("INSERT INTO t VALUES (1)")
    # Before 18, the receiver reports no wait for its writes.
    is_silent = backend_type == "walreceiver" and standby.server.major < 18
    assert_records(standby, backend_type, "walreceivermain" if is_silent else event)


def test_every_process_in_pg_stat_activity_has_a_session_of_the_same_type(pair):
    missing = """
        SELECT pid, backend_type FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND backend_type <> 'autovacuum worker'
        EXCEPT SELECT pid, backend_type FROM waitscope_sessions WHERE state = 'live' AND has_ring"""
    for cluster in pair:
        wait_until(lambda cluster=cluster: not cluster.rows(missing), "every process to have a session")


def test_the_proposals_view_shows_the_checkpointers_writes_and_syncs(primary):
    def counts():
        rows = primary.rows(
            "select wait_event_type, wait_event, calls, total_time_ms from pg_stat_wait_event_timing"
            f" where pid = {pid_of(primary, 'checkpointer')}"
        )
        assert all(row["total_time_ms"] > 0 for row in rows)
        return {row["wait_event"]: row["calls"] for row in rows if row["wait_event_type"] == "IO"}

    primary.execute("CHECKPOINT")
    before = counts()
    primary.execute("CREATE TABLE dirty AS SELECT repeat('x', 900) FROM generate_series(1, 400)")
    primary.execute("CHECKPOINT")
    after = counts()
    assert after["DataFileWrite"] > before["DataFileWrite"]
    assert after["DataFileSync"] > before["DataFileSync"]
    assert after["ControlFileSyncUpdate"] == before["ControlFileSyncUpdate"] + 1


def test_an_autovacuum_worker_records(primary):
    primary.execute(
        "CREATE TABLE churned WITH (autovacuum_vacuum_cost_limit = 1, autovacuum_vacuum_cost_delay = 1)"
        " AS SELECT generate_series(1, 2000)"
    )
    primary.execute("DELETE FROM churned")
    # A session hands its counts to autovacuum at the latest when it exits.
    primary.observer.close()
    workers = "backend_type = 'autovacuum worker' AND datname = 'postgres'"
    wait_until(lambda: "vacuumdelay" in recorded(primary, workers), "a worker to record its delays")


@pytest.mark.only(min_major=18)
def test_an_io_worker_records(primary):
    primary.execute("CREATE UNLOGGED TABLE big AS SELECT repeat('x', 1900) FROM generate_series(1, 12000)")

    def reads():
        primary.execute("SELECT count(*) FROM big")
        return "datafileread" in recorded(primary, "backend_type = 'io worker'")

    wait_until(reads, "an I/O worker to record its reads")


def test_parallel_workers_record_under_their_leader(primary):
    with primary.connect(options="-c parallel_setup_cost=0 -c min_parallel_table_scan_size=0") as leader:
        leader.execute("SET parallel_leader_participation = off; SET parallel_tuple_cost = 0")
        rows = leader.value("SELECT count(*) FROM t")
        leader.execute("SELECT count(emit(emitter_event() + 0 * i)::text) FROM t")
        workers = primary.rows(
            "SELECT s.backend_type, s.has_ring, s.usename, w.calls FROM waitscope_sessions s"
            " JOIN waitscope_session_waits w USING (session_id) WHERE leader_pid = %s AND w.wait_event = %s",
            leader.pid,
            EVENT,
        )
    assert {(row["backend_type"], row["has_ring"], row["usename"]) for row in workers} == {
        ("parallel worker", True, "postgres")
    }
    assert sum(row["calls"] for row in workers) == rows


@pytest.mark.parametrize("connects", [False, True])
def test_another_extensions_worker_records_exactly(primary, connects):
    primary.execute(f"SELECT emit_in_worker(emitter_event(), 37, {connects})")
    worker = primary.row(
        "SELECT * FROM waitscope_sessions WHERE backend_type = 'emitter' ORDER BY session_id DESC LIMIT 1"
    )
    assert (worker["state"], worker["dbid"] is not None) == ("exited", connects)
    assert worker["datname"] == ("postgres" if connects else None)
    counts = primary.row(
        "SELECT calls, (SELECT count(*) FROM waitscope_trace(session_id) t WHERE t.wait_event = w.wait_event)"
        " FROM waitscope_session_waits w WHERE session_id = %s AND wait_event = %s",
        worker["session_id"],
        EVENT,
    )
    assert counts == {"calls": 37, "count": 37}


def test_the_startup_process_records_crash_recovery(make_cluster):
    cluster = make_cluster(capture="trace", fsync="off")
    session = cluster.connect()
    session.execute("CREATE TABLE t AS SELECT generate_series(1, 10000)")
    first_start = cluster.value("SELECT max(session_id) FROM waitscope_sessions")
    cluster.crash_backend(session.pid)
    assert "redo starts at" in cluster.log()
    events = recorded(cluster, "backend_type = 'startup' AND session_id > %s", first_start)
    assert {"walread", "datafileread"} <= events
