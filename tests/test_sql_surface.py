"""The SQL objects: their columns and comments, the command line's agreement, schemas, dump and restore."""

from datetime import datetime

import pytest

from emitting import EVENT, emit, session_row, with_emitter
from harness import wait_until
from scenes import LockChain

STATISTICS = "backend_type wait_event_type wait_event calls total_ms max_ms p50_ms p95_ms p99_ms"
PROMISED = {
    "waitscope_info": "source clock segment segment_id memory_bytes max_memory_bytes",
    "waitscope_sessions": "session_id pid procnumber leader_pid backend_type dbid datname userid usename"
    " application_name capture state started_at ended_at wait_event_type wait_event waiting_ms",
    "waitscope_session_waits": f"session_id pid {STATISTICS}",
    "waitscope_waits": STATISTICS,
    "waitscope_trace(1)": "seq started_at kind wait_event_type wait_event duration_ms execution_id queryid"
    " nested_queryid depth detail",
    "waitscope_executions(1)": "execution_id queryid started_at elapsed_ms wait_ms outcome",
    "waitscope_query_waits": "dbid userid queryid query worker executions wait_event_type wait_event"
    " calls total_ms",
    "waitscope_history": "at wait_event_type wait_event calls active_sessions",
    "waitscope_blockers": "session_id pid blocker_session_id blocker_pid blocker_state blocker_query locktype"
    " mode relation started_at duration_ms ongoing",
}
QUERIES = """(
    SELECT w.*, datname, usename, errors, wait_ms, on_cpu_ms, run_queue_ms, p50_ms, p95_ms, p99_ms, max_ms
    FROM waitscope_query_waits AS w JOIN waitscope_queries AS q
    ON (w.dbid, w.userid, w.queryid, w.worker) IS NOT DISTINCT FROM (q.dbid, q.userid, q.queryid, q.worker)
) AS joined"""
MEMBERS = """
    SELECT o.type, o.name, o.identity, obj_description(objid, classid::regclass::name) AS comment
    FROM pg_depend, pg_identify_object(classid, objid, 0) o
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'waitscope')
      AND o.type <> 'type'
    ORDER BY identity"""


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return with_emitter(make_module_cluster(fsync="off"))


@pytest.mark.parametrize("place", PROMISED)
def test_an_object_has_its_promised_columns_and_durations_are_float8(cluster, place):
    columns = cluster.observer.connection.execute(f"SELECT * FROM {place}").description
    assert set(PROMISED[place].split()) <= {column.name for column in columns}
    assert {column.type_display for column in columns if column.name.endswith("_ms")} <= {"float8"}


def test_every_object_has_a_comment(cluster):
    members = cluster.rows(MEMBERS)
    assert {member["type"] for member in members} == {"view", "function"}
    assert [member["identity"] for member in members if not member["comment"]] == []
    assert cluster.value("SELECT obj_description(oid) FROM pg_extension WHERE extname = 'waitscope'")


def test_a_session_that_is_unknown_or_has_no_ring_has_an_empty_trace(cluster, connect):
    session = connect(capture="stats")
    emit(session, 1)
    for session_id in (None, -1, 0, 2**63 - 1, session_row(cluster, session.pid)["session_id"]):
        for function in ("waitscope_trace", "waitscope_executions"):
            assert session.rows(f"SELECT * FROM {function}(%s)", session_id) == []
    assert session.notices == []


def test_only_waiting_for_the_next_statement_is_idle(cluster, connect):
    session = connect(capture="stats")
    cluster.wait_for_event(session.pid, "ClientRead")
    emit(session, 3)
    rows = cluster.rows("SELECT * FROM waitscope_session_waits WHERE pid = %s", session.pid)
    by_event = {row["wait_event"]: row for row in rows}
    active, idle = by_event[EVENT], by_event["ClientRead"]
    assert (active["calls"], active["idle_calls"], active["idle_ms"]) == (3, 0, 0)
    assert idle["idle_calls"] == idle["calls"] > 0
    assert idle["idle_ms"] == idle["total_ms"] > 0


def comparable(rows):
    """Rows of SQL or of JSON, in one spelling and one order."""

    def spelled(name, value):
        if isinstance(value, str) and (name == "at" or name.endswith(("_at", "_start"))):
            value = datetime.fromisoformat(value.replace("Z", "+00:00"))
        if isinstance(value, datetime):
            return value.timestamp()
        if name.endswith("_xid") and value is not None:
            return int(value)
        return str(value) if name.endswith("queryid") and value is not None else value

    spelt = [{name: spelled(name, row[name]) for name in sorted(row)} for row in rows]
    return sorted(
        spelt, key=lambda row: [str(value) for value in row.values() if not isinstance(value, float)]
    )


