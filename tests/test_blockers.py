"""waitscope_blockers: who blocked whom, and how rarely the lock manager is asked."""

import contextlib
import itertools
import re
from datetime import timedelta

import psycopg
import pytest

from harness import wait_until
from lock_support import (
    assert_starts_as_in_pg_locks,
    block,
    entries,
    let_the_worker_run,
    lookup_beside_a_hog,
    lookups,
    tree,
)
from staging import listen_on_loopback, stopped
from statement_support import end_of, executions_of, session_of, worker_pid


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(blockers_after="20ms", max_prepared_transactions=2, autovacuum="off")
    cluster.execute("CREATE TABLE orders AS SELECT 1 AS n")
    return cluster


def assert_agrees_with_the_lock_manager(cluster, session):
    truth = cluster.row(
        "SELECT locktype, mode, relation, waitstart, pg_blocking_pids(pid) AS pids FROM pg_locks "
        "WHERE pid = %s AND NOT granted",
        session.pid,
    )
    found = entries(cluster, session)
    assert sorted(entry["blocker_pid"] or 0 for entry in found) == sorted(truth["pids"])
    for entry in found:
        assert (entry["locktype"], entry["mode"]) == (truth["locktype"], truth["mode"])
        assert entry["relation"] == truth["relation"] or truth["locktype"] == "transactionid"
        assert_starts_as_in_pg_locks(entry["started_at"], truth["waitstart"])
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

    # A worker that looked between a grant and the waiter's waking would end the entry first.
    with stopped(worker_pid(cluster)):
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


def test_a_blocker_is_not_blamed_for_the_time_that_a_granted_waiter_takes_to_wake(cluster):
    holder, waiter = cluster.connect(), cluster.connect(capture="trace", options="-c deadlock_timeout=1h")
    holder.execute("SELECT pg_advisory_lock(4)")
    pending = block(cluster, waiter, "SELECT pg_advisory_xact_lock(4)")
    with stopped(waiter.pid):
        holder.execute("SELECT pg_advisory_unlock(4)")
        wait_until(lambda: not entries(cluster, waiter)[0]["ongoing"], "the entry to end")
        (ended,) = entries(cluster, waiter)
    pending.result()
    (wait,) = executions_of(cluster, waiter.pid)[0].waits_in("advisory")
    (entry,) = entries(cluster, waiter)
    assert entry["duration_ms"] == ended["duration_ms"] < wait["duration_ms"]


def test_a_row_lock_chain(cluster):
    first, second, third = (cluster.connect(capture="stats") for _ in range(3))
    row = cluster.row("SELECT tableoid AS relation, ctid AS tuple FROM orders")
    xid = first.value("BEGIN; UPDATE orders SET n = 1 RETURNING xmin")
    for session in (second, third):
        block(cluster, session, "UPDATE orders SET n = 1")
        assert_agrees_with_the_lock_manager(cluster, session)
    (on_transaction,), (on_row,) = entries(cluster, second), entries(cluster, third)
    assert (on_transaction["locktype"], on_transaction["blocker_xid"]) == ("transactionid", xid)
    assert on_row["locktype"] == "tuple"
    assert [{column: entry[column] for column in row} for entry in (on_transaction, on_row)] == [row, row]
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
        assert len(execution.waits_in("advisory")) == 1
        assert_spans(entry, execution.waits_in("advisory"))


def test_a_role_sees_its_own_waits_but_not_another_roles_side_of_them(cluster):
    cluster.execute(
        "CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; ALTER ROLE ann SET waitscope.capture = stats"
    )
    holder, waiter, colleague = (cluster.connect(user=role) for role in ("bob", "ann", "ann"))
    holder.execute("SELECT pg_advisory_lock(4)")
    block(cluster, waiter, "SELECT pg_advisory_lock(4)")
    seen = colleague.row("SELECT * FROM waitscope_blockers")
    assert seen["pid"] == waiter.pid
    assert {value for column, value in seen.items() if column.startswith("blocker_")} == {None}
    assert holder.rows("SELECT * FROM waitscope_blockers") == []


