"""EXPLAIN (ANALYZE, WAITS)."""

import re

import psycopg
import pytest

from statement_support import executions_of

pytestmark = pytest.mark.only(min_major=18)


def explained(session, sql):
    (plan,) = session.value(f"EXPLAIN (ANALYZE, WAITS, FORMAT JSON) {sql}")
    return plan, {wait["Wait Event"]: wait for wait in plan["Waits"]}


def test_text_and_json_show_the_waits_with_capture_off(cluster):
    session = cluster.connect()
    lines = session.column("EXPLAIN (ANALYZE, WAITS) SELECT pg_sleep(0.02)")
    waits = lines[lines.index("Waits:") + 1 :]
    assert any(re.fullmatch(r"  Timeout:PgSleep calls=\d+ time=\d+\.\d{3} ms", line) for line in waits)
    plan, waits = explained(session, "SELECT pg_sleep(0.02)")
    assert waits["PgSleep"]["Wait Event Type"] == "Timeout"
    assert 10 < waits["PgSleep"]["Time"] <= plan["Execution Time"]
    assert "Waits: none" in session.column("EXPLAIN (ANALYZE, WAITS) SELECT")
    assert "Waits" not in "".join(session.column("EXPLAIN (ANALYZE, WAITS false) SELECT pg_sleep(0.001)"))
    assert cluster.rows("SELECT 1 FROM waitscope_sessions WHERE pid = %s", session.pid) == []


def test_it_agrees_with_the_trace_and_does_not_disturb_it(cluster):
    session = cluster.connect(capture="trace")
    _, waits = explained(session, "SELECT pg_sleep(0.005) FROM generate_series(1, 10)")
    (execution,) = executions_of(cluster, session.pid)
    traced = execution.waits_in("PgSleep")
    assert waits["PgSleep"]["Calls"] == len(traced) >= 9
    # Its hooks run inside the library's.
    assert 40 < waits["PgSleep"]["Time"] <= sum(wait["duration_ms"] for wait in traced) * 1.001


def test_it_covers_planning_and_one_explain_inside_another(cluster):
    session = cluster.connect()
    session.execute("""
        CREATE FUNCTION folded() RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.05); RETURN 1; END';
        CREATE FUNCTION inner_explain() RETURNS void LANGUAGE plpgsql AS $$
        DECLARE plan json;
        BEGIN
            EXECUTE 'EXPLAIN (ANALYZE, WAITS, FORMAT JSON) SELECT pg_sleep(0.02)' INTO plan;
            RAISE NOTICE '%',
                jsonb_path_query_first(plan::jsonb, '$[0].Waits[*] ? (@."Wait Event" == "PgSleep").Time');
        END $$""")
    _, waits = explained(session, "SELECT folded(), inner_explain()")
    (inner,) = map(float, session.notices)
    assert inner > 10 and waits["PgSleep"]["Time"] - inner > 40


def test_an_error_leaves_nothing_for_the_next_explain(cluster):
    session = cluster.connect()
    with pytest.raises(psycopg.errors.DivisionByZero):
        explained(session, "SELECT 1 / length(pg_sleep(0.01)::text)")
    session.execute("SELECT pg_sleep(0.01)")
    assert "PgSleep" not in explained(session, "SELECT 1")[1]


def test_it_needs_analyze_and_the_right_to_set_capture(cluster):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="WAITS requires ANALYZE"):
        cluster.execute("EXPLAIN (WAITS) SELECT")
    cluster.execute("CREATE ROLE developer LOGIN")
    session = cluster.connect(user="developer")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="WAITS"):
        explained(session, "SELECT")
    cluster.execute("GRANT SET ON PARAMETER waitscope.capture TO developer")
    assert "PgSleep" in explained(session, "SELECT pg_sleep(0.01)")[1]


def test_it_is_on_the_hooks_only_while_it_runs(cluster):
    cluster.create_module_functions("hook_owner")
    session = cluster.connect(capture="stats")
    session.execute("CREATE TEMP TABLE seen (owner text)")
    for _ in range(2):
        assert session.value("SELECT hook_owner()") == "libwaitscope.so.1"
        assert "PgSleep" in explained(session, "INSERT INTO seen SELECT hook_owner() FROM pg_sleep(0.01)")[1]
    assert session.column("SELECT owner FROM seen") == ["waitscope.so"] * 2
    with pytest.raises(psycopg.errors.DivisionByZero):
        explained(session, "SELECT 1 / length(pg_sleep(0.01)::text)")
    assert session.value("SELECT hook_owner()") == "libwaitscope.so.1"


@pytest.mark.only(source="calls")
def test_a_consumer_that_chains_while_it_runs_keeps_its_place(cluster):
    cluster.create_module_functions("hook_owner")
    cluster.create_module_functions("calls_witness")
    cluster.execute("CREATE FUNCTION load() RETURNS void LANGUAGE sql AS $$LOAD 'calls_witness'$$")
    session = cluster.connect(capture="stats")
    explained(session, "SELECT load()")
    assert session.value("SELECT hook_owner()") == "calls_witness.so"
    calls = explained(session, "SELECT pg_sleep(0.01)")[1]["PgSleep"]["Calls"]
    assert calls == session.value("SELECT chained_calls FROM calls_witness WHERE wait_event = 'PgSleep'")
    ours = "SELECT calls FROM waitscope_session_waits WHERE pid = %s AND wait_event = 'PgSleep'"
    assert calls == cluster.value(ours, session.pid)
