"""waitscope.log_min_duration."""

import re

import psycopg
import pytest

from harness.wire import SYNC, Wire, extended, parse, query
from statement_support import executions_of, planned_id, summaries

LINE = (
    r"LOG:  waitscope: duration: (?P<elapsed>[\d.]+) ms  outcome: (?P<outcome>\w+)  queryid: (?P<id>-?\d+)"
    r"  CPU\*: (?P<cpu>[\d.]+) ms  waits: (?P<waits>.+?)(?:  query: (?P<query>.*))?$"
)
EVERY = "-c waitscope.log_min_duration=0"


def logged(cluster, pid):
    return [line.groupdict() for line in re.finditer(rf"\[{pid}\] {LINE}", cluster.log(), re.MULTILINE)]


def logged_summaries(cluster, pid):
    return [(int(line["id"]) or None, line["outcome"]) for line in logged(cluster, pid)]


def test_the_line_has_the_executions_waits_and_cpu_with_its_commit(cluster):
    cluster.execute("CREATE TABLE notes (body text)")
    session = cluster.connect(capture="trace", options=EVERY)
    session.execute("INSERT INTO notes /* hunter2 */\nSELECT 'hunter2' || pg_sleep(0.02) AS \"a\nb\"")
    (line,), (execution,) = logged(cluster, session.pid), executions_of(cluster, session.pid)
    assert logged_summaries(cluster, session.pid) == [execution.summary]
    assert line["query"] == 'INSERT INTO notes SELECT ? || pg_sleep(?) AS "a b"'
    assert float(line["elapsed"]) == pytest.approx(execution.row["elapsed_ms"], abs=0.001)
    assert float(line["cpu"]) == pytest.approx(execution.row["cpu_ms"], abs=0.001)

    waits = re.findall(r"\w+:(\w+) ([\d.]+) ms \((\d+)\)", line["waits"])
    assert {"pgsleep", "walsync"} <= {event.lower() for event, _, _ in waits}
    assert sum(int(calls) for _, _, calls in waits) == execution.row["waits"]
    assert waits == sorted(waits, key=lambda wait: -float(wait[1]))
    for event, milliseconds, _ in waits:
        traced = sum(wait["duration_ms"] for wait in execution.waits_in(event))
        assert float(milliseconds) == pytest.approx(traced, abs=0.001)
    assert "hunter2" not in cluster.log()


def test_only_slow_executions_are_logged_at_stats_level_and_never_to_the_client(cluster):
    session = cluster.connect(
        capture="stats", options="-c client_min_messages=log -c log_min_error_statement=log"
    )
    session.execute("SELECT pg_sleep(0.01)")
    session.execute("SET waitscope.log_min_duration = '1h'")
    session.execute("SELECT pg_sleep(0.01)")
    assert logged(cluster, session.pid) == []
    session.execute("SET waitscope.log_min_duration = '20ms'; SET waitscope.query_text = off")
    session.execute("SELECT pg_sleep(0.03), 'hunter2'")
    lines = logged(cluster, session.pid)
    assert (int(lines[-1]["id"]), lines[-1]["query"]) == (
        planned_id(cluster, "SELECT pg_sleep(0.1), ''"),
        None,
    )
    assert all(float(line["elapsed"]) >= 20 for line in lines)
    assert (session.notices, "hunter2" in cluster.log()) == ([], False)


@pytest.mark.parametrize("begin", ["SELECT", "BEGIN", "BEGIN; SAVEPOINT s"])
def test_each_execution_of_a_pipeline_gets_exactly_one_line(cluster, begin):
    with Wire(cluster, EVERY) as wire:
        wire.ask(query(begin))
        wire.ask(extended("SELECT 1"), parse("SELECT true", "a"), parse("SELECT 1, 2", "b"), SYNC)
        wire.ask(extended("SELECT 1"), extended("SHOW work_mem"), extended("TABLE missing"), until="E")
        cluster.wait_for_event(wire.pid, "ClientRead")
        wire.ask(SYNC)
        wire.ask(query("ROLLBACK; SELECT 1; SELECT 1 / 0"))
        assert logged_summaries(cluster, wire.pid) == summaries(executions_of(cluster, wire.pid))


def test_an_execution_that_is_terminated_is_logged(cluster):
    session = cluster.connect(capture="stats", options=EVERY)
    sleeping = session.start("SELECT pg_sleep(100)")
    cluster.wait_for_event(session.pid, "PgSleep")
    cluster.execute("SELECT pg_terminate_backend(%s, 30000)", session.pid)
    with pytest.raises(psycopg.OperationalError):
        sleeping.result()
    (line,) = logged(cluster, session.pid)
    assert (line["outcome"], "Timeout:PgSleep" in line["waits"]) == ("error", True)
