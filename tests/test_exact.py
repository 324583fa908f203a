"""Counts are exact: those of a module that emits a known number of waits, and those of pgbench."""

import re

import psycopg
import pytest

from emitting import EVENT, calls, emit, total_calls, traced, with_emitter
from harness import wait_until


@pytest.fixture(scope="module", params=["waitscope,emitter", "emitter,waitscope"])
def chained(request, make_module_cluster):
    """A cluster with a second consumer of the hooks, in each load order."""
    return with_emitter(make_module_cluster(preload=request.param, fsync="off"))


@pytest.fixture
def session(chained):
    with chained.connect(capture="trace") as session:
        session.execute("SELECT emitter_watch(emitter_event())")
        yield session


def of_event(rows):
    return [row for row in rows if row["wait_event"] == EVENT]


@pytest.mark.parametrize(("capture", "count"), [("stats", 100_003), ("trace", 1), ("trace", 10_007)])
def test_sql_the_command_line_and_a_second_consumer_each_report_every_wait(chained, capture, count):
    earlier = total_calls(chained)
    with chained.connect(capture=capture) as session:
        session.execute("SELECT emitter_watch(emitter_event())")
        emit(session, count)

        assert chained.value("SELECT source FROM waitscope_info") == chained.server.source
        assert session.value("SELECT emitter_watched_calls()") == count
        assert calls(chained, session.pid) == count
        assert total_calls(chained) == earlier + count
        (printed,) = of_event(chained.cli("waits", "--pid", session.pid))
        assert printed["calls"] == sum(printed["histogram"]) == count
        if capture == "trace":
            ring = traced(chained, session.pid)
            assert len(ring) == len(of_event(chained.cli("trace", "--pid", session.pid))) == count
            assert sum(wait["duration_ms"] for wait in ring) == pytest.approx(printed["total_ms"])
            assert max(wait["duration_ms"] for wait in ring) == pytest.approx(printed["max_ms"])
    assert [row["calls"] for row in of_event(chained.cli("waits"))] == [earlier + count]


def test_a_finished_wait_shows_before_its_process_waits_again(chained, session):
    seen = session.value(
        "SELECT emit(emitter_event(), 3);"
        f"SELECT calls FROM waitscope_session_waits WHERE pid = pg_backend_pid() AND wait_event = '{EVENT}'"
    )
    assert seen == 3


def assert_the_next_wait_is_right(cluster, session, earlier):
    """One sleep of 20 ms is one wait, which lies between two readings of the server's clock."""
    clock = session.row(
        "SELECT clock_timestamp() AS before, emit(emitter_event(), 1, 20000), clock_timestamp() AS after"
    )
    ring = traced(cluster, session.pid)
    assert len(ring) == calls(cluster, session.pid) == earlier + 1
    assert session.value("SELECT emitter_watched_calls()") == earlier + 1
    elapsed_ms = (clock["after"] - clock["before"]).total_seconds() * 1000
    assert 19.9 <= ring[-1]["duration_ms"] <= elapsed_ms * 1.001
    assert abs((ring[-1]["started_at"] - clock["before"]).total_seconds() * 1000) <= elapsed_ms - 20 + 2
    assert cluster.value("SELECT unended_waits FROM waitscope_info") == 0


def test_an_error_in_mid_wait_counts_it_once_and_leaves_the_next_wait_right(chained, session):
    with pytest.raises(psycopg.errors.InternalError_, match="failing in mid-wait"):
        session.execute("SELECT emit_and_fail(emitter_event())")
    assert_the_next_wait_is_right(chained, session, earlier=1)


def test_a_caught_error_in_mid_wait_leaves_the_next_wait_right(chained, session):
    session.execute(
        "DO $$ BEGIN FOR i IN 1..5 LOOP"
        " BEGIN PERFORM emit_and_fail(emitter_event()); EXCEPTION WHEN internal_error THEN NULL; END;"
        " END LOOP; END $$"
    )
    assert_the_next_wait_is_right(chained, session, earlier=5)


