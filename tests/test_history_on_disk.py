"""History on disk: what it survives, whose it is, and what a bad disk costs."""

import os
import shutil
import signal
import struct
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import psycopg
import pytest

from harness import run, wait_until
from lock_support import block, let_the_worker_run
from mounts import tmpfs, unanswering
from scenes import kill_everything
from statement_support import worker_pid

SLEEPS = """SELECT application_name, calls FROM waitscope_load(
                '2020-01-01', '2100-01-01', '{application}', filter => '{"event": "PgSleep"}')
            WHERE calls > 0"""
SECONDS = "SELECT DISTINCT at FROM waitscope_load(step => '1s') ORDER BY at"
ALWAYS = ("--since", "2020-01-01T00:00:00Z", "--until", "2100-01-01T00:00:00Z")
CALLS = 7


def sleep_as(cluster, application):
    # A server may take connections before its worker's first reading, where history begins.
    wait_until(lambda: cluster.rows("SELECT 1 FROM waitscope_history LIMIT 1"), "history to begin")
    session = cluster.connect_at_rest(application_name=application)
    for _ in range(CALLS):
        session.execute("SELECT pg_sleep(0.002)")
    return session


def sleepers(cluster):
    return {row["application_name"]: row["calls"] for row in cluster.rows(SLEEPS)}


def sleepers_in_files(cluster, *place):
    rows = cluster.cli("load", "--by", "application", "--event", "PgSleep", *ALWAYS, *place)
    return {row["application_name"]: row["calls"] for row in rows if row["calls"]}


def record(cluster, application):
    session = sleep_as(cluster, application)
    wait_until(lambda: sleepers(cluster).get(application) == CALLS, f"history to have {application}")
    return session


def each(*applications):
    return dict.fromkeys(applications, CALLS)


def directory_of(cluster):
    return cluster.datadir / "pg_stat_tmp/waitscope.history"


def files(directory):
    return sorted(directory.rglob("*.wsh"))


def sizes(directory):
    return {path: path.stat().st_size for path in files(directory)}


def outage(cluster):
    rows = cluster.rows("SELECT * FROM waitscope_warnings WHERE kind = 'history_not_saved' AND ongoing")
    return rows[0]["message"] if rows else ""


class Clock:
    """The wall clock of a cluster's waitscope, from its next start."""

    def __init__(self, cluster):
        self.path, self.shift = cluster.folder / "clock", 0
        self.path.write_bytes(bytes(8))
        preload = cluster.server.pkglibdir / "stepped_clock.so"
        cluster.env = cluster.env | {"LD_PRELOAD": str(preload), "STEPPED_CLOCK": str(self.path)}

    def step(self, seconds):
        self.shift += seconds
        with self.path.open("r+b") as file:
            file.write(struct.pack("q", self.shift))

    def end_the_minute(self):
        self.step(60)


def test_history_survives_a_reset_a_crash_a_restart_and_a_kill(make_cluster):
    cluster = make_cluster(capture="stats", fsync="off", blockers_after=0)
    record(cluster, "reset")
    cluster.execute("SELECT waitscope_reset_all()")
    cluster.crash_backend(record(cluster, "crash").pid)
    let_the_worker_run(cluster)
    record(cluster, "recovered")

    holder, waiter = cluster.connect(), cluster.connect()
    holder.execute("SELECT pg_advisory_lock(1)")
    block(cluster, waiter, "SELECT pg_advisory_lock(1)")
    # Nothing waits for this one's second to end.
    sleep_as(cluster, "restart")
    cluster.stop()
    stopped_at = datetime.now(timezone.utc)
    assert sleepers_in_files(cluster) == each("reset", "crash", "recovered", "restart")
    time.sleep(2.5)
    cluster.start()

    record(cluster, "kill")
    kill_everything(cluster)
    cluster.stop()
    everyone = each("reset", "crash", "recovered", "restart", "kill")
    assert sleepers_in_files(cluster) == everyone
    cluster.start()
    wait_until(lambda: sleepers(cluster) == everyone, "the killed server's last minute to be saved")
    ends = [row["at"] for row in cluster.rows(SECONDS)]
    assert not [at for at in ends if timedelta(seconds=1) < at - stopped_at < timedelta(seconds=2.5)]
    assert ends[0] < stopped_at < ends[-1]
    assert not outage(cluster)

    cluster.stop()
    only_files = ("--file", directory_of(cluster))
    assert sleepers_in_files(cluster, *only_files) == everyone
    texts = cluster.cli("load", "--by", "query", "--event", "PgSleep", *ALWAYS, *only_files)
    assert [row["query"] for row in texts] == ["SELECT pg_sleep(?)"]
    (lock,) = cluster.cli("blockers", *ALWAYS, *only_files)
    assert (lock["pid"], lock["blocker_pid"], lock["ongoing"]) == (waiter.pid, holder.pid, False)


