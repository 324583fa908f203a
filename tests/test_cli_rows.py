"""The row commands, on a running server."""

import csv
import io
import json
import re
import signal
import time
from pathlib import Path

import pytest

from emitting import EVENT, emit, with_emitter
from harness import wait_until
from scenes import LockChain, finish

pytestmark = pytest.mark.one_server


def sleeps(session, count, seconds):
    session.execute(f"SELECT pg_sleep({seconds}) FROM generate_series(1, {count})")


def test_csv_has_the_same_cells_as_json(cluster):
    with cluster.connect(capture="trace") as session:
        sleeps(session, 2, 0.002)
    for command in ("sessions", "waits", "trace", "explain"):
        rows = cluster.cli(command, "--pid", session.pid)
        printed = cluster.cli_raw(command, "--pid", session.pid, "--format", "csv").stdout
        lines = list(csv.DictReader(io.StringIO(printed)))
        assert len(lines) == len(rows) > 0
        for line, row in zip(lines, rows, strict=True):
            assert list(line) == list(row)
            for name, value in row.items():
                assert (line[name] if isinstance(value, str) else json.loads(line[name] or "null")) == value


def test_a_table_has_units_and_puts_idle_waits_last(cluster):
    session = cluster.connect(capture="stats")
    sleeps(session, 1, 0.02)
    wait_until(lambda: (cluster.cli("sessions", "--pid", session.pid)[0]["waiting_ms"] or 0) > 200)
    session.execute("SELECT")
    lines = cluster.cli_raw("waits", "--pid", session.pid).stdout.splitlines()
    assert lines[0].split() == ["type", "event", "calls", "total", "p50", "p95", "p99", "max"]
    assert re.search(r"^Timeout +PgSleep +\d +[\d.]+ ms ", "\n".join(lines), re.MULTILINE)
    assert "ClientRead" in lines[-1]
    assert "ClientRead" not in cluster.cli_raw("waits", "--pid", session.pid, "--no-idle").stdout
    assert re.search(r"^memory +[\d.]+ [KM]iB$", cluster.cli_raw("info").stdout, re.MULTILINE)


def is_asleep(process):
    return "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text()


def held_in_its_interval(cluster, *options):
    """Start `waits --interval`, and stop it between its two readings."""
    command = cluster.spawn("waitscope", "waits", "--interval", "3s", "--format", "json", *options)
    wait_until(lambda: is_asleep(command), "the first reading")
    command.send_signal(signal.SIGSTOP)
    return command


def resumed(command):
    command.send_signal(signal.SIGCONT)
    return command.communicate()


