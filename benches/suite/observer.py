"""What watching for blockers costs sessions that live in the lock manager."""

import contextlib
import signal
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator

from harness import Cluster, wait_until
from suite.clients import Clients
from suite.estimates import Estimate
from suite.lab import Configuration, Lab, control, unloaded
from suite.workloads import Statement, Workload
from tooling.tables import Table

SECONDS = 8
INDEXES, ROWS, TRANSACTIONS = 100, 1000, 40
LOAD = Workload("100 indexes", (Statement("SELECT value FROM wide WHERE id = $1", (ROWS,)),), clients=8)
POLL = "SELECT pg_blocking_pids(pid) FROM pg_stat_activity \\watch 0.01\n"
BASE, CONTROL = unloaded("stock"), control("stock")
WATCHED = Configuration("stock", "waitscope, at stats", "waitscope", "stats")
POLLED = Configuration("stock", "`pg_blocking_pids()` for every backend, 100 times a second")


def create_table(cluster: Cluster) -> None:
    cluster.execute(f"CREATE TABLE wide AS SELECT id, id AS value FROM generate_series(1, {ROWS}) AS id")
    cluster.execute("CREATE INDEX ON wide (id);" + "CREATE INDEX ON wide (value);" * (INDEXES - 1))
    cluster.execute("VACUUM ANALYZE wide")


def start_poller(cluster: Cluster) -> subprocess.Popen[str]:
    """It is left stopped, to run only in its own cluster's turns."""
    script = cluster.folder / "poll.sql"
    script.write_text(POLL)
    poller = cluster.spawn("psql", "-X", "-f", script, stdout=subprocess.DEVNULL)
    polling = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT pg_blocking_pids%'"
    wait_until(lambda: cluster.rows(polling), "the poller to start")
    poller.send_signal(signal.SIGSTOP)
    return poller


def measure(lab: Lab) -> Iterator[Table]:
    latencies = defaultdict(list)
    with contextlib.ExitStack() as stack:
        # Each execution is planned, which locks every index.
        clusters = {
            each: stack.enter_context(lab.cluster(each, plan_cache_mode="force_custom_plan"))
            for each in (BASE, CONTROL, WATCHED, POLLED)
        }
        for cluster in clusters.values():
            create_table(cluster)
        for number in lab.rounds(SECONDS):
            for each in lab.shuffled(clusters):
                clusters[each].restart()
            poller = start_poller(clusters[POLLED])
            clients = {each: Clients(cluster, LOAD.clients, number) for each, cluster in clusters.items()}
            turns = defaultdict(list)
            for each in [*clusters, *(each for _ in range(5) for each in lab.shuffled(clusters))]:
                poller.send_signal(signal.SIGCONT if each == POLLED else signal.SIGSTOP)
                turns[each].append(clients[each].run(LOAD, TRANSACTIONS) / TRANSACTIONS)
            for each, (_warm_up, *seconds) in turns.items():
                latencies[each].append(statistics.median(seconds))
                clients[each].close()
            clusters[POLLED].close_clients()

    def added(each: Configuration) -> Estimate:
        return Estimate.of([100 * (a / b - 1) for a, b in zip(latencies[each], latencies[BASE], strict=True)])

    headings = ["Monitoring", "Mean latency, µs", "Added (95% interval)"]
    table = Table("observer", "Select-only load on a table with 100 indexes", headings)
    for each, label, difference in (
        (BASE, "none", ""),
        (CONTROL, "none, the control", str(added(CONTROL))),
        (WATCHED, WATCHED.name, added(WATCHED).beside(added(CONTROL))),
        (POLLED, POLLED.name, added(POLLED).beside(added(CONTROL))),
    ):
        table.add(label, f"{1e6 * statistics.median(latencies[each]):,.0f}", difference)
    yield table
