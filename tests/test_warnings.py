"""Incomplete figures are announced wherever they are shown, and ordinary running announces nothing."""

import lzma
import re

import pytest

from harness import CHECKOUT, wait_until
from lock_support import lookup_beside_a_hog
from mounts import tmpfs
from staging import stopped
from statement_support import worker_pid
from terminal import Terminal

FIGURES = ("sessions", "waits", "queries", "history", "blockers", "slow")
NOT_COLLECTING = "waitscope is not collecting in this session"
NO_TRACE = "waitscope collects statistics in this session, but no trace"


def warnings(cluster):
    return {row["kind"]: row for row in cluster.rows("TABLE waitscope_warnings")}


def wait_for(cluster, kind, **columns):
    """Through the command line, which works while no statement can run."""

    def found():
        return [row for row in cluster.cli("warnings") if ({"kind": kind} | columns).items() <= row.items()]

    return wait_until(found, f"{kind} with {columns}")[0]


def told(cluster, *command):
    return set(re.findall(r"^waitscope: warning: (\w+)", cluster.cli_raw(*command).stderr, re.MULTILINE))


def commands_that_tell(cluster, kind):
    return {command for command in FIGURES if kind in told(cluster, command)}


def logged(cluster):
    return re.findall(r"LOG:  waitscope: warning: (\w+)", cluster.log())


def now(cluster):
    return cluster.value("SELECT clock_timestamp()").isoformat()


def wait_for_points(cluster, count):
    since, sql = now(cluster), "SELECT count(DISTINCT at) FROM waitscope_history WHERE at > %s"
    wait_until(lambda: cluster.value(sql, since) >= count, "the history to go on")


def fill_with_sessions(cluster, capture="stats"):
    """Returns those that collect, and the first that does not."""
    sessions = [cluster.connect(capture=capture)]
    while sessions[-1].value("SELECT waitscope_session_id()"):
        sessions.append(cluster.connect(capture=capture))
    return sessions[:-1], sessions[-1]


@pytest.mark.parametrize("capture", ["stats", "trace"])
def test_ordinary_running_gives_none(make_cluster, capture):
    settings = {"max_memory": "4MB", "history": "10min", "max_queries": 50, "ring_size": "8kB"}
    cluster = make_cluster(capture=capture, blockers_after=0, fsync="off", **settings)
    cluster.pgbench("-i")
    wait_for_points(cluster, 1)
    cluster.execute("SELECT waitscope_reset_all()")
    cluster.pgbench("-c4", "-t20", "--connect")
    session = cluster.connect()
    for columns in range(1, 80):
        session.execute("SELECT " + ", ".join(["1"] * columns))

    def has_come_round():
        cluster.pgbench("-c6", "-T1")
        info = cluster.row("TABLE waitscope_info")
        lost = ("history_gaps", "queries_folded", "blockers_dropped")
        lost += ("ring_wraps", "orphans_reused") if capture == "trace" else ()
        return all(info[counter] for counter in lost)

    wait_until(has_come_round, "every ordinary loss")
    assert (warnings(cluster), cluster.cli("warnings"), logged(cluster)) == ({}, [], [])
    assert cluster.value("SELECT reason FROM waitscope_info") is None
    assert [told(cluster, command) for command in (*FIGURES, "metrics")] == [set()] * 7
    assert session.notices == []


def test_refused_sessions_count_once_and_are_told_of_for_as_long_as_they_are_without(make_cluster, tmp_path):
    cluster = make_cluster(max_memory="2MB", history="1min", max_queries=20)
    before = now(cluster)
    collecting, refused = fill_with_sessions(cluster)
    others = [cluster.connect(capture="stats") for _ in range(2)]
    refused.notices.clear()
    for _ in range(3):
        refused.execute("SET waitscope.capture = stats")
    assert refused.notices == [NOT_COLLECTING] * 3
    (warning,) = warnings(cluster).values()
    assert (warning["kind"], warning["count"], warning["ongoing"]) == ("sessions_refused", 3, True)
    assert re.search("now: 3.*waitscope.max_memory", warning["message"])
    assert cluster.value("SELECT sessions_refused FROM waitscope_info") == 3

    assert commands_that_tell(cluster, "sessions_refused") == set(FIGURES)
    assert told(cluster, "history", "--since", now(cluster)) == {"sessions_refused"}
    assert told(cluster, "history", "--until", before) == set()
    metrics = cluster.cli_raw("metrics").stdout
    assert 'waitscope_warnings_total{kind="sessions_refused"} 3\n' in metrics
    assert 'waitscope_warning_ongoing{kind="sessions_refused"} 1\n' in metrics
    assert 'waitscope_warning_ongoing{kind="no_worker"} 0\n' in metrics
    assert "Not collecting now: 3" in cluster.cli_raw("report", "-o", "-").stdout
    with Terminal(cluster.server.product.cli, "top", "-D", cluster.datadir) as terminal:
        terminal.wait_for("^! sessions_refused: Not collecting now: 3")
    saved = tmp_path / "saved"
    assert told(cluster, "save", saved) == told(cluster, "waits", "--file", saved) == {"sessions_refused"}
    (kept,), (live,) = cluster.cli("warnings", "--file", saved), cluster.cli("warnings")
    assert kept | {"last_at": None} == live | {"last_at": None}
    assert "sessions_refused" in cluster.server.product.run("diff", saved, saved).stderr

    # One gets a session, one gives up and one leaves.
    collecting[0].close()
    refused.execute("SET waitscope.capture = stats")
    others[0].execute("SET waitscope.capture = off")
    assert "now: 1" in warnings(cluster)["sessions_refused"]["message"]
    others[1].close()
    warning = warnings(cluster)["sessions_refused"]
    assert (warning["count"], warning["ongoing"], len(refused.notices)) == (3, False, 3)
    wait_for_points(cluster, 2)
    assert told(cluster, "history", "--since", now(cluster)) == told(cluster, "sessions") == set()
    assert told(cluster, "waits", "--interval", "10ms") == set()
    assert told(cluster, "waits") == {"sessions_refused"}
    cluster.execute("SELECT waitscope_reset_all()")
    assert told(cluster, "waits") == set()
    assert logged(cluster) == ["sessions_refused"]


