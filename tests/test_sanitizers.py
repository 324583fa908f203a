"""The quick form of running the extension under AddressSanitizer and UBSan. A report fails any test."""

from pathlib import Path

import pytest

from harness import run, wait_until


@pytest.mark.only(name="stock-asan")
def test_statements_locks_errors_and_every_view_raise_no_report(make_cluster):
    # More history than fits, so that there is a warning to read.
    cluster = make_cluster(
        capture="trace", ring_size="8kB", log_min_duration=0, blockers_after="1ms", history="7d"
    )
    holder, waiter = cluster.connect(), cluster.connect()
    imports = run("nm", "--dynamic", "--undefined-only", cluster.server.pkglibdir / "waitscope.so").stdout
    assert "__asan_report" in imports and "__ubsan_handle" in imports
    assert "libasan" in Path(f"/proc/{holder.pid}/maps").read_text()

    cluster.pgbench("-i")
    cluster.pgbench("-c", 2, "-t", 50, "-M", "prepared")
    holder.execute("DO $$ BEGIN PERFORM pg_sleep(0.001), 1 / 0; EXCEPTION WHEN OTHERS THEN END $$")
    holder.execute("BEGIN; LOCK pgbench_branches")
    blocked = waiter.start("EXPLAIN ANALYZE SELECT * FROM pgbench_branches")
    wait_until(lambda: cluster.rows("SELECT * FROM waitscope_blockers"), "the blocker to be logged")
    holder.execute("ROLLBACK")
    blocked.result()
    wait_until(lambda: cluster.rows("SELECT * FROM waitscope_history"), "a point of history")

    views = holder.column("SELECT viewname FROM pg_views WHERE viewname ~ '^waitscope_|wait_event_t'")
    assert len(views) >= 10
    for source in [
        *views,
        *(f"waitscope_{rows}(waitscope_session_id())" for rows in ("trace", "executions")),
    ]:
        assert holder.rows(f"SELECT * FROM {source}"), source
    holder.execute("SELECT waitscope_reset(), waitscope_reset_all(), waitscope_sweep()")
    cluster.stop()
    cluster.check_for_crashes()
