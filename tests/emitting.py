"""Exact numbers of waits from modules/emitter.c, and the figures that they should show up in."""

from harness import Cluster, Session

EVENT = "BaseBackupThrottle"
"""What `emit` waits for. No process of a test's server does so by itself."""


def with_emitter(cluster: Cluster) -> Cluster:
    cluster.create_module_functions("emitter")
    return cluster


def emit(session: Session, count: int, microseconds: int = 0) -> None:
    session.execute(f"SELECT emit(emitter_event(), {count}, {microseconds})")


def calls(cluster: Cluster, pid: int, event: str = EVENT) -> int:
    """One process's count. The event's case, which differs between versions, does not matter."""
    sql = "SELECT sum(calls)::int8 FROM waitscope_session_waits WHERE pid = %s AND wait_event ILIKE %s"
    return cluster.value(sql, pid, event) or 0


def total_calls(cluster: Cluster, event: str = EVENT) -> int:
    return cluster.value("SELECT sum(calls)::int8 FROM waitscope_waits WHERE wait_event = %s", event) or 0


def session_row(cluster: Cluster, pid: int) -> dict:
    return cluster.row("SELECT * FROM waitscope_sessions WHERE pid = %s", pid)


def traced(cluster: Cluster, pid: int, event: str = EVENT) -> list[dict]:
    """The waits for an event in one process's ring."""
    return cluster.rows(
        "SELECT t.* FROM waitscope_sessions s, waitscope_trace(s.session_id) t"
        " WHERE s.pid = %s AND t.kind = 'wait' AND t.wait_event = %s",
        pid,
        event,
    )
