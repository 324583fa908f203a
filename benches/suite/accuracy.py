"""WAL syncs as waitscope and a sampler see them in one run, against the server's own counters."""

from collections.abc import Iterator

from harness import Cluster, wait_until
from suite.lab import Configuration, Lab
from tooling.tables import Table

BOTH = Configuration("stock", "both", "waitscope, pg_wait_sampling", "stats")
INSERT = "INSERT INTO pgbench_history VALUES (1, 1, 1, 1, now())"
OURS = "SELECT sum(calls), sum(total_ms) FROM waitscope_waits WHERE wait_event ILIKE 'WALSync'"
SAMPLED = """
    SELECT sum(count), sum(count) * current_setting('pg_wait_sampling.profile_period')::int
    FROM pg_wait_sampling_profile WHERE event ILIKE 'WALSync'
"""


def truth_query(cluster: Cluster) -> tuple[str, str]:
    if cluster.server.major >= 18:
        return "pg_stat_io", "SELECT sum(fsyncs), sum(fsync_time) FROM pg_stat_io WHERE object = 'wal'"
    return "pg_stat_wal", "SELECT wal_sync, wal_sync_time FROM pg_stat_wal"


def reading(cluster: Cluster, sql: str) -> tuple[float, float]:
    row = cluster.row(f"SELECT * FROM ({sql}) AS figures(count, ms)")
    return float(row["count"] or 0), float(row["ms"] or 0)


def measure(lab: Lab) -> Iterator[Table]:
    settings = {"fsync": "on", "track_wal_io_timing": "on", "wal_writer_delay": "10s"}
    with lab.cluster(BOTH, **settings) as cluster:
        cluster.execute("CREATE EXTENSION pg_wait_sampling")
        # A session reports to the server's counters when it exits, and a restart leaves none.
        cluster.restart()
        truth, sql = truth_query(cluster)
        queries = {f"`{truth}`": sql, "waitscope": OURS, "pg_wait_sampling": SAMPLED}
        before = {name: reading(cluster, sql) for name, sql in queries.items()}
        cluster.pgbench("-c", 2, "-T", max(1, round(2 * lab.effort)), script=INSERT)
        clients = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench'"
        wait_until(lambda: not cluster.rows(clients), "pgbench's sessions to end")
        after = {name: reading(cluster, sql) for name, sql in queries.items()}

    gained = {name: [b - a for a, b in zip(before[name], after[name], strict=True)] for name in queries}
    true_count, true_ms = gained[f"`{truth}`"]
    table = Table("accuracy", "WAL syncs", ["Seen by", "Syncs or samples", "Off by", "Time, ms", "Off by"])
    table.add(f"`{truth}`", f"{true_count:,.0f}", "", f"{true_ms:,.1f}")
    for name in ("waitscope", "pg_wait_sampling"):
        count, ms = gained[name]
        table.add(
            name, f"{count:,.0f}", f"{count / true_count - 1:+.2%}", f"{ms:,.1f}", f"{ms / true_ms - 1:+.2%}"
        )
    yield table