def test_only_a_client_that_chose_the_level_is_warned_and_never_while_it_aborts(make_cluster):
    cluster = make_cluster(max_memory="2MB", history="1min", max_queries=20, ring_size="2MB")
    cluster.execute("CREATE ROLE traced LOGIN; ALTER ROLE traced SET waitscope.capture = trace")

    def on_connecting(**env):
        return re.findall("WARNING: +(.*)", cluster.tool("psql", "-Xc", "SELECT", env=env).stderr)

    assert on_connecting(PGOPTIONS="-c waitscope.capture=stats") == []
    assert (
        on_connecting(PGOPTIONS="-c waitscope.capture=trace") == on_connecting(PGUSER="traced") == [NO_TRACE]
    )
    session = cluster.connect()
    session.execute("SET waitscope.capture = trace")
    session.execute("BEGIN; SET waitscope.capture = stats; ROLLBACK")
    session.execute("BEGIN; SET LOCAL waitscope.capture = stats; COMMIT")
    assert session.notices == [NO_TRACE]
    assert warnings(cluster)["rings_refused"]["ongoing"]
    assert commands_that_tell(cluster, "rings_refused") == {"slow"}

    live = "SELECT pid FROM waitscope_sessions WHERE state = 'live'"
    wait_until(lambda: cluster.column(live) == [session.pid], "psql's backends to give up their memory")
    fill_with_sessions(cluster)
    assert on_connecting(PGUSER="traced") == [NOT_COLLECTING]
    cluster.reload(capture="stats")
    assert on_connecting() == []


@pytest.mark.one_server
def test_a_crash_ends_the_refusals_and_leaves_a_gap(make_cluster):
    cluster = make_cluster(max_memory="2MB", history="1min", max_queries=20, fsync="off")
    wait_for_points(cluster, 1)
    cluster.crash_backend(fill_with_sessions(cluster)[1].pid)
    assert not warnings(cluster)["sessions_refused"]["ongoing"]
    wait_for(cluster, "history_gaps", count=1)
    assert commands_that_tell(cluster, "history_gaps") == {"history"}
    assert told(cluster, "history", "--since", now(cluster)) == set()


def test_no_worker_slot(make_cluster):
    cluster = make_cluster(max_worker_processes=0)
    assert list(warnings(cluster)) == logged(cluster) == ["no_worker"]
    assert "max_worker_processes" in cluster.value("SELECT reason FROM waitscope_info")
    assert commands_that_tell(cluster, "no_worker") == {"history", "blockers"}
    said = cluster.cli_raw("history").stderr
    assert ("no history yet" in said, "capture is probably off" in said) == (False, True)


@pytest.mark.one_server
def test_a_stopped_worker(make_cluster):
    cluster = make_cluster()
    wait_for_points(cluster, 1)
    with stopped(worker_pid(cluster)):
        meanwhile = now(cluster)
        wait_for(cluster, "worker_stopped", ongoing=True, count=1)
        assert "worker is stopped" in cluster.value("SELECT reason FROM waitscope_info")
        assert commands_that_tell(cluster, "worker_stopped") == {"history", "blockers"}
    wait_for(cluster, "worker_stopped", ongoing=False, count=1)
    assert cluster.value("SELECT reason FROM waitscope_info") is None
    assert told(cluster, "blockers", "--at", meanwhile) == {"worker_stopped"}
    assert told(cluster, "blockers", "--at", "now") == set()
    cluster.wait_for_log("warning: worker_stopped")


