"""Ordinary incidents, staged at `capture = stats`, left to end, and diagnosed as docs/recipes.md says.

Those that history keeps are diagnosed twice: with the server running, and with it stopped. While it runs,
SQL must say the same.
"""

import json
import re
import time
from dataclasses import dataclass
from functools import partial

import pytest

from harness import wait_until
from staging import listen_on_loopback, moment, objects, repeat, sharing_a_core, together, window
from test_manual import recipe, shell


@dataclass
class Answer:
    table: str
    rows: list[dict]


def follow(cluster, heading, block=0, **variables):
    """The answer of each line of a recipe."""

    def answer(line):
        printed = shell(cluster, f"{line} --json", **variables)
        return Answer(
            shell(cluster, line, **variables), [json.loads(row) for row in printed.split("\n")[:-1]]
        )

    return [answer(line) for line in recipe(heading)[block].splitlines()]


def in_sql(cluster, call, period):
    return cluster.rows(f"SELECT * FROM waitscope_{call}", period.since, period.until)


def running_then_stopped(cluster):
    """Yields whether the server runs."""
    yield True
    cluster.stop()
    yield False


def test_a_spike_from_a_client_that_has_gone_names_its_query_role_application_and_host(make_cluster):
    cluster = make_cluster(capture="stats", start=False)
    address = listen_on_loopback(cluster)
    cluster.start()
    cluster.execute(
        "CREATE ROLE analyst LOGIN; CREATE TABLE stock AS SELECT 1 AS n; GRANT ALL ON stock TO analyst"
    )
    shop = cluster.connect(application_name="shop")
    usual = partial(repeat, shop, "SELECT pg_sleep(0.005)")
    update = "UPDATE stock SET n = n + 1 RETURNING pg_sleep(0.1)"

    def visit():
        with cluster.connect(host=address, user="analyst", application_name="nightly") as session:
            return repeat(session, update, 4), session.value("SELECT host(inet_client_addr())")

    usual(5, 0.2)
    with window(cluster) as spike:
        *visits, _ = together(*[visit] * 4, partial(usual, 20, 1.5))
    with window(cluster, after=spike):
        usual(10, 0.5)
    waited, host = sum(millis for millis, _ in visits), visits[0][1]

    first = in_sql(cluster, "load(%s, %s, '{query,user,application,client}')", spike)[0]
    assert (first["usename"], first["application_name"], first["client_addr"]) == ("analyst", "nightly", host)
    assert first["query"].startswith("UPDATE stock") and 16 * 100 < first["total_ms"] <= waited

    for _running in running_then_stopped(cluster):
        (when,) = follow(cluster, "A spike that is over")
        peak = max(when.rows, key=lambda row: row["active_sessions"])
        assert peak["application_name"] == "nightly"
        assert spike.since < moment(peak["at"]) <= spike.until
        assert re.search(r"^from +active +nightly ", when.table, re.MULTILINE)

        (who,) = follow(cluster, "A spike that is over", 1, **spike.variables)
        first = who.rows[0]
        assert (first["usename"], first["application_name"], first["client_addr"]) == (
            "analyst",
            "nightly",
            host,
        )
        assert first["query"].startswith("UPDATE stock SET n = n +")
        assert 16 * 100 < first["total_ms"] <= waited
        assert first["total_ms"] == pytest.approx(waited, rel=0.2)
        assert re.search(rf"X+t+ +analyst +nightly +{host} +{first['queryid']} +UPDATE stock", who.table)


def test_a_migrations_queue_names_the_table_and_the_idle_transactions_role_host_age_and_statements(
    make_cluster,
):
    cluster = make_cluster(capture="stats", start=False)
    address = listen_on_loopback(cluster)
    cluster.start()
    cluster.execute("CREATE ROLE ann LOGIN; CREATE TABLE orders (id int); GRANT ALL ON orders TO ann")
    idle = cluster.connect(host=address, user="ann", application_name="notebook")
    migration, *readers = (cluster.connect() for _ in range(4))
    with window(cluster) as queue:
        idle.execute("BEGIN")
        idle.execute("SELECT count(*) FROM orders")
        host, began = idle.row("SELECT host(inet_client_addr()), now()").values()
        waits = [migration.start("ALTER TABLE orders ADD note text")]
        cluster.wait_for_event(migration.pid, "relation")
        waits += [reader.start("SELECT id FROM orders") for reader in readers]
        wait_until(lambda: cluster.value("SELECT count(relname) >= 4 FROM waitscope_blockers"))
        idle.close()
        for wait in waits:
            wait.result()

    ran = ["BEGIN", "SELECT count(*) FROM orders", "SELECT host(inet_client_addr()), now()"]
    for _running in running_then_stopped(cluster):
        (tree,) = follow(cluster, "A queue behind an idle transaction", **queue.variables)
        (root,) = [row for row in tree.rows if row["pid"] == migration.pid]
        assert (root["relname"], root["blocker_usename"], root["blocker_client_addr"]) == (
            "public.orders",
            "ann",
            host,
        )
        assert (moment(root["blocker_xact_start"]), root["blocker_statements"]) == (began, ran)
        assert f"(notebook), idle in transaction; ann from {host}, in a transaction since" in tree.table
        assert (
            f"│  {ran[1]}\n" in tree.table and "on relation public.orders of database postgres" in tree.table
        )


