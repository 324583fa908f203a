"""What backends contend for in the segment: its cache lines, and its lock."""

import contextlib
import os
import signal
import struct
from collections.abc import Iterator
from pathlib import Path

from harness import Cluster, wait_until
from harness.system import state_of
from suite.clients import Clients
from suite.counting import wait_until_asleep
from suite.lab import STOCK_SERVERS, Lab, in_parallel, with_waitscope
from suite.workloads import ROTATION, SELECT_ONLY, Workload
from tooling.shell import ToolError
from tooling.tables import Table, verdict

LINE = 64
LOCK_TURNS = 1920
"""Where the header counts the times that the lock was taken."""
STATEMENTS, LAPS = 2000, 100


@contextlib.contextmanager
def others_stopped(cluster: Cluster, sessions: list[Clients]) -> Iterator[None]:
    """The worker and the server's own processes write to the segment too."""
    others = set(cluster.pids()) - {each.sessions[0].backend_pid for each in sessions}
    try:
        for pid in others:
            os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: all(state_of(pid) == "T" for pid in others), "the other processes to stop")
        yield
    finally:
        cluster.signal_all(signal.SIGCONT)


def around(segment: Path, session: Clients, workload: Workload, transactions: int) -> tuple[bytes, bytes]:
    """The segment before and after."""

    def copy() -> bytes:
        wait_until_asleep(session.sessions[0].backend_pid)
        return segment.read_bytes()

    before = copy()
    session.run(workload, transactions)
    return before, copy()


def changed_lines(before: bytes, after: bytes) -> set[int]:
    return {at for at in range(0, len(after), LINE) if before[at : at + LINE] != after[at : at + LINE]}


def lock_turns(before: bytes, after: bytes) -> int:
    earlier, later = (struct.unpack_from("Q", copy, LOCK_TURNS)[0] for copy in (before, after))
    return int(later - earlier)


def contention(lab: Lab, server: str) -> tuple[int, int]:
    """The lines that two backends with one query both change, and how often a rotation takes the lock."""
    with lab.cluster(with_waitscope(server)[1]) as cluster:
        segment, sessions = cluster.segment, [Clients(cluster, 1) for _ in range(3)]
        *pair, rotating = sessions
        for session in pair:
            session.run(SELECT_ONLY, SELECT_ONLY.warm_up)
        with others_stopped(cluster, sessions):
            first, second = (changed_lines(*around(segment, each, SELECT_ONLY, STATEMENTS)) for each in pair)
            for_new_queries = lock_turns(*around(segment, rotating, ROTATION, 1))
            turns = lock_turns(*around(segment, rotating, ROTATION, LAPS))
        for session in sessions:
            session.close()
    if not (first and second and for_new_queries):
        raise ToolError(
            "the segment did not change as it must: statements write it, and new queries lock it."
        )
    return len(first & second), turns


def measure(lab: Lab) -> Iterator[Table]:
    in_parallel(lab.server, STOCK_SERVERS)
    table, found = lab.headlines(), in_parallel(lambda server: contention(lab, server), STOCK_SERVERS)
    labels = (
        f"Hot query, shared cache lines written in {STATEMENTS:,} executions",
        "500 queries in rotation, takings of the lock",
    )
    for label, counts in zip(labels, zip(*found, strict=True), strict=True):
        table.add(label, *map(str, counts), "none", verdict(not any(counts)))
    yield table
