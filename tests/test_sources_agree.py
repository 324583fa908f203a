"""The wrappers against the server's own hooks, over the same waits in the same processes.

waitscope collects from the wrappers, while the module calls_witness times the hooks. With `-s`, the first
test prints the table in docs/stock-servers.md.
"""

import os
import signal
from collections import Counter, defaultdict

import pytest

from harness import wait_until

# Under a sanitizer, reading the counters takes longer than they ever stand still.
pytestmark = pytest.mark.only(source="hooks", sanitized=False)

COUNT_TOLERANCE = 0.01
TIME_TOLERANCE = 0.03
TIMED_FROM_NS = 20_000

TRUTH = "SELECT * FROM calls_witness ORDER BY wait_event_type, wait_event"
OURS = """
    SELECT wait_event_type, wait_event, sum(calls)::int8 AS our_calls, sum(total_ms) * 1e6 AS our_ns
    FROM waitscope_waits GROUP BY 1, 2 ORDER BY 1, 2
"""


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(
        preload="waitscope, calls_witness",
        source="calls",
        capture="stats",
        shared_buffers="1MB",
        max_prepared_transactions=10,
        deadlock_timeout="5ms",
        autovacuum="off",
    )
    cluster.create_module_functions("calls_witness")
    assert cluster.value("SELECT source FROM waitscope_info") == "calls"
    cluster.pgbench("-i", "-s", 1)
    cluster.execute("ALTER TABLE pgbench_accounts SET (parallel_workers = 2)")
    return cluster


def totals(cluster):
    """Both sources' totals by event, at a moment when no wait is ending."""

    def read():
        return cluster.rows(TRUTH) + cluster.rows(OURS)

    events = defaultdict(Counter)
    for row in wait_until(lambda: (rows := read()) == read() and rows, "the counters to stand still"):
        name = f"{row.pop('wait_event_type')}/{row.pop('wait_event')}"
        events[name].update(row)
    return events


def measure(cluster, workload):
    """What each event's counters gain during a workload."""
    before = totals(cluster)
    workload(cluster)
    others = (
        "SELECT 1 FROM pg_stat_activity WHERE backend_type ~ 'client|parallel' AND pid <> pg_backend_pid()"
    )
    wait_until(lambda: not cluster.rows(others), "the workload's sessions to end")
    gains = {name: after - before[name] for name, after in totals(cluster).items()}
    return {name: gain for name, gain in gains.items() if gain}


def counts_agree(gain):
    return abs(gain["our_calls"] - gain["calls"]) <= COUNT_TOLERANCE * gain["calls"]


def times_agree(gain):
    is_timed = gain["ns"] >= TIMED_FROM_NS * gain["calls"]
    return not is_timed or abs(gain["our_ns"] - gain["ns"]) <= TIME_TOLERANCE * gain["ns"]


def misses_no_call(name, gain):
    """Only a latch wait can end without a call, and then it is over at once, unless it is preempted."""
    if name.startswith(("IO/", "LWLock/")) and name != "IO/AioIoCompletion":
        return gain["silent_calls"] == 0
    return gain["silent_slow_calls"] <= 1 + COUNT_TOLERANCE * (gain["calls"] + gain["silent_calls"])


