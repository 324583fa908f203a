"""A host that breaks an assumption gets a correction, a warning or a refusal."""

import json
import os

import pytest

from harness import need, run, wait_until
from mounts import mounted
from test_clock import KERNELS_CHOICE, KERNELS_COUNTER

pytestmark = pytest.mark.one_server

KNOWS_MONOTONIC_OFFSET = 2840


def kinds(cluster):
    return cluster.column("SELECT kind FROM waitscope_warnings")


def test_a_kernel_with_no_robust_futex_list(make_cluster):
    cluster = make_cluster(preload="no_robust_list, waitscope", capture="stats")
    assert kinds(cluster) == ["no_robust_futexes"]
    assert "warning: no_robust_futexes" in cluster.log()
    assert "set_robust_list" in cluster.cli_raw("sessions").stderr


@pytest.mark.parametrize("is_used", [True, False], ids=["counter", "monotonic"])
def test_a_kernel_that_gives_up_the_counter(make_cluster, tmp_path, is_used):
    stand_in = tmp_path / "clocksource"
    stand_in.write_text(f"{KERNELS_COUNTER}\n")
    with mounted(KERNELS_CHOICE, "--bind", stand_in):
        cluster = make_cluster(monotonic_clock=not is_used)
        assert kinds(cluster) == []
        with stand_in.open("r+") as file:
            file.write("hpet".ljust(len(KERNELS_COUNTER)))
        since = cluster.value("SELECT now()")
        sql = "SELECT count(DISTINCT at) > 2 FROM waitscope_history WHERE at > %s"
        wait_until(lambda: cluster.value(sql, since), "the worker to have looked")
        assert kinds(cluster) == ["clock_distrusted"] * is_used
        cluster.restart()
        assert (kinds(cluster), cluster.value("SELECT clock FROM waitscope_info")) == ([], "monotonic")


def shifted(seconds):
    return ["unshare", "--time", "--fork", f"--monotonic={seconds}"]


@pytest.mark.parametrize(("servers", "readers"), [(0, 3600), (7200, 0), (7200, 3600)])
def test_a_reader_in_another_time_namespace(make_cluster, servers, readers):
    need(os.geteuid() == 0, "a time namespace takes root")
    wrapper = ["unshare", "--user", "--map-current-user", *shifted(servers)[1:]] if servers else []
    need(run(*shifted(1), "true", check=False).returncode == 0, "this machine allows no time namespaces")
    cluster = make_cluster(monotonic_clock="on", wrapper=wrapper)
    sleeper = cluster.connect(capture="stats")
    sleeper.start("SELECT pg_sleep(600)")
    cluster.wait_for_event(sleeper.pid, "PgSleep")

    def read():
        command = ("sessions", "--pid", sleeper.pid, "--format", "json", "-D", cluster.datadir)
        return run(*shifted(readers), cluster.server.product.cli, *command, check=False)

    sql = "SELECT waiting_ms FROM waitscope_sessions WHERE pid = %s"
    before, age, after = (
        cluster.value(sql, sleeper.pid),
        json.loads(read().stdout)["waiting_ms"],
        cluster.value(sql, sleeper.pid),
    )
    assert before <= age <= after

    # As a segment of release 1.0 does not.
    with cluster.segment.open("r+b") as file:
        file.seek(KNOWS_MONOTONIC_OFFSET)
        file.write(bytes(8))
    refused = read()
    assert (refused.returncode, "another time namespace" in refused.stderr) == (1, True)
    assert cluster.cli_raw("info", check=False).returncode == (1 if servers else 0)
