"""The settings: their defaults, extreme and invalid values, and a server that cannot collect."""

import re
from pathlib import Path

import psycopg
import pytest

from harness import need, run

READS = [
    *("waitscope_sessions", "waitscope_session_waits", "waitscope_waits", "waitscope_query_waits"),
    *("waitscope_history", "waitscope_blockers", "waitscope_trace(1)", "waitscope_executions(1)"),
    *("pg_stat_wait_event_timing", "pg_stat_wait_event_timing_overflow", "pg_backend_wait_event_trace"),
    "pg_get_wait_event_trace(0)",
]
ACTIONS = ["waitscope_reset()", "waitscope_reset_all()", "waitscope_sweep()", "waitscope_session_id()"]


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return make_module_cluster(fsync="off")


@pytest.fixture
def restart_with(cluster):
    """Restarts the shared cluster with settings that last for one test."""
    usual = dict(cluster.settings)
    yield lambda **settings: cluster.restart(**settings)
    cluster.stop()
    cluster.settings = usual
    cluster.configure()


def complaints(cluster, logged):
    return re.findall("(?:WARNING|ERROR): +(.*)", cluster.log()[logged:])


def sleeps_counted(cluster):
    with cluster.connect_at_rest(capture="trace") as session:
        return session.value(
            "SELECT pg_sleep(0.001);"
            "SELECT count(*) FROM waitscope_session_waits"
            " WHERE pid = pg_backend_pid() AND wait_event = 'PgSleep'"
        )


def test_defaults_and_who_sets_them(cluster):
    rows = cluster.rows("SELECT * FROM pg_settings WHERE name LIKE 'waitscope.%'")
    assert all(row["short_desc"].endswith(".") for row in rows)
    found = {
        row["name"].removeprefix("waitscope."): (row["boot_val"], row["unit"], row["context"]) for row in rows
    }
    assert found == {
        "capture": ("off", None, "superuser"),
        "source": ("auto", None, "postmaster"),
        "monotonic_clock": ("off", None, "postmaster"),
        "ring_size": ("1024", "kB", "postmaster"),
        "max_memory": ("-1", "kB", "postmaster"),
        "directory": ("/dev/shm", None, "postmaster"),
        "max_queries": ("5000", None, "postmaster"),
        "query_text": ("on", None, "superuser"),
        "log_min_duration": ("-1", "ms", "superuser"),
        "keep_slow": ("100", "ms", "superuser"),
        "blockers_after": ("100", "ms", "sighup"),
        "history": ("3600", "s", "postmaster"),
        "retention": ("2592000", "s", "sighup"),
        "max_disk": ("1024", "MB", "sighup"),
        "history_directory": ("pg_stat_tmp/waitscope.history", None, "postmaster"),
    }
    assert 0 < cluster.value("SELECT max_memory_bytes FROM waitscope_info") <= 256 * 2**20


def test_a_wrong_level_is_refused_with_the_choices(connect):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="off, stats, trace"):
        connect().execute("SET waitscope.capture = on")


def test_without_preloading_the_sql_says_how_to_fix_that(cluster, restart_with):
    restart_with(shared_preload_libraries="")
    cluster.execute("DROP EXTENSION waitscope; CREATE EXTENSION waitscope")
    for place in ["waitscope_info", *READS, *ACTIONS]:
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as raised:
            cluster.execute(f"SELECT * FROM {place}")
        assert re.search("shared_preload_libraries.*restart", raised.value.diag.message_hint), place


@pytest.mark.parametrize(
    "settings",
    [
        {"ring_size": "8kB", "max_memory": "1MB", "max_queries": 1, "history": 0, "blockers_after": 0},
        {"ring_size": "32MB", "max_memory": "64GB", "max_queries": 1_000_000, "history": "7d"},
        {"ring_size": "32MB", "max_memory": "1MB", "max_queries": 1_000_000, "history": "7d"},
        {"ring_size": "9kB", "history": "1s", "blockers_after": 2**31 - 1, "log_min_duration": 2**31 - 1},
        {"waitscope.monotonic_clock": "on", "max_worker_processes": 0, "max_connections": 5},
    ],
    ids=["least", "most", "ring beyond the limit", "odd", "no worker"],
)
def test_extreme_settings_start_and_collect(cluster, restart_with, settings):
    logged = len(cluster.log())
    restart_with(**settings)
    assert sleeps_counted(cluster) == 1
    for place in READS:
        cluster.execute(f"SELECT * FROM {place}")
    info = cluster.row("SELECT * FROM waitscope_info")
    assert info["source"] == cluster.server.source
    assert info["rings_refused"] == (info["ring_bytes"] > info["max_memory_bytes"])
    assert Path(info["segment"]).stat().st_blocks * 512 <= min(info["max_memory_bytes"], 64 * 2**20)
    no_trace = "waitscope collects statistics in this session, but no trace"
    assert complaints(cluster, logged) == [no_trace] * info["rings_refused"]


def test_invalid_settings_are_refused_with_the_reason_and_leave_the_defaults(cluster, restart_with):
    logged = len(cluster.log())
    invalid = {"ring_size": "4kB", "max_memory": "1kB", "max_queries": 0, "history": "soon", "source": "ebpf"}
    restart_with(**invalid)
    log = cluster.log()[logged:]
    for name in invalid:
        assert re.search(rf'WARNING: .*(outside the valid range|invalid value).*"waitscope\.{name}"', log), (
            name
        )
        assert cluster.value(
            "SELECT setting = boot_val FROM pg_settings WHERE name = %s", f"waitscope.{name}"
        )
    assert "It must be at least 1MB" in log
    assert sleeps_counted(cluster) == 1


@pytest.mark.parametrize(
    ("problem", "reason"),
    [("missing", "No such file"), ("unwritable", "Permission denied"), ("on a disk", "not on tmpfs")],
)
def test_an_unusable_directory_is_logged_and_the_server_runs_on(cluster, restart_with, problem, reason):
    directory = cluster.segment_dir / problem
    if problem == "unwritable":
        directory.mkdir(mode=0o555)
    elif problem == "on a disk":
        disks = [path for path in (cluster.folder, "/usr") if run("stat", "-fc%T", path).stdout != "tmpfs\n"]
        need(disks, "there is no directory that is not on tmpfs")
        directory = disks[0]
    logged = len(cluster.log())
    restart_with(directory=directory, capture="trace")

    assert sleeps_counted(cluster) == 0
    info = cluster.row("SELECT * FROM waitscope_info")
    assert (info["source"], info["segment"]) == ("none", None)
    assert all(part in info["reason"] for part in (str(directory), reason, "waitscope.directory"))
    assert cluster.log()[logged:].count(info["reason"]) == 1
    for place in READS:
        assert cluster.rows(f"SELECT * FROM {place}") == []
    assert [cluster.value(f"SELECT {action}") for action in ACTIONS] == [False, "", 0, None]
    assert complaints(cluster, logged) == ["waitscope is not collecting in this session"]
