"""What the tests of statements share: a session's executions, checked against its trace as they are read."""

import contextlib
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from harness import Cluster, wait_until
from harness.session import Row

ROUNDING = timedelta(microseconds=20)


@dataclass
class Execution:
    row: Row
    """That of waitscope_executions."""
    trace: list[Row]

    @property
    def summary(self) -> tuple[int | None, str]:
        return self.row["queryid"], self.row["outcome"]

    @property
    def waits(self) -> list[Row]:
        return [entry for entry in self.trace if entry["kind"] == "wait"]

    @property
    def markers(self) -> list[str]:
        return [entry["kind"] for entry in self.trace if entry["kind"] != "wait"]

    def waits_in(self, event: str) -> list[Row]:
        """Case does not matter, since releases differ in it."""
        return [wait for wait in self.waits if wait["wait_event"].lower() == event.lower()]


def session_of(cluster: Cluster, pid: int) -> int:
    session_id: int = cluster.value("SELECT max(session_id) FROM waitscope_sessions WHERE pid = %s", pid)
    return session_id


def trace_of(cluster: Cluster, pid: int) -> list[Row]:
    return cluster.rows("SELECT * FROM waitscope_trace(%s)", session_of(cluster, pid))


def executions_of(cluster: Cluster, pid: int) -> list[Execution]:
    """The executions of a session that is at rest. Fails unless its whole trace adds up."""
    rows = cluster.rows("SELECT * FROM waitscope_executions(%s)", session_of(cluster, pid))
    found = {row["execution_id"]: Execution(row, []) for row in rows}
    for entry in trace_of(cluster, pid):
        if entry["kind"] == "wait":
            assert (entry["activity"] == "execution") == (entry["execution_id"] is not None), entry
        if entry["execution_id"] is None:
            assert entry["queryid"] is None, entry
        else:
            found[entry["execution_id"]].trace.append(entry)
    for execution in found.values():
        check_adds_up(execution)
    for earlier, later in pairwise(rows):
        assert end_of(earlier, "elapsed_ms") <= later["started_at"] + ROUNDING, (earlier, later)
    return list(found.values())


def end_of(row: Row, length: str) -> Any:
    return row["started_at"] + timedelta(milliseconds=row[length])


def check_adds_up(execution: Execution) -> None:
    row, waits = execution.row, execution.waits
    waited = sum(wait["duration_ms"] for wait in waits) + row["lost_ms"]
    assert len(waits) + row["lost_waits"] == row["waits"], execution
    assert waited == pytest.approx(row["wait_ms"], abs=1e-6), execution
    assert waited + row["cpu_ms"] == pytest.approx(row["elapsed_ms"], abs=1e-6), execution
    assert {entry["queryid"] for entry in execution.trace} == {row["queryid"]}, execution
    for wait in waits:
        assert row["started_at"] - ROUNDING <= wait["started_at"], (row, wait)
        assert end_of(wait, "duration_ms") <= end_of(row, "elapsed_ms") + ROUNDING, (row, wait)


def summaries(executions: list[Execution]) -> list[tuple[int | None, str]]:
    return [execution.summary for execution in executions]


def planned_id(cluster: Cluster, sql: str) -> int:
    """The id that the server itself gives a statement that can be planned."""
    queryid: int = cluster.value(f"EXPLAIN (VERBOSE, FORMAT JSON) {sql}")[0]["Query Identifier"]
    return queryid


def last_id(cluster: Cluster, pid: int) -> int:
    """The id that the server itself gave a session's last statement."""
    queryid: int = cluster.value("SELECT query_id FROM pg_stat_activity WHERE pid = %s", pid)
    assert queryid is not None
    return queryid


def totals_of(cluster: Cluster, queryid: int | None, worker: bool = False) -> tuple[int, Counter[str]]:
    """A query's executions, and its milliseconds by event in lower case."""
    sql = "SELECT * FROM waitscope_query_waits WHERE queryid = %s AND worker = %s"
    rows = cluster.rows(sql, queryid, worker)
    (executions,) = {row["executions"] for row in rows}
    return executions, Counter({row["wait_event"].lower(): row["total_ms"] for row in rows})


def worker_pid(cluster: Cluster, other_than: int = 0) -> int:
    """Wait for the background worker. With no database, it is not in pg_stat_activity."""

    def find() -> int | None:
        for pid in set(cluster.pids()) - {other_than}:
            with contextlib.suppress(OSError):
                if b"waitscope worker" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    return pid
        return None

    return wait_until(find, "the worker to run")


def numbered(number: int) -> str:
    """A query of its own for each number."""
    return "SELECT " + ", ".join("1" if digit == "1" else "true" for digit in f"{number:b}")
