"""What a month of history takes on disk, and how long a question about it takes. It needs no server.

benches/history.rs puts a made-up workload through the real recorder and writer. To save time, only the
minutes at the windows' ends are recorded second by second, and the last two hours of the usual workload,
which the sizes are from. The rest of the last day is recorded by the minute and the days before by the hour,
which is the finest that is read of them.
"""

import contextlib
import itertools
import json
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from harness import run
from suite.lab import Lab
from tooling.shell import CHECKOUT
from tooling.tables import Table, verdict

MINUTE, HOUR, DAY = 60, 3600, 86400
MIDNIGHT = 20_000 * DAY
NOW = MIDNIGHT + HOUR + 50 * MINUTE + 30
"""Late in an hour and within a minute, so that windows have ragged ends and many minutes are not packed."""
ROUNDS = 3
MB = 1e6
MOST_MEMORY_MB = 100
GROUPINGS = [
    *("event", "query", "application", "session", "query,application"),
    "event,query,database,user,application,client,backend_type,session",
]


@dataclass(frozen=True)
class Window:
    name: str
    since: int
    until: int
    chart_step: int
    target_ms: int


WINDOWS = [
    Window("The last hour", NOW - HOUR, NOW, MINUTE, 50),
    Window("An earlier hour", MIDNIGHT + 30, MIDNIGHT + HOUR + 30, MINUTE, 50),
    Window("The last day", NOW - DAY, NOW, 10 * MINUTE, 200),
    Window("The last month", NOW - 30 * DAY, NOW, 6 * HOUR, 500),
]


@dataclass(frozen=True)
class Month:
    program: Path
    data: Path
    writing_ms: float
    """For each second."""

    def daily_megabytes(self, kind: str, start: int, hours: int) -> float:
        """From the file that begins at `start`, and holds so many hours."""
        (path,) = self.data.rglob(f"{kind}-{start}-*.wsh")
        return path.stat().st_size * 24 / hours / MB

    def ask(self, window: Window, step: int, what: str) -> tuple[float, float]:
        """Milliseconds of the processor and megabytes, in a new process."""
        command = (self.program, "ask", self.data, window.since, window.until, step, what)
        answers = [[*map(float, run(*command).stdout.split())] for _ in range(ROUNDS)]
        milliseconds, kilobytes, rows, watched = map(statistics.median, zip(*answers, strict=True))
        if not rows or not 0 <= watched - (window.until - window.since) <= 2 * MINUTE:
            raise RuntimeError(f"{window.name} by {what} gave {rows:g} rows for {watched:g} s")
        return milliseconds, kilobytes * 1024 / MB


def build() -> Path:
    options = ("--bench=history", "--features=synthetic", "--no-run", "--message-format=json")
    lines = run("cargo", "bench", *options, cwd=CHECKOUT).stdout.splitlines()
    return Path([path for line in lines if (path := json.loads(line).get("executable"))][-1])


