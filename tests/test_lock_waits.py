"""One request is one wait; a wait for a transaction names its row; a statement that queues has its text."""

import os
import re
import signal

import psycopg
import pytest

from harness import wait_until
from lock_support import block, entries
from statement_support import executions_of, trace_of
from terminal import Terminal


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(blockers_after="10ms", wal_level="logical", autovacuum="off", fsync="off")
    cluster.create_module_functions("lock_waits")
    cluster.execute("""CREATE TABLE orders (id int PRIMARY KEY, n int);
                       CREATE TABLE items (id int REFERENCES orders);
                       INSERT INTO orders SELECT generate_series(1, 1000), 0""")
    return cluster


def current(cluster, pid):
    return cluster.row("SELECT * FROM waitscope_sessions WHERE pid = %s AND state = 'live'", pid)


def statistics(cluster, session, event):
    sql = "SELECT * FROM waitscope_session_waits WHERE pid = %s AND wait_event = %s"
    return cluster.rows(sql, session.pid, event)


def wake_often(cluster, session, event):
    """Wake it with reloads until it has waited a while, and return its age. That never falls."""
    ages = [0]

    def is_old():
        os.kill(session.pid, signal.SIGHUP)
        row = current(cluster, session.pid)
        assert (row["wait_event"], row["waiting_ms"] >= ages[-1]) == (event, True)
        assert statistics(cluster, session, event) == []
        ages.append(row["waiting_ms"])
        return len(ages) > 10 and ages[-1] > 400

    wait_until(is_old, "the wait to grow old")
    return ages[-1]


def assert_is_one_wait(cluster, session, event, at_least):
    (row,) = statistics(cluster, session, event)
    assert (row["calls"], sum(row["histogram"]), row["max_ms"]) == (1, 1, row["total_ms"])
    assert row["total_ms"] >= at_least
    assert [len(it.waits_in(event)) for it in executions_of(cluster, session.pid) if it.waits_in(event)] == [
        1
    ]


@pytest.mark.parametrize("ending", ["granted", "cancelled"])
def test_a_lock_request_is_one_wait_however_often_it_is_woken(cluster, ending):
    wakers = "-c client_connection_check_interval=30 -c deadlock_timeout=100 -c log_lock_waits=on"
    holder, waiter = cluster.connect(), cluster.connect(capture="trace", options=wakers)
    holder.execute("SELECT pg_advisory_lock(1)")
    pending = block(cluster, waiter, "SELECT pg_advisory_lock(1)")
    age = wake_often(cluster, waiter, "advisory")
    longest = r'^waitscope_longest_wait_in_progress_seconds.*"advisory".* (.*)$'
    assert float(re.search(longest, cluster.cli_raw("metrics").stdout, re.M)[1]) >= age / 1000
    assert cluster.cli("slow", "--pid", waiter.pid)[0]["lost_waits"] == 0
    if ending == "granted":
        holder.close()
        pending.result()
    else:
        waiter.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            pending.result()
    cluster.wait_for_event(waiter.pid, "ClientRead")
    assert_is_one_wait(cluster, waiter, "advisory", age)


def test_the_waits_of_a_deadlock_check_are_part_of_the_request(make_cluster):
    cluster = make_cluster(blockers_after=-1, autovacuum="off")
    cluster.create_module_functions("lock_waits")
    holder, hog = cluster.connect(), cluster.connect()
    waiter = cluster.connect(capture="trace", options="-c deadlock_timeout=2s")
    holder.execute("SELECT pg_advisory_lock(1)")
    pending = waiter.start("SELECT pg_advisory_lock(1)")
    cluster.wait_for_event(waiter.pid, "advisory")
    holding = hog.start("SELECT hold_lock_manager(true)")
    cluster.wait_for_log("holding the lock")
    try:
        wait_until(lambda: cluster.cli("sessions", "--pid", waiter.pid)[0]["waiting_ms"] > 2200, "the check")
    finally:
        os.kill(hog.pid, signal.SIGINT)
    holding.result()
    holder.close()
    pending.result()
    cluster.wait_for_event(waiter.pid, "ClientRead")
    assert_is_one_wait(cluster, waiter, "advisory", 2200)


