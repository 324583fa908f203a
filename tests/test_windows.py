"""The SQL functions about a window: their figures, who sees them, their notices, and bad arguments."""

import json
import os
import sys
import time
from datetime import timedelta
from types import SimpleNamespace

import psycopg
import pytest
from psycopg.errors import InvalidParameterValue, ProgramLimitExceeded
from pytest import approx

from emitting import EVENT, emit, with_emitter
from harness import CHECKOUT, run, wait_until
from staging import next_second, window
from test_sql_surface import comparable

LOAD = "SELECT * FROM waitscope_load(%s, %s, %s::text[], %s::interval, %s::jsonb)"
DIMENSIONS = [
    "type",
    "event",
    "query",
    "database",
    "user",
    "application",
    "client",
    "backend_type",
    "session",
]
SECOND = timedelta(seconds=1)
SLEEP, FAILING = "SELECT pg_sleep(?), ? AS secret", "SELECT ? / length(pg_sleep(?)::text)"


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(preload="waitscope, pg_stat_statements", capture="stats", fsync="off")
    cluster.execute(
        """CREATE EXTENSION pg_stat_statements; CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN;
        CREATE ROLE heir LOGIN IN ROLE alice; CREATE ROLE no_heir LOGIN NOINHERIT IN ROLE alice;
        CREATE ROLE watcher LOGIN IN ROLE pg_read_all_stats"""
    )
    return with_emitter(cluster)


@pytest.fixture(scope="module")
def past(module_cluster):
    """A window with known work in it, and more of the same on both sides."""
    cluster = module_cluster
    with cluster.connect(user="alice", application_name="api") as alice:
        emit(alice, 1000)
        alice.execute("SELECT pg_sleep(0.4), 1 AS secret")
        cluster.execute("SELECT pg_stat_statements_reset()")
        since = next_second(cluster)
        emit(alice, 70, microseconds=100)
        for seconds in [0.005] * 19 + [0.15]:
            alice.execute(f"SELECT pg_sleep({seconds}), 1 AS secret")
            # A backend whose next statement is already there does not wait for it.
            cluster.wait_for_event(alice.pid, "ClientRead")
        with cluster.connect(user="bob", application_name="batch") as bob:
            emit(bob, 30, microseconds=100)
            for _ in range(3):
                with pytest.raises(psycopg.errors.DivisionByZero):
                    bob.execute("SELECT 1 / length(pg_sleep(0.01)::text)")
        theirs = cluster.row("SELECT * FROM pg_stat_statements WHERE query LIKE '%%AS secret'")
        until = next_second(cluster)
        emit(alice, 2000)
        next_second(cluster)
    return SimpleNamespace(window=(since, until), theirs=theirs, alice=alice.pid, bob=bob.pid)


def load(session, past, by=(), step=None, **wanted):
    return session.rows(LOAD, *past.window, list(by), step, json.dumps(wanted))


def queries(session, past, **wanted):
    rows = session.rows(
        "SELECT * FROM waitscope_queries_between(%s, %s, %s)", *past.window, json.dumps(wanted)
    )
    return {row["query"]: row for row in rows}


def total(rows, column="total_ms"):
    return sum(row[column] or 0 for row in rows)


def test_the_load_names_who_waited_and_counts_only_the_windows_waits(cluster, past):
    columns = [
        "usename",
        "application_name",
        "client_addr",
        "datname",
        "backend_type",
        "pid",
        "query",
        "calls",
    ]
    rows = load(cluster, past, DIMENSIONS, event=EVENT)
    same = ["local", "postgres", "client backend"]
    text = "SELECT emit(emitter_event(), ?, ?)"
    assert sorted([row[name] for name in columns] for row in rows) == [
        ["alice", "api", *same, past.alice, text, 70],
        ["bob", "batch", *same, past.bob, text, 30],
    ]
    for row in rows:
        assert row["total_ms"] >= 0.1 * row["calls"] and not row["other"]
        assert row["active_sessions"] == approx(row["total_ms"] / row["interval_ms"])
        assert row["interval_ms"] == approx((row["at"] - row["started_at"]) / SECOND * 1000, abs=20)
        assert abs(row["started_at"] - past.window[0]) < SECOND > abs(row["at"] - past.window[1])


def test_every_grouping_and_step_has_the_same_sum(cluster, past):
    (whole,) = load(cluster, past)
    assert whole["total_ms"] > 275
    for by in [*([each] for each in DIMENSIONS), DIMENSIONS]:
        for step in (None, "1 s", "1 day"):
            rows = load(cluster, past, by, step)
            assert (total(rows), total(rows, "calls")) == (approx(whole["total_ms"]), whole["calls"]), by


