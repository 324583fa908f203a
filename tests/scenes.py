"""Things that happen on a server, for the command line to show."""

import re
import signal
from dataclasses import dataclass

from harness import Cluster, Pending, Session, wait_until

HOSTILE = '=1+1 \x1b]0;x\x07\x9b31m\u202e</code><script>x=1</script>"};,'
"""A formula, terminal escapes, a reordering mark, markup and delimiters, in under 64 bytes."""

ACTIVE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def hostile_session(cluster: Cluster) -> Session:
    """A tracing session whose role, application and last statement all hold `HOSTILE`."""
    quoted = '"' + HOSTILE.replace('"', '""') + '"'
    if not cluster.rows("SELECT 1 FROM pg_roles WHERE rolname = %s", HOSTILE):
        cluster.execute(f"CREATE ROLE {quoted} SUPERUSER LOGIN")
    session = cluster.connect(capture="trace", user=HOSTILE, application_name=HOSTILE)
    session.execute(f"SELECT pg_sleep(0.01) AS {quoted}, 1, 2, 3")
    finish(cluster, session)
    return session


def finish(cluster: Cluster, session: Session) -> None:
    """A client has its answer a moment before its backend has done with the statement."""
    cluster.wait_for_event(session.pid, "ClientRead")
    wait_until(lambda: cluster.cli("sessions", "--pid", session.pid)[0]["wait_event"] == "ClientRead")


@dataclass
class LockChain:
    """An idle transaction that read a table, an ALTER TABLE behind it, and a SELECT behind that."""

    holder: Session
    alter: Session
    reader: Session
    pending: list[Pending]

    @classmethod
    def form(cls, cluster: Cluster) -> "LockChain":
        """Returns when the log of blockers has both waits."""
        cluster.execute("CREATE TABLE IF NOT EXISTS orders (id int)")
        names = ("forgotten", "migration", "shop")
        holder, alter, reader = (cluster.connect(capture="trace", application_name=name) for name in names)
        holder.execute("BEGIN")
        holder.execute("SELECT count(*) FROM orders")
        pending = [alter.start("ALTER TABLE orders ALTER id SET DEFAULT 1")]
        cluster.wait_for_event(alter.pid, "relation")
        pending.append(reader.start("SELECT id FROM orders"))
        logged = "SELECT count(DISTINCT pid) = 2 FROM waitscope_blockers WHERE pid IN (%s, %s)"
        wait_until(lambda: cluster.value(logged, alter.pid, reader.pid), "both waits to be logged")
        return cls(holder, alter, reader, pending)

    def release(self, cluster: Cluster) -> None:
        self.holder.execute("COMMIT")
        for statement in self.pending:
            statement.result()
        wait_until(
            lambda: not cluster.rows("SELECT 1 FROM waitscope_blockers WHERE ongoing"), "the log to close"
        )


def kill_everything(cluster: Cluster) -> None:
    """As a power cut would: no process gets to notice that another has gone."""
    cluster.expect_crash()
    cluster.signal_all(signal.SIGSTOP)
    cluster.signal_all(signal.SIGKILL)
    wait_until(lambda: not cluster.pids() and not cluster.running, "every process to die")
