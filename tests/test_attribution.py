"""Each wait goes to its statement: commits, errors, nesting, a lapped ring, and the sums over a workload."""

import contextlib
import random
import re
from collections import Counter

import psycopg
import pytest

from harness import wait_until
from statement_support import executions_of, last_id, planned_id, session_of, summaries, totals_of, trace_of

SLEEP = "SELECT pg_sleep(0.01)"
INSERT = "INSERT INTO items VALUES (1)"


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(autovacuum="off", wal_writer_delay="10s")
    cluster.execute("""
        CREATE TABLE items AS SELECT generate_series(1, 1000) AS n;
        CREATE FUNCTION nap() RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.01); RETURN 1; END';
        CREATE FUNCTION traced_nap() RETURNS int SET waitscope.capture = trace LANGUAGE sql AS 'SELECT nap()';
        CREATE FUNCTION hidden_nap() RETURNS int SET waitscope.capture = off LANGUAGE sql AS 'SELECT nap()'
        """)
    return cluster


@pytest.fixture
def session(cluster):
    cluster.execute("SELECT waitscope_reset_all()")
    return cluster.connect(capture="trace")


def test_an_autocommit_insert_owns_its_wal_sync_and_so_does_a_commit(cluster, session):
    for sql in (INSERT, "BEGIN", INSERT, "COMMIT"):
        session.execute(sql)
    found = executions_of(cluster, session.pid)
    assert [bool(execution.waits_in("WALSync")) for execution in found] == [True, False, False, True]
    assert found[0].summary == found[2].summary == (planned_id(cluster, INSERT), "ok")
    assert found[3].summary == (last_id(cluster, session.pid), "ok")


def test_an_insert_owns_its_wait_for_a_replica(make_cluster):
    cluster = make_cluster(synchronous_standby_names="absent", synchronous_commit="local")
    # The checkpointer has announced the setting by the time that it has made a checkpoint.
    cluster.execute("CREATE TABLE items (n int); CHECKPOINT")
    session = cluster.connect(capture="trace", options="-c synchronous_commit=on")
    inserting = session.start(INSERT)
    cluster.wait_for_event(session.pid, "SyncRep")
    session.cancel()
    inserting.result()
    (execution,) = executions_of(cluster, session.pid)
    assert execution.summary == (planned_id(cluster, INSERT), "ok")
    assert execution.waits_in("SyncRep")


@pytest.mark.parametrize("begin", ["SELECT", "BEGIN"])
@pytest.mark.parametrize("cause", ["error", "cancel", "timeout"])
def test_after_a_failure_idle_time_carries_no_query(cluster, session, cause, begin):
    session.execute(begin)
    sql = "SELECT 1 / length(pg_sleep(0.01)::text)" if cause == "error" else "SELECT pg_sleep(100)"
    queryid = planned_id(cluster, sql)
    session.execute(f"SET statement_timeout = {1000 if cause == 'timeout' else 0}")
    failing = session.start(sql)
    if cause == "cancel":
        cluster.wait_for_event(session.pid, "PgSleep")
        session.cancel()
    with pytest.raises(psycopg.Error):
        failing.result()

    state = (
        "SELECT activity, queryid, execution_id FROM waitscope_sessions WHERE pid = %s AND wait_event = %s"
    )
    (idle,) = wait_until(lambda: cluster.rows(state, session.pid, "ClientRead"), "the session to be idle")
    activity = "idle in transaction" if begin == "BEGIN" else "idle"
    assert idle == {"activity": activity, "queryid": None, "execution_id": None}
    session.execute("ROLLBACK")
    failed, rollback = executions_of(cluster, session.pid)[-2:]
    assert (failed.summary, bool(failed.waits_in("PgSleep"))) == ((queryid, "error"), True)
    assert not failed.waits_in("ClientRead") + rollback.waits_in("ClientRead")
    assert "clientread" not in totals_of(cluster, queryid)[1]


LOOP = """
    BEGIN
        FOR i IN 1..3 LOOP
            INSERT INTO items VALUES (1);
            COMMIT;
            BEGIN
                PERFORM 1 / length(pg_sleep(0.005)::text);
            EXCEPTION WHEN division_by_zero THEN NULL;
            END;
        END LOOP;
        ROLLBACK;
        PERFORM nap() WHERE random() < 2;
    END"""


@pytest.mark.parametrize("sql", [f"DO $${LOOP}$$", "CALL work()"], ids=["do", "call"])
def test_loops_inner_commits_and_caught_errors_are_one_execution(cluster, session, sql):
    cluster.execute(f"CREATE OR REPLACE PROCEDURE work() LANGUAGE plpgsql AS $${LOOP}$$")
    session.execute(sql)
    queryid = last_id(cluster, session.pid)
    (execution,) = executions_of(cluster, session.pid)
    assert execution.summary == (queryid, "ok")
    markers = Counter(execution.markers)
    assert (markers["commit_start"], markers["abort"]) == (3, 1)
    assert markers["nested_start"] == markers["nested_end"] >= 7
    assert {(wait["depth"], wait["nested_queryid"]) for wait in execution.waits_in("WALSync")} == {(0, None)}
    assert {(wait["depth"], wait["nested_queryid"]) for wait in execution.waits_in("PgSleep")} == {
        (1, planned_id(cluster, "SELECT 1 / length(pg_sleep(0.005)::text)")),
        (1, planned_id(cluster, SLEEP)),
    }
    assert cluster.column("SELECT DISTINCT queryid FROM waitscope_query_waits") == [queryid]
    assert totals_of(cluster, queryid)[0] == 1


