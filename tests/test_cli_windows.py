"""The commands that read a window of history, and their filters."""

import csv
import io
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import duckdb
import pytest

from harness import CHECKOUT, Cluster, wait_until
from scenes import ACTIVE_CHARACTER, HOSTILE
from staging import Window, damage, moment, repeat, together, window
from terminal import Terminal

pytestmark = pytest.mark.one_server

DIMENSIONS = (
    "type",
    "event",
    "query",
    "database",
    "user",
    "application",
    "client",
    "backend_type",
    "session",
)
COMMANDS = ("load", "history", "history --by query", "queries", "waits", "blockers", "diff")
FORMULA = "=HYPERLINK(\"a,b\";'c')"
IN_UTC = {"env": os.environ | {"TZ": "UTC"}}


@dataclass
class Day:
    """A server on which three applications slept, spun and queued in `first`, and one slept in `later`."""

    cluster: Cluster
    first: Window
    later: Window
    pids: dict[str, int]
    waited: dict[str, float]
    """The milliseconds that each application waited for its answers in `first`."""

    def rows(self, command, *options):
        return self.cluster.cli(*command.split(), *options, *self.first.options)

    def run(self, command, *options, **more):
        return self.cluster.cli_raw(*command.split(), *options, *self.first.options, **more)


def stage(cluster):
    quoted = '"' + HOSTILE.replace('"', '""') + '"'
    cluster.execute(f"CREATE ROLE ann LOGIN; CREATE ROLE {quoted} LOGIN")
    cluster.execute("CREATE DATABASE shop")
    api = cluster.connect(user="ann", dbname="shop", application_name="api")
    batch = cluster.connect(application_name="batch")
    hostile = cluster.connect(user=HOSTILE, application_name=FORMULA)
    holder = cluster.connect(application_name="holder")
    holder.execute("SELECT pg_advisory_lock(1)")

    def release():
        wait_until(lambda: cluster.rows("SELECT 1 FROM waitscope_blockers WHERE duration_ms > 150"))
        holder.execute("SELECT pg_advisory_unlock(1)")

    # Over a second more than api's sleeps and over a second less than late's, so a stall changes no rank.
    spin = "DO $$BEGIN WHILE clock_timestamp() < now() + '1.6 s' LOOP END LOOP; END$$"
    with window(cluster) as first:
        *waited, _ = together(
            partial(repeat, api, "SELECT pg_sleep(0.05)", 10),
            partial(repeat, batch, spin, 1),
            partial(repeat, hostile, f"SELECT pg_advisory_lock(1) AS {quoted}", 1),
            release,
        )
    with window(cluster, after=first) as later:
        sleepers = [cluster.connect_at_rest(application_name="late") for _ in range(4)]
        together(*(partial(repeat, session, "SELECT pg_sleep(0.7), 'late'", 1) for session in sleepers))
    pids = {"api": api.pid, "batch": batch.pid, FORMULA: hostile.pid, "holder": holder.pid}
    return Day(cluster, first, later, pids, dict(zip(("api", "batch", FORMULA), waited, strict=True)))


@pytest.fixture(scope="module")
def day(make_module_cluster):
    return stage(make_module_cluster(capture="stats", blockers_after="20ms", autovacuum="off"))


def total(rows):
    return sum(row["total_ms"] for row in rows)


def test_load_is_what_the_clients_waited_and_has_one_sum_however_it_is_grouped(day):
    rows = day.rows("load --by application")
    assert [row["total_ms"] for row in rows] == sorted((row["total_ms"] for row in rows), reverse=True)
    found = {row["application_name"]: row["total_ms"] for row in rows}
    for name, least in (("api", 500), ("batch", 1600), (FORMULA, 150)):
        assert least <= found[name] <= day.waited[name] + 20, name
    assert "late" not in found
    for by in (*DIMENSIONS, ",".join(DIMENSIONS)):
        assert total(day.rows("load --by", by)) == pytest.approx(total(rows)), by
        assert total(day.rows("history --by", by)) == pytest.approx(total(rows)), by
    assert day.rows("load --by application -n 2") == rows[:2]