def test_a_hot_row_with_short_waits_names_the_table_and_the_row(make_cluster):
    cluster = make_cluster(capture="stats")
    cluster.execute("CREATE TABLE counters (id int PRIMARY KEY, n int) WITH (fillfactor = 10)")
    cluster.execute("INSERT INTO counters SELECT generate_series(1, 2000), 0")
    page = cluster.value("SELECT (ctid::text::point)[0]::int FROM counters WHERE id = 2000")
    sql = "BEGIN; UPDATE counters SET n = n + 1 WHERE id = 2000; SELECT pg_sleep(0.002); COMMIT"
    with window(cluster) as hot:
        together(*(partial(repeat, cluster.connect(), sql, 40) for _ in range(4)))
    objects(cluster, hot)

    for _running in running_then_stopped(cluster):
        (locks,) = follow(cluster, "A hot row", **hot.variables)
        first = locks.rows[0]
        assert (first["relname"], first["page"]) == ("public.counters", page)
        assert first["query"].startswith("UPDATE counters") and sum(row["calls"] for row in locks.rows) > 60
        assert re.search(r"100\.0% +[\d,]+ +public.counters in postgres\n", locks.table)
        assert re.search(rf"hottest: .*page {page} \d", locks.table)


def test_a_starved_query_is_told_from_a_heavy_one(make_cluster):
    cluster = make_cluster(capture="stats", jit="off")
    starved, heavy = cluster.connect(), cluster.connect()
    with window(cluster) as busy:
        with sharing_a_core(starved.pid, 6):
            starved.execute(
                "SELECT count(*) AS starved FROM generate_series(1, 1000) a, generate_series(1, 2000) b"
            )
        heavy.execute("SELECT sum(a) AS heavy FROM generate_series(1, 1000) a, generate_series(1, 15000) b")

    for _running in running_then_stopped(cluster):
        (load,) = follow(cluster, "A starved query, or a heavy one", **busy.variables)
        found = {row["query"].split()[3]: row for row in load.rows if " AS " in (row["query"] or "")}
        assert found["starved"]["run_queue_ms"] > 3 * found["starved"]["on_cpu_ms"]
        assert found["heavy"]["on_cpu_ms"] > 2 * found["starved"]["on_cpu_ms"]
        assert re.search(r"in the run queue, with \d+ core(.*\n)+.* on CPU +run queue", load.table)


def test_a_cold_cache_names_the_table_and_the_index(make_cluster):
    cluster = make_cluster(capture="stats", autovacuum="off")
    cluster.execute(
        "CREATE TABLE events AS SELECT n, repeat('x', 300) AS pad FROM generate_series(1, 30000) n"
    )
    cluster.execute("CREATE INDEX ON events (n); ANALYZE events")
    cluster.restart()
    session = cluster.connect(application_name="api")
    with window(cluster) as cold:
        for number in range(1, 30000, 60):
            session.execute("SELECT pad FROM events WHERE n = %s", number)
    objects(cluster, cold)

    for _running in running_then_stopped(cluster):
        (reads,) = follow(cluster, "A cold cache", **cold.variables)
        found = {row["relname"]: row for row in reads.rows if "FROM events WHERE" in (row["query"] or "")}
        assert found["public.events"]["calls"] >= 495 and found["public.events_n_idx"]["calls"] > 50
        assert re.search(
            r"public.events in postgres\n.* IO:DataFileRead +SELECT pad FROM events", reads.table
        )