def test_the_command_line_prints_the_same_rows(cluster, past):
    options = ("--since", past.window[0].isoformat(), "--until", past.window[1].isoformat())
    for command, call in [
        (["load", "--by", ",".join(DIMENSIONS)], f"load(%s, %s, '{{{','.join(DIMENSIONS)}}}')"),
        (["history", "--by", "user", "--step", "1s"], "load(%s, %s, '{user}', '1 s')"),
        (["waits"], "waits_between(%s, %s)"),
    ]:
        in_sql = cluster.rows(f"SELECT * FROM waitscope_{call}", *past.window)
        assert comparable(cluster.cli(*command, *options)) == comparable(in_sql) != [], call


def test_filters_take_what_people_write(cluster, past):
    bob = cluster.value("SELECT 'bob'::regrole::oid")
    for calls, wanted in [
        (70, {"application": "api"}),
        (30, {"User": "bob", "client": "local"}),
        (30, {"user": bob}),
        (30, {"pid": past.bob}),
        (30, {"pid": float(past.bob)}),
        (100, {"application_name": ["api", "batch", "gone"]}),
        (0, {"application": "api", "user": "bob"}),
        (0, {"application": None}),
    ]:
        assert load(cluster, past, event=f"Timeout:{EVENT}", **wanted)[0]["calls"] == calls, wanted
    for queryid in (past.theirs["queryid"], str(past.theirs["queryid"])):
        assert load(cluster, past, query=queryid, event="pgsleep")[0]["calls"] == 20


def test_a_querys_figures_are_those_of_pg_stat_statements(cluster, past):
    found, theirs = queries(cluster, past), past.theirs
    ours = found[SLEEP]
    assert [ours[name] for name in ("dbid", "userid", "queryid", "executions", "quantiles_of", "errors")] == [
        *(theirs[name] for name in ("dbid", "userid", "queryid", "calls", "calls")),
        0,
    ]
    assert (ours["datname"], ours["usename"]) == ("postgres", "alice")
    # Theirs is the executor's time alone. It holds the sleeps, and ours holds it.
    slept = load(cluster, past, query=theirs["queryid"], event="PgSleep")[0]["total_ms"]
    assert 240 < slept <= theirs["total_exec_time"] * 1.001 and slept <= ours["wait_ms"] < ours["total_ms"]
    assert ours["total_ms"] >= theirs["total_exec_time"] * 0.999
    outside = ours["total_ms"] - theirs["total_exec_time"]
    assert theirs["max_exec_time"] * 0.999 <= ours["max_ms"] <= theirs["max_exec_time"] + outside + 0.5
    assert 5 * 0.875 <= ours["p50_ms"] <= 1.125 * (ours["total_ms"] - 150 - 9 * 5) / 10
    assert ours["p99_ms"] >= 150 * 0.875
    assert [found[FAILING][name] for name in ("usename", "executions", "errors")] == ["bob", 3, 3]
    # No histogram is kept by application, and the query's own must not stand in.
    narrowed = queries(cluster, past, application="api")[SLEEP]
    assert (narrowed["executions"], narrowed["p50_ms"], narrowed["max_ms"]) == (20, None, None)


def test_the_totals_since_a_reset_hold_what_lies_outside_the_window_too(cluster, connect, past):
    sql = "SELECT * FROM waitscope_queries WHERE query = %s"
    ever, then = cluster.row(sql, SLEEP), queries(cluster, past)[SLEEP]
    assert (ever["datname"], ever["usename"], ever["executions"], ever["errors"]) == (
        "postgres",
        "alice",
        21,
        0,
    )
    assert ever["max_ms"] >= 400 and ever["p99_ms"] >= 400 * 0.875
    assert then["total_ms"] + 400 <= ever["total_ms"] <= then["total_ms"] + ever["max_ms"] + 0.5
    assert cluster.row(sql, FAILING)["errors"] == 3
    seen = [len(connect(user=role).rows(sql, SLEEP)) for role in ("heir", "watcher", "bob", "no_heir")]
    assert seen == [1, 1, 0, 0]


def test_waits_are_the_windows_and_not_the_totals(cluster, past):
    sql = "SELECT * FROM waitscope_waits_between(%s, %s) WHERE backend_type = 'client backend'"
    waits = {row["wait_event"]: row for row in cluster.rows(sql, *past.window)}
    assert waits[EVENT]["calls"] == sum(waits[EVENT]["histogram"]) == 100
    assert waits[EVENT]["total_ms"] == approx(load(cluster, past, event=EVENT)[0]["total_ms"], abs=0.05)
    assert waits["PgSleep"]["max_ms"] >= 149 and waits["PgSleep"]["p50_ms"] >= 5 * 0.875
    assert waits["ClientRead"]["idle_calls"] >= 20


