"""Everything at once, for a long time: load, storms, resets and crashes, while a reader checks each figure.

A soak is a series of rounds. Each starts the load, disturbs it in a seeded order, and ends in a crash.
"""

import os
import random
import re
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from harness import is_running, memory_kb, need, wait_until

MB = 1 << 20
RINGS = pytest.mark.parametrize(
    ("ring_size", "limit"), [("8kB", 8 * MB), ("32MB", 512 * MB)], ids=["8kB", "32MB"]
)
LEVELS = ("off", "stats", "trace")

PILE_UP = """
BEGIN;
SELECT bid FROM pgbench_branches WHERE bid = 1 FOR UPDATE;
SELECT pg_sleep(0.002);
END;
"""
READ_EVERYTHING = """
SELECT count(*) FROM waitscope_sessions, waitscope_info;
SELECT count(*) FROM (SELECT * FROM waitscope_sessions WHERE has_ring ORDER BY session_id DESC LIMIT 5) AS s,
       waitscope_trace(s.session_id);
SELECT count(*) FROM waitscope_query_waits;
SELECT count(*) FROM waitscope_history;
SELECT count(*) FROM waitscope_blockers;
SELECT count(*) FROM waitscope_load(now() - interval '1 min', group_by => '{query,application}');
SELECT count(*) FROM waitscope_queries_between(now() - interval '1 min');
SELECT count(*) FROM waitscope_objects(now() - interval '1 min');
SELECT count(*) FROM waitscope_slow(now() - interval '1 min');
SELECT count(*) FROM waitscope_session_waits WHERE calls <> (SELECT sum(n) FROM unnest(histogram) AS n)
"""
VICTIMS_WORK = (
    "SELECT pg_sleep(600)",
    "BEGIN; SELECT bid FROM pgbench_branches FOR UPDATE; SELECT pg_sleep(600)",
    "DO $$ BEGIN LOOP PERFORM count(*) FROM waitscope_session_waits; END LOOP; END $$",
    "DO $$ BEGIN LOOP PERFORM waitscope_session_id(), pg_sleep(0.001); END LOOP; END $$",
    "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;"
    "SELECT count(pg_sleep(0.01)) FROM pgbench_accounts",
)
COMPLAINT = re.compile(r"\] (?:WARNING|ERROR|FATAL|PANIC):  (.*)")
CAUSED_BY_THE_TEST = re.compile(
    r"terminating (connection|background worker|autovacuum process).* due to administrator command"
    r"|terminating connection because of crash|the database system is (in recovery|not yet accepting)"
    r"|PID \d+ is not a PostgreSQL|connection to client lost|canceling autovacuum task"
    # A trace that is being read while the reconnects need its memory.
    r"|waitscope: the ring was reused while it was read"
    # A parallel worker that starts after its leader was terminated.
    r"|could not (map dynamic shared memory segment|attach to (dynamic shared area|per-session DSM segment))"
)


class Auditor:
    """Reads through the command line without a pause, crash restarts included."""

    def __init__(self, cluster, limit):
        self.cluster, self.limit = cluster, limit
        self.is_done = threading.Event()
        self.snapshots = 0
        self.comparisons = 0
        self.waits_before_last_reset = 0
        self.totals = {}
        self.reset_at = None

    @property
    def waits(self):
        return self.waits_before_last_reset + sum(calls for calls, _ in self.totals.values())

    def run(self):
        while not self.is_done.wait(0.02):
            self.audit()

    def audit(self):
        (before,) = self.cluster.cli("info")
        rows = self.cluster.cli("waits")
        (after,) = self.cluster.cli("info")
        self.snapshots += 1

        file = os.stat(after["segment"])
        assert max(after["memory_bytes"], file.st_size, file.st_blocks * 512) <= self.limit
        assert [row for row in rows if row["calls"] != sum(row["histogram"])] == []
        if before["reset_at"] != after["reset_at"]:
            return
        totals = {
            (row["backend_type"], row["wait_event_type"], row["wait_event"]): (row["calls"], row["total_ms"])
            for row in rows
        }
        if after["reset_at"] == self.reset_at:
            self.comparisons += 1
            for key, (calls, total_ms) in self.totals.items():
                now = totals.get(key, (0, 0))
                assert now[0] >= calls and now[1] >= total_ms, f"{key} fell from {calls, total_ms} to {now}"
        else:
            self.waits_before_last_reset = self.waits
        self.totals, self.reset_at = totals, after["reset_at"]


