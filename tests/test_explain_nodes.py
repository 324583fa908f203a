"""EXPLAIN (ANALYZE, WAITS) gives each plan node its own waits. The truth is the emitter's count."""

import re
from collections import Counter
from xml.etree import ElementTree

import psycopg
import pytest

from emitting import EVENT, with_emitter
from harness import wait_until

pytestmark = pytest.mark.only(min_major=18)

SCHEMA = """
    CREATE TABLE a AS SELECT generate_series(1, 10) AS n;
    CREATE TABLE b AS SELECT generate_series(1, 4) AS n;
    CREATE INDEX ON a (n);
    ANALYZE a, b;
    CREATE FUNCTION w(n int, waits int) RETURNS int STABLE PARALLEL SAFE LANGUAGE plpgsql
        AS 'BEGIN PERFORM emit(emitter_event(), waits); RETURN n; END'"""


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = with_emitter(make_module_cluster(autovacuum="off"))
    cluster.execute(SCHEMA)
    return cluster


def nodes_of(node):
    yield node
    for child in node.get("Plans", []):
        yield from nodes_of(child)


def calls(waits, event=EVENT):
    return sum(wait["Calls"] for wait in waits if wait["Wait Event"].lower() == event.lower())


def by_node(plan, event=EVENT):
    """The waits for an event by type of node and table, once all events are seen to add up."""
    nodes = list(nodes_of(plan["Plan"]))
    parts = plan["Waits Outside Nodes"] + [wait for node in nodes for wait in node["Node Waits"]]
    assert {part["Wait Event"] for part in parts} == {wait["Wait Event"] for wait in plan["Waits"]}
    for wait in plan["Waits"]:
        own = [part for part in parts if part["Wait Event"] == wait["Wait Event"]]
        assert sum(part["Calls"] for part in own) == wait["Calls"]
        assert sum(part["Time"] for part in own) == pytest.approx(wait["Time"], abs=0.001 * len(own))
    found = Counter()
    for node in nodes:
        name = f"{node['Node Type']} {node.get('Relation Name', '')}".strip()
        found[name] += calls(node["Node Waits"], event)
    return +found


def explained(session, sql, options=""):
    return session.value(f"EXPLAIN (ANALYZE, WAITS, FORMAT JSON{options}) {sql}")[0]


def test_each_kind_of_node_has_the_waits_that_were_made_in_it(cluster):
    cases = {
        "SELECT sum(w(n, 3)) FROM a WHERE w(n, 1) > 5": {"Seq Scan a": 10, "Aggregate": 15},
        "SELECT w(a.n, 100) FROM a JOIN b ON w(a.n, 1) = w(b.n, 1000)": {
            "Hash": 10,
            # Each probe, each match's check of both sides, and each result.
            "Hash Join": 4 * 1000 + 4 * 1001 + 4 * 100,
        },
        "SELECT w(n, 1), (SELECT w(b.n, 7) FROM b WHERE b.n = a.n) FROM a": {
            "Seq Scan a": 10,
            "Seq Scan b": 28,
        },
        "SELECT w(n, 1), (SELECT sum(w(n, 2)) FROM b) FROM a": {"Seq Scan a": 10, "Aggregate": 8},
        "WITH c AS MATERIALIZED (SELECT w(n, 2) AS n FROM b) SELECT w(n, 5) FROM c UNION ALL TABLE c": {
            "Seq Scan b": 8,
            "CTE Scan": 20,
        },
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT w(n + 1, 3) FROM r WHERE n < 4) TABLE r": {
            "WorkTable Scan": 9
        },
        # Nothing reads it, so it runs as the executor finishes.
        "WITH c AS (UPDATE b SET n = w(n, 2) RETURNING w(n, 3)) SELECT": {
            "Seq Scan b": 8,
            "ModifyTable b": 12,
        },
    }
    for capture, options in (("off", ""), ("trace", ", TIMING off")):
        session = cluster.connect(capture=capture, options="-c enable_mergejoin=off -c enable_nestloop=off")
        session.execute("SET enable_indexscan = off; SET enable_bitmapscan = off")
        for sql, expected in cases.items():
            assert by_node(explained(session, sql, options)) == expected, sql


def test_a_bitmap_index_scan_has_the_reads_of_its_index(make_cluster):
    cluster = make_cluster(io_method="sync", autovacuum="off")
    cluster.execute("""
        CREATE TABLE t AS SELECT n AS x, n AS y FROM generate_series(1, 20000) AS n;
        CREATE INDEX ON t (x); CREATE INDEX ON t (y); ANALYZE t""")
    cluster.restart()
    session = cluster.connect(options="-c enable_seqscan=off -c enable_indexscan=off")
    plan = explained(session, "SELECT * FROM t WHERE x < 3000 OR y > 15000", ", TIMING off")
    scans = [node for node in nodes_of(plan["Plan"]) if node["Node Type"] == "Bitmap Index Scan"]
    assert len(scans) == 2
    for scan in scans:
        assert calls(scan["Node Waits"], "DataFileRead") == scan["Shared Read Blocks"] > 3
    assert by_node(plan, "DataFileRead").keys() == {"Bitmap Index Scan", "Bitmap Heap Scan t"}


