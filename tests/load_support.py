"""The load that a server's history shows."""

from collections import Counter

from harness import Cluster, wait_until
from test_saved import blocks_of

TOTALS_BLOCK = 3


def next_seconds(cluster: Cluster, count: int = 1) -> Counter[str]:
    """The mean active sessions by event, in lower case, over the next points of the history.

    A point with no load at all has no row, so a client's sleep spans them. That is left out.
    """
    with cluster.connect(capture="stats") as pacer:
        pacer.start("SELECT emit(emitter_event(), 100000, 10000)")
        points = "SELECT DISTINCT at FROM waitscope_history WHERE at > %s ORDER BY at"
        now = cluster.value("SELECT clock_timestamp()")
        wait_until(lambda: len(cluster.column(points, now)) > count, "more history")
        times = cluster.column(points, now)
    sql = "SELECT wait_event, active_sessions FROM waitscope_history WHERE at > %s AND at <= %s"
    load: Counter[str] = Counter()
    for row in cluster.rows(sql, times[0], times[count]):
        load[row["wait_event"].lower()] += row["active_sessions"] / count
    del load["basebackupthrottle"]
    return load


def load_so_far(cluster: Cluster) -> Counter[str]:
    """The seconds of finished active waits and `CPU*` by type of process, which only a saved file has."""
    path = cluster.folder / "load.waitscope"
    cluster.cli_raw("save", path)
    load: Counter[str] = Counter()
    for kind, _, records in blocks_of(path):
        for totals in records if kind == TOTALS_BLOCK else []:
            waited = sum(waits["stats"]["total"] for waits in totals["waits"] if not waits.get("idle"))
            load[totals["backend_type"]] += (waited + totals.get("cpu", 0)) / 1e9
    return load