@pytest.mark.one_server
@pytest.mark.only(sanitized=False)
def test_a_stepped_clock_loses_and_doubles_nothing_and_a_power_cut_only_the_last_minute(make_cluster):
    cluster = make_cluster(capture="stats", fsync="off", timezone="Europe/Berlin", start=False)
    clock = Clock(cluster)
    # Summer time ends at 01:00 UTC.
    change = datetime(2030, 10, 27, 1, tzinfo=timezone.utc)
    clock.step(int(change.timestamp() - time.time()) - 600)
    cluster.start()
    record(cluster, "first")
    session = cluster.connect_at_rest(application_name="across")
    began = time.monotonic()
    sleep = session.start("SELECT pg_sleep(6)")
    cluster.wait_for_event(session.pid, "PgSleep")
    to_the_change = int(change.timestamp() - time.time()) - clock.shift - 1
    for step, pause in [(to_the_change, 2.5), (-3600, 1.2), (-2, 1.2), (7200, 0)]:
        clock.step(step)
        time.sleep(pause)
    sleep.result()
    waited_ms = 1000 * (time.monotonic() - began)
    record(cluster, "saved")

    def check(*steps):
        sql = """SELECT sum(total_ms) ms, sum(calls) calls
                 FROM waitscope_load('2030-10-27 00:00', '2030-10-27 09:00', '{}', %s::interval,
                                     '{"event": "PgSleep", "application": "across"}')"""
        for step in steps:
            found = cluster.row(sql, step)
            assert found["calls"] == 1
            assert 5990 < found["ms"] < waited_ms + 100

    check(None, "1s", "1min", "1h")
    clock.end_the_minute()
    in_files = ("--file", directory_of(cluster))
    wait_until(lambda: "saved" in sleepers_in_files(cluster, *in_files), "the minute to be saved")
    clock.step(60 - int(time.time() + clock.shift) % 60)
    record(cluster, "lost")
    segment = cluster.segment
    kill_everything(cluster)
    cluster.stop()
    segment.unlink()
    cluster.start()
    assert sleepers(cluster) == each("first", "saved") | {"across": 1}
    check(None, "1s", "1min", "1h")


@pytest.mark.one_server
def test_a_standby_and_a_copy_have_only_their_own_history_and_a_promotion_keeps_it(make_cluster):
    primary = make_cluster(capture="stats", fsync="off")
    sleep_as(primary, "primary")
    primary.restart()
    standby = make_cluster(standby_of=primary, capture="stats", fsync="off")
    assert files(directory_of(primary))
    assert not {path.name for path in files(directory_of(primary))} & {
        path.name for path in files(standby.datadir)
    }
    record(standby, "standby")
    assert standby.value("SELECT pg_promote()")
    sleep_as(standby, "promoted")
    standby.restart()
    assert sleepers(standby) == each("standby", "promoted")

    # It has the same system identifier, and is now sent to the same directory.
    standby.restart(history_directory=directory_of(primary))
    sleep_as(standby, "lodger")
    standby.stop()
    assert sleepers_in_files(standby) == each("lodger")
    assert sleepers(primary) == each("primary")

    primary.stop()
    original = primary.datadir.rename(primary.folder / "original")
    run("cp", "-a", original, primary.datadir)
    primary.start()
    assert sleepers(primary) == {}


@pytest.mark.one_server
@pytest.mark.parametrize(
    ("initdb", "modes"), [([], {0o700, 0o600}), (["--allow-group-access"], {0o750, 0o640})]
)
def test_the_files_are_as_private_as_the_segment(make_cluster, initdb, modes):
    cluster = make_cluster(initdb=initdb, capture="stats", fsync="off")
    record(cluster, "private")
    assert cluster.segment.stat().st_mode & 0o777 == min(modes)
    cluster.stop()
    directory = directory_of(cluster)
    assert {path.stat().st_mode & 0o777 for path in [directory, *directory.rglob("*")]} == modes


