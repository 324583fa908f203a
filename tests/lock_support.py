"""What the tests of lock waits share: staging them, and comparing the log with the lock manager."""

import re
from datetime import timedelta

from harness import Cluster, Pending, Session, wait_until
from harness.session import Row


def entries(cluster: Cluster, session: Session) -> list[Row]:
    return cluster.rows("SELECT * FROM waitscope_blockers WHERE pid = %s", session.pid)


def block(cluster: Cluster, session: Session, sql: str, blockers: int = 1) -> Pending:
    """Start a statement, and wait until the log names as many blockers of it."""
    pending = session.start(sql)
    wait_until(lambda: len(entries(cluster, session)) >= blockers, "the wait to be logged")
    return pending


def lookups(cluster: Cluster) -> int:
    count: int = cluster.value("SELECT blocker_lookups FROM waitscope_info")
    return count


def let_the_worker_run(cluster: Cluster) -> None:
    """Wait for its next two points of history, between which it has passed over all sessions many times."""
    count = "SELECT count(DISTINCT at) FROM waitscope_history"
    before = cluster.value(count)
    wait_until(lambda: cluster.value(count) >= before + 2, "two points of history")


def tree(cluster: Cluster, *options: object) -> list[tuple[int, int]]:
    """The pids that the command line draws, each with its depth."""
    drawn = cluster.cli_raw("blockers", *options).stdout
    found = re.findall(r"^(?:[-\d]+ [:\d]+  )?([ │├└─]*)pid (\d+)", drawn, re.MULTILINE)
    return [(len(indent) // 3, int(pid)) for indent, pid in found]


def roots(cluster: Cluster, *options: object) -> set[int]:
    return {pid for depth, pid in tree(cluster, *options) if depth == 0}


def assert_starts_as_in_pg_locks(started_at, waitstart) -> None:
    """The server reads its clock just before the wait begins, and may lose the processor in between."""
    assert -timedelta(milliseconds=5) < started_at - waitstart < timedelta(milliseconds=250)
