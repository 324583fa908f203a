"""Runs benches/micro, and judges its samples."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from suite import callgrind
from suite.lab import Lab
from tooling import builds
from tooling.shell import output
from tooling.tables import Table, verdict, within

PROGRAM = "benches/micro-benchmarks"
PROCESSES = 4
"""Each has other addresses, and so other accidents of layout. They take turns on the two cores."""
JOURNAL_KIB = 4096
COLLECTORS = ("stats", "trace", "stats, in a statement", "trace, in a statement")
HOOK_NAMES = {
    "empty": "Empty hooks",
    "floor": "Floor: two counter reads",
    "plain": "Plain C collector",
    "off": "Not collecting",
} | {name: name.capitalize() for name in COLLECTORS}


class Rounds:
    """The samples of a group. Figures are medians over the quicker half of the rounds, the less disturbed."""

    def __init__(self, rounds: list[dict[str, float]]) -> None:
        self._all = rounds
        self._kept = sorted(rounds, key=lambda samples: sum(samples.values()))[: (len(rounds) + 1) // 2]

    def value(self, name: str) -> float:
        return statistics.median(samples[name] for samples in self._kept)

    def ratio(self, name: str, base: str) -> float:
        return statistics.median(samples[name] / samples[base] for samples in self._kept)

    def excess(self, name: str, base: str) -> float:
        return statistics.median(samples[name] - samples[base] for samples in self._kept)

    def excess_over_floor(self, name: str, base: str) -> tuple[float, float, float]:
        """The lowest of any process, that of all together, and the highest."""
        length = len(self._all) // PROCESSES
        each = [Rounds(self._all[start : start + length]) for start in range(0, len(self._all), length)]
        whole, *parts = (rounds.excess(name, base) / rounds.value("floor") for rounds in (self, *each))
        return min(parts), whole, max(parts)


class Program:
    def __init__(self, lab: Lab, path: Path) -> None:
        self._lab, self._path = lab, path

    def samples(self, group: str, rounds: int, cores: list[int]) -> list[dict[str, float]]:
        values = defaultdict(list)
        for line in output(self._path, group, str(rounds), *map(str, cores)).splitlines():
            name, value, _ = line.split("\t")
            values[name].append(float(value))
        return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]

    def rounds(self, group: str, count: int, warm_up: int) -> Rounds:
        """The rounds of the warm-up are dropped. They are enough to touch each page of a ring."""
        count = max(4, round(count * self._lab.effort**0.5))
        orders = [self._lab.cores, self._lab.cores[::-1]] * (PROCESSES // 2)
        return Rounds(
            [row for cores in orders for row in self.samples(group, warm_up + count, cores)[warm_up:]]
        )

    def instructions(self, group: str) -> dict[str, float]:
        """Count each trial's instructions per operation, in its second round."""
        dumps = self._lab.folder / f"callgrind-{group}"
        counting = callgrind.command(dumps, "--toggle-collect=time_trial", "--dump-after=time_trial")
        lines = output(*counting, self._path, group, "2", *map(str, self._lab.cores)).splitlines()
        return {
            name: callgrind.instructions(Path(f"{dumps}.{number}")) / int(operations)
            for number, (name, _, operations) in enumerate((line.split("\t") for line in lines), 1)
        }


def hooks(program: Program) -> Table:
    tight, counts = program.rounds("hooks", 200, warm_up=5), program.instructions("hooks")
    headings = ["Hooks", "ns a pair", "Instructions", "Times the floor", "Target", "Verdict"]
    table = Table("hooks", "A begin and an end", headings)
    for name, label in HOOK_NAMES.items():
        ratio, judged = tight.ratio(name, "floor"), []
        if name == "off":
            to_empty = tight.ratio(name, "empty")
            judged = [f"1.5x empty hooks; is {to_empty:.2f}x", verdict(to_empty <= 1.5)]
        elif name in COLLECTORS:
            limit, to_plain = 1.2 if name.startswith("stats") else 1.3, tight.ratio(name, "plain")
            target = f"{limit:.2f}x the floor, and 0.5x plain C; is {to_plain:.2f}x"
            judged = [target, verdict(ratio <= limit and to_plain <= 0.5)]
        table.add(label, f"{tight.value(name):.1f}", f"{counts[name]:.0f}", f"{ratio:.2f}", *judged)
    return table


def harder_cases(program: Program) -> Table:
    cases = (program.rounds("mixed", 60, warm_up=64), program.rounds("cold", 150, warm_up=2))
    headings = ["Hooks", "64 events, mixed durations", "Cold caches"]
    table = Table(None, "Nanoseconds more than empty hooks", headings)
    for name in ("floor", "plain", "stats, in a statement", "trace, in a statement"):
        table.add(HOOK_NAMES[name], *(f"{case.excess(name, 'empty'):.0f}" for case in cases))
    return table


