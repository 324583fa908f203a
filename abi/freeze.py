#!/usr/bin/env python3
"""Add what is new to the frozen surface in abi/. Run it as `make freeze`, at a release.

Each .txt file there has one fact a line, and tests/test_frozen.py fails when one is no longer true.
The Rust API is frozen by tests/released_api/, which is added to by hand.
"""

import argparse
import hashlib
import json
import lzma
import re
import sys
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import command_line
from tooling import builds
from tooling.shell import CHECKOUT, ToolError, output, run_main

ABI = CHECKOUT / "abi"
HEADER = CHECKOUT / "include/waitscope.h"
RELEASES = {
    "1.0": "d709ad3dc93640aa23aaee006ef6cf0e5bb74075",
    "1.1": "fda381c20a414017c57854b5bc215d68af12182f",
}
"""The commit of each."""
VIEWS = (
    *("info", "sessions", "session_waits", "waits", "query_waits", "history", "blockers", "queries"),
    *("load", "queries_between", "waits_between", "objects", "slow"),
)
VIEWS_OF_A_RING = ("trace", "executions")

Row = dict[str, object]


class Built(NamedTuple):
    library: Path
    cli: Path


def header_code() -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", HEADER.read_text(), flags=re.DOTALL)


def without_name(declaration: str) -> str:
    """`const char *path` gives `const char *`."""
    return re.sub(r"(?<=[ *])\w+$", "", " ".join(declaration.split())).strip()


def symbols(library: Path) -> list[str]:
    exported = output("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    return [*exported, *re.findall(r"soname: \S+", output("readelf", "--dynamic", library))]


def prototypes() -> list[str]:
    """Of functions, callbacks and variables. Parameters' names may change."""
    code = re.sub(r"^#.*|typedef (struct|enum) \w+ \{[^}]*\}", "", header_code(), flags=re.MULTILINE)
    functions = re.findall(
        r"^(\w[\w *]*(?:waitscope_\w+|\(\*waitscope_\w+\)))\(([^)]*)\);", code, re.MULTILINE
    )
    return [
        *(f"{start}({', '.join(map(without_name, rest.split(',')))})" for start, rest in functions),
        *re.findall(r"^(extern [\w ]+);", code, re.MULTILINE),
    ]


def compiled(statements: list[str]) -> list[str]:
    """Return what these statements print, as the C compiler has them."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "facts.c"), Path(folder, "facts")
        source.write_text("\n".join(["#include <stdio.h>", "int main(void) {", *statements, "}"]))
        output("cc", "-include", HEADER, source, "-o", program)
        return output(program).splitlines()


def constants() -> list[str]:
    names = re.findall(r"^(?:#define| ) (WAITSCOPE_\w+) ", header_code(), re.MULTILINE)
    return compiled([f'printf("{name} = %lld\\n", (long long) {name});' for name in names])


def structs() -> list[str]:
    """Each field's declaration and offset, and the size of each struct that does not state its own."""
    statements = []
    for struct, body in re.findall(r"typedef struct (\w+) \{([^}]*)\}", header_code()):
        fields = [" ".join(field.split()) for field in body.split(";")[:-1]]
        for field in fields:
            name = re.findall(r"(\w+)(?:\)\(|\[|$)", field)[0]
            statements.append(f'printf("{struct} at %zu: {field}\\n", offsetof({struct}, {name}));')
        if fields[0] != "size_t size":
            statements.append(f'printf("{struct} has %zu bytes\\n", sizeof({struct}));')
    return compiled(statements)


def scripts() -> list[str]:
    paths = sorted(CHECKOUT.glob("postgres/sql/waitscope--*.sql"))
    return [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}" for path in paths]


def settings() -> list[str]:
    code = "".join(path.read_text() for path in sorted(CHECKOUT.glob("postgres/src/**/*.c")))
    found = re.findall(r'DefineCustom(\w+)Variable\(\s*"([\w.]+)"', code)
    return [f"{name} {kind.lower()}" for kind, name in found]


PARTS: dict[str, Callable[[Built], list[str]]] = {
    "symbols": lambda built: symbols(built.library),
    "prototypes": lambda _: prototypes(),
    "constants": lambda _: constants(),
    "structs": lambda _: structs(),
    "scripts": lambda _: scripts(),
    "settings": lambda _: settings(),
    "options": lambda built: command_line.options(built.cli),
    "keys": lambda built: command_line.keys(built.cli),
    "metrics": lambda built: command_line.metrics(built.cli),
}
"""For each .txt file, its facts as they are now."""


def frozen(part: str) -> list[str]:
    return (ABI / f"{part}.txt").read_text().splitlines()


def segment_of(version: int) -> Path:
    return ABI / f"segment-{version}.xz"


def rows_in(segment: Path, library: Path, views: Collection[object]) -> list[Row]:
    with command_line.unpacked(segment) as copy:

        def read(view: str, session: object = 0) -> list[Row]:
            command = (CHECKOUT / "examples/reader.py", copy, view, f"--session={session}")
            lines = output(sys.executable, *command, f"--library={library}").splitlines()
            return [{"view": view, **json.loads(line), "segment": None} for line in lines]

        rings = [session["session_id"] for session in read("sessions") if session["has_ring"]]
        return [
            *(row for view in VIEWS if view in views for row in read(view)),
            *(row for session in rings for view in VIEWS_OF_A_RING for row in read(view, session)),
        ]


def frozen_rows(segment: Path) -> list[Row]:
    lines = lzma.decompress(segment.with_suffix(".jsonl.xz").read_bytes()).splitlines()
    return [json.loads(line) for line in lines]


def freeze_segment(maker: Path, library: Path) -> None:
    """Keep a segment of today's format, and its rows, unless there is one."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        made = Path(output(maker, folder)).read_bytes()
    segment = segment_of(int.from_bytes(made[8:16], "little"))
    if not segment.exists():
        segment.write_bytes(lzma.compress(made))
        lines = [json.dumps(row) + "\n" for row in rows_in(segment, library, VIEWS)]
        segment.with_suffix(".jsonl.xz").write_bytes(lzma.compress("".join(lines).encode()))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    output("cargo", "build", "--profile=cli", "--package=waitscope-cli", "--target-dir=target", cwd=CHECKOUT)
    with builds.built(builds.LIBRARY, builds.options_for(None), "ctests/make_segment") as folder:
        library = folder / "libwaitscope.so.1"
        for part, facts_of in PARTS.items():
            facts = facts_of(Built(library, CHECKOUT / "target/cli/waitscope"))
            if broken := [fact for fact in frozen(part) if fact not in facts]:
                raise ToolError(
                    f"abi/{part}.txt is no longer true: {broken}. Restore these, and add instead."
                )
            (ABI / f"{part}.txt").write_text("".join(fact + "\n" for fact in facts))
        freeze_segment(folder / "ctests/make_segment", library)


if __name__ == "__main__":
    run_main(main)
