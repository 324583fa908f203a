"""Collecting on a server without hooks, through wrapped libc calls."""

import re
import shutil
import struct

import psycopg
import pytest

from emitting import calls
from harness import StartError, need, run, wait_until

pytestmark = pytest.mark.only(source="calls")


def own_mappings(session):
    """The backend's mappings, as (addresses, protection, file)."""
    lines = session.value("SELECT pg_read_file('/proc/self/maps')").splitlines()
    fields = [line.split(maxsplit=5) for line in lines]
    return [(range(*(int(end, 16) for end in each[0].split("-"))), each[1], each[-1]) for each in fields]


def executable_mappings(session):
    return [(span, flags) for span, flags, file in own_mappings(session) if file.endswith("/bin/postgres")]


def wrapped_entries(cluster, session):
    """How many entries of the backend's GOT point into the library."""
    listing = run("readelf", "--wide", "--file-header", "--sections", cluster.bindir / "postgres").stdout
    base = executable_mappings(session)[0][0].start if re.search(r"Type:\s+DYN", listing) else 0
    library = [span for span, _, file in own_mappings(session) if "libwaitscope" in file]
    sections = re.findall(r" \.got(?:\.plt)? +PROGBITS +(\w+) \w+ (\w+)", listing)
    assert library
    assert sections
    read = "SELECT pg_read_binary_file('/proc/self/mem', %s::int8, %s::int8)"
    got = b"".join(session.value(read, base + int(start, 16), int(size, 16)) for start, size in sections)
    return sum(any(entry in span for span in library) for (entry,) in struct.iter_unpack("Q", got))


def test_auto_chooses_the_wrappers(cluster):
    assert cluster.value("SHOW waitscope.source") == "auto"
    assert cluster.value("SELECT source FROM waitscope_info") == "calls"


def test_only_a_backend_that_turns_capture_on_has_its_got_changed(cluster, connect):
    bystander, session = connect(), connect()
    protections = executable_mappings(session)
    assert wrapped_entries(cluster, session) == 0

    session.execute("SET waitscope.capture = stats")
    session.execute("SELECT pg_sleep(0.001)")

    assert wrapped_entries(cluster, session) >= 15
    assert executable_mappings(session) == protections
    assert wrapped_entries(cluster, bystander) == 0
    assert wrapped_entries(cluster, connect()) == 0


def test_a_backend_that_opts_out_inherits_no_wrappers(make_cluster):
    cluster = make_cluster(capture="stats")
    assert wrapped_entries(cluster, cluster.connect()) >= 15
    assert wrapped_entries(cluster, cluster.connect(capture="off")) == 0


@pytest.mark.parametrize("capture", ["off", "trace"])
def test_pg_stat_activity_shows_the_same_with_and_without_wrappers(cluster, connect, capture):
    session, holder = connect(capture=capture), connect()
    sql = "SELECT state, wait_event_type, wait_event FROM pg_stat_activity WHERE pid = %s"

    def comes_to_show(*expected):
        wait_until(lambda: tuple(cluster.row(sql, session.pid).values()) == expected, str(expected))

    comes_to_show("idle", "Client", "ClientRead")
    holder.execute("SELECT pg_advisory_lock(1)")
    pending = session.start("SELECT pg_advisory_lock(1)")
    comes_to_show("active", "Lock", "advisory")
    cluster.wait_for_event(session.pid, "advisory")
    holder.close()
    pending.result()

    assert session.row(sql, session.pid) == {"state": "active", "wait_event_type": None, "wait_event": None}
    assert (calls(cluster, session.pid, "advisory") > 0) == (capture != "off")
    session.start("SELECT pg_sleep(600)")
    comes_to_show("active", "Timeout", "PgSleep")


def test_wal_syncs_equal_what_strace_sees(make_cluster):
    need(shutil.which("strace"), "strace is not installed")
    # Each line reaches the log before the call returns to the backend.
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-e", "trace=fdatasync", "-e", "signal=none"]
    cluster = make_cluster(wrapper=strace, wal_sync_method="fdatasync")
    cluster.execute("CREATE TABLE t (n int)")
    session = cluster.connect(capture="stats")

    for number in range(200):
        session.execute("INSERT INTO t VALUES (%s)", number)
        session.execute("SELECT count(*) FROM t")

    seen = re.findall(rf"\[pid +{session.pid}\] fdatasync\(\d+<[^>]*/pg_wal/[0-9A-F]{{24}}>", cluster.log())
    assert len(seen) > 100
    assert calls(cluster, session.pid, "WalSync") == len(seen)


