"""Tracing another session, for a time."""

import os
from datetime import timedelta

import psycopg
import pytest

from emitting import session_row
from harness import wait_until
from staging import stopped

START = "SELECT waitscope_start_trace(%s)"
START_FOR = "SELECT waitscope_start_trace(%s, %s::interval)"
STOP = "SELECT waitscope_stop_trace(%s)"


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(capture="stats", autovacuum_naptime=1)
    cluster.execute("CREATE TABLE orders (id int); CREATE ROLE ann LOGIN")
    return cluster


def wait_for_event(cluster, pid, event):
    """The server announces a wait a moment before it is timed."""
    wait_until(lambda: session_row(cluster, pid)["wait_event"] == event)


def trace(cluster, session_id):
    return cluster.rows("SELECT * FROM waitscope_trace(%s)", session_id)


def executions(cluster, session_id):
    return cluster.rows("SELECT * FROM waitscope_executions(%s)", session_id)


def test_a_lock_wait_that_began_before_and_outlasts_the_time_is_traced(cluster, connect):
    holder, waiter = connect(), connect()
    holder.execute("BEGIN; LOCK orders")
    pending = waiter.start("SELECT pg_sleep(0.01), count(*) FROM orders")
    wait_for_event(cluster, waiter.pid, "relation")
    session_id = cluster.value(START_FOR, waiter.pid, "1 ms")
    assert session_id == session_row(cluster, waiter.pid)["session_id"]
    before, _ = trace(cluster, session_id)
    assert (before["kind"], before["wait_event"]) == ("unfinished_wait", "relation")
    wait_until(lambda: session_row(cluster, waiter.pid)["capture"] == "stats")
    holder.execute("COMMIT")
    pending.result()
    waiter.execute("SELECT pg_sleep(0.01)")
    waiter.close()

    wait, end = trace(cluster, session_id)
    assert (wait["kind"], wait["wait_event"], end["kind"]) == ("wait", "relation", "execution_end")
    assert wait["detail"] == before["detail"] and "AccessShareLock" in wait["detail"]
    assert wait["duration_ms"] > before["duration_ms"]
    (execution,) = executions(cluster, session_id)
    assert (execution["outcome"], execution["lost_waits"]) == ("ok", execution["waits"] - 1)
    assert execution["lost_ms"] == pytest.approx(execution["wait_ms"] - wait["duration_ms"], abs=0.001)
    assert execution["lost_ms"] >= 9


def test_commits_and_nested_statements_are_marked_only_while_it_lasts(cluster, connect):
    session = connect()
    work = "DO 'BEGIN INSERT INTO orders VALUES (1); END'"
    session.execute(work)
    wait_for_event(cluster, session.pid, "ClientRead")
    session_id = cluster.value(START, session.pid)
    assert session_row(cluster, session.pid)["capture"] == "trace"
    session.execute(work)
    session.execute("SET waitscope.capture = trace")
    session.execute("RESET waitscope.capture")
    session.execute(work)
    assert [cluster.value(STOP, session.pid) for _ in range(2)] == [True, False]
    session.execute(work)

    assert session_row(cluster, session.pid)["capture"] == session.value("SHOW waitscope.capture") == "stats"
    kinds = [entry["kind"] for entry in trace(cluster, session_id)]
    assert [kinds.count(kind) for kind in ("nested_start", "nested_end", "commit_start", "commit")] == [2] * 4
    assert [row["lost_waits"] for row in executions(cluster, session_id)] == [0] * 4


