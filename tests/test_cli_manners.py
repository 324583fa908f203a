"""Messages, exit status, terminals, pipes, and other people's text."""

import csv
import io
import os
import re

import pytest

from harness import as_server_user, need, run, wait_until
from scenes import ACTIVE_CHARACTER, HOSTILE, hostile_session
from terminal import Terminal

pytestmark = pytest.mark.one_server


def failure(product, *arguments, status=1, **options):
    done = product.run(*arguments, check=False, **options)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    return done.stderr


def test_no_segment_says_how_to_get_one(make_cluster, product, tmp_path):
    cluster = make_cluster(preload="")
    assert "shared_preload_libraries" in failure(product, "waits", "-D", cluster.datadir)
    assert "shared_preload_libraries" in failure(product, "top", "--directory", cluster.segment_dir)
    assert "$PGDATA" in failure(product, "waits", env=os.environ | {"PGDATA": str(tmp_path / "typo")})
    assert "neither a saved file nor a segment" in failure(
        product, "info", "--file", cluster.datadir / "PG_VERSION"
    )
    assert "with -D" in failure(product, "info", "--file", cluster.datadir)
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in failure(product, "info", "--file", tmp_path / "pipe")


def test_capture_off_says_how_to_turn_it_on(make_cluster, product):
    cluster = make_cluster()
    for command in ("sessions", "waits", "queries", "history", "slow", "metrics"):
        assert "SET waitscope.capture" in cluster.cli_raw(command).stderr, command
    assert "SET waitscope.capture" in failure(
        product, "trace", "--pid", cluster.observer.pid, "-D", cluster.datadir
    )


def test_an_unknown_pid_or_a_missing_ring_says_what_to_do(cluster, product):
    session = cluster.connect(capture="stats")
    session.execute("SELECT")
    place = ("-D", cluster.datadir)
    for command in ("waits", "trace", "explain", "slow"):
        assert re.search(
            "no session with pid 1: .*`waitscope sessions`", failure(product, command, "--pid", 1, *place)
        )
    assert "waitscope.capture = 'trace'" in failure(product, "trace", "--pid", session.pid, *place)
    assert "previous" in failure(product, "sessions", "--previous", *place)


def test_another_user_is_told_whose_permission_it_takes(cluster, product):
    need(os.geteuid() == 0, "only root can be another user")
    stranger = as_server_user() | {"user": 54321, "group": 54321}
    assert "as the server's user" in failure(product, "waits", "-D", cluster.datadir, **stranger)
    assert "as the server's user" in failure(product, "waits", "--directory", cluster.segment_dir, **stranger)
    assert "Permission denied" in failure(
        product, "waits", "--file", cluster.cli("info")[0]["segment"], **stranger
    )


def test_pgdata_or_the_only_segment_is_found_and_several_are_listed(make_cluster, product):
    one = make_cluster()

    def found(*options, **env):
        return product.rows("info", *options, env=os.environ | env)[0]["data_directory"]

    assert found(PGDATA=str(one.datadir)) == found("--directory", one.segment_dir) == str(one.datadir)
    assert found("--file", one.cli("info")[0]["segment"]) == str(one.datadir)
    other = make_cluster(directory=one.segment_dir)
    assert found("-D", other.datadir, PGDATA=str(one.datadir)) == str(other.datadir)
    choices = failure(product, "info", "--directory", one.segment_dir)
    assert f"-D {one.datadir} " in choices
    assert f"-D {other.datadir} " in choices


def test_a_newer_segment_asks_for_an_upgrade(cluster, product, tmp_path):
    copy = tmp_path / "segment"
    run("cp", "--sparse=always", cluster.cli("info")[0]["segment"], copy)
    with copy.open("r+b") as segment:
        segment.seek(8)
        segment.write((99).to_bytes(4, "little"))
    assert re.search("format 99.*upgrade waitscope", failure(product, "info", "--file", copy))


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "trace",
        "trace --pid 1 --session 1",
        "waits --histogram",
        "waits --interval 10",
        "history --since yesterdayish",
        "history --since 5m --until 10m",
        "info --file x",
        "info --format xml",
        "diff a b",
        "serve --queries 5000",
    ],
)
def test_wrong_usage_has_status_2(cluster, product, arguments):
    assert failure(product, *arguments.split(), "-D", cluster.datadir, status=2)


