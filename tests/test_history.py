"""waitscope_history: exact load in each second, and gaps rather than false values."""

from datetime import timedelta

import pytest

from harness import wait_until
from staging import stopped
from statement_support import session_of, worker_pid

SECOND = timedelta(seconds=1)


def now(cluster):
    return cluster.value("SELECT clock_timestamp()")


def points(cluster):
    """Each point as a dict of active sessions by event, with its `start` and `end`."""
    found = {}
    for row in cluster.rows("SELECT * FROM waitscope_history ORDER BY at"):
        span = {"start": row["at"] - timedelta(milliseconds=row["interval_ms"]), "end": row["at"]}
        found.setdefault(row["at"], span)[row["wait_event"]] = row["active_sessions"]
    return list(found.values())


def points_after(cluster, moment, count=1):
    """Wait for so many points that lie wholly after a moment."""

    def enough():
        later = [point for point in points(cluster) if point["start"] >= moment]
        return len(later) >= count and later

    return wait_until(enough, f"{count} points of history", timeout=count + 30)


def seconds_in(found, event):
    return sum(point.get(event, 0) * ((point["end"] - point["start"]) / SECOND) for point in found)


def stick_two(cluster):
    """Return the holder of a lock, and the two statements that are stuck on it."""
    holder, waiters = cluster.connect(), [cluster.connect(capture="stats") for _ in range(2)]
    holder.execute("SELECT pg_advisory_lock(1)")
    stuck = [waiter.start("SELECT pg_advisory_lock_shared(1)") for waiter in waiters]
    for waiter in waiters:
        cluster.wait_for_event(waiter.pid, "advisory")
    return holder, stuck


def assert_two_stuck(found):
    # Checking for a deadlock splits the wait, and what lies between the halves is CPU*.
    for point in found:
        assert point["advisory"] + point["CPU*"] == pytest.approx(2, abs=0.05), point
        assert 1.8 < point["advisory"] < 2.001, point


@pytest.mark.one_server
@pytest.mark.parametrize("seconds", [2, pytest.param(60, marks=pytest.mark.stress)])
def test_two_stuck_sessions_show_as_two_throughout_with_no_spike_at_the_end(make_cluster, seconds):
    cluster = make_cluster(fsync="off")
    idle, in_transaction = (cluster.connect(capture="stats") for _ in range(2))
    in_transaction.execute("BEGIN")
    points_after(cluster, now(cluster) - 2 * SECOND)
    holder, stuck = stick_two(cluster)
    assert_two_stuck(points_after(cluster, now(cluster), seconds))
    holder.close()
    for statement in stuck:
        statement.result()
    idle.execute("SELECT")
    assert "advisory" not in points_after(cluster, now(cluster))[0]

    found = points(cluster)
    assert max(point.get("advisory", 0) for point in found) < 2.001
    assert not any("ClientRead" in point for point in found)
    assert len({point["end"].replace(microsecond=0) for point in found}) == len(found)
    whole = cluster.row("SELECT calls, total_ms FROM waitscope_waits WHERE wait_event = 'advisory'")
    assert seconds_in(found, "advisory") == pytest.approx(whole["total_ms"] / 1000, abs=0.01)
    assert (
        cluster.value("SELECT sum(calls) FROM waitscope_history WHERE wait_event = 'advisory'")
        == whole["calls"]
    )


@pytest.mark.one_server
def test_a_running_statement_is_cpu_and_short_waits_of_sessions_that_left_are_exact(cluster):
    points_after(cluster, now(cluster) - 2 * SECOND)
    busy = cluster.connect(capture="stats")
    busy.start("DO 'BEGIN LOOP END LOOP; END'")
    running = "SELECT execution_id FROM waitscope_sessions WHERE session_id = %s"
    wait_until(lambda: cluster.value(running, session_of(cluster, busy.pid)), "the loop to start")
    for point in points_after(cluster, now(cluster)):
        assert point["CPU*"] == pytest.approx(1, abs=0.05)
    busy.close()

    for _ in range(5):
        with cluster.connect(capture="stats") as session:
            session.execute("SELECT pg_sleep(0.002) FROM generate_series(1, 10)")
    assert points_after(cluster, now(cluster))[0]["CPU*"] < 0.01
    slept = cluster.value("SELECT total_ms FROM waitscope_waits WHERE wait_event = 'PgSleep'")
    assert seconds_in(points(cluster), "PgSleep") == pytest.approx(slept / 1000, abs=0.001)


def test_an_idle_cluster_that_collects_everywhere_shows_no_load(make_cluster):
    cluster = make_cluster(capture="stats")
    cluster.connect()
    for point in points_after(cluster, now(cluster)):
        load = {event: value for event, value in point.items() if event not in ("start", "end")}
        assert sum(load.values()) < 0.5, load
        assert not [
            event for event in load if event.endswith(("Main", "Hibernate", "ClientRead", "Extension"))
        ]


@pytest.mark.one_server
def test_a_stalled_worker_and_a_reset_give_no_false_value(cluster):
    stick_two(cluster)
    since, worker = now(cluster), worker_pid(cluster)
    points_after(cluster, since)
    with stopped(worker):
        cluster.execute("SELECT pg_sleep(2.1)")
    found = points_after(cluster, since, 2)
    wait_until(lambda: points(cluster)[-1]["end"] > found[0]["end"] + 2 * SECOND, "a point after the stall")
    assert max(point["end"] - point["start"] for point in points(cluster)) > 2 * SECOND

    cluster.execute("SELECT waitscope_reset(pid) FROM waitscope_sessions WHERE state = 'live'")
    points_after(cluster, now(cluster) - SECOND / 2)
    gaps = cluster.value("SELECT history_gaps FROM waitscope_info")
    cluster.execute("SELECT waitscope_reset_all()")
    points_after(cluster, now(cluster))
    assert_two_stuck(points_after(cluster, since))
    assert cluster.value("SELECT history_gaps FROM waitscope_info") == gaps + 1


@pytest.mark.one_server
def test_a_crash_restart_keeps_the_history_and_leaves_a_gap(make_cluster):
    cluster = make_cluster(fsync="off")
    holder, _ = stick_two(cluster)
    before = points_after(cluster, now(cluster))
    cluster.crash_backend(holder.pid)
    restarted = now(cluster)
    points_after(cluster, restarted)
    found = points(cluster)
    assert before[0] in found
    assert max(point.get("advisory", 0) + point["CPU*"] for point in found) < 2.5
    assert not any("advisory" in point for point in found if point["end"] > restarted)
    assert cluster.value("SELECT history_gaps FROM waitscope_info") >= 1


@pytest.mark.one_server
def test_only_as_many_points_are_kept_as_the_setting_says(make_cluster):
    none, cluster = make_cluster(history=0), make_cluster(history="2s")
    first = points_after(cluster, now(cluster) - 2 * SECOND)[0]
    memory = cluster.value("SELECT memory_bytes FROM waitscope_info")
    wait_until(lambda: first not in points(cluster), "the first point to be overwritten")
    assert 1 <= len(points(cluster)) <= 2
    assert cluster.value("SELECT memory_bytes FROM waitscope_info") == memory
    assert points(none) == []