@pytest.mark.one_server
@pytest.mark.parametrize("after", ["20ms", "1h", "-1"])
def test_the_lock_manager_is_not_asked_without_a_lock_wait_that_is_old_enough(cluster, after):
    cluster.reload(blockers_after=after)
    try:
        if after != "20ms":
            # A round that has begun goes by the old setting.
            let_the_worker_run(cluster)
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
def test_the_log_is_bounded_and_counts_what_it_drops(make_cluster):
    cluster = make_cluster(blockers_after=0, max_memory="1MB")
    holder = cluster.connect()
    waiter = cluster.connect(capture="stats", options="-c lock_timeout=30ms")
    firsts, keys = set(), itertools.count()

    def is_lapped():
        nonlocal holder
        holder.close(wait=False)
        holder, key = cluster.connect(), next(keys)
        holder.execute(f"CREATE TABLE t{key} ()")
        holder.execute(f"BEGIN; LOCK t{key}")
        with contextlib.suppress(psycopg.errors.LockNotAvailable):
            waiter.execute(f"SELECT FROM t{key}")
        firsts.add(cluster.value("SELECT min(started_at) FROM waitscope_blockers"))
        return len(firsts - {None}) >= 3

    wait_until(is_lapped, "the oldest entries to be overwritten", timeout=120)
    assert len(entries(cluster, waiter)) <= 64
    assert cluster.value("SELECT blockers_dropped FROM waitscope_info") >= 2


def test_short_waits_for_ever_new_advisory_locks_do_not_flood_the_log(make_cluster):
    cluster = make_cluster(blockers_after=0, max_memory="1MB")
    holder = cluster.connect()
    waiter = cluster.connect(capture="stats", options="-c lock_timeout=30ms")
    for key in range(100):
        holder.execute(f"BEGIN; SELECT pg_current_xact_id(), pg_advisory_xact_lock({key})")
        with contextlib.suppress(psycopg.errors.LockNotAvailable):
            waiter.execute("SELECT pg_advisory_lock(%s)", key)
        holder.execute("COMMIT")
    assert cluster.value("SELECT count(*) FROM waitscope_blockers") < 40
    assert cluster.value("SELECT sum(waiters) FROM waitscope_blockers WHERE blocker_pid IS NULL") >= 1


@pytest.mark.parametrize("capture", ["stats", "off"])
def test_a_blocker_is_described_as_it_is_now_and_afterwards_as_it_was_longest(cluster, capture):
    gate, holder, waiter = (
        cluster.connect(),
        cluster.connect(capture=capture),
        cluster.connect(capture="stats"),
    )
    gate.execute("SELECT pg_advisory_lock(9)")
    holder.execute("BEGIN; SELECT pg_advisory_xact_lock(8)")
    running = holder.start(
        "DO $$ BEGIN WHILE NOT pg_try_advisory_lock(9) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$"
    )
    pending = block(cluster, waiter, "SELECT pg_advisory_lock(8)")
    columns = ("pid", "usename", "backend_type", "xact_start", "state")

    def described():
        (entry,) = entries(cluster, waiter)
        assert entry["blocker_client_addr"] == "local"
        return {column: entry[f"blocker_{column}"] for column in columns}

    def truth():
        return cluster.row(f"SELECT {', '.join(columns)} FROM pg_stat_activity WHERE pid = %s", holder.pid)

    wait_until(lambda: described() == truth() and truth()["state"] == "active", "it to show as active")
    gate.close()
    running.result()
    idle, active_for = truth(), entries(cluster, waiter)[0]["duration_ms"]
    wait_until(lambda: described() == idle, "it to show as idle")
    wait_until(
        lambda: entries(cluster, waiter)[0]["duration_ms"] > 3 * active_for + 500, "it to be idle for longer"
    )
    # A state lasts only as long as the worker has seen it.
    let_the_worker_run(cluster)
    holder.start("SELECT pg_sleep(100)")
    wait_until(lambda: described()["state"] == "active", "it to show as active again")
    holder.close()
    pending.result()
    wait_until(lambda: described() == idle, "the entry to close")
    assert idle["state"] == "idle in transaction"


@pytest.mark.one_server
def test_a_blocker_over_the_network_has_its_address(make_cluster):
    cluster = make_cluster(start=False, blockers_after="20ms")
    address = listen_on_loopback(cluster)
    cluster.start()
    holder, waiter = cluster.connect(host=address), cluster.connect(capture="stats")
    own = holder.value("SELECT host(inet_client_addr()) FROM pg_advisory_lock(1)")
    block(cluster, waiter, "SELECT pg_advisory_lock(1)")
    assert entries(cluster, waiter)[0]["blocker_client_addr"] == own
    assert f"postgres from {own}" in cluster.cli_raw("blockers").stdout


