"""Load against a truth that is not ours: the server's own active time, and a server that nobody uses."""

import time

import pytest

from emitting import with_emitter
from harness import wait_until
from load_support import load_so_far, next_seconds

BUSY_BACKGROUND = {
    "autovacuum_naptime": "1s",
    "autovacuum_vacuum_cost_limit": 3,
    "autovacuum_vacuum_cost_delay": "100ms",
    "checkpoint_timeout": "30s",
    "checkpoint_completion_target": 0.9,
    "max_wal_size": "32MB",
    "min_wal_size": "32MB",
    "wal_keep_size": "512MB",
    "recovery_min_apply_delay": "2s",
}


@pytest.fixture
def pair(make_cluster):
    primary = with_emitter(make_cluster(BUSY_BACKGROUND, capture="stats"))
    standby = make_cluster(BUSY_BACKGROUND, standby_of=primary, capture="stats")
    primary.execute("CREATE DATABASE bench")
    primary.pgbench("-i", "bench", env={"PGOPTIONS": "-c waitscope.capture=off"})
    return primary, standby


def measure(primary, *arguments, **options):
    """The seconds that pgbench's sessions were load, and were connected and active by the server's count."""

    def so_far():
        clients = "SELECT 1 FROM pg_stat_activity WHERE datname = 'bench' AND backend_type = 'client backend'"
        wait_until(lambda: not primary.rows(clients), "pgbench's sessions to end")
        if primary.server.major == 14:
            # Its backends take a copy of the statistics that is up to half a second old.
            time.sleep(0.7)
        times = primary.row("SELECT session_time, active_time FROM pg_stat_database WHERE datname = 'bench'")
        return load_so_far(primary)["client backend"], times["session_time"] / 1e3, times["active_time"] / 1e3

    before = so_far()
    primary.pgbench(*arguments, "bench", **options)
    return [late - early for early, late in zip(before, so_far(), strict=True)]


def test_the_load_of_clients_is_the_servers_active_time(pair):
    """A busy machine stretches the moments around a statement, which are load but not yet `active`.

    The server counts those as connected, so they are allowed for. The script's own pause is not.
    """
    clients, rounds, pause = 4, 3, 0.2
    script = f"""
        UPDATE pgbench_branches SET bbalance = bbalance + 1 WHERE pg_sleep(0.1) IS NOT NULL;
        SELECT count(*) FROM pgbench_accounts WHERE filler LIKE '%x%';
        \\sleep {int(pause * 1000)} ms
        SELECT 1"""
    load, connected, active = measure(pair[0], "-c", clients, "-t", rounds, script=script)
    assert active > clients * rounds * 0.1
    around = connected - active - clients * rounds * pause
    assert 0.98 * active <= load <= 1.02 * active + around


@pytest.mark.stress
def test_over_a_long_pgbench_the_load_of_clients_is_the_servers_active_time(pair):
    load, _, active = measure(pair[0], "-n", "-c", 16, "-T", 40)
    print(f"load {load:.3f} s, active_time {active:.3f} s, ratio {load / active:.4f}")
    assert load == pytest.approx(active, rel=0.02)
    paused = pair[0].column("SELECT wait_event FROM waitscope_waits WHERE idle_calls > 0")
    assert {"CheckpointWriteDelay", "VacuumDelay"} <= set(paused)


@pytest.mark.parametrize("seconds", [1, pytest.param(10, marks=pytest.mark.stress)])
def test_a_server_with_no_client_shows_next_to_no_load(make_cluster, seconds):
    settings = BUSY_BACKGROUND | {
        "checkpoint_timeout": "1h",
        "recovery_min_apply_delay": None,
        "fsync": "off",
    }
    primary = with_emitter(make_cluster(settings, capture="stats", max_wal_size="1GB"))
    standby = make_cluster(settings, standby_of=primary, capture="stats", recovery_min_apply_delay="1h")
    primary.execute("CREATE TABLE churned AS SELECT i, repeat('x', 100) FROM generate_series(1, 50000) i")
    primary.execute("DELETE FROM churned WHERE i % 2 = 0")
    primary.observer.close()
    # A backup starts with a spread checkpoint, which goes on without it.
    backup = primary.connect(capture="off")
    backup.start("SELECT pg_backup_start('')" if primary.server.major >= 15 else "SELECT pg_start_backup('')")
    pauses = [(primary, "CheckpointWriteDelay"), (primary, "VacuumDelay"), (standby, "RecoveryApplyDelay")]

    def are_paused():
        sql = "SELECT 1 FROM pg_stat_activity WHERE wait_event = %s"
        return all(cluster.rows(sql, event) for cluster, event in pauses)

    def is_quiet(cluster):
        load = next_seconds(cluster, seconds)
        print(f"{load.total():.4f} active sessions: {load.most_common(3)}")
        assert not set(load) & {event.lower() for _, event in pauses}
        return load.total() < 0.1

    wait_until(are_paused, "a checkpoint, autovacuum and recovery to pause")
    # Time in the run queue is load, so a busy machine may need another look.
    for cluster in (primary, standby):
        wait_until(lambda cluster=cluster: is_quiet(cluster), "a quiet period")
    wait_until(are_paused, "them to be pausing still")
    primary.stop("immediate")
