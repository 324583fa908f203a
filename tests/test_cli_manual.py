"""The examples of docs/cli.md and of `--help` run, and the page leaves nothing out."""

import contextlib
import os
import re
import shlex
import subprocess
import urllib.request

import pytest

from harness import CHECKOUT, run
from scenes import LockChain
from terminal import Terminal

pytestmark = pytest.mark.one_server

PAGE = (CHECKOUT / "docs/cli.md").read_text()
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def commands(product):
    return re.findall(r"^  ([a-z]+)  ", product.run("--help").stdout.partition("Commands:")[2], re.MULTILINE)[
        :-1
    ]


def helps(product):
    return {command: product.run(command, "--help").stdout for command in commands(product)}


def test_the_page_has_every_command_option_and_key(cluster, product, tmp_path):
    chain = LockChain.form(cluster)
    for command, text in helps(product).items():
        assert "\nExamples:\n  waitscope " in text, command
        assert f"`{command}" in PAGE, command
        for option in set(re.findall(r"^ +(?:-\w, )?(--[-a-z]+)", text, re.MULTILINE)):
            assert option in PAGE, (command, option)
    saved, pid = tmp_path / "saved", chain.alter.pid
    cluster.cli_raw("save", saved)
    rows = [product.rows("diff", saved, saved)[0]]
    rows += [cluster.cli(command)[0] for command in ("info", "sessions", "queries", "blockers")]
    rows += [cluster.cli(command, "--pid", pid)[0] for command in ("trace", "explain")]
    rows += [cluster.cli("slow", "--over", 0)[0], cluster.cli("waits", "--pid", chain.holder.pid)[0]]
    assert {key for row in rows for key in row} <= set(re.findall(r"\w+", PAGE))


def test_every_example_runs(make_cluster, product, tmp_path):
    cluster = make_cluster(capture="trace")
    cluster.stop("immediate")
    cluster.start()
    session = cluster.connect()
    for _ in range(3):
        session.execute("SELECT pg_sleep(0.001)")
    session.close()
    (row,) = cluster.cli("sessions", "--pid", session.pid)
    for name in ("before", "after", "incident"):
        cluster.cli_raw("save", tmp_path / f"{name}.waitscope")
    ours = {
        "4242": session.pid,
        "--session 17": f"--session {row['session_id']}",
        "/var/lib/postgresql/15/main": cluster.datadir,
        "--interval 10s": "--interval 10ms",
        "/etc/bash_completion.d/": "",
    }
    path = f"{product.cli.parent}:/usr/share/perl5/Devel/NYTProf:{os.environ['PATH']}"
    env = {"PATH": path, "PGDATA": str(cluster.datadir)}
    texts = [
        PAGE,
        (CHECKOUT / "docs/saved-files.md").read_text(),
        (CHECKOUT / "docs/explorer.md").read_text(),
        product.run("--help").stdout,
        *helps(product).values(),
    ]
    examples = {
        found.strip()
        for text in texts
        for found in re.findall(r"^(?:\$ |  )?(waitscope [a-z]+(?: [-a-z].*)?)$", text, re.MULTILINE)
    }
    assert {example.split()[1] for example in examples} == set(commands(product))
    for example in sorted(examples):
        for theirs, mine in ours.items():
            example = example.replace(theirs, str(mine))
        if example.startswith("waitscope top"):
            with Terminal(*shlex.split(example), **env) as terminal:
                terminal.wait_for("q quit")
        elif example.startswith("waitscope ui"):
            words = shlex.split(re.sub(r"--listen \S+", "", example))
            with (
                subprocess.Popen(words, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as server,
                contextlib.ExitStack() as end,
            ):
                end.callback(server.kill)
                with DIRECT.open(server.stdout.readline()) as answer:
                    assert "Active sessions" in answer.read().decode()
        elif example.startswith("waitscope serve"):
            # A test may listen only on a free port of loopback.
            words = [*shlex.split(re.sub(r"--listen \S+", "", example)), "--listen", "127.0.0.1:0"]
            with (
                subprocess.Popen(words, env=env, stderr=subprocess.PIPE, text=True) as server,
                contextlib.ExitStack() as end,
            ):
                end.callback(server.kill)
                with DIRECT.open(server.stderr.readline().split()[-1]) as answer:
                    names = re.findall(r"^# TYPE (\w+)", answer.read().decode(), re.MULTILINE)
            assert names
            assert [name for name in names if f"`{name}`" not in PAGE] == []
        else:
            run("bash", "-o", "pipefail", "-c", example, cwd=tmp_path, env=env)