def test_a_blocker_that_waits_and_does_not_collect_is_followed_to_the_root(cluster):
    root, middle, waiter = cluster.connect(), cluster.connect(), cluster.connect(capture="stats")
    root.execute("SELECT pg_advisory_lock(11)")
    middle.execute("SELECT pg_advisory_lock(12)")
    pending = middle.start("SELECT pg_advisory_lock(11)")
    cluster.wait_for_event(middle.pid, "advisory")
    block(cluster, waiter, "SELECT pg_advisory_lock(12)")
    (entry,) = wait_until(lambda: entries(cluster, middle), "the wait in between to be logged")
    assert (entry["session_id"], entry["blocker_pid"], entry["ongoing"]) == (None, root.pid, True)
    assert entry["query"] == "SELECT pg_advisory_lock(?)"
    waitstart = cluster.value("SELECT waitstart FROM pg_locks WHERE pid = %s AND NOT granted", middle.pid)
    assert_starts_as_in_pg_locks(entry["started_at"], waitstart)
    assert tree(cluster, "--at", "now") == list(enumerate([root.pid, middle.pid, waiter.pid]))
    root.close()
    pending.result()
    wait_until(lambda: not entries(cluster, middle)[0]["ongoing"], "its entry to close")


def test_a_parallel_group_blocks_and_waits_as_its_leader(cluster):
    cluster.execute("""CREATE FUNCTION read_orders() RETURNS bigint PARALLEL SAFE LANGUAGE plpgsql
                       AS 'BEGIN RETURN (SELECT count(*) FROM orders); END'; CREATE TABLE one AS SELECT 1""")
    force = "debug_parallel_query" if cluster.server.major >= 16 else "force_parallel_mode"
    root, leader, waiter = (
        cluster.connect(),
        cluster.connect(capture="stats"),
        cluster.connect(capture="stats"),
    )
    root.execute("BEGIN; LOCK orders")
    leader.start(f"SET {force} = on; SELECT read_orders() FROM one")
    sql = "SELECT pid FROM pg_stat_activity WHERE leader_pid = %s AND wait_event = 'relation'"
    (worker,) = wait_until(lambda: cluster.column(sql, leader.pid), "the parallel worker to wait")
    block(cluster, waiter, "BEGIN; LOCK one")
    assert [entry["blocker_pid"] for entry in entries(cluster, waiter)] == [leader.pid]
    chain = list(enumerate([root.pid, worker, waiter.pid]))
    wait_until(lambda: tree(cluster, "--at", "now") == chain, "the leader to hang under its worker's wait")


def test_autovacuum_is_named(make_cluster):
    slowly = {"autovacuum_naptime": 1, "autovacuum_vacuum_cost_delay": 100, "autovacuum_vacuum_cost_limit": 1}
    cluster = make_cluster(slowly, blockers_after="20ms")
    cluster.execute("CREATE TABLE big AS SELECT generate_series(1, 100000) AS n")
    cluster.observer.close()
    sql = "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE relation = 'big'::regclass"
    (vacuum,) = wait_until(lambda: cluster.column(sql), "autovacuum to take the table")
    waiter = cluster.connect(capture="stats", options="-c deadlock_timeout=1h")
    block(cluster, waiter, "BEGIN; LOCK big")
    (entry,) = entries(cluster, waiter)
    assert (entry["blocker_pid"], entry["blocker_backend_type"]) == (vacuum, "autovacuum worker")
    assert entry["blocker_query"].startswith("autovacuum: ")


def test_on_a_standby_a_reader_holds_up_the_replay_and_that_a_query(make_cluster):
    primary = make_cluster(fsync="off")
    primary.execute("CREATE TABLE orders AS SELECT 1 AS n")
    standby = make_cluster(standby_of=primary, capture="stats", max_standby_streaming_delay=-1, fsync="off")
    reader, query = standby.connect(), standby.connect()
    reader.execute("BEGIN; TABLE orders")
    primary.execute("BEGIN; LOCK orders; CREATE TABLE flushed (); COMMIT")
    sql = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'startup' AND wait_event = 'relation'"
    (startup,) = wait_until(lambda: standby.column(sql), "the replay to wait")
    block(standby, query, "TABLE orders")
    assert entries(standby, query)[0]["blocker_backend_type"] == "startup"
    wait_until(lambda: tree(standby) == list(enumerate([reader.pid, startup, query.pid])), "the whole chain")


@pytest.mark.parametrize("partitions", [True, False], ids=["lock-manager", "proc-array"])
def test_the_worker_queues_for_no_lock_of_the_servers(make_cluster, partitions):
    with lookup_beside_a_hog(make_cluster, partitions) as (cluster, holder, waiter):
        points = len({row["at"] for row in cluster.cli("history")})
        wait_until(
            lambda: len({row["at"] for row in cluster.cli("history")}) >= points + 2, "history to go on"
        )
        (info,), found = cluster.cli("info"), cluster.cli("blockers")
        assert (info["blocker_lookups_failed"] > 0, len(found)) == (partitions, 0 if partitions else 1)
    assert wait_until(lambda: entries(cluster, waiter), "the next try")[0]["blocker_pid"] == holder.pid
