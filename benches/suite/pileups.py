"""What watching a long lock queue costs: to other sessions' commits, to history, and in the worker's time."""

import contextlib
import itertools
import os
import select
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from psycopg.pq.abc import PGconn

from harness import Cluster, wait_until
from suite.clients import Clients, check
from suite.estimates import Estimate
from suite.lab import Configuration, Lab
from suite.tools import cpu_seconds
from tooling.shell import ToolError
from tooling.tables import Table, verdict

SECONDS = 25
"""For each scene."""
MOMENTS = [*(0.04 * number for number in range(25)), *(1 + 0.02 * number for number in range(50))]
"""When each bystander commits, in seconds from the queue's start. Most come after deadlock_timeout."""
QUICK_CHECKS = 100
"""How many waiters check for a deadlock, up to an effort of 1. The checks of 800 on one row take 20 s."""
LONGEST_INTERVAL, WORKER_SHARE = 1.25, 2.0
"""The targets, in seconds and in percent of a core."""
WATCHED, UNWATCHED = None, "-1"
"""Values of waitscope.blockers_after. None is its default."""
LABELS = {UNWATCHED: "-1", WATCHED: "default"}
POINTS = """
    SELECT DISTINCT extract(epoch FROM at)::float8 AS at, interval_ms / 1000 AS length
    FROM waitscope_history ORDER BY 1"""


@dataclass(frozen=True)
class Scene:
    name: str
    holding: str
    waiting: str
    waiters: int

    def __str__(self) -> str:
        return f"{self.waiters} on {self.name}"


UPDATE = "UPDATE hot SET count = count + 1"
SCENES = [
    Scene(*lock, waiters)
    for lock in (("one row", UPDATE, UPDATE), ("one table", "LOCK hot", "SELECT count FROM hot"))
    for waiters in (100, 800)
]


@dataclass(frozen=True)
class Turn:
    """One queue, from its first waiter to the last bystander's commit."""

    start: float
    end: float
    latencies: list[float]
    worker_seconds: float

    def median(self) -> float:
        return statistics.median(self.latencies)

    def p95(self) -> float:
        return statistics.quantiles(self.latencies, n=20)[-1]


Turns = dict[str | None, list[Turn]]


def commit_in_turn(bystanders: Clients) -> list[float]:
    """Each commits at its own moment, without waiting for the one before, so that a stall counts in full."""
    first = time.perf_counter()
    due = [(first + moment, session) for moment, session in zip(MOMENTS, bystanders.sessions, strict=True)]
    sent: dict[int, tuple[float, PGconn]] = {}
    poller, latencies = select.poll(), []
    while due or sent:
        if due and due[0][0] <= time.perf_counter():
            _, session = due.pop(0)
            sent[session.socket] = (time.perf_counter(), session)
            session.send_query(b"COMMIT")
            poller.register(session.socket, select.POLLIN)
        for socket, _ in poller.poll(max(0, 1000 * (due[0][0] - time.perf_counter())) if due else None):
            sent_at, session = sent.pop(socket)
            latencies.append(time.perf_counter() - sent_at)
            poller.unregister(socket)
            check(session.get_result())
            session.get_result()  # None, once the server is ready again.
    return latencies


class Stage:
    """A scene's sessions, which are kept from turn to turn."""

    def __init__(self, cluster: Cluster, scene: Scene, checks: int) -> None:
        self._cluster, self._scene = cluster, scene
        self._holder, self._waiters, self._bystanders = (
            Clients(cluster, count) for count in (1, scene.waiters, len(MOMENTS))
        )
        for number, session in enumerate(self._waiters.sessions):
            if number % (scene.waiters // checks):
                check(session.exec_(b"SET deadlock_timeout = '1h'"))
        titles = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in cluster.pids()}
        (self._worker,) = (pid for pid, title in titles.items() if b"waitscope worker" in title)

    def close(self) -> None:
        for clients in (self._waiters, self._bystanders, self._holder):
            clients.close()

    def play(self, blockers_after: str | None) -> Turn:
        self._cluster.reload(blockers_after=blockers_after)
        # This has them read the settings and fill their caches before anything is timed.
        self._waiters.execute(f"EXPLAIN {self._scene.waiting}")
        self._bystanders.execute("BEGIN; INSERT INTO aside VALUES (1)")
        self._holder.execute(f"BEGIN; {self._scene.holding}")

        start, worker_before = time.time(), cpu_seconds(self._worker)
        for session in self._waiters.sessions:
            session.send_query(self._scene.waiting.encode())
        latencies = commit_in_turn(self._bystanders)
        turn = Turn(start, time.time(), latencies, cpu_seconds(self._worker) - worker_before)

        # The queue stands until its last interval has ended, which the rush of ending it would stretch.
        later = "SELECT 1 FROM waitscope_history WHERE at > to_timestamp(%s) LIMIT 1"
        wait_until(lambda: self._cluster.rows(later, turn.end), "the next point of history", timeout=300)
        self._cancel_waiters()
        self._holder.execute("ROLLBACK")
        ongoing = "SELECT 1 FROM waitscope_blockers WHERE ongoing LIMIT 1"
        wait_until(lambda: not self._cluster.rows(ongoing), "the worker to see the queue end", timeout=300)
        return turn

    def _cancel_waiters(self) -> None:
        """That is quicker than to let them through one by one, and proves that each was still waiting."""
        for session in reversed(self._waiters.sessions):
            os.kill(session.backend_pid, signal.SIGINT)
        for session in self._waiters.sessions:
            result = session.get_result()
            if result is None or b"canceling statement" not in result.error_message:
                raise ToolError(f"a session did not queue with {self._scene}, so the figures would be wrong.")
            session.get_result()


