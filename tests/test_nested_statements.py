"""Statements inside a procedure: their texts, and their time in each command."""

import json
import re
from collections import Counter

import psycopg
import pytest

from emitting import EVENT, with_emitter
from harness import wait_until
from scenes import finish

SCHEMA = """
    CREATE TABLE log (note text);
    CREATE FUNCTION helper() RETURNS void LANGUAGE sql
        AS $$SELECT 'secret' AS one; SELECT emit(emitter_event(), 2, 500) AS two$$;
    CREATE FUNCTION atomic() RETURNS void LANGUAGE sql
        BEGIN ATOMIC SELECT 'secret'; SELECT count(*) FROM log; END;
    CREATE PROCEDURE job() LANGUAGE plpgsql AS $$ BEGIN
        FOR i IN 1..3 LOOP PERFORM helper(); END LOOP;
        COMMIT;
        INSERT INTO log /* secret */ VALUES ('secret');
        COMMENT ON TABLE log IS 'secret';
        BEGIN
            PERFORM emit(emitter_event(), 5), 1 / (SELECT 0);
        EXCEPTION WHEN division_by_zero THEN END;
        PERFORM atomic();
        PERFORM pg_sleep(0.05);
    END $$;
    CREATE PROCEDURE many() LANGUAGE plpgsql AS $$ BEGIN
        FOR i IN 1..100000 LOOP PERFORM i AS looped; END LOOP;
    END $$"""

HELPER, TWO = "SELECT helper()", "SELECT emit(emitter_event(), ?, ?) AS two"
FAILING = "SELECT emit(emitter_event(), ?), ? / (SELECT ?)"


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = with_emitter(make_module_cluster())
    cluster.execute(SCHEMA)
    return cluster


def markers(reader, session):
    return reader.rows(
        """SELECT t.* FROM waitscope_sessions s, waitscope_trace(s.session_id) t
           WHERE s.pid = %s AND t.kind LIKE 'nested%%'""",
        session.pid,
    )


def stacks(cluster, *options):
    lines = cluster.cli_raw("export", "--format", "folded", *options).stdout.splitlines()
    return {stack: int(time) / 1e6 for stack, _, time in (line.rpartition(" ") for line in lines)}


def test_each_has_its_text_without_literals_and_its_time_in_every_command(cluster, tmp_path):
    session = cluster.connect(capture="trace")
    session.execute("CALL job()")
    found = markers(cluster, session)
    started = Counter((row["depth"], row["detail"]) for row in found if row["kind"] == "nested_start")
    assert started == Counter((row["depth"], row["detail"]) for row in found if row["kind"] == "nested_end")
    # The bodies of atomic() and emitter_event() have no source.
    assert {key: runs for key, runs in started.items() if key[1] is not None} == {
        (1, HELPER): 3,
        (2, "SELECT ? AS one"): 3,
        (2, TWO): 3,
        (1, "INSERT INTO log VALUES (?)"): 1,
        (1, "COMMENT ON TABLE log IS ?"): 1,
        (1, FAILING): 1,
        (1, "SELECT atomic()"): 1,
        (1, "SELECT pg_sleep(?)"): 1,
    }

    cluster.cli_raw("save", tmp_path / "saved")
    for place in (("--pid", session.pid), ("--pid", session.pid, "--file", tmp_path / "saved")):
        rows = cluster.cli("explain", "--nested", *place)
        assert sum(row["total_ms"] for row in rows) == pytest.approx(rows[0]["elapsed_ms"], abs=0.01)
        emitted = [row for row in rows if row["wait_event"].lower() == EVENT.lower()]
        assert {(row["nested_query"], row["depth"], row["runs"], row["calls"]) for row in emitted} == {
            (TWO, 2, 3, 6),
            (FAILING, 1, 1, 5),
        }
        (two,) = [row for row in emitted if row["depth"] == 2]
        folded = stacks(cluster, *place)
        assert folded[f"CALL job();{HELPER};{TWO};Timeout;{two['wait_event']}"] == two["total_ms"] >= 3
        assert sum(folded.values()) == pytest.approx(rows[0]["elapsed_ms"], abs=0.01)

        events = json.loads(cluster.cli_raw("export", "--format", "perfetto", *place).stdout)["traceEvents"]
        slices = [event for event in events if event.get("cat") == "nested"]
        assert len(slices) == started.total()
        (sleep,) = [event for event in slices if "pg_sleep" in event["name"]]
        own = sum(row["total_ms"] for row in rows if row["nested_query"] == sleep["name"])
        assert sleep["dur"] / 1000 == pytest.approx(own) and own >= 50

        trace = cluster.cli_raw("trace", *place).stdout
        assert re.search(r"nested_end +[\d.]+ m?s .*SELECT pg_sleep\(\?\)", trace) and "secret" not in trace
        drawn = cluster.cli_raw("explain", *place).stdout
        columns = [re.search(rf"(?m)^(.*){re.escape(text)}$", drawn).end(1) for text in (HELPER, TWO)]
        assert columns[0] < columns[1] and "not on record" not in drawn
    assert {
        row["duration_ms"] for row in cluster.cli("trace", session.pid) if row["kind"] == "nested_end"
    } == {None}


