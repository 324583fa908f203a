"""What the other tests take on trust: that the harness notices crashes and leaves nothing behind."""

import os
import signal
from pathlib import Path

import psycopg
import pytest

from harness import StartError, is_running, need, wait_until


def test_server_runs_from_its_private_tree_and_is_the_version_it_claims(server, cluster):
    assert int(cluster.value("SHOW server_version_num")) // 10000 == server.major
    assert cluster.value("SHOW listen_addresses") == ""
    mapped = Path(f"/proc/{cluster.pid}/maps").read_text()
    assert f"{server.pkglibdir}/waitscope.so" in mapped
    assert f"{server.pkglibdir}/libwaitscope.so.1" in mapped
    assert server.root in server.pkglibdir.parents
    assert (b"wait_event_begin_hook" in (server.bindir / "postgres").read_bytes()) == server.hooked


@pytest.mark.one_server
def test_background_statement_gives_its_rows_or_its_error(cluster):
    holder, waiter = cluster.connect(), cluster.connect()
    holder.execute("SELECT pg_advisory_lock(1)")
    cancelled = waiter.start("SELECT pg_advisory_lock(1)")
    cluster.wait_for_event(waiter.pid, "advisory")
    waiter.cancel()
    with pytest.raises(psycopg.errors.QueryCanceled):
        cancelled.result()

    granted = waiter.start("SELECT 7 AS n FROM pg_advisory_lock(%s)", 1)
    cluster.wait_for_event(waiter.pid, "advisory")
    assert not granted.done()
    holder.close()
    assert granted.result() == [{"n": 7}]


@pytest.mark.one_server
@pytest.mark.parametrize("victim", ["backend", "postmaster"])
def test_undeclared_crash_fails_the_test(make_cluster, victim):
    cluster = make_cluster(preload="")
    pid = cluster.pid if victim == "postmaster" else cluster.connect().pid
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not cluster.running or "reinitializing" in cluster.log())
    with pytest.raises(AssertionError, match=rf"\(PID {pid}\) was terminated by signal 9"):
        cluster.destroy()


@pytest.mark.one_server
def test_data_survives_each_declared_way_of_stopping(make_cluster):
    cluster = make_cluster(preload="")
    cluster.execute("CREATE TABLE kept AS SELECT 42 AS n")
    cluster.crash_backend(cluster.connect().pid)
    assert cluster.value("TABLE kept") == 42
    cluster.restart("immediate", work_mem="5MB")
    assert cluster.value("SHOW work_mem") == "5MB"
    cluster.kill_postmaster()
    cluster.start()
    assert cluster.psql("-c", "TABLE kept") == "42"


@pytest.mark.one_server
def test_open_session_has_a_reloaded_setting_at_its_next_statement(make_cluster):
    cluster = make_cluster(preload="")
    session = cluster.connect()
    for size in ("5MB", "6MB", "7MB"):
        cluster.reload(work_mem=size)
        assert session.value("SHOW work_mem") == size


@pytest.mark.one_server
def test_failed_start_quotes_the_log(make_cluster):
    with pytest.raises(StartError, match="no_such_library"):
        make_cluster(preload="no_such_library")


def test_standby_replays_what_pgbench_wrote(make_cluster):
    primary = make_cluster(preload="")
    primary.execute("CREATE TABLE counted (n int)")
    standby = make_cluster(preload="", standby_of=primary)
    primary.pgbench("-t", 5, "-c", 2, script="INSERT INTO counted VALUES (1)")
    assert standby.value("SELECT pg_is_in_recovery()")
    wait_until(lambda: standby.value("SELECT count(*) FROM counted") == 10)


@pytest.mark.one_server
@pytest.mark.parametrize("postmaster", ["running", "killed"])
def test_nothing_outlives_a_cluster(make_cluster, postmaster):
    cluster = make_cluster(preload="")
    sleeper = cluster.connect()
    sleeper.start("SELECT pg_sleep(1000)")
    cluster.wait_for_event(sleeper.pid, "PgSleep")
    pids = cluster.pids()
    mapped = Path(f"/proc/{cluster.pid}/maps").read_text().split()
    shared_files = [Path(word) for word in mapped if word.startswith("/dev/shm/")]
    assert sleeper.pid in pids
    assert shared_files
    if postmaster == "killed":
        cluster.kill_postmaster()
    else:
        os.kill(sleeper.pid, signal.SIGSTOP)

    cluster.destroy()

    assert not any(map(is_running, pids))
    assert not any(path.exists() for path in (cluster.folder, cluster.segment_dir, *shared_files))


def test_unmet_need_skips_by_hand_and_fails_under_ci(monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="a unicorn"):
        need(False, "a unicorn")
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="a unicorn"):
        need(False, "a unicorn")
