"""waitscope_blockers: who blocked whom, and how rarely the lock manager is asked."""

import contextlib
import re
import time
from datetime import timedelta

import psycopg
import pytest

from harness import wait_until
from statement_support import end_of, executions_of, session_of


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(blockers_after="20ms", max_prepared_transactions=2, autovacuum="off")
    cluster.execute("CREATE TABLE orders AS SELECT 1 AS n")
    return cluster


def entries(cluster, session):
    return cluster.rows("SELECT * FROM waitscope_blockers WHERE pid = %s", session.pid)


def block(cluster, session, sql, blockers=1):
    """Start a statement, and wait until the log names as many blockers of it."""
    pending = session.start(sql)
    wait_until(lambda: len(entries(cluster, session)) >= blockers, "the wait to be logged")
    return pending


def lookups(cluster):
    return cluster.value("SELECT blocker_lookups FROM waitscope_info")


def let_the_worker_run(cluster):
    """Wait for its next two points of history, between which it has passed over all sessions many times."""
    count = "SELECT count(DISTINCT at) FROM waitscope_history"
    before = cluster.value(count)
    wait_until(lambda: cluster.value(count) >= before + 2, "two points of history")


def tree(cluster, *options):
    """The pids that the command line draws, each with its depth."""
    drawn = cluster.cli_raw("blockers", *options).stdout
    found = re.findall(r"^(?:[-\d]+ [:\d]+  )?([ │├└─]*)pid (\d+)", drawn, re.MULTILINE)
    return [(len(indent) // 3, int(pid)) for indent, pid in found]


def assert_agrees_with_the_lock_manager(cluster, session):
    truth = cluster.row(
        "SELECT locktype, mode, relation, waitstart, pg_blocking_pids(pid) AS pids FROM pg_locks "
        "WHERE pid = %s AND NOT granted",
        session.pid,
    )
    found = entries(cluster, session)
    assert sorted(entry["blocker_pid"] or 0 for entry in found) == sorted(truth["pids"])
    for entry in found:
        assert all(entry[column] == truth[column] for column in ("locktype", "mode", "relation")), (
            entry,
            truth,
        )
        assert abs(entry["started_at"] - truth["waitstart"]) < timedelta(seconds=0.5)
        assert (entry["ongoing"], entry["session_id"]) == (True, session_of(cluster, session.pid))


def test_a_queue_behind_an_idle_transaction_outlasts_the_waits_and_the_sessions(cluster):
    idle, alter, reader = (cluster.connect(capture="trace", application_name="shop") for _ in range(3))
    idle.execute("BEGIN")
    idle.execute("SELECT * FROM orders WHERE n = 1")
    pending = [
        block(cluster, alter, "ALTER TABLE orders ADD note text"),
        block(cluster, reader, "TABLE orders"),
    ]
    for session in (alter, reader):
        assert_agrees_with_the_lock_manager(cluster, session)
    during, chain = cluster.value("SELECT now()").isoformat(), [idle.pid, alter.pid, reader.pid]
    assert tree(cluster, "--at", during) == list(enumerate(chain))
    ids = [session_of(cluster, pid) for pid in chain]

    idle.execute("COMMIT")
    for statement in pending:
        statement.result()
    waited = [executions_of(cluster, session.pid)[0].waits_in("relation") for session in (alter, reader)]
    for session in (idle, alter, reader):
        session.close()
    cluster.execute("SELECT waitscope_sweep()")

    found = entries(cluster, alter) + entries(cluster, reader)
    columns = ("blocker_session_id", "blocker_state", "blocker_query", "query", "blocker_application_name")
    altering = "ALTER TABLE orders ADD note text"
    assert [[entry[column] for column in columns] for entry in found] == [
        [ids[0], "idle in transaction", "SELECT * FROM orders WHERE n = ?", altering, "shop"],
        [ids[1], "active", altering, "TABLE orders", "shop"],
    ]
    for entry, waits in zip(found, waited, strict=True):
        assert_spans(entry, waits)
    assert tree(cluster, "--at", during) == list(enumerate(chain))


def assert_spans(entry, waits):
    traced = (end_of(waits[-1], "duration_ms") - waits[0]["started_at"]) / timedelta(milliseconds=1)
    assert (entry["ongoing"], entry["duration_ms"]) == (False, pytest.approx(traced, abs=0.1))


def test_a_row_lock_chain(cluster):
    first, second, third = (cluster.connect(capture="stats") for _ in range(3))
    xid = first.value("BEGIN; UPDATE orders SET n = 1 RETURNING xmin")
    for session in (second, third):
        block(cluster, session, "UPDATE orders SET n = 1")
        assert_agrees_with_the_lock_manager(cluster, session)
    (on_transaction,), (on_row,) = entries(cluster, second), entries(cluster, third)
    assert (on_transaction["locktype"], on_transaction["blocker_xid"]) == ("transactionid", xid)
    assert (on_row["locktype"], on_row["relation"]) == (
        "tuple",
        cluster.value("SELECT 'orders'::regclass::oid"),
    )
    assert tree(cluster, "--at", "now")[-3:] == list(enumerate([first.pid, second.pid, third.pid]))


def test_blockers_that_do_not_collect_are_named_and_each_has_its_own_entry(cluster):
    holders, waiter = [cluster.connect() for _ in range(2)], cluster.connect(capture="stats")
    for holder in holders:
        holder.execute("SELECT pg_advisory_lock_shared(7)")
    pending = block(cluster, waiter, "SELECT pg_advisory_lock(7)", blockers=2)
    assert_agrees_with_the_lock_manager(cluster, waiter)
    assert {
        (it["blocker_session_id"], it["blocker_state"], it["blocker_query"])
        for it in entries(cluster, waiter)
    } == {(None, "idle", "SELECT pg_advisory_lock_shared(?)")}

    def ongoing():
        return [entry["blocker_pid"] for entry in entries(cluster, waiter) if entry["ongoing"]]

    holders[0].close()
    wait_until(lambda: ongoing() == [holders[1].pid], "the first blocker's entry to end")
    holders[1].close()
    pending.result()
    durations = {entry["blocker_pid"]: entry["duration_ms"] for entry in entries(cluster, waiter)}
    assert (ongoing(), len(entries(cluster, waiter))) == ([], 2)
    assert durations[holders[0].pid] < durations[holders[1].pid]


def test_a_prepared_transaction_is_named_by_its_xid(cluster):
    with cluster.connect() as gone:
        gone.execute("BEGIN; LOCK orders; PREPARE TRANSACTION 'forgotten'")
    try:
        waiter = cluster.connect(capture="stats")
        block(cluster, waiter, "TABLE orders")
        assert_agrees_with_the_lock_manager(cluster, waiter)
        (entry,), xid = entries(cluster, waiter), cluster.value("SELECT transaction FROM pg_prepared_xacts")
        assert (entry["blocker_state"], entry["blocker_pid"]) == ("prepared transaction", None)
        assert entry["blocker_xid"] == xid
        assert re.search(rf"prepared transaction.*{xid}", cluster.cli_raw("blockers", "--at", "now").stdout)
    finally:
        cluster.execute("ROLLBACK PREPARED 'forgotten'")


def test_a_deadlock_is_logged_on_both_sides(cluster):
    one = cluster.connect(capture="stats", options="-c deadlock_timeout=1h")
    other = cluster.connect(capture="stats")
    one.execute("BEGIN; SELECT pg_advisory_xact_lock(1)")
    other.execute("BEGIN; SELECT pg_advisory_xact_lock(2)")
    survivor = block(cluster, one, "SELECT pg_advisory_xact_lock(2)")
    with pytest.raises(psycopg.errors.DeadlockDetected):
        other.execute("SELECT pg_advisory_xact_lock(1)")
    survivor.result()
    (first,), (second,) = entries(cluster, one), entries(cluster, other)
    assert (first["blocker_pid"], second["blocker_pid"]) == (other.pid, one.pid)
    assert (first["ongoing"], second["ongoing"], second["duration_ms"] > 500) == (False, False, True)
    during = (second["started_at"] + timedelta(milliseconds=200)).isoformat()
    assert [pid for _, pid in tree(cluster, "--at", during)] in (
        [a, b, a] for a, b in [(one.pid, other.pid), (other.pid, one.pid)]
    )
    assert "deadlock" in cluster.cli_raw("blockers", "--at", during).stdout


def test_a_wait_split_by_deadlock_timeout_is_one_entry_and_the_next_wait_is_another(cluster):
    holder = cluster.connect()
    waiter = cluster.connect(capture="trace", options="-c deadlock_timeout=150ms -c log_lock_waits=on")
    for count in (1, 2):
        logged = len(cluster.log())
        holder.execute("SELECT pg_advisory_lock(3)")
        pending = block(cluster, waiter, "SELECT pg_advisory_xact_lock(3)", blockers=count)
        cluster.wait_for_log("still waiting for", logged)
        cluster.wait_for_event(waiter.pid, "advisory")
        holder.execute("SELECT pg_advisory_unlock(3)")
        pending.result()
    for entry, execution in zip(entries(cluster, waiter), executions_of(cluster, waiter.pid), strict=True):
        assert len(execution.waits_in("advisory")) >= 2
        assert_spans(entry, execution.waits_in("advisory"))


def test_a_role_sees_its_own_waits_but_not_another_roles_side_of_them(cluster):
    cluster.execute(
        "CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; ALTER ROLE ann SET waitscope.capture = stats"
    )
    holder, waiter, colleague = (cluster.connect(user=role) for role in ("bob", "ann", "ann"))
    holder.execute("SELECT pg_advisory_lock(4)")
    block(cluster, waiter, "SELECT pg_advisory_lock(4)")
    seen = colleague.row("SELECT * FROM waitscope_blockers")
    assert (seen["pid"], seen["blocker_query"], seen["blocker_state"]) == (waiter.pid, None, None)
    assert holder.rows("SELECT * FROM waitscope_blockers") == []


@pytest.mark.one_server
@pytest.mark.parametrize("after", ["20ms", "1h", "-1"])
def test_the_lock_manager_is_not_asked_without_a_lock_wait_that_is_old_enough(cluster, after):
    cluster.reload(blockers_after=after)
    try:
        holder, waiter = cluster.connect(capture="stats"), cluster.connect(capture="stats")
        holder.execute("SELECT pg_advisory_lock(5)")
        before = lookups(cluster)
        waiter.start("SELECT pg_sleep(100)" if after == "20ms" else "SELECT pg_advisory_lock(5)")
        cluster.wait_for_event(waiter.pid, "PgSleep" if after == "20ms" else "advisory")
        let_the_worker_run(cluster)
        assert (lookups(cluster), entries(cluster, waiter)) == (before, [])
    finally:
        cluster.reload(blockers_after="20ms")


@pytest.mark.one_server
@pytest.mark.parametrize("count", [1, 70])
def test_lookups_are_bounded_however_many_wait_and_each_gets_its_turn(make_cluster, count):
    cluster = make_cluster(max_connections=80, blockers_after=-1)
    cluster.connect().execute("SELECT pg_advisory_lock(1)")
    for _ in range(count):
        cluster.connect(capture="stats").start("SELECT pg_advisory_lock_shared(1)")
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    wait_until(lambda: cluster.value(waiting) == count, "all to wait")
    start = time.monotonic()
    cluster.reload(blockers_after=0)

    def asked_twice():
        asked, seconds = lookups(cluster), time.monotonic() - start
        assert asked <= min(5 * (seconds // 0.1 + 1), count * (seconds // 1 + 1))
        return asked >= count + min(count, 5)

    wait_until(asked_twice, "a second round of lookups")
    logged = cluster.row("SELECT count(*) AS entries, count(DISTINCT pid) AS waiters FROM waitscope_blockers")
    assert logged == {"entries": count, "waiters": count}


@pytest.mark.one_server
@pytest.mark.parametrize("memory", ["1MB", pytest.param("256MB", marks=pytest.mark.stress)])
def test_the_log_is_bounded_and_counts_what_it_drops(make_cluster, memory):
    cluster = make_cluster(blockers_after=0, max_memory=memory)
    for _ in range(8):
        cluster.connect().execute("SELECT pg_advisory_lock_shared(1)")
    waiter = cluster.connect(capture="stats", options="-c lock_timeout=30ms")

    def is_lapped():
        with contextlib.suppress(psycopg.errors.LockNotAvailable):
            waiter.execute("SELECT pg_advisory_lock(1)")
        firsts.add(cluster.value("SELECT min(started_at) FROM waitscope_blockers"))
        return len(firsts - {None}) >= 3

    firsts = set()
    wait_until(is_lapped, "the oldest entries to be overwritten", timeout=120)
    assert len(entries(cluster, waiter)) <= 2048
    assert cluster.value("SELECT blockers_dropped FROM waitscope_info") >= 8
