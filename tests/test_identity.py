"""Who a session is, what it leaves behind, and that its successor inherits none of it."""

import psycopg
import pytest

from emitting import EVENT, calls, emit, session_row, total_calls, traced, with_emitter
from harness import is_running, wait_until

PROCESS_SLOTS = 6


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return with_emitter(
        make_module_cluster(max_connections=PROCESS_SLOTS, superuser_reserved_connections=0, fsync="off")
    )


def test_a_session_is_described_as_pg_stat_activity_describes_it(cluster, connect):
    cluster.execute("CREATE ROLE described LOGIN; ALTER ROLE described SET waitscope.capture = stats")
    session = connect(user="described", dbname="template1", application_name="first")
    for name in ("first", "second"):
        session.execute(f"SET application_name = {name}")
        cluster.wait_for_event(session.pid, "ClientRead")
        truth = cluster.row(
            "SELECT backend_type, datid AS dbid, datname, usesysid AS userid, usename, application_name,"
            " leader_pid, backend_start AS started_at, wait_event_type, wait_event"
            " FROM pg_stat_activity WHERE pid = %s",
            session.pid,
        )
        wait_until(lambda: session_row(cluster, session.pid)["wait_event"], "its wait to begin")
        row = session_row(cluster, session.pid)
        assert {column: row[column] for column in truth} == truth
        assert (row["state"], row["ended_at"]) == ("live", None)


@pytest.mark.parametrize("after", ["off", "stats", "trace"])
@pytest.mark.parametrize("before", ["stats", "trace"])
def test_a_successor_never_shows_its_predecessors_counters(cluster, connect, before, after):
    predecessor = connect(capture=before)
    emit(predecessor, 100)
    predecessor.execute("SELECT waitscope_reset()")
    emit(predecessor, 11)
    old = session_row(cluster, predecessor.pid)
    predecessor.close()

    for _ in range(2 * PROCESS_SLOTS):
        with connect(capture=after) as successor:
            assert calls(cluster, successor.pid) == 0
            in_the_slot = "SELECT 1 FROM pg_stat_wait_event_timing WHERE procnumber = %s AND wait_event = %s"
            assert cluster.rows(in_the_slot, old["procnumber"], EVENT) == []
            emit(successor, 2)
            assert calls(cluster, successor.pid) == (0 if after == "off" else 2)
            assert len(traced(cluster, successor.pid)) == (2 if after == "trace" else 0)
            own_ring = successor.rows(
                "SELECT 1 FROM pg_backend_wait_event_trace WHERE wait_event = %s", EVENT
            )
            assert len(own_ring) == (2 if after == "trace" else 0)
            # Only a session that collects tells its process number.
            successor.execute("SET waitscope.capture = stats")
            new = session_row(cluster, successor.pid)
        assert new["session_id"] > old["session_id"]
        assert new["resets"] == 0
        if new["procnumber"] == old["procnumber"]:
            break
    else:
        pytest.fail("no session took the predecessor's process slot")
    assert calls(cluster, predecessor.pid) == (11 if before == "trace" else 0)
    assert len(traced(cluster, predecessor.pid)) == (111 if before == "trace" else 0)


def test_a_session_without_a_ring_leaves_only_its_share_of_the_totals(cluster, connect):
    earlier = total_calls(cluster)
    with connect(capture="stats") as session:
        emit(session, 5)
    assert cluster.rows("SELECT * FROM waitscope_sessions WHERE pid = %s", session.pid) == []
    assert total_calls(cluster) == earlier + 5


def test_a_terminated_sessions_last_waits_are_readable(cluster, connect):
    connect().execute("SELECT pg_advisory_lock(1)")
    session = connect(capture="trace")
    stuck = session.start("SELECT emit(emitter_event(), 4), pg_advisory_lock(1)")
    cluster.wait_for_event(session.pid, "advisory")
    wait_until(lambda: (session_row(cluster, session.pid)["waiting_ms"] or 0) > 20, "the wait to age")
    before = cluster.value("SELECT clock_timestamp() FROM pg_terminate_backend(%s)", session.pid)
    with pytest.raises(psycopg.errors.AdminShutdown):
        stuck.result()
    wait_until(lambda: not is_running(session.pid), "the backend to exit")

    row = session_row(cluster, session.pid)
    assert (row["state"], row["wait_event"]) == ("exited", None)
    assert row["started_at"] < row["ended_at"] <= cluster.value("SELECT clock_timestamp() + '5 ms'")
    assert calls(cluster, session.pid) == len(traced(cluster, session.pid)) == 4
    lock_waits = traced(cluster, session.pid, "advisory")
    assert lock_waits[0]["started_at"] < before
    assert sum(wait["duration_ms"] for wait in lock_waits) > 20


def test_a_killed_session_shows_as_died_with_its_unfinished_wait(cluster, connect):
    earlier = total_calls(cluster)
    victims = [connect(capture="stats"), connect(capture="trace")]
    for victim in victims:
        victim.start("SELECT emit(emitter_event(), 4), pg_sleep(600)")
        wait_until(lambda pid=victim.pid: session_row(cluster, pid)["wait_event"] == "PgSleep", "its sleep")
    cluster.crash_backend(victims[0].pid)

    for victim in victims:
        for row in (session_row(cluster, victim.pid), *cluster.cli("sessions", "--pid", victim.pid)):
            assert (row["state"], row["wait_event_type"], row["wait_event"]) == ("died", "Timeout", "PgSleep")
            assert row["ended_at"] is not None
        assert calls(cluster, victim.pid) == 4
    ring = cluster.cli("trace", "--pid", victims[1].pid)
    assert [row["wait_event"] for row in ring if row["kind"] == "unfinished_wait"] == ["PgSleep"]
    assert total_calls(cluster) == earlier + 8
    assert cluster.rows("SELECT * FROM pg_stat_wait_event_timing") == []
    assert cluster.value("SELECT crash_restarts FROM waitscope_info") == 1