@pytest.mark.only(min_major=18)
@pytest.mark.parametrize(
    ("io_method", "backend_type", "event"),
    [
        ("sync", "client backend", "DataFileRead"),
        ("worker", "io worker", "DataFileRead"),
        ("io_uring", "client backend", "AioIoUringSubmit"),
    ],
)
def test_reads_are_timed_under_each_io_method(cluster, make_cluster, io_method, backend_type, event):
    offered = cluster.value("SELECT enumvals FROM pg_settings WHERE name = 'io_method'")
    need(io_method in offered, f"this server was built without {io_method}")
    # Each read is then of one block, and goes to the device, so that the backend has to wait for it.
    settings = {"io_combine_limit": 1, "debug_io_direct": "data", "max_parallel_workers_per_gather": 0}
    try:
        cluster = make_cluster(settings, io_method=io_method, capture="stats", shared_buffers="1MB")
    except StartError as error:
        need("could not setup io_uring" not in str(error), "this kernel or container forbids io_uring")
        raise
    cluster.execute("CREATE TABLE t AS SELECT repeat('x', 1000) FROM generate_series(1, 5000)")
    session = cluster.connect()
    session.execute("SELECT pg_sleep(0.001)")
    cluster.execute("SELECT waitscope_reset_all()")

    (plan,) = session.value("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT count(*) FROM t")

    blocks = plan["Plan"]["Shared Read Blocks"]
    rows = cluster.rows(
        "SELECT backend_type, wait_event, calls, total_ms FROM waitscope_waits WHERE total_ms > 0"
    )
    calls = {(row["backend_type"], row["wait_event"]): row["calls"] for row in rows}
    assert blocks > 500
    if io_method == "io_uring":
        # Reads are submitted in batches.
        assert calls[backend_type, event] > 0
        assert calls[backend_type, "AioIoUringExecution"] > 0
    else:
        # The backend reads catalogs too, and does a worker's job when the queue is busy.
        assert calls[backend_type, event] > blocks / 2
        assert blocks <= sum(count for (_, name), count in calls.items() if name == event) <= blocks + 100


@pytest.mark.parametrize("preload", ["waitscope, calls_witness", "calls_witness, waitscope"])
def test_a_second_consumer_sees_the_same_waits(make_cluster, preload):
    cluster = make_cluster(preload=preload)
    cluster.create_module_functions("calls_witness")
    session = cluster.connect(capture="stats")

    session.execute("CREATE TABLE t (n int)")
    for number in range(20):
        # The wake-up that a cancel leaves behind makes the next wait sleep twice.
        with pytest.raises(psycopg.errors.QueryCanceled):
            session.execute("SET statement_timeout = 5; SELECT pg_sleep(600)")
        session.execute("INSERT INTO t VALUES (%s)", number)
    cluster.wait_for_event(session.pid, "ClientRead")

    theirs = "SELECT wait_event, chained_calls AS calls FROM calls_witness WHERE wait_event <> 'ClientRead'"
    ours = "SELECT wait_event, calls FROM waitscope_session_waits WHERE wait_event <> 'ClientRead'"
    counted = cluster.rows(f"{theirs} ORDER BY 1")
    assert counted == cluster.rows(f"{ours} ORDER BY 1")
    assert {row["wait_event"].lower() for row in counted} >= {"pgsleep", "walsync"}

    for number in range(100):
        cluster.wait_for_event(session.pid, "ClientRead")
        session.connection.execute("SELECT %s", [number], prepare=True)
    idle = session.row("""
        SELECT chained_calls AS theirs, waits.calls AS ours
        FROM calls_witness JOIN waitscope_session_waits AS waits USING (wait_event)
        WHERE wait_event = 'ClientRead' AND pid = pg_backend_pid()""")
    assert idle["theirs"] == idle["ours"] >= 100


def assert_runs_on_without_collecting(cluster, reason):
    session = cluster.connect(capture="trace")
    session.execute("CREATE TABLE t AS SELECT 1 AS n FROM pg_sleep(0.001)")
    assert cluster.connect(capture="stats").value("SELECT n FROM t") == 1
    assert cluster.rows("SELECT * FROM waitscope_session_waits") == []
    assert wrapped_entries(cluster, session) == 0
    assert reason in cluster.value("SELECT reason FROM waitscope_info")
    assert cluster.log().count(reason) == 1


def test_asking_for_hooks_that_are_not_there_is_explained_once(make_cluster):
    assert_runs_on_without_collecting(make_cluster(source="hooks", capture="stats"), "hooks")


def need_read_only_got(server):
    dynamic = run("readelf", "--dynamic", server.bindir / "postgres").stdout
    need("NOW" in dynamic, "this server's GOT is always writable")


def test_a_got_that_cannot_be_patched_is_explained_once(server, make_cluster):
    need_read_only_got(server)
    cluster = make_cluster(preload="calls_hardened, waitscope", capture="stats")
    assert_runs_on_without_collecting(cluster, "could not make its GOT writable")


def test_a_backend_that_cannot_patch_its_got_runs_on(server, cluster, connect):
    need_read_only_got(server)
    session, logged = connect(), len(cluster.log())
    session.execute("LOAD 'calls_hardened'")

    session.execute("SET waitscope.capture = stats")
    for _ in range(3):
        session.execute("SELECT pg_sleep(0.001)")

    assert wrapped_entries(cluster, session) == 0
    assert cluster.rows("SELECT * FROM waitscope_sessions WHERE pid = %s", session.pid) == []
    # Once in the log, and once in the warning that the client gets.
    said = re.findall(r"(\w+):  .*could not make its GOT writable", cluster.log()[logged:])
    assert said == ["LOG", "DETAIL"]