def test_an_end_without_a_begin_changes_nothing(chained, session):
    session.execute("SELECT emit(emitter_event()), emit_end_only(), emit_end_only()")
    clock = session.row(
        "SELECT clock_timestamp() AS before, emit(emitter_event()), clock_timestamp() AS after,"
        " (SELECT count(*) FROM generate_series(1, 50000)), emit_end_only()"
    )
    elapsed_ms = (clock["after"] - clock["before"]).total_seconds() * 1000
    assert traced(chained, session.pid)[-1]["duration_ms"] <= elapsed_ms * 1.001 + 0.001
    assert_the_next_wait_is_right(chained, session, earlier=2)


def test_a_wait_inside_a_hook_is_not_counted_and_leaves_the_next_wait_right(chained, session):
    session.execute("SELECT emitter_watch(emitter_event(), nested => emitter_nested_event())")
    emit(session, 7)
    assert_the_next_wait_is_right(chained, session, earlier=7)
    assert calls(chained, session.pid, "Extension") == 0


def test_another_process_prints_the_waits_and_rings_of_pgbench(make_cluster):
    cluster = make_cluster(fsync="off")
    cluster.pgbench("-i", "-I", "dtGp")
    tracing = {"PGOPTIONS": "-c waitscope.capture=trace"}
    pgbench = cluster.spawn("pgbench", "-n", "-c", 4, "-T", 150, env=tracing)

    def row_lock_waits():
        return [row for row in cluster.cli("waits") if row["wait_event"] == "transactionid"]

    (locks,) = wait_until(row_lock_waits, "clients to wait for the one branch")
    assert (locks["backend_type"], locks["wait_event_type"]) == ("client backend", "Lock")
    connected = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'"

    def live():
        return [row["pid"] for row in cluster.cli("sessions") if row["state"] == "live"]

    wait_until(
        lambda: max(len(cluster.column(connected)), len(live())) <= 4, "pgbench's first connection to exit"
    )
    clients = cluster.column(connected)
    assert sorted(live()) == sorted(clients)
    assert len(clients) == 4
    assert re.search(r"client backend .*ClientRead", cluster.cli_raw("waits").stdout)
    for pid in clients:
        wait_until(lambda pid=pid: calls(cluster, pid, "ClientRead"), "the client to be served")
        ring = cluster.cli("trace", "--pid", pid)
        assert "ClientRead" in {row["wait_event"] for row in ring}
        assert [row["seq"] for row in ring] == sorted(row["seq"] for row in ring)
    assert pgbench.poll() is None


def test_wal_syncs_under_pgbench_equal_the_servers_own_count(make_cluster):
    cluster = make_cluster(capture="stats", autovacuum="off")
    cluster.pgbench("-i", "-I", "dtGp")
    if cluster.server.major >= 18:
        truth = "SELECT sum(fsyncs)::int8 FROM pg_stat_io WHERE object = 'wal' AND context = 'normal'"
    else:
        truth = "SELECT wal_sync FROM pg_stat_wal"
    ours = "SELECT coalesce(sum(calls), 0)::int8 FROM waitscope_waits WHERE wait_event ILIKE 'WalSync'"

    def settled_lead():
        """The server's count less ours, if neither moves for longer than the server takes to publish."""
        before = cluster.value(truth), cluster.value(ours)
        cluster.execute("SELECT pg_sleep(1)")
        return (cluster.value(truth), cluster.value(ours)) == before and [before[0] - before[1]]

    # A clean stop saves the server's counts, and starts ours from zero. The WAL writer may sync at once.
    cluster.restart()
    (earlier,) = wait_until(settled_lead, "the counts to stand still")
    cluster.pgbench("-n", "-c", 4, "-t", 50)
    assert cluster.value(ours) >= 50
    wait_until(lambda: cluster.value(ours) == cluster.value(truth) - earlier, "the counts to agree")