def test_the_table_of_load_has_its_period_shares_and_bars_by_class(day):
    table = day.run("load --by app,db -n 2 --app batch --app api --app holder", **IN_UTC).stdout
    heading, _, _, columns, *lines, _, legend = table.splitlines()
    assert heading.startswith(f"{day.first.since:%F %T} to ")
    assert re.sub("  +", ",", columns.strip()) == "active,share,time,on CPU,run queue,application,database"
    assert re.search(r" #\S* +batch +postgres$", table, re.MULTILINE)
    assert re.search(r"t +api +shop$", table, re.MULTILINE)
    assert re.search(r"\(\d+ more\)$", lines[2])
    assert sum(float(line.split()[1].rstrip("%")) for line in lines) == pytest.approx(100, abs=0.2)
    assert legend.startswith("# CPU*")


def test_each_filter_keeps_exactly_its_own_group(day):
    api = next(row for row in day.rows("load --by query,session,event") if row["wait_event"] == "PgSleep")
    own = total(row for row in day.rows("load --by application") if row["application_name"] == "api")
    database = day.cluster.value("SELECT oid FROM pg_database WHERE datname = 'shop'")
    for options in (
        *(
            "--application api",
            "--app api",
            "--user ann",
            "-U ann",
            "--role ann",
            "--database shop",
            "-d shop",
        ),
        *(f"--database {database}", f"--pid {day.pids['api']}", f"--session {api['session_id']}"),
        *("--app api --client local", "--app api --app nobody", "--app api --backend-type=client_backend"),
    ):
        assert total(day.rows("load", *options.split())) == pytest.approx(own), options
    for options in ("--event Timeout", "--event timeout:*", "--event PgSleep", "--event Timeout:PgSleep"):
        rows = day.rows("load", *options.split(), "--query", api["queryid"])
        assert [(row["calls"], row["total_ms"]) for row in rows] == [(api["calls"], api["total_ms"])], options
    nothing = day.run("load --application API")
    assert (nothing.stdout, "`waitscope load --by application`" in nothing.stderr) == ("", True)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("waits --user ann", "load --user"),
        ("waits --pid 1 --last 1m", "load --pid"),
        ("waits --interval 1s --last 1m", "cannot be used with"),
        ("objects --pid 1", "not kept by session"),
        ("export --format folded --last 1m", "only --format parquet"),
        ("export --format perfetto --user ann", "only --format parquet"),
        ("diff a b --user ann", "cannot be used with"),
        ("diff", "--last 1h"),
        ("load --by table", "query, database"),
        ("load --query select", "takes a query id"),
        ("load --last 10", "unit"),
        ("sessions --last 1m", "unexpected argument"),
    ],
)
def test_what_cannot_apply_is_refused(product, typed, words):
    done = product.run(*typed.split(), "--file", CHECKOUT / "tests/fixtures/format-1.waitscope", check=False)
    assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True), done.stderr


def test_what_people_type_means_the_same(day):
    since, until = day.first.since, day.first.until
    expected, cli = day.rows("load"), partial(day.cluster.cli, "load", **IN_UTC)
    assert cli("--from", f"{since:%T}", "--to", f"{until:%T}") == expected
    assert (
        cli("--since", f"{since:%F}", f"{since:%T}", "--until", f"{until:%I:%M:%S}", f"{until:%p}")
        == expected
    )
    assert cli("--last", int(day.first.seconds), "seconds", "--until", until.isoformat()) == expected
    minute = since.replace(second=0)
    if minute + timedelta(minutes=1) < day.later.until:
        assert cli("--at", f"{since:%R}") == cli(*Window(minute, minute + timedelta(minutes=1)).options)
    (second,) = {row["at"] for row in day.cluster.cli("history", "--at", f"{since:%T}", **IN_UTC)}
    assert moment(second).timestamp() == pytest.approx(since.timestamp() + 1, abs=0.5)
    assert "batch" in day.cluster.cli_raw("load", "--by", "apps", "--since", "yesterday", "3am").stdout