def test_query_text_off_stores_none_and_another_role_sees_none(cluster):
    session = cluster.connect(capture="trace")
    session.execute("SET waitscope.query_text = off; SELECT helper()")
    assert {row["detail"] for row in markers(cluster, session)} == {None}
    assert "<query " in cluster.cli_raw("explain", session.pid).stdout
    session.execute("RESET waitscope.query_text; SELECT helper()")
    assert markers(cluster, session)[-1]["detail"] == TWO

    cluster.execute("CREATE ROLE stranger LOGIN")
    theirs = cluster.value("SELECT session_id FROM waitscope_sessions WHERE pid = %s", session.pid)
    assert cluster.connect(user="stranger").rows("SELECT * FROM waitscope_trace(%s)", theirs) == []


def test_deep_recursion_is_cut_short_and_still_adds_up(cluster):
    cluster.execute("""CREATE FUNCTION down(n int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        IF n > 0 THEN PERFORM down(n - 1); ELSE PERFORM emit(emitter_event(), 3); END IF; END $$""")
    session = cluster.connect(capture="trace")
    session.execute("SELECT down(80)")
    rows = cluster.cli("explain", "--nested", session.pid)
    assert sum(row["total_ms"] for row in rows) == pytest.approx(rows[0]["elapsed_ms"], abs=0.01)
    assert [(row["depth"], row["calls"]) for row in rows if row["wait_event_type"] == "Timeout"] == [(64, 3)]
    assert "also lists 35 statements" in cluster.cli_raw("explain", session.pid).stdout


def test_a_running_statement_and_a_cancelled_one_have_their_time_so_far(cluster):
    session = cluster.connect(capture="trace")
    pending = session.start("DO 'BEGIN PERFORM pg_sleep(60); END'")

    def slept():
        rows = cluster.cli("explain", "--nested", session.pid)
        return [row["nested_query"] for row in rows if row["wait_event"] == "PgSleep"]

    wait_until(lambda: cluster.rows("SELECT 1 FROM waitscope_sessions WHERE wait_event = 'PgSleep'"))
    assert slept() == ["SELECT pg_sleep(?)"]
    cluster.execute("SELECT pg_cancel_backend(%s)", session.pid)
    with pytest.raises(psycopg.errors.QueryCanceled):
        pending.result()
    assert slept() == ["SELECT pg_sleep(?)"]


@pytest.mark.one_server
def test_a_loop_of_100000_takes_no_row_keeps_its_texts_and_says_what_is_lost(cluster):
    session = cluster.connect(capture="trace")
    queries = "SELECT query FROM waitscope_queries"
    before = set(cluster.column(queries))
    session.execute("DO 'BEGIN CALL many(); END'")
    # The ring is full, so the record of its going idle displaces one that is counted below.
    finish(cluster, session)
    assert set(cluster.column(queries)) - before <= {"DO ?"}

    found = Counter(row["detail"] for row in markers(cluster, session) if row["kind"] == "nested_end")
    # The ring has 32,768 places, and texts take hardly any.
    assert {row["detail"] for row in markers(cluster, session)} == found.keys()
    assert found.keys() == {"SELECT i AS looped", "CALL many()"} and found.total() > 16_000
    printed = cluster.cli_raw("explain", "--nested", "--json", session.pid)
    rows = [json.loads(line) for line in printed.stdout.splitlines()]
    assert "not on record" in printed.stderr
    assert {(row["depth"], row["nested_query"]) for row in rows} == {
        (0, None),
        (1, "CALL many()"),
        (2, "SELECT i AS looped"),
    }
    assert rows[-1]["runs"] == found["SELECT i AS looped"]
    assert [row["depth"] for row in rows if row["wait_event"] == "Lost"] == [0]
    assert sum(row["total_ms"] for row in rows) == pytest.approx(rows[0]["elapsed_ms"], abs=0.01)