def test_a_closed_pipe_ends_it_quietly_and_a_full_disk_does_not(cluster, product):
    session = cluster.connect(capture="trace")
    session.execute("SELECT")
    traced = ("trace", "--pid", session.pid)
    for command in (
        traced,
        (*traced, "--format", "csv"),
        (*traced, "--follow"),
        ("metrics",),
        ("save", "-"),
        ("completions", "zsh"),
    ):
        read_end, write_end = os.pipe()
        os.close(read_end)
        process = cluster.spawn("waitscope", *command, stdout=write_end)
        os.close(write_end)
        assert (process.stderr.read(), process.wait()) == ("", 0), command
        with open("/dev/full", "w") as full:
            process = cluster.spawn("waitscope", *command, stdout=full)
        assert ("No space left" in process.stderr.read(), process.wait()) == (True, 1), command


def test_colour_is_only_for_a_terminal_that_wants_it(cluster, product):
    cluster.connect(capture="stats").execute("SELECT pg_sleep(0.001)")
    assert "\x1b" not in cluster.cli_raw("waits").stdout
    for command in (["waits", "-D", cluster.datadir], ["waits", "--help"]):
        for env, coloured in (({}, True), ({"NO_COLOR": "1"}, False)):
            with Terminal(product.cli, *command, rows=99, **env) as terminal:
                terminal.wait_for(r"\[exit 0]")
                assert ("\x1b[" in terminal.screen(escapes=True)) == coloured


def test_long_work_shows_progress_on_a_terminal_and_then_clears_it(cluster, product):
    with Terminal(product.cli, "waits", "--interval", "2s", "-D", cluster.datadir) as terminal:
        terminal.wait_for(r"^measuring for \d s more")
        assert "measuring" not in terminal.wait_for(r"\[exit 0]").string


def test_names_and_queries_stay_text(cluster):
    session = hostile_session(cluster)
    session.execute('SELECT pg_advisory_lock(5) AS "\x1b[2J"')
    cluster.connect(capture="stats").start("SELECT pg_advisory_lock(5)")
    wait_until(lambda: cluster.cli("blockers"), "the wait to be logged")
    assert cluster.cli("sessions", "--pid", session.pid)[0]["usename"] == HOSTILE
    mine = ("--pid", session.pid)
    for command in (["sessions"], ["queries"], ["blockers"], ["slow", "--over", 0], ["explain", *mine]):
        for layout in ([], ["--wide"], ["--format", "json"], ["--format", "csv"]):
            printed = cluster.cli_raw(*command, *layout).stdout
            assert not ACTIVE_CHARACTER.search(printed), (command, layout)
            assert re.search(r"\\(x|u00)1b", printed), (command, layout)
    (row,) = csv.DictReader(io.StringIO(cluster.cli_raw("sessions", *mine, "--format", "csv").stdout))
    assert row["usename"].startswith("'=1+1")
    assert row["application_name"].startswith("'=1+1")


def test_completions_complete_in_bash_and_exist_for_other_shells(product, tmp_path):
    script = tmp_path / "completion"
    script.write_text(product.run("completions", "bash").stdout)
    ask = 'source "$0"; COMP_WORDS=(waitscope waits --hi); COMP_CWORD=2; _waitscope waitscope --hi waits'
    assert run("bash", "-c", f'{ask}; echo "${{COMPREPLY[@]}}"', script).stdout == "--histogram\n"
    for shell in ("zsh", "fish"):
        assert "histogram" in product.run("completions", shell).stdout
