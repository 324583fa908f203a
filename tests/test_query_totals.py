"""waitscope_query_waits: its ids, its fixed memory, and parallel workers."""

import time

import pytest

from harness import wait_until
from harness.wire import SYNC, Wire, bind, execute, extended, parse, query
from statement_support import executions_of, last_id, numbered, planned_id, summaries, totals_of

CPU_ROWS = "SELECT * FROM waitscope_query_waits WHERE wait_event = 'CPU*'"


@pytest.mark.parametrize("preload", ["waitscope, pg_stat_statements", "pg_stat_statements, waitscope"])
def test_ids_and_counts_are_those_of_pg_stat_statements(make_cluster, preload):
    cluster = make_cluster(preload=preload)
    cluster.execute("CREATE EXTENSION pg_stat_statements; CREATE TABLE items (n int)")
    cluster.execute("SELECT pg_stat_statements_reset()")
    statements = [
        *("SELECT pg_sleep(0.01)", "INSERT INTO items VALUES (1)", "ANALYZE items", "SHOW work_mem"),
        *("EXPLAIN ANALYZE TABLE items", "DO 'BEGIN PERFORM 1; END'", "COMMENT ON TABLE items IS 'x'"),
    ]
    with Wire(cluster) as wire:
        for sql in statements:
            wire.ask(query(sql))
        wire.ask(query("; ".join(statements)))
        wire.ask(*map(extended, statements), SYNC)
        wire.ask(*(parse(sql, sql) for sql in statements), SYNC)
        for sql in statements:
            wire.ask(bind(sql), execute(), SYNC)
        assert wire.errors == []
        ids = [it.row["queryid"] for it in executions_of(cluster, wire.pid)]
        assert ids == ids[: len(statements)] * 5

        joined = cluster.rows(
            f"SELECT queryid, executions, s.calls FROM ({CPU_ROWS}) AS w "
            "LEFT JOIN pg_stat_statements AS s USING (dbid, userid, queryid)"
        )
        assert {row["queryid"]: (row["executions"], row["calls"]) for row in joined} == dict.fromkeys(
            ids, (4, 4)
        )

        # pg_stat_statements zeroes the id in a utility statement's cached plan.
        wire.ask(bind("SHOW work_mem"), execute(), SYNC)
        wire.ask(query("PREPARE nap AS SELECT pg_sleep(0.01); EXECUTE nap"))
        show, _, nap = summaries(executions_of(cluster, wire.pid))[-3:]
        assert (show, nap) == ((ids[3], "ok"), (ids[0], "ok"))


def test_totals_are_kept_at_stats_level_for_each_database_and_role(cluster):
    cluster.execute("CREATE ROLE clerk; SELECT waitscope_reset_all()")
    here, there = (cluster.connect(capture="stats", dbname=name) for name in ("postgres", "template1"))
    sql = "SELECT pg_sleep(0.01)"
    for session, statements in ((here, [sql, "SET ROLE clerk", sql, sql]), (there, [sql] * 3)):
        for statement in statements:
            session.execute(statement)
    rows = cluster.rows(
        "SELECT datname, userid::regrole::text, query, executions, total_ms FROM waitscope_query_waits "
        "JOIN pg_database ON oid = dbid WHERE wait_event = 'PgSleep' AND queryid = %s ORDER BY executions",
        planned_id(cluster, sql),
    )
    assert [list(row.values())[:4] for row in rows] == [
        ["postgres", "postgres", "SELECT pg_sleep(?)", 1],
        ["postgres", "clerk", "SELECT pg_sleep(?)", 2],
        ["template1", "postgres", "SELECT pg_sleep(?)", 3],
    ]
    slept = cluster.value("SELECT total_ms FROM waitscope_waits WHERE wait_event = 'PgSleep'")
    assert sum(row["total_ms"] for row in rows) == pytest.approx(slept)


def test_without_query_ids_the_info_says_so_and_time_is_still_kept(cluster):
    def query_ids():
        return cluster.value("SELECT query_ids FROM waitscope_info"), cluster.cli("info")[0]["query_ids"]

    assert (cluster.value("SHOW compute_query_id"), *query_ids()) == ("auto", "on", "on")
    cluster.reload(compute_query_id="off")
    try:
        wait_until(lambda: query_ids() == ("off", "off"), "the setting to show")
        cluster.execute("SELECT waitscope_reset_all()")
        session = cluster.connect(capture="trace")
        session.execute("SELECT pg_sleep(0.01); SELECT 1")
        session.execute("SELECT %s", 1)
        assert summaries(executions_of(cluster, session.pid)) == [(None, "ok")] * 3
        row = cluster.row("SELECT * FROM waitscope_query_waits WHERE wait_event = 'PgSleep'")
        assert (row["queryid"], row["query"], row["executions"]) == (None, "<no query id>", 3)
    finally:
        cluster.reload(compute_query_id=None)