def test_a_deadlock_that_a_procedure_catches_ends_its_wait(cluster):
    one = cluster.connect(options="-c deadlock_timeout=1h")
    other = cluster.connect(capture="stats", options="-c deadlock_timeout=20ms")
    one.execute("SELECT pg_advisory_lock(1)")
    other.execute("SELECT pg_advisory_lock(2)")
    one.start("SELECT pg_advisory_lock(2)")
    cluster.wait_for_event(one.pid, "advisory")
    other.start(
        "DO $$ BEGIN PERFORM pg_advisory_lock(1); EXCEPTION WHEN deadlock_detected THEN LOOP END LOOP; END $$"
    )
    assert wait_until(lambda: statistics(cluster, other, "advisory"), "the wait to count")[0]["calls"] == 1
    assert current(cluster, other.pid)["wait_event"] is None


def test_a_wait_for_a_synchronous_standby_is_one_wait(make_cluster):
    cluster = make_cluster(fsync="off")
    cluster.execute("CREATE TABLE orders (id int)")
    cluster.reload(synchronous_standby_names="absent")
    session = cluster.connect(capture="trace")

    def is_waiting():
        nonlocal pending
        # The checkpointer hears of the setting in its own time.
        if pending is None or pending.done():
            pending = session.start("INSERT INTO orders VALUES (1)")
        return current(cluster, session.pid)["wait_event"] == "SyncRep"

    pending = None
    wait_until(is_waiting, "a commit to wait for the standby")
    age = wake_often(cluster, session, "SyncRep")
    cluster.reload(synchronous_standby_names="")
    pending.result()
    cluster.wait_for_event(session.pid, "ClientRead")
    assert_is_one_wait(cluster, session, "SyncRep", age)


@pytest.mark.only(min_major=18)
def test_explain_counts_a_request_once(cluster):
    holder, waiter = cluster.connect(), cluster.connect(capture="stats", options="-c deadlock_timeout=50")
    holder.execute("SELECT pg_advisory_lock(1)")
    pending = block(cluster, waiter, "EXPLAIN (ANALYZE, WAITS, FORMAT JSON) SELECT pg_advisory_lock(1)")
    age = wake_often(cluster, waiter, "advisory")
    holder.close()
    (wait,) = [it for it in pending.result()[0]["QUERY PLAN"][0]["Waits"] if it["Wait Event"] == "advisory"]
    assert (wait["Calls"], wait["Time"] >= 0.99 * age) == (1, True)


def row_of(cluster, number):
    return cluster.row("SELECT tableoid AS relation, ctid AS tuple FROM orders WHERE id = %s", number)


def assert_names(cluster, pid, xid, relation=None, tuple=None):
    (entry,) = wait_until(
        lambda: cluster.rows("SELECT * FROM waitscope_blockers WHERE pid = %s AND ongoing", pid)
    )
    assert (entry["locktype"], entry["relation"], entry["tuple"]) == ("transactionid", relation, tuple)
    what = f" for {f'tuple {tuple} of' if tuple else 'a key in'} relation {relation}" if relation else ""
    assert entry["detail"] == current(cluster, pid)["detail"] == f"ShareLock on transaction {xid}{what}"
    return entry["detail"]


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE orders SET n = 1 WHERE id = 700",
        "DELETE FROM orders WHERE id = 700",
        "INSERT INTO items VALUES (700)",
        "INSERT INTO orders VALUES (700) ON CONFLICT (id) DO UPDATE SET n = 1",
        "DO $$ BEGIN PERFORM FROM orders WHERE id = 700 FOR UPDATE; END $$",
        "COPY items FROM PROGRAM 'echo 700'",
    ],
)
def test_a_wait_for_a_transaction_names_its_row(cluster, sql):
    holder, waiter = cluster.connect(), cluster.connect(capture="trace")
    xid = holder.value("BEGIN; SELECT FROM orders WHERE id = 700 FOR UPDATE; SELECT txid_current()")
    pending = waiter.start(f"BEGIN; {sql}")
    detail = assert_names(cluster, waiter.pid, xid, **row_of(cluster, 700))
    holder.close()
    pending.result()
    assert detail in [entry["detail"] for entry in trace_of(cluster, waiter.pid)]


def test_a_wait_for_a_duplicate_key_names_the_index_and_no_row(cluster):
    holder, waiter = cluster.connect(), cluster.connect(capture="stats")
    xid = holder.value("BEGIN; INSERT INTO orders VALUES (-1) RETURNING xmin")
    waiter.start("BEGIN; COPY orders (id) FROM PROGRAM 'echo -1'")
    assert_names(cluster, waiter.pid, xid, cluster.value("SELECT 'orders_pkey'::regclass::oid"))


