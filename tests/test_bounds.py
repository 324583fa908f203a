"""Memory stays within its limit, clusters keep to their own segments, and a large trace is streamed."""

import psycopg
import pytest

from emitting import calls, emit, session_row, total_calls, traced, with_emitter
from harness import memory_kb, wait_until
from staging import stopped

MIB = 1024 * 1024
RECORDS = 500_000


def bytes_held(segment):
    """What the kernel says that the file takes."""
    return segment.stat().st_blocks * 512


@pytest.mark.parametrize("connections", [150, pytest.param(5000, marks=pytest.mark.stress)])
def test_short_tracing_connections_stay_within_the_limit_and_lose_no_wait(make_cluster, connections):
    # Rings to spare: a backend that is still exiting holds its own while its client has connected again.
    cluster = with_emitter(
        make_cluster(preload="waitscope,emitter", max_memory="16MB", ring_size="64kB", fsync="off")
    )
    keeper = cluster.connect(capture="trace")
    emit(keeper, 7)
    cluster.pgbench(
        *("--connect", "-c", 5, "-j", 5, "-t", connections // 5),
        script="SELECT emit(emitter_event(), 3)",
        env={"PGOPTIONS": "-c waitscope.capture=trace"},
    )
    assert total_calls(cluster) == 7 + 3 * connections
    assert len(traced(cluster, keeper.pid)) == 7

    info = cluster.row("SELECT * FROM waitscope_info")
    # The rings have filled their part, which is at least an eighth, and leave the rest to statistics.
    assert 2 * MIB < bytes_held(cluster.segment) <= info["max_memory_bytes"] == 16 * MIB
    assert info["memory_bytes"] == pytest.approx(bytes_held(cluster.segment), rel=0.02)
    assert info["sessions_refused"] == info["rings_refused"] == 0
    kept = cluster.column("SELECT session_id FROM waitscope_sessions")
    assert len(kept) + info["orphans_reused"] == max(kept) > connections


def test_at_the_limit_sessions_lose_their_ring_then_their_statistics_but_never_their_connection(make_cluster):
    cluster = with_emitter(make_cluster(max_memory="1MB", ring_size="128kB", fsync="off"))
    sessions = [cluster.connect(capture="trace") for _ in range(16)]
    for session in sessions:
        emit(session, 2)
    got = [(calls(cluster, session.pid), len(traced(cluster, session.pid))) for session in sessions]
    assert got == sorted(got, reverse=True)
    assert {(2, 2), (0, 0)} <= set(got) <= {(2, 2), (2, 0), (0, 0)}
    info = cluster.row("SELECT * FROM waitscope_info")
    assert (info["rings_refused"], info["sessions_refused"]) == (got.count((2, 0)), got.count((0, 0)))
    assert bytes_held(cluster.segment) <= MIB


@pytest.mark.one_server
def test_a_refused_session_collects_once_there_is_room(make_cluster):
    cluster = with_emitter(make_cluster(max_memory="1MB", fsync="off"))
    *others, refused = [cluster.connect(capture="stats") for _ in range(16)]
    assert refused.value("SELECT waitscope_session_id()") is None
    # A reset needs room for a copy of the counters.
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="limit"):
        others[0].execute("SELECT waitscope_reset()")
    for session in others:
        session.close()
    wait_until(lambda: refused.value("SELECT waitscope_session_id()"), "the session to try again")
    emit(refused, 2)
    assert calls(cluster, refused.pid) == 2


@pytest.mark.one_server
def test_asking_to_trace_again_gets_a_ring_once_there_is_one(make_cluster):
    cluster = make_cluster(max_memory="5MB", ring_size="2MB", fsync="off")
    first, second = cluster.connect(capture="trace"), cluster.connect(capture="trace")
    assert not session_row(cluster, second.pid)["has_ring"]
    first.close()
    second.execute("SET waitscope.capture = trace")
    assert session_row(cluster, second.pid)["has_ring"]


def test_memory_follows_the_collectors_and_not_max_connections(make_cluster):
    cluster = with_emitter(make_cluster(max_connections=5000, max_locks_per_transaction=10, fsync="off"))
    session = cluster.connect(capture="trace")
    emit(session, 40_000)
    assert calls(cluster, session.pid) == 40_000
    cluster.cli("waits")
    journal = 4 * MIB
    assert MIB < bytes_held(cluster.segment) - journal < 3 * MIB