def neighbours(program: Program) -> Table:
    rounds = program.rounds("neighbours", 60, warm_up=2)
    headings = ["On the other core", "ns a pair", "Times alone", "Target", "Verdict"]
    table = Table(None, "A tracing writer with a neighbour", headings)

    def add(label: str, name: str, *judged: str) -> None:
        table.add(label, f"{rounds.value(name):.1f}", f"{rounds.ratio(name, 'alone'):.2f}", *judged)

    # Two virtual cores may be one real one. Then any neighbour costs more than the target allows.
    is_met = rounds.ratio("writer", "alone") <= 1.05
    is_the_machine = not is_met and rounds.ratio("writer", "stranger") <= 1.05
    add("Nothing", "alone")
    add("Control: a writer in another segment", "stranger")
    add("A writer in the same segment", "writer", "1.05x", "tie" if is_the_machine else verdict(is_met))
    add("A reader of its ring, napping 100 µs", "napping reader")
    add("A reader of its ring, spinning", "spinning reader")
    return table


def calls(lab: Lab, program: Program) -> Iterator[Table]:
    rounds, counts = program.rounds("calls", 400, warm_up=130), program.instructions("calls")
    headings = ["Cached 8 kB `pread`", "ns more", "Instructions more", "Times the floor", "Target", "Verdict"]
    table = Table(None, "A wrapped call", headings)
    table.add(f"Unwrapped, {rounds.value('unwrapped'):.0f} ns")
    for label, name, limit in (
        ("Between the floor's hooks", "floor hooks", None),
        ("Between our hooks, at stats", "stats hooks", None),
        ("Wrapped, outside a wait", "outside", 0.2),
        ("Wrapped, at stats, on a file that is no relation's", "no relation", 1.5),
        ("Wrapped, at stats", "stats", 1.5),
        ("Wrapped, at trace", "trace", 1.5),
    ):
        excess = rounds.excess(name, "unwrapped")
        low, ratio, high = rounds.excess_over_floor(name, "unwrapped")
        judged = [f"{limit}x", within(low, high, limit)] if limit else []
        table.add(
            label, f"{excess:.1f}", f"{counts[name] - counts['unwrapped']:.0f}", f"{ratio:.2f}", *judged
        )
    yield table

    table, (low, ratio, high) = lab.headlines(), rounds.excess_over_floor("stats", "unwrapped")
    table.add(
        "Wrapped `pread` in a wait, times the floor",
        f"{ratio:.2f}",
        "the same",
        "1.5",
        within(low, high, 1.5),
    )
    added = counts["stats"] - counts["no relation"]
    table.add(
        "Knowing that read's relation, instructions", f"{added:+.0f}", "the same", "25", verdict(added <= 25)
    )
    yield table


def readers(lab: Lab, program: Program) -> Table:
    table = Table("readers", "Readers and memory", ["What", "Measured", "Target", "Verdict"])
    drain = program.rounds("drain", 60, warm_up=2)
    speed = drain.ratio("memcpy", "drain")
    measured = f"{drain.value('drain'):.1f} ns a record, {speed:.2f} of `memcpy`'s speed"
    table.add("Draining a ring", measured, "0.25 or more", verdict(speed >= 0.25))

    seconds = program.samples("monitor", 1 + max(2, round(2 * lab.effort)), lab.cores)[1:]
    share = statistics.mean(second["share"] for second in seconds)
    table.add(
        "The monitor alone, 1,000 sessions", f"{share:.2%} of a core", "under 1%", verdict(share < 0.01)
    )

    (memory,) = program.samples("memory", 1, lab.cores)
    first, further = memory["first"] / 1024 - JOURNAL_KIB, memory["further"] / 1024
    label = "One session in 1,000 slots, besides the journal's 4 MiB"
    table.add(label, f"{first:.0f} KiB", "under 1 MiB", verdict(first < 1024))
    table.add("Each further session", f"{further:.1f} KiB", "128 KiB", verdict(further <= 128))
    return table


def measure(lab: Lab) -> Iterator[Table]:
    with builds.built(builds.LIBRARY, builds.options_for(None), PROGRAM) as folder:
        program = Program(lab, folder / PROGRAM)
        yield hooks(program)
        yield harder_cases(program)
        yield neighbours(program)
        yield readers(lab, program)


def measure_calls(lab: Lab) -> Iterator[Table]:
    with builds.built(builds.LIBRARY, builds.options_for(None), PROGRAM) as folder:
        yield from calls(lab, Program(lab, folder / PROGRAM))