def test_sql_and_the_command_line_give_the_same_columns_and_rows(cluster, connect):
    chain = LockChain.form(cluster)
    chain.release(cluster)
    named = "SELECT bool_and(datname IS NOT NULL AND relname IS NOT NULL) FROM waitscope_blockers"
    wait_until(lambda: cluster.value(named), "the names to come")
    for locker in (chain.holder, chain.alter, chain.reader):
        locker.close()
    with connect(capture="trace") as session:
        emit(session, 20, microseconds=100)
        session.execute("CREATE TABLE written AS SELECT generate_series(1, 1000)")
    session_id = session_row(cluster, session.pid)["session_id"]
    for command, place in [
        (["sessions"], "waitscope_sessions"),
        (["waits"], "waitscope_waits"),
        (["waits", "--pid", session.pid], f"waitscope_session_waits WHERE pid = {session.pid}"),
        (["trace", "--session", session_id], f"waitscope_trace({session_id})"),
        (["waits", "--event", "relation"], "waitscope_waits WHERE wait_event = 'relation'"),
        (["queries"], QUERIES),
        (["blockers"], "waitscope_blockers"),
    ]:
        in_sql, printed = cluster.rows(f"SELECT * FROM {place}"), cluster.cli(*command)
        assert in_sql, place
        assert comparable(printed) == comparable(in_sql), place
        assert list(printed[0]) == list(in_sql[0]), place
    # History grows in between.
    in_sql = comparable(wait_until(lambda: cluster.rows("SELECT * FROM waitscope_history"), "a point"))
    printed = comparable(cluster.cli("history"))
    assert [row for row in in_sql if row not in printed] == []
    # These two move with time.
    moving = {"at": None, "memory_bytes": None}
    assert comparable([cluster.cli("info")[0] | moving]) == comparable(
        [cluster.row("SELECT * FROM waitscope_info") | moving]
    )


def assert_works_in(session, schema):
    """Uses every object, with nothing on the search path."""
    session.execute("SET search_path = ''; SELECT pg_sleep(0.001)")
    for member in session.rows(MEMBERS):
        assert member["identity"].startswith(f"{schema}.")
    for view in (member["identity"] for member in session.rows(MEMBERS) if member["type"] == "view"):
        session.execute(f"SELECT * FROM {view}")
    for view in ("pg_stat_wait_event_timing", "pg_backend_wait_event_trace"):
        assert "PgSleep" in session.column(f"SELECT wait_event FROM {schema}.{view}")
    session.execute(
        f"SELECT {schema}.pg_stat_reset_wait_event_timing(), {schema}.pg_stat_reset_wait_event_timing_all(),"
        f" {schema}.pg_stat_clear_orphaned_wait_event_rings()"
    )
    assert "PgSleep" not in session.column(f"SELECT wait_event FROM {schema}.waitscope_waits")


def test_it_works_off_the_search_path_when_moved_and_after_dump_and_restore(cluster, connect):
    for database in ("dumped", "restored"):
        cluster.execute(f"CREATE DATABASE {database}")
    session = connect(capture="trace", dbname="dumped")
    session.execute('CREATE SCHEMA first; CREATE SCHEMA "Odd one"; CREATE EXTENSION waitscope SCHEMA first')
    assert_works_in(session, "first")
    session.execute('ALTER EXTENSION waitscope SET SCHEMA "Odd one"; DROP SCHEMA first')
    assert_works_in(session, '"Odd one"')

    session.execute(
        f"""CREATE VIEW public.mine AS
        SELECT calls FROM "Odd one".waitscope_waits WHERE wait_event = '{EVENT}';
        CREATE ROLE sweeper; GRANT EXECUTE ON FUNCTION "Odd one".waitscope_sweep TO sweeper"""
    )
    cluster.psql("-d", "restored", input=cluster.tool("pg_dump", "dumped").stdout)
    restored = connect(capture="trace", dbname="restored")
    assert_works_in(restored, '"Odd one"')
    emit(connect(capture="stats"), 4)
    assert restored.value("SELECT calls FROM public.mine") == 4
    may_sweep = """SELECT has_function_privilege(%s, '"Odd one".waitscope_sweep()', 'EXECUTE')"""
    assert [restored.value(may_sweep, role) for role in ("sweeper", "public")] == [True, False]
