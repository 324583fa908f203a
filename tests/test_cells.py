"""Who it was: history's cells against a workload whose every wait the clients have counted and timed."""

import shutil
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import pytest

from emitting import EVENT, with_emitter
from harness import Session, as_server_user, need, wait_until
from harness.postmaster import PORT
from harness.wire import Wire, query
from staging import listen_on_loopback, next_second, stopped, together, window
from statement_support import worker_pid

WHO = ("usename", "datname", "application_name", "client_addr")
EVERYTHING = "{user,database,application,client,query}"
GROUPINGS = ["{}", "{event}", "{query}", "{user}", "{database}", "{application}", "{client}", "{session}"]
GROUPINGS += ["{backend_type}", "{query,application}", "{event,query,user,application,client,session}"]
ARGUMENTS = "%s, %s, step => %s::interval, group_by => %s::text[]"
ROUNDING_MS = 0.001
"""History rounds each cell to a microsecond."""


def statement(shape, count=1, microseconds=0):
    """Each shape, from 0 to 511, has a query id of its own."""
    columns = "".join(", 1" if shape >> bit & 1 else ", true" for bit in range(9))
    return f"SELECT emit(emitter_event(), {count}, {microseconds}){columns}, now() AS shape_{shape}"


@dataclass
class Truth:
    """By role, database, application, host and shape: the waits, and the bounds of their time."""

    calls: Counter = field(default_factory=Counter)
    executions: Counter = field(default_factory=Counter)
    least_ms: Counter = field(default_factory=Counter)
    most_ms: Counter = field(default_factory=Counter)

    def run(self, ask, who, shape, count=1, microseconds=0, times=1):
        """No two threads have the same `who`."""
        start = time.monotonic()
        for _ in range(times):
            ask(statement(shape, count, microseconds))
        key = (*who, shape)
        self.most_ms[key] += 1000 * (time.monotonic() - start)
        self.least_ms[key] += times * count * microseconds / 1000
        self.calls[key] += times * count
        self.executions[key] += times

    def check(self, rows, columns, is_thinned=False):
        """`rows` are the emitter's waits, by `columns`. If thinned, part of any group may be `<other>`."""
        places = [(*WHO, "shape").index(column) for column in columns]
        expected = defaultdict(lambda: [0, 0.0, 0.0])
        for key, calls in self.calls.items():
            sums = expected[tuple(key[place] for place in places)]
            sums[:] = [sums[0] + calls, sums[1] + self.least_ms[key], sums[2] + self.most_ms[key]]
        if is_thinned:
            self.check(rows, [])
            for key, (calls, total) in sums_by([row for row in rows if not row["other"]], columns).items():
                assert calls <= expected[key][0] and total <= expected[key][2] + ROUNDING_MS, key
            return
        found = sums_by(rows, columns)
        assert {key: sums[0] for key, sums in found.items()} == {key: it[0] for key, it in expected.items()}
        for key, (calls, least, most) in expected.items():
            assert 0.999 * least - calls * ROUNDING_MS <= found[key][1] <= most + calls * ROUNDING_MS, key


def shape_of(row):
    text = row["query"] or ""
    return int(text.rpartition("shape_")[2]) if "shape_" in text else text


def sums_by(rows, columns):
    sums = defaultdict(lambda: [0, 0.0])
    for row in rows:
        key = tuple(shape_of(row) if column == "shape" else row[column] for column in columns)
        sums[key][0] += row["calls"]
        sums[key][1] += row["total_ms"]
    return {key: pair for key, pair in sums.items() if pair != [0, 0]}


def load(cluster, view, group_by):
    """The emitter's waits. A view is a window and a step."""
    return cluster.rows(
        f"SELECT * FROM waitscope_load({ARGUMENTS}, filter => %s::jsonb)",
        *view,
        group_by,
        f'{{"event": "{EVENT}"}}',
    )


def check_groupings_agree(cluster, view):
    sql = f"SELECT sum(calls) AS calls, sum(total_ms::numeric) AS ms FROM waitscope_load({ARGUMENTS})"
    sums = [cluster.row(sql, *view, grouping) for grouping in GROUPINGS]
    assert sums == [sums[0]] * len(sums)


def views_of_every_tier(cluster, staged):
    """The seconds in memory and then, after a restart, the disk's seconds, minutes and hours.

    Each comes with whether it is too small for these workloads: a second on disk has 200 cells.
    """
    yield (staged.since, staged.until, "1 s"), False
    # With nothing collecting, no later second changes a sum.
    cluster.restart(capture="off")
    yield (staged.since, staged.until, "1 s"), True
    minute = staged.since.replace(second=0)
    yield (minute, minute + timedelta(minutes=5), "1 min"), False
    yield (minute - timedelta(hours=2), minute + timedelta(hours=2), None), False