def compared(turns: Turns, figure: Callable[[Turn], float]) -> list[str]:
    """Return a figure without and with watching, the difference, and the verdict."""
    before, after = ([figure(turn) for turn in turns[each]] for each in (UNWATCHED, WATCHED))
    added = Estimate.of([100 * (a / b - 1) for a, b in zip(after, before, strict=True)])
    # The control compares each unwatched turn with the next.
    control = Estimate.of([100 * (a / b - 1) for a, b in itertools.pairwise([*before, before[0]])])
    judged = "tie" if not added.is_resolved(control) else "better" if added.value < 0 else verdict(False)
    return [*(f"{1000 * statistics.median(each):,.2f}" for each in (before, after)), str(added), judged]


def history_during(cluster: Cluster, turns: list[Turn]) -> tuple[float, float]:
    """Return the longest interval that reaches into these turns, and the time in them that none covers."""
    longest, gaps = 0.0, sum(turn.end - turn.start for turn in turns)
    for point, turn in itertools.product(cluster.rows(POINTS), turns):
        overlap = min(point["at"], turn.end) - max(point["at"] - point["length"], turn.start)
        if overlap > 0:
            longest, gaps = max(longest, point["length"]), gaps - overlap
    return longest, max(0.0, round(gaps, 2))


def upkeep(cluster: Cluster, turns: list[Turn], is_judged: bool) -> list[str]:
    longest, gaps = history_during(cluster, turns)
    share = 100 * sum(turn.worker_seconds for turn in turns) / sum(turn.end - turn.start for turn in turns)
    keeps_pace, is_cheap = verdict(longest < LONGEST_INTERVAL and not gaps), verdict(share < WORKER_SHARE)
    return [f"{longest:.2f}", f"{gaps:.2f}", keeps_pace * is_judged, f"{share:.2f}%", is_cheap * is_judged]


def measure(lab: Lab) -> Iterator[Table]:
    commits = Table(
        "pileup-commits",
        "Bystanders' commits beside a lock queue",
        ["Waiters", "Latency", "At -1, ms", "By default, ms", "Added (95% interval)", "Verdict"],
    )
    worker = Table(
        "pileup-worker",
        "History and the worker beside a lock queue",
        ["Waiters", "`blockers_after`", "Longest interval, s", "Gaps, s", "Verdict", "Of a core", "Verdict"],
    )
    configuration = Configuration("stock", "stats", "waitscope", "stats")
    for scene in SCENES:
        checks = scene.waiters if lab.effort > 1 else QUICK_CHECKS
        label = str(scene) if checks == scene.waiters else f"{scene}, {checks} checking"
        with (
            lab.cluster(configuration, max_connections=1000) as cluster,
            contextlib.closing(Stage(cluster, scene, checks)) as stage,
        ):
            cluster.execute("CREATE TABLE aside (id int)")
            turns: Turns = {each: [] for each in LABELS}
            for _ in lab.rounds(SECONDS):
                for each in lab.shuffled(turns):
                    turns[each].append(stage.play(each))
            commits.add(label, "median", *compared(turns, Turn.median))
            commits.add("", "p95", *compared(turns, Turn.p95))
            for each, name in ((UNWATCHED, label), (WATCHED, "")):
                worker.add(name, LABELS[each], *upkeep(cluster, turns[each], is_judged=each is WATCHED))
    yield commits
    yield worker
