"""What other local users, and readers in other PID namespaces, get from a segment."""

import json
import os
import stat

import pytest

from harness import need, run
from harness.system import SERVER_USER

pytestmark = pytest.mark.one_server

STRANGER_ID = 54321
STRANGER = {"user": STRANGER_ID, "group": STRANGER_ID, "extra_groups": [], "cwd": "/"}
GROUP_MEMBER = STRANGER | {"extra_groups": [SERVER_USER.pw_gid]}


@pytest.fixture(autouse=True)
def root():
    need(os.geteuid() == 0, "acting as several users takes root")


@pytest.fixture
def cluster(make_cluster):
    """Its `waitscope.directory` is open to all, like /dev/shm."""
    cluster = make_cluster(capture="stats")
    cluster.segment_dir.chmod(0o1777)
    return cluster


def can_open(path, redirection, user):
    return run("sh", "-c", f': {redirection} "$0"', path, check=False, **user).returncode == 0


def plant(kind, path, genuine):
    """Leaves at `path` what a stranger could, if a segment's bytes had somehow become known."""
    if kind == "copy":
        path.write_bytes(genuine.read_bytes())
        path.chmod(0o644)
        os.chown(path, STRANGER_ID, STRANGER_ID)
    else:
        command = {
            "link": ("ln", "-s", genuine),
            "pipe": ("mkfifo",),
            "folder": ("mkdir",),
            "empty": ("touch",),
        }
        run(*command[kind], path, **STRANGER)


KINDS = ("copy", "link", "pipe", "folder", "empty")


def test_only_the_servers_user_can_open_the_segment(cluster, product):
    path = cluster.segment
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_uid) == (0o600, SERVER_USER.pw_uid)
    for user in (STRANGER, GROUP_MEMBER):
        assert not can_open(path, "<", user)
        assert not can_open(path, ">>", user)
        for place in (("-D", cluster.datadir), ("--file", path), ("--directory", cluster.segment_dir)):
            refused = product.run("sessions", *place, check=False, **user)
            assert (refused.returncode, refused.stdout) == (1, "")


def test_group_access_lets_the_group_read_and_no_more(make_cluster):
    cluster = make_cluster(capture="stats", initdb=["--allow-group-access"])
    path = cluster.segment
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_gid) == (0o640, SERVER_USER.pw_gid)
    session = cluster.connect()
    assert session.pid in [row["pid"] for row in cluster.cli("sessions", **GROUP_MEMBER)]
    assert not can_open(path, ">>", GROUP_MEMBER)
    assert not can_open(path, "<", STRANGER)


def test_files_planted_under_the_clusters_names_are_neither_trusted_nor_touched(cluster, product):
    first = cluster.segment
    cluster.stop("immediate")
    # Out of the server's sight, so that only a planted file could lead to it.
    genuine = cluster.segment_dir / "hidden"
    first.rename(genuine)
    content = genuine.read_bytes()
    planted = {first.with_name(f"{first.name[:-16]}{number:016x}"): kind for number, kind in enumerate(KINDS)}
    for path, kind in planted.items():
        plant(kind, path, genuine)

    cluster.start()
    current = cluster.segment
    assert current not in planted
    assert "there is a previous one only after" in cluster.cli_raw("info", "--previous", check=False).stderr
    assert [row["segment"] for row in product.rows("info", "--directory", cluster.segment_dir)] == [
        str(current)
    ]

    cluster.stop()
    assert product.run("info", "--directory", cluster.segment_dir, check=False, timeout=30).returncode == 1
    assert set(cluster.segment_dir.iterdir()) == {genuine, *planted}
    assert genuine.read_bytes() == content


def test_a_file_planted_where_a_removed_segment_was_is_refused(cluster, product):
    path = cluster.segment
    cluster.stop("immediate")
    genuine = cluster.segment_dir / "hidden"
    path.rename(genuine)

    for kind in KINDS:
        run("rm", "-rf", path)
        plant(kind, path, genuine)
        refused = cluster.cli_raw("sessions", check=False, timeout=30)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "refusing to trust" in refused.stderr
        assert (
            product.run("info", "--directory", cluster.segment_dir, check=False, timeout=30).returncode == 1
        )

    path.unlink()
    plant("copy", path, genuine)
    cluster.start()
    assert cluster.segment != path
    assert "there is a previous one only after" in cluster.cli_raw("info", "--previous", check=False).stderr


def test_root_does_not_write_through_a_planted_link(cluster):
    precious = cluster.folder / "precious"
    precious.write_text("untouched")
    output = cluster.segment_dir / "output"
    for command in (("save", output), ("report", "-o", output)):
        plant("link", output, precious)
        cluster.cli_raw(*command)
        assert precious.read_text() == "untouched"
        assert (output.lstat().st_mode, output.lstat().st_uid) == (stat.S_IFREG | 0o600, 0)
        output.unlink()


def test_a_reader_in_another_pid_namespace_sees_who_is_live(cluster, product):
    isolated = ("unshare", "--pid", "--fork", "--mount-proc")
    need(run(*isolated, "true", check=False).returncode == 0, "this machine allows no PID namespaces")

    def read(command):
        printed = run(*isolated, product.cli, command, "-D", cluster.datadir, "--format=json").stdout
        return [json.loads(line) for line in printed.splitlines()]

    def states():
        return {row["pid"]: row["state"] for row in read("sessions")}

    killed = cluster.connect(capture="trace")
    cluster.crash_backend(killed.pid)
    gone, live = cluster.connect(capture="trace"), cluster.connect(capture="trace")
    gone.close()
    seen = states()
    assert [seen[session.pid] for session in (killed, gone, live)] == ["died", "exited", "live"]
    assert read("info")[0]["running"]

    cluster.kill_postmaster()
    assert "live" not in states().values()
    assert not read("info")[0]["running"]
