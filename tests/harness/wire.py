"""A client that sends exactly the protocol messages that a test gives it, and when it gives them.

with Wire(cluster) as wire:
    assert wire.ask(parse("SELECT 1"), bind(), execute(), SYNC) == "12DCZ"
"""

import socket
import struct

from harness.cluster import Cluster
from harness.postmaster import PORT
from harness.system import PATIENCE, is_running, wait_until

PROTOCOL_3 = 3 << 16


def message(kind: str, body: bytes = b"") -> bytes:
    return kind.encode() + struct.pack("!i", len(body) + 4) + body


def strings(*texts: str) -> bytes:
    return b"".join(text.encode() + b"\0" for text in texts)


def query(sql: str) -> bytes:
    return message("Q", strings(sql))


def parse(sql: str, name: str = "") -> bytes:
    return message("P", strings(name, sql) + struct.pack("!h", 0))


def bind(name: str = "", portal: str = "", values: tuple[str, ...] = ()) -> bytes:
    packed = b"".join(struct.pack("!i", len(value.encode())) + value.encode() for value in values)
    return message("B", strings(portal, name) + struct.pack("!hh", 0, len(values)) + packed + b"\0\0")


def execute(portal: str = "", rows: int = 0) -> bytes:
    return message("E", strings(portal) + struct.pack("!i", rows))


def extended(sql: str) -> bytes:
    """Parse, Bind and Execute, with no Sync."""
    return parse(sql) + bind() + execute()


def copy_data(text: str) -> bytes:
    return message("d", text.encode())


SYNC, FLUSH, COPY_DONE = message("S"), message("H"), message("c")


class Wire:
    """A superuser's session that traces. `options` are more settings, as libpq's parameter takes them.

    `route` is a source and a destination address for TCP; libpq cannot choose the first. `more` is sent at
    the start: `database`, `application_name`, or another `user`, who collects as the server says.
    """

    def __init__(
        self, cluster: Cluster, options: str = "", route: tuple[str, str] | None = None, **more: str
    ) -> None:
        if route:
            self._socket = socket.create_connection((route[1], PORT), PATIENCE, (route[0], 0))
        else:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(PATIENCE)
            self._socket.connect(f"{cluster.socket_dir}/.s.PGSQL.{PORT}")
        self._input = self._socket.makefile("rb")
        self.pid = 0
        self.errors: list[str] = []
        """The SQLSTATE of each error so far."""
        given = (
            {"options": options, **more}
            if "user" in more
            else {"user": "postgres", "options": f"-c waitscope.capture=trace {options}", **more}
        )
        parameters = strings(*(text for pair in given.items() for text in pair), "")
        self.ask(message("", struct.pack("!i", PROTOCOL_3) + parameters))

    def send(self, *messages: bytes) -> None:
        """Send them in one write, so that the server does not wait in between."""
        self._socket.sendall(b"".join(messages))

    def read(self, until: str = "Z") -> str:
        """Return the types of the messages up to one of type `until`, without notices and settings."""
        kinds = ""
        while not kinds.endswith(until):
            head = self._input.read(5)
            assert len(head) == 5, f"the server hung up after {kinds!r}, with errors {self.errors}"
            kind, body = chr(head[0]), self._input.read(struct.unpack("!i", head[1:])[0] - 4)
            if kind == "K":
                (self.pid,) = struct.unpack_from("!i", body)
            if kind == "E":
                self.errors += [field[1:].decode() for field in body.split(b"\0") if field.startswith(b"C")]
            if kind not in "NS":
                kinds += kind
        return kinds

    def ask(self, *messages: bytes, until: str = "Z") -> str:
        self.send(*messages)
        return self.read(until)

    def __enter__(self) -> "Wire":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._input.close()
        self._socket.close()
        if failure is None:
            wait_until(lambda: not is_running(self.pid), f"backend {self.pid} to exit")
