"""Each way of setting waitscope.capture, and changing it under load."""

import itertools

import psycopg
import pytest

from emitting import calls, emit, session_row, total_calls, traced, with_emitter
from harness import wait_until


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return with_emitter(make_module_cluster(preload="waitscope,emitter", ring_size="64kB", fsync="off"))


def has_session(cluster, pid):
    return bool(cluster.rows("SELECT 1 FROM waitscope_sessions WHERE pid = %s", pid))


def test_set_moves_between_the_levels_and_off_keeps_the_counters(cluster, connect):
    session = connect()
    emit(session, 1)
    assert not has_session(cluster, session.pid)
    assert session.value("SELECT waitscope_session_id()") is None

    ids = set()
    for level, count, counted, in_ring in [
        ("stats", 2, 2, 0),
        ("trace", 4, 6, 4),
        ("off", 8, 6, 4),
        ("stats", 16, 22, 4),
        ("trace", 32, 54, 36),
    ]:
        session.execute(f"SET waitscope.capture = {level}")
        emit(session, count)
        row = session_row(cluster, session.pid)
        assert (row["capture"], row["state"]) == (level, "live")
        assert (calls(cluster, session.pid), len(traced(cluster, session.pid))) == (counted, in_ring)
        ids |= {row["session_id"], session.value("SELECT waitscope_session_id()")}
    assert len(ids) == 1


@pytest.mark.parametrize(
    ("setting", "end"), [("SET LOCAL", "COMMIT"), ("SET LOCAL", "ROLLBACK"), ("SET", "ROLLBACK")]
)
def test_a_transactions_setting_ends_with_it(cluster, connect, setting, end):
    session = connect()
    session.execute(f"BEGIN; {setting} waitscope.capture = trace")
    emit(session, 3)
    session.execute(end)
    emit(session, 10)
    assert session_row(cluster, session.pid)["capture"] == "off"
    assert calls(cluster, session.pid) == len(traced(cluster, session.pid)) == 3


def test_rolling_back_to_a_savepoint_or_failing_turns_capture_on_again(cluster, connect):
    session = connect(capture="stats")
    session.execute("BEGIN; SAVEPOINT s; SET waitscope.capture = off")
    emit(session, 100)
    session.execute("ROLLBACK TO s")
    emit(session, 1)
    session.execute("SET waitscope.capture = off")
    with pytest.raises(psycopg.errors.DivisionByZero):
        session.execute("SELECT 1 / 0")
    session.execute("ROLLBACK")
    emit(session, 2)
    assert calls(cluster, session.pid) == 3


def test_a_functions_setting_covers_only_its_call(cluster, connect):
    session = connect()
    session.execute(
        "CREATE FUNCTION pg_temp.watched() RETURNS void LANGUAGE sql SET waitscope.capture = trace"
        " AS 'SELECT emit(emitter_event(), 2)'"
    )
    session.execute("SELECT pg_temp.watched(), emit(emitter_event(), 100) FROM generate_series(1, 5)")
    assert calls(cluster, session.pid) == len(traced(cluster, session.pid)) == 10


@pytest.mark.parametrize("target", ["ROLE watched", "ROLE watched IN DATABASE postgres", "DATABASE postgres"])
def test_a_roles_or_databases_setting_applies_to_a_plain_role(cluster, connect, target):
    cluster.execute("DROP ROLE IF EXISTS watched; CREATE ROLE watched LOGIN")
    cluster.execute(f"ALTER {target} SET waitscope.capture = trace")
    session = connect(user="watched")
    cluster.execute(f"ALTER {target} RESET waitscope.capture")
    emit(session, 3)
    assert calls(cluster, session.pid) == len(traced(cluster, session.pid)) == 3
    assert session_row(cluster, session.pid)["usename"] == "watched"


def test_pgoptions_applies_from_the_first_statement(cluster):
    environment = {"PGOPTIONS": "-c waitscope.capture=trace"}
    pid = cluster.psql("-c", "SELECT pg_backend_pid() FROM emit(emitter_event(), 3)", env=environment)
    assert calls(cluster, int(pid)) == len(traced(cluster, int(pid))) == 3


