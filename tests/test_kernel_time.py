"""The scheduler's figures for the load, queries and kept executions, against /proc/PID/schedstat."""

import os
import time
from pathlib import Path

import pytest

from harness import run, wait_until
from mounts import tmpfs
from staging import sharing_a_core, window
from terminal import Terminal

SPIN = """DO $$ DECLARE t timestamptz := clock_timestamp();
    BEGIN WHILE clock_timestamp() < t + '{} s' LOOP END LOOP; END $$"""


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return make_module_cluster(capture="stats", jit="off", max_parallel_workers_per_gather=0)


def schedstat(pid):
    return [int(number) / 1e6 for number in Path(f"/proc/{pid}/schedstat").read_text().split()[:2]]


def measured(session, work):
    before = schedstat(session.pid)
    work()
    return [now - then for now, then in zip(schedstat(session.pid), before, strict=True)]


def measured_statement(cluster, session, sql):
    """Also gives the time around it, by the server's clock: a turn in the run queue may lie there."""
    start = time.monotonic()
    truth = measured(session, lambda: session.execute(sql))
    seen = time.monotonic() - start
    took = cluster.value(
        "SELECT state_change - query_start FROM pg_stat_activity WHERE pid = %s", session.pid
    )
    return *truth, 1000 * (seen - took.total_seconds())


def figures(row):
    return [row["on_cpu_ms"], row["run_queue_ms"]]


def close_to(truth):
    """The rest is a reading's worth, which is left for the next statement."""
    return pytest.approx(truth, rel=0.05, abs=0.01 * sum(truth))


def test_a_starved_query_and_a_heavy_one_have_the_schedulers_figures(cluster, connect):
    starved, heavy = (cluster.connect_at_rest(application_name=name) for name in ("starved", "heavy"))
    truth = {}
    with window(cluster) as busy:
        with sharing_a_core(starved.pid, 4):
            truth["starved"] = measured_statement(cluster, starved, SPIN.format(1.5))
        query = "SELECT count(*) FROM generate_series(1, 2000) a, generate_series(1, 6000) b"
        truth["heavy"] = measured_statement(cluster, heavy, query)
    assert truth["starved"][1] > 2 * truth["starved"][0]

    def rows(call):
        return cluster.rows(f"SELECT * FROM waitscope_{call}", busy.since, busy.until)

    load = {row["application_name"]: row for row in rows("load(%s, %s, '{application}')")}
    kept = {row["application_name"]: row for row in rows("slow(%s, %s)")}
    in_window = {row["queryid"]: row for row in rows("queries_between(%s, %s)")}
    totals = {row["queryid"]: row for row in cluster.rows("SELECT * FROM waitscope_queries")}
    for name, (on_cpu, run_queue, around) in truth.items():
        queryid = kept[name]["queryid"]
        for row in (load[name], kept[name], in_window[queryid], totals[queryid]):
            outside = min(max(run_queue - row["run_queue_ms"], 0), around)
            assert figures(row) == close_to([on_cpu, run_queue - outside]), name
    by_event = rows("load(%s, %s)")
    assert [row["wait_event"] for row in by_event if row["on_cpu_ms"] is not None] == ["CPU*"]


@pytest.mark.one_server
def test_a_brief_statement_that_is_starved_keeps_its_run_queue_from_the_short_ones_before(cluster, connect):
    session = cluster.connect_at_rest(application_name="brief")
    session.execute("SET waitscope.keep_slow = '20ms'")
    with window(cluster) as busy, sharing_a_core(session.pid, 8):
        for _ in range(60):
            session.execute("SELECT count(*) FROM generate_series(1, 12000)")
    rows = cluster.rows(
        """SELECT * FROM waitscope_slow(%s, %s, '{"application": "brief"}') WHERE wait_event = 'CPU*'""",
        busy.since,
        busy.until,
    )
    assert rows and all(
        sum(figure or 0 for figure in figures(row)) <= row["elapsed_ms"] + 0.01 for row in rows
    )
    assert sum(row["run_queue_ms"] or 0 for row in rows) > 0.7 * sum(row["total_ms"] for row in rows)