@pytest.mark.one_server
def test_the_limits_apply_at_a_reload(make_cluster):
    cluster = make_cluster(capture="stats", fsync="off")
    record(cluster, "kept")
    cluster.restart()
    (folder,) = directory_of(cluster).iterdir()

    def plant(days_ago):
        until = int(time.time()) - days_ago * 86400
        path = folder / f"minutes-{until - 86400}-{until}-{1:016x}-0-0.wsh"
        path.write_bytes(bytes(600_000))
        return path

    planted = [plant(days_ago) for days_ago in (20, 9, 8)]
    for setting, gone in [({"retention": "10d"}, 1), ({"max_disk": "1MB"}, 2)]:
        cluster.reload(**setting)
        wait_until(lambda gone=gone: not planted[gone - 1].exists(), f"{setting} to apply")
        assert [path for path in planted if path.exists()] == planted[gone:]
    assert sleepers(cluster) == each("kept")

    with pytest.raises(psycopg.errors.InvalidParameterValue, match="at least 1h"):
        cluster.execute("ALTER SYSTEM SET waitscope.retention = 30")
    cluster.reload(retention=0)
    record(cluster, "in memory")
    wait_until(lambda: not files(folder), "the files to be removed")
    cluster.stop()
    assert not files(folder)


@pytest.fixture
def on_own_disk(make_cluster):
    """A running cluster whose history directory is on a tmpfs of 20 MB, and that file system."""
    cluster = make_cluster(capture="stats", fsync="off", start=False)
    disk = cluster.folder / "disk"
    disk.mkdir()
    with tmpfs(disk, "20m"):
        cluster.configure(history_directory=disk / "history")
        cluster.start()
        yield cluster, disk
        cluster.stop()


def assert_stops_at_once(cluster):
    """The worker has 2 s for the disk. The rest is for a busy machine."""
    worker, began = worker_pid(cluster), time.monotonic()
    os.kill(cluster.pid, signal.SIGINT)
    wait_until(lambda: not Path(f"/proc/{worker}").exists(), "the worker to exit", 10)
    cluster.stop()
    assert time.monotonic() - began < 20
    assert cluster.log().rstrip().endswith("database system is shut down")


@pytest.mark.one_server
def test_a_full_or_read_only_disk_is_told_of_and_then_caught_up_with(on_own_disk):
    cluster, disk = on_own_disk
    # Just under a twentieth is free.
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 1_000_000))
    cluster.reload()
    assert "No space left on device" in wait_until(lambda: outage(cluster), "a warning")
    cluster.wait_for_log("warning: history_not_saved")
    # A minute may have ended before the disk was full.
    saved = sizes(disk)
    record(cluster, "full")
    # A new worker saves its predecessor's minute at once, if it may.
    worker = worker_pid(cluster)
    os.kill(worker, signal.SIGTERM)
    worker_pid(cluster, other_than=worker)
    let_the_worker_run(cluster)
    assert sizes(disk) == saved

    # In one step, so that no try finds it both free and writable.
    run("mount", "--no-mtab", "--options=remount,ro,size=40m", disk)
    cluster.reload()
    wait_until(lambda: "Read-only file system" in outage(cluster), "another warning")
    record(cluster, "read-only")

    run("mount", "--no-mtab", "--options=remount,rw", disk)
    wait_until(lambda: not outage(cluster) and sizes(disk) != saved, "the disk to be tried again")
    assert cluster.value("SELECT count FROM waitscope_warnings WHERE kind = 'history_not_saved'") == 1
    cluster.restart()
    assert sleepers(cluster) == each("full", "read-only")

    record(cluster, "lost")
    run("mount", "--no-mtab", "--options=remount,ro", disk)
    assert_stops_at_once(cluster)


@pytest.mark.one_server
def test_a_stalled_disk_stops_neither_the_worker_nor_a_query_nor_a_shutdown(on_own_disk):
    cluster, disk = on_own_disk
    record(cluster, "before")
    threads = Path(f"/proc/{worker_pid(cluster)}/task").iterdir()
    (status,) = [(it / "status").read_text() for it in threads if (it / "comm").read_text() == "history\n"]
    blocked = int(status.split("SigBlk:")[1].split()[0], 16)
    assert all(blocked >> number - 1 & 1 for number in {*range(1, 32)} - {signal.SIGKILL, signal.SIGSTOP})

    with unanswering(disk):
        cluster.reload()
        assert "does not answer" in wait_until(lambda: outage(cluster), "a warning")
        record(cluster, "stalled")
        assert sleepers(cluster) == each("before", "stalled")
        assert "does not answer" in cluster.cli_raw("load").stderr
        assert not cluster.rows("SELECT FROM waitscope_warnings WHERE kind = 'worker_stopped'")
        assert_stops_at_once(cluster)

        # Now from the start, and before it has been noticed.
        cluster.start()
        assert_stops_at_once(cluster)