def test_history_by_has_a_column_for_each_heavy_group_and_history_takes_filters(day):
    both = Window(day.first.since, day.later.until).options
    table = day.cluster.cli_raw("history", "--by", "application", "-n", 2, *both).stdout.splitlines()
    assert table[0].endswith("active sessions in steps of 1s")
    assert table[2].split() == ["from", "active", "late", "batch", "rest"]
    rows = day.cluster.cli("history", "--application", "api", *both)
    slept = sum(row["active_sessions"] * row["interval_ms"] for row in rows if row["wait_event"] == "PgSleep")
    assert slept == pytest.approx(total(day.rows("load --event PgSleep")))
    assert rows[0].keys() == day.cluster.cli("history")[0].keys()


def test_queries_of_a_window_have_names_and_quantiles_and_no_later_work(day):
    def sleeps(rows):
        return {row["query"]: row for row in rows if row["wait_event"] == "PgSleep"}

    (row,) = sleeps(day.rows("queries")).values()
    assert (row["usename"], row["datname"], row["executions"], row["calls"]) == ("ann", "shop", 10, 10)
    assert 50 * 0.8 <= row["p50_ms"] <= row["max_ms"] <= day.waited["api"] - 9 * 50
    assert re.search(r"ann@shop.* p50 .* p99 ", day.run("queries").stdout)
    assert {row["usename"] for row in day.rows("queries --application api")} == {"ann"}

    ever = sleeps(day.cluster.cli("queries"))
    assert len(ever) == 2
    assert ever[row["query"]]["usename"] == "ann"
    assert ever[row["query"]]["max_ms"] == pytest.approx(row["max_ms"], abs=0.01)
    assert sleeps(day.cluster.cli("queries", "--user", "ann")) == {row["query"]: ever[row["query"]]}


def test_waits_of_a_window_are_those_that_finished_in_the_period_that_it_names(day):
    (row,) = day.rows("waits --event Timeout:PgSleep --backend-type client_backend")
    assert row["calls"] == (14 if moment(row["at"]) >= day.later.until else 10)
    elsewhen = day.cluster.cli_raw("waits", "--until", "2h")
    assert (elsewhen.stdout, "the history has nothing for" in elsewhen.stderr) == ("", True)


def test_blockers_pass_a_filter_by_the_waiter_or_by_the_blocker(day):
    for options in (
        ("--app", FORMULA),
        ("--user", HOSTILE),
        ("--app", "holder"),
        ("--event", "Lock:advisory"),
    ):
        assert [row["pid"] for row in day.rows("blockers", *options)] == [day.pids[FORMULA]], options
    for options in (("--app", "api"), ("--event", "Lock:tuple"), ("--database", "shop")):
        printed = day.run("blockers", *options)
        assert (printed.stdout, "none passes the filter" in printed.stderr) == ("", True), options


def test_the_parts_of_a_diff_add_up_to_the_change_in_load(day):
    against = f"{day.later.seconds:g}s"
    rows = day.cluster.cli("diff", *day.later.options)
    assert rows == day.cluster.cli("diff", *day.later.options, "--against", against)
    before = Window(day.later.since - timedelta(seconds=day.later.seconds), day.later.since)
    loads = [
        sum(row["active_sessions"] for row in day.cluster.cli("load", *it.options))
        for it in (before, day.later)
    ]
    parts = sum(row["more_executions"] + row["more_waits"] + row["longer_waits"] for row in rows)
    assert parts == pytest.approx(loads[1] - loads[0])
    assert rows[0]["query"].startswith("SELECT pg_sleep(?), ")
    too_early = day.cluster.cli_raw("diff", *day.later.options, "--against", "1d")
    assert (too_early.stdout, "before: the history has nothing" in too_early.stderr) == ("", True)