@pytest.mark.parametrize(
    ("role", "owners"), [("alice", ["alice"]), ("heir", ["alice"]), ("bob", ["bob"]), ("no_heir", [])]
)
def test_a_role_sees_only_the_work_of_the_roles_whose_privileges_it_has(cluster, connect, past, role, owners):
    viewer, own = connect(user=role), {"user": [*owners, role]}
    for by in ([], ["event"], ["query"], DIMENSIONS):
        assert load(viewer, past, by) == load(cluster, past, by, **own)
    assert bool(total(load(viewer, past))) == bool(owners)
    assert queries(viewer, past) == queries(cluster, past, **own)
    assert (SLEEP in queries(viewer, past)) == ("alice" in owners)
    for wanted in ({"user": "alice"}, {"pid": past.alice}, {"query": past.theirs["queryid"]}):
        assert bool(total(load(viewer, past, **wanted))) == ("alice" in owners)
        assert bool(queries(viewer, past, **wanted)) == ("alice" in owners)
    assert viewer.rows("SELECT * FROM waitscope_waits_between()") == []
    assert viewer.notices == []


def test_pg_read_all_stats_sees_everything(cluster, connect, past):
    viewer, waits = connect(user="watcher"), "SELECT * FROM waitscope_waits_between(%s, %s)"
    assert load(viewer, past, DIMENSIONS) == load(cluster, past, DIMENSIONS)
    assert viewer.rows(waits, *past.window) == cluster.rows(waits, *past.window) != []


BAD_ARGUMENTS = {
    "load(NULL)": "since must be a finite time, not null",
    "waits_between(until => NULL)": "until must be a finite time",
    "queries_between('-infinity')": "since must be a finite time",
    "load(now(), now() - interval '1 s')": "ends before it starts",
    "load(group_by => '{colour}')": '"colour" is no dimension; use one of type, event, query',
    "load(group_by => '{event,NULL}')": '"null" is no dimension',
    "load(step => '0')": "at least a second",
    "load(step => '-1 min')": "at least a second",
    "load(step => '1 ms')": "at least a second",
    "load(step => '1 month')": "months",
    "load(now() - interval '30 days', step => '1 s')": "at most 100000",
    "load(filter => '[]')": "must be a JSON object",
    "load(filter => '\"api\"')": "must be a JSON object",
    "load(filter => '{\"colour\": 1}')": "no dimension",
    "load(filter => '{\"user\": []}')": "filter by user takes a string",
    "load(filter => '{\"user\": true}')": "filter by user takes a string",
    "load(filter => '{\"user\": [{}]}')": "filter by user takes a string",
    "queries_between(filter => '{\"query\": 1.5}')": "takes a query id",
    "queries_between(filter => '{\"event\": null}')": "takes a wait",
    "load(filter => jsonb_build_object('user', repeat('x', 2000000)))": "longer than 1,024 bytes",
    "load(filter => jsonb_build_object('pid', array_fill(1, '{5000}')))": "at most 1000 values",
}


def test_a_bad_argument_is_refused_with_its_cause(connect):
    session = connect(user="bob")
    for call, cause in BAD_ARGUMENTS.items():
        with pytest.raises((InvalidParameterValue, ProgramLimitExceeded), match=cause):
            session.execute(f"SELECT * FROM waitscope_{call}")


def test_an_answer_says_how_it_differs_from_what_was_asked(connect, past):
    session = connect()
    for call, notice, has_rows in [
        ("load('2001-01-01', '2001-01-02')", "there is no history for this window", False),
        ("queries_between('0001-01-01 BC', '1000-01-01')", "there is no history for this window", False),
        ("waits_between('4000-01-01 BC', '200000-01-01')", "this covers 20", True),
        ("load(step => '1.5 s')", "the step is widened to 2 s", True),
        ("load('1000-01-01', '9000-01-01', step => '100000000 days')", "this covers 20", True),
    ]:
        session.notices.clear()
        assert bool(session.rows(f"SELECT * FROM waitscope_{call}")) == has_rows
        assert notice in " ".join(session.notices), call


def test_steps_count_from_the_sessions_midnight(connect, past):
    session = connect(options="-c timezone=Asia/Kathmandu")
    for row in load(session, past, step="1 day"):
        assert row["at"].isoformat().endswith("T00:00:00+05:45")


def test_a_cancelled_or_abandoned_answer_leaves_nothing_open(connect, past):
    session = connect(options="-c client_min_messages=warning")
    files = len(os.listdir(f"/proc/{session.pid}/fd"))
    pending = session.start(
        "SELECT count(*) FROM (SELECT waitscope_queries_between() FROM generate_series(1, 1000) a,"
        " generate_series(1, 1000) b) s"
    )
    wait_until(lambda: session.cancel() or pending.done())
    with pytest.raises(psycopg.errors.QueryCanceled):
        pending.result()
    # A process has room for 4,096 handles.
    session.execute(
        """DO $$ BEGIN FOR i IN 1..4200 LOOP
            PERFORM waitscope_load(now() - interval '1 day', now() - interval '1 day', '{}') LIMIT 1;
            BEGIN PERFORM waitscope_load(step => '0'); EXCEPTION WHEN invalid_parameter_value THEN END;
        END LOOP; END $$"""
    )
    assert load(session, past, event=EVENT)[0]["calls"] == 100
    assert len(os.listdir(f"/proc/{session.pid}/fd")) < files + 50


