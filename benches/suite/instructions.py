"""What a statement costs on the stock servers, in instructions and locked operations."""

import itertools
from collections.abc import Iterator, Sequence

from suite.counting import LOCKED_OPERATIONS, Count, Counts
from suite.lab import STOCK_SERVERS, Lab, unloaded, with_query_ids, with_statements, with_waitscope
from suite.workloads import ROTATION, SELECT_ONLY, SIMPLE_SELECT, TRANSFERS
from tooling.tables import Table, within, worst

COUNTED = (SELECT_ONLY, SIMPLE_SELECT, TRANSFERS, ROTATION)
WHOLE, PERCENT, RATIO = "{:+,.0f}", "{:+.2f}%", "{:.2f}"
# Each has one configuration for each server.
UNLOADED, IDS, PEER = (
    [each(it) for it in STOCK_SERVERS] for each in (unloaded, with_query_ids, with_statements)
)
OFF, STATS, TRACE = zip(*map(with_waitscope, STOCK_SERVERS), strict=True)


def judged(figures: Sequence[Count], form: str, target: str, limit: float) -> list[str]:
    verdict = worst(within(each.low, each.high, limit) for each in figures)
    return [*(form.format(each.value) for each in figures), target, verdict]


def headlines(lab: Lab, counts: Counts) -> Table:
    table, select = lab.headlines(), [SELECT_ONLY] * len(STOCK_SERVERS)
    shares = list(map(counts.share, OFF, UNLOADED, select))
    table.add("Prepared `SELECT` at off, instructions", *judged(shares, PERCENT, "0.5%", 0.5))
    for label, ours, workload, limit in (
        ("Prepared `SELECT`", STATS, SELECT_ONLY, 0.5),
        ("The same at trace", TRACE, SELECT_ONLY, 0.63),
        ("TPC-B", STATS, TRANSFERS, 0.6),
        ("500 queries in rotation", STATS, ROTATION, 1),
    ):
        ratios = [counts.ratio(*each, workload) for each in zip(ours, PEER, UNLOADED, strict=True)]
        table.add(
            f"{label}, times pg_stat_statements' instructions", *judged(ratios, RATIO, f"{limit:g}", limit)
        )
    locked = [
        counts.added(*each, SELECT_ONLY, LOCKED_OPERATIONS) for each in zip(STATS, UNLOADED, strict=True)
    ]
    # The limit is what rounds to 0.0.
    table.add("Hot query, locked operations", *judged(locked, "{:+.1f}", "none", 0.05))
    return table


def details(lab: Lab, counts: Counts) -> Table:
    """All that the headline figures are measured against."""
    table = Table("statement", "Instructions", ["Instructions", "With", *lab.versions()])
    for label, workload, compared in (
        ("Prepared `SELECT`", SELECT_ONLY, (IDS, STATS, TRACE, PEER)),
        ("The same in the simple protocol", SIMPLE_SELECT, (IDS, OFF, STATS, TRACE, PEER)),
        ("A TPC-B transaction", TRANSFERS, (STATS, PEER)),
        ("One of 500 queries in rotation", ROTATION, (STATS, PEER)),
    ):
        share = 1 / len(workload.transaction) if workload == ROTATION else 1
        table.add(label, "nothing", *(f"{counts.of(each, workload).value * share:,.0f}" for each in UNLOADED))
        for ours in compared:
            is_beyond_ids = not workload.is_prepared and ours != IDS
            added = map(counts.added, ours, IDS if is_beyond_ids else UNLOADED, itertools.repeat(workload))
            name = ours[0].name + (", beyond query ids" if is_beyond_ids else "")
            table.add("", name, *(WHOLE.format(each.value * share) for each in added))
    return table


def measure(lab: Lab) -> Iterator[Table]:
    counts = Counts(lab, dict.fromkeys([*UNLOADED, *IDS, *PEER, *OFF, *STATS, *TRACE], COUNTED))
    yield headlines(lab, counts)
    yield details(lab, counts)
