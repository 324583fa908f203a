"""What the command line's repeated reads cost beside a plain copy, and what an export holds."""

import contextlib
import ctypes
import fcntl
import os
import pty
import statistics
import struct
import subprocess
import tempfile
import termios
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Product, memory_kb
from suite.lab import Lab
from tooling.tables import Table, verdict

EVENTS, CELL_BYTES, ROUNDS = 16, 1024, 9
STATS, TRACE = 1, 2
TOP_INTERVAL = 0.05


@contextlib.contextmanager
def host(product: Product, sessions: int, level: int, waits: int) -> Iterator[Path]:
    """Make a segment whose live sessions have each waited so often, and give its path."""
    library = ctypes.CDLL(str(product.library))

    def call(name: str, *arguments: object) -> None:
        if getattr(library, f"waitscope_{name}")(*arguments) != 0:
            raise RuntimeError(f"waitscope_{name} failed")

    with tempfile.TemporaryDirectory(prefix="waitscope-bench-", dir="/dev/shm") as folder:
        directory, kind = ctypes.create_string_buffer(folder.encode()), ctypes.create_string_buffer(b"bench")
        segment, writers = ctypes.c_void_p(), [ctypes.c_void_p() for _ in range(sessions)]
        config = struct.pack("NPPQQ", 40, ctypes.addressof(directory), 0, 256 << 20, 32 << 20)
        call("segment_create", config, ctypes.byref(segment))
        for writer in writers:
            call("writer_open", segment, struct.pack("NP", 16, ctypes.addressof(kind)), ctypes.byref(writer))
            call("writer_set_level", writer, level)
            for wait in range(waits):
                call("writer_begin", writer, 0x0A000000 + wait % EVENTS)
                call("writer_end", writer)
        yield next(Path(folder).iterdir())
        for writer in writers:
            call("writer_close", writer)
        call("segment_close", segment)


def cpu_seconds(pid: int) -> float:
    """Read the clock that clock_getcpuclockid gives."""
    return time.clock_gettime(~pid << 3 | 2)


def copier(sessions: int) -> Callable[[], float]:
    source = bytearray(os.urandom(sessions * EVENTS * CELL_BYTES))
    copy = memoryview(bytearray(source))

    def measure() -> float:
        start = time.perf_counter()
        copy[:] = source
        return time.perf_counter() - start

    return measure


@contextlib.contextmanager
def scraper(product: Product, path: Path) -> Iterator[Callable[[], float]]:
    command: list[str | Path] = [product.cli, "serve", "--file", path, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        url = server.stderr.readline().split()[-1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def measure() -> float:
            start = cpu_seconds(server.pid)
            opener.open(url).read()
            return cpu_seconds(server.pid) - start

        try:
            yield measure
        finally:
            server.kill()


@contextlib.contextmanager
def refresher(product: Product, path: Path) -> Iterator[Callable[[], float]]:
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command: list[str | Path] = [
        product.cli,
        "top",
        "--file",
        path,
        "--interval",
        f"{TOP_INTERVAL * 1000:.0f}ms",
    ]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal) as top:

        def await_refreshes(count: int) -> float:
            """Each refresh ends by hiding the cursor."""
            drawn = b""
            while drawn.count(b"\x1b[?25l") < count:
                drawn += os.read(screen, 1 << 16)
            return cpu_seconds(top.pid)

        def measure() -> float:
            termios.tcflush(screen, termios.TCIFLUSH)
            start = await_refreshes(1)
            return (await_refreshes(3) - start) / 3

        try:
            yield measure
        finally:
            top.kill()
    os.close(screen)
    os.close(terminal)


def export_memory(product: Product, waits: int) -> int:
    """The most private memory, in kB, that is seen while the export's output is read."""
    with host(product, 1, TRACE, waits) as path:
        command: list[str | Path] = [product.cli, "export", "--format", "perfetto", "--file", path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as export:
            assert export.stdout
            most = 0
            while export.stdout.read(1 << 18):
                most = max(most, memory_kb(export.pid))
            return most


def measure(lab: Lab) -> Iterator[Table]:
    product, samples = lab.server("stock").product, {}
    for sessions in (100, 1000):
        with (
            host(product, sessions, STATS, 4 * EVENTS) as path,
            scraper(product, path) as scrape,
            refresher(product, path) as refresh,
        ):
            copy = copier(sessions)
            rounds = [(copy(), scrape(), copy(), refresh()) for _ in range(ROUNDS)]
        samples[sessions] = [statistics.median(column) for column in zip(*rounds, strict=True)]

    table = Table("tools", "The command line", ["What", "Small", "Large", "Target", "Verdict"])
    (_, _, small_copy, _), (_, _, large_copy, _) = samples.values()
    table.add("A copy of the statistics", f"{small_copy * 1e3:.2f} ms", f"{large_copy * 1e3:.2f} ms")
    for label, column in (("A scrape of `serve`", 1), ("A refresh of `top`", 3)):
        small, large = (medians[column] for medians in samples.values())
        cells = [
            f"{it * 1e3:.2f} ms, {it / copy:.1f}x" for it, copy in ((small, small_copy), (large, large_copy))
        ]
        is_met = max(small / small_copy, large / large_copy) <= 5 and large <= 11 * small
        table.add(label, *cells, f"5x, and linear; grows {large / small:.1f}x", verdict(is_met))
    few, many = export_memory(product, 100_000), export_memory(product, 1_000_000)
    table.add(
        "Private memory of `export`", f"{few:,} kB", f"{many:,} kB", "no growth", verdict(many <= 1.1 * few)
    )
    yield table
