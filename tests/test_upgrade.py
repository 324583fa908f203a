"""Each released version of the SQL works under today's binary, and upgrades beneath a user's own objects."""

import itertools
import json
import re

import psycopg
import pytest

import freeze
from harness import CHECKOUT, wait_until
from staging import next_second

RELEASED = [re.findall(r"--([\d.]+)\.sql$", line)[0] for line in freeze.frozen("scripts")]
CURRENT = ".".join(json.loads((CHECKOUT / "META.json").read_text())["version"].split(".")[:2])
DATABASES = (f"database_{number}" for number in itertools.count())

MEMBERS = """
    SELECT o.type, o.identity, o.name, p.proname, p.proretset,
           obj_description(objid, classid::regclass::name) AS comment,
           coalesce(pg_get_functiondef(p.oid), pg_get_viewdef(c.oid)) AS definition, c.reloptions,
           pg_get_function_result(p.oid) AS result, pg_get_function_arguments(p.oid) AS arguments,
           p.proargnames[:p.pronargs - p.pronargdefaults] AS required,
           ARRAY(SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), attcollation)
                 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum) AS columns,
           ARRAY(SELECT col_description(c.oid, n) FROM generate_series(1, c.relnatts) AS n) AS comments,
           ARRAY(SELECT unnest(coalesce(p.proacl, c.relacl))::text ORDER BY 1) AS privileges,
           ARRAY(SELECT unnest(initprivs)::text FROM pg_init_privs
                 WHERE (classoid, objoid) = (classid, objid) ORDER BY 1) AS privileges_that_dumps_leave_out
    FROM pg_depend CROSS JOIN pg_identify_object(classid, objid, 0) AS o
    LEFT JOIN pg_proc AS p ON (classid, objid) = (p.tableoid, p.oid)
    LEFT JOIN pg_class AS c ON (classid, objid) = (c.tableoid, c.oid)
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'waitscope')"""
EXTENSION = """
    SELECT extversion, extrelocatable, extnamespace::regnamespace::text, extconfig, obj_description(oid)
    FROM pg_extension WHERE extname = 'waitscope'"""
OWN_GRANTS = """
    GRANT EXECUTE ON FUNCTION waitscope_sweep TO app;
    REVOKE SELECT ON waitscope_blockers, waitscope_info FROM PUBLIC;
    GRANT SELECT ON waitscope_blockers, waitscope_info TO app"""
ARGUMENTS = {
    "pid": "pg_backend_pid()",
    "session_id": "current_setting('test.session_id')::int8",
    "procnumber": "(SELECT procnumber FROM waitscope_sessions WHERE session_id = waitscope_session_id())",
}
"""What a function is called with, by the names of its parameters that have no default."""
SETTLED = ("waitscope_blockers", "waitscope_trace", "waitscope_executions")
"""Their rows do not change once a lock wait and its session have ended."""


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    # More history than fits, so that there is a warning to read.
    cluster = make_module_cluster(capture="trace", blockers_after=10, keep_slow=0, history="7d", fsync="off")
    cluster.execute("CREATE ROLE app LOGIN")
    return cluster


def install(cluster, schema, version):
    """Returns a superuser's session and an ordinary role's, in a new database."""
    database = next(DATABASES)
    cluster.execute(f"CREATE DATABASE {database}")
    admin, app = (cluster.connect(dbname=database, user=user) for user in ("postgres", "app"))
    admin.execute(
        f"""CREATE SCHEMA IF NOT EXISTS {schema}; CREATE SCHEMA own;
        GRANT USAGE ON SCHEMA {schema}, own TO app;
        CREATE EXTENSION waitscope SCHEMA {schema} {f"VERSION '{version}'" if version else ""};
        SET search_path = {schema}; {OWN_GRANTS}"""
    )
    return admin, app


def members_of(admin):
    return {member["identity"]: member for member in admin.rows(MEMBERS)}


