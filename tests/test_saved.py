"""`save`, reading what it wrote, and `diff`."""

import json
import os
import re
import resource
import stat
import struct
import zlib
from collections import defaultdict

import pytest

from harness import CHECKOUT
from scenes import LockChain, finish, hostile_session, kill_everything

pytestmark = pytest.mark.one_server

FIXTURE = CHECKOUT / "tests/fixtures/format-1.waitscope"
EACH_FIXTURE = pytest.mark.parametrize(
    ("fixture", "kinds"), [(FIXTURE, 7), (FIXTURE.with_stem("format-1-history"), 12)], ids=["1.0", "1.1"]
)


def blocks_of(path):
    """A reader that is written from docs/saved-files.md alone: each block's kind, session and records."""
    data = path.read_bytes()
    assert data[:12] == b"WAITSAVE" + struct.pack("<I", 1)
    assert struct.unpack("<I", data[-4:]) == (zlib.crc32(data[:-4]),)
    offset = 12
    while offset < len(data) - 4:
        kind, session, stored, inflated = struct.unpack_from("<IQII", data, offset)
        lines = zlib.decompress(data[offset + 20 : offset + 20 + stored], wbits=-15)
        assert len(lines) == inflated
        yield kind, session, [json.loads(line) for line in lines.splitlines()]
        offset += 20 + stored


def test_every_command_prints_the_same_from_a_saved_file(make_cluster, product, tmp_path):
    cluster = make_cluster(capture="trace")
    cluster.pgbench("-t", 200, script="SELECT txid_current()")
    hostile_session(cluster)
    pid = LockChain.form(cluster).alter.pid
    kill_everything(cluster)
    saved = tmp_path / "saved"
    cluster.cli_raw("save", saved)
    rows = ["info", "sessions", "waits", "queries", "history", "blockers", "slow --over 0"]
    rows += [f"{command} --pid {pid}" for command in ("waits", "trace", "explain")]
    commands = [f"{command} --format {layout}" for command in rows for layout in ("table", "json")]
    commands += ["metrics --queries 9", "export --format perfetto", "export --format folded", "report -o -"]
    from_the_segment = [cluster.cli_raw(*command.split()).stdout for command in commands]
    cluster.destroy()
    for command, expected in zip(commands, from_the_segment, strict=True):
        assert product.run(*command.split(), "--file", saved).stdout == expected, command
    product.run("save", tmp_path / "again", "--file", saved)
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()
    entries = sum(len(records) for kind, _, records in blocks_of(saved) if kind == 7)
    assert saved.stat().st_size < 32 * entries, "it is larger than the rings that it holds"


def test_a_copy_of_a_busy_server_agrees_with_itself(cluster, product, tmp_path):
    script = cluster.folder / "script"
    script.write_text("SELECT pg_sleep(0.0001)")
    cluster.connect(capture="trace").execute("SELECT pg_sleep(0.001)")
    cluster.spawn(
        "pgbench", "-n", "-C", "-c2", "-T60", "-f", script, env={"PGOPTIONS": "-c waitscope.capture=trace"}
    )
    for _ in range(5):
        cluster.cli_raw("save", tmp_path / "busy")
        records = defaultdict(list)
        for kind, session, more in blocks_of(tmp_path / "busy"):
            records[kind] += [record | {"session": session} for record in more]

        def sleeps(owners):
            waits = [waits for owner in owners for waits in owner["waits"] if waits["event"][1] == "PgSleep"]
            return sum(count for one in waits for _, count in one["stats"]["buckets"])

        assert 0 < sleeps(records[2]) <= sleeps(records[3])
        assert {entry["session"] for entry in records[7]} <= {
            one["id"] for one in records[2] if one.get("has_ring")
        }


