"""Each workload on each configuration, against the same server unloaded.

All clusters run at once and take turns of a few milliseconds, so that what disturbs the machine hits them
alike. Each round restarts them, which draws their addresses anew, and gives one paired difference.
"""

import contextlib
import os
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from harness import Cluster
from suite.clients import Clients
from suite.counting import Counts
from suite.estimates import Estimate
from suite.lab import (
    COMPARED,
    SOURCES,
    STOCK_SERVERS,
    Configuration,
    Lab,
    control,
    in_parallel,
    unloaded,
    with_statements,
    with_waitscope,
)
from suite.workloads import NEW_CONNECTION, READ_BLOCKS, SELECT_ONLY, STORM, WORKLOADS, Workload
from tooling.shell import ToolError, say
from tooling.tables import Table, worst

RING_RECORDS = 32768
RINGS = 192
"""As many as the default memory limit has room for."""
COUNTED = [workload for workload in WORKLOADS if workload != STORM]
"""There is no storm with one client, and with several the counts would vary."""


@dataclass(frozen=True)
class Pace:
    seconds: float
    turn_seconds: float
    turns: int
    """In a round."""


ALL_WORKLOADS = Pace(seconds=110, turn_seconds=0.010, turns=7)
ONE_WORKLOAD = Pace(seconds=200, turn_seconds=0.002, turns=40)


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

    def finish(self) -> None:
        self.clients.close()
        if self.configuration.capture in ("stats", "trace"):
            sql = "SELECT source, sessions_refused + rings_refused AS refused FROM waitscope_info"
            info = self.cluster.row(sql)
            waits = self.cluster.value("SELECT sum(calls) FROM waitscope_waits WHERE backend_type ~ 'client'")
            if info != {"source": self.cluster.server.source, "refused": 0} or not waits:
                raise ToolError(f"{self.configuration} did not collect as it should: {info}, {waits} waits.")


class Contest:
    def __init__(self, lab: Lab, contestants: list[Contestant], pace: Pace) -> None:
        self._lab, self._contestants, self._pace = lab, contestants, pace
        self._turn_lengths: dict[Workload, int] = {}
        self._seconds: dict[tuple[Workload, Configuration], list[list[float]]] = defaultdict(list)
        """For each round, each turn's."""

    def _turn_length(self, workload: Workload) -> int:
        if workload not in self._turn_lengths:
            clients, transactions, wanted = self._contestants[0].clients, 4, self._pace.turn_seconds
            while (seconds := min(clients.run(workload, transactions) for _ in range(3))) < wanted:
                transactions *= 2
            self._turn_lengths[workload] = max(4, round(transactions * wanted / seconds))
        return self._turn_lengths[workload]

    def _take_turns(self, workload: Workload) -> None:
        # One client shares a core with its backend. Waking an idle core takes far longer, and never the same.
        cores = self._lab.cores[1:] if workload.clients == 1 else self._lab.cores
        pin([0], cores)
        for contestant in self._contestants:
            contestant.use_cores(cores)
            contestant.clients.run(workload, workload.warm_up)
        transactions = self._turn_length(workload)
        seconds = defaultdict(list)
        for _ in range(1 + self._pace.turns):
            for contestant in self._lab.shuffled(self._contestants):
                seconds[contestant.configuration].append(contestant.clients.run(workload, transactions))
        for configuration, (_warm_up, *turns) in seconds.items():
            self._seconds[workload, configuration].append(turns)
        pin([0], self._lab.all_cores)

    def play_round(self, workloads: list[Workload], seed: int) -> None:
        in_parallel(lambda each: each.start(workloads, seed), self._lab.shuffled(self._contestants))
        for workload in self._lab.shuffled(workloads):
            self._take_turns(workload)
        in_parallel(Contestant.finish, self._contestants)

    def losses(self, workload: Workload, configuration: Configuration, server: str) -> list[float]:
        """The throughput lost against the unloaded server in each round: the median over its turns."""
        rounds = zip(
            self._seconds[workload, configuration], self._seconds[workload, unloaded(server)], strict=True
        )
        ratios = [statistics.median(b / a for a, b in zip(ours, base, strict=True)) for ours, base in rounds]
        return [100 * (1 - ratio) for ratio in ratios]

    def loss(self, workload: Workload, configuration: Configuration, server: str) -> Estimate:
        return Estimate.of(self.losses(workload, configuration, server))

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
    table = Table(None, f"Throughput with {SOURCES[server]}", headings)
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


def play(
    lab: Lab, compared: dict[str, list[Configuration]], workloads: Sequence[Workload], pace: Pace
) -> Contest:
    groups = defaultdict(list)
    for workload in workloads:
        groups[workload.shared_buffers].append(workload)
    with contextlib.ExitStack() as clusters:
        contestants = [
            Contestant(lab, configuration, clusters.enter_context(lab.cluster(configuration, start=False)))
            for server, others in compared.items()
            for configuration in (unloaded(server), control(server), *others)
        ]
        contest = Contest(lab, contestants, pace)
        for number in lab.rounds(pace.seconds):
            if number % 10 == 0:
                say(f"throughput, round {number + 1}")
            for group in groups.values():
                contest.play_round(group, seed=number)
    return contest


def measure(lab: Lab) -> Iterator[Table]:
    counted = [each for server, compared in COMPARED.items() for each in (unloaded(server), *compared)]
    counts = Counts(lab, dict.fromkeys(counted, COUNTED))
    contest = play(lab, COMPARED, WORKLOADS, ALL_WORKLOADS)
    for server in COMPARED:
        yield table_of(counts, contest, server)


def measure_select_only(lab: Lab) -> Iterator[Table]:
    """One workload on the stock servers, with enough rounds to tell 1% from 2%."""
    compared = {server: [with_waitscope(server)[1], with_statements(server)] for server in STOCK_SERVERS}
    contest = play(lab, compared, [SELECT_ONLY], ONE_WORKLOAD)
    losses, peers, beyond_half, noises = [], [], [], []
    for server, (stats, statements) in compared.items():
        ours, peer = (contest.losses(SELECT_ONLY, each, server) for each in (stats, statements))
        losses.append(Estimate.of(ours))
        peers.append(Estimate.of(peer))
        beyond_half.append(Estimate.of([a - b / 2 for a, b in zip(ours, peer, strict=True)]))
        noises.append(contest.loss(SELECT_ONLY, control(server), server))

    table = lab.headlines()
    for label, figures, limit in (
        ("Select-only throughput lost", losses, 2),
        ("The same, less half of pg_stat_statements' loss", beyond_half, 0),
    ):
        verdict = worst(each.against(limit, noise) for each, noise in zip(figures, noises, strict=True))
        table.add(label, *map(str, figures), f"{limit}%", verdict)
    yield table

    table = Table("select-only", "Select-only throughput", ["Select-only", *lab.versions()])
    table.add("Unloaded, a second", *(f"{contest.rate(SELECT_ONLY, server):,.0f}" for server in compared))
    table.add("Lost by the control", *map(str, noises))
    table.add("Lost by pg_stat_statements", *map(str, peers))
    yield table
