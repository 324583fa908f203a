"""A process that cannot get memory fails its own query, and restarts nobody else."""

import psycopg
import pytest

from harness import as_server_user, memory_kb, run

pytestmark = [pytest.mark.one_server, pytest.mark.only(sanitized=False)]


def allow_only(pid, more_bytes):
    """Limit a process's address space to what it has and so much more."""
    size = memory_kb(pid, "VmSize") * 1024
    run("prlimit", f"--pid={pid}", f"--as={size + more_bytes}:", **as_server_user())


def test_reading_a_view_without_memory_is_an_error_not_a_crash(make_cluster):
    cluster = make_cluster(capture="trace", ring_size="8kB")
    cluster.pgbench("-C", "-t", 400, script="SELECT pg_sleep(0.0001), count(*) FROM pg_proc WHERE oid = 1")
    views = ["sessions", "session_waits", "waits", "query_waits", "history", "blockers", "info"]
    views += ["queries", "load(group_by => '{session,query}')", "queries_between()", "waits_between()"]
    outcomes = set()
    for kilobytes in [0, 64, 256, 1024, *range(2000, 6000, 500), 65536]:
        with cluster.connect() as session:
            allow_only(session.pid, kilobytes * 1024)
            for view in views:
                try:
                    session.value(f"SELECT count(*) FROM waitscope_{view}")
                    outcomes.add("rows")
                except psycopg.errors.OutOfMemory as error:
                    outcomes.add("ours" if "waitscope" in str(error) else "the server's")
    assert {"rows", "ours"} <= outcomes
    assert cluster.value("SELECT crash_restarts FROM waitscope_info") == 0
