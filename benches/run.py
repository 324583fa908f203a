#!/usr/bin/env python3
"""Run the benchmarks, and print Markdown tables with each target's verdict.

Start it with `make bench ARGS=...`. docs/performance.md explains the method.
"""

import argparse
import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from suite import (
    accuracy,
    connections,
    history,
    instructions,
    machine,
    micro,
    observer,
    pileups,
    sharing,
    throughput,
    tools,
    worker,
)
from suite.lab import Lab
from tooling.shell import CHECKOUT, ToolError, run_main, say
from tooling.tables import HEADLINES, Table, write_into

PAGE = CHECKOUT / "docs/performance.md"
HEADLINE_PARTS: dict[str, Callable[[Lab], Iterator[Table]]] = {
    "instructions": instructions.measure,
    "sharing": sharing.measure,
    "select": throughput.measure_select_only,
    "connections": connections.measure,
    "calls": micro.measure_calls,
    "worker": worker.measure,
}
PARTS = HEADLINE_PARTS | {
    "micro": micro.measure,
    "tools": tools.measure,
    "history": history.measure,
    "accuracy": accuracy.measure,
    "observer": observer.measure,
    "pileups": pileups.measure,
    "throughput": throughput.measure,
}
FULL_EFFORT = 4.5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"{', '.join(PARTS)}; {HEADLINES} for the first {len(HEADLINE_PARTS)}; by default all",
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--effort",
        type=float,
        default=1.0,
        help="multiplies the time spent on samples; the default is 1",
    )
    length.add_argument(
        "--full",
        dest="effort",
        action="store_const",
        const=FULL_EFFORT,
        help=f"an effort of {FULL_EFFORT:g}",
    )
    parser.add_argument(
        "--write-docs", action="store_true", help="put these parts' tables into docs/performance.md"
    )
    arguments = parser.parse_args()
    groups = {HEADLINES: list(HEADLINE_PARTS)}
    arguments.parts = [part for name in arguments.parts or PARTS for part in groups.get(name, [name])]
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}. Choose from: {', '.join(PARTS)}.")
    if not 0 < arguments.effort <= 1000:
        parser.error("--effort must be above 0 and at most 1000")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if len(os.sched_getaffinity(0)) < 2:
        raise ToolError("the benchmarks need two cores, and this process may use only one.")
    # So that the servers are stopped, as after an interrupt.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def publish(table: Table, source: str = "") -> None:
        print(f"## {table.title}\n\n{table.markdown()}\n", flush=True)
        if arguments.write_docs and table.marker:
            write_into(PAGE, table, source)

    with contextlib.closing(Lab(arguments.effort)) as lab:
        # In the manual it describes the run that all the headline figures are from.
        described = machine.describe(lab)
        publish(
            described if HEADLINE_PARTS.keys() <= set(arguments.parts) else replace(described, marker=None)
        )
        for name in arguments.parts:
            started = time.monotonic()
            for table in PARTS[name](lab):
                publish(table, "" if name in HEADLINE_PARTS else machine.in_short(lab))
            say(f"{name} took {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    run_main(main)