def test_the_trace_names_the_innermost_statement_and_its_depth(cluster, session):
    cluster.execute("""
        CREATE FUNCTION descend(n int) RETURNS int LANGUAGE plpgsql AS $$
        BEGIN
            IF n > 0 THEN PERFORM descend(n - 1); END IF;
            PERFORM pg_sleep(0.005);
            RETURN n;
        END $$""")
    session.execute("SELECT descend(2)")
    (execution,) = executions_of(cluster, session.pid)
    assert execution.summary == (planned_id(cluster, "SELECT descend(2)"), "ok")
    sleeps = dict.fromkeys((wait["depth"], wait["nested_queryid"]) for wait in execution.waits_in("PgSleep"))
    assert list(sleeps) == [(depth, planned_id(cluster, SLEEP)) for depth in (3, 2, 1)]


@pytest.mark.parametrize("prepare", [False, True])
def test_a_function_that_the_planner_runs_is_nested_too(cluster, session, prepare):
    session.connection.prepare_threshold = 100
    session.connection.execute("SELECT nap()", prepare=prepare)
    execution = executions_of(cluster, session.pid)[-1]
    assert execution.summary == (planned_id(cluster, "SELECT nap()"), "ok")
    assert {wait["nested_queryid"] for wait in execution.waits_in("PgSleep")} == {planned_id(cluster, SLEEP)}
    assert execution.markers.count("nested_start") == 1


@pytest.mark.parametrize("sql", ["VACUUM (ANALYZE) items", "CREATE INDEX CONCURRENTLY ON items (n)"])
def test_a_utility_statement_of_several_transactions_is_one_execution(cluster, session, sql):
    session.execute(sql)
    (execution,) = executions_of(cluster, session.pid)
    assert execution.summary == (last_id(cluster, session.pid), "ok")
    assert execution.markers.count("commit") > 1


@pytest.mark.parametrize("capture", ["off", "stats", "trace"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT traced_nap(), hidden_nap(), traced_nap()",
        "SELECT set_config('waitscope.capture', 'trace', true), pg_sleep(0.01)",
        "DO 'BEGIN SET waitscope.capture = off; PERFORM nap(); "
        "SET waitscope.capture = trace; PERFORM nap(); END'",
        "DO 'BEGIN SET waitscope.capture = trace; PERFORM nap(); RAISE division_by_zero; END'",
    ],
    ids=["clause", "local", "off and on", "rolled back"],
)
def test_changing_capture_inside_a_statement_leaves_the_next_ones_right(cluster, capture, sql):
    session = cluster.connect(capture=capture)
    with contextlib.suppress(psycopg.errors.DivisionByZero):
        session.execute(sql)
    session.execute("SET waitscope.capture = trace")
    session.execute(SLEEP)
    session.execute(INSERT)
    rows = cluster.rows("SELECT * FROM waitscope_executions(%s)", session_of(cluster, session.pid))
    expected = [(planned_id(cluster, sql), "ok") for sql in (SLEEP, INSERT)]
    assert [(row["queryid"], row["outcome"]) for row in rows[-2:]] == expected
    last_two = [row["execution_id"] for row in rows[-2:]]
    assert {
        entry["depth"] for entry in trace_of(cluster, session.pid) if entry["execution_id"] in last_two
    } == {0}


def test_the_statement_in_which_capture_comes_on_is_not_an_execution(cluster):
    session = cluster.connect()
    session.execute("SELECT set_config('waitscope.capture', 'trace', false), pg_sleep(0.01); SELECT 1")
    assert summaries(executions_of(cluster, session.pid)) == [(planned_id(cluster, "SELECT 1"), "ok")]
    sleeps = [entry for entry in trace_of(cluster, session.pid) if entry["wait_event"] == "PgSleep"]
    assert {entry["activity"] for entry in sleeps} == {"background"}


def test_a_statement_that_turns_capture_off_is_not_shown_as_failed(cluster, session):
    session.execute("SET waitscope.capture = off")
    assert summaries(executions_of(cluster, session.pid)) == [(last_id(cluster, session.pid), "ok")]


