"""The examples, and the pages about the C API and the segment's format, do what they say."""

import collections
import json
import lzma
import os
import re
import struct
import sys
import tempfile
import time

import pytest

import freeze
from harness import CHECKOUT, run

EMBEDDING = (CHECKOUT / "docs/embedding.md").read_text()
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


@pytest.fixture(scope="module")
def hosted(program):
    """The example host's segment, and the times between which the host ran."""
    with tempfile.TemporaryDirectory(prefix="waitscope-test-", dir="/dev/shm") as folder:
        host, start = program("examples/host"), time.time_ns()
        yield run(host, folder).stdout.strip(), start, time.time_ns()


def run_reader(product, *arguments, **options):
    return run(
        sys.executable, CHECKOUT / "examples/reader.py", *arguments, "--library", product.library, **options
    )


def read(product, *arguments):
    return [json.loads(line) for line in run_reader(product, *arguments).stdout.splitlines()]


def test_the_python_reader_finds_what_the_host_did(hosted, product):
    path, start, end = hosted
    waits = {row["wait_event"]: row for row in read(product, path, "waits")}
    assert {name: row["calls"] for name, row in waits.items()} == {"NextRequest": 3, "Disk": 6}
    assert waits["NextRequest"]["total_ms"] >= 29.9 and waits["Disk"]["total_ms"] >= 14.9
    assert sum(row["total_ms"] for row in waits.values()) < (end - start) / 1e6
    assert sum(waits["Disk"]["histogram"]) == 6

    queries = read(product, path, "query_waits")
    assert [(row["query"], row["executions"], row["wait_event"], row["calls"]) for row in queries] == [
        ("SELECT name FROM users WHERE id = ?", 3, "CPU*", None),
        ("SELECT name FROM users WHERE id = ?", 3, "Disk", 6),
    ]

    trace = [row for row in read(product, path, "trace", "--session", 1) if row["kind"] == "wait"]
    request = [("NextRequest", "idle", None), ("Disk", "execution", 42), ("Disk", "execution", 42)]
    assert [(row["wait_event"], row["activity"], row["queryid"]) for row in trace] == 3 * request
    assert all(start < row["started_at"] < end for row in trace)


def test_the_command_line_and_the_python_reader_agree(hosted, product):
    def figures(rows):
        return sorted((row["wait_event"], row["calls"], row["total_ms"]) for row in rows)

    assert figures(product.rows("waits", "--file", hosted[0])) == figures(read(product, hosted[0], "waits"))


def test_the_examples_explain_a_failure(program, product):
    done = run_reader(product, __file__, "waits", check=False)
    assert done.returncode == 1 and "is not a waitscope segment" in done.stderr
    done = run(program("examples/host"), "/proc", check=False)
    assert done.returncode == 1 and "not on tmpfs" in done.stderr


@pytest.mark.parametrize(
    "compiler", [("cc", "-xc", "-std=c11"), ("c++", "-xc++", "-std=c++17")], ids=["c", "c++"]
)
def test_the_header_compiles_alone_and_links(compiler, product, tmp_path):
    source = "#include <waitscope.h>\nint main(void) { return *waitscope_version() == 0; }\n"
    places = (f"-I{product.prefix}/include", f"-Wl,-rpath,{product.library.parent}")
    run(*compiler, *STRICT, "-", "-xnone", product.library, *places, "-o", tmp_path / "program", input=source)
    run(tmp_path / "program")


def test_the_manuals_c_is_the_examples():
    def lines(code):
        return "\n".join(line.strip() for line in code.splitlines())

    snippets = re.findall(r"```c\n(.*?)```", EMBEDDING, re.DOTALL)
    assert snippets
    for snippet in snippets:
        assert lines(snippet) in lines((CHECKOUT / "examples/host.c").read_text())
    header = freeze.header_code()
    assert [
        name for name in re.findall(r"`(waitscope_\w+|WAITSCOPE_\w+)", EMBEDDING) if name not in header
    ] == []