class Soak:
    def __init__(self, cluster, seed):
        self.cluster = cluster
        self.random = random.Random(seed)
        self.done = Counter()
        self.stopped_readers = []

    def backends(self):
        return self.cluster.column("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'")

    def terminate_storm(self):
        victims = [self.cluster.connect(capture=self.random.choice(LEVELS[1:])) for _ in VICTIMS_WORK]
        work = [victim.start(sql) for victim, sql in zip(victims, VICTIMS_WORK, strict=True)]
        time.sleep(self.random.uniform(0, 0.15))
        pids = [victim.pid for victim in victims]
        self.cluster.execute("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) AS pid", pids)
        for victim, pending in zip(victims, work, strict=True):
            with pytest.raises(psycopg.OperationalError):
                pending.result()
            victim.close()

    def terminate_the_worker(self):
        sql = "SELECT pid FROM waitscope_sessions WHERE backend_type = 'waitscope worker' AND state = 'live'"
        for pid in set(self.cluster.column(sql)).intersection(self.cluster.pids()):
            os.kill(pid, signal.SIGTERM)

    def flip_every_level(self):
        self.cluster.reload(capture=self.random.choice(LEVELS))

    def flip_one_level(self):
        with self.cluster.connect() as session:
            for level in self.random.choices(LEVELS, k=10):
                session.execute(f"SET waitscope.capture = {level}; SELECT pg_sleep(0.001)")

    def reset_sessions(self):
        self.cluster.execute("SELECT waitscope_reset(pid) FROM unnest(%s::int[]) AS pid", self.backends())

    def read_in_sql(self):
        with self.cluster.connect(capture="trace") as session:
            assert session.value(READ_EVERYTHING) == 0

    def stop_one_reader_and_kill_another(self):
        reader = self.start_reader()
        time.sleep(self.random.uniform(0, 0.02))
        reader.send_signal(signal.SIGSTOP)
        self.stopped_readers.append(reader)
        if len(self.stopped_readers) > 1:
            with self.stopped_readers.pop(0) as earlier:
                earlier.kill()
            assert earlier.returncode in (0, -signal.SIGKILL)

    def start_reader(self):
        command = self.random.choice((["waits", "--interval", "1h"], ["slow"], ["objects"], ["metrics"]))
        # Apart, since the kernel hangs up on a whole group that has a stopped member when its shell exits.
        return self.cluster.spawn("waitscope", *command, start_new_session=True)

    def sweep(self):
        self.cluster.execute("SELECT waitscope_sweep()")

    def reset_everything(self):
        self.cluster.execute("SELECT waitscope_reset_all()")

    def start_load(self):
        script = self.cluster.folder / "pile-up.sql"
        script.write_text(PILE_UP)
        tracing = {"PGOPTIONS": "-c waitscope.capture=trace"}
        common = ("pgbench", "--no-vacuum", "--time=3600")
        return [
            self.cluster.spawn(*common, "--client=2", "--connect", "--builtin=simple-update", env=tracing),
            self.cluster.spawn(*common, "--client=2", "--protocol=prepared", "--builtin=simple-update"),
            self.cluster.spawn(*common, "--client=6", f"--file={script}"),
        ]

    def run_round(self, seconds, check):
        cluster, deadline = self.cluster, time.monotonic() + seconds
        earlier_clients = cluster.client_counts()
        reused = "SELECT orphans_reused FROM waitscope_info"
        reused_before = cluster.value(reused)
        load = self.start_load()
        wait_until(lambda: cluster.value(reused) > reused_before, "the segment to reach its limit", 120)

        often = [self.terminate_storm, self.flip_every_level, self.flip_one_level, self.reset_sessions]
        often += [self.read_in_sql, self.stop_one_reader_and_kill_another]
        due = [*often, *often, self.terminate_the_worker, self.sweep, self.reset_everything]
        self.random.shuffle(due)
        while due or time.monotonic() < deadline:
            disturb = due.pop() if due else self.random.choice(often)
            disturb()
            self.done[disturb.__name__] += 1
            check()

        for pgbench in load:
            assert pgbench.poll() is None, pgbench.communicate()
        with cluster.connect(capture="trace") as doomed:
            cluster.crash_backend(doomed.pid)
        self.done["crash"] += 1
        self.stopped_readers.clear()
        cluster.close_clients(earlier_clients)