def table(gains):
    lines = [
        "| Event | Waits by hooks | By wrappers | Mean, µs | Time by wrappers | Waits with no call |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for name, gain in sorted(gains.items()):
        mean = f"{gain['ns'] / gain['calls'] / 1000:,.1f}" if gain["calls"] else ""
        time = f"{gain['our_ns'] / gain['ns'] - 1:+.2%}" if gain["ns"] else ""
        counts = f"{gain['calls']:,} | {gain['our_calls']:,}"
        lines.append(f"| {name} | {counts} | {mean} | {time} | {gain['silent_calls']:,} |")
    silent_ms = sum(gain["silent_ns"] for gain in gains.values()) / 1e6
    return "\n".join([*lines, f"\nThe waits with no call took {silent_ms:.2f} ms in all."])


def check_agreement(cluster, workload, agrees):
    """Fail if an event disagrees each time it is measured, and return the events of the first run.

    One preemption between a server's hook and the wrapper can outweigh all of an event's time. So an event
    that disagrees is measured twice more. If it never occurs again, only its count can be judged.
    """
    first = measure(cluster, workload)
    print(f"\n{table(first)}")
    suspects = {name: gain for name, gain in first.items() if not agrees(name, gain)}
    confirmed = {name for name, gain in suspects.items() if not counts_agree(gain) or not gain["calls"]}
    for _ in range(2):
        if suspects:
            print(f"Measuring again for {', '.join(suspects)}.")
            for name, gain in measure(cluster, workload).items():
                confirmed.add(name)
                if gain["calls"] and agrees(name, gain):
                    suspects.pop(name, None)
    assert not confirmed & suspects.keys(), table(suspects)
    return {name.lower() for name, gain in first.items() if gain["calls"]}


def contend_for_a_lock(cluster):
    script = "BEGIN; LOCK pgbench_branches; SELECT pg_sleep(0.002); COMMIT;"
    cluster.pgbench("-c", 4, "-t", 50, script=script)


def sort_in_parallel(cluster):
    with cluster.connect() as session:
        session.execute("SET work_mem = '64kB'; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
        plan = "\n".join(
            session.column("EXPLAIN ANALYZE SELECT * FROM pgbench_accounts ORDER BY md5(aid::text)")
        )
    assert "Workers Launched: 2" in plan
    assert "external merge" in plan


def reload_in_a_storm(cluster):
    script = cluster.folder / "storm.sql"
    script.write_text("BEGIN; LOCK pgbench_branches; SELECT pg_sleep(0.01); COMMIT;")
    clients = cluster.spawn("pgbench", "-n", "-c", 3, "-t", 30, "-f", script)
    while clients.poll() is None:
        cluster.execute("SELECT pg_reload_conf(), pg_sleep(0.003)")
    assert clients.returncode == 0, clients.stderr.read()


def mixed_workload(cluster):
    cluster.pgbench("-n", "-c", 8, "-t", 250, "-b", "tpcb-like", "-b", "simple-update")
    contend_for_a_lock(cluster)
    sort_in_parallel(cluster)
    cluster.psql("-c", "CHECKPOINT")
    reload_in_a_storm(cluster)


def test_counts_and_times_agree_for_every_event(cluster):
    def agrees(name, gain):
        return counts_agree(gain) and times_agree(gain) and misses_no_call(name, gain)

    seen = check_agreement(cluster, mixed_workload, agrees)
    assert seen >= {
        *("io/datafileread", "io/datafilewrite", "io/datafilesync", "io/walsync", "io/buffilewrite"),
        *("lock/relation", "lock/transactionid", "lwlock/walwrite", "client/clientread", "timeout/pgsleep"),
    }


def test_a_wait_that_makes_several_calls_counts_once(cluster):
    def workload(cluster):
        for name in "abc":
            cluster.psql(
                "-c", f"BEGIN; CREATE TABLE {name} (); DROP TABLE {name}; PREPARE TRANSACTION '{name}'"
            )
        statements = ["CHECKPOINT", *(f"COMMIT PREPARED '{name}'" for name in "abc"), "VACUUM FULL pg_type"]
        # Without a checkpoint there is no old WAL file to reuse.
        statements += ["SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()"] * 4
        statements += ["CREATE DATABASE copy", "DROP DATABASE copy"]
        cluster.psql(*(f"--command={statement}" for statement in statements))

    seen = check_agreement(cluster, workload, lambda _, gain: counts_agree(gain))
    assert seen >= {"io/walinitwrite", "io/twophasefilewrite", "io/versionfilesync"}


def test_signals_that_do_not_set_the_latch_do_not_split_a_wait(cluster):
    holder, waiter = cluster.connect(), cluster.connect(options="-c deadlock_timeout=1h")
    holder.execute("SELECT pg_advisory_lock(1)")
    pending = waiter.start("SELECT pg_advisory_lock(1)")
    cluster.wait_for_event(waiter.pid, "advisory")

    def sleeps():
        with open(f"/proc/{waiter.pid}/status") as status:
            return next(line for line in status if line.startswith("voluntary_ctxt_switches"))

    # SIGURG is what a latch is woken with, and SIGCONT after a stop gives EINTR.
    for number in [signal.SIGURG] * 10 + [signal.SIGSTOP, signal.SIGCONT] * 10:
        before = sleeps()
        os.kill(waiter.pid, number)
        wait_until(lambda before=before: sleeps() != before, "the backend to sleep again")
    holder.execute("SELECT pg_advisory_unlock(1)")
    pending.result()

    gain = totals(cluster)["Lock/advisory"]
    assert gain["our_calls"] == gain["calls"] == 1
