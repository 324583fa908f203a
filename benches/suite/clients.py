"""A load generator. Unlike pgbench it keeps its sessions between runs, so runs can be milliseconds long."""

import random
import re
import select
import time
from collections.abc import Callable, Iterator

from psycopg import pq
from psycopg.pq.abc import PGconn, PGresult

from harness import Cluster
from harness.postmaster import PORT
from suite.workloads import Statement, Workload
from tooling.shell import ToolError

Request = tuple[bytes, list[bytes]]
"""A prepared statement's name and its parameters, or the text of a simple query and none."""


def check(result: PGresult | None) -> None:
    if result is None or result.status == pq.ExecStatus.FATAL_ERROR:
        reason = result.error_message.decode(errors="replace") if result else "there was no result"
        raise ToolError(f"a benchmark's statement failed: {reason}")


def parameters(statement: Statement, numbers: random.Random) -> list[bytes]:
    return [b"%d" % numbers.randint(1, most) for most in statement.ranges]


class Clients:
    """Some sessions of one cluster. Any two such objects that are used alike send the same statements."""

    def __init__(self, cluster: Cluster, count: int, seed: int = 0) -> None:
        self._address = f"host={cluster.socket_dir} port={PORT} user=postgres dbname=postgres".encode()
        self._numbers = random.Random(seed)
        self._prepared: dict[Statement, bytes] = {}
        self.sessions = [self.connect() for _ in range(count)]

    def connect(self) -> PGconn:
        session = pq.PGconn.connect(self._address)
        if session.status != pq.ConnStatus.OK:
            raise ToolError(
                f"a benchmark could not connect: {session.error_message.decode(errors='replace')}"
            )
        return session

    def close(self) -> None:
        for session in self.sessions:
            session.finish()

    def execute(self, sql: str) -> None:
        """Run a statement in each session."""
        for session in self.sessions:
            check(session.exec_(sql.encode()))

    def _request(self, statement: Statement) -> Request:
        if statement not in self._prepared:
            self._prepared[statement] = name = b"s%d" % len(self._prepared)
            for session in self.sessions:
                check(session.prepare(name, statement.sql.encode()))
        return self._prepared[statement], parameters(statement, self._numbers)

    def _simple_request(self, statement: Statement) -> Request:
        values = parameters(statement, self._numbers)
        return re.sub(rb"\$(\d)", lambda number: values[int(number[1]) - 1], statement.sql.encode()), []

    def _script(self, workload: Workload, transactions: int) -> Iterator[Request]:
        request = self._request if workload.is_prepared else self._simple_request
        return iter([request(step) for _ in range(transactions) for step in workload.transaction])

    def run(
        self, workload: Workload, transactions: int, before_each: Callable[[], None] | None = None
    ) -> float:
        """Have each of the workload's clients run that many transactions, and return the seconds it took."""
        if workload.reconnects:
            started = time.perf_counter()
            for _ in range(transactions):
                self.visit(workload)
            return time.perf_counter() - started

        sessions = self.sessions[: workload.clients]
        busy = {session.socket: (session, self._script(workload, transactions)) for session in sessions}
        poller = select.poll()
        for socket in busy:
            poller.register(socket, select.POLLIN)

        def send_next(socket: int) -> None:
            session, script = busy[socket]
            if request := next(script, None):
                if before_each:
                    before_each()
                if workload.is_prepared:
                    session.send_query_prepared(*request)
                else:
                    session.send_query(request[0])
            else:
                del busy[socket]
                poller.unregister(socket)

        started = time.perf_counter()
        for socket in list(busy):
            send_next(socket)
        while busy:
            for socket, _ in poller.poll():
                session = busy[socket][0]
                check(session.get_result())
                session.get_result()  # None, once the server is ready again.
                send_next(socket)
        return time.perf_counter() - started

    def visit(self, workload: Workload) -> int:
        """Run one transaction in a session of its own, and return its process's id."""
        session = self.connect()
        pid = session.backend_pid
        for statement in workload.transaction:
            check(session.exec_params(statement.sql.encode(), parameters(statement, self._numbers)))
        session.finish()
        return pid
