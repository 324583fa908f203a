"""Waits by relation and row, against the server's own counters and the kernel's, and the relations' names."""

import os
import re
import signal
import subprocess
import time
from collections import Counter

import psycopg
import pytest

from harness import wait_until
from harness.system import give_to_server_user
from staging import Window, objects, stopped, together, window
from statement_support import worker_pid

COLD = {"shared_buffers": "1MB", "max_parallel_workers_per_gather": 0, "autovacuum": "off", "fsync": "on"}


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster, server):
    # One call for one block, by the client itself, so that the calls can be counted.
    own_reads = {"io_combine_limit": 1} if server.major >= 17 else {}
    own_reads |= {"io_method": "sync"} if server.major >= 18 else {}
    return make_module_cluster(capture="stats", **COLD, **own_reads)


def calls_by_name(rows, event="DataFileRead", **equal):
    found = Counter()
    for row in rows:
        if row["wait_event"] == event and equal.items() <= row.items():
            found[row["relname"]] += row["calls"]
    return found


def fill(session, table, rows=20000, where=""):
    session.execute(
        f"CREATE TABLE {table} {where} AS SELECT n, repeat('x', 100) AS pad FROM generate_series(1, {rows}) n"
    )


def blocks_read(cluster, table):
    return cluster.row(
        """SELECT heap_blks_read AS heap, coalesce(idx_blks_read, 0) AS index,
                  seq_scan + coalesce(idx_scan, 0) AS scans
           FROM pg_statio_all_tables JOIN pg_stat_all_tables USING (relid) WHERE relid = %s::regclass""",
        table,
    )


def test_reads_equal_the_servers_counters_for_tables_indexes_and_tablespaces(cluster, connect):
    place = cluster.folder / "elsewhere"
    place.mkdir(mode=0o700)
    give_to_server_user(place)
    with connect() as session:
        session.execute(f"CREATE TABLESPACE elsewhere LOCATION '{place}'")
        session.execute('CREATE SCHEMA "Far Away"')
        fill(session, "near")
        fill(session, '"Far Away".near', where="TABLESPACE elsewhere")
        session.execute("CREATE INDEX near_n ON near (n)")
        session.execute("SELECT count(*) FROM near")
    tables = ("near", '"Far Away".near')
    wait_until(lambda: blocks_read(cluster, "near")["scans"] == 2)
    before = [blocks_read(cluster, table) for table in tables]
    with window(cluster) as reading, connect(application_name="reader") as session:
        session.execute('SELECT count(n) FROM "Far Away".near')
        session.execute("SET enable_seqscan = off; SELECT max(pad) FROM near WHERE n > 0")
    wait_until(
        lambda: all(
            blocks_read(cluster, it)["scans"] > old["scans"] for it, old in zip(tables, before, strict=True)
        )
    )
    near, far = (blocks_read(cluster, table) for table in tables)

    rows = objects(cluster, reading, '{"application": "reader"}')
    found = calls_by_name(rows, backend_type="client backend", datname="postgres")
    assert found["public.near"] == near["heap"] - before[0]["heap"] > 100
    assert found["public.near_n"] == near["index"] - before[0]["index"] > 20
    assert found['"Far Away".near'] == far["heap"] - before[1]["heap"] > 100
    (scan,) = [
        row for row in rows if (row["relname"], row["wait_event"]) == ('"Far Away".near', "DataFileRead")
    ]
    assert scan["query"] == 'SELECT count(n) FROM "Far Away".near' and not scan["other"]
    assert scan["relation"] == cluster.value("SELECT %s::regclass::oid", tables[1])

    # Their time is the load's.
    load = cluster.row(
        """SELECT * FROM waitscope_load(
               %s, %s, filter => '{"application": "reader", "event": "DataFileRead"}')""",
        reading.since,
        reading.until,
    )
    reads = [row for row in rows if row["wait_event"] == "DataFileRead"]
    assert sum(row["calls"] for row in reads) == load["calls"]
    assert sum(row["total_ms"] for row in reads) == pytest.approx(load["total_ms"], abs=0.1)


