"""Queues of any length, and rows that are always wanted: the culprit is named, and the log keeps its past."""

import re

import pytest

from harness import wait_until
from lock_support import block, entries, let_the_worker_run, lookups, roots
from terminal import Terminal

WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"
COUNTED = """SELECT sum(waiters)
             FROM (SELECT DISTINCT pid, waiters FROM waitscope_blockers WHERE ongoing) AS waits"""
ENTRIES = "SELECT count(*) FROM waitscope_blockers"


def busy_cluster(make_cluster, clients, **settings):
    """Returns it, and a session of an incident that is over."""
    cluster = make_cluster(
        capture="stats", max_connections=clients + 20, fsync="off", autovacuum="off", **settings
    )
    cluster.execute("CREATE TABLE orders AS SELECT generate_series(1, 50) AS id, 0 AS n")
    holder, earlier = cluster.connect(), cluster.connect()
    holder.execute("SELECT pg_advisory_lock(1)")
    pending = block(cluster, earlier, "SELECT pg_advisory_lock(1)")
    holder.close()
    pending.result()
    return cluster, earlier


def start_clients(cluster, count, script, *options):
    path = cluster.folder / "script.sql"
    path.write_text(script)
    return cluster.spawn("pgbench", "-n", "-f", path, "-c", count, *options)


@pytest.mark.parametrize("count", [120, pytest.param(600, marks=pytest.mark.stress)])
@pytest.mark.parametrize(
    "lock", ["UPDATE orders SET n = 1 WHERE id = 7", "LOCK orders"], ids=["row", "table"]
)
def test_a_pile_up_is_one_incident_with_its_holder_at_the_root(make_cluster, count, lock):
    cluster, earlier = busy_cluster(make_cluster, count)
    holder = cluster.connect(application_name="forgotten")
    relation = cluster.value("SELECT 'orders'::regclass::oid")
    holder.execute(f"BEGIN; {lock}")
    clients = start_clients(cluster, count, "UPDATE orders SET n = n + 1 WHERE id = 7", "-t", 1)
    wait_until(lambda: cluster.value(WAITING) == count, "all to wait")
    wait_until(lambda: cluster.value(COUNTED) == count, "all to be counted")
    before = lookups(cluster)
    let_the_worker_run(cluster)
    # There are two locks at most, and each is looked at once a second.
    seconds = cluster.value("SELECT max(duration_ms) / 1000 FROM waitscope_blockers")
    assert lookups(cluster) - before <= 2 * (seconds + 1)

    during = cluster.value("SELECT now()").isoformat()
    drawn = cluster.cli_raw("blockers", "--at", "now").stdout
    row = "tuple (0,7) of " if lock.startswith("UPDATE") else ""
    assert f"pid {holder.pid} (forgotten), idle in transaction" in drawn
    assert re.search(rf"{re.escape(row)}relation ({relation}|public.orders)", drawn)
    assert len(re.findall(r"─ pid ", drawn)) + int(re.search(r"─ (\d+) more", drawn)[1]) == count
    assert len(drawn.splitlines()) < 25
    with Terminal(cluster.server.product.cli, "top", "-D", cluster.datadir, columns=160, rows=50) as top:
        top.wait_for(rf"pid {holder.pid} \(forgotten\), idle in transaction.* blocks {count}\b")

    holder.execute("COMMIT")
    assert clients.wait(300) == 0
    wait_until(lambda: cluster.value(COUNTED) is None, "the log to close")
    assert roots(cluster, "--at", during) == {holder.pid}
    assert len(entries(cluster, earlier)) == 1
    assert cluster.value(ENTRIES) <= 300
    # The queue is counted once, although its root has changed.
    rests = (
        "SELECT count(*) FROM waitscope_blockers WHERE waiters > 1 AND started_at < %s GROUP BY blocker_pid"
    )
    assert {row["count"] for row in cluster.rows(rests, during)} == {1}


def test_switching_the_log_off_in_a_pile_up_ends_the_lookups(make_cluster):
    cluster, _ = busy_cluster(make_cluster, 40)
    cluster.connect().execute("BEGIN; LOCK orders")
    start_clients(cluster, 40, "TABLE orders", "-t", 1)
    wait_until(lambda: cluster.value(COUNTED) == 40, "all to be counted")
    cluster.reload(blockers_after=-1)
    wait_until(lambda: cluster.value(COUNTED) is None, "the log to close")
    before = lookups(cluster)
    let_the_worker_run(cluster)
    assert lookups(cluster) == before


def test_many_short_waits_of_one_execution_are_an_incident(make_cluster):
    cluster, _ = busy_cluster(make_cluster, 2, blockers_after="1s")
    holder, waiter = cluster.connect(), cluster.connect(capture="trace")
    holder.execute("SELECT pg_advisory_lock(generate_series(100, 139))")
    pending = waiter.start("SELECT pg_advisory_xact_lock(generate_series(100, 139))")
    cluster.wait_for_event(waiter.pid, "advisory")
    holder.execute("SELECT pg_sleep(0.05), pg_advisory_unlock(n) FROM generate_series(100, 139) AS n")
    pending.result()
    found = entries(cluster, waiter)
    assert {entry["blocker_pid"] for entry in found} == {holder.pid}
    assert min(entry["duration_ms"] for entry in found) < 1000

    # The next execution starts from nothing.
    holder.execute("SELECT pg_advisory_lock(100)")
    pending = waiter.start("SELECT pg_advisory_xact_lock(100)")
    cluster.wait_for_event(waiter.pid, "advisory")
    wait_until(lambda: len(entries(cluster, waiter)) > len(found), "the long wait to be logged")
    assert entries(cluster, waiter)[-1]["duration_ms"] >= 999


def test_a_hot_row_costs_a_bounded_share_and_hides_no_culprit(make_cluster):
    cluster, earlier = busy_cluster(make_cluster, 40)
    script = "BEGIN;\nUPDATE orders SET n = n + 1 WHERE id = 7;\nSELECT pg_sleep(0.02);\nCOMMIT;\n"
    start_clients(cluster, 40, script, "-T", 120)
    several = "SELECT * FROM waitscope_blockers WHERE ongoing AND blocker_state = 'several blockers'"
    (rest,) = wait_until(lambda: cluster.rows(several), "the allowance to be spent")
    assert rest["relation"] == cluster.value("SELECT 'orders'::regclass::oid")
    let_the_worker_run(cluster)
    assert cluster.value(ENTRIES) <= 300

    culprit = cluster.connect()
    culprit.execute("BEGIN; LOCK orders IN SHARE MODE")
    wait_until(lambda: roots(cluster, "--at", "now") == {culprit.pid}, "the culprit to be named")
    wait_until(lambda: cluster.value(COUNTED) == 40, "all to be counted")
    assert len(entries(cluster, earlier)) == 1