def test_one_slow_execution_among_ten_thousand_shows_where_its_time_went(make_cluster):
    cluster = make_cluster(capture="stats")
    cluster.execute("CREATE SEQUENCE runs")
    with window(cluster) as busy:
        script = "SELECT pg_sleep(CASE nextval('runs') WHEN 7000 THEN 0.04 ELSE 0 END)"
        cluster.pgbench("-M", "prepared", "-t", 10001, script=script)

    for _running in running_then_stopped(cluster):
        (slow,) = follow(cluster, "One slow execution", **busy.variables)
        (one,) = [row for row in slow.rows if row["wait_event"] == "PgSleep"]
        assert one["execution_id"] >= 7000 and one["elapsed_ms"] > 40 and "PgSleep" in slow.table
        assert "PgSleep" in cluster.cli_raw("slow", *busy.options).stdout
        (parts,) = follow(cluster, "One slow execution", 1, PID=one["pid"], EXECUTION=one["execution_id"])
        assert (parts.rows[0]["wait_event"], parts.rows[0]["calls"]) == ("PgSleep", 1)
        assert sum(row["total_ms"] for row in parts.rows) == pytest.approx(one["elapsed_ms"])


def test_a_query_that_got_slower_shows_since_when_and_which_of_three_reasons(make_cluster):
    cluster = make_cluster(capture="stats")
    # Each is the executions, the waits in one and the seconds of a wait: before, and after.
    plans = {
        "more_executions": [(4, 1, 0.06), (20, 1, 0.06)],
        "more_waits": [(5, 1, 0.06), (5, 5, 0.06)],
        "longer_waits": [(5, 1, 0.06), (5, 1, 0.3)],
    }
    for name in plans:
        cluster.execute(f"CREATE VIEW {name} AS SELECT generate_series(1, 5) AS n")
    sessions = {name: cluster.connect_at_rest() for name in plans}
    waited = {}

    def work(name, side):
        executions, waits, seconds = plans[name][side]
        sql = f"SELECT pg_sleep({seconds}) FROM {name} WHERE n <= {waits}"
        waited[name, side] = repeat(sessions[name], sql, executions, 1.5)

    with window(cluster) as before:
        together(*(partial(work, name, 0) for name in plans))
    with window(cluster, after=before) as after:
        together(*(partial(work, name, 1) for name in plans))

    for side, period in enumerate((before, after)):
        runs = {
            row["queryid"]: row["executions"] for row in in_sql(cluster, "queries_between(%s, %s)", period)
        }
        rows = in_sql(cluster, """load(%s, %s, '{query}', filter => '{"event": "PgSleep"}')""", period)
        found = {
            row["query"].split()[3]: (runs[row["queryid"]], row["calls"], row["total_ms"] / row["calls"])
            for row in rows
        }
        for name, plan in plans.items():
            executions, waits, seconds = plan[side]
            assert found[name][:2] == (executions, executions * waits)
            assert 990 * seconds < found[name][2] < 1.01 * waited[name, side] / (executions * waits)
    steps = cluster.rows("SELECT * FROM waitscope_load(%s, %s, '{query}', '1 s')", before.since, after.until)
    slower = [row for row in steps if "longer_waits" in (row["query"] or "") and row["active_sessions"] > 0.5]
    assert after.since <= slower[0]["started_at"] < after.until

    for _running in running_then_stopped(cluster):
        (why,) = follow(cluster, "A query that got slower", 1, **after.variables)
        sleeps = {row["query"].split()[3]: row for row in why.rows if row["wait_event"] == "PgSleep"}
        assert sleeps.keys() == plans.keys()
        for name, row in sleeps.items():
            assert max(plans, key=row.get) == name, row
            assert sum(row[part] for part in plans) == pytest.approx(row["change"])
            assert row["execution_rate_after"] * after.seconds == pytest.approx(plans[name][1][0], rel=0.2)
        assert re.search(r"FROM more_waits.*\n(.*\n){2,3} +1\.00 → 5\.00 waits a run\n", why.table)

        (when,) = follow(cluster, "A query that got slower", QUERYID=sleeps["longer_waits"]["queryid"])
        slow = [row for row in when.rows if row["wait_event"] == "PgSleep" and row["active_sessions"] > 0.5]
        assert after.since < moment(slow[0]["at"]) <= after.until


