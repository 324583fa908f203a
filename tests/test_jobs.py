"""The statements of background workers, and fast-path calls."""

import struct
from itertools import groupby

import pytest

from harness import wait_until
from harness.system import is_running
from harness.wire import Wire, message, query
from statement_support import executions_of, planned_id, summaries, totals_of, trace_of

SLEEP = "SELECT pg_sleep(0.01)"
INSERT = "INSERT INTO items VALUES (1)"


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(
        preload="waitscope, pg_stat_statements", capture="trace", autovacuum="off", wal_writer_delay="10s"
    )
    cluster.create_module_functions("jobs")
    cluster.execute("""
        CREATE EXTENSION pg_stat_statements;
        CREATE ROLE tenant;
        CREATE TABLE items AS SELECT 1 AS n;
        CREATE TABLE audited (n int);
        CREATE FUNCTION nap(seconds float8) RETURNS int LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(seconds); RETURN 1; END';
        CREATE FUNCTION deep_nap(seconds float8) RETURNS int LANGUAGE plpgsql
            AS 'BEGIN PERFORM nap(seconds); RETURN 1; END';
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.01); RETURN NULL; END';
        CREATE TRIGGER audit AFTER INSERT ON audited EXECUTE FUNCTION audit();
        CREATE FUNCTION recover() RETURNS void LANGUAGE plpgsql
            AS 'BEGIN PERFORM 1 / (deep_nap(0.01) - 1);
                EXCEPTION WHEN division_by_zero THEN PERFORM pg_sleep(0.01); END'
        """)
    return cluster


@pytest.fixture(autouse=True)
def afresh(cluster):
    cluster.execute("SELECT waitscope_reset_all(), pg_stat_statements_reset()")


def start_job(cluster, sql):
    newest = "SELECT pid FROM waitscope_sessions WHERE backend_type = 'job' AND session_id > %s"
    before = cluster.value("SELECT max(session_id) FROM waitscope_sessions")
    cluster.execute("SELECT start_job(%s)", sql)
    return wait_until(lambda: cluster.column(newest, before), "the job to attach")[0]


def finished(cluster, pid):
    wait_until(lambda: not is_running(pid), "the process to exit")
    return executions_of(cluster, pid)


def depths(execution):
    return [(entry["kind"], entry["depth"]) for entry in execution.trace if entry["kind"] != "wait"]


def sleep_depths(execution):
    """A latch that was left set makes one sleep two waits."""
    return [depth for depth, _ in groupby(wait["depth"] for wait in execution.waits_in("PgSleep"))]


def sleepers(cluster):
    """The executions of each query that has slept."""
    rows = cluster.rows("SELECT query, executions FROM waitscope_query_waits WHERE wait_event = 'PgSleep'")
    return {row["query"]: row["executions"] for row in rows}


def test_a_jobs_statements_are_executions_and_the_last_pays_for_the_commit(cluster):
    found = finished(cluster, start_job(cluster, f"{SLEEP}; {INSERT}"))
    sleep, insert = planned_id(cluster, SLEEP), planned_id(cluster, INSERT)
    assert summaries(found) == [(sleep, "ok"), (insert, "ok"), (insert, "commit")]
    assert [bool(execution.waits_in("PgSleep")) for execution in found] == [True, False, False]
    assert found[2].waits_in("WalSync")
    assert found[2].markers == ["execution_start", "commit_start", "commit", "execution_end"]
    assert (totals_of(cluster, sleep)[0], totals_of(cluster, insert)[0]) == (1, 1)
    texts = cluster.column("SELECT query FROM waitscope_query_waits WHERE queryid = %s", sleep)
    assert set(texts) == {"SELECT pg_sleep(?)"}


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO audited VALUES (1)",
        "DO 'BEGIN PERFORM nap(0.01); END'",
        "SET ROLE tenant; SELECT nap(0.01)",
        "SELECT set_config('role', 'tenant', true), pg_sleep(0.01)",
    ],
)
def test_a_jobs_rows_are_those_of_pg_stat_statements(cluster, sql):
    finished(cluster, start_job(cluster, sql))
    ours = "SELECT DISTINCT dbid, userid, queryid, executions FROM waitscope_query_waits WHERE executions > 0"
    theirs = """SELECT dbid, userid, queryid, calls AS executions FROM pg_stat_statements
                WHERE query !~ 'waitscope|start_job|pg_stat_statements'"""
    assert cluster.rows(f"{ours} ORDER BY 3") == cluster.rows(f"{theirs} ORDER BY 3")
    assert list(sleepers(cluster).values()) == [1]