def test_a_saved_file_is_private_and_a_failed_save_keeps_the_old_one(cluster, tmp_path):
    saved = tmp_path / "saved"
    saved.write_text("public")
    cluster.cli_raw("save", saved, umask=0)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    whole = saved.read_bytes()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    # Python ignores the signal for a file that is too large, and this leaves it so.
    failed = cluster.cli_raw("save", saved, check=False, preexec_fn=limit_files, restore_signals=False)
    assert (failed.returncode, "could not write" in failed.stderr) == (1, True)
    assert (saved.read_bytes(), os.listdir(tmp_path)) == (whole, ["saved"])
    assert "could not write" in cluster.cli_raw("save", tmp_path / "absent/saved", check=False).stderr


@EACH_FIXTURE
def test_a_released_file_still_gives_its_rows(product, fixture, kinds):
    for line in fixture.with_suffix(".jsonl").read_text().splitlines():
        case = json.loads(line)
        printed = product.rows(*case["command"].split(), "--file", fixture)
        assert len(printed) == len(case["rows"]) > 0
        for row, expected in zip(printed, case["rows"], strict=True):
            assert expected.items() <= row.items(), case["command"]
    assert {kind for kind, _, _ in blocks_of(fixture)} == set(range(1, kinds + 1))


@EACH_FIXTURE
def test_the_page_on_the_format_names_every_field_of_the_fixture(fixture, kinds):
    def fields(value):
        if isinstance(value, dict):
            return set(value).union(*(fields(inner) for name, inner in value.items() if name != "counters"))
        return set().union(*map(fields, value)) if isinstance(value, list) else set()

    named = set(re.findall(r"`(\w+)`", (CHECKOUT / "docs/saved-files.md").read_text()))
    assert fields([records for _, _, records in blocks_of(fixture)]) <= named


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "cut short"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum is wrong"),
        (lambda data: data[:8] + b"\x02" + data[9:], "newer than this release reads; upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(product, tmp_path, damage, message):
    (tmp_path / "bad").write_bytes(damage(FIXTURE.read_bytes()))
    done = product.run("waits", "--file", tmp_path / "bad", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_diff_compares_per_execution_and_notices_a_reset_or_a_restart(make_cluster, product, tmp_path):
    cluster = make_cluster()

    def work_and_save(name, executions, seconds):
        """Returns the mean sleep by the session's own trace."""
        session = cluster.connect(capture="trace")
        for _ in range(executions):
            session.execute(f"SELECT pg_sleep({seconds})")
        finish(cluster, session)
        cluster.cli_raw("save", tmp_path / name)
        trace = cluster.cli("trace", "--pid", session.pid)
        return sum(row["duration_ms"] for row in trace if row["wait_event"] == "PgSleep") / executions

    def compare(name, executions, mean, between):
        rows = product.rows("diff", tmp_path / "before", tmp_path / name)
        by_event, by_query = (row for row in rows if row["wait_event"] == "PgSleep")
        assert (by_event["scope"], by_query["scope"], by_query["discontinuity"]) == (
            "cluster",
            "query",
            between,
        )
        assert (by_query["before_executions"], by_query["after_executions"]) == (10, executions)
        assert by_query["before_per_execution_ms"] == pytest.approx(before, rel=1e-3)
        assert by_query["change_per_execution_ms"] == pytest.approx(mean - before, abs=0.01)
        assert by_event["after_total_ms"] == pytest.approx(mean * executions, rel=1e-3)
        return product.run("diff", tmp_path / "before", tmp_path / name)

    before = work_and_save("before", 10, 0.002)
    table = compare("after", 3, work_and_save("after", 3, 0.1), None)
    assert re.search(r"\+[\d.]+ ms +10 +3  SELECT pg_sleep.*\n.*Timeout:PgSleep", table.stdout)
    assert table.stderr == ""
    assert (
        "name the earlier file first"
        in product.run("diff", tmp_path / "after", tmp_path / "before", check=False).stderr
    )

    # Each has more of everything than the first file, so no counter is seen to fall.
    cluster.execute("SELECT waitscope_reset_all()")
    assert "were reset" in compare("reset", 12, work_and_save("reset", 12, 0.01), "reset").stderr
    cluster.restart()
    assert "restarted" in compare("restart", 12, work_and_save("restart", 12, 0.01), "restart").stderr
