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
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import run
from suite.lab import Lab
from suite.tables import Table, verdict
from tooling.shell import CHECKOUT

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
    for edge in {time // MINUTE * MINUTE for it in WINDOWS for time in (it.since, it.until)}:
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


def measure(_: Lab) -> Iterator[Table]:
    program = build()
    with month(program, 1) as usual, month(program, 10) as large:
        yield sizes(usual)
        yield speeds(usual, large)