def test_a_jobs_wait_for_a_table_goes_to_its_query(cluster, connect):
    holder = connect(capture="off")
    holder.execute("BEGIN; LOCK items")
    pid = start_job(cluster, "TABLE items")
    cluster.wait_for_event(pid, "relation")
    holder.execute("COMMIT")
    (execution,) = finished(cluster, pid)
    assert execution.summary == (planned_id(cluster, "TABLE items"), "ok")
    assert len(execution.waits_in("relation")) == 1


@pytest.mark.parametrize("runner", ["client", "job"])
@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend"])
def test_nested_statements_end_however_they_are_stopped(cluster, connect, runner, ending):
    sql = "SELECT deep_nap(600)"
    if runner == "job":
        pid = start_job(cluster, sql)
    else:
        session = connect()
        pid, pending = session.pid, session.start(sql)
    cluster.wait_for_event(pid, "PgSleep")
    cluster.execute(f"SELECT {ending}(%s)", pid)
    if runner == "client":
        wait_until(pending.done, "the statement to fail")
        session.close()
    (execution,) = finished(cluster, pid)
    assert execution.summary == (planned_id(cluster, sql), "error")
    assert [entry for entry in depths(execution) if entry[0] != "abort"] == [
        ("execution_start", 0),
        ("nested_start", 1),
        ("nested_start", 2),
        ("nested_end", 2),
        ("nested_end", 1),
        ("execution_end", 0),
    ]
    assert sleep_depths(execution) == [2]
    assert [entry["depth"] for entry in trace_of(cluster, pid) if entry["kind"] == "abort"] == [0]


def test_depths_are_right_after_an_error_that_a_job_catches(cluster):
    (execution,) = finished(cluster, start_job(cluster, "SELECT recover()"))
    assert execution.row["outcome"] == "ok"
    assert sleep_depths(execution) == [3, 1]
    assert depths(execution)[-1] == ("execution_end", 0)


def call(cluster, function, *arguments):
    """A fast-path call, with its arguments as text."""
    oid = cluster.value("SELECT %s::regproc::oid", function)
    packed = b"".join(struct.pack("!i", len(value)) + value.encode() for value in arguments)
    return message("F", struct.pack("!Ihh", oid, 0, len(arguments)) + packed + b"\0\0")


@pytest.mark.parametrize("options", ["", "-c track_activities=off"])
def test_fast_path_calls_are_executions_of_their_function(cluster, options):
    with Wire(cluster, options) as wire:
        assert wire.ask(call(cluster, "pg_sleep", "0.01")) == "VZ"
        wire.ask(query(SLEEP))
        assert wire.ask(call(cluster, "nap", "0.01")) == "VZ"
        assert wire.ask(call(cluster, "pg_sleep", "0.01")) == "VZ"
        assert wire.ask(call(cluster, "int4div", "1", "0")) == "EZ"
        assert wire.ask(call(cluster, "lo_creat", "-1")) == "VZ"
    found = executions_of(cluster, wire.pid)
    assert [execution.row["outcome"] for execution in found] == ["ok", "ok", "ok", "ok", "error", "ok"]
    assert sleep_depths(found[2]) == [1]
    assert found[5].waits_in("WalSync")
    assert sleepers(cluster) == {"FASTPATH pg_sleep": 2, "FASTPATH nap": 1, "SELECT pg_sleep(?)": 1}
