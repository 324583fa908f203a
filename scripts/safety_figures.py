#!/usr/bin/env python3
"""The last step of `make stress` and of `make fuzz`: puts that run's figures into docs/safety.md."""

import argparse
import datetime
import json
import re
from xml.etree import ElementTree

from tooling.shell import CHECKOUT, ToolError, run_main
from tooling.tables import Table, write_into

RESULTS = CHECKOUT / "build/stress"
FUZZED = {
    "segment": "The segment reader",
    "saved": "The saved-file reader",
    "history": "The history reader",
    "sql_text": "The literal stripper",
}


def passed(name: str) -> list[ElementTree.Element]:
    return [
        case for case in ElementTree.parse(RESULTS / name).iter("testcase") if case.find("skipped") is None
    ]


def stress() -> Table:
    """An end-to-end test gives its row with `record_property`, and a C test by printing a line."""
    table, counts = (
        Table("stress", "", ["What", "How much"]),
        json.loads((RESULTS / "mutations.json").read_text()),
    )
    weakened = f"{counts['caught']} weakened orderings are caught, and {counts['excused']} excused."
    table.add("Loom", f"{counts['models']} models. {weakened}")
    for line in (CHECKOUT / "build/library/meson-logs/testlog-stress.json").read_text().splitlines():
        for what, figures in re.findall(
            r"^figures: (.*?): (.*)", json.loads(line).get("stdout", ""), re.MULTILINE
        ):
            table.add(what, re.sub(r"\d{4,}", lambda number: f"{int(number[0]):,}", figures))
    table.add("End-to-end tests under the sanitizers", f"{len(passed('sanitized.xml')):,}")
    long = passed("soaks.xml") + passed("long.xml")
    table.add("Long end-to-end tests", f"{len(long):,}, with those below")
    rows = [(it.attrib["name"], it.attrib["value"]) for case in long for it in case.iter("property")]
    for row in sorted(rows):
        table.add(*row)
    return table


def fuzz() -> Table:
    table = Table("fuzz", "", ["Target", "Seconds", "Inputs", "Most memory"])
    for target, name in FUZZED.items():
        log = CHECKOUT / f"target/fuzz/{target}.log"
        found = log.exists() and re.search(
            r"Done (\d+) runs in (\d+) second.*peak_rss_mb: +(\d+)", log.read_text(), re.DOTALL
        )
        if not found:
            raise ToolError(
                f"the target {target} has not been fuzzed to its end, so the manual is left as it is."
            )
        table.add(name, found[2], f"{int(found[1]):,}", f"{found[3]} MB")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=("stress", "fuzz"))
    table = stress() if parser.parse_args().run == "stress" else fuzz()
    print(table.markdown())
    write_into(CHECKOUT / "docs/safety.md", table, f"One run with no failure, on {datetime.date.today()}.")


if __name__ == "__main__":
    run_main(main)
