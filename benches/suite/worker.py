"""The worker's processor time, with all its threads, on a server with 1,000 busy sessions."""

import contextlib
import time
from collections.abc import Iterator

from harness import Cluster, wait_until
from suite.lab import STOCK_SERVERS, Lab, with_waitscope
from suite.tools import cpu_seconds
from suite.workloads import ACCOUNTS, MANY_QUERIES
from tooling.shell import ToolError
from tooling.tables import Table, within, worst

SESSIONS, APPLICATIONS, QUERIES = 1000, 10, 200
RATE = 2
"""Each session's statements in a second."""
SECONDS = 60
"""All that history does each minute falls into that."""
LIMIT = 2
LIVE = "SELECT count(*) FROM waitscope_sessions WHERE application_name ~ '^load'"


def start_load(cluster: Cluster) -> None:
    """Each application runs half of the queries, since pgbench takes at most 128 scripts."""
    scripts = [cluster.folder / f"{number}.sql" for number in range(QUERIES)]
    for script, query in zip(scripts, MANY_QUERIES, strict=False):
        script.write_text(f"\\set aid random(1, {ACCOUNTS})\n{query.sql.replace('$1', ':aid')}\n")
    clients = SESSIONS // APPLICATIONS
    for number in range(APPLICATIONS):
        own = (scripts * 2)[number * QUERIES // APPLICATIONS :][: QUERIES // 2]
        cluster.spawn(
            *("pgbench", "--no-vacuum", "--client", clients, "--rate", clients * RATE, "--time", 86400),
            *(f"--file={script}" for script in own),
            env={"PGAPPNAME": f"load {number}"},
        )
    wait_until(lambda: cluster.value(LIVE) == SESSIONS, "all sessions to connect", timeout=180)


def measure(lab: Lab) -> Iterator[Table]:
    table, seconds = lab.headlines(), SECONDS * min(lab.effort, 1)
    with contextlib.ExitStack() as stack:
        clusters = [
            stack.enter_context(lab.cluster(with_waitscope(server)[1], max_connections=SESSIONS + 10))
            for server in STOCK_SERVERS
        ]
        for cluster in clusters:
            start_load(cluster)
        sql = "SELECT pid FROM waitscope_sessions WHERE backend_type = 'waitscope worker'"
        workers = [cluster.value(sql) for cluster in clusters]
        start, before = time.monotonic(), list(map(cpu_seconds, workers))
        time.sleep(seconds)
        used = [cpu_seconds(pid) - earlier for pid, earlier in zip(workers, before, strict=True)]
        shares = [100 * each / (time.monotonic() - start) for each in used]
        for cluster in clusters:
            sessions, warnings = cluster.value(LIVE), cluster.column("SELECT message FROM waitscope_warnings")
            if sessions != SESSIONS or warnings:
                raise ToolError(f"the worker did not do all its work: {sessions} sessions, and {warnings}.")
    # One run gives no interval, so a tenth either way counts as noise.
    verdict = worst(within(0.9 * share, 1.1 * share, LIMIT) for share in shares)
    label = "The worker with 1,000 sessions, of a core"
    table.add(label, *(f"{share:.2f}%" for share in shares), f"{LIMIT}%", verdict)
    yield table