def test_calls_equal_straces_over_a_second_gigabyte_and_reused_descriptors(cluster, connect, tmp_path):
    session = connect(application_name="traced")
    for table in ("one", "two"):
        fill(session, table)
    session.execute("CREATE TABLE huge (n int, pad text) WITH (autovacuum_enabled = off); CHECKPOINT")
    paths = {name: session.value("SELECT pg_relation_filepath(%s)", name) for name in ("one", "two", "huge")}
    # A hole reads as empty pages, so the rows that follow go to a second file.
    os.truncate(cluster.datadir / paths["huge"], 1 << 30)
    session.execute("INSERT INTO huge SELECT * FROM one")
    assert (cluster.datadir / f"{paths['huge']}.1").stat().st_size > 1 << 20
    session.execute("CHECKPOINT")
    log = tmp_path / "strace"
    command = [
        "strace",
        "-y",
        "-o",
        log,
        "-e",
        "trace=pread64,preadv,pwrite64,pwritev",
        "-p",
        str(session.pid),
    ]
    with window(cluster) as reading, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()
        session.execute("SELECT count(*) FROM huge WHERE ctid > '(131000,0)'")
        for table in ("one", "two", "one"):
            # This closes the table's file, so that the next gets its descriptor.
            session.execute(f"SELECT count(*) FROM {table}; ALTER TABLE {table} SET (fillfactor = 90)")
            session.execute("SELECT count(*) FROM pg_read_binary_file('PG_VERSION')")
        session.execute("UPDATE two SET n = -n")
        tracer.send_signal(signal.SIGINT)

    calls = re.findall(
        r"^p(read|write)\w+\((\d+)<.*?/(base/\d+/\d+)([._]\w+)?>", log.read_text(), re.MULTILINE
    )
    names = {path: f"public.{name}" for name, path in paths.items()}
    calls = [(kind, fd, names[path], rest) for kind, fd, path, rest in calls if path in names]
    assert {rest for _, _, name, rest in calls if name == "public.huge"} >= {"", ".1"}
    users = {(fd, name) for _, fd, name, _ in calls}
    assert len(users) > len(dict(users)), "no descriptor was used for two tables"
    rows = objects(cluster, reading, '{"application": "traced"}')
    reads, writes = (
        calls_by_name(rows),
        calls_by_name(rows, "DataFileWrite") + calls_by_name(rows, "DataFileExtend"),
    )
    for name in names.values():
        assert reads[name] == sum(call[::2] == ("read", name) for call in calls) > 100
    assert writes["public.two"] == sum(call[::2] == ("write", "public.two") for call in calls) > 100


def test_a_table_keeps_its_name_through_truncate_and_vacuum_full(cluster, connect):
    session = connect(application_name="rewriter")
    with window(cluster) as busy:
        fill(session, "moving")
        session.execute("SELECT count(*) FROM moving")
        session.execute("VACUUM FULL moving")
        session.execute("SELECT count(n) FROM moving")
    objects(cluster, busy, '{"application": "rewriter"}')
    with window(cluster, after=busy) as rest:
        session.execute("BEGIN; TRUNCATE moving; INSERT INTO moving SELECT generate_series(1, 90000)")
        session.execute("SELECT sum(n) FROM moving")
    # The last file is not committed yet, and the table is locked.
    rows = objects(cluster, Window(busy.since, rest.until), '{"application": "rewriter"}')
    heavy = [row for row in rows if row["calls"] > 100]
    assert {row["relname"] for row in heavy if row["query"].startswith(("SELECT", "VACUUM"))} == {
        "public.moving"
    }
    reads = {row["query"] for row in heavy if row["wait_event"] == "DataFileRead"}
    assert reads >= {f"SELECT {what} FROM moving" for what in ("count(*)", "count(n)", "sum(n)")}
    assert "VACUUM FULL moving" in {row["query"] for row in heavy}


def test_files_that_were_open_before_the_session_collected_are_named(cluster, connect):
    session = connect(capture="off", application_name="late")
    fill(session, "opened_early")
    with window(cluster) as reading:
        session.execute("SET waitscope.capture = stats")
        session.execute("SELECT count(*) FROM opened_early")
    assert calls_by_name(objects(cluster, reading, '{"application": "late"}'))["public.opened_early"] > 100


def test_each_lock_wait_counts_however_short_and_while_it_lasts(cluster, connect):
    holder, waiter = connect(), connect(application_name="waiter")
    holder.execute("CREATE TABLE seats AS SELECT generate_series(1, 3) AS n")
    with window(cluster) as queueing:
        for _ in range(5):
            holder.execute("BEGIN; SELECT FROM seats WHERE n = 2 FOR UPDATE")
            waiting = waiter.start("SELECT FROM seats WHERE n = 2 FOR SHARE")
            cluster.wait_for_event(waiter.pid, "transactionid")
            holder.execute("COMMIT")
            waiting.result()
        holder.execute("BEGIN; LOCK seats")
        start, waiting = time.monotonic(), waiter.start("SELECT count(*) FROM seats")
        cluster.wait_for_event(waiter.pid, "relation")
        time.sleep(1)

    def locks(period):
        rows = objects(cluster, period, '{"application": "waiter", "event": "Lock"}')
        assert {(row["relname"], row["datname"]) for row in rows} == {("public.seats", "postgres")}
        return {row["wait_event"]: row for row in rows}

    found = locks(queueing)
    assert (found["transactionid"]["calls"], found["transactionid"]["tuple"]) == (5, "(0,2)")
    assert found["transactionid"]["query"].endswith("FOR SHARE")
    assert found["relation"]["calls"] == 0 and found["relation"]["total_ms"] > 900
    with window(cluster, after=queueing) as rest:
        holder.execute("COMMIT")
        waiting.result()
        waited = 1000 * (time.monotonic() - start)
    table = locks(Window(queueing.since, rest.until))["relation"]
    assert (table["calls"], table["query"]) == (1, "SELECT count(*) FROM seats")
    whole = "SELECT total_ms FROM waitscope_session_waits WHERE pid = %s AND wait_event = 'relation'"
    assert (
        table["total_ms"] == pytest.approx(cluster.value(whole, waiter.pid), abs=0.1)
        and table["total_ms"] < waited
    )


