"""Running under callgrind, and reading its counts."""

import re
from pathlib import Path


def command(out_file: Path, *options: str) -> list[str]:
    return ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={out_file}", *options]


def totals(dump: Path) -> dict[str, int] | None:
    """Return a dump's counts by event, such as `Ir` for instructions, or None if it is not yet whole."""
    text = dump.read_text(errors="replace") if dump.exists() else ""
    events = re.search(r"^events: (.*)\n", text, re.MULTILINE)
    counts = re.search(r"^totals: (.*)\n", text, re.MULTILINE)
    if not events or not counts:
        return None
    return dict(zip(events[1].split(), map(int, counts[1].split()), strict=False))


def instructions(dump: Path) -> int:
    counts = totals(dump)
    assert counts, f"callgrind did not finish {dump}"
    return counts["Ir"]