def test_short_statements_share_the_figures_by_their_work_and_not_by_their_waits(cluster, connect):
    session = cluster.connect_at_rest(application_name="short")
    working, sleeping = "SELECT count(*) FROM generate_series(1, 8000)", "SELECT pg_sleep(0.001)"

    def work():
        for _ in range(500):
            session.execute(working)
            session.execute(sleeping)

    with window(cluster) as busy:
        truth = measured(session, work)
        session.close()
    rows = cluster.rows(
        """SELECT * FROM waitscope_queries_between(%s, %s, '{"application": "short"}')""",
        busy.since,
        busy.until,
    )
    on_cpu = {row["query"][:12]: row["on_cpu_ms"] or 0 for row in rows}
    assert sum(on_cpu.values()) == pytest.approx(truth[0], rel=0.05)
    assert on_cpu["SELECT count"] > 2 * on_cpu["SELECT pg_sl"]


@pytest.mark.one_server
def test_work_that_goes_on_counts_in_each_second_and_only_once(cluster, connect):
    session = cluster.connect_at_rest(application_name="long")
    with window(cluster) as busy:
        truth = measured(session, lambda: session.execute(SPIN.format(3.5)))
    steps = cluster.rows(
        """SELECT * FROM waitscope_load(%s, %s, '{query}', '1 s', '{"application": "long"}')
           WHERE query LIKE 'DO%%'""",
        busy.since,
        busy.until,
    )
    assert len(steps) >= 4 and all(sum(figures(row)) < 1.1 * row["interval_ms"] for row in steps)
    assert [sum(figures(row)[at] for row in steps) for at in (0, 1)] == close_to(truth)


@pytest.mark.one_server
def test_the_time_at_capture_off_is_left_out(cluster, connect):
    session = cluster.connect_at_rest(application_name="pausing")
    with window(cluster) as busy:
        session.execute("SET waitscope.capture = off")
        unseen = measured(session, lambda: session.execute(SPIN.format(0.5)))
        session.execute("SET waitscope.capture = stats")
        seen = measured(session, lambda: session.execute(SPIN.format(0.3)))
        session.close()
    row = cluster.row(
        """SELECT * FROM waitscope_load(%s, %s, '{}', filter => '{"application": "pausing"}')""",
        busy.since,
        busy.until,
    )
    assert row["on_cpu_ms"] == pytest.approx(seen[0], abs=unseen[0] / 4)


@pytest.mark.one_server
def test_a_kernel_without_the_figures_gives_nulls(make_cluster, tmp_path):
    with tmpfs(tmp_path, "1m"):
        cluster = make_cluster(capture="off")
        session = cluster.connect(application_name="blind")
        (zeros := tmp_path / "zeros").write_text("0 0 0\n")
        for within in ("", f"task/{session.pid}/"):
            run("mount", "--no-mtab", "--bind", zeros, f"/proc/{session.pid}/{within}schedstat")
    with window(cluster) as busy:
        session.execute("SET waitscope.capture = stats")
        session.execute(SPIN.format(1.2))
    only = '{"application": "blind"}'
    for call in ("load(%s, %s, filter => %s)", "queries_between(%s, %s, %s)", "slow(%s, %s, %s)"):
        rows = cluster.rows(f"SELECT * FROM waitscope_{call}", busy.since, busy.until, only)
        assert rows and all(figures(row) == [None, None] for row in rows)
    assert figures(cluster.row("SELECT * FROM waitscope_queries WHERE query LIKE 'DO%%'")) == [None, None]


@pytest.mark.one_server
def test_top_shows_them_beside_the_cores(cluster, connect):
    session = connect()
    spinning = session.start(SPIN.format(30))
    cores = cluster.value("SELECT cores FROM waitscope_info")
    assert 1 <= cores <= len(os.sched_getaffinity(0))
    with Terminal(cluster.server.product.cli, "top", "-D", cluster.datadir, columns=140) as terminal:
        terminal.wait_for(rf"(0\.[1-9]|1\.)\d+ on CPU and \d+\.\d\d in the run queue, with {cores} core")
    session.cancel()
    wait_until(spinning.done)
