"""Over random scenes of locks, the log says what the lock manager says."""

import random

import pytest

from harness import wait_until
from lock_support import assert_starts_as_in_pg_locks, roots

MODES = ("ACCESS SHARE", "ROW EXCLUSIVE", "SHARE UPDATE EXCLUSIVE", "SHARE", "EXCLUSIVE", "ACCESS EXCLUSIVE")
ROW_MODES = ("KEY SHARE", "SHARE", "NO KEY UPDATE", "UPDATE")
TRUTH = """SELECT pid, locktype, mode, waitstart, unnest(pg_blocking_pids(pid)) AS blocker
           FROM pg_locks WHERE NOT granted"""
AGE = "SELECT clock_timestamp() - waiting_ms * interval '1 ms' FROM waitscope_sessions WHERE pid = %s"
START = "SELECT min(started_at) FROM waitscope_blockers WHERE pid = %s AND ongoing"
LOGGED = "SELECT *, coalesce(blocker_pid, 0) AS blocker FROM waitscope_blockers WHERE ongoing"


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return make_module_cluster(
        blockers_after="10ms",
        deadlock_timeout="1h",
        max_prepared_transactions=20,
        autovacuum="off",
        fsync="off",
    )


def statement(chance, seed):
    table, row = f"t{seed}_{chance.randrange(2)}", chance.randrange(2)
    # More subtransactions than a process lists in shared memory.
    nested = f"SAVEPOINT s; INSERT INTO scratch{seed} VALUES (1); " * 70
    return chance.choice(
        [
            f"LOCK {table} IN {chance.choice(MODES)} MODE",
            f"SELECT FROM {table} WHERE id = {row} FOR {chance.choice(ROW_MODES)}",
            f"{chance.choice(['', 'SAVEPOINT s; ', nested])}UPDATE {table} SET n = n + 1 WHERE id = {row}",
            f"INSERT INTO {table} VALUES (9, 0) ON CONFLICT DO NOTHING",
            f"SELECT pg_advisory_xact_lock{chance.choice(['', '_shared'])}({seed}, {row})",
        ]
    )


def stage(cluster, seed):
    """Let each session take locks until it has to wait."""
    chance = random.Random(seed)
    cluster.execute(f"CREATE TABLE scratch{seed} (n int)")
    for table in (f"t{seed}_0", f"t{seed}_1"):
        cluster.execute(
            f"CREATE TABLE {table} (id int PRIMARY KEY, n int); INSERT INTO {table} VALUES (0, 0), (1, 0)"
        )
    free = [cluster.connect(capture="stats") for _ in range(8)]
    for session in free:
        session.execute("BEGIN")
    for step in range(18):
        session = chance.choice(free)
        pending = session.start(statement(chance, seed))
        sql = "SELECT 1 FROM pg_locks WHERE pid = %s AND NOT granted"
        wait_until(lambda: pending.done() or cluster.rows(sql, session.pid))  # noqa: B023
        if not pending.done():
            free.remove(session)
        elif chance.random() < 0.1:
            session.execute(f"PREPARE TRANSACTION '{seed} {step}'; BEGIN")
        if not free:
            break


def edges(rows):
    return {(row["pid"], row["blocker"], row["locktype"], row["mode"]) for row in rows}


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.stress) for seed in range(6, 60))]
)
def test_edges_equal_pg_blocking_pids_and_ages_waitstart(cluster, seed):
    try:
        stage(cluster, seed)
        wait_until(lambda: edges(cluster.rows(LOGGED)) == edges(cluster.rows(TRUTH)), "the edges to agree")
        truth = cluster.rows(TRUTH)
        assert truth
        for pid, waitstart in {row["pid"]: row["waitstart"] for row in truth}.items():
            assert_starts_as_in_pg_locks(cluster.value(AGE, pid), waitstart)
            # An entry starts later if its blocker took over in mid-wait, as a prepared transaction does.
            if all(row["blocker"] for row in truth if row["pid"] == pid):
                assert_starts_as_in_pg_locks(cluster.value(START, pid), waitstart)
        if "deadlock" not in cluster.cli_raw("blockers", "--at", "now").stdout:
            assert not roots(cluster, "--at", "now") & {row["pid"] for row in truth}
    finally:
        cluster.close_clients()
        for name in cluster.column("SELECT gid FROM pg_prepared_xacts"):
            cluster.execute(f"ROLLBACK PREPARED '{name}'")