def run_soak(make_cluster, ring_size, limit, rounds, seconds, late_growth):
    need(shutil.disk_usage("/dev/shm").free > 2 * limit, f"/dev/shm has less than {2 * limit // MB} MB free")
    cluster = make_cluster(
        capture="trace",
        ring_size=ring_size,
        max_memory=f"{limit // MB}MB",
        blockers_after=10,
        log_min_duration=200,
        history=10,
        max_queries=10,
        max_wal_size="64MB",
        client_connection_check_interval="1s",  # Ends the endless loops if this process is killed.
        fsync="off",
    )
    cluster.pgbench("--initialize", "--quiet")
    soak, auditor = Soak(cluster, seed=8), Auditor(cluster, limit)
    memory, private = [], []
    with ThreadPoolExecutor(1) as pool:
        auditing = pool.submit(auditor.run)
        try:
            for _ in range(rounds):
                soak.run_round(seconds / rounds, check=lambda: auditing.done() and auditing.result())
                memory.append(cluster.value("SELECT memory_bytes FROM waitscope_info"))
                # The postmaster alone lives through the crashes.
                private.append(memory_kb(cluster.pid))
        finally:
            auditor.is_done.set()
        auditing.result()

    (info,) = cluster.cli("info")
    complaints = [text for text in COMPLAINT.findall(cluster.log()) if not CAUSED_BY_THE_TEST.match(text)]
    no_trace = {"waitscope collects statistics in this session, but no trace"}
    assert set(complaints) <= (no_trace if info["rings_refused"] else set())
    assert info["crash_restarts"] == rounds
    assert auditor.comparisons >= rounds
    assert memory[-1] - memory[rounds // 2] <= late_growth
    assert private[-1] - private[rounds // 2] <= 256 or cluster.server.sanitized
    live = "SELECT pid FROM waitscope_sessions WHERE state = 'live'"
    wait_until(lambda: all(map(is_running, cluster.column(live))), "only running processes to be live")
    assert [path.name for path in cluster.segment_dir.iterdir()] == [Path(info["segment"]).name]
    cluster.stop()
    check_history(cluster)
    growth = (memory[-1] - memory[rounds // 2]) // 1024
    return (
        f"{auditor.waits:,} waits in {auditor.snapshots:,} checked readings, {rounds} crashes, "
        f"{soak.done['terminate_storm']:,} storms and {info['orphans_reused']:,} reused orphans. The segment "
        f"ended at {memory[-1] / MB:.1f} of {limit // MB} MiB, and grew by {growth:,} KiB in the second half."
    )


def check_history(cluster):
    """From the disk alone, through all the crashes."""
    assert "damaged" not in cluster.cli_raw("load").stderr
    sums = [
        sum(row["total_ms"] for row in cluster.cli("load", "--by", by)) for by in ("event", "query", "app")
    ]
    assert sums == [pytest.approx(sums[0], rel=1e-4)] * 3 != [0] * 3
    assert "public.pgbench_branches" in {row["relname"] for row in cluster.cli("objects", "--event", "Lock")}
    assert cluster.cli("blockers")
    assert cluster.cli("slow", "--over", 0)


@RINGS
@pytest.mark.one_server
def test_every_figure_holds_through_a_short_soak(make_cluster, ring_size, limit):
    # So soon, the shared tables are still filling the eighth that is kept for them.
    run_soak(make_cluster, ring_size, limit, rounds=3, seconds=0, late_growth=limit // 8)


@RINGS
@pytest.mark.stress
def test_every_figure_holds_through_ten_minutes(make_cluster, server, ring_size, limit, record_property):
    figures = run_soak(make_cluster, ring_size, limit, rounds=20, seconds=600, late_growth=limit // 50)
    record_property(f"Ten minutes' soak, with {server.source} and {ring_size} rings", figures)