def test_a_report_keeps_to_its_window_and_ranks_cpu_too(day):
    def section(page, name):
        return re.sub("<[^>]*>", " ", re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1])

    page = day.run("report -o -").stdout
    assert re.findall(r"CPU\*|Timeout:PgSleep", section(page, "events")) == ["CPU*", "Timeout:PgSleep"]
    assert re.findall(r"DO |pg_sleep\(\?\),?", section(page, "queries")) == ["DO ", "pg_sleep(?)"]
    period = float(re.search(r"Period</dt><dd>([\d.]+) s", page)[1])
    assert period == pytest.approx(day.rows("load")[0]["interval_ms"] / 1000, abs=0.1)
    filtered = day.run("report -o - --application api").stdout
    assert ("--application api" in filtered, "DO " in filtered, "advisory" in filtered) == (
        True,
        False,
        False,
    )


def test_duckdb_reads_the_cells_of_a_window(day, tmp_path):
    path = tmp_path / "cells.parquet"
    day.run("export --format parquet -o", path)
    cells = duckdb.read_parquet(str(path))
    types = dict(zip(cells.columns, map(str, cells.types), strict=True))
    assert (types["at"], types["queryid"], types["total_ms"], types["other"]) == (
        *("TIMESTAMP WITH TIME ZONE", "BIGINT", "DOUBLE", "BOOLEAN"),
    )
    sums = cells.aggregate("usename, application_name, queryid::text, query, sum(total_ms)").fetchall()
    expected = Counter()
    for row in day.rows("load --by user,application,query"):
        expected[row["usename"], row["application_name"], row["queryid"]] += row["total_ms"]
    found = Counter()
    for user, application, queryid, _, millis in sums:
        found[user or None, application or None, queryid] += millis
    assert found == pytest.approx(expected)
    assert any(user == HOSTILE and "pg_advisory_lock" in (query or "") for user, _, _, query, _ in sums)
    ((first, last),) = cells.aggregate('epoch(min(started_at)), epoch(max("at"))').fetchall()
    assert day.first.since.timestamp() - 0.5 < first < last < day.first.until.timestamp() + 0.5

    day.run("export --format parquet --application nobody -o", path)
    assert duckdb.read_parquet(str(path)).shape == (0, len(types))


def test_names_stay_text_in_every_form(day):
    everything = "load --by user,application,query"
    for command in (everything, "history --by user -n 9", "history --by query -n 9", "queries", "diff -n 99"):
        for layout in ([], ["--wide"], ["--json"], ["--csv"]):
            printed = day.cluster.cli_raw(
                *command.split(), *day.later.options if "diff" in command else (), *layout
            )
            assert not ACTIVE_CHARACTER.search(printed.stdout + printed.stderr), (command, layout)
            assert "diff" in command or re.search(r"\\(x|u00)1b", printed.stdout), (command, layout)
    rows = list(csv.DictReader(io.StringIO(day.run(everything, "--csv", "--user", HOSTILE).stdout)))
    assert {(row["usename"][:5], row["application_name"]) for row in rows} == {("'=1+1", f"'{FORMULA}")}
    page = day.run("report -o - --user", HOSTILE).stdout
    assert (ACTIVE_CHARACTER.search(page), "<script" in page, "&lt;script" in page) == (None, False, True)


def test_tables_fit_a_terminal_of_80_columns(day, product):
    for command in ("load --by query,application", "history --by query", "queries", "diff"):
        words = (*command.split(), *day.later.options, "-D", day.cluster.datadir)
        with Terminal("sh", "-c", '"$@" 2>/dev/null', "sh", product.cli, *words, rows=99) as terminal:
            terminal.wait_for(r"\[exit 0]")
            assert "pg_sleep" in terminal.screen(), command
            assert max(len(line.rstrip()) for line in terminal.unwrapped_screen().split("\n")) <= 80, command


