"""The page faults of a backend that connects, selects one row and leaves."""

import contextlib
import statistics
from collections.abc import Iterator
from pathlib import Path

from harness import Cluster, wait_until
from suite.clients import Clients
from suite.estimates import Estimate
from suite.lab import STOCK_SERVERS, Lab, in_parallel, unloaded, with_waitscope
from suite.workloads import NEW_CONNECTION
from tooling.tables import Table, within, worst

SECONDS = 40
PLACES = 10
"""`max_connections`. The first client in each place pays more, and 18 hands the places out in turn."""
LIMITS = {"stats": 26, "off": 10}


def faults_after_restart(cluster: Cluster) -> float:
    """A restart draws the addresses anew, and they decide how many pages each fault maps."""

    def faults_of_children() -> int:
        return int(Path(f"/proc/{cluster.pid}/stat").read_text().rpartition(")")[2].split()[8])

    def visit() -> int:
        before, pid = faults_of_children(), clients.visit(NEW_CONNECTION)
        wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the postmaster to collect a backend")
        return faults_of_children() - before

    cluster.restart()
    clients = Clients(cluster, 0)
    return statistics.median([visit() for _ in range(PLACES + 5)][PLACES:])


def measure(lab: Lab) -> Iterator[Table]:
    table = lab.headlines()
    ours = {(each.name, server): each for server in STOCK_SERVERS for each in with_waitscope(server)}
    wanted = [*map(unloaded, STOCK_SERVERS), *(each for each in ours.values() if each.name in LIMITS)]
    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(lab.cluster(each, max_connections=PLACES)) for each in wanted]
        rounds = [
            dict(zip(wanted, in_parallel(faults_after_restart, clusters), strict=True))
            for _ in lab.rounds(SECONDS)
        ]
    for level, limit in LIMITS.items():
        added = [
            Estimate.of([faults[ours[level, server]] - faults[unloaded(server)] for faults in rounds])
            for server in STOCK_SERVERS
        ]
        table.add(
            f"New connection at {level}, page faults",
            *(f"{each.value:+.0f} ({each.low:+.0f}, {each.high:+.0f})" for each in added),
            str(limit),
            worst(within(each.low, each.high, limit) for each in added),
        )
    yield table
