"""A backend's instructions, counted by callgrind. They depend on the machine far less than times do."""

import os
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Cluster, wait_until
from suite import callgrind
from suite.clients import Clients
from suite.lab import Configuration, Lab, in_parallel
from suite.workloads import ROTATION, Workload

INSTRUCTIONS, LOCKED_OPERATIONS = "Ir", "Ge"
PERIODIC = ("divide_kernel_time", "give_kernel_time", "Threshold::of_query")
"""Left out. They run once in 5 ms or after a statement of 1 ms, which under callgrind is all the time."""
MARKER = "pg_backend_pid"
"""Calling this function makes callgrind write what it has counted since the last call."""
BLOCKS = 5


@dataclass(frozen=True)
class Block:
    """Some transactions that were counted together."""

    dump: Path
    transactions: int
    each: dict[str, float]
    """By callgrind's event, for one transaction."""


@dataclass(frozen=True)
class Count:
    """The median of some blocks, and the range of all but the lowest and the highest.

    The server does some work by the clock, such as flushing its statistics, which falls into the odd block.
    """

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, blocks: Sequence[float]) -> "Count":
        inner = sorted(blocks)[1:-1]
        return cls(statistics.median(inner), inner[0], inner[-1])


def wait_until_asleep(pid: int) -> None:
    """A real backend waits for its client after each statement. One this slow would often not have to."""
    status = Path(f"/proc/{pid}/stat")
    while (state := status.read_bytes().rpartition(b")")[2].split()[0]) != b"S":
        assert state != b"Z", f"backend {pid} has died"
        os.sched_yield()


def block_length(workload: Workload) -> int:
    if workload == ROTATION or not workload.limits:
        return 1
    return 200 // len(workload.transaction)


class Backend:
    """A session of a server that runs under callgrind."""

    def __init__(self, cluster: Cluster, dumps: Path) -> None:
        self._clients = Clients(cluster, 1)
        self._dumps, self._marks = dumps, 0
        self._pid = self._clients.sessions[0].backend_pid
        self._clients.execute("SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')")
        self._cost_of_a_mark = min((self._mark()[1] for _ in range(5)), key=lambda it: it[INSTRUCTIONS])

    def close(self) -> None:
        self._clients.close()

    def _mark(self) -> tuple[Path, dict[str, int]]:
        wait_until_asleep(self._pid)
        self._clients.execute(f"SELECT {MARKER}()")
        self._marks += 1
        dump = self._dumps / f"{self._pid}.{self._marks}"
        return dump, wait_until(lambda: callgrind.totals(dump), "the backend's counts")

    def _visit(self, workload: Workload) -> Block:
        dump = self._dumps / str(self._clients.visit(workload))
        return Block(dump, 1, dict(wait_until(lambda: callgrind.totals(dump), "the backend's counts")))

    def _block(self, workload: Workload, transactions: int) -> Block:
        self._clients.run(workload, transactions, lambda: wait_until_asleep(self._pid))
        dump, totals = self._mark()
        each = {
            event: (totals[event] - self._cost_of_a_mark.get(event, 0)) / transactions for event in totals
        }
        return Block(dump, transactions, each)

    def count(self, workload: Workload) -> list[Block]:
        if workload.reconnects:
            return [self._visit(workload) for _ in range(BLOCKS)]
        one_client = replace(workload, clients=1)
        self._block(one_client, workload.warm_up)
        return [self._block(one_client, block_length(workload)) for _ in range(BLOCKS)]


def count(
    lab: Lab, configuration: Configuration, workloads: Sequence[Workload], *options: str
) -> dict[Workload, list[Block]]:
    """The options are callgrind's."""
    dumps = Path(tempfile.mkdtemp(prefix="callgrind-", dir=lab.folder))
    dumps.chmod(0o777)
    marks = (f"--dump-before={MARKER}", "--zero-before=InitPostmasterChild")
    periodic = [f"--toggle-collect=*::{function}" for function in PERIODIC]
    wrapper = callgrind.command(
        dumps / "%p", "--collect-bus=yes", *marks, *periodic, "--collect-atstart=yes", *options
    )
    # Otherwise each of the many queries is planned six times before it settles on the same plan.
    options_of_cluster = {"plan_cache_mode": "force_generic_plan", "start": False, "extension": False}
    blocks: dict[Workload, list[Block]] = {}
    with lab.cluster(configuration, wrapper=wrapper, **options_of_cluster) as cluster:
        for size in dict.fromkeys(workload.shared_buffers for workload in workloads):
            cluster.restart(shared_buffers=size)
            with closing(Backend(cluster, dumps)) as backend:
                blocks |= {each: backend.count(each) for each in workloads if each.shared_buffers == size}
    return blocks


class Counts:
    """Configurations that are given the same workloads get the same statements, block by block."""

    def __init__(self, lab: Lab, wanted: Mapping[Configuration, Sequence[Workload]], *options: str) -> None:
        in_parallel(lab.server, {configuration.server for configuration in wanted})
        counted = in_parallel(lambda each: count(lab, each, wanted[each], *options), wanted)
        self.blocks = dict(zip(wanted, counted, strict=True))

    def _by_block(
        self, figure: Callable[..., float], workload: Workload, event: str, *configurations: Configuration
    ) -> Count:
        columns = [[block.each.get(event, 0) for block in self.blocks[it][workload]] for it in configurations]
        return Count.of(list(map(figure, *columns)))

    def of(self, configuration: Configuration, workload: Workload) -> Count:
        return self._by_block(float, workload, INSTRUCTIONS, configuration)

    def added(
        self, ours: Configuration, base: Configuration, workload: Workload, event: str = INSTRUCTIONS
    ) -> Count:
        return self._by_block(lambda a, b: a - b, workload, event, ours, base)

    def share(self, ours: Configuration, base: Configuration, workload: Workload) -> Count:
        """What is added, in percent."""
        return self._by_block(lambda a, b: 100 * (a / b - 1), workload, INSTRUCTIONS, ours, base)

    def ratio(
        self, ours: Configuration, peer: Configuration, base: Configuration, workload: Workload
    ) -> Count:
        """What we add, over what the peer adds."""
        return self._by_block(lambda a, b, c: (a - c) / (b - c), workload, INSTRUCTIONS, ours, peer, base)