def test_an_interval_has_only_its_own_waits_and_quantiles(cluster):
    session = cluster.connect(capture="trace")
    sleeps(session, 1, 0.4)
    earlier = cluster.cli("trace", "--pid", session.pid)
    commands = [
        held_in_its_interval(cluster, "--event", "PGSLEEP", *whose) for whose in ([], ["--pid", session.pid])
    ]
    sleeps(session, 20, 0.002)
    waits = [row for row in cluster.cli("trace", "--pid", session.pid) if row["wait_event"] == "PgSleep"]
    durations = sorted(row["duration_ms"] for row in waits if row not in earlier)
    for command in commands:
        row = json.loads(resumed(command)[0])
        assert row["calls"] == len(durations) >= 20
        assert row["total_ms"] == pytest.approx(sum(durations), rel=1e-4)
        assert row["p50_ms"] == pytest.approx(durations[(len(durations) - 1) // 2], rel=0.125)
        assert row["max_ms"] == pytest.approx(durations[-1], rel=0.25)


def test_an_interval_with_a_reset_in_it_gives_no_figures(cluster):
    command = held_in_its_interval(cluster)
    cluster.execute("SELECT waitscope_reset_all()")
    printed, complaint = resumed(command)
    assert (command.returncode, printed) == (1, "")
    assert "reset during the interval" in complaint


def test_a_histogram_puts_each_wait_in_its_bucket(cluster):
    session = cluster.connect(capture="trace")
    sleeps(session, 10, 0.001)
    sleeps(session, 2, 0.03)
    trace = cluster.cli("trace", "--pid", session.pid)
    durations = [row["duration_ms"] for row in trace if row["wait_event"] == "PgSleep"]
    options = ("waits", "--pid", session.pid, "--histogram", "--event")
    buckets = cluster.cli(*options, "timeout:PGSLEEP")
    assert sum(bucket["calls"] for bucket in buckets) == len(durations)
    for bucket in buckets:
        assert bucket["calls"] == sum(bucket["lower_ms"] <= one < bucket["upper_ms"] for one in durations)
    heading, _, *bars = cluster.cli_raw(*options, "pgsleep").stdout.splitlines()
    assert heading.startswith(f"Timeout:PgSleep  {len(durations)} waits")
    assert sum(
        int(re.search(r" (\d+)( +\S+)?$", bar.rstrip("█▏▎▍▌▋▊▉ "))[0].split()[-1]) for bar in bars
    ) == len(durations)
    assert "█" * 44 in "".join(bars)
    assert "leave out --event" in cluster.cli_raw(*options, "pgslep").stderr


def test_follow_tails_says_what_it_lost_and_ends_with_the_session(make_cluster):
    cluster = make_cluster(ring_size="8kB")
    session = cluster.connect(capture="trace")
    session.execute("SELECT")
    follower = cluster.spawn("waitscope", "trace", "--follow", "--pid", session.pid, "--format", "json")
    rows = map(json.loads, follower.stdout)
    first = next(rows)
    sleeps(session, 1, 0.002)
    seen = [first]
    while seen[-1]["wait_event"] != "PgSleep":
        seen.append(next(rows))
    assert "lost" not in [row["kind"] for row in seen]

    follower.send_signal(signal.SIGSTOP)
    for _ in range(300):
        session.execute("SELECT")
    session.close()
    follower.send_signal(signal.SIGCONT)
    seen.extend(rows)
    assert follower.wait() == 0
    (gap,) = [at for at, row in enumerate(seen) if row["kind"] == "lost"]
    lost = int(seen[gap]["detail"].removesuffix(" records"))
    # An entry that takes two records has the position of the second.
    assert seen[gap + 1]["seq"] - seen[gap]["seq"] in (lost, lost + 1)
    assert f"lost {lost:,} records" in follower.stderr.read()
    assert [row["seq"] for row in seen] == sorted({row["seq"] for row in seen})


def test_queries_lists_the_heaviest_first_with_its_time_by_event(cluster):
    cluster.execute("SELECT waitscope_reset_all()")
    session = cluster.connect(capture="stats")
    session.execute("SELECT 1")
    # Together they outweigh a stall of a second.
    for _ in range(2):
        session.execute("SELECT pg_sleep(0.6)")
    finish(cluster, session)
    _, query, first, *_ = cluster.cli_raw("queries").stdout.splitlines()
    assert re.fullmatch(r" *-?\d+ +2 +[\d.]+ m?s +[\d.]+ m?s +SELECT pg_sleep\(.*\)", query)
    assert first.endswith("Timeout:PgSleep")
    assert len({row["queryid"] for row in cluster.cli("queries", "--limit", 1)}) == 1


def test_slow_finds_an_execution_and_explain_adds_up_to_what_its_client_measured(cluster):
    session = cluster.connect_at_rest(capture="trace")
    start = time.monotonic()
    # The sleep outweighs a stall of a second, in this statement or the next.
    session.execute("SELECT pg_sleep(1.25), (SELECT count(*) FROM generate_series(1, 50000))")
    finish(cluster, session)
    measured_ms = 1000 * (time.monotonic() - start)
    session.execute("SELECT pg_sleep(0.01)")
    finish(cluster, session)

    slow = cluster.cli("slow", "--pid", session.pid)[0]
    assert 1250 <= slow["elapsed_ms"] <= measured_ms
    assert (slow["pid"], slow["outcome"], slow["wait_event"]) == (session.pid, "ok", "PgSleep")
    assert "generate_series" in slow["query"]
    assert cluster.cli("slow", "--over", "1h") == []
    assert "raise --limit" in cluster.cli_raw("slow", "--over", "1ms", "--limit", 1).stderr

    parts = cluster.cli("explain", "--pid", session.pid, "--execution", slow["execution_id"])
    assert sum(part["total_ms"] for part in parts) == pytest.approx(slow["elapsed_ms"], abs=0.001)
    assert parts[0]["wait_event"] == "PgSleep"
    assert "CPU*" in [part["wait_event"] for part in parts]
    assert cluster.cli("explain", "--pid", session.pid)[0]["execution_id"] == slow["execution_id"] + 1
    unknown = cluster.cli_raw("explain", "--pid", session.pid, "--execution", 99, check=False)
    assert (unknown.returncode, "its ring holds 1 to" in unknown.stderr) == (1, True)


def test_explain_says_how_much_of_a_lapped_execution_is_lost(make_cluster):
    cluster = with_emitter(make_cluster(ring_size="8kB"))
    session = cluster.connect(capture="trace")
    # A short pg_sleep that is preempted may not wait at all.
    emit(session, 300, 500)
    finish(cluster, session)
    parts = {part["wait_event"]: part for part in cluster.cli("explain", "--pid", session.pid)}
    (counted,) = cluster.cli("waits", "--pid", session.pid, "--event", EVENT)
    assert parts[EVENT]["calls"] < 300 <= counted["calls"] <= parts[EVENT]["calls"] + parts["Lost"]["calls"]
    assert sum(part["total_ms"] for part in parts.values()) == pytest.approx(parts["Lost"]["elapsed_ms"])
    assert "the ring has overwritten" in cluster.cli_raw("explain", "--pid", session.pid).stdout


def test_explain_names_the_lock_and_the_blocker_of_a_statement_that_is_stuck(cluster):
    chain = LockChain.form(cluster)
    printed = cluster.cli_raw("explain", "--pid", chain.alter.pid).stdout
    assert re.search(r"^outcome +running$", printed, re.MULTILINE)
    assert re.search(
        rf"^blocked by +pid {chain.holder.pid} \(forgotten\), idle in transaction", printed, re.MULTILINE
    )
    assert re.search(r"^Lock:relation .*AccessExclusiveLock", printed, re.MULTILINE)


def test_explain_shows_parallel_workers_apart(cluster):
    setting = "debug_parallel_query" if cluster.server.major >= 16 else "force_parallel_mode"
    session = cluster.connect(capture="trace", options=f"-c {setting}=on", application_name="leader")
    session.execute("SELECT pg_sleep(0.21)")
    finish(cluster, session)
    parts = cluster.cli("explain", "--pid", session.pid)
    assert [part["worker"] for part in parts if part["wait_event"] == "PgSleep"] == [True]
    own = sum(part["total_ms"] for part in parts if not part["worker"])
    assert own == pytest.approx(parts[0]["elapsed_ms"], abs=0.001)
    # Its worker has that name too.
    assert [row["pid"] for row in cluster.cli("slow", "--application", "leader")] == [session.pid]