def test_an_execution_is_listed_while_it_runs_and_after_its_session_is_ended(cluster, session):
    sleeping = session.start("SELECT pg_sleep(100)")
    cluster.wait_for_event(session.pid, "PgSleep")
    sql, session_id = (
        "SELECT queryid, outcome FROM waitscope_executions(%s)",
        session_of(cluster, session.pid),
    )
    queryid = last_id(cluster, session.pid)
    assert cluster.row(sql, session_id) == {"queryid": queryid, "outcome": "running"}
    cluster.execute("SELECT pg_terminate_backend(%s, 30000)", session.pid)
    with pytest.raises(psycopg.OperationalError):
        sleeping.result()
    assert summaries(executions_of(cluster, session.pid)) == [(queryid, "error")]
    assert totals_of(cluster, queryid)[0] == 1


@pytest.mark.one_server
def test_an_execution_that_laps_the_ring_keeps_its_totals_and_says_what_was_lost(make_cluster):
    cluster = make_cluster(ring_size="8kB")
    session = cluster.connect(capture="trace")
    sql = "SELECT pg_sleep(0.001) FROM generate_series(1, 400)"
    session.execute(sql)
    (execution,) = executions_of(cluster, session.pid)
    assert execution.summary == (planned_id(cluster, sql), "ok")
    assert "execution_start" not in execution.markers
    assert trace_of(cluster, session.pid)[0]["kind"] == "lost"
    assert execution.row["lost_waits"] > 100 and execution.row["lost_ms"] > 100

    stats = "SELECT total_ms FROM waitscope_session_waits WHERE pid = %s AND wait_event = 'PgSleep'"
    _, times = totals_of(cluster, execution.row["queryid"])
    assert times["pgsleep"] == pytest.approx(cluster.value(stats, session.pid))
    assert times["pgsleep"] >= 390
    assert times.total() == pytest.approx(execution.row["elapsed_ms"])


def test_elapsed_agrees_with_log_duration(cluster):
    session = cluster.connect(capture="trace", options="-c log_duration=on")
    busy = "SELECT count(*) FROM generate_series(1, 50000)"
    for sql in [SLEEP, INSERT, busy] * 7:
        cluster.wait_for_event(session.pid, "ClientRead")
        session.execute(sql)
    logged = re.findall(rf"\[{session.pid}\] LOG:  duration: ([\d.]+) ms", cluster.log())
    found = executions_of(cluster, session.pid)
    errors = [abs(it.row["elapsed_ms"] - float(ms)) for it, ms in zip(found, logged, strict=True)]
    # The two read their clocks a few instructions apart, and a busy machine may step in between.
    for kind in range(3):
        assert sorted(errors[kind::3])[3] < 0.5, errors


WORKLOAD = [
    *("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT s", "ROLLBACK TO s", "SELEC", "SELECT 1 / 0", ""),
    *(INSERT, f"{INSERT}; SELECT pg_sleep(0.001)", "UPDATE items SET n = n WHERE n = 2", "TABLE items"),
    *("SELECT pg_sleep(0.001)", "VACUUM items", "LOCK held", "TABLE held", "NOTIFY news", "LISTEN news"),
    "DO 'BEGIN INSERT INTO items VALUES (1); COMMIT; PERFORM pg_sleep(0.001); END'",
]


@pytest.mark.parametrize("steps", [250, pytest.param(2000, marks=pytest.mark.stress)])
def test_executions_idle_and_background_add_up_to_the_sessions_waits(cluster, session, steps):
    cluster.execute("CREATE TABLE IF NOT EXISTS held ()")
    cluster.connect().execute("BEGIN; LOCK held")
    session.execute("SET lock_timeout = 2")
    session.connection.prepare_threshold = 1000
    choices = random.Random(5)
    for _ in range(steps):
        with contextlib.suppress(psycopg.Error):
            sql, style = choices.choice(WORKLOAD), choices.randrange(4)
            session.connection.execute(sql, binary=style == 1, prepare=style == 2)
    session.close()

    found, trace = executions_of(cluster, session.pid), trace_of(cluster, session.pid)
    assert {"ok", "error", "prepared"} == {execution.row["outcome"] for execution in found}
    outside = [entry for entry in trace if entry["kind"] == "wait" and entry["execution_id"] is None]
    assert {entry["activity"] for entry in outside} >= {"idle", "idle in transaction"}
    assert {entry["wait_event"] for entry in outside if entry["activity"] != "background"} == {"ClientRead"}
    assert not {"PgSleep", "relation"} & {entry["wait_event"] for entry in outside}
    assert not any(execution.waits_in("ClientRead") for execution in found)

    sums = "SELECT sum(calls)::int AS calls, sum(total_ms) AS ms"
    whole = cluster.row(f"{sums} FROM waitscope_session_waits WHERE pid = %s", session.pid)
    queries = cluster.row(f"{sums} FROM waitscope_query_waits WHERE wait_event <> 'CPU*'")
    assert queries["calls"] == sum(execution.row["waits"] for execution in found)
    assert queries["ms"] == pytest.approx(sum(execution.row["wait_ms"] for execution in found))
    assert queries["calls"] + len(outside) == whole["calls"]
    assert queries["ms"] + sum(entry["duration_ms"] for entry in outside) == pytest.approx(whole["ms"])
