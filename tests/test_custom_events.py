"""Events are named as the server names them: its own, and other extensions' events and tranches."""

import pytest

from emitting import calls, with_emitter
from harness import wait_until

KINDS = [
    pytest.param("emitter_tranche", "LWLock", id="tranche"),
    pytest.param("emitter_custom_event", "Extension", id="event", marks=pytest.mark.only(min_major=17)),
]


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return with_emitter(make_module_cluster(fsync="off"))


def names(rows):
    return [(row["wait_event_type"], row["wait_event"]) for row in rows]


def counts(rows, prefix):
    ours = [row for row in rows if row["wait_event"].startswith(prefix)]
    assert len(set(names(ours))) == len(ours), "one name has several rows"
    return {row["wait_event"]: row["calls"] for row in ours}


def test_every_built_in_event_has_the_name_that_pg_stat_activity_shows(cluster, connect):
    asker = connect()
    # The classes of LWLock, Lock, BufferPin, Activity, Client, Extension, IPC, Timeout and IO.
    candidates = """
        SELECT (class << 24) + id AS event
        FROM unnest('{1,3,4,5,6,7,8,9,10}'::int[]) class, generate_series(0, 255) id
        WHERE id = 0 OR class NOT IN (4, 7)"""
    shown = asker.rows(
        f"SELECT event, a.wait_event_type, a.wait_event FROM ({candidates}) c,"
        " pg_stat_get_activity(emitter_report(event)) a"
        " WHERE a.wait_event !~ '^(unknown wait event|extension|[?]+|<.*>)$'"
    )
    assert len(shown) > 180
    if cluster.server.major >= 17:
        # The server's list spells a few of them in another case than it reports them.
        listed = cluster.rows("SELECT type AS wait_event_type, lower(name) AS wait_event FROM pg_wait_events")
        assert set(names(listed)) == {(kind, name.lower()) for kind, name in names(shown)}

    # Few enough at a time for each to have a row of its own.
    for first in range(0, len(shown), 60):
        batch = shown[first : first + 60]
        with connect(capture="trace") as session:
            session.execute("SELECT emit(0, 0)")
            session.execute("SELECT emit(e, 1, 1) FROM unnest(%s::int[]) e", [row["event"] for row in batch])
            in_sql = cluster.rows("SELECT * FROM waitscope_session_waits WHERE pid = %s", session.pid)
            assert set(names(batch)) <= set(names(in_sql))
            ring = names(row for row in cluster.cli("trace", "--pid", session.pid) if row["kind"] == "wait")
            assert any(ring[at : at + len(batch)] == names(batch) for at in range(len(ring)))


@pytest.mark.parametrize(("register", "event_type"), KINDS)
def test_a_custom_name_shows_outside_the_server_and_in_other_sessions(cluster, connect, register, event_type):
    session = connect(capture="trace")
    name = f"Own {event_type}"
    session.execute(f"SELECT emit({register}('{name}'), 5)")
    printed = cluster.cli("waits", "--pid", session.pid)
    assert (event_type, name) in names(printed)
    assert counts(printed, name) == {name: 5}
    assert names(cluster.cli("trace", "--pid", session.pid)).count((event_type, name)) == 5
    assert calls(cluster, session.pid, name) == 5
    session.close()
    assert counts(cluster.cli("waits"), name) == {name: 5}


@pytest.mark.parametrize(("register", "event_type"), KINDS)
def test_a_stuck_custom_wait_is_named_as_pg_stat_activity_names_it(cluster, connect, register, event_type):
    session = connect(capture="stats")
    name = f"Stuck {event_type}"
    event = session.value(f"SELECT {register}('{name}')")
    stuck = session.start(f"SELECT emit({event}, 1, 100000000)")
    # A tranche's name is known only to the processes that registered it.
    shown = "extension" if event_type == "LWLock" else name
    cluster.wait_for_event(session.pid, shown)
    wait_until(lambda: names(cluster.cli("sessions", "--pid", session.pid)) == [(event_type, shown)], shown)

    session.cancel()
    wait_until(stuck.done, "the statement to be cancelled")
    session.execute("SELECT 1")
    assert counts(cluster.cli("waits", "--pid", session.pid), name) == {name: 1}


def test_500_custom_events_overflow_into_a_visible_row_and_lose_nothing(cluster, connect):
    cluster.execute("SELECT waitscope_reset_all()")
    earlier = cluster.value("SELECT overflow_waits FROM waitscope_info")
    logged = len(cluster.log())
    session = connect(capture="trace")
    # Its idle wait gets a row while there is room: one in progress is in no row yet, but counts as overflow.
    cluster.wait_for_event(session.pid, "ClientRead")
    events = session.column("SELECT emitter_tranche('Many ' || i) FROM generate_series(1, 400) i")
    # A server has room for only 128 custom events.
    register = "emitter_custom_event" if cluster.server.major >= 17 else "emitter_tranche"
    events += session.column(f"SELECT {register}('Many ' || i) FROM generate_series(401, 500) i")
    session.execute("SELECT emit(e, 3, 1) FROM unnest(%s::int[]) e", events)
    session.close()

    rows = cluster.cli("waits", "--pid", session.pid)
    ring = [row for row in cluster.cli("trace", "--pid", session.pid) if row["kind"] == "wait"]
    assert {row["wait_event"] for row in ring} >= {f"Many {i}" for i in range(1, 501)}
    named = counts(rows, "Many ")
    assert len(named) >= 50
    # Only an event that earned one of the kept places can have had earlier waits in the overflow.
    assert max(named.values()) == 3 and sum(count != 3 for count in named.values()) <= 8
    (overflow,) = [row for row in rows if row["wait_event"] == "Overflow"]
    assert overflow["calls"] >= 3 * (500 - len(named))
    for figures in (rows, cluster.rows("SELECT * FROM waitscope_waits")):
        assert sum(row["calls"] for row in figures) == len(ring)
        assert sum(row["total_ms"] for row in figures) == pytest.approx(
            sum(row["duration_ms"] for row in ring)
        )
    assert cluster.value("SELECT overflow_waits FROM waitscope_info") - earlier == overflow["calls"]
    assert all("LOG:  waitscope: warning: overflow_" in line for line in cluster.log()[logged:].splitlines())


@pytest.mark.parametrize(("register", "event_type"), KINDS)
def test_old_rows_keep_their_names_when_a_crash_renumbers_events(make_cluster, register, event_type):
    cluster = with_emitter(make_cluster(fsync="off"))

    def run(first, second):
        session = cluster.connect(capture="trace")
        events = [session.value(f"SELECT {register}('{name}')") for name in (first, second)]
        session.execute(f"SELECT emit({events[0]}, 1), emit({events[1]}, 10)")
        return session, events

    old, old_events = run("Named A", "Named B")
    cluster.crash_backend(old.pid)
    new, new_events = run("Named B", "Named C")
    assert new_events == old_events

    assert counts(cluster.cli("waits", "--pid", old.pid), "Named") == {"Named A": 1, "Named B": 10}
    assert counts(cluster.cli("waits", "--pid", new.pid), "Named") == {"Named B": 1, "Named C": 10}
    assert names(cluster.cli("trace", "--pid", old.pid)).count((event_type, "Named B")) == 10
    totals = cluster.rows("SELECT * FROM waitscope_waits")
    assert counts(totals, "Named") == {"Named A": 1, "Named B": 11, "Named C": 10}
