"""What each way of starting and stopping does to the segment: evidence is kept, and files do not pile up."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import StartError, as_server_user, run, wait_until
from harness.system import give_to_server_user

UNCLEAN_ENDS = {
    "immediate stop": lambda cluster: cluster.stop("immediate"),
    "postmaster killed": lambda cluster: cluster.kill_postmaster(),
}


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(capture="trace", ring_size="8kB")


def files(cluster):
    return set(cluster.segment_dir.iterdir())


def segment(cluster, *options):
    return Path(cluster.cli("info", *options)[0]["segment"])


def leave_evidence(cluster, end=UNCLEAN_ENDS["immediate stop"]):
    """Ends the server under a session that has finished a sleep, and returns that segment."""
    path = segment(cluster)
    cluster.connect_at_rest(application_name="witness").execute("SELECT pg_sleep(0.001)")
    end(cluster)
    return path


def assert_has_evidence(cluster, path, *options):
    (info,) = cluster.cli("info", *options)
    assert (Path(info["segment"]), info["running"]) == (path, False)
    sessions = cluster.cli("sessions", *options)
    assert "live" not in [row["state"] for row in sessions]
    (witness,) = [row["session_id"] for row in sessions if row["application_name"] == "witness"]
    assert "PgSleep" in [row["wait_event"] for row in cluster.cli("trace", "--session", witness, *options)]


def postgres(cluster, *arguments, **options):
    env = os.environ | cluster.env | {"PGDATA": str(cluster.datadir)}
    return run(cluster.bindir / "postgres", *arguments, env=env, **options, **as_server_user())


def fail_to_start(cluster, times):
    """The server reads pg_hba.conf after it has made its shared memory, and the segment."""
    rules = cluster.datadir / "pg_hba.conf"
    good = rules.read_text()
    rules.write_text("nonsense\n")
    for _ in range(times):
        with pytest.raises(StartError, match=r"could not load .*pg_hba\.conf"):
            cluster.start()
        assert len(files(cluster)) <= 2
    rules.write_text(good)


def test_a_crash_restart_keeps_the_segment_and_a_clean_shutdown_removes_it(cluster):
    for mode in ("fast", "smart"):
        path = segment(cluster)
        cluster.crash_backend(cluster.connect().pid)
        assert files(cluster) == {path} == {segment(cluster)}
        cluster.close_clients()
        cluster.stop(mode)
        assert files(cluster) == set()
        assert not any(path.is_symlink() for path in (cluster.datadir / "pg_stat_tmp").iterdir())
        cluster.start()


@pytest.mark.parametrize("end", UNCLEAN_ENDS.values(), ids=UNCLEAN_ENDS)
def test_an_unclean_end_leaves_evidence_that_becomes_the_one_previous_generation(cluster, end):
    for _ in range(2):
        evidence = leave_evidence(cluster, end)
        assert_has_evidence(cluster, evidence)
        cluster.start()
        assert_has_evidence(cluster, evidence, "--previous")
        assert files(cluster) == {evidence, segment(cluster)}

    cluster.restart()
    cluster.stop()
    assert files(cluster) == {evidence}
    assert_has_evidence(cluster, evidence, "--previous")


@pytest.mark.one_server
def test_a_loop_of_failing_starts_displaces_no_evidence(cluster):
    evidence = leave_evidence(cluster)
    fail_to_start(cluster, times=4)
    assert_has_evidence(cluster, evidence, "--previous")
    cluster.start()
    assert files(cluster) == {evidence, segment(cluster)}


@pytest.mark.one_server
def test_failing_starts_after_a_clean_shutdown_leave_nothing(cluster):
    cluster.stop()
    fail_to_start(cluster, times=2)
    assert files(cluster) == set()


@pytest.mark.one_server
def test_starts_that_served_no_client_displace_no_evidence(cluster):
    evidence = leave_evidence(cluster)
    for end in UNCLEAN_ENDS.values():
        cluster.start()
        end(cluster)
    cluster.start()
    assert_has_evidence(cluster, evidence, "--previous")
    assert files(cluster) == {evidence, segment(cluster)}


NOT_UNDERSTOOD = {
    "a later format": (8, 99, "segment format 99"),
    "slots of another size": (256, 8, "impossible shape"),
    "a lost version": (8, 0, "never finished"),
    "a lost magic": (0, 0, "not a waitscope segment"),
}


@pytest.mark.one_server
@pytest.mark.parametrize(("offset", "word", "why"), NOT_UNDERSTOOD.values(), ids=NOT_UNDERSTOOD)
def test_evidence_that_is_not_understood_is_kept_and_reported(cluster, offset, word, why):
    earlier = leave_evidence(cluster)
    cluster.start()
    evidence = leave_evidence(cluster)
    with evidence.open("r+b") as file:
        file.seek(offset)
        file.write(word.to_bytes(8, "little"))
    content = evidence.read_bytes()

    for starts in (1, 2):
        cluster.restart() if cluster.running else cluster.start()
        assert files(cluster) == {earlier, evidence, segment(cluster)}
        assert len(re.findall(f'"{evidence}" cannot be read.*{why}', cluster.log())) == starts
        searched = cluster.server.product.run(
            "info", "--previous", "--directory", cluster.segment_dir, check=False
        )
        for answer in (searched, cluster.cli_raw("info", "--previous", check=False)):
            assert re.search(f"is kept but cannot be read.*{why}", answer.stderr)

    latest = leave_evidence(cluster)
    cluster.start()
    assert_has_evidence(cluster, latest, "--previous")
    assert files(cluster) == {evidence, latest, segment(cluster)}
    assert evidence.read_bytes() == content


@pytest.mark.one_server
def test_files_that_a_start_never_finished_are_removed(cluster):
    path = segment(cluster)
    cluster.stop()
    for number, content in enumerate([b"", bytes(8192), b"waitscop" + bytes(8184)]):
        unfinished = path.with_name(f"{path.name}{number}")
        unfinished.write_bytes(content)
        unfinished.chmod(0o600)
        give_to_server_user(unfinished)
    cluster.start()
    assert files(cluster) == {segment(cluster)}


def test_asking_for_a_setting_or_single_user_mode_touches_nothing(cluster):
    evidence = leave_evidence(cluster)
    content = evidence.read_bytes()

    # From 15, a setting that is computed at run time makes it load the libraries.
    for setting in ("data_checksums", "shared_memory_size" if cluster.server.major >= 15 else "work_mem"):
        assert postgres(cluster, "-C", setting).stdout.strip()
    sql = "SELECT reason, pg_sleep(0.001) FROM waitscope_info\n"
    single = postgres(cluster, "--single", "postgres", input=sql)
    if cluster.server.major >= 15:
        assert "single-user" in single.stdout
    else:  # It preloads nothing in this mode.
        assert "must be loaded via" in single.stderr

    assert files(cluster) == {evidence}
    assert evidence.read_bytes() == content
    assert_has_evidence(cluster, evidence)


@pytest.mark.one_server
def test_a_second_server_on_the_same_data_directory_touches_nothing(cluster):
    path = segment(cluster)
    assert "already exists" in postgres(cluster, check=False).stderr
    postgres(cluster, "-C", "data_checksums", check=False)
    assert files(cluster) == {path} == {segment(cluster)}


@pytest.mark.one_server
def test_a_copied_data_directory_neither_shows_nor_touches_the_originals_segment(cluster, make_cluster):
    evidence = leave_evidence(cluster)
    cluster.start()
    latest = leave_evidence(cluster)

    copy = make_cluster(start=False, extension=False, capture="trace", directory=cluster.segment_dir)
    shutil.rmtree(copy.datadir)
    run("cp", "-a", cluster.datadir, copy.datadir)
    copy.configure()
    for options in ((), ("--previous",)):
        assert "another data directory" in copy.cli_raw("info", *options, check=False).stderr

    copy.start()
    assert files(cluster) == {evidence, latest, segment(copy)}
    assert "there is a previous one only after" in copy.cli_raw("info", "--previous", check=False).stderr
    copy.stop()
    assert files(cluster) == {evidence, latest}
    assert_has_evidence(cluster, latest)
    assert_has_evidence(cluster, evidence, "--previous")


def test_a_standby_has_a_segment_of_its_own_with_the_same_life(cluster, make_cluster):
    standby = make_cluster(standby_of=cluster, capture="trace", directory=cluster.segment_dir)
    primarys = segment(cluster)
    standby.stop()
    assert files(cluster) == {primarys}

    standby.start()
    wait_until(standby.accepts_connections)
    evidence = leave_evidence(standby)
    assert files(cluster) == {primarys, evidence}
    assert_has_evidence(standby, evidence)


@pytest.mark.one_server
def test_evidence_is_kept_and_later_removed_when_the_directory_setting_changes(cluster, make_cluster):
    elsewhere = make_cluster(start=False).segment_dir
    evidence = leave_evidence(cluster)
    cluster.restart(directory=elsewhere)
    assert_has_evidence(cluster, evidence, "--previous")
    leave_evidence(cluster)
    cluster.start()
    assert files(cluster) == set()
    cluster.stop()
