"""Time idle in a transaction can be told from plain idle time after it has ended."""

import re

import pytest

from harness import CHECKOUT, wait_until
from scenes import finish

COLUMNS = ("idle_calls", "idle_ms", "idle_in_transaction_calls", "idle_in_transaction_ms")


def client_reads(rows):
    (row,) = [row for row in rows if row["wait_event"] == "ClientRead"]
    return {column: row[column] for column in COLUMNS}


def idle_for(cluster, session, milliseconds):
    finish(cluster, session)
    sql = "SELECT waiting_ms FROM waitscope_sessions WHERE pid = %s"
    wait_until(lambda: cluster.value(sql, session.pid) > milliseconds, "it to be idle for a while")


def test_it_is_the_idle_time_that_the_server_counts_as_in_a_transaction(make_cluster, tmp_path):
    cluster = make_cluster()
    cluster.execute("CREATE DATABASE shop")
    session = cluster.connect(capture="trace", dbname="shop")
    for sql, milliseconds in [("BEGIN", 300), ("SELECT 1", 200), ("COMMIT", 700)]:
        session.execute(sql)
        idle_for(cluster, session, milliseconds)
    session.execute("SELECT 1")
    finish(cluster, session)

    own = client_reads(cluster.rows("SELECT * FROM waitscope_session_waits"))
    # A latch that is set splits an idle wait, so the trace says how many there were.
    traced = [row.get("activity") for row in cluster.cli("trace", "--pid", session.pid)]
    assert own["idle_in_transaction_calls"] == traced.count("idle in transaction") >= 2
    assert own["idle_calls"] > own["idle_in_transaction_calls"]
    assert own["idle_in_transaction_ms"] > 500 and own["idle_ms"] - own["idle_in_transaction_ms"] > 700
    cluster.cli_raw("save", tmp_path / "saved")
    for place in ((), ("--file", tmp_path / "saved")):
        assert client_reads(cluster.cli("waits", "--pid", session.pid, *place)) == own
        assert client_reads(cluster.cli("waits", *place)) == own
    assert "idle_in_transaction" in cluster.cli_raw("waits").stdout

    session.close()
    totals = client_reads(cluster.rows("SELECT * FROM waitscope_waits"))
    assert [totals[column] for column in COLUMNS[2:]] == [own[column] for column in COLUMNS[2:]]
    sql = "SELECT idle_in_transaction_time FROM pg_stat_database WHERE datname = 'shop'"
    truth = wait_until(lambda: cluster.value(sql), "the server to count it")
    assert 0.8 * truth < totals["idle_in_transaction_ms"] <= 1.01 * truth
    series = r'^waitscope_idle_in_transaction_seconds_total{backend_type="client backend"} (.*)$'
    seconds = float(re.search(series, cluster.cli_raw("metrics").stdout, re.M)[1])
    assert 1000 * seconds == pytest.approx(totals["idle_in_transaction_ms"])


def test_a_record_that_does_not_tell_them_apart_shows_null(product):
    rows = product.rows("waits", "--file", CHECKOUT / "tests/fixtures/format-1.waitscope")
    assert {row["idle_in_transaction_ms"] for row in rows if row["idle_calls"]} == {None}
