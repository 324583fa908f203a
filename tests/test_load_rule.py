"""Which waits and processes are load: the table in load.c, the manual, and what a server then shows."""

import re

import pytest

from emitting import session_row, with_emitter
from harness import CHECKOUT, wait_until
from load_support import load_so_far, next_seconds

ACTIVITY, CLIENT, EXTENSION, IPC, TIMEOUT = range(5, 10)
RULES = re.findall(r'(?m)^\t\{"(\w+)", (\w+)\},$', (CHECKOUT / "postgres/src/load.c").read_text())
VERDICTS = {name.lower(): verdict for name, verdict in RULES}


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = with_emitter(make_module_cluster(capture="stats", fsync="off", autovacuum="off"))
    cluster.create_module_functions("jobs")
    return cluster


def events_of(cluster, *classes):
    sql = """SELECT class << 24 | id AS event, lower(event_name(class << 24 | id)) AS name
             FROM unnest(%s::int[]) class, generate_series(0, CASE class WHEN 7 THEN 0 ELSE 255 END) id"""
    return {row["name"]: row["event"] for row in cluster.rows(sql, list(classes)) if row["name"]}


def test_the_manual_shows_the_table():
    words = {"no": "NO_LOAD", "yes": "LOAD", "in a transaction": "LOAD_IN_TRANSACTION"}
    rows = re.findall(r"(?m)^\| (`.*?) \| (.*?) \|", (CHECKOUT / "docs/load.md").read_text())
    shown = [(name, words[load]) for names, load in rows for name in re.findall(r"`(\w+)`", names)]
    assert len(RULES) == len(VERDICTS) > 30
    assert sorted(shown) == sorted(RULES)


def test_every_activity_and_timeout_event_is_judged(cluster):
    events = events_of(cluster, ACTIVITY, TIMEOUT)
    assert {"walwritermain", "pgsleep"} <= set(events)
    assert set(events) - set(VERDICTS) == set()


def test_a_workers_waits_are_load_as_the_table_says_and_all_are_in_the_statistics(cluster):
    events = events_of(cluster, ACTIVITY, CLIENT, EXTENSION, IPC, TIMEOUT)
    tried = {name: events[name] for name in [*VERDICTS, "clientwrite", "safesnapshot"] if name in events}
    assert {"walsenderwaitforwal", "libpqwalreceiverconnect", "bgworkershutdown"} <= set(tried)
    for event in tried.values():
        cluster.execute("SELECT emit_in_worker(%s, 1, false)", event)
    rows = cluster.rows("SELECT * FROM waitscope_waits WHERE backend_type = 'emitter'")
    found = {row["wait_event"].lower(): (row["calls"], row["idle_calls"]) for row in rows}
    expected = {name: (1, int(VERDICTS.get(name, "LOAD") != "LOAD")) for name in tried}
    assert {name: found.get(name) for name in tried} == expected


def test_a_clients_own_sleep_and_vacuum_delay_are_load(cluster, connect):
    session = connect(options="-c vacuum_cost_delay=1 -c vacuum_cost_limit=1")
    session.execute("CREATE TABLE slowly AS SELECT generate_series(1, 1000)")
    session.execute("VACUUM slowly")
    session.execute("SELECT pg_sleep(0.01)")
    sql = "SELECT wait_event FROM waitscope_waits WHERE backend_type = 'client backend' AND idle_calls = 0"
    assert {"PgSleep", "VacuumDelay"} <= set(cluster.column(sql))


def test_a_worker_that_sleeps_unreported_is_load_only_while_it_does_not_say_it_is_idle(cluster):
    def cpu():
        return next_seconds(cluster)["cpu*"]

    pid = cluster.value("SELECT start_launcher()")
    wait_until(lambda: cpu() < 0.5, "the idle launcher to be no load")
    assert session_row(cluster, pid)["state"] == "live"
    cluster.reload()
    wait_until(lambda: 0.9 < cpu() < 1.5, "the running launcher to be one session")
    cluster.reload()
    wait_until(lambda: cpu() < 0.5, "the launcher to be no load again")

    # What was left out does not come back when the session goes to the totals.
    since = cluster.value("SELECT clock_timestamp()")
    cluster.execute("SELECT pg_terminate_backend(%s, 10000)", pid)
    next_seconds(cluster)
    sql = "SELECT max(active_sessions) FROM waitscope_history WHERE at > %s AND wait_event = 'CPU*'"
    assert cluster.value(sql, since) < 0.9


@pytest.mark.only(min_major=18)
def test_an_io_workers_time_is_no_load(cluster, connect):
    session = connect(options="-c max_parallel_workers_per_gather=0")
    session.execute("CREATE UNLOGGED TABLE big AS SELECT repeat('x', 1900) FROM generate_series(1, 12000)")
    waits = "SELECT * FROM waitscope_waits WHERE backend_type = 'io worker'"

    def reads():
        session.execute("SELECT count(*) FROM big")
        return cluster.rows(f"{waits} AND wait_event = 'DataFileRead'")

    wait_until(reads, "an I/O worker to read")
    assert [row for row in cluster.rows(waits) if row["calls"] != row["idle_calls"]] == []
    assert load_so_far(cluster)["io worker"] == 0
