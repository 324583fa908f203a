"""A backend that is stopped anywhere inside waitscope fails no other connection or query."""

import random
import time

import psycopg
import pytest

from harness import wait_until
from staging import stopped

pytestmark = pytest.mark.one_server

# One statement, so that it takes no lock of PostgreSQL's own, which would stop the others by itself.
BUSY_IN_WAITSCOPE = """
SELECT count(waitscope_reset()), count(waitscope_sweep()),
       count(CASE WHEN n % 5000 = 0 THEN pg_sleep(0.001) END),
       count(set_config('waitscope.capture', (ARRAY['off', 'stats', 'trace'])[n % 3 + 1], false))
FROM (SELECT generate_series(0, 1000000000000) AS n) AS forever
"""
TIMEOUTS = "SELECT lock_timeouts FROM waitscope_info"


def use_the_server(cluster, bystander, turn):
    with cluster.connect(capture="trace") as newcomer:
        for session in (newcomer, bystander):
            # Each turn has a query that has no row yet.
            assert session.rows("SELECT pg_sleep(0.001)" + ", 1" * turn)
            session.execute("SET waitscope.capture = stats; SET waitscope.capture = trace")
        for view in ("sessions", "session_waits", "waits", "query_waits"):
            assert newcomer.rows(f"SELECT * FROM waitscope_{view}")
    assert cluster.cli("waits")


def stop_at_random(make_cluster, stops, stops_in_the_lock):
    cluster = make_cluster(
        capture="trace", ring_size="8kB", autovacuum="off", client_connection_check_interval="1s"
    )
    victim, bystander = cluster.connect(), cluster.connect()
    looping = victim.start(BUSY_IN_WAITSCOPE)
    resets = "SELECT resets > 10000 FROM waitscope_sessions WHERE pid = %s"
    wait_until(lambda: looping.done() or cluster.value(resets, victim.pid), "the loop to be under way")

    moments, turn, in_the_lock = random.Random(8), 0, 0
    while turn < stops or in_the_lock < stops_in_the_lock:
        turn += 1
        assert turn < 1000, "too few stops came while the lock was held"
        assert not looping.done(), looping.result()
        time.sleep(moments.uniform(0.001, 0.01))
        timeouts = cluster.value(TIMEOUTS)
        with stopped(victim.pid):
            use_the_server(cluster, bystander, turn)
            if cluster.value(TIMEOUTS) > timeouts:
                in_the_lock += 1
                # Only the first to come waits. After it, all know that the holder is stuck.
                started = time.monotonic()
                for _ in range(20):
                    with pytest.raises(psycopg.errors.ObjectInUse, match="a process is stopped"):
                        cluster.execute("SELECT waitscope_sweep()")
                assert time.monotonic() - started < 10

    victim.close()
    assert cluster.value("SELECT sessions_refused FROM waitscope_info") >= in_the_lock
    assert cluster.connect().value("SELECT waitscope_session_id()") is not None
    return f"{turn} stops, {in_the_lock} of them in the segment's lock"


def test_others_go_on_while_a_backend_is_stopped_even_in_the_lock(make_cluster):
    stop_at_random(make_cluster, stops=3, stops_in_the_lock=1)


@pytest.mark.stress
def test_others_go_on_through_many_stops(make_cluster, server, record_property):
    figures = stop_at_random(make_cluster, stops=100, stops_in_the_lock=20)
    record_property(f"A stopped backend, with {server.source}", figures)
