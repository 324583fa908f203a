"""`history` and `blockers`, and the times that they take."""

import os
import re
from datetime import timedelta, timezone

import psycopg
import pytest

from harness import wait_until
from lock_support import let_the_worker_run
from scenes import LockChain

pytestmark = pytest.mark.one_server

INDIA = timezone(timedelta(hours=5, minutes=30))
IN_INDIA = {"env": os.environ | {"TZ": "IST-5:30"}}


def test_history_shows_stuck_sessions_and_takes_times_as_people_type_them(cluster):
    LockChain.form(cluster)
    # A late point leaves the next one short.
    stuck = """SELECT at FROM waitscope_history
               WHERE wait_event = 'relation' AND active_sessions > 1.99 AND interval_ms > 500 ORDER BY 1"""
    second = wait_until(lambda: cluster.column(stuck)[1:], "two whole seconds")[0]
    local = (second - timedelta(milliseconds=100)).astimezone(INDIA)
    for typed in (
        f"{local:%H:%M:%S.%f}",
        f"{local:%Y-%m-%d %H:%M:%S.%f}",
        f"{local:%Y-%m-%dT%H:%M:%S.%f}+05:30",
        f"{local.astimezone(timezone.utc):%Y-%m-%d %H:%M:%S.%f} UTC",
    ):
        rows = cluster.cli("history", "--since", typed, "--until", typed, **IN_INDIA)
        assert {row["at"][:22] for row in rows} == {
            f"{second.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%S.%f}"[:22]
        }
        assert [round(row["active_sessions"], 2) for row in rows if row["wait_event"] == "relation"] == [2.0]

    table = cluster.cli_raw("history", "--since", "1h30m", **IN_INDIA).stdout
    assert re.search(
        rf"^{second.astimezone(INDIA):%F %T} +2\.0\d +█+.* Lock:relation 2\.00", table, re.MULTILINE
    )
    nothing = cluster.cli_raw("history", "--until", "10m", "--format", "json")
    assert (nothing.stdout, "it runs from" in nothing.stderr) == ("", True)

    def lock_ms(*options):
        rows = cluster.cli("history", "--until", local.isoformat(), *options)
        return [
            row["active_sessions"] * row["interval_ms"] for row in rows if row["wait_event"] == "relation"
        ]

    assert len(lock_ms("--step", "1d")) < len(lock_ms())
    assert sum(lock_ms("--step", "1d")) == pytest.approx(sum(lock_ms()))


def test_blockers_draws_the_tree_while_it_lasts_and_at_a_time_after(cluster):
    chain = LockChain.form(cluster)
    during = cluster.value("SELECT clock_timestamp()").isoformat()

    def tree(verb):
        return (
            rf"[-\d]+ [:\d]+  pid {chain.holder.pid} \(forgotten\), idle in transaction; "
            r"postgres, in a transaction since [-\d :]+\n"
            r"│  BEGIN\n│  SELECT count\(\*\) FROM orders\n"
            rf"└─ pid {chain.alter.pid} {verb} .* for .*AccessExclusiveLock.*\n"
            r"   ALTER TABLE orders .*\n"
            rf"   └─ pid {chain.reader.pid} {verb} .* for .*AccessShareLock.*\n"
            r"      SELECT id FROM orders\n"
        )

    assert re.fullmatch(tree("has waited"), cluster.cli_raw("blockers", "--at", "now").stdout)
    chain.release(cluster)
    for session in (chain.holder, chain.alter, chain.reader):
        session.close()
    # The entries change until the names have come and the worker has closed them.
    named = (
        "SELECT bool_and(relname IS NOT NULL AND datname IS NOT NULL) FROM waitscope_blockers WHERE pid = %s"
    )
    wait_until(lambda: cluster.value(named, chain.alter.pid), "the table to be named")
    let_the_worker_run(cluster)
    assert re.fullmatch(tree("waited"), cluster.cli_raw("blockers", "--at", during).stdout)
    assert [row["pid"] for row in cluster.cli("blockers", "--at", during)] == [
        chain.alter.pid,
        chain.reader.pid,
    ]
    whole = cluster.cli("blockers", "--at", during)
    for options in (["--app", "forgotten"], ["--pid", chain.reader.pid], ["-n", 1]):
        assert cluster.cli("blockers", "--at", during, *options) == whole, options
    assert cluster.cli("blockers", "--at", during, "-n", 0) == []
    for elsewhen in (["--at", "now"], ["--at", "1h"], ["--until", "10m"]):
        printed = cluster.cli_raw("blockers", *elsewhen)
        assert (printed.stdout, "no lock wait is on record for" in printed.stderr) == ("", True)


def drawn_pids(cluster, waits):
    """The present tree, once it has so many waits, with only its pids and the mark of a deadlock."""
    wait_until(lambda: len(cluster.cli("blockers", "--at", "now")) == waits, "the waits to be logged")
    lines = cluster.cli_raw("blockers", "--at", "now").stdout.splitlines()
    found = (re.match(r"(?:[-\d]+ [:\d]+  )?([ │├└─]*)pid (\d+).*?( deadlock)?$", line) for line in lines)
    return ["".join(match.groups("")) for match in found if match]


def test_a_row_lock_chain_is_drawn_as_a_chain(cluster):
    cluster.execute("CREATE TABLE stock AS SELECT 1 AS n")
    first, second, third = (cluster.connect(capture="stats") for _ in range(3))
    first.execute("BEGIN; UPDATE stock SET n = 2")
    second.start("UPDATE stock SET n = 3")
    cluster.wait_for_event(second.pid, "transactionid")
    third.start("UPDATE stock SET n = 4")
    assert drawn_pids(cluster, 2) == [f"{first.pid}", f"└─ {second.pid}", f"   └─ {third.pid}"]


def test_a_deadlock_on_advisory_locks_is_marked(cluster):
    one, other = (cluster.connect(capture="stats", options="-c deadlock_timeout=1h") for _ in range(2))
    one.execute("SELECT pg_advisory_lock(1)")
    other.execute("SELECT pg_advisory_lock(2)")
    waiting = other.start("SELECT pg_advisory_lock(1)")
    assert drawn_pids(cluster, 1) == [f"{one.pid}", f"└─ {other.pid}"]
    one.start("SELECT pg_advisory_lock(2)")
    assert drawn_pids(cluster, 2) == [f"{one.pid}", f"└─ {other.pid}", f"   └─ {one.pid} deadlock"]
    other.cancel()
    with pytest.raises(psycopg.errors.QueryCanceled):
        waiting.result()