@pytest.mark.parametrize("ending", ["fast", pytest.param("immediate", marks=pytest.mark.one_server)])
def test_last_nights_load_queries_and_blockers_outlast_a_restart(make_cluster, ending):
    # A slow sync of the commit would outrank the lock.
    cluster = make_cluster(capture="stats", blockers_after="20ms", fsync="off")
    cluster.execute("CREATE ROLE ann SUPERUSER LOGIN; CREATE TABLE orders (id int)")
    holder = cluster.connect(user="ann", application_name="forgotten")
    waiter = cluster.connect(application_name="migration")
    with window(cluster) as night:
        holder.execute("BEGIN; SELECT count(*) FROM orders")
        start, altering = time.monotonic(), waiter.start("ALTER TABLE orders ALTER id SET DEFAULT 1")
        wait_until(lambda: cluster.rows("SELECT 1 FROM waitscope_blockers WHERE duration_ms > 700"))
        holder.execute("COMMIT")
        altering.result()
        waited = 1000 * (time.monotonic() - start)
    cluster.restart(ending)
    with window(cluster):
        cluster.connect(application_name="morning").execute("SELECT pg_sleep(0.1)")

    first = in_sql(cluster, "load(%s, %s, '{event,application}')", night)[0]
    assert (first["wait_event"], first["application_name"]) == ("relation", "migration")
    first = in_sql(cluster, "queries_between(%s, %s)", night)[0]
    assert first["query"].startswith("ALTER TABLE orders") and 700 < first["max_ms"] <= waited
    (locks,) = in_sql(cluster, "waits_between(%s, %s) WHERE wait_event = 'relation'", night)
    assert locks["calls"] == 1 and 700 < locks["max_ms"] <= waited

    for _running in running_then_stopped(cluster):
        load, queries, blockers = follow(cluster, "Last night, before a restart", **night.variables)
        first = load.rows[0]
        assert (first["wait_event"], first["application_name"]) == ("relation", "migration")
        assert 700 < first["total_ms"] <= waited
        assert "morning" not in load.table

        first = queries.rows[0]
        assert first["query"].startswith("ALTER TABLE orders")
        assert (first["usename"], first["datname"], first["executions"]) == ("postgres", "postgres", 1)
        assert 700 < first["max_ms"] <= waited
        assert "pg_sleep" not in queries.table

        (edge,) = blockers.rows
        assert (edge["pid"], edge["blocker_pid"], edge["blocker_usename"]) == (waiter.pid, holder.pid, "ann")
        assert f"pid {holder.pid} (forgotten), idle in transaction" in blockers.table


def test_a_slow_procedure_names_the_statement_inside_it(make_cluster):
    # A slow sync of the commit would outrank the lock.
    cluster = make_cluster(capture="stats", fsync="off")
    cluster.execute("""
        CREATE TABLE orders AS SELECT generate_series(1, 20) AS id;
        CREATE TABLE totals AS SELECT 0 AS n;
        CREATE PROCEDURE close_day() LANGUAGE plpgsql AS $$ BEGIN
            FOR i IN 1..20 LOOP UPDATE orders SET id = -id WHERE id = i; END LOOP;
            UPDATE totals SET n = n + 1;
            DELETE FROM orders;
        END $$""")
    holder, session = cluster.connect(), cluster.connect()
    holder.execute("BEGIN; UPDATE totals SET n = 5")
    session.execute(recipe("A slow procedure", "sql")[0])
    start, calling = time.monotonic(), session.start("CALL close_day()")
    wait_until(lambda: cluster.rows("SELECT 1 FROM waitscope_blockers WHERE duration_ms > 700"))
    holder.execute("COMMIT")
    calling.result()
    waited = 1000 * (time.monotonic() - start)
    session.close()

    slow = "UPDATE totals SET n = n + ?"
    assert slow == cluster.value(
        """SELECT t.detail FROM waitscope_sessions s, waitscope_trace(s.session_id) t
           WHERE s.pid = %s AND t.kind = 'nested_end' AND t.nested_queryid IN
               (SELECT nested_queryid FROM waitscope_trace(s.session_id)
                WHERE wait_event = 'transactionid')""",
        session.pid,
    )
    # A ring does not outlast a clean stop.
    outline, events = follow(cluster, "A slow procedure", PID=session.pid)
    assert re.search(rf"CALL close_day\(\)\n.* Lock:transactionid +{re.escape(slow)}\n", outline.table)
    assert re.search(r"\n +20 .* UPDATE orders SET id = -id", outline.table)
    first = max(events.rows, key=lambda row: row["total_ms"])
    assert (first["nested_query"], first["wait_event"]) == (slow, "transactionid")
    assert 700 < first["total_ms"] <= waited


