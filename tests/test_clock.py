"""The choice of clock, on a real server."""

import platform
from datetime import timedelta
from pathlib import Path

import pytest

from harness.cluster import slew
from mounts import mounted

pytestmark = pytest.mark.one_server

KERNELS_CHOICE = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")
KERNELS_COUNTER, COUNTER = (
    ("tsc", "tsc") if platform.machine() == "x86_64" else ("arch_sys_counter", "cntvct")
)


def assert_times_a_sleep(cluster, clock):
    assert cluster.value("SELECT clock FROM waitscope_info") == cluster.cli("info")[0]["clock"] == clock
    session = cluster.connect(capture="trace")
    before, _, after = session.row("SELECT clock_timestamp() a, pg_sleep(0.2), clock_timestamp() b").values()
    sleeps = session.row(
        """SELECT min(started_at) AS started_at, sum(duration_ms) AS ms
           FROM waitscope_trace(waitscope_session_id()) WHERE wait_event = 'PgSleep'"""
    )
    slack = timedelta(milliseconds=1) + slew() * (after - before)
    slept = timedelta(milliseconds=sleeps["ms"])
    assert timedelta(milliseconds=150) <= slept <= after - before + slack
    assert before - slack <= sleeps["started_at"] <= after - slept + slack
    rows = [row for row in cluster.cli("waits", "--pid", session.pid) if row["wait_event"] == "PgSleep"]
    assert [row["total_ms"] for row in rows] == [pytest.approx(sleeps["ms"])]


def test_the_monotonic_clock_can_be_asked_for(make_cluster):
    assert_times_a_sleep(make_cluster(monotonic_clock="on"), "monotonic")


@pytest.mark.parametrize(
    ("kernels", "ours"), [(KERNELS_COUNTER, COUNTER), ("hpet", "monotonic"), ("", "monotonic")]
)
def test_the_counter_is_used_only_where_the_kernel_uses_it(make_cluster, tmp_path, kernels, ours):
    stand_in = tmp_path / "clocksource"
    stand_in.write_text(f"{kernels}\n")
    with mounted(KERNELS_CHOICE, "--bind", stand_in):
        cluster = make_cluster(monotonic_clock="off")
    # Readers now see the machine's own file, and must go by the segment.
    assert_times_a_sleep(cluster, ours)