def test_people_see_names_where_programs_get_a_locks_numbers(cluster, connect, tmp_path):
    holder, waiter = connect(), connect(capture="trace")
    holder.execute('CREATE TABLE "Odd\tName" ()')
    holder.execute('BEGIN; LOCK "Odd\tName"')
    waiting = waiter.start('SELECT FROM "Odd\tName"')
    entry = wait_until(
        lambda: cluster.rows("SELECT * FROM waitscope_blockers WHERE ongoing AND relname > ''")
    )[0]
    assert (entry["relname"], entry["datname"]) == ('public."Odd\tName"', "postgres")
    assert entry["detail"].endswith(f"relation {entry['relation']} of database {entry['dbid']}")
    cluster.cli_raw("save", saved := tmp_path / "saved")
    for source in ((), ("--file", saved)):
        for command in (("blockers",), ("trace", waiter.pid), ("explain", waiter.pid)):
            shown = cluster.cli_raw(*command, *source).stdout
            assert (
                re.search(r'relation public."Odd.{1,2}Name" of database postgres', shown)
                and "\t" not in shown
            )
    holder.execute("COMMIT")
    waiting.result()


@pytest.mark.one_server
def test_a_role_sees_only_its_own_objects_and_executions(cluster, connect):
    cluster.execute("CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; GRANT CREATE ON SCHEMA public TO ann, bob")
    sessions = {name: connect(user=name) for name in ("ann", "bob")}
    with window(cluster) as busy:
        for name, session in sessions.items():
            fill(session, f"of_{name}")
            session.execute(f"SELECT count(*), pg_sleep(0.11) FROM of_{name}")
    assert {"public.of_ann", "public.of_bob"} <= {row["relname"] for row in objects(cluster, busy)}
    seen = sessions["ann"].rows("SELECT * FROM waitscope_objects(%s, %s)", busy.since, busy.until)
    assert "public.of_ann" in {row["relname"] for row in seen}
    assert not [
        row for row in seen if "of_bob" in (row["query"] or "") or row["backend_type"] != "client backend"
    ]
    kept = sessions["ann"].rows("SELECT * FROM waitscope_slow(%s, %s)", busy.since, busy.until)
    assert {row["usename"] for row in kept} == {"ann"}
    with pytest.raises(psycopg.Error, match="objects cannot be filtered by session"):
        cluster.rows("""SELECT * FROM waitscope_objects(filter => '{"pid": 1}')""")
    assert "not kept by session" in cluster.cli_raw("objects", "--pid", 1, check=False).stderr


@pytest.mark.one_server
def test_of_ten_thousand_partitions_the_heavy_one_is_named_and_no_call_is_lost(make_cluster):
    cluster = make_cluster(capture="stats", **{**COLD, "fsync": "off"}, max_locks_per_transaction=512)
    cluster.execute("CREATE TABLE parts (n int) PARTITION BY RANGE (n)")
    session = cluster.connect(application_name="loader")
    # In two levels, since the server goes through all of a table's partitions to add one.
    for first in range(0, 10000, 100):
        group = f"CREATE TABLE from_{first} PARTITION OF parts FOR VALUES FROM ({first}) TO ({first + 100})"
        leaf = f"CREATE TABLE part_{{0}} PARTITION OF from_{first} FOR VALUES IN ({{0}})"
        session.execute(
            ";".join([f"{group} PARTITION BY LIST (n)", *map(leaf.format, range(first, first + 100))])
        )
    session.execute(
        "INSERT INTO parts SELECT generate_series(0, 9999)"
        " UNION ALL SELECT 77 FROM generate_series(1, 400000)"
    )
    session.close()
    with window(cluster) as scan, cluster.connect(application_name="scanner") as session:
        session.execute("SELECT count(*) FROM parts")
        calls = cluster.value(
            "SELECT calls FROM waitscope_session_waits WHERE pid = %s AND wait_event = 'DataFileRead'",
            session.pid,
        )
    rows = objects(cluster, scan, '{"application": "scanner", "event": "DataFileRead"}', "public.part_77")
    found = calls_by_name(rows)
    assert sum(found.values()) == calls > 11000
    assert found["public.part_77"] > 1700 or cluster.server.major >= 17
    assert found["<other>"] > 5000 and len(found) < 3000
    assert cluster.rows("SELECT * FROM waitscope_warnings") == []


