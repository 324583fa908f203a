"""A full tmpfs or a removed segment costs figures, visibly, and never a query."""

import os
import shutil
from pathlib import Path

import pytest

from mounts import tmpfs

pytestmark = pytest.mark.one_server

VIEWS = ("info", "sessions", "session_waits", "waits", "query_waits", "history", "blockers")
COMMANDS = ("info", "sessions", "waits", "queries", "history", "blockers", "slow", "metrics")
OWN_SLEEPS = """SELECT coalesce(sum(calls), 0) FROM waitscope_session_waits
                WHERE pid = pg_backend_pid() AND wait_event = 'PgSleep'"""


@pytest.fixture
def small(make_cluster):
    """A stopped cluster whose `waitscope.directory` is a tmpfs of 8 MB."""
    cluster = make_cluster(
        start=False, capture="trace", ring_size="64kB", max_memory="64MB", blockers_after=0
    )
    with tmpfs(cluster.segment_dir, "8m"):
        yield cluster


@pytest.fixture
def dockers_shm():
    with tmpfs(Path("/dev/shm"), "64m") as folder:
        yield folder


def fill(folder, leaving=0):
    filler = folder / "filler"
    filler.unlink(missing_ok=True)
    # A running server may take some of the room meanwhile, and then this writes what fits.
    with filler.open("wb", buffering=0) as file:
        file.write(bytes(shutil.disk_usage(folder).free - leaving))
    assert shutil.disk_usage(folder).free == leaving
    return filler


def work(cluster):
    """Needs room of each kind: for sessions, rings, queries, totals and blockers."""
    holder, waiter = cluster.connect(), cluster.connect()
    for columns in range(1, 200):
        assert holder.rows("SELECT " + ", ".join(["1"] * columns))
    holder.execute("SELECT pg_advisory_lock(1), pg_sleep(0.001)")
    locking = waiter.start("SELECT pg_advisory_lock(1)")
    cluster.wait_for_event(waiter.pid, "advisory")
    holder.close()
    locking.result()
    for view in VIEWS:
        waiter.rows(f"SELECT * FROM waitscope_{view}")
    waiter.close()
    cluster.execute("CHECKPOINT")


def test_a_server_starts_on_a_full_tmpfs_and_says_why_it_does_not_collect(small):
    filler = fill(small.segment_dir)
    small.start()
    work(small)
    small.execute("SELECT waitscope_reset(), waitscope_reset_all(), waitscope_sweep()")

    info = small.row("SELECT source, reason FROM waitscope_info")
    assert info["source"] == "none"
    assert "is full; free some space" in info["reason"]
    assert f"waitscope is not collecting: {info['reason']}" in small.log()
    assert "logged why" in small.cli_raw("info", check=False).stderr
    assert list(small.segment_dir.iterdir()) == [filler]

    filler.unlink()
    small.restart()
    assert small.value("SELECT reason FROM waitscope_info") is None


def test_a_server_runs_however_little_room_its_start_finds(small):
    outcomes = set()
    for kilobytes in (4, 64, 256, 512, 1024, 2048):
        filler = fill(small.segment_dir, leaving=kilobytes * 1024)
        small.start()
        work(small)
        info = small.row("SELECT source, reason FROM waitscope_info")
        assert "full" in info["reason"], kilobytes
        outcomes.add(info["source"] == "none")
        small.stop()
        assert list(small.segment_dir.iterdir()) == [filler]
    assert outcomes == {False, True}


def test_filling_the_tmpfs_under_a_server_fails_no_query_and_no_reader(small):
    small.start()
    early = small.connect()
    filler = fill(small.segment_dir)

    late = [small.connect() for _ in range(10)]
    work(small)
    # Twice around its ring, so that every page of it is written.
    for _ in range(1500):
        early.execute("SELECT")
    early.execute("SELECT pg_sleep(0.001)")
    assert early.value(OWN_SLEEPS) >= 1
    assert late[-1].value("SELECT waitscope_session_id()") is None

    info = small.row("SELECT * FROM waitscope_info")
    assert min(info["no_space"], info["sessions_refused"], info["ring_wraps"]) > 0
    small.crash_backend(late[0].pid)
    work(small)
    for command in COMMANDS:
        small.cli_raw(command)
    small.cli_raw("save", small.folder / "saved")
    assert "has been full" in small.cli("info")[0]["reason"]

    filler.unlink()
    sessions = [small.connect() for _ in range(20)]
    sessions[-1].execute("SELECT pg_sleep(0.001)")
    assert sessions[-1].value(OWN_SLEEPS) >= 1


def test_parallel_queries_have_room_beside_a_full_segment_in_dockers_64_mb(dockers_shm, make_cluster):
    cluster = make_cluster(capture="trace", dynamic_shared_memory_type="posix", work_mem="8MB")
    cluster.execute("CREATE TABLE t AS SELECT generate_series(1, 400000) AS n; ANALYZE t")
    sessions = [cluster.connect() for _ in range(30)]
    info = cluster.row("SELECT * FROM waitscope_info")
    assert info["rings_refused"] > 0
    assert info["memory_bytes"] <= info["max_memory_bytes"] <= 16 << 20
    assert os.stat(info["segment"]).st_dev == next(dockers_shm.glob("PostgreSQL.*")).stat().st_dev

    session, join = sessions[0], "SELECT count(*) FROM t JOIN t AS u USING (n)"
    session.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0")
    plan = "\n".join(session.column(f"EXPLAIN (ANALYZE) {join}"))
    assert "Parallel Hash Join" in plan
    assert "Workers Launched: 2" in plan
    assert session.value(join) == 400000


def test_a_server_collects_on_when_its_segment_is_unlinked(make_cluster):
    cluster = make_cluster(capture="trace")
    before = cluster.row("SELECT segment, memory_bytes FROM waitscope_info")
    os.unlink(before["segment"])

    work(cluster)
    cluster.crash_backend(cluster.connect().pid)
    session = [cluster.connect() for _ in range(15)][-1]
    session.execute("SELECT pg_sleep(0.001)")
    assert session.value(OWN_SLEEPS) >= 1
    assert cluster.value("SELECT memory_bytes FROM waitscope_info") > before["memory_bytes"]

    refused = cluster.cli_raw("sessions", check=False)
    assert refused.returncode == 1
    assert "was removed" in refused.stderr
    assert "still shows its data in SQL" in refused.stderr

    cluster.restart()
    assert cluster.cli("info")[0]["running"]
    # The crash may have left a gap in the history.
    assert "waitscope:" not in cluster.log().replace("waitscope: warning: history_gaps", "")