def check_against_statistics(cluster, view):
    """The statistics take another way from the hook to the row, and have each nanosecond."""
    sql = "SELECT calls, total_ms FROM waitscope_waits WHERE wait_event = %s"
    counted = cluster.row(sql, EVENT)
    rows = load(cluster, view, "{query,application,session}")
    assert sums_by(rows, [])[()] == [
        counted["calls"],
        pytest.approx(counted["total_ms"], abs=len(rows) * 0.01),
    ]


def start_pgbouncer(cluster, address):
    """One connection to the server for each role, which its clients share by the transaction."""
    program = shutil.which("pgbouncer")
    need(program, "pgbouncer")
    folder = cluster.socket_dir
    (folder / "users").write_text('"ann" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host={address} port={PORT}\n[pgbouncer]\nlisten_port = {PORT + 1}\n"
        f"unix_socket_dir = {folder}\nauth_type = trust\nauth_file = {folder}/users\n"
        f"pool_mode = transaction\ndefault_pool_size = 1\nlogfile = {folder}/pgbouncer.log\n"
    )
    # The cache may be closed to the server's user.
    copy = shutil.copy(program, cluster.folder)
    cluster.spawn(copy, "--quiet", folder / "pgbouncer.ini", **as_server_user())
    wait_until((folder / f".s.PGSQL.{PORT + 1}").exists, "pgbouncer to listen")

    def connect(application):
        place = {"host": str(folder), "port": PORT + 1, "dbname": "postgres"}
        return Session(**place, user="ann", application_name=application)

    return connect