def test_a_reload_reaches_running_and_new_sessions_but_not_those_with_their_own_setting(cluster, connect):
    running, own = connect(), connect(capture="off")
    try:
        cluster.reload(capture="stats")
        sessions = [running, connect(), own]
        for session in sessions:
            emit(session, 3)
    finally:
        cluster.reload(capture=None)
    for session in sessions:
        emit(session, 10)
    assert [calls(cluster, session.pid) for session in sessions] == [3, 3, 0]


def test_attaching_counts_no_wait_of_its_own(cluster, connect):
    session = connect()
    look = "SELECT count(*) FROM waitscope_session_waits WHERE pid = pg_backend_pid()"
    # Reads all that the statements need of the catalogs.
    session.execute(f"SET waitscope.capture = off; {look}")
    assert session.value(f"SET waitscope.capture = trace; {look}") == 0
    assert session_row(cluster, session.pid)["has_ring"]


@pytest.mark.parametrize("rounds", [25, pytest.param(2000, marks=pytest.mark.stress)])
def test_counts_stay_exact_while_sessions_flip_their_capture(cluster, rounds):
    earlier = total_calls(cluster)
    script = """
        SET waitscope.capture = stats;
        SELECT emit(emitter_event(), 1);
        SET waitscope.capture = off;
        SELECT emit(emitter_event(), 100);
        BEGIN;
        SET LOCAL waitscope.capture = trace;
        SELECT pg_advisory_xact_lock(1), emit(emitter_event(), 2);
        ROLLBACK;
        SELECT set_config('waitscope.capture', level, true), emit(emitter_event(), 1)
        FROM unnest('{trace,off,stats,off,trace}'::text[]) level;
    """
    cluster.pgbench("-c", 4, "-j", 2, "-t", rounds, script=script)
    assert total_calls(cluster) == earlier + 4 * rounds * (1 + 2 + 3)


@pytest.mark.parametrize("reloads", [15, pytest.param(1500, marks=pytest.mark.stress)])
def test_reloads_that_flip_capture_under_load_fail_nothing(make_cluster, reloads):
    cluster = make_cluster(ring_size="8kB", fsync="off")
    cluster.pgbench("-i", "-I", "dtGp")
    load = cluster.spawn("pgbench", "-n", "-c", 4, "-T", 3600)
    levels = "SELECT capture FROM waitscope_sessions WHERE application_name = 'pgbench' AND state = 'live'"
    seen = 0
    for level in itertools.islice(itertools.cycle(["trace", "off", "stats"]), reloads):
        cluster.reload(capture=level)
        wait_until(lambda level=level: cluster.column(levels) == [level] * 4, f"clients at {level}")
        total = cluster.value("SELECT coalesce(sum(calls), 0) FROM waitscope_waits")
        assert total >= seen
        seen = total
    assert seen > 0
    assert load.poll() is None
    assert not any(word in cluster.log() for word in ("WARNING", "ERROR", "FATAL"))
    assert cluster.value("SELECT unended_waits + sessions_refused + rings_refused FROM waitscope_info") == 0


@pytest.mark.parametrize(
    "startups",
    [
        100,
        pytest.param(2000, marks=pytest.mark.one_server),
        pytest.param(2000, marks=pytest.mark.stress, id="2000 on each"),
    ],
)
def test_concurrent_startups_with_capture_in_pgoptions_all_collect(cluster, startups):
    earlier, logged = total_calls(cluster), len(cluster.log())
    report = cluster.pgbench(
        *("--connect", "-c", 10, "-j", 10, "-t", startups // 10),
        script="SELECT emit(emitter_event(), 3)",
        env={"PGOPTIONS": "-c waitscope.capture=trace"},
    )
    assert f"processed: {startups}/{startups}" in report
    assert total_calls(cluster) == earlier + 3 * startups
    assert cluster.value("SELECT sessions_refused + rings_refused FROM waitscope_info") == 0
    assert cluster.log()[logged:] == ""
