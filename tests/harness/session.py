"""A connection to a cluster."""

import contextlib
import os
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import psycopg
from psycopg.rows import dict_row

from harness.system import PATIENCE, is_running, wait_until

Row = dict[str, Any]


class Pending:
    """A statement that runs in the background."""

    def __init__(self, session: "Session", sql: str, parameters: Sequence[object]) -> None:
        self._future: Future[list[Row]] = Future()
        threading.Thread(target=self._run, args=(session, sql, parameters), daemon=True).start()

    def _run(self, session: "Session", sql: str, parameters: Sequence[object]) -> None:
        try:
            self._future.set_result(session.rows(sql, *parameters))
        except Exception as error:
            self._future.set_exception(error)

    def done(self) -> bool:
        return self._future.done()

    def result(self, timeout: float = PATIENCE) -> list[Row]:
        """Wait for its rows, or raise its error."""
        return self._future.result(timeout)


class Session:
    """Autocommit, with rows as dicts.

    Parameters follow the statement: `session.value("SELECT %s + %s", 1, 2)`. A statement without any goes by
    the simple protocol, and one with some by the extended one. Nothing is prepared behind a test's back.
    """

    def __init__(self, **parameters: Any) -> None:
        self.connection = psycopg.connect(
            autocommit=True, row_factory=dict_row, prepare_threshold=None, **parameters
        )
        self.pid = self.connection.info.backend_pid
        self.notices: list[str] = []
        self.connection.add_notice_handler(lambda notice: self.notices.append(notice.message_primary or ""))
        self._pending: Pending | None = None

    def execute(self, sql: str, *parameters: object) -> None:
        self.connection.execute(sql, parameters or None)

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        """Return the rows of the last statement in `sql`."""
        cursor = self.connection.execute(sql, parameters or None)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []

    def row(self, sql: str, *parameters: object) -> Row:
        """Return the row of a statement that must give exactly one."""
        __tracebackhide__ = True
        rows = self.rows(sql, *parameters)
        assert len(rows) == 1, f"expected one row from {sql!r} {parameters}, got {rows}"
        return rows[0]

    def value(self, sql: str, *parameters: object) -> Any:
        """Return the value of a statement that must give one row of one column."""
        __tracebackhide__ = True
        (value,) = self.row(sql, *parameters).values()
        return value

    def column(self, sql: str, *parameters: object) -> list[Any]:
        """Return the first value of each row."""
        return [next(iter(row.values())) for row in self.rows(sql, *parameters)]

    def start(self, sql: str, *parameters: object) -> Pending:
        """Start a statement in the background. `Cluster.wait_for_event` tells when it has begun to wait."""
        self._pending = Pending(self, sql, parameters)
        return self._pending

    def cancel(self) -> None:
        self.connection.cancel()

    def close(self, wait: bool = True) -> None:
        """Disconnect and, with `wait`, return only when the backend has exited."""
        if self.connection.closed:
            return
        if self._pending and not self._pending.done():
            # Its thread is inside libpq. Breaking the socket brings it out before the connection is freed.
            with contextlib.suppress(OSError, psycopg.Error):
                if wait:
                    self.cancel()
                with socket.socket(fileno=os.dup(self.connection.fileno())) as link:
                    link.shutdown(socket.SHUT_RDWR)
            wait_until(self._pending.done, "the background statement to give up")
        self.connection.close()
        if wait:
            wait_until(lambda: not is_running(self.pid), f"backend {self.pid} to exit")

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
