"""What the tests of lock waits share: staging them, and comparing the log with the lock manager."""

import contextlib
import os
import re
import signal
from datetime import timedelta

from harness import Cluster, Pending, Session, wait_until
from harness.session import Row
from statement_support import worker_pid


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


@contextlib.contextmanager
def lookup_beside_a_hog(make_cluster, partitions):
    """The worker is told to look up a wait while a session holds all partitions, or else `ProcArrayLock`.

    No statement can run meanwhile. Gives the cluster, the lock's holder and its waiter.
    """
    cluster = make_cluster(blockers_after=-1, autovacuum="off")
    cluster.create_module_functions("lock_waits")
    holder, hog = cluster.connect(), cluster.connect()
    waiter = cluster.connect(capture="stats", options="-c deadlock_timeout=1h")
    holder.execute("SELECT pg_advisory_lock(1)")
    waiter.start("SELECT pg_advisory_lock(1)")
    cluster.wait_for_event(waiter.pid, "advisory")
    worker = worker_pid(cluster)
    holding = hog.start("SELECT hold_lock_manager(%s)", partitions)
    cluster.wait_for_log("holding the lock")
    try:
        cluster.configure(blockers_after=0)
        os.kill(worker, signal.SIGHUP)
        yield cluster, holder, waiter
    finally:
        os.kill(hog.pid, signal.SIGINT)
    holding.result()