def build_on(admin, members):
    """Puts a view on each view and function. Returns the names of those that read, and those that act."""
    reading, acting = [], []
    for member in members.values():
        name = member["proname"] or member["name"]
        if member["type"] == "view":
            query = f"SELECT * FROM {name}"
        elif member["type"] == "function":
            call = f"{name}({', '.join(ARGUMENTS[each] for each in member['required'] or [])})"
            query = f"SELECT * FROM {call}" if member["proretset"] else f"SELECT {call}::text"
        else:
            continue
        admin.execute(f"CREATE VIEW own.{name} AS {query}; GRANT SELECT ON own.{name} TO app")
        (acting if member["proretset"] is False else reading).append(name)
    # From here on, nothing may depend on the search path.
    admin.execute("SET search_path = ''")
    return reading, acting


def use(session, names):
    """Returns the rows of each of the user's views, or None where they are refused."""
    found = dict.fromkeys(names)
    for name in names:
        try:
            found[name] = session.rows(f"SELECT * FROM own.{name}")
        except psycopg.errors.InsufficientPrivilege:
            continue
    return found


def outcomes(found):
    return {name: "refused" if rows is None else "rows" if rows else "empty" for name, rows in found.items()}


def wait_for_a_lock(cluster):
    """Leaves the ordinary role's lock wait on record, and returns the id of its ended session."""
    with cluster.connect(user="app") as holder, cluster.connect(user="app") as waiter:
        session_id = waiter.value("SELECT waitscope_session_id()")
        holder.execute("SELECT pg_advisory_lock(1)")
        locking = waiter.start("SELECT pg_advisory_lock(1)")
        logged = "SELECT 1 FROM waitscope_blockers WHERE session_id = %s AND datname IS NOT NULL"
        wait_until(
            lambda: cluster.rows(logged, session_id), "the wait to be logged, with its database's name"
        )
        wait_until(lambda: cluster.rows("SELECT 1 FROM waitscope_history"), "a point of history")
        holder.execute("SELECT pg_advisory_unlock(1)")
        locking.result()
    wait_until(lambda: not cluster.rows("SELECT 1 FROM waitscope_blockers WHERE ongoing"), "the log to close")
    return session_id


@pytest.mark.parametrize("schema", ["public", '"Odd one"'])
@pytest.mark.parametrize("version", RELEASED)
def test_a_released_version_works_and_upgrades_beneath_a_users_views_and_grants(cluster, version, schema):
    admin, app = sessions = install(cluster, schema, version)
    assert admin.row(EXTENSION)["extversion"] == version
    released = members_of(admin)
    reading, acting = build_on(admin, released)

    acted = [outcomes(use(session, acting)) for session in sessions]
    assert set(acted[0].values()) == {"rows"}
    assert (acted[1]["waitscope_sweep"], acted[1]["waitscope_reset_all"]) == ("rows", "refused")
    session_id = wait_for_a_lock(cluster)
    for session in sessions:
        session.execute(f"SET test.session_id = {session_id}; SELECT pg_sleep(0.001)")
    next_second(cluster)
    before = [use(session, reading) for session in sessions]
    assert outcomes(before[0]) == dict.fromkeys(reading, "rows")
    for found in before:
        assert session_id in [row["session_id"] for row in found["waitscope_blockers"]]
        assert "advisory" in [row["wait_event"] for row in found["waitscope_trace"]]

    admin.execute("ALTER EXTENSION waitscope UPDATE")

    for session, expected in zip(sessions, before, strict=True):
        found = use(session, reading)
        assert outcomes(found) == outcomes(expected)
        assert {name: found[name] for name in SETTLED} == {name: expected[name] for name in SETTLED}
    assert [outcomes(use(session, acting)) for session in sessions] == acted
    assert app.rows(f"SELECT * FROM {schema}.waitscope_info")

    admin.execute(f"SET search_path = {schema}")
    upgraded = members_of(admin)
    for identity, old in released.items():
        new = upgraded[identity]
        assert new["columns"][: len(old["columns"])] == old["columns"], identity
        for kept in ("arguments", "result", "privileges"):
            assert new[kept] == old[kept], identity

    fresh, _ = install(cluster, schema, None)
    assert upgraded == members_of(fresh)
    assert admin.row(EXTENSION) == fresh.row(EXTENSION)
    assert fresh.row(EXTENSION)["extversion"] == CURRENT
