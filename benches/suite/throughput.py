"""Each workload on each configuration, against the same server unloaded.

All clusters run at once and take turns of a few milliseconds, so that what disturbs the machine hits them
alike. Each round restarts them, which draws their addresses anew, and gives one paired difference.
"""

import contextlib
import os
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness import Cluster, wait_until
from suite.clients import Clients
from suite.counting import Counts
from suite.estimates import Estimate
from suite.lab import COMPARED, SOURCES, Configuration, Lab, control, in_parallel, unloaded, with_waitscope
from suite.tables import Table
from suite.workloads import NEW_CONNECTION, READ_BLOCKS, STORM, WORKLOADS, Workload
from tooling.shell import ToolError, say

SECONDS = 110
TURN_SECONDS = 0.010
TURNS = 7
RING_RECORDS = 32768
RINGS = 192
"""As many as the default memory limit has room for."""
COUNTED = [workload for workload in WORKLOADS if workload != STORM]
"""There is no storm with one client, and with several the counts would vary."""


def pin(pids: Iterable[int], cores: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(pid, cores)


class Contestant:
    """A cluster, and its clients in this round."""

    clients: Clients

    def __init__(self, lab: Lab, configuration: Configuration, cluster: Cluster) -> None:
        self._lab, self.configuration, self.cluster = lab, configuration, cluster

    def start(self, workloads: list[Workload], seed: int) -> None:
        """Reach the state of a server that has run for a while: every page touched, every ring in use."""
        self.cluster.restart(shared_buffers=workloads[0].shared_buffers)
        pin(self.cluster.pids(), self._lab.cores[:1])
        pin([self.cluster.pid], self._lab.all_cores)
        self.clients = Clients(self.cluster, max(workload.clients for workload in workloads), seed)
        self.clients.execute("SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')")
        if self.configuration.capture == "trace":
            self.clients.execute(READ_BLOCKS.format(RING_RECORDS))
            if NEW_CONNECTION in workloads:
                self.clients.run(NEW_CONNECTION, RINGS)

    def use_cores(self, cores: Iterable[int]) -> None:
        pin([self.cluster.pid, *(session.backend_pid for session in self.clients.sessions)], cores)

    def faults_per_connection(self) -> float:
        def faults_of_children() -> int:
            return int(Path(f"/proc/{self.cluster.pid}/stat").read_text().rpartition(")")[2].split()[8])

        def visit() -> int:
            before, pid = faults_of_children(), self.clients.visit(NEW_CONNECTION)
            wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the postmaster to collect a backend")
            return faults_of_children() - before

        return statistics.median(visit() for _ in range(3))

    def finish(self) -> None:
        self.clients.close()
        if self.configuration.capture in ("stats", "trace"):
            sql = "SELECT source, sessions_refused + rings_refused AS refused FROM waitscope_info"
            info = self.cluster.row(sql)
            waits = self.cluster.value("SELECT sum(calls) FROM waitscope_waits WHERE backend_type ~ 'client'")
            if info != {"source": self.cluster.server.source, "refused": 0} or not waits:
                raise ToolError(f"{self.configuration} did not collect as it should: {info}, {waits} waits.")


class Contest:
    def __init__(self, lab: Lab, contestants: list[Contestant]) -> None:
        self._lab, self._contestants = lab, contestants
        self._turn_lengths: dict[Workload, int] = {}
        self._seconds: dict[tuple[Workload, Configuration], list[list[float]]] = defaultdict(list)
        """For each round, each turn's."""
        self.faults: dict[Configuration, list[float]] = defaultdict(list)

    def _turn_length(self, workload: Workload) -> int:
        if workload not in self._turn_lengths:
            clients, transactions = self._contestants[0].clients, 4
            while (seconds := min(clients.run(workload, transactions) for _ in range(3))) < TURN_SECONDS:
                transactions *= 2
            self._turn_lengths[workload] = max(4, round(transactions * TURN_SECONDS / seconds))
        return self._turn_lengths[workload]

    def _take_turns(self, workload: Workload) -> None:
        # One client shares a core with its backend. Waking an idle core takes far longer, and never the same.
        cores = self._lab.cores[1:] if workload.clients == 1 else self._lab.cores
        pin([0], cores)
        for contestant in self._contestants:
            contestant.use_cores(cores)
        transactions = self._turn_length(workload)
        seconds = defaultdict(list)
        for _ in range(1 + TURNS):
            for contestant in self._lab.shuffled(self._contestants):
                seconds[contestant.configuration].append(contestant.clients.run(workload, transactions))
        for configuration, (_warm_up, *turns) in seconds.items():
            self._seconds[workload, configuration].append(turns)
        pin([0], self._lab.all_cores)

    def play_round(self, workloads: list[Workload], seed: int) -> None:
        in_parallel(lambda each: each.start(workloads, seed), self._lab.shuffled(self._contestants))
        for workload in self._lab.shuffled(workloads):
            self._take_turns(workload)
        if NEW_CONNECTION in workloads:
            for contestant in self._contestants:
                self.faults[contestant.configuration].append(contestant.faults_per_connection())
        in_parallel(Contestant.finish, self._contestants)

    def loss(self, workload: Workload, configuration: Configuration, server: str) -> Estimate:
        """The throughput lost against the unloaded server. A round's is the median over its turns."""
        rounds = zip(
            self._seconds[workload, configuration], self._seconds[workload, unloaded(server)], strict=True
        )
        ratios = [statistics.median(b / a for a, b in zip(ours, base, strict=True)) for ours, base in rounds]
        return Estimate.of([100 * (1 - ratio) for ratio in ratios])

    def rate(self, workload: Workload, server: str) -> float:
        turns = [seconds for turns in self._seconds[workload, unloaded(server)] for seconds in turns]
        return workload.clients * self._turn_lengths[workload] / statistics.median(turns)


def table_of(counts: Counts, contest: Contest, server: str) -> Table:
    headings = [
        "Workload",
        "Configuration",
        "Throughput lost (95% interval)",
        "Instructions",
        "Target",
        "Verdict",
    ]
    table = Table(f"throughput-{server}", f"Throughput with {SOURCES[server]}", headings)
    for workload in WORKLOADS:
        noise, is_counted = contest.loss(workload, control(server), server), workload in COUNTED
        count = f"{counts.of(unloaded(server), workload).value:,.0f}" if is_counted else ""
        table.add(workload.name, f"unloaded, {contest.rate(workload, server):,.0f} a second", "", count)
        table.add("", "control", str(noise))
        limits = dict(zip(("stats", "trace"), workload.limits or (), strict=False))
        for configuration in COMPARED[server]:
            loss, limit = contest.loss(workload, configuration, server), limits.get(configuration.name)
            more = (
                f"{counts.share(configuration, unloaded(server), workload).value:+.2f}%" if is_counted else ""
            )
            judged = [f"{limit:g}%", loss.against(limit, noise)] if limit else []
            table.add("", configuration.name, loss.beside(noise), more, *judged)
    return table


def connections(contest: Contest) -> Table:
    table = Table("connections", "Page faults of a new connection", ["Page faults", *SOURCES.values()])
    bases = [statistics.median(contest.faults[unloaded(server)]) for server in SOURCES]
    table.add("unloaded", *(f"{base:.0f}" for base in bases))
    for row in zip(*map(with_waitscope, SOURCES), strict=True):
        more = [statistics.median(contest.faults[each]) - base for each, base in zip(row, bases, strict=True)]
        table.add(row[0].name, *(f"{faults:+.0f}" for faults in more))
    return table


def measure(lab: Lab) -> Iterator[Table]:
    counted = [each for server, compared in COMPARED.items() for each in (unloaded(server), *compared)]
    counts = Counts(lab, dict.fromkeys(counted, COUNTED))
    groups = defaultdict(list)
    for workload in WORKLOADS:
        groups[workload.shared_buffers].append(workload)
    with contextlib.ExitStack() as clusters:
        contestants = [
            Contestant(lab, configuration, clusters.enter_context(lab.cluster(configuration, start=False)))
            for server, compared in COMPARED.items()
            for configuration in (unloaded(server), control(server), *compared)
        ]
        contest = Contest(lab, contestants)
        for number in lab.rounds(SECONDS):
            say(f"throughput, round {number + 1}")
            for workloads in groups.values():
                contest.play_round(workloads, seed=number)
    for server in COMPARED:
        yield table_of(counts, contest, server)
    yield connections(contest)
