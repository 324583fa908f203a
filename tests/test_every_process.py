"""With every optional process switched on, each pid in pg_stat_activity collects."""

import pytest

from emitting import session_row
from harness import wait_until
from harness.postmaster import PORT

EVERYTHING = {
    "archive_mode": "always",
    "archive_command": "true",
    "autovacuum_naptime": "1s",
    "autovacuum_vacuum_cost_limit": 1,
    "autovacuum_vacuum_cost_delay": "100ms",
    "wal_level": "logical",
    "max_worker_processes": 16,
    "hot_standby_feedback": "on",
    "logical_decoding_work_mem": "64kB",
    "wal_retrieve_retry_interval": "100ms",
    "fsync": "off",
}
PROCESSES = "SELECT pid, backend_type FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
SESSIONS = "SELECT pid, backend_type FROM waitscope_sessions WHERE state = 'live' AND capture = 'stats'"


def subscribe(cluster):
    """Leave a subscription with a table in mid-copy, and a large transaction in mid-stream."""
    cluster.execute("CREATE DATABASE source")
    source, tables = cluster.connect(dbname="source"), "CREATE TABLE t (i int); CREATE TABLE stuck (i int)"
    source.execute(f"{tables}; CREATE PUBLICATION p FOR TABLE t; CREATE PUBLICATION q FOR TABLE stuck")
    cluster.execute(tables)
    link = f"host={cluster.socket_dir} port={PORT} dbname=source user=postgres"
    streaming = "parallel" if cluster.server.major >= 16 else "on"
    source.execute("INSERT INTO stuck VALUES (1)")
    cluster.execute(
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
           CREATE TRIGGER stall BEFORE INSERT ON stuck FOR EACH ROW EXECUTE FUNCTION stall();
           ALTER TABLE stuck ENABLE ALWAYS TRIGGER stall"""
    )
    for name in "pq":
        source.execute(f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")
        options = f"create_slot = false, streaming = {streaming}, copy_data = {name == 'q'}"
        cluster.execute(f"CREATE SUBSCRIPTION {name} CONNECTION '{link}' PUBLICATION {name} WITH ({options})")
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    wait_until(lambda: cluster.rows(sleeping), "the copy to stall")
    source.execute("BEGIN; INSERT INTO t SELECT generate_series(1, 5000)")
    cluster.execute("SELECT pg_switch_wal()")


def test_every_process_of_a_primary_and_a_standby_collects(make_cluster):
    primary = make_cluster(EVERYTHING, capture="stats")
    major = primary.server.major
    primary.create_module_functions("jobs")
    more = {}
    if major >= 17:
        primary.reload(summarize_wal="on")
        more = {"summarize_wal": "on", "sync_replication_slots": "on", "primary_slot_name": "standby"}
        primary.execute("SELECT pg_create_physical_replication_slot('standby')")
    standby = make_cluster(EVERYTHING | more, standby_of=primary, capture="stats", start=False)
    link = f"host={primary.socket_dir} port={PORT} dbname=postgres user=postgres"
    (standby.datadir / "postgresql.auto.conf").write_text(f"primary_conninfo = '{link}'\n")
    standby.start()
    subscribe(primary)
    primary.execute("CREATE TABLE churned AS SELECT generate_series(1, 50000); DELETE FROM churned")
    primary.observer.close()

    both = {"archiver", "background writer", "checkpointer", "launcher"}
    both |= {"walsummarizer"} if major >= 17 else set()
    both |= {"io worker"} if major >= 18 else set()
    on_primary = {"autovacuum launcher", "autovacuum worker", "client backend", "walsender", "walwriter"}
    logical = ["launcher", "worker"] if major < 17 else ["launcher", "apply worker", "tablesync worker"]
    on_primary |= {f"logical replication {it}" for it in logical + ["parallel worker"] * (major >= 16)}
    on_standby = {"startup", "walreceiver"} | ({"slotsync worker"} if major >= 17 else set())

    for cluster, expected in ((primary, both | on_primary), (standby, both | on_standby)):
        wait_until(lambda cluster=cluster: cluster.value("SELECT to_regproc('start_launcher')"))
        cluster.execute("SELECT start_launcher()")

        def all_collect(cluster=cluster, expected=expected):
            processes = cluster.rows(PROCESSES)
            absent = expected - {row["backend_type"] for row in processes}
            sessions = cluster.rows(SESSIONS)
            missed = [row for row in processes if row not in sessions]
            print(f"not running: {absent}; not collecting: {missed}")
            return not absent and not missed

        wait_until(all_collect, "every kind of process to run and to collect")
    primary.stop("immediate")


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (b"", "job's name"),
        (b"\x90\xe3\x01U\xfd\x7f", "job's name"),
        (b"p\x03", "job's name"),
        (b"a-b 2", "a-b 2"),
    ],
)
def test_a_worker_with_stray_bytes_for_its_type_shows_its_name(cluster, given, shown):
    if not cluster.value("SELECT to_regproc('start_launcher')"):
        cluster.create_module_functions("jobs")
        cluster.reload(capture="stats")
    pid = cluster.value("SELECT start_launcher(%s)", given)
    connected = "SELECT 1 FROM waitscope_sessions WHERE pid = %s AND datname = 'postgres'"
    wait_until(lambda: cluster.rows(connected, pid), "the worker to connect")
    assert session_row(cluster, pid)["backend_type"] == shown
    cluster.execute("SELECT pg_terminate_backend(%s, 10000)", pid)