@pytest.mark.parametrize("difference", ["none", "callback", "argument", "operation", "plpgsql", "copy"])
def test_a_wait_with_no_row_follows_nobody_elses_error_context(cluster, difference):
    holder, waiter = cluster.connect(), cluster.connect(capture="stats")
    xid = holder.value("BEGIN; SELECT txid_current()")
    call = f"wait_for_transaction('{xid}', '{difference}')"
    waiter.start(
        {
            "plpgsql": f"DO $$ BEGIN PERFORM {call}; END $$",
            "copy": f"BEGIN; CREATE TABLE checked (n int CHECK ({call} IS NOT NULL));"
            "COPY checked FROM PROGRAM 'echo 1'",
        }.get(difference, f"SELECT {call}")
    )
    assert_names(cluster, waiter.pid, xid)


def test_logical_replication_names_the_row_that_it_applies_to_and_none_for_a_snapshot(cluster, make_cluster):
    subscriber = make_cluster(
        capture="stats", blockers_after="10ms", fsync="off", wal_retrieve_retry_interval=100
    )
    subscriber.execute("CREATE TABLE orders (id int PRIMARY KEY, n int); INSERT INTO orders VALUES (5, 0)")
    cluster.execute("CREATE PUBLICATION all_orders FOR TABLE orders")
    open_transaction, maker = cluster.connect(), cluster.connect(capture="stats")
    xid = open_transaction.value("BEGIN; SELECT txid_current()")
    making = maker.start("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
    assert_names(cluster, maker.pid, xid)
    open_transaction.close()
    making.result()

    source = f"host={cluster.socket_dir} port={cluster.settings['port']} user=postgres"
    options = "create_slot = false, copy_data = false"
    subscriber.execute(
        f"CREATE SUBSCRIPTION copy CONNECTION '{source}' PUBLICATION all_orders WITH ({options})"
    )
    xid = subscriber.connect().value("BEGIN; SELECT FROM orders FOR UPDATE; SELECT txid_current()")
    cluster.execute("UPDATE orders SET n = 1 WHERE id = 5")
    sql = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'transactionid'"
    (applier,) = wait_until(lambda: subscriber.column(sql), "the change to be applied")
    assert_names(subscriber, applier, xid, **row_of(subscriber, 5))


QUEUED = "SELECT n FROM orders WHERE id = ? AND n::text <> ?"


@pytest.mark.parametrize("parameters", [(), (7,)], ids=["simple", "extended"])
def test_a_statement_that_queues_before_it_has_an_id_has_its_text(cluster, parameters, tmp_path):
    holder = cluster.connect()
    waiter = cluster.connect(capture="trace", options="-c waitscope.log_min_duration=0")
    holder.execute("BEGIN; LOCK orders")
    sql, text = (QUEUED.replace("?", it, 1) for it in (("%s", "$1") if parameters else ("7", "?")))
    pending = waiter.start(sql.replace("?", "'secret'"), *parameters)
    wait_until(lambda: entries(cluster, waiter), "the wait to be logged")
    logged, saved = len(cluster.log()), tmp_path / "saved"
    cluster.cli_raw("save", saved)
    for place in (("-D", cluster.datadir), ("--file", saved)):
        assert text in cluster.cli_raw("sessions", "--pid", waiter.pid, *place).stdout
        assert [row["query"] for row in cluster.cli("slow", "--over", 0, "--pid", waiter.pid, *place)] == [
            text
        ]
    with Terminal(cluster.server.product.cli, "top", "-D", cluster.datadir, columns=200, rows=50) as top:
        screen = top.wait_for(rf" {waiter.pid} .*Lock:relation +{holder.pid} .*{re.escape(text)}").string
        assert "<no query id>" not in screen

    waiter.cancel()
    with pytest.raises(psycopg.errors.QueryCanceled):
        pending.result()
    cluster.wait_for_log(rf"waitscope: duration: .* outcome: error .* query: {re.escape(text)}", logged)
    waiter.execute("SELECT 1")
    cluster.cli_raw("save", saved)
    for place in (("-D", cluster.datadir), ("--file", saved)):
        rows = cluster.cli("slow", "--over", 0, "--pid", waiter.pid, *place)
        assert sorted(row["query"] for row in rows) == ["SELECT ?", text]
    assert b"secret" not in cluster.segment.read_bytes()


def test_such_a_statement_keeps_no_text_where_text_is_off(cluster):
    holder, waiter = (
        cluster.connect(),
        cluster.connect(capture="trace", options="-c waitscope.query_text=off"),
    )
    holder.execute("BEGIN; LOCK orders")
    block(cluster, waiter, "SELECT n AS unspoken FROM orders")
    assert b"unspoken" not in cluster.segment.read_bytes()
