"""A backend's instructions, counted by callgrind. They do not depend on what else the machine is doing."""

import functools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from harness import Cluster, wait_until
from suite import callgrind
from suite.clients import Clients
from suite.lab import COMPARED, SOURCES, STATEMENTS, Configuration, Lab, in_parallel, unloaded, with_waitscope
from suite.tables import Table, verdict
from suite.workloads import SELECT_ONLY, STORM, WORKLOADS, Workload

MARKER = "pg_backend_pid"
"""Calling this function makes callgrind write what it has counted since the last call."""
COUNTED = [workload for workload in WORKLOADS if workload != STORM]
"""There is no storm with one client, and with several the counts would vary."""
WARM_UP = 8
"""More than the five executions after which PostgreSQL settles on a plan."""


def wait_until_asleep(pid: int) -> None:
    """A real backend waits for its client after each statement. One this slow would often not have to."""
    status = Path(f"/proc/{pid}/stat")
    while (state := status.read_bytes().rpartition(b")")[2].split()[0]) != b"S":
        assert state != b"Z", f"backend {pid} has died"


class Backend:
    """A session of a server that runs under callgrind."""

    def __init__(self, cluster: Cluster, dumps: Path) -> None:
        self._clients = Clients(cluster, 1)
        self._dumps, self._marks = dumps, 0
        self._pid = self._clients.sessions[0].backend_pid
        self._clients.execute("SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')")
        self._cost_of_a_mark = [self._mark() for _ in range(3)][-1]

    def close(self) -> None:
        self._clients.close()

    def _mark(self) -> int:
        wait_until_asleep(self._pid)
        self._clients.execute(f"SELECT {MARKER}()")
        self._marks += 1
        return callgrind.instructions(self._dumps / f"{self._pid}.{self._marks}")

    def per_transaction(self, workload: Workload) -> float:
        if workload.reconnects:
            pid = self._clients.visit(workload)
            return wait_until(lambda: callgrind.totals(self._dumps / str(pid)), "the backend's counts")["Ir"]
        one_client = Workload(workload.name, workload.transaction)
        transactions = 200 // len(workload.transaction) if workload.limits else 10
        self._clients.run(one_client, WARM_UP)
        self._mark()
        self._clients.run(one_client, transactions, lambda: wait_until_asleep(self._pid))
        return (self._mark() - self._cost_of_a_mark) / transactions


@functools.cache
def counts_of(lab: Lab, configuration: Configuration) -> dict[Workload, float]:
    dumps = lab.folder / f"callgrind-{configuration.server}-{configuration.name}"
    dumps.mkdir()
    dumps.chmod(0o777)
    wrapper = callgrind.command(dumps / "%p", f"--dump-before={MARKER}", "--zero-before=InitPostmasterChild")
    counts = {}
    with lab.cluster(configuration, wrapper=wrapper, start=False, extension=False) as cluster:
        for size in dict.fromkeys(workload.shared_buffers for workload in COUNTED):
            cluster.restart(shared_buffers=size)
            with closing(Backend(cluster, dumps)) as backend:
                for workload in COUNTED:
                    if workload.shared_buffers == size:
                        counts[workload] = backend.per_transaction(workload)
    return counts


def added(lab: Lab, configuration: Configuration, base: str, workload: Workload) -> tuple[float, float]:
    """Return the instructions that a configuration adds to a transaction, as a number and in percent."""
    before = counts_of(lab, unloaded(base))[workload]
    more = counts_of(lab, configuration)[workload] - before
    return more, 100 * more / before


def one_statement(lab: Lab) -> Table:
    headings = ["Source", "Configuration", "Instructions", "Share", "Target", "Verdict"]
    table = Table("statement", "A prepared one-row SELECT", headings)
    peer, peer_share = added(lab, STATEMENTS, "stock", SELECT_ONLY)
    for server, source in SOURCES.items():
        table.add(source, "unloaded", f"{counts_of(lab, unloaded(server))[SELECT_ONLY]:,.0f}")
        for configuration in with_waitscope(server):
            more, share = added(lab, configuration, server, SELECT_ONLY)
            judged = {
                "off": ["under 0.5%", verdict(share < 0.5)],
                "trace": [f"under pg_stat_statements; is {more / peer:.2f} of it", verdict(more < peer)],
            }
            cells = (f"{more:+,.0f}", f"{share:+.2f}%", *judged.get(configuration.name, []))
            table.add(source, configuration.name, *cells)
    table.add("", STATEMENTS.name, f"{peer:+,.0f}", f"{peer_share:+.2f}%")
    return table


def count_all(lab: Lab) -> None:
    configurations = [each for server, compared in COMPARED.items() for each in (unloaded(server), *compared)]
    for configuration in configurations:
        lab.server(configuration.server)
    in_parallel(lambda configuration: counts_of(lab, configuration), configurations)


def measure(lab: Lab) -> Iterator[Table]:
    count_all(lab)
    yield one_statement(lab)