@pytest.mark.parametrize("is_standby", [False, True], ids=["stranger", "standby"])
def test_clusters_that_share_a_directory_keep_to_their_own_segments(make_cluster, is_standby):
    first = with_emitter(make_cluster(fsync="off"))
    emit(first.connect(capture="stats"), 3)
    second = make_cluster(directory=first.segment_dir, fsync="off", standby_of=first if is_standby else None)
    if not is_standby:
        with_emitter(second)
    emit(second.connect(capture="stats"), 10)

    segment = first.segment
    assert set(first.segment_dir.iterdir()) == {segment, second.segment} != {segment}
    for cluster, count in [(first, 3), (second, 10)]:
        assert total_calls(cluster) == count
        assert cluster.cli("info")[0]["segment"] == str(cluster.segment)

    second.execute("SELECT waitscope_reset_all(), waitscope_sweep()")
    second.restart("immediate")
    second.restart("fast")
    assert segment.exists()
    assert total_calls(first) == 3
    assert first.cli("info")[0]["segment"] == str(segment)

    others = set(first.segment_dir.iterdir()) - {segment}
    first.stop()
    assert set(first.segment_dir.iterdir()) == others
    assert second.segment in others


@pytest.fixture(scope="module")
def large(make_module_cluster):
    cluster = with_emitter(make_module_cluster(ring_size="32MB", max_memory="128MB", fsync="off"))
    writer = cluster.connect(capture="trace")
    emit(writer, RECORDS)
    return cluster, writer, session_row(cluster, writer.pid)["session_id"]


def test_a_large_trace_is_streamed_and_holds_no_lock(large):
    cluster, writer, session_id = large
    with cluster.connect() as reader:
        reader.execute("SELECT * FROM waitscope_trace(0)")
        at_rest = memory_kb(reader.pid)
        reader.execute(f"BEGIN; DECLARE ring NO SCROLL CURSOR FOR SELECT waitscope_trace({session_id})")
        assert reader.connection.execute("MOVE 100000 IN ring").rowcount == 100_000
        assert memory_kb(reader.pid) - at_rest < 4096 or cluster.server.sanitized

        with stopped(reader.pid):
            emit(writer, 1)
            with cluster.connect(capture="trace") as newcomer:
                assert session_row(cluster, newcomer.pid)["has_ring"]
            assert cluster.value("SELECT waitscope_reset(%s)", writer.pid)
            assert cluster.value("SELECT waitscope_sweep()") == 1
        assert cluster.value("SELECT lock_timeouts FROM waitscope_info") == 0
        assert len(reader.rows("FETCH 10 FROM ring")) == 10


def test_a_large_trace_can_be_cancelled_in_the_middle(large):
    cluster, _, session_id = large
    cluster.execute("CREATE SEQUENCE progress")
    with cluster.connect() as reader:
        reading = reader.start(
            "SELECT count(CASE WHEN nextval('progress') % 1000 = 0 THEN pg_sleep(0.05)::text END)"
            f" FROM (SELECT waitscope_trace({session_id})) ring"
        )
        wait_until(lambda: cluster.value("SELECT is_called FROM progress"), "the first row")
        reader.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            reading.result()
        assert cluster.value("SELECT last_value FROM progress") < RECORDS
        assert reader.value(f"SELECT (waitscope_trace({session_id})).seq LIMIT 1") == 0


@pytest.mark.one_server
@pytest.mark.parametrize("loss", ["swept", "taken"])
def test_a_ring_that_goes_while_it_is_read_ends_the_rows_with_a_warning(make_cluster, loss):
    cluster = with_emitter(make_cluster(ring_size="4MB", max_memory="16MB"))
    writer, reader = cluster.connect(capture="trace"), cluster.connect(capture="off")
    emit(writer, 50_000)
    session_id = session_row(cluster, writer.pid)["session_id"]
    reader.execute(f"BEGIN; DECLARE ring NO SCROLL CURSOR FOR SELECT waitscope_trace({session_id})")
    assert len(reader.rows("FETCH 10 FROM ring")) == 10
    # It stops in mid-ring, at a full pipe.
    command = cluster.spawn("waitscope", "trace", str(writer.pid), "--json")
    assert command.stdout.readline()

    if loss == "swept":
        writer.close()
        assert cluster.value("SELECT waitscope_sweep()") >= 1
    else:
        writer.execute("SET waitscope.capture = stats")
        while session_row(cluster, writer.pid)["has_ring"]:
            cluster.connect(capture="trace")

    assert len(reader.rows("FETCH ALL FROM ring")) < 49_000
    assert reader.notices == ["waitscope: the ring was reused while it was read, so its rows are incomplete"]
    _, complaint = command.communicate()
    assert command.returncode == 0 and "ring was reused while it was read, so its end is missing" in complaint