@contextlib.contextmanager
def month(program: Path, scale: int) -> Iterator[Month]:
    far = (NOW - 30 * DAY) // HOUR * HOUR
    lengths = {far: MINUTE, far + HOUR: HOUR, MIDNIGHT - DAY: MINUTE}
    for edge in {end // MINUTE * MINUTE for it in WINDOWS for end in (it.since, it.until)}:
        lengths |= {edge: 1, edge + MINUTE: MINUTE}
    if scale == 1:
        lengths = {start: length for start, length in lengths.items() if start <= MIDNIGHT}
    starts = sorted(start for start in lengths if start < NOW)
    stretches = [(start, end, lengths[start]) for start, end in itertools.pairwise([*starts, NOW])]
    with tempfile.TemporaryDirectory(prefix="waitscope-bench-", dir="/dev/shm") as folder:
        data = Path(folder, "data")
        data.mkdir()
        spent = run(program, "write", data, folder, scale, *itertools.chain(*stretches)).stdout.split()
        yield Month(program, data, float(spent[-1]) / (NOW - starts[-1]))


def sizes(usual: Month) -> Table:
    table = Table("history-size", "History on disk", ["What", "Takes", "Target", "Verdict"])
    for kind, start, hours, target in [
        ("seconds", MIDNIGHT, 1, 60),
        ("minutes", MIDNIGHT, 1, 10),
        ("hours", MIDNIGHT, 1, None),
        ("texts", MIDNIGHT - DAY, 24, None),
    ]:
        found = usual.daily_megabytes(kind, start, hours)
        judged = (f"{target} MB", verdict(found <= target)) if target else ()
        table.add(f"A day of {kind}", f"{found:.2f} MB", *judged)
    table.add("Thinning, encoding and saving a second", f"{usual.writing_ms:.1f} ms")
    return table


def speeds(usual: Month, large: Month) -> Table:
    headings = ["Slowest question", "Usual", "Ten times the cells", "Most memory", "Target", "Verdict"]
    table = Table("history-speed", "Questions to history", headings)
    for window in WINDOWS:
        for name, step, questions in [
            ("grouped any way", 0, GROUPINGS),
            ("queries or waits", 0, ["queries", "waits"]),
            (f"in steps of {window.chart_step // MINUTE} min", window.chart_step, GROUPINGS[:3]),
        ]:
            found = [[it.ask(window, step, what) for what in questions] for it in (usual, large)]
            small_ms, large_ms = (max(ms for ms, _ in it) for it in found)
            memory = max(megabytes for it in found for _, megabytes in it)
            is_met = small_ms <= window.target_ms and large_ms <= 10 * small_ms and memory < MOST_MEMORY_MB
            figures = f"{small_ms:.0f} ms", f"{large_ms:.0f} ms", f"{memory:.0f} MB"
            table.add(f"{window.name}, {name}", *figures, f"{window.target_ms} ms", verdict(is_met))
    return table


def views(lab: Lab, usual: Month) -> Table:
    """By the wall clock, as a browser would wait for them."""
    table = Table(
        "explorer", "A view of the explorer", ["Slowest view", "Takes", "Size", "Target", "Verdict"]
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(address: str) -> tuple[float, float]:
        start = time.perf_counter()
        with direct.open(address) as answer:
            page = answer.read()
        if b'id="mean"' not in page:
            raise RuntimeError(f"{address} shows no load")
        return 1000 * (time.perf_counter() - start), len(page) / 1000

    command = [str(lab.server("stock").product.cli), "ui", "-D", str(usual.data)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as ui,
        contextlib.ExitStack() as end,
    ):
        end.callback(ui.kill)
        assert ui.stdout
        base = ui.stdout.readline().strip()
        for window, target_ms in ((WINDOWS[2], 300), (WINDOWS[3], 1000)):
            since, until = (
                f"{datetime.fromtimestamp(it, timezone.utc):%FT%TZ}" for it in (window.since, window.until)
            )
            for name, states in (
                ("sliced by event or application", ["by=event", "by=application"]),
                ("sliced by query", ["by=query"]),
                ("with one event open", ["event=Lock:transactionid"]),
            ):
                found = [
                    [fetch(f"{base}?since={since}&until={until}&{it}") for _ in range(5)] for it in states
                ]
                taken, size = (
                    max(statistics.median(it[n] for it in tries) for tries in found) for n in (0, 1)
                )
                judged = f"{target_ms} ms, 500 kB", verdict(taken <= target_ms and size <= 500)
                table.add(f"{window.name}, {name}", f"{taken:.0f} ms", f"{size:.0f} kB", *judged)
    return table


def measure(lab: Lab) -> Iterator[Table]:
    program = build()
    with month(program, 1) as usual, month(program, 10) as large:
        yield sizes(usual)
        yield speeds(usual, large)
        yield views(lab, usual)