@pytest.mark.one_server
def test_rare_queries_fold_into_other_and_a_late_heavy_one_gets_a_row(make_cluster):
    cluster = make_cluster(max_queries=20)
    session = cluster.connect(capture="trace")
    early, late = "SELECT pg_sleep(0.3)", "SELECT pg_sleep(0.3), 1"
    session.execute(early)
    session.execute("SELECT pg_sleep(0), 1")
    for number in range(1, 100):
        session.execute(numbered(number))
    memory = cluster.value("SELECT memory_bytes FROM waitscope_info")
    assert planned_id(cluster, early) in cluster.column("SELECT queryid FROM waitscope_query_waits")
    session.execute(late)
    for number in range(100, 200):
        session.execute(numbered(number))

    rows, found = cluster.rows(CPU_ROWS), executions_of(cluster, session.pid)
    (other,) = (row for row in rows if row["other"])
    assert (other["query"], other["dbid"], other["userid"]) == ("<other>", None, None)
    assert len(rows) <= 21
    assert sum(row["executions"] for row in rows) == len(found) == 202
    everything = cluster.value("SELECT sum(total_ms) FROM waitscope_query_waits")
    assert everything == pytest.approx(sum(execution.row["elapsed_ms"] for execution in found))
    for sql in (early, late):
        assert totals_of(cluster, planned_id(cluster, sql))[1]["pgsleep"] > 200
    info = cluster.row("SELECT * FROM waitscope_info")
    assert info["queries_folded"] >= 180
    # The history may grow by a chunk, but a hundred more rows would take 200 kB.
    assert info["memory_bytes"] - memory < 100_000


@pytest.mark.one_server
def test_diff_counts_exactly_what_ran_in_between_while_queries_fold_and_come_back(make_cluster, tmp_path):
    cluster = make_cluster(max_queries=1)
    session = cluster.connect(capture="stats")
    for name, numbers in (("before", [3, 1, 1, 1]), ("after", [2, 2, 2, 2, 1])):
        for number in numbers:
            session.execute(numbered(number))
        cluster.wait_for_event(session.pid, "ClientRead")
        cluster.cli_raw("save", tmp_path / name)
    rows = cluster.server.product.rows("diff", tmp_path / "before", tmp_path / "after")
    whole, *queries = (row for row in rows if row["wait_event"] == "CPU*")
    assert (whole["before_executions"], whole["after_executions"]) == (4, 5)
    counts = {row["query"]: (row["before_executions"], row["after_executions"]) for row in queries}
    assert (counts.pop("<other>"), *counts.values()) == ((1, 4), (3, 1))


@pytest.mark.one_server
def test_no_execution_is_lost_while_sessions_evict_each_others_queries(make_cluster):
    cluster = make_cluster(max_queries=4)
    script = "".join(f"{numbered(number)};\n" for number in range(1, 41))
    cluster.pgbench("-c4", "-j2", "-t25", script=script, env={"PGOPTIONS": "-c waitscope.capture=stats"})
    assert sum(row["executions"] for row in cluster.rows(CPU_ROWS)) == 4 * 25 * 40


PARALLEL = "-c parallel_setup_cost=0 -c parallel_tuple_cost=0 -c min_parallel_table_scan_size=0"


@pytest.mark.parametrize("is_nested", [False, True])
def test_parallel_workers_waits_reach_the_leaders_query_apart_from_its_time(cluster, is_nested):
    cluster.execute("""
        DROP TABLE IF EXISTS spread;
        CREATE TABLE spread WITH (parallel_workers = 2, fillfactor = 10) AS
            SELECT n, repeat('x', 900) FROM generate_series(1, 2) AS n;
        SELECT waitscope_reset_all()""")
    start = time.monotonic()
    leader = cluster.connect(capture="trace", options=f"{PARALLEL} -c parallel_leader_participation=off")
    sql = "SELECT count(pg_sleep(0.2)::text) FROM spread"
    sql = f"DO 'DECLARE n int; BEGIN EXECUTE ''{sql}'' INTO n; END'" if is_nested else sql
    leader.execute(sql)
    client_ms = (time.monotonic() - start) * 1000
    queryid = last_id(cluster, leader.pid)

    workers = cluster.rows(
        "SELECT w.pid, w.leader_session_id = l.session_id AS is_led FROM waitscope_sessions AS w "
        "JOIN waitscope_sessions AS l ON l.pid = w.leader_pid WHERE l.pid = %s",
        leader.pid,
    )
    assert [worker["is_led"] for worker in workers] == [True, True]
    theirs = [execution for worker in workers for execution in executions_of(cluster, worker["pid"])]
    assert summaries(theirs) == [(queryid, "ok")] * 2
    count, times = totals_of(cluster, queryid, worker=True)
    assert (count, times.total()) == (2, pytest.approx(sum(it.row["elapsed_ms"] for it in theirs)))
    assert times["pgsleep"] > 300

    (own,) = executions_of(cluster, leader.pid)
    count, times = totals_of(cluster, queryid)
    assert (count, times.total()) == (1, pytest.approx(own.row["elapsed_ms"]))
    assert times.total() < client_ms
    assert "pgsleep" not in times and times["executegather"] > 0
    texts = cluster.column("SELECT DISTINCT query FROM waitscope_query_waits")
    assert texts == ["DO ?" if is_nested else "SELECT count(pg_sleep(?)::text) FROM spread"]