def test_the_leaders_share_of_a_parallel_hash_join_is_in_its_nodes(cluster):
    session = cluster.connect()
    session.execute("""
        CREATE TABLE big AS SELECT generate_series(1, 2000) AS n; ANALYZE big;
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
        SET enable_mergejoin = off; SET max_parallel_workers = 0""")
    sql = "SELECT count(*) FROM big AS x JOIN big AS y ON w(x.n, 1) = w(y.n, 1)"
    plan = explained(session, sql)
    (join,) = [node for node in nodes_of(plan["Plan"]) if node["Node Type"] == "Hash Join"]
    assert join["Parallel Aware"]
    assert by_node(plan) == {"Hash": 2000, "Hash Join": 3 * 2000}

    session.execute("RESET max_parallel_workers; SET parallel_leader_participation = off")
    plan = explained(session, sql)
    assert by_node(plan) == {}
    assert "Gather" in by_node(plan, "ExecuteGather")


def test_planning_and_after_triggers_are_outside_and_an_inner_explain_is_its_callers(cluster):
    session = cluster.connect()
    session.execute("""
        BEGIN;
        CREATE FUNCTION inside() RETURNS int LANGUAGE plpgsql AS $$
        DECLARE plan jsonb;
        BEGIN
            BEGIN
                EXECUTE 'EXPLAIN (ANALYZE, WAITS) SELECT 1 / (w(n, 100) - n) FROM b';
            EXCEPTION WHEN division_by_zero THEN END;
            EXECUTE 'EXPLAIN (ANALYZE, WAITS, FORMAT JSON) SELECT w(n, 2) FROM b' INTO plan;
            RAISE NOTICE '%', jsonb_path_query_first(
                plan, '$[0].Plan."Node Waits"[*] ? (@."Wait Event Type" == "Timeout").Calls');
            RETURN w(1, 1);
        END $$;
        CREATE FUNCTION folded() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN inside(); END';
        CREATE FUNCTION fired() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM w(1, 1000); RETURN NULL; END';
        CREATE TRIGGER fired AFTER INSERT ON a EXECUTE FUNCTION fired()""")
    plan = explained(session, "INSERT INTO a SELECT folded() + inside() FROM b")
    assert session.notices == ["8"] * 5
    assert by_node(plan) == {"Seq Scan b": 4 * 109}
    assert calls(plan["Waits Outside Nodes"]) == 109 + 1000


def test_after_an_error_or_a_cancel_and_for_rules_and_prepared_statements_each_plan_has_its_own(cluster):
    session = cluster.connect(capture="stats")
    with pytest.raises(psycopg.errors.DivisionByZero):
        explained(session, "SELECT sum(1 / (w(n, 1) - 5)) FROM a")
    pending = session.start("EXPLAIN (ANALYZE, WAITS) SELECT w(n, 1), pg_sleep(60) FROM a ORDER BY 1")
    asleep = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid = %s AND wait_event = 'PgSleep'"
    wait_until(lambda: cluster.rows(asleep, session.pid))
    with pytest.raises(psycopg.errors.QueryCanceled):
        pending.result()

    session.execute("PREPARE p AS SELECT w(n, 2) FROM b")
    assert by_node(explained(session, "EXECUTE p")) == {"Seq Scan b": 8}
    session.execute("BEGIN; CREATE RULE r AS ON INSERT TO a DO ALSO UPDATE b SET n = w(n, 5)")
    plans = session.value("EXPLAIN (ANALYZE, WAITS, FORMAT JSON) INSERT INTO a VALUES (w(1, 3))")
    assert [by_node(plan) for plan in plans] == [{"Result": 3}, {"Seq Scan b": 20}]


def test_other_statements_meet_no_hook_and_capture_may_come_on_in_the_plan(cluster):
    cluster.create_module_functions("hook_owner")
    session = cluster.connect()
    assert explained(session, "SELECT WHERE executor_is_hooked()")["Plan"]["Actual Rows"] == 1
    assert not session.value("SELECT executor_is_hooked()")
    with pytest.raises(psycopg.errors.DivisionByZero):
        explained(session, "SELECT 1 / (n - 2) FROM b")
    assert not session.value("SELECT executor_is_hooked()")

    sql = "SELECT set_config('waitscope.capture', 'stats', false), w(n, 2) FROM b"
    for _ in range(2):
        assert by_node(explained(session, sql)) == {"Seq Scan b": 8}
    session.execute("SELECT w(1, 3) AS counted")
    counted = (
        "SELECT calls FROM waitscope_query_waits WHERE query LIKE '%%AS counted' AND wait_event ILIKE %s"
    )
    assert session.value(counted, EVENT) == 3


def test_text_xml_and_yaml_have_them_too_and_a_deep_plan_has_them_at_its_leaf(cluster):
    session = cluster.connect()
    sql = "SELECT w(n, 2) FROM b"
    assert by_node(explained(session, "SELECT * FROM (" * 200 + sql + " LIMIT 9) AS s" * 200)) == {
        "Seq Scan b": 8
    }

    def shown(form):
        return "\n".join(
            session.column(f"EXPLAIN (ANALYZE, WAITS, BUFFERS off, FORMAT {form}) {sql} LIMIT 9")
        )

    line = rf"Timeout:{EVENT} calls=8 time=\d+\.\d{{3}} ms"
    assert re.search(
        rf"(?i)^Limit.*\n  ->  Seq Scan on b.*\n {{8}}Node Waits:\n {{10}}{line}\n(.*\n)+Waits:\n  {line}",
        shown("text"),
    )
    (wait,) = ElementTree.fromstring(shown("xml")).findall(".//{*}Node-Waits/{*}Wait")
    assert wait.findtext("{*}Calls") == "8"
    assert re.search(r"Node Waits: \n +- Wait Event Type: \"Timeout\"\n.*\n +Calls: 8\n", shown("yaml"))
    assert "Waits" not in str(session.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}"))
