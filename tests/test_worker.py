"""The background worker harms nothing, nothing depends on it, and it comes back."""

import os
import signal

import psycopg
import pytest

from harness import as_server_user, is_running, run, wait_until
from staging import stopped
from statement_support import executions_of, planned_id, summaries, totals_of, worker_pid


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return make_module_cluster(fsync="off")


def wait_for_history(cluster):
    since = cluster.value("SELECT now()")
    wait_until(
        lambda: cluster.rows("SELECT 1 FROM waitscope_history WHERE at > %s", since), "a point of history"
    )


def wait_for_blocker(cluster):
    holder, waiter = cluster.connect(), cluster.connect(capture="stats")
    holder.execute("SELECT pg_advisory_lock(1)")
    waiter.start("SELECT pg_advisory_lock(1)")
    sql = "SELECT blocker_pid FROM waitscope_blockers WHERE pid = %s"
    assert wait_until(lambda: cluster.column(sql, waiter.pid), "the wait to be logged") == [holder.pid]


@pytest.mark.one_server
def test_it_takes_no_connection_slot(make_cluster):
    cluster = make_cluster(max_connections=3, superuser_reserved_connections=0)
    wait_for_blocker(cluster)
    # The process that looks up the database's name counts too, for a moment.
    connected = "SELECT sum(numbackends) FROM pg_stat_database"
    wait_until(lambda: cluster.value(connected) == 3, "only the three clients to be connected")
    with pytest.raises(psycopg.OperationalError, match="too many clients"):
        cluster.connect()


@pytest.mark.one_server
def test_it_works_on_a_standby_and_after_its_promotion(make_cluster):
    standby = make_cluster(standby_of=make_cluster(fsync="off"), fsync="off")
    wait_for_blocker(standby)
    wait_for_history(standby)
    worker = worker_pid(standby)
    assert standby.value("SELECT pg_promote()")
    assert worker_pid(standby) == worker


def test_collection_and_drop_database_go_on_while_it_is_stopped_and_it_returns_after_termination(cluster):
    # Dropping a database raises a signal barrier, which waits for every process that has a slot for one.
    cluster.execute("CREATE DATABASE doomed")
    cluster.execute("SET statement_timeout = '30s'")
    session, worker = cluster.connect(capture="trace"), worker_pid(cluster)
    wait_for_history(cluster)
    sql = "SELECT pg_sleep(0.01)"
    with stopped(worker):
        cluster.execute("DROP DATABASE doomed")
        session.execute(sql)
        with cluster.connect(capture="stats") as newcomer:
            newcomer.execute(sql)
        os.kill(worker, signal.SIGTERM)
    wait_until(lambda: not is_running(worker), "the worker to exit")
    session.execute(sql)
    queryid = planned_id(cluster, sql)
    assert summaries(executions_of(cluster, session.pid)) == [(queryid, "ok")] * 2
    assert totals_of(cluster, queryid)[0] == 3

    worker_pid(cluster, other_than=worker)
    wait_for_blocker(cluster)
    assert cluster.value("SELECT history_gaps FROM waitscope_info") >= 1


@pytest.mark.one_server
def test_it_returns_after_being_killed(make_cluster):
    cluster = make_cluster(fsync="off")
    wait_for_history(cluster)
    cluster.crash_backend(worker_pid(cluster))
    wait_for_blocker(cluster)


@pytest.mark.parametrize("mode", ["smart", "fast", "immediate"])
def test_it_leaves_at_once_in_every_shutdown_mode(cluster, mode):
    worker, logged = worker_pid(cluster), len(cluster.log())
    cluster.stop(mode)
    assert not is_running(worker)
    log = cluster.log()[logged:]
    assert "database system is shut down" in log
    assert "SIGKILL" not in log and "abnormal" not in log


@pytest.mark.one_server
def test_pg_upgrade_works_with_it_loaded_on_both_sides(make_cluster, server):
    old = make_cluster(capture="trace", fsync="off")
    new = make_cluster(capture="trace", fsync="off", start=False, extension=False)
    old.execute("CREATE TABLE kept AS SELECT 42 AS n")
    old.stop()
    run(
        server.bindir / "pg_upgrade",
        *("--old-bindir", server.bindir, "--new-bindir", server.bindir, "--username", "postgres"),
        *("--old-datadir", old.datadir, "--new-datadir", new.datadir, "--socketdir", new.socket_dir),
        *(["--no-sync"] if server.major >= 15 else []),
        env=os.environ | server.environment,
        **(as_server_user() | {"cwd": new.folder}),
    )
    new.start()
    assert new.value("TABLE kept") == 42
    wait_for_blocker(new)
