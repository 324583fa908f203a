"""Running under callgrind, and reading its counts."""

import re
from collections import Counter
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


def by_function(dump: Path) -> Counter[str]:
    """Return each function's own instructions."""
    text = dump.read_text(errors="replace")
    names = dict(re.findall(r"^c?fn=(\(\d+\)) (.*)", text, re.MULTILINE))
    column = len(re.findall(r"^positions: (.*)", text, re.MULTILINE)[0].split())
    counts: Counter[str] = Counter()
    # The line after `calls=` is the cost of the function that is called.
    for part in re.sub(r"(?m)^calls=.*\n.*\n", "", text).split("\nfn=")[1:]:
        costs = (line.split() for line in re.findall(r"^[\d+*-].*", part, re.MULTILINE))
        counts[names[part.split()[0]]] += sum(int(cost[column]) for cost in costs if len(cost) > column)
    return counts