def test_a_spill_names_its_query_and_a_checkpoint_and_a_vacuum_their_process_and_table(make_cluster):
    cluster = make_cluster(capture="stats", autovacuum_naptime=1, fsync="on")
    session = cluster.connect(options="-c work_mem=64kB")
    cluster.execute(
        "CREATE TABLE events WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 30000) AS n"
    )
    vacuums = "SELECT autovacuum_count FROM pg_stat_user_tables WHERE relname = 'events'"
    with window(cluster) as busy:
        session.execute("SELECT count(*) FROM (SELECT n FROM events ORDER BY -n) AS sorted")
        session.execute("DELETE FROM events; ALTER TABLE events RESET (autovacuum_enabled)")
        session.execute("CHECKPOINT")
        session.close()
        wait_until(lambda: cluster.value(vacuums), "the table to be vacuumed")

    rows = in_sql(cluster, "load(%s, %s, '{backend_type,event,query}')", busy)
    found = {(row["backend_type"], row["wait_event"].lower(), row["in_statement"]): row for row in rows}
    assert "ORDER BY -n" in found["client backend", "buffilewrite", True]["query"]
    assert found["checkpointer", "datafilesync", False]["calls"] > 0
    assert "autovacuum worker" in [row["backend_type"] for row in rows]
    objects(cluster, busy, '{"backend_type": "autovacuum worker"}', "public.events")

    for _running in running_then_stopped(cluster):
        (processes,) = follow(cluster, "A spill, a checkpoint or a vacuum", **busy.variables)
        found = {
            (row["backend_type"], row["wait_event"].lower()) for row in processes.rows if row["total_ms"]
        }
        assert {("client backend", "buffilewrite"), ("checkpointer", "datafilewrite")} <= found
        assert {("checkpointer", "datafilesync"), ("autovacuum worker", "cpu*")} <= found
        assert re.search(r"autovacuum worker +CPU\*", processes.table)

        (spills,) = follow(cluster, "A spill, a checkpoint or a vacuum", 1, **busy.variables)
        assert [row["query"] for row in spills.rows] == [
            "SELECT count(*) FROM (SELECT n FROM events ORDER BY -n) AS sorted"
        ]
        assert spills.rows[0]["calls"] > 10
        assert "ORDER BY -n" in spills.table

        (tables,) = follow(cluster, "A spill, a checkpoint or a vacuum", 2, **busy.variables)
        assert {row["backend_type"] for row in tables.rows if row["relname"] == "public.events"} == {
            "checkpointer",
            "autovacuum worker",
        }
        # The table has only the heaviest, which depend on the disk.
        assert re.search(r"\[(autovacuum worker|checkpointer)]", tables.table)


def test_a_job_that_is_slow_right_now_shows_its_waits_when_traced_from_another_session(make_cluster):
    cluster = make_cluster(capture="stats")
    cluster.execute("CREATE TABLE stock AS SELECT 1 AS n")
    holder, job = cluster.connect(), cluster.connect()
    holder.execute("SELECT pg_advisory_lock(7); BEGIN; LOCK stock")
    running = job.start(
        """DO 'BEGIN
               PERFORM pg_sleep(0.01) FROM generate_series(1, 3);
               PERFORM pg_advisory_lock(7);
               UPDATE stock SET n = 2;
           END'"""
    )
    cluster.wait_for_event(job.pid, "advisory")
    shell(cluster, recipe("A job that is slow right now")[0], PID=job.pid)
    start = time.monotonic()
    holder.execute("SELECT pg_advisory_unlock(7)")
    cluster.wait_for_event(job.pid, "relation")
    wait_until(
        lambda: cluster.value("SELECT waiting_ms > 300 FROM waitscope_sessions WHERE pid = %s", job.pid)
    )

    def diagnose(outcome):
        parts, waits = follow(cluster, "A job that is slow right now", 1, PID=job.pid)
        found = {row["wait_event"]: row for row in parts.rows}
        assert {row["outcome"] for row in parts.rows} == {outcome}
        assert found["advisory"]["calls"] == found["relation"]["calls"] == 1
        assert 300 < found["relation"]["total_ms"] < 1000 * (time.monotonic() - start)
        assert found["Lost"]["calls"] >= 3 and "PgSleep" not in found
        assert "RowExclusiveLock" in parts.table
        locks = [row["wait_event"] for row in waits.rows if row["wait_event_type"] == "Lock"]
        assert locks == ["advisory", "relation"]

    diagnose("running")
    holder.execute("COMMIT")
    running.result()
    job.close()
    diagnose("ok")
