"""Staging work within a window of history, and knowing how long it took without asking waitscope."""

import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from harness import Cluster, Session, wait_until


@dataclass
class Window:
    """Whole seconds. `until` is known once the work has ended."""

    since: datetime
    until: datetime

    @property
    def seconds(self) -> float:
        return (self.until - self.since).total_seconds()

    @property
    def options(self) -> tuple[str, ...]:
        return ("--since", self.since.isoformat(), "--until", self.until.isoformat())

    @property
    def variables(self) -> dict[str, str]:
        """As the recipes name it."""
        return {"FROM": self.since.isoformat(), "TO": self.until.isoformat()}


def next_second(cluster: Cluster) -> datetime:
    """Returns the end of a second of history that has only just ended, so what follows is all after it."""
    end = datetime.fromtimestamp(math.ceil(time.time()), timezone.utc)
    time.sleep(max(0, end.timestamp() - time.time()))

    def has_ended() -> bool:
        rows = cluster.cli("history", "--by", "type", "--last", "5s")
        return bool(rows) and moment(rows[-1]["at"]) >= end

    wait_until(has_ended, "history to have the last second")
    return end


def moment(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


@contextmanager
def window(cluster: Cluster, after: Window | None = None) -> Iterator[Window]:
    """A window that holds all that is done in the block. History has it by the time the block is left."""
    since = after.until if after else next_second(cluster)
    staged = Window(since, since)
    yield staged
    staged.until = next_second(cluster)


def together(*jobs: Callable[[], Any]) -> list[Any]:
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


def repeat(session: Session, sql: str, times: int, seconds: float = 0) -> float:
    """Runs a statement so many times, evenly over so long. Returns the milliseconds that it took."""
    start, waited = time.monotonic(), 0.0
    for done in range(times):
        time.sleep(max(0, start + seconds * done / times - time.monotonic()))
        before = time.monotonic()
        session.execute(sql)
        waited += time.monotonic() - before
    return 1000 * waited


@contextmanager
def sharing_a_core(pid: int, neighbours: int) -> Iterator[None]:
    """Keeps a process to one core, with so many busy loops."""
    cores = os.sched_getaffinity(pid)
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(neighbours)]
    try:
        for process in (pid, *(loop.pid for loop in loops)):
            os.sched_setaffinity(process, {min(cores)})
        # Otherwise a kernel that groups by terminal session gives it as much as all of them.
        with suppress(FileNotFoundError):
            Path(f"/proc/{pid}/autogroup").write_text("10")
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()
        os.sched_setaffinity(pid, cores)


def listen_on_loopback(cluster: Cluster) -> str:
    """Before its start. Each cluster has the same port, so this one takes an address for itself."""
    address = f"127.{os.getpid() >> 16 & 255}.{os.getpid() >> 8 & 255}.{os.getpid() % 254 + 1}"
    cluster.configure(listen_addresses=address)
    with (cluster.datadir / "pg_hba.conf").open("a") as rules:
        rules.write("host all all 127.0.0.0/8 trust\n")
    return address


def objects(cluster: Cluster, period: Window, only: str | None = None, named: str = "") -> list[Any]:
    """The rows of `waitscope_objects`, once the names have come: all of them, or this one."""

    def with_names() -> list[Any] | None:
        rows = cluster.rows("SELECT * FROM waitscope_objects(%s, %s, %s)", period.since, period.until, only)
        names = {row["relname"] or "" for row in rows}
        lacks = named not in names if named else any(name.split(" ")[-1].isdigit() for name in names)
        return None if lacks else rows

    return wait_until(with_names, "the relations to be named")


@contextmanager
def stopped(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: "\nState:\tT" in Path(f"/proc/{pid}/status").read_text(), f"{pid} to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def damage(history: Path, files: str = "**/*.wsh", byte: int = -1) -> Path:
    """Flips a bit in each of these files of a folder of history."""
    for path in history.glob(files):
        data = bytearray(path.read_bytes())
        data[byte] ^= 1
        path.write_bytes(data)
    return history
