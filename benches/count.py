#!/usr/bin/env python3
"""Count the instructions that one configuration adds to a workload, and keep callgrind's output.

Start it with `make count ARGS="18 stats select tpcb"`.
"""

import argparse
import contextlib
import shutil
import signal

from suite import callgrind, workloads
from suite.counting import INSTRUCTIONS, LOCKED_OPERATIONS, Block, Counts
from suite.lab import Lab, unloaded, with_query_ids, with_statements, with_waitscope
from tooling import builds
from tooling.shell import CHECKOUT, run_main

WORKLOADS = {
    "select": workloads.SELECT_ONLY,
    "simple": workloads.SIMPLE_SELECT,
    "tpcb": workloads.TRANSFERS,
    "rotation": workloads.ROTATION,
    "connection": workloads.NEW_CONNECTION,
}
KEPT = CHECKOUT / "build/callgrind"
FUNCTIONS = 40


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("server", help="a server of scripts/server.py")
    parser.add_argument("configuration", choices=("off", "stats", "trace", "pg_stat_statements"))
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    return parser.parse_args()


def middle(blocks: list[Block]) -> Block:
    return sorted(blocks, key=lambda block: block.each[INSTRUCTIONS])[len(blocks) // 2]


def print_functions(ours: Block, base: Block) -> None:
    """Those whose own instructions differ most."""
    added = callgrind.by_function(ours.dump)
    added.subtract(callgrind.by_function(base.dump))
    for name in sorted(added, key=lambda name: -abs(added[name]))[:FUNCTIONS]:
        print(f"{added[name] / ours.transactions:+10.1f}  {name}")


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server = arguments.server
    (ours,) = (
        it for it in (*with_waitscope(server), with_statements(server)) if it.name == arguments.configuration
    )
    chosen = {name: WORKLOADS[name] for name in arguments.workloads}
    bases = {it: unloaded(server) if it.is_prepared else with_query_ids(server) for it in chosen.values()}
    KEPT.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Lab(effort=1)) as lab:
        counts = Counts(lab, dict.fromkeys([ours, *bases.values()], tuple(bases)), "--dump-instr=yes")
        for name, workload in chosen.items():
            base, block = bases[workload], middle(counts.blocks[ours][workload])
            added, locked = (
                counts.added(ours, base, workload),
                counts.added(ours, base, workload, LOCKED_OPERATIONS),
            )
            kept = shutil.copy(block.dump, KEPT / f"{builds.folder_of(server).name}-{ours.name}-{name}")
            print(f"\n{workload.name}: {counts.of(base, workload).value:,.0f} instructions with {base.name}")
            print(
                f"{added.value:+,.0f} ({added.low:+,.0f} to {added.high:+,.0f}), {locked.value:+.1f} locked"
            )
            print(f"{block.transactions} transactions are in {kept}, for callgrind_annotate")
            print_functions(block, middle(counts.blocks[base][workload]))


if __name__ == "__main__":
    run_main(main)