class Clients:
    """The ways in which they come."""

    def __init__(self, make_cluster, **settings):
        self.cluster = make_cluster(capture="stats", start=False, **settings)
        self.address = listen_on_loopback(self.cluster)
        self.cluster.start()
        with_emitter(self.cluster).execute(
            "CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; CREATE ROLE web ROLE bob"
        )
        self.truth = Truth()

    @contextmanager
    def connected(self, user, application, host):
        """Gives a function like `Truth.run`, and the session's own for other statements."""
        given = {"user": user, "database": "postgres", "application_name": application}
        with Wire(self.cluster, route=(host, self.address), **given) as wire:

            def ask(sql):
                assert "E" not in wire.ask(query(sql)), wire.errors

            yield partial(self.truth.run, ask, (user, "postgres", application, host)), ask

    def hot(self, host, times=600):
        with self.connected("ann", "shop", host) as (run, _):
            for _ in range(times // 30):
                run(1, count=2, microseconds=200, times=20)
                run(2, count=3, times=10)

    def slow(self):
        with self.connected("bob", "report", "127.0.0.4") as (run, _):
            run(3, microseconds=1_300_000)
            run(1, count=40, microseconds=30_000)

    def brief(self, connections=40):
        for number in range(connections):
            with self.connected("bob", f"cron {number % 3}", f"127.0.0.{10 + number % 4}") as (run, _):
                run(number % 5, microseconds=1000)

    def changing(self):
        """It takes another name and role for each request, in the message that has the work."""
        with self.connected("bob", "api", "127.0.0.5") as (_, ask):
            for number in range(120):
                role, name = ["bob", "web"][number // 50 % 2], f"api {number % 4}"

                def request(sql, role=role, name=name):
                    ask(f"SET ROLE {role}; SET application_name = '{name}'; {sql}; SELECT")

                self.truth.run(request, (role, "postgres", name, "127.0.0.5"), 4, microseconds=2000)

    def pooled(self, connect, application, host):
        with connect(application) as session:
            who = ("ann", "postgres", application, host)
            self.truth.run(session.execute, who, 1, microseconds=1000, times=150)


def test_each_role_application_and_host_has_its_own_time_and_calls_at_every_tier(make_cluster):
    clients = Clients(make_cluster)
    cluster, truth = clients.cluster, clients.truth
    through_pool = start_pgbouncer(cluster, clients.address)
    with through_pool("probe") as probe:
        pool_host = probe.value("SELECT host(inet_client_addr())")
    with window(cluster) as staged:
        together(
            *(partial(clients.hot, host) for host in ["127.0.0.2", "127.0.0.3"]),
            *(partial(clients.pooled, through_pool, name, pool_host) for name in ["pooled a", "pooled b"]),
            clients.slow,
            clients.brief,
            clients.changing,
        )
    check_against_statistics(cluster, (staged.since, staged.until, None))

    # The long wait counts in each second that it spans.
    seconds = load(cluster, (staged.since, staged.until, "1 s"), "{query,application}")
    long = [row for row in seconds if (shape_of(row), row["application_name"]) == (3, "report")]
    assert len(long) >= 2
    assert all(row["total_ms"] <= row["interval_ms"] + 100 for row in long)

    executions = Counter()
    for (user, *_, shape), count in truth.executions.items():
        executions[user, shape] += count
    for view, is_thinned in views_of_every_tier(cluster, staged):
        truth.check(load(cluster, view, EVERYTHING), [*WHO, "shape"], is_thinned)
        check_groupings_agree(cluster, view)
        if not is_thinned:
            rows = cluster.rows(
                "SELECT * FROM waitscope_queries_between(%s, %s) WHERE query ~ 'shape_'", *view[:2]
            )
            assert {(row["usename"], shape_of(row)): row["executions"] for row in rows} == executions


@pytest.mark.one_server
def test_five_hundred_queries_and_twenty_applications_in_rotation_keep_their_sums(make_cluster):
    clients = Clients(make_cluster)
    cluster, truth = clients.cluster, clients.truth

    def rotate(application):
        # An older connection has a timer of the server's go off, which cuts a wait short.
        for first in range(0, 500, 50):
            with clients.connected("ann", f"application {application}", "127.0.0.2") as (run, _):
                for number in range(first, first + 50):
                    # Slowly enough for a second of history to have room for each pair.
                    run((number + 25 * application) % 500, microseconds=25_000)

    with window(cluster) as staged:
        together(*(partial(rotate, application) for application in range(20)))
    totals = sums_by(
        cluster.rows("SELECT * FROM waitscope_query_waits WHERE wait_event = %s", EVENT), ["shape"]
    )
    pairs = load(cluster, (staged.since, staged.until, "1 s"), "{query,application}")
    assert sum(row["total_ms"] for row in pairs if row["other"]) <= 0.01 * sum(
        row["total_ms"] for row in pairs
    )
    for view, is_thinned in views_of_every_tier(cluster, staged):
        by_query = load(cluster, view, "{query}")
        truth.check(by_query, ["shape"], is_thinned)
        truth.check(load(cluster, view, "{application}"), ["application_name"], is_thinned)
        check_groupings_agree(cluster, view)
        if not is_thinned:
            assert sums_by(by_query, ["shape"]) == {
                key: pytest.approx(it, abs=0.05) for key, it in totals.items()
            }


@pytest.mark.one_server
def test_a_worker_that_was_stopped_for_a_while_still_has_every_cell(make_cluster):
    clients = Clients(make_cluster)
    cluster = clients.cluster
    with window(cluster) as staged, stopped(worker_pid(cluster)):
        together(partial(clients.hot, "127.0.0.2"), clients.slow, partial(clients.brief, 10))
    view = staged.since, staged.until, None
    clients.truth.check(load(cluster, view, EVERYTHING), [*WHO, "shape"])
    check_against_statistics(cluster, view)


@pytest.mark.one_server
def test_at_the_memory_limit_what_cannot_be_told_is_other_and_no_call_is_lost(make_cluster):
    clients = Clients(make_cluster, max_memory="4MB", max_connections=60)
    cluster, truth = clients.cluster, clients.truth
    idlers = []
    while not cluster.value("SELECT sessions_refused FROM waitscope_info"):
        idlers.append(cluster.connect())
    for idler in idlers[-5:]:
        idler.close()
    with window(cluster) as staged:
        together(partial(clients.hot, "127.0.0.2", 150), partial(clients.brief, 10))
    truth.check(
        load(cluster, (staged.since, staged.until, None), "{application,query}"),
        ["application_name", "shape"],
    )

    # The journal is small here, and comes round while the worker stands still.
    with clients.connected("ann", "storm", "127.0.0.2") as (_, ask):
        next_second(cluster)
        with stopped(worker_pid(cluster)):
            clients.brief(5)
            storm = "; ".join(statement(number % 100) for number in range(1500))
            truth.run(lambda _: ask(storm), ("ann", "postgres", "storm", "127.0.0.2"), 0, count=1500)
        view = staged.since, next_second(cluster), None
    assert "history_overrun" in cluster.column("SELECT kind FROM waitscope_warnings")
    truth.check(load(cluster, view, "{}"), [])
    check_groupings_agree(cluster, view)
    by_query = load(cluster, view, "{application,query}")
    assert sum(row["calls"] for row in by_query if row["application_name"] == "storm") == 1500
    assert sum(row["calls"] for row in by_query if row["other"]) > 500
    assert all(row["other"] or row["in_statement"] for row in by_query)


@pytest.mark.one_server
def test_a_clean_shutdown_keeps_the_last_part_of_a_second(make_cluster):
    clients = Clients(make_cluster)
    since = next_second(clients.cluster)
    clients.brief(2)
    clients.cluster.restart()
    clients.truth.check(
        load(clients.cluster, (since, since + timedelta(hours=1), None), "{client}"), ["client_addr"]
    )