def test_the_manuals_commands_run(product, tmp_path):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    env = os.environ | {
        "PATH": f"{product.cli.parent}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(product.prefix / "lib/pkgconfig"),
        "PKG_CONFIG_SYSROOT_DIR": str(product.prefix.parent.parent),
        "LD_LIBRARY_PATH": str(product.library.parent),
    }
    commands = "".join(re.findall(r"```sh\n(.*?)```", EMBEDDING, re.DOTALL))
    with tempfile.TemporaryDirectory(prefix="waitscope-test-", dir="/dev/shm") as folder:
        commands = commands.replace("$(./host)", f"$(./host {folder})")
        printed = run("sh", "-ec", commands, cwd=tmp_path, env=env).stdout
        assert os.listdir(folder) == []
    assert "NextRequest" in printed and "FROM users" in printed and "execution_end" in printed


class Stranger:
    """Reads a segment by docs/format.md alone."""

    def __init__(self, data):
        self.data = data
        self.clearing, _, _, self.cleared_fold = self.published(144, 4)
        self.names = {
            self.word(key): data[text : text + 128].rstrip(b"\0").decode()
            for key, text in zip(self.rows(4), self.rows(5, beside=4), strict=True)
        }

    def words(self, offset, count):
        return struct.unpack_from(f"<{count}Q", self.data, offset)

    def word(self, offset):
        return self.words(offset, 1)[0]

    def published(self, offset, count):
        return self.words(offset + 8 + 8 * count * (self.word(offset) & 1), count)

    def row(self, table, index):
        stride, shift, _, directory = self.words(256 + 40 * table, 4)
        return self.word(directory + 8 * (index >> shift)) + stride * (index % 2**shift)

    def rows(self, table, beside=None):
        length = self.word(256 + 40 * (table if beside is None else beside) + 32)
        return [self.row(table, index) for index in range(length)]

    def event_name(self, key):
        return self.names[3 << 56 | key >> 40 << 32 | key & 0xFFFFFFFF]

    def sessions(self):
        pairs = zip(self.rows(0), self.rows(1, beside=0), strict=True)
        return {
            self.word(slot + 64): (slot, body) for slot, body in pairs if 0 < self.word(slot + 64) < 2**63
        }

    def ring(self, session):
        slot, body = self.sessions()[session]
        ring, places, head = (
            self.row(3, self.word(slot + 104) - 1),
            self.word(256 + 40 * 3) // 32,
            self.word(body),
        )
        for position in range(max(head - places, 0), head):
            stamp, _, second, third = self.words(ring + 32 * (position % places), 4)
            if stamp == 2 * position + 2 and second & 31 == 0:
                yield position, self.event_name(third & 0xFFFFFFFF), (second >> 8) / 1e6

    def total_calls(self):
        calls, folds = collections.Counter(), self.word(1968)
        for key, row in zip(self.rows(6), self.rows(7, beside=6), strict=True):
            stamps = self.words(key + 16, 2)
            fold = max((fold for fold in stamps if self.cleared_fold < fold <= folds), default=0)
            if fold and not self.word(key) >> 35 & 1:
                cell = row + 1024 * stamps.index(fold)
                calls[self.event_name(self.word(key))] += sum(self.words(cell + 24, 125))
        for slot, body in self.sessions().values():
            if 1 <= self.word(slot + 96) <= folds:
                continue
            sequence, what, _, end = self.words(body + 2048, 4)
            assert sequence % 2 == 0 and self.published(body + 2128, 4)[:2] == (self.clearing, 0)
            for cell, key in enumerate(self.words(body + 2200, self.word(body + 2112))):
                is_pending = bool(what >> 48 & 1 and end and what >> 32 & 0xFF == cell)
                calls[self.event_name(key)] += (
                    sum(self.words(body + 3072 + 1024 * cell + 24, 125)) + is_pending
                )
        return calls


def test_a_tool_that_follows_the_format_page_finds_the_librarys_rows():
    segment = freeze.segment_of(1)
    stranger, rows = Stranger(lzma.decompress(segment.read_bytes())), freeze.frozen_rows(segment)
    assert stranger.data[:16] == b"waitscop" + struct.pack("<Q", 1)
    assert stranger.total_calls() == {
        row["wait_event"]: row["calls"] for row in rows if row["view"] == "waits"
    }
    traced = [row for row in rows if row["view"] == "trace" and row["kind"] == "wait"]
    assert [*stranger.ring(1), *stranger.ring(3)] == [
        (row["seq"], row["wait_event"], row["duration_ms"]) for row in traced
    ]
