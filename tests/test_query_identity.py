"""A statement's id and role are those that pg_stat_statements ends up with."""

import pytest

from harness.wire import SYNC, Wire, extended, query

OURS = """SELECT DISTINCT userid::regrole::text, queryid, executions FROM waitscope_query_waits
          WHERE executions > 0"""
THEIRS = """SELECT userid::regrole::text, queryid, calls AS executions FROM pg_stat_statements
            WHERE query !~ 'waitscope|pg_stat_statements'"""


def run_and_compare(cluster, statements, protocol):
    cluster.execute("CREATE EXTENSION pg_stat_statements; CREATE ROLE tenant; CREATE TABLE items (n int)")
    cluster.execute("SELECT pg_stat_statements_reset()")
    with Wire(cluster) as wire:
        for sql in statements:
            wire.ask(query(sql) if protocol == "simple" else extended(sql) + SYNC)
        assert wire.errors == []
    ours = cluster.rows(f"{OURS} ORDER BY 1, 2")
    assert ours == cluster.rows(f"{THEIRS} ORDER BY 1, 2")
    return ours


@pytest.mark.parametrize("protocol", ["simple", "extended"])
def test_a_statement_that_changes_the_role_goes_to_the_new_one(make_cluster, protocol):
    statements = [
        *("SET ROLE tenant", "SELECT 1", "RESET ROLE"),
        *("SET SESSION AUTHORIZATION tenant", "DISCARD ALL"),
        *("BEGIN", "SET LOCAL ROLE tenant", "COMMIT"),
        "SELECT set_config('role', 'tenant', true)",
        "DO 'BEGIN SET ROLE tenant; END'",
    ]
    rows = run_and_compare(make_cluster(preload="waitscope, pg_stat_statements"), statements, protocol)
    assert sum(row["executions"] for row in rows if row["userid"] == "tenant") == 7


@pytest.mark.parametrize("protocol", ["simple", "extended"])
@pytest.mark.parametrize(
    "preload", ["waitscope, pg_stat_statements, query_ids", "query_ids, pg_stat_statements, waitscope"]
)
def test_ids_that_another_module_computes_are_used(make_cluster, preload, protocol):
    statements = ["SELECT 1", "INSERT INTO items VALUES (1)", "DELETE FROM items", "CHECKPOINT"]
    rows = run_and_compare(make_cluster(preload=preload, compute_query_id="off"), statements, protocol)
    assert [row["queryid"] for row in rows] == [8, 10, 28, 1017]
