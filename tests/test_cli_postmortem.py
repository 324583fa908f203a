"""What the command line tells of a server that is dead."""

import re

import pytest

from harness import wait_until
from scenes import LockChain, kill_everything

pytestmark = pytest.mark.one_server


def test_each_session_is_shown_as_it_was_killed_and_again_after_a_restart(make_cluster, product):
    cluster = make_cluster()
    chain = LockChain.form(cluster)
    long_wait = f"SELECT 1 FROM waitscope_sessions WHERE pid = {chain.alter.pid} AND waiting_ms >= 100"
    wait_until(lambda: cluster.rows(long_wait), "the lock wait to last 100 ms")
    untraced = cluster.connect(capture="stats")
    untraced.start("SELECT pg_sleep(600)")
    cluster.wait_for_event(untraced.pid, "PgSleep")
    asleep = "SELECT 1 FROM waitscope_history WHERE wait_event = 'PgSleep'"
    wait_until(lambda: cluster.rows(asleep), "a sign of life after the last wait began")
    kill_everything(cluster)

    def evidence(*options):
        sessions = {row["pid"]: row for row in cluster.cli("sessions", *options)}
        doing = {pid: (row["state"], row["wait_event"], row["activity"]) for pid, row in sessions.items()}
        assert doing[chain.holder.pid] == ("died", "ClientRead", "idle in transaction")
        assert doing[chain.alter.pid] == ("died", "relation", "execution")
        assert doing[untraced.pid] == ("died", "PgSleep", "execution")
        assert sessions[chain.alter.pid]["waiting_ms"] >= 100

        trace = cluster.cli("trace", "--pid", chain.alter.pid, *options)
        assert [row["kind"] for row in trace[-2:]] == ["unfinished_wait", "unfinished_execution"]
        assert cluster.cli("trace", "--follow", "--pid", chain.alter.pid, *options) == trace

        explained = cluster.cli_raw("explain", "--pid", chain.alter.pid, *options)
        assert re.search(
            r"^outcome +died\n(.*\n)+Lock:relation .*AccessExclusiveLock", explained.stdout, re.MULTILINE
        )
        assert "the server is not running" in explained.stderr
        parts = cluster.cli("explain", "--pid", untraced.pid, *options)
        assert "PgSleep" in [part["wait_event"] for part in parts if part["outcome"] == "died"]
        assert cluster.cli("history", "--since", "2s", *options)
        return sessions, trace, cluster.cli("blockers", *options)

    after_the_kill = evidence()
    cluster.start()
    assert chain.alter.pid not in [row["pid"] for row in cluster.cli("sessions")]
    assert evidence("--previous") == after_the_kill

    def found(*options):
        return product.rows("info", "--directory", cluster.segment_dir, *options)[0]["running"]

    assert (found(), found("--previous")) == (True, False)
    assert cluster.cli_raw("info", "--previous").stderr == ""
    cluster.stop("immediate")
    assert "leave out --previous" in cluster.cli_raw("info", "--previous").stderr
