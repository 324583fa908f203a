"""Where there are more events than places, the heavy ones keep their names and the rest are counted."""

import pytest

from emitting import with_emitter
from harness import wait_until


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return with_emitter(make_module_cluster(fsync="off"))


def counter(cluster, name):
    return cluster.value(f"SELECT {name} FROM waitscope_info")


def tranches(session, count):
    return session.column(f"SELECT emitter_tranche('Light ' || i) FROM generate_series(1, {count}) i")


def wait_for_a_lock_after(cluster, session, events):
    """One statement that waits briefly for each event, and then for 0.9 s for a lock."""
    with cluster.connect() as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        waiting = session.start(
            "SELECT count(emit(e)::text), pg_advisory_xact_lock(least(count(*), 1))"
            f" FROM unnest(ARRAY{events}) e"
        )
        cluster.wait_for_event(session.pid, "advisory")
        holder.execute("SELECT pg_sleep(0.9)")
    wait_until(waiting.done, "the lock")


def assert_only_light_waits_overflowed(rows, counted):
    by_name = {row["wait_event"]: row for row in rows}
    lock = by_name["advisory"]
    assert (lock["wait_event_type"], lock["calls"]) == ("Lock", 1) and lock["total_ms"] >= 899
    assert by_name["Overflow"]["calls"] == counted > 0


@pytest.mark.parametrize("is_evicted", [False, True])
def test_a_lock_wait_keeps_its_name_in_a_query_that_has_met_many_events(make_cluster, is_evicted):
    cluster = with_emitter(make_cluster(max_queries=1))
    session = cluster.connect(capture="stats")
    events = tranches(session, 60)
    cluster.execute("SELECT waitscope_reset_all()")
    wait_for_a_lock_after(cluster, session, events)
    if is_evicted:
        session.execute("SELECT 1")
    cluster.wait_for_event(session.pid, "ClientRead")
    rows = cluster.rows("SELECT * FROM waitscope_query_waits WHERE other = %s", is_evicted)
    assert_only_light_waits_overflowed(rows, counter(cluster, "overflow_query_waits"))
    assert sum(row["calls"] for row in rows if row["wait_event"].startswith(("Light", "Overflow"))) >= 60


def test_long_waits_keep_their_names_in_a_session_that_has_met_many_events(cluster):
    earlier = counter(cluster, "overflow_waits")
    session = cluster.connect(capture="stats")
    cluster.wait_for_event(session.pid, "ClientRead")
    wait_for_a_lock_after(cluster, session, tranches(session, 120))
    session.execute("SELECT pg_sleep(0.15)")
    rows = cluster.rows("SELECT * FROM waitscope_session_waits WHERE pid = %s", session.pid)
    assert_only_light_waits_overflowed(rows, counter(cluster, "overflow_waits") - earlier)
    assert [row["total_ms"] > 140 for row in rows if row["wait_event"] == "PgSleep"] == [True]


def test_a_point_of_history_names_its_heaviest_events_and_is_counted_if_it_has_more(make_cluster):
    cluster = with_emitter(make_cluster())
    session = cluster.connect(capture="stats")
    events = tranches(session, 70)
    wait_until(lambda: cluster.rows("SELECT * FROM waitscope_history"), "the history to start")
    assert counter(cluster, "overflow_points") == 0
    crowded = "SELECT at FROM waitscope_history WHERE wait_event = 'Overflow'"

    def crowd():
        session.execute("SELECT emit(e), pg_sleep(0.001) FROM unnest(%s::int[]) e", events)
        return cluster.column(crowded)

    first = min(wait_until(crowd, "a point with more events than fit"))
    names = cluster.column("SELECT wait_event FROM waitscope_history WHERE at = %s", first)
    assert "PgSleep" in names and len(set(names) - {"CPU*", "Overflow"}) == 28
    wait_until(
        lambda: counter(cluster, "overflow_points") == len(cluster.column(crowded)), "each to be counted"
    )
