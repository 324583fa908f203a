"""`top`, in a real terminal."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness import CHECKOUT, wait_until
from scenes import LockChain, hostile_session
from staging import damage, window
from terminal import Terminal

pytestmark = pytest.mark.one_server


def top(cluster, *options, interval="200ms", **terminal):
    return Terminal(
        cluster.server.product.cli, "top", "--interval", interval, "-D", cluster.datadir, *options, **terminal
    )


def sleeper(cluster):
    session = cluster.connect(capture="stats")
    session.execute("SELECT pg_sleep(0.001)")
    session.start("SELECT pg_sleep(600)")
    cluster.wait_for_event(session.pid, "PgSleep")
    return session


def test_waits_in_progress_are_load_and_idle_is_hidden_until_asked_for(cluster):
    chain, asleep = LockChain.form(cluster), sleeper(cluster)
    with top(cluster) as terminal:
        # A screen is drawn in several writes, from the top down.
        screen = terminal.wait_for(
            r"^3\.00 active sessions(.*\n)+ +2\.00 +66\.7% +2 +[\d.]+ m?s +Lock:relation.*\n"
            r"(.*\n)*.*1\.00 +33\.3% +1 +[\d.]+ m?s +Timeout:PgSleep.*\n"
            r"(.*\n)*.*1\.00 +33\.3% .* SELECT pg_sleep.*\n"
            rf"(.*\n)*.* {asleep.pid} "
        ).string
        for session in (chain.alter, chain.reader):
            terminal.wait_for(
                rf"1\.00 +33\.3% +{session.pid} .* Lock:relation +(\d+ → )?{chain.holder.pid} +postg"
            )
        assert "█" in screen
        assert "■ Lock  ■ Timeout" in screen
        # The one idle session that shows is the root.
        assert set(re.findall(r"(\d+) +[\d.]+ m?s +Client:ClientRead", screen)) <= {str(chain.holder.pid)}
        assert screen.count("ClientRead") <= 1

        terminal.resize(140, 40)
        terminal.press("i")
        terminal.wait_for(rf"{chain.holder.pid} .* Client:ClientRead .*\(idle in transaction\)")
        terminal.wait_for(r"1\.00 +idle .* Client:ClientRead")
        terminal.wait_for(r"2\.00 +66\.7% .* Lock:relation")


def test_statements_under_another_role_make_no_spike_when_they_end(cluster):
    holder = cluster.connect()
    holder.execute("CREATE TABLE first (); CREATE TABLE second (); GRANT SELECT ON first, second TO PUBLIC")
    holder.execute("BEGIN; LOCK first, second; SELECT pg_advisory_xact_lock(5)")
    # One waits with its query known. Two wait before that, and one of those goes on to another statement.
    statements = ["SELECT pg_advisory_xact_lock(5)", "SELECT FROM first", "SELECT FROM second; SELECT 1"]
    pending = []
    for statement in statements:
        waiter = cluster.connect(capture="stats")
        waiter.execute("SET ROLE pg_monitor")
        pending.append(waiter.start(statement))
    stuck = "SELECT count(*) FROM waitscope_sessions WHERE wait_event_type = 'Lock' AND waiting_ms > 500"
    wait_until(lambda: cluster.value(stuck) == 3)
    with top(cluster, interval="2s", columns=100, rows=40) as terminal:
        terminal.wait_for(r"^(2\.9|3\.0)\d active sessions")
        terminal.press("p")
        terminal.wait_for("paused")
        holder.execute("COMMIT")
        for each in pending:
            each.result()
        terminal.press("p")
        terminal.wait_for("SELECT FROM second")
        # The last line changes only once all above it are drawn.
        terminal.press("p")
        screen = terminal.wait_for("p resume").string
    active = float(re.search(r"([\d.]+) active sessions", screen)[1])
    shown = re.findall(r"^ *([\d.]+) .* SELECT (?:pg_advisory|FROM)", screen, re.M)
    assert list(map(float, shown)) == pytest.approx([active / 3] * 3, abs=0.15), screen


def test_cpu_has_its_share(cluster):
    sleeper(cluster)
    cluster.connect(capture="stats").start("DO 'BEGIN LOOP END LOOP; END'")
    with top(cluster) as terminal:
        terminal.wait_for(r"1\.00 +50\.0% +CPU\*")


def test_keys_sort_drill_pause_and_quit(cluster):
    asleep = sleeper(cluster)
    chain = LockChain.form(cluster)
    with top(cluster, columns=100, rows=30) as terminal:
        terminal.wait_for(r"Lock:relation.*\n.*Timeout:PgSleep(.*\n)+.*sort: time")
        terminal.press("s", "s")
        terminal.wait_for(r"oldest +event.*\n.*Timeout:PgSleep.*\n.*Lock:relation(.*\n)+.*sort: longest")
        # The root of the chain comes first, whatever the order.
        terminal.press("Down", "Down", "Enter")
        terminal.wait_for(rf"^session \d+, pid {chain.alter.pid}, postgres@postgres \(migration\)")
        terminal.wait_for(r"^wait +Lock:relation for .*AccessExclusiveLock")
        terminal.press("Escape")
        terminal.wait_for(rf" {asleep.pid} ")

        terminal.press("p")
        paused = terminal.wait_for("paused").string
        chain.release(cluster)
        quiet = "SELECT 1 FROM waitscope_history WHERE at > %s + interval '400ms'"
        released = cluster.value("SELECT clock_timestamp()")
        wait_until(lambda: cluster.rows(quiet, released), "two refreshes to be due")
        assert terminal.screen() == paused
        terminal.press("p")
        terminal.wait_for(r"^1\.00 active sessions")

        terminal.press("q")
        terminal.wait_for(r"\[exit 0]")
        assert (terminal.ask("alternate_on"), terminal.ask("cursor_flag")) == ("0", "1")


def test_it_survives_any_size_and_restarts_of_the_server(make_cluster):
    cluster = make_cluster()
    with top(cluster) as terminal:
        terminal.wait_for("capture is probably off")
        first = sleeper(cluster)
        terminal.wait_for(rf"1\.00 +100\.0% +{first.pid} ")
        for columns, rows in ((1, 1), (9, 3), (20, 5), (250, 70), (40, 12), (80, 24)):
            terminal.resize(columns, rows)
            terminal.wait_for(r"\S" if rows < 5 else rf"\A(.*\n){{{rows - 1}}}q quit")

        cluster.stop()
        terminal.wait_for("waiting for the server")
        cluster.start()
        second = sleeper(cluster)
        terminal.wait_for(rf"1\.00 +100\.0% +{second.pid} ")
        cluster.crash_backend(second.pid)
        third = sleeper(cluster)
        assert f" {second.pid} " not in terminal.wait_for(rf"1\.00 +100\.0% +{third.pid} ").string


def test_without_colour_the_chart_uses_marks_and_names_stay_text(cluster):
    hostile_session(cluster).start("SELECT pg_sleep(600)")
    with top(cluster, columns=160, NO_COLOR="1") as terminal:
        terminal.wait_for(r"ttt(.*\n)+.*t Timeout")
        # The chart may have those from earlier tests' history, before this session shows.
        terminal.wait_for(re.escape("=1+1 \\x1b]0;x\\x07\\u009b31m"))
        assert not re.search(r"\x1b\[(\d+;)*[34]8;", terminal.screen(escapes=True))
        assert terminal.ask("pane_title") != "x"


def test_a_signal_leaves_the_terminal_as_it_was(cluster):
    with top(cluster) as terminal:
        terminal.wait_for("q quit")
        shell = terminal.ask("pane_pid")
        os.kill(int(Path(f"/proc/{shell}/task/{shell}/children").read_text()), signal.SIGTERM)
        terminal.wait_for(r"\[exit 0]")
        assert terminal.ask("alternate_on") == "0"


def test_it_shows_a_saved_file_and_refuses_a_pipe(product):
    saved = ("--file", CHECKOUT / "tests/fixtures/format-1.waitscope")
    with Terminal(product.cli, "top", *saved) as terminal:
        terminal.wait_for(r"saved file(.*\n)+.*Lock:relation")
    assert "needs a terminal" in product.run("top", *saved, check=False).stderr


def test_it_warns_of_damaged_history_that_is_in_the_chart_but_not_in_its_last_step(make_cluster):
    cluster = make_cluster(capture="stats")
    with window(cluster):
        cluster.execute("SELECT pg_sleep(1)")
    cluster.stop()
    damage(cluster.datadir / "pg_stat_tmp/waitscope.history")
    cluster.start()
    with window(cluster):
        cluster.execute("SELECT pg_sleep(2)")
    with top(cluster, "--event", "PgSleep") as terminal:
        terminal.wait_for(r"warning: \d+ damaged block")


def test_a_filter_narrows_it_a_key_slices_it_and_others_step_back_to_what_is_over(make_cluster):
    cluster = make_cluster()
    with window(cluster):
        gone = cluster.connect(capture="stats", application_name="gone")
        after_the_sleep = gone.value(
            "SELECT date_trunc('second', clock_timestamp()) + interval '1 s' FROM pg_sleep(2.1)"
        )
    chain = LockChain.form(cluster)
    with top(cluster, "--app", "shop", "--app", "gone", columns=120, rows=40) as terminal:
        screen = terminal.wait_for(
            r"1\.00 active sessions from .* only --application shop.*\n"
            r"(.*\n)*.*1\.00 +100\.0% █+ +Lock:relation(.*\n)+.*\(pid \d+\)"
        ).string
        assert re.findall(r"\(pid (\d+)\)", screen) == [str(chain.reader.pid)]
        terminal.press("b", "b")
        terminal.wait_for(r"■ gone(.*\n)+ +1\.00 +100\.0% █+ +shop")
        terminal.press("{")
        terminal.wait_for(r"looking back(.*\n)+the history has nothing for")
        terminal.press("n")
        terminal.wait_for(r"^1\.00 active sessions from")
    with top(cluster, "--at", after_the_sleep.isoformat(), "--by", "app", columns=120, rows=40) as terminal:
        terminal.wait_for("looking back")
        terminal.press("[", "[")
        terminal.wait_for(r"looking back +1\.00 active(.*\n)+ +1\.00 +100\.0% █+ +gone")
        terminal.press("}", *"bbbbb")
        terminal.wait_for(r"^2\.00 active sessions in the last")
