"""What a blocker's transaction has run so far."""

import contextlib

import psycopg
import pytest

from harness import wait_until
from lock_support import block, entries

LOCK = "SELECT FROM stock FOR UPDATE"


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(capture="stats", blockers_after="10ms")
    cluster.execute("CREATE TABLE stock AS SELECT 1 AS n; CREATE ROLE ann LOGIN; GRANT ALL ON stock TO ann")
    return cluster


def statements(cluster, holder, **waiters_options):
    waiter = cluster.connect(**waiters_options)
    waiting = block(cluster, waiter, "UPDATE stock SET n = 1")
    (entry,) = entries(cluster, waiter)
    holder.execute("ROLLBACK")
    waiting.result()
    return entry["blocker_statements"]


def columns(count):
    return "SELECT " + ", ".join(["n"] * count) + " FROM stock"


@pytest.mark.parametrize(
    "earlier",
    ["SELECT 1", "BEGIN; SELECT 2; COMMIT", "BEGIN; SELECT 1 / 0", "BEGIN; SELECT 3; ROLLBACK"],
)
def test_they_are_those_of_this_transaction_in_order_without_literals(cluster, connect, earlier):
    holder = connect()
    with contextlib.suppress(psycopg.errors.DivisionByZero):
        holder.execute(earlier)
    holder.execute(f"ROLLBACK; BEGIN; {LOCK}")
    holder.execute("SELECT n + %s FROM stock", 7)
    holder.execute("SELECT 'secret'")
    assert statements(cluster, holder) == ["BEGIN", LOCK, "SELECT n + $1 FROM stock", "SELECT ?"]


def test_a_failure_keeps_what_still_holds_locks_and_a_chain_begins_afresh(cluster, connect):
    holder = connect()

    def run(*sent):
        for statement in sent:
            with contextlib.suppress(psycopg.DataError, psycopg.errors.InFailedSqlTransaction):
                holder.execute(statement)
        return statements(cluster, holder)

    assert run("BEGIN", LOCK, "SAVEPOINT s", "SELECT 1 / 0", ";", "ROLLBACK TO s")[:2] == ["BEGIN", LOCK]
    chain = "ROLLBACK AND CHAIN"
    assert run("BEGIN", "SELECT 1 / 0", columns(2), chain, LOCK) == [chain, LOCK]


def test_of_many_they_are_the_first_and_the_latest(cluster, connect):
    holder, ran = connect(), ["BEGIN", LOCK, *map(columns, range(1, 41))]
    for statement in ran:
        holder.execute(statement)
    assert statements(cluster, holder) == [*ran[:12], "<23 more>", *ran[-7:]]


@pytest.mark.one_server
def test_long_ones_are_cut_so_that_all_fit(cluster, connect):
    holder, ran = connect(), ["BEGIN", LOCK, *map(columns, range(300, 310))]
    for statement in ran:
        holder.execute(statement)
    found = statements(cluster, holder)
    assert found[:2] == ran[:2] and len(found) == len(ran)
    assert all(
        line.endswith("...") and ran[2].startswith(line[:-3]) and len(line) > 300 for line in found[2:]
    )


def test_the_statement_that_is_running_comes_last(cluster, connect):
    holder, waiter = connect(), connect()
    holder.execute(f"BEGIN; {LOCK}")
    sleeping = holder.start("SELECT pg_sleep(60)")
    cluster.wait_for_event(holder.pid, "PgSleep")
    waiting = block(cluster, waiter, "UPDATE stock SET n = 1")
    (row,) = cluster.cli("blockers", "--pid", waiter.pid)
    assert row["blocker_statements"] == ["BEGIN", LOCK, "SELECT pg_sleep(?)"]
    assert (
        f"│  BEGIN\n│  {LOCK}\n│  SELECT pg_sleep(?)\n"
        in cluster.cli_raw("blockers", "--pid", waiter.pid).stdout
    )
    holder.cancel()
    wait_until(sleeping.done)
    waiting.result()


@pytest.mark.one_server
def test_what_is_not_known_or_not_to_be_seen_is_not_made_up(cluster, connect):
    holder = connect(capture="off")
    holder.execute(f"BEGIN; {LOCK}")
    assert statements(cluster, holder) is None
    holder.execute(f"BEGIN; {LOCK}; SET waitscope.capture = stats")
    holder.execute("SELECT 1")
    assert statements(cluster, holder) == ["<before it collected>", "SELECT ?"]

    holder = connect(options="-c waitscope.query_text=off")
    holder.execute(f"BEGIN; {LOCK}")
    assert statements(cluster, holder) is None

    holder = connect()
    holder.execute(f"BEGIN; {LOCK}")
    assert statements(cluster, holder, user="ann") == ["BEGIN", LOCK]
    assert connect(user="ann").column("SELECT blocker_statements FROM waitscope_blockers") == [None]