def test_parallel_workers_have_their_leaders_text_and_a_row_of_their_own(cluster, connect):
    session = connect(user="alice", application_name="parallel")
    setting = "debug_parallel_query" if cluster.server.major >= 16 else "force_parallel_mode"
    session.execute(f"SET {setting} = on")
    with window(cluster) as staged:
        session.execute("SELECT emit(emitter_event(), 9) AS in_parallel")
    span = SimpleNamespace(window=(staged.since, staged.until))
    (row,) = load(session, span, ["query", "backend_type"], event=EVENT)
    assert (row["backend_type"], row["calls"]) == ("parallel worker", 9)
    assert row["query"].endswith("AS in_parallel")
    sql = "SELECT worker FROM waitscope_queries_between(%s, %s) WHERE query LIKE '%%in_parallel' ORDER BY 1"
    assert session.column(sql, *span.window) == [False, True]


@pytest.mark.one_server
def test_names_and_filters_cross_encodings(cluster, connect):
    cluster.execute("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    session = connect(dbname="latin", client_encoding="UTF8")
    session.execute('CREATE EXTENSION waitscope; CREATE ROLE "jürgen"; SET ROLE "jürgen"')
    session.execute('SELECT pg_sleep(0.01) AS "größe"; RESET ROLE')
    connect(client_encoding="UTF8").execute('SELECT pg_sleep(0.01), 1, 2 AS "имя"')
    next_second(cluster)
    texts = "SELECT query FROM waitscope_load(group_by => '{query}', filter => %s)"
    assert 'SELECT pg_sleep(?) AS "größe"' in session.column(texts, '{"user": "jürgen"}')
    assert 'SELECT pg_sleep(?), ?, ? AS "???"' in session.column(texts, "{}")
    with pytest.raises(InvalidParameterValue, match='"größe" is no dimension'):
        session.execute("SELECT waitscope_load(group_by => '{größe}')")


@pytest.mark.one_server
def test_a_filter_says_how_much_it_could_not_see_into(cluster, connect):
    since, session, admin = next_second(cluster), connect(user="bob"), connect()
    for number in range(1500):
        session.execute(f"SET application_name = 'request {number}'; SELECT emit(emitter_event())")
    flood = SimpleNamespace(window=(since, next_second(cluster)))
    rows = load(cluster, flood, ["application"], event=EVENT)
    lost = [row for row in rows if row["other"]]
    assert total(rows, "calls") == 1500 and [row["application_name"] for row in lost] == ["<other>"]
    assert total(load(admin, flood, event=EVENT, application="api")) == 0
    assert f"could not see into another {total(lost):.3f} ms" in " ".join(admin.notices)
    assert [(row["usename"], row["calls"]) for row in load(cluster, flood, ["user"], event=EVENT)] == [
        ("bob", 1500)
    ]
    stranger = connect(user="alice")
    assert total(load(stranger, flood, event=EVENT, application="api")) == 0 and stranger.notices == []


@pytest.mark.one_server
def test_history_on_disk_answers_sql_and_c_alike_and_its_gaps_and_damage_are_told(make_cluster):
    cluster = with_emitter(make_cluster(capture="stats", fsync="off"))
    next_second(cluster)
    emit(cluster.connect(application_name="api"), 25)
    next_second(cluster)
    cluster.stop()
    for place in (cluster.datadir, cluster.datadir / "pg_stat_tmp/waitscope.history"):
        options = [
            "--by",
            "application",
            "--filter",
            "event",
            EVENT,
            "--library",
            cluster.server.product.library,
        ]
        printed = run(sys.executable, CHECKOUT / "examples/reader.py", place, "load", *options).stdout
        assert [json.loads(printed)[name] for name in ("application_name", "calls")] == ["api", 25]

    # An outage of under half a second is not told of.
    time.sleep(0.6)
    cluster.start()
    next_second(cluster)
    session, calls = (
        cluster.connect(),
        f"SELECT sum(calls) FROM waitscope_load() WHERE wait_event = '{EVENT}'",
    )
    assert session.value(calls) == 25
    assert "history has gaps" in " ".join(session.notices) and "damaged" not in " ".join(session.notices)
    for file in (cluster.datadir / "pg_stat_tmp/waitscope.history").glob("*/*"):
        if file.is_file():
            file.write_bytes(bytes(file.stat().st_size))
    assert session.value(calls) is None
    assert "of history could not be read" in " ".join(session.notices)
