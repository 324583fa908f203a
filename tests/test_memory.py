"""No user of the segment's memory starves another, whatever came before."""

import resource
import shutil

import pytest

from emitting import calls, emit, session_row, traced, with_emitter
from harness import wait_until

pytestmark = pytest.mark.one_server

MIB = 1024 * 1024
LIVE = "FROM waitscope_sessions WHERE state = 'live' AND backend_type = 'client backend'"


def full_size(*values):
    return pytest.param(*values, marks=pytest.mark.stress)


@pytest.mark.parametrize(
    ("limit", "history", "sessions", "queries", "points"),
    [(2, "1h", 25, 200, 3), full_size(16, "1h", 150, 2000, 70), full_size(256, "24h", 150, 2000, 70)],
)
def test_history_and_blockers_go_on_after_a_spike(make_cluster, limit, history, sessions, queries, points):
    cluster = make_cluster(
        max_memory=f"{limit}MB", history=history, blockers_after=0, max_connections=sessions + 10, fsync="off"
    )
    holder, waiter = cluster.connect(capture="stats"), cluster.connect(capture="stats")
    spike = [cluster.connect(capture="trace") for _ in range(sessions)]
    for number in range(queries):
        holder.execute("SELECT " + ", ".join("1" if bit == "1" else "true" for bit in f"{number:b}"))
    if limit <= 16:
        assert cluster.value("SELECT sessions_refused > 0 AND queries_folded > 0 FROM waitscope_info")
    for session in spike:
        session.close()

    # More entries than the log's first chunk holds.
    logged = "SELECT count(*) FROM waitscope_blockers WHERE pid = %s"
    for lock in range(1, 19):
        holder.execute(f"SELECT pg_advisory_lock({lock})")
        pending = waiter.start(f"SELECT pg_advisory_lock({lock})")
        wait_until(lambda: cluster.value(logged, waiter.pid) >= lock, f"wait {lock} to be logged")  # noqa: B023
        holder.execute(f"SELECT pg_advisory_unlock({lock})")
        pending.result()
    count = "SELECT count(DISTINCT at) FROM waitscope_history"
    first = cluster.value(count)
    for more in range(1, points + 1):
        wait_until(lambda: cluster.value(count) >= first + more, "a point of history")  # noqa: B023
    assert cluster.segment.stat().st_size <= limit * MIB


@pytest.mark.parametrize(("limit", "short", "sessions"), [("16MB", 40, 72), full_size(-1, 250, 500)])
def test_memory_that_rings_had_serves_sessions_again(make_cluster, limit, short, sessions):
    cluster = make_cluster(max_memory=limit, max_connections=sessions + 5, fsync="off")
    cluster.pgbench("-C", "-t", short, script="SELECT 1", env={"PGOPTIONS": "-c waitscope.capture=trace"})
    wait_until(lambda: cluster.value(f"SELECT count(*) {LIVE}") == 0, "pgbench's sessions to end")
    assert cluster.value("SELECT waitscope_sweep()") > 0
    for _ in range(sessions):
        cluster.connect(capture="stats")
    assert cluster.value(f"SELECT count(*) {LIVE}") == sessions


@pytest.mark.parametrize(("limit", "sessions"), [("18MB", 60), full_size(-1, 3000)])
def test_when_everyone_traces_all_collect_and_most_lack_a_ring(make_cluster, limit, sessions):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cluster = make_cluster(max_memory=limit, max_connections=sessions + 5, fsync="off")
    for _ in range(sessions):
        cluster.connect(capture="trace")
    seen = cluster.row(f"SELECT count(*) AS collect, count(*) FILTER (WHERE has_ring) AS rings {LIVE}")
    assert seen["collect"] == sessions > 2 * seen["rings"] > 0


@pytest.mark.parametrize(("limit", "sessions"), [("16MB", 10), full_size(-1, 250)])
def test_a_pool_that_has_stopped_tracing_gives_up_the_ring_that_has_rested_longest(
    make_cluster, limit, sessions
):
    cluster = with_emitter(make_cluster(max_memory=limit, max_connections=sessions + 5, fsync="off"))
    pool = [cluster.connect(capture="trace") for _ in range(sessions)]
    assert not session_row(cluster, pool[-1].pid)["has_ring"]
    for session in pool:
        emit(session, 2)
        session.execute("SET waitscope.capture = stats")

    newcomer = cluster.connect(capture="trace")
    emit(newcomer, 3)
    assert [len(traced(cluster, session.pid)) for session in (newcomer, *pool[:2])] == [3, 0, 2]
    assert calls(cluster, pool[0].pid) == 2

    pool[0].execute("SET waitscope.capture = trace")
    emit(pool[0], 1)
    assert [len(traced(cluster, session.pid)) for session in (newcomer, *pool[:2])] == [3, 1, 0]


def test_the_default_limit_grows_with_max_connections_within_a_quarter_of_the_free_space(make_cluster):
    cluster = make_cluster(max_connections=3000, max_locks_per_transaction=10)
    free = shutil.disk_usage(cluster.segment_dir).free
    limit = cluster.value("SELECT max_memory_bytes FROM waitscope_info")
    assert limit == pytest.approx(min(3000 * 224 * 1024, free / 4), rel=0.1)