def test_looking_up_names_never_makes_a_database_command_fail(make_cluster):
    cluster = make_cluster(capture="stats", fsync="off")
    cluster.execute("CREATE ROLE owner LOGIN CREATEDB")
    owner = cluster.connect(user="owner")
    owner.execute("CREATE DATABASE source")
    with cluster.connect(dbname="source") as holder:
        # The lookup of the new table is stuck in the database, as if it were slow.
        holder.execute("BEGIN; LOCK pg_namespace; CREATE TABLE fresh AS SELECT 1")
        naming = (
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'waitscope names' AND datname = 'source'"
        )
        stuck = wait_until(lambda: cluster.column(f"{naming} AND wait_event = 'relation'"))[0]
        os.kill(stuck, signal.SIGSTOP)

    def resume():
        try:
            cluster.wait_for_event(owner.pid, "object")
        finally:
            os.kill(stuck, signal.SIGCONT)

    together(lambda: owner.execute("DROP DATABASE source WITH (FORCE)"), resume)
    wait_until(lambda: not cluster.column(naming))
    assert cluster.column("SELECT objid FROM pg_locks WHERE locktype = 'object' AND pid = %s", stuck) == []
    assert "waitscope names" not in cluster.log() and "FATAL" not in cluster.log()


def test_a_lookup_that_finds_its_database_locked_leaves_cleanly_and_comes_again(make_cluster):
    cluster = make_cluster(capture="stats", fsync="off", log_min_messages="debug1")
    cluster.execute("CREATE DATABASE busy")
    renamer = cluster.connect(capture="off")

    def exits():
        return cluster.log().count('unregistering background worker "waitscope names"')

    with window(cluster) as filling:
        with stopped(worker_pid(cluster)):
            with cluster.connect(dbname="busy") as session:
                fill(session, "fresh")
            renamer.execute("BEGIN; ALTER DATABASE busy RENAME TO renamed")
            before = exits()
        # It looks at each database that has new relations, and the shared catalogs may come first.
        wait_until(lambda: exits() >= before + 2, "a lookup to find the database locked")
        renamer.execute("ROLLBACK")
    assert objects(cluster, filling, named="public.fresh")


@pytest.mark.only(min_major=18)
def test_an_io_workers_reads_have_their_relation(make_cluster):
    cluster = make_cluster(capture="stats", **COLD, io_method="worker")
    fill(session := cluster.connect(), "prefetched")
    with window(cluster) as reading:
        session.execute("SELECT count(*) FROM prefetched")
    assert calls_by_name(objects(cluster, reading), backend_type="io worker")["public.prefetched"] > 0


def test_a_role_that_writes_out_another_databases_buffer_does_not_learn_its_name(cluster, connect):
    cluster.execute("CREATE DATABASE hidden")
    cluster.execute("CREATE ROLE outsider LOGIN; ALTER ROLE outsider SET waitscope.keep_slow = 0")
    fill(owner := connect(), "public_data")
    owner.execute("GRANT SELECT ON public_data TO outsider; CREATE INDEX ON public_data (n)")
    outsider, insider = connect(user="outsider"), connect(dbname="hidden")
    outsider.execute("SET enable_seqscan = off; SET enable_bitmapscan = off")
    with window(cluster) as busy:
        for number in range(5):
            fill(insider, f"secret_{number}", 3000)
            outsider.execute("SELECT max(pad) FROM public_data WHERE n > 0")
    assert any("secret" in (row["relname"] or "") for row in objects(cluster, busy, '{"user": "outsider"}'))
    for function in ("objects", "slow"):
        seen = outsider.column(f"SELECT relname FROM waitscope_{function}(%s, %s)", busy.since, busy.until)
        assert "public.public_data" in seen and not any("secret" in (name or "") for name in seen)


@pytest.mark.one_server
def test_a_kept_execution_names_its_heaviest_file_after_a_hundred_others(cluster, connect):
    session = connect()
    fill(session, "first_of_many", 200000)
    for number in range(100):
        fill(session, f"light_{number}", 10)
    session.execute("SET waitscope.keep_slow = 0")
    tables = ["first_of_many", *(f"light_{number}" for number in range(100))]
    with window(cluster) as busy:
        session.execute("SELECT " + ", ".join(f"(SELECT count(*) FROM {table})" for table in tables))
    sql = "SELECT relname FROM waitscope_slow(%s, %s) WHERE wait_event = 'DataFileRead' AND pid = %s"
    wait_until(lambda: cluster.column(sql, busy.since, busy.until, session.pid) == ["public.first_of_many"])
