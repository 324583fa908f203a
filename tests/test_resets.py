"""Resetting one session, resetting all, and sweeping orphans."""

import psycopg
import pytest

from emitting import EVENT, calls, emit, session_row, total_calls, traced, with_emitter
from harness import wait_until
from staging import stopped


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return with_emitter(make_module_cluster(ring_size="64kB", fsync="off"))


def event_row(cluster, pid):
    return cluster.row("SELECT * FROM waitscope_session_waits WHERE pid = %s AND wait_event = %s", pid, EVENT)


def reset_count(cluster, pid):
    return cluster.value("SELECT reset_count FROM pg_stat_wait_event_timing_overflow WHERE pid = %s", pid)


@pytest.mark.parametrize("function", ["waitscope_reset", "pg_stat_reset_wait_event_timing"])
def test_an_idle_sessions_reset_shows_at_once_and_touches_nothing_else(cluster, connect, function):
    earlier = total_calls(cluster)
    session, other = connect(capture="trace"), connect(capture="stats")
    emit(session, 2, microseconds=10_000)
    emit(other, 5)
    wait_until(lambda: session_row(cluster, session.pid)["wait_event"] == "ClientRead", "it to be idle")
    # It cannot take part, even if it were signalled.
    with stopped(session.pid):
        cluster.execute(f"SELECT {function}({session.pid})")
        assert cluster.rows("SELECT * FROM waitscope_session_waits WHERE pid = %s", session.pid) == []
        assert reset_count(cluster, session.pid) == 1

    emit(session, 1)
    row = event_row(cluster, session.pid)
    assert row["calls"] == sum(row["histogram"]) == 1
    assert row["max_ms"] == row["total_ms"] == traced(cluster, session.pid)[-1]["duration_ms"]
    assert (calls(cluster, other.pid), reset_count(cluster, other.pid)) == (5, 0)
    assert len(traced(cluster, session.pid)) == 3
    assert total_calls(cluster) == earlier + 8
    session.close()
    assert total_calls(cluster) == earlier + 8


@pytest.mark.parametrize(
    "call", ["waitscope_reset()", "waitscope_reset(NULL)", "pg_stat_reset_wait_event_timing(NULL)"]
)
def test_null_resets_ones_own_session(cluster, connect, call):
    session = connect(capture="stats")
    session.execute(f"SELECT emit(emitter_event(), 9), {call}, emit(emitter_event(), 2)")
    assert calls(cluster, session.pid) == 2


def test_a_reset_says_whether_there_was_a_session(cluster, connect):
    asker, collecting = connect(), connect(capture="stats")
    assert asker.value("SELECT waitscope_reset()") is False
    assert asker.value("SELECT waitscope_reset(%s)", connect().pid) is False
    assert asker.value("SELECT waitscope_reset(%s)", collecting.pid) is True
    assert asker.notices == []
    for pid in (0, -1, cluster.pid):
        assert asker.value("SELECT waitscope_reset(%s)", pid) is False
        assert asker.notices.pop() == f"PID {pid} is not a PostgreSQL backend process"


@pytest.mark.parametrize("rounds", [10, pytest.param(500, marks=pytest.mark.stress)])
def test_resets_aimed_at_a_session_that_exits_do_not_touch_its_successor(cluster, connect, rounds):
    earlier = total_calls(cluster)
    resetter = connect(options="-c client_min_messages=error -c log_min_messages=error")
    for _ in range(rounds):
        target = connect(capture="stats")
        emit(target, 1)
        resetting = resetter.start(
            f"DO $$ BEGIN LOOP PERFORM waitscope_reset({target.pid}); END LOOP; END $$"
        )
        wait_until(lambda pid=target.pid: reset_count(cluster, pid), "the resets to begin")
        target.close(wait=False)
        with connect(capture="stats") as successor:
            emit(successor, 3)
            resetter.cancel()
            with pytest.raises(psycopg.errors.QueryCanceled):
                resetting.result()
            assert (calls(cluster, successor.pid), reset_count(cluster, successor.pid)) == (3, 0)
    assert total_calls(cluster) == earlier + 4 * rounds


@pytest.mark.parametrize("function", ["waitscope_reset_all", "pg_stat_reset_wait_event_timing_all"])
def test_resetting_all_clears_every_counter_but_no_ring(cluster, connect, function):
    live, orphan = connect(capture="trace"), connect(capture="trace")
    for session in (live, orphan):
        emit(session, 5)
    orphan.close()
    wait_until(lambda: session_row(cluster, live.pid)["wait_event"] == "ClientRead", "it to be idle")
    assert cluster.rows("SELECT * FROM waitscope_query_waits WHERE wait_event = %s", EVENT)

    before = cluster.value("SELECT clock_timestamp()")
    cluster.execute(f"SELECT {function}()")
    for view in ("waitscope_session_waits", "waitscope_waits", "waitscope_query_waits"):
        assert cluster.rows(f"SELECT * FROM {view}") == []
    assert cluster.value("SELECT reset_at BETWEEN %s AND clock_timestamp() FROM waitscope_info", before)
    assert [len(traced(cluster, session.pid)) for session in (live, orphan)] == [5, 5]

    emit(live, 2)
    assert (calls(cluster, live.pid), reset_count(cluster, live.pid)) == (2, 1)
    live.close()
    assert total_calls(cluster) == 2


@pytest.mark.parametrize("function", ["waitscope_sweep", "pg_stat_clear_orphaned_wait_event_rings"])
def test_a_sweep_frees_and_counts_the_orphans_and_nothing_else(cluster, connect, function):
    cluster.execute("SELECT waitscope_sweep()")
    earlier = total_calls(cluster)
    live, *ended = [connect(capture=level) for level in ("trace", "trace", "trace", "stats")]
    for session in (live, *ended):
        emit(session, 2)
    swept_id = session_row(cluster, ended[0].pid)["session_id"]
    for session in ended:
        session.close()

    assert cluster.value(f"SELECT {function}()") == 2
    assert cluster.value(f"SELECT {function}()") == 0
    assert cluster.column("SELECT pid FROM waitscope_sessions") == [live.pid]
    assert cluster.rows("SELECT * FROM waitscope_trace(%s)", swept_id) == []
    assert len(traced(cluster, live.pid)) == 2
    assert total_calls(cluster) == earlier + 8

    memory = cluster.value("SELECT memory_bytes FROM waitscope_info")
    assert traced(cluster, connect(capture="trace").pid) == []
    assert cluster.value("SELECT memory_bytes FROM waitscope_info") < memory + 64 * 1024


@pytest.mark.one_server
def test_a_session_that_resets_itself_in_a_loop_does_not_keep_others_from_reading(make_cluster):
    cluster = make_cluster(capture="stats", client_connection_check_interval="1s")
    session = cluster.connect()
    session.execute("SELECT pg_sleep(0.001)")
    session.start(
        "SELECT count(waitscope_reset()) FROM (SELECT generate_series(0, 1000000000000)) AS forever"
    )
    resets = "SELECT resets FROM waitscope_sessions WHERE pid = %s"
    wait_until(lambda: cluster.value(resets, session.pid), "the loop to start")
    seen = [cluster.value(resets, session.pid) for _ in range(1000)]
    assert seen == sorted(seen)
    assert seen[0] < seen[-1]
    session.cancel()