@pytest.mark.one_server
def test_the_time_runs_out_with_the_worker_stopped(cluster, connect):
    session = connect()
    worker = cluster.value("SELECT pid FROM waitscope_sessions WHERE backend_type LIKE 'waitscope%%'")
    pending = session.start("SELECT pg_sleep(0.005) FROM generate_series(1, 100000)")
    wait_for_event(cluster, session.pid, "PgSleep")
    calls = "SELECT calls FROM waitscope_session_waits WHERE pid = %s AND wait_event = 'PgSleep'"
    with stopped(worker):
        session_id = cluster.value(START_FOR, session.pid, "200 ms")
        until = cluster.value("SELECT clock_timestamp()") + timedelta(milliseconds=210)
        wait_until(lambda: session_row(cluster, session.pid)["capture"] == "stats")
        by_then = sum(cluster.column(calls, session.pid))
        wait_until(lambda: sum(cluster.column(calls, session.pid)) > by_then + 20)
    session.cancel()
    with pytest.raises(psycopg.errors.QueryCanceled):
        pending.result()
    starts = [entry["started_at"] for entry in trace(cluster, session_id) if entry["kind"] == "wait"]
    assert starts and len([start for start in starts if start > until]) <= 1
    assert [row["outcome"] for row in executions(cluster, session_id)] == ["error"]


def test_an_autovacuum_worker_and_the_checkpointer_can_be_traced(cluster):
    cluster.execute(
        """CREATE TABLE events WITH (autovacuum_vacuum_cost_delay = 20, autovacuum_vacuum_cost_limit = 1)
           AS SELECT generate_series(1, 100000) AS n"""
    )
    with cluster.connect() as session:
        session.execute("DELETE FROM events")
    vacuum = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'autovacuum:%%events%%'"
    (pid,) = wait_until(lambda: cluster.column(vacuum))
    worker = cluster.value(START, pid)
    pid = cluster.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    checkpointer = cluster.value(START, pid)
    cluster.execute("CHECKPOINT")

    def finished(session_id):
        return [entry["wait_event"] for entry in trace(cluster, session_id) if entry["kind"] == "wait"]

    wait_until(lambda: finished(worker).count("VacuumDelay") >= 3)
    assert {"CheckpointerMain", "DataFileWrite"} <= set(finished(checkpointer))
    assert cluster.value(STOP, pid)


@pytest.mark.one_server
def test_what_cannot_be_traced_is_refused_with_the_reason(cluster, connect):
    session, never, lowered = cluster.connect_at_rest(), connect(capture="off"), connect()
    lowered.execute("SET waitscope.capture = off")
    durations = (None, "0", "-1 s", "1 day -25 hours", "25 hours", "1 month", "178000000 years")
    for pid, duration, reason in [
        (None, "1 s", "must not be null"),
        (os.getpid(), "1 s", f"PID {os.getpid()} is not a process of this server"),
        (-1, "1 s", "is not a process of this server"),
        (never.pid, "1 s", f"cannot trace process {never.pid}: .*capture is off"),
        (lowered.pid, "1 s", f"cannot trace process {lowered.pid}: .*capture is off"),
        *((session.pid, duration, "above zero, and at most 24 hours") for duration in durations),
    ]:
        with pytest.raises(psycopg.Error, match=reason):
            cluster.value(START_FOR, pid, duration)
    with pytest.raises(psycopg.errors.UndefinedObject):
        cluster.value(STOP, os.getpid())
    assert cluster.value(STOP, never.pid) is False
    assert not session_row(cluster, session.pid)["has_ring"]

    ann = connect(user="ann")
    for call in (START, STOP):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            ann.value(call, ann.pid)
    cluster.execute("GRANT EXECUTE ON FUNCTION waitscope_start_trace, waitscope_stop_trace TO ann")
    own, other = ann.value(START_FOR, ann.pid, "1 day"), ann.value(START, session.pid)
    assert trace(ann, own) and trace(cluster, other) and not trace(ann, other)
    assert ann.value(STOP, session.pid)


@pytest.mark.one_server
def test_at_the_memory_limit_it_is_refused_until_another_trace_has_stopped(make_cluster):
    cluster = make_cluster(capture="stats", max_memory="8MB", ring_size="2MB")
    first, second = cluster.connect(), cluster.connect()
    cluster.value(START, first.pid)
    first.execute("SELECT 1")
    wait_for_event(cluster, first.pid, "ClientRead")
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match=r"cannot trace .* memory limit"):
        cluster.value(START, second.pid)
    assert cluster.value(STOP, first.pid)
    assert cluster.value(START, second.pid)
    assert [session_row(cluster, it.pid)["has_ring"] for it in (first, second)] == [False, True]