@pytest.mark.one_server
def test_settings_that_cannot_be_met(make_cluster):
    cluster = make_cluster(history="7d", max_queries=1000000, max_memory="256MB", compute_query_id="off")
    found, info = warnings(cluster), cluster.row("TABLE waitscope_info")
    assert list(found) == logged(cluster) == ["history_shortened", "query_ids_off", "max_queries_cut"]
    assert f"{info['history_seconds'] / 3600:.1f} hours of history" in found["history_shortened"]["message"]
    assert f"Only {info['max_queries']} queries" in found["max_queries_cut"]["message"]
    assert told(cluster, "history") == told(cluster, "history", "--since", "2d") == {"history_shortened"}
    assert told(cluster, "history", "--since", "1h") == set()
    assert told(cluster, "queries") == {"query_ids_off", "max_queries_cut"}
    cluster.reload(compute_query_id="on")
    wait_until(lambda: "query_ids_off" not in warnings(cluster), "the warning to go")


@pytest.mark.one_server
def test_the_default_max_queries_is_worth_a_warning_only_once_the_rows_run_out(make_cluster):
    cluster = make_cluster(max_memory="2MB", history="1min")
    assert warnings(cluster) == {}
    session = cluster.connect(capture="stats")
    for columns in range(cluster.value("SELECT max_queries FROM waitscope_info") + 2):
        session.execute("SELECT " + ", ".join(["1"] * columns))
    assert list(warnings(cluster)) == ["max_queries_cut"]


@pytest.mark.one_server
def test_a_full_tmpfs(make_cluster):
    cluster = make_cluster(start=False, max_memory="128MB")
    with tmpfs(cluster.segment_dir, "3m"):
        cluster.start()
        fill_with_sessions(cluster)
        assert list(warnings(cluster)) == ["no_space", "sessions_refused"]


@pytest.mark.one_server
def test_lookups_that_keep_failing(make_cluster):
    with lookup_beside_a_hog(make_cluster, partitions=True) as (cluster, _, _):
        wait_for(cluster, "blocker_lookups_failing", count=1)
        assert commands_that_tell(cluster, "blocker_lookups_failing") == {"blockers"}


@pytest.mark.one_server
def test_sql_says_when_there_is_no_segment_and_hides_the_path(make_cluster):
    cluster = make_cluster(directory="/dev/shm/private_folder/absent")
    cluster.execute("CREATE ROLE plain")
    (warning,) = warnings(cluster).values()
    assert (warning["kind"], warning["count"], warning["ongoing"]) == ("not_collecting", 1, True)
    assert warning["first_at"] == cluster.value("SELECT pg_postmaster_start_time()") < warning["last_at"]
    assert "private_folder" in warning["message"]
    session = cluster.connect()
    session.execute("SET waitscope.capture = stats")
    assert session.notices == [NOT_COLLECTING]
    message = session.value("SET ROLE plain; SELECT message FROM waitscope_warnings")
    assert ("private_folder" in message, "pg_read_all_settings" in message) == (False, True)


@pytest.mark.only(source="calls")
@pytest.mark.one_server
def test_no_source_of_waits(make_cluster):
    cluster = make_cluster(source="hooks")
    (warning,) = warnings(cluster).values()
    assert "has no wait event hooks" in warning["message"]
    assert commands_that_tell(cluster, "not_collecting") == set(FIGURES)


@pytest.mark.one_server
def test_an_earlier_segment_that_cannot_be_read_until_it_is_removed(make_cluster):
    cluster = make_cluster(fsync="off")
    earlier = cluster.segment
    cluster.stop("immediate")
    with earlier.open("r+b") as file:
        file.write(b"not ours")
    cluster.start()
    (warning,) = warnings(cluster).values()
    assert (warning["kind"], "/" in warning["message"]) == ("unreadable_segments", False)
    earlier.unlink()
    wait_until(lambda: not warnings(cluster), "the warning to go")


def test_a_segment_of_the_first_release_gives_what_its_counters_allow(product, tmp_path):
    segment = bytearray(lzma.decompress((CHECKOUT / "abi/segment-1.xz").read_bytes()))
    segment[2048 : 2048 + 15 * 8] = bytes(15 * 8)
    # sessions_refused, ring_wraps and blockers_dropped.
    for counter in (0, 8, 12):
        segment[2048 + 8 * counter] = 7
    (tmp_path / "segment").write_bytes(segment)
    rows = product.rows("warnings", "--file", tmp_path / "segment")
    assert [(row["kind"], row["count"], row["last_at"]) for row in rows] == [("sessions_refused", 7, None)]
    assert (
        "sessions_refused" in product.run("history", "--since", "1s", "--file", tmp_path / "segment").stderr
    )
