"""A connection's waits are seen from the end of its authentication, and its own settings still count."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from emitting import session_row
from harness import wait_until


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(capture="stats", blockers_after=0, autovacuum="off")
    cluster.execute("CREATE ROLE app LOGIN")
    return cluster


@pytest.mark.parametrize("capture", [None, "trace"], ids=["server's level", "client's level"])
def test_connections_that_queue_behind_a_catalog_lock_show_with_their_blocker(cluster, connect, capture):
    user = "postgres" if capture else "app"
    role = cluster.value("SELECT oid FROM pg_roles WHERE rolname = %s", user)
    holder = connect()
    # The process that looks up the locked relation's name connects too, and so joins the queue.
    others = "pid NOT IN (SELECT pid FROM waitscope_sessions WHERE backend_type = 'waitscope names')"
    waiting = (
        f"SELECT * FROM waitscope_sessions WHERE state = 'live' AND wait_event = 'relation' AND {others}"
    )
    blocked = f"SELECT pid FROM waitscope_blockers WHERE ongoing AND blocker_pid = %s AND {others}"
    cluster.rows(waiting)
    holder.execute("BEGIN; LOCK pg_db_role_setting")
    with ThreadPoolExecutor(5) as pool:
        try:
            coming = [pool.submit(connect, capture, user=user, application_name="late") for _ in range(5)]
            wait_until(lambda: len(cluster.rows(waiting)) == 5, "five waiters")
            rows = cluster.rows(waiting)
            pids = {row["pid"] for row in rows}
            wait_until(lambda: set(cluster.column(blocked, holder.pid)) == pids, "their blocker")
        finally:
            holder.execute("COMMIT")
    assert {future.result().pid for future in coming} == pids
    columns = ("backend_type", "usename", "userid", "datname", "application_name")
    assert {tuple(row[it] for it in columns) for row in rows} == {
        ("client backend", user, role, "postgres", "late")
    }
    finished = "SELECT pid FROM waitscope_session_waits WHERE wait_event = 'relation' AND calls = 1"
    assert pids <= set(cluster.column(finished))


@pytest.mark.parametrize("owner", ["ROLE app", "DATABASE postgres"])
@pytest.mark.parametrize("level", ["off", "trace"])
def test_a_roles_or_databases_level_replaces_the_servers(cluster, connect, owner, level):
    cluster.execute(f"ALTER {owner} SET waitscope.capture = {level}")
    try:
        session = connect(user="app")
    finally:
        cluster.execute(f"ALTER {owner} RESET ALL")
    session.execute("SELECT pg_sleep(0.001)")
    live = "SELECT capture FROM waitscope_sessions WHERE pid = %s AND state = 'live'"
    assert cluster.column(live, session.pid) == ([] if level == "off" else [level])


def test_a_session_that_its_role_turned_off_can_turn_capture_on(cluster, connect):
    cluster.execute("CREATE ROLE quiet LOGIN SUPERUSER; ALTER ROLE quiet SET waitscope.capture = off")
    session = connect(user="quiet")
    session.execute("SET waitscope.capture = stats")
    session.execute("SELECT pg_sleep(0.001)")
    sql = "SELECT executions FROM waitscope_query_waits WHERE userid = 'quiet'::regrole"
    wait_until(lambda: cluster.column(f"{sql} AND wait_event = 'PgSleep'") == [1], "its statement")
    assert session_row(cluster, session.pid)["usename"] == "quiet"
    session.close()


def test_a_client_that_fails_to_authenticate_gets_no_session(make_cluster):
    cluster = make_cluster(capture="trace", start=False)
    rules = cluster.datadir / "pg_hba.conf"
    rules.write_text("local all stranger scram-sha-256\n" + rules.read_text())
    cluster.start()
    with pytest.raises(psycopg.OperationalError, match="authentication failed"):
        cluster.connect(user="stranger", password="wrong")
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        cluster.connect(dbname="missing")
    clients = "SELECT datname, state FROM waitscope_sessions WHERE backend_type = 'client backend'"
    wait_until(lambda: cluster.rows(clients) == [{"datname": "missing", "state": "exited"}], "one orphan")