def test_a_saved_window_answers_as_the_server_does_from_a_file_and_from_a_pipe(day, product, tmp_path):
    saved = tmp_path / "saved"
    day.run("save", saved)
    for command in ("load --by query,user,session", "history --by application", "queries", "blockers"):
        assert product.rows(*command.split(), "--file", saved) == day.rows(command), command
    assert product.rows("load", "--last", f"{day.first.seconds:g}s", "--file", saved) == day.rows("load")
    with saved.open() as file, subprocess.Popen(["cat"], stdin=file, stdout=subprocess.PIPE) as pipe:
        assert product.rows("load", "--file", "-", stdin=pipe.stdout) == day.rows("load")

    day.run("save --application api", saved)
    assert product.rows("load", "--file", saved) == day.rows("load --application api")
    assert "durations of no such waits" in product.run("waits", "--file", saved).stderr
    assert "the file has only --application api" in product.run("load", "--file", saved).stderr
    assert "only history" in product.run("sessions", "--file", saved, check=False).stderr


def test_a_file_of_release_1_0_never_passes_its_totals_off_as_a_window(product):
    old = ("--file", CHECKOUT / "tests/fixtures/format-1.waitscope")
    for command in ("load", "queries --last 1h", "waits --last 1h", "diff --last 1s", "history --user x"):
        printed = product.run(*command.split(), *old, "--json")
        assert (printed.stdout, "waitscope 1.0" in printed.stderr) == ("", True), command


def test_a_stopped_servers_folder_answers_and_tells_of_gaps_and_damage(make_cluster, product, tmp_path):
    cluster = make_cluster(capture="stats")
    with window(cluster) as first:
        cluster.connect(application_name="api").execute("SELECT pg_sleep(0.1)")
    expected = cluster.cli("load", "--by", "application,query", *first.options)
    cluster.stop()
    time.sleep(2)  # Down for a whole second of the clock.
    cluster.start()
    with window(cluster):
        pass
    cluster.stop()

    copy = shutil.copytree(cluster.datadir / "pg_stat_tmp/waitscope.history", tmp_path / "copy")
    for place in (("-D", cluster.datadir), ("--file", copy), ("--file", next(copy.glob("*/")))):
        assert product.rows("load", "--by", "application,query", *first.options, *place) == expected
        for command in COMMANDS:
            assert "history ends at" in product.run(*command.split(), "--last", "1m", *place).stderr, command
    assert "watched in 1 gap" in cluster.cli_raw("load").stderr
    assert "watched in 1 gap" in cluster.cli_raw("blockers", "--last", "1m").stderr
    assert "(gap of " in cluster.cli_raw("history", "--by", "type").stdout
    assert "`waitscope load`" in cluster.cli_raw("sessions", check=False).stderr

    assert "damaged block" in product.run("load", "--file", damage(copy)).stderr


@pytest.mark.parametrize("place", [0, -1], ids=["header", "payload"])
def test_a_damaged_block_of_lock_waits_is_not_taken_for_a_quiet_time(product, tmp_path, place):
    copy = shutil.copytree(CHECKOUT / "tests/fixtures/history-1", tmp_path / "copy")
    whole = product.run("blockers", "--file", copy)
    assert "FOR UPDATE" in whole.stdout and "damaged" not in whole.stderr
    damage(copy, "locks-*.wsh", place)
    assert "1 damaged block" in product.run("blockers", "--file", copy).stderr
    assert "1 damaged block" in product.run("save", "--file", copy, tmp_path / "saved").stderr
    assert "1 damaged block" in product.run("blockers", "--file", tmp_path / "saved").stderr
    for source in (copy, tmp_path / "saved"):
        product.run("report", "--file", source, "-o", tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert "1 damaged block" in page and "No warning" not in page
        assert "These figures are incomplete" in page.partition("</header>")[0]


def test_a_filter_says_how_much_it_could_not_see_into(make_cluster):
    cluster = make_cluster(capture="stats")
    session = cluster.connect()
    with window(cluster) as flood:
        session.execute("".join(f"SET application_name = 'request {number}';" for number in range(1500)))
    assert "<other>" in cluster.cli_raw("load", "--by", "application", *flood.options).stdout
    told = cluster.cli_raw("load", "--application", "request 7", *flood.options).stderr
    assert "is in <other>, which it cannot see into" in told
