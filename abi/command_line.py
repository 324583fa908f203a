"""What the command line offers, as facts of one line each. They come from running it, never from its code."""

import contextlib
import json
import lzma
import re
import shlex
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from tooling.shell import CHECKOUT, ToolError, output

SAVED = CHECKOUT / "tests/fixtures/format-1.waitscope"
SAVED_WITH_HISTORY = CHECKOUT / "tests/fixtures/format-1-history.waitscope"
SEGMENT = CHECKOUT / "abi/segment-1.xz"
TIMES = (
    *("now", "10m", "1h30m", "03:10", "03:10:05.5", "2021-05-04", "2021-05-04 03:10", "2021-05-04T03:10:05"),
    *("2021-05-04T03:10Z", "2021-05-04 03:10:05+02", "2021-05-04 03:10:05.123 UTC"),
)
SPELLINGS = (
    *(f"slow --over {duration}" for duration in ("0", "250us", "200ms", "1.5s", "1h30m", "2d")),
    *(f"{option} '{time}'" for option in ("history --since", "blockers --at") for time in TIMES),
    *(f"waits --event '{event}'" for event in ("WALSync", "walsync", "IO:WALSync", "IO:*")),
    *("info --format JSON", "export --format Folded", "metrics --queries 1000"),
)
"""The forms of value that no help lists."""
ROW_COMMANDS = (
    *("info", "sessions", "waits", "waits --session {session}", "waits --event Lock:* --histogram"),
    *("queries", "history", "blockers", "trace --session {session}", "slow --over 0"),
    *("explain --session {session}", "diff {saved} {saved}"),
)
COMMANDS_SINCE_1_1 = (
    *("warnings", "load --by event,query,database,user,application,client,backend_type,session", "objects"),
    *("history --by application", "queries --last 1h", "waits --last 1h", "diff --last 2s"),
    "explain --session {session} --nested",
)
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}

ENTRY = re.compile(
    r"^ {2,6}(?:(-\w), )?(--[-\w]+|[<\[]\w+[>\]])( \[?<)?(.*(?:\n(?: {7}.*)?$)*)", re.MULTILINE
)
"""An option or an argument in a help: its short form, its name, whether a value follows, and its text."""


def options_of(command: str, help_text: str) -> Iterator[str]:
    usage = re.findall(r"^Usage: .*", help_text, re.MULTILINE)[0]
    arguments = 0
    for short, name, has_value, text in ENTRY.findall(help_text):
        if name.startswith("--"):
            subject = f"{command} {name}"
            yield f"{subject} {'takes a value' if has_value else 'is a switch'}"
            if not re.search(rf"{name}(?![-\w])", usage):
                yield f"{subject} may be left out"
        else:
            arguments += 1
            subject = f"{command} argument {arguments}"
            yield f"{subject} exists"
        if short:
            yield f"{subject} is also {short}"
        yield from (f"{subject} is {value} by default" for value in re.findall(r"\[default: (\S+)\]", text))
        values = re.findall(r"^ +- ([-\w]+)", text, re.MULTILINE)
        values += [v for each in re.findall(r"\[possible values: (.*)\]", text) for v in each.split(", ")]
        yield from (f"{subject} accepts {value}" for value in values)


def options(cli: Path) -> list[str]:
    overview = output(cli, "--help")
    facts = list(options_of("waitscope", overview))
    for command in re.findall(r"^  ([-\w]+)", overview.partition("Commands:")[2].split("\n\n")[0], re.M):
        facts.append(f"{command} is a command")
        if command != "help":
            facts += options_of(command, output(cli, command, "--help"))
    for line in SPELLINGS:
        with contextlib.suppress(ToolError):
            output(cli, *shlex.split(line), "--file", SAVED)
            facts.append(f"{line} works")
    return facts


@contextlib.contextmanager
def unpacked(segment: Path) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(lzma.decompress(segment.read_bytes()))
        copy.flush()
        yield Path(copy.name)


def keys_in(cli: Path, file: Path, commands: tuple[str, ...] = ROW_COMMANDS) -> Iterator[str]:
    def rows(*words: str) -> list[dict[str, object]]:
        place = () if str(SAVED) in words else ("--file", file)
        return [json.loads(line) for line in output(cli, *words, *place, "--format=json").split("\n") if line]

    traced = {row["session_id"] for row in rows("slow", "--over=0")}
    traced &= {row["session_id"] for row in rows("sessions") if row["has_ring"]}
    for command in commands:
        name = " ".join(word for word in command.split() if re.fullmatch(r"[-a-z]+", word))
        for words in {tuple(w.format(session=s, saved=SAVED) for w in command.split()) for s in traced}:
            for key, value in (item for row in rows(*words) for item in row.items()):
                yield f"{name}: {key}"
                if value is not None:
                    yield f"{name}: {key} is {JSON_TYPES.get(type(value), 'object')}"


def keys(cli: Path) -> list[str]:
    """Each JSON key of each row command, and its type wherever the stored files give it a value."""
    later = keys_in(cli, SAVED_WITH_HISTORY, ROW_COMMANDS + COMMANDS_SINCE_1_1)
    with unpacked(SEGMENT) as segment:
        return sorted({*keys_in(cli, SAVED), *keys_in(cli, segment), *later})


def served(cli: Path, *arguments: str | Path) -> str:
    command = (cli, "serve", "--listen=127.0.0.1:0", *arguments)
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        contextlib.ExitStack() as end,
    ):
        end.callback(server.kill)
        assert server.stderr
        first = server.stderr.readline()
        if not (address := re.search(r"http://127\.0\.0\.1:\d+/metrics", first)):
            raise ToolError(f"`waitscope serve` did not start: {first}")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address[0]) as answer:
            return str(answer.read().decode())


def metrics_in(page: str) -> Iterator[str]:
    yield from (f"{name} is a {kind}" for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", page, re.M))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", page, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels):
            yield f"{name} has the label {label}"
            # The values of the other labels are the server's.
            if label in ("kind", "le", "idle"):
                yield f"{name} has {label}={value}"


def metrics(cli: Path) -> list[str]:
    """Each metric's type and labels. Those that `metrics` prints too are listed under both commands."""
    facts: set[str] = set()
    for file in (SAVED, SAVED_WITH_HISTORY):
        arguments = ("--file", file, "--queries=10")
        facts.update(f"metrics: {fact}" for fact in metrics_in(output(cli, "metrics", *arguments)))
        facts.update(f"serve: {fact}" for fact in metrics_in(served(cli, *arguments)))
    return sorted(facts)
