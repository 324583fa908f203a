"""A sleep for the segment's lock is a wait of ours, and a full table of queries causes none."""

import contextlib
import os
import signal
import struct

import pytest

from harness import wait_until
from statement_support import numbered

pytestmark = pytest.mark.one_server

LOCK_OFFSET = 1792
EVENT = "wait_event_type = 'Extension' AND wait_event = 'WaitscopeLock'"


def sleeps(cluster):
    return cluster.value("SELECT lock_sleeps FROM waitscope_info")


@contextlib.contextmanager
def lock_held(cluster):
    """Stop a backend that keeps taking the lock, at a moment when it has it."""
    with cluster.connect() as holder, open(cluster.segment, "rb") as segment:
        holder.start(
            "SELECT count(waitscope_sweep()) FROM (SELECT generate_series(0, 1e12::int8)) AS forever"
        )

        def is_stopped_in_the_lock():
            os.kill(holder.pid, signal.SIGSTOP)
            with open(f"/proc/{holder.pid}/status") as status:
                wait_until(lambda: b"\nState:\tT" in os.pread(status.fileno(), 4096, 0), "it to stop")
            (word,) = struct.unpack("I", os.pread(segment.fileno(), 4, LOCK_OFFSET))
            if word & 0x3FFFFFFF != holder.pid:
                os.kill(holder.pid, signal.SIGCONT)
            return word & 0x3FFFFFFF == holder.pid

        try:
            wait_until(is_stopped_in_the_lock, "a stop in the lock")
            yield
        finally:
            os.kill(holder.pid, signal.SIGINT)
            os.kill(holder.pid, signal.SIGCONT)


@pytest.mark.parametrize("sql", ["SELECT 'a new query'", "SELECT waitscope_sweep()"])
def test_a_sleep_is_a_wait_in_the_statistics_the_trace_and_the_query(make_cluster, sql):
    cluster = make_cluster(autovacuum="off")
    session = cluster.connect(capture="trace")
    session.execute("SELECT waitscope_sweep()")
    ours = f"pid = {session.pid} AND {EVENT}"
    with lock_held(cluster):
        sleeper = session.start(sql)
        wait_until(
            lambda: sleeper.done() or cluster.rows(f"SELECT FROM waitscope_sessions WHERE {ours}"), "it"
        )
    wait_until(sleeper.done, "the statement to end")
    cluster.wait_for_event(session.pid, "ClientRead")

    counted = cluster.row(f"SELECT calls, total_ms FROM waitscope_session_waits WHERE {ours}")
    assert 1 <= counted["calls"] <= sleeps(cluster)
    charged = (
        f"SELECT sum(calls) AS calls, sum(total_ms) AS total_ms FROM waitscope_query_waits WHERE {EVENT}"
    )
    assert cluster.row(charged) == pytest.approx(counted)
    traced = [
        row for row in cluster.cli("trace", "--pid", session.pid) if row["wait_event"] == "WaitscopeLock"
    ]
    assert sum(row["duration_ms"] for row in traced) == pytest.approx(counted["total_ms"])


def test_with_the_table_full_new_queries_do_not_sleep_and_none_is_lost(make_cluster):
    cluster = make_cluster(max_queries=20, autovacuum="off")
    session = cluster.connect(capture="stats")
    for number in range(1, 41):
        session.execute(numbered(number))
    # While the table had room, it may have slept behind the worker.
    slept = f"SELECT calls FROM waitscope_session_waits WHERE {EVENT}"
    earlier = cluster.column(slept)
    with lock_held(cluster):
        for number in range(41, 81):
            session.execute(numbered(number))
        assert cluster.column(slept) == earlier
    cluster.wait_for_event(session.pid, "ClientRead")
    assert cluster.value("SELECT sum(executions) FROM waitscope_query_waits WHERE wait_event = 'CPU*'") == 80
