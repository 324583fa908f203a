"""The executions that history keeps at stats: which, with what, and where they can be read."""

import re
import time
from collections import defaultdict

import psycopg
import pytest

from harness import wait_until
from lock_support import block
from staging import window


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(capture="stats", blockers_after="20ms")
    cluster.execute("CREATE TABLE stock AS SELECT generate_series(1, 3) AS n")
    return cluster


def kept(cluster, period, session):
    """By execution, its rows by event."""
    found = defaultdict(dict)
    for row in cluster.rows(
        "SELECT * FROM waitscope_slow(%s, %s, %s)", period.since, period.until, f'{{"pid": {session.pid}}}'
    ):
        found[row["execution_id"]][row["wait_event"]] = row
    return found


def test_an_execution_is_kept_from_the_threshold_on_with_parts_that_add_up(cluster, connect):
    session = cluster.connect_at_rest(application_name="shop")
    with window(cluster) as busy:
        session.execute("SET waitscope.keep_slow = '300ms'")
        session.execute("SELECT pg_sleep(0.02)")
        start = time.monotonic()
        session.execute("SELECT pg_sleep(0.16), pg_sleep(0.16)")
        waited = 1000 * (time.monotonic() - start)
        with pytest.raises(psycopg.errors.DivisionByZero):
            session.execute("SELECT 1 / length(pg_sleep(0.31)::text)")
        session.execute("SET waitscope.keep_slow = -1")
        session.execute("SELECT pg_sleep(0.31)")
    twice, failed = kept(cluster, busy, session).values()
    sleeps = twice["PgSleep"]
    assert (sleeps["query"], sleeps["outcome"]) == ("SELECT pg_sleep(?), pg_sleep(?)", "ok")
    assert (sleeps["usename"], sleeps["application_name"], sleeps["client_addr"]) == (
        "postgres",
        "shop",
        "local",
    )
    assert sleeps["calls"] >= 2 and 320 <= sleeps["total_ms"] < sleeps["elapsed_ms"] <= waited
    assert sum(row["total_ms"] for row in twice.values()) == pytest.approx(sleeps["elapsed_ms"])
    assert twice["CPU*"]["calls"] is None and sleeps["on_cpu_ms"] < 50
    assert failed["PgSleep"]["outcome"] == "error"


def test_a_statement_that_timed_out_before_it_had_an_id_has_its_text_and_its_table(cluster, connect):
    holder, session = connect(), cluster.connect_at_rest(options="-c lock_timeout=150ms")
    holder.execute("BEGIN; LOCK stock")
    with window(cluster) as busy, pytest.raises(psycopg.errors.LockNotAvailable):
        session.execute("SELECT n FROM stock WHERE n = 42")
    named = "SELECT 1 FROM waitscope_slow(%s, %s) WHERE relname = 'public.stock'"
    wait_until(lambda: cluster.rows(named, busy.since, busy.until), "the table to be named")
    (execution,) = kept(cluster, busy, session).values()
    row = execution["relation"]
    assert (row["queryid"], row["query"], row["relname"]) == (
        None,
        "SELECT n FROM stock WHERE n = ?",
        "public.stock",
    )


@pytest.mark.one_server
def test_a_storm_displaces_neither_its_own_worst_nor_another_querys(cluster, connect):
    session = cluster.connect_at_rest(options="-c waitscope.keep_slow=0")
    with window(cluster) as busy:
        session.execute("SELECT 'rare', 1")
        for number in range(3000):
            session.execute("SELECT pg_sleep(%s::float8)", 0.3 if number == 1234 else 0)
    rows = [parts["CPU*"] for parts in kept(cluster, busy, session).values()]
    storm = [row for row in rows if "pg_sleep" in row["query"]]
    assert len(storm) < 1000 and len(storm) + sum(row["more"] for row in storm) >= 3000
    assert max(row["elapsed_ms"] for row in storm) > 300
    assert [row["query"] for row in rows if row not in storm] == ["SELECT ?, ?"]


@pytest.mark.one_server
def test_slow_and_explain_name_the_blocker_and_the_row_live_saved_and_stopped(make_cluster, tmp_path):
    # A slow sync of the commit would outrank the lock.
    cluster = make_cluster(capture="stats", blockers_after="20ms", fsync="off")
    cluster.execute("CREATE TABLE stock AS SELECT generate_series(1, 3) AS n")
    holder, session, traced = (
        cluster.connect(application_name="till", options="-c waitscope.keep_slow=-1"),
        cluster.connect(),
        cluster.connect("trace"),
    )
    with window(cluster):
        holder.execute("BEGIN; UPDATE stock SET n = n WHERE n = 3")
        waiting = block(cluster, session, "DELETE FROM stock WHERE n = 3")
        traced.execute("SELECT pg_sleep(0.3)")
        holder.execute("ROLLBACK")
        waiting.result()
        session.close()
    named = "SELECT 1 FROM waitscope_blockers WHERE relname = 'public.stock'"
    wait_until(lambda: cluster.rows(named), "the table to be named")
    cluster.cli_raw("save", saved := tmp_path / "saved")

    def check(*source):
        rows = cluster.cli("slow", *source)
        assert [row["pid"] for row in rows] == [session.pid, traced.pid]
        assert (rows[0]["wait_event"], rows[0]["relname"], rows[0]["tuple"]) == (
            "transactionid",
            "public.stock",
            "(0,3)",
        )
        assert cluster.cli("slow", "--pid", session.pid, "--client", "local", *source) == rows[:1]
        for which in ((), ("--execution", rows[0]["execution_id"])):
            shown = cluster.cli_raw("explain", "--pid", session.pid, *which, *source).stdout
            assert re.search(
                rf"blocked by +pid {holder.pid} \(till\), idle in transaction: BEGIN; UPDATE", shown
            )
            assert (
                re.search(r"Lock:transactionid .* public.stock \(0,3\)", shown)
                and "in the run queue" in shown
            )
        missing = cluster.cli_raw("explain", "--pid", session.pid, "--execution", 99, *source, check=False)
        assert missing.returncode == 1 and "waitscope.keep_slow" in missing.stderr

    check()
    cluster.stop()
    check()
    check("--file", saved)


@pytest.mark.one_server
def test_explain_takes_a_rings_last_execution_within_the_window(cluster):
    with cluster.connect("trace", options="-c waitscope.keep_slow=-1") as session:
        with window(cluster) as earlier:
            session.execute("SELECT 'wanted'")
        session.execute("SELECT 'later', 1")
        rows = cluster.cli("explain", "--pid", session.pid, *earlier.options)
    assert {row["query"] for row in rows} == {"SELECT ?"}
