"""No literal or comment reaches the segment, and text is shown only to those who may see it."""

import contextlib
import os
import re

import psycopg
import pytest

from harness import wait_until
from lock_support import block, entries
from statement_support import last_id

SECRET = "hunter2"
NUMBER = "73519046"
COLUMNS = ", ".join(f"'{SECRET}' AS column_{number}" for number in range(1000))
QUOTINGS = [
    "'hunter2'",
    "'it''s hunter2'",
    r"E'\' hunter2 \\'",
    "'first'\n  -- hunter2\n'hunter2'",
    "$$hunter2$$",
    "$tag$ $$ hunter2 $ta$ $tag$",
    r"U&'\0041hunter2'",
    "U&'!0041hunter2' UESCAPE '!'",
    "/* a /* hunter2 */ hunter2 ' */ 'hunter2'",
    "-- hunter2 '\n'hunter2'",
    "'é hunter2 é'",
]


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return make_module_cluster(fsync="off")


def segment_bytes(cluster):
    """The committed parts only: reading a hole would commit it."""
    parts = []
    with open(cluster.segment, "rb", buffering=0) as file:
        end = 0
        with contextlib.suppress(OSError):
            while True:
                start = file.seek(end, os.SEEK_DATA)
                end = file.seek(start, os.SEEK_HOLE)
                parts.append(os.pread(file.fileno(), end - start, start))
    return b"".join(parts)


def assert_no_secret(cluster, kept):
    stored = segment_bytes(cluster)
    assert kept.encode() in stored
    assert [word for word in (SECRET[:5], SECRET[2:], NUMBER) if word.encode() in stored] == []


def stripped(sql):
    return sql.replace(f"'{SECRET}'", "?").replace(NUMBER, "?")


def assert_fitted(text, whole, room):
    """The text is whole if it fits, and otherwise fills the room with its two ends around a mark."""
    if len(whole.encode()) <= room:
        assert text == whole
        return
    start, end = text.split(" ... ")
    assert whole.startswith(start) and whole.endswith(end)
    assert room - 8 <= len(text.encode()) <= room and len(end.encode()) > room // 4


def stored_text(cluster, session, sql, reader=None):
    """Run a statement as the first of its query, and return the text that is kept."""
    cluster.execute("SELECT waitscope_reset_all()")
    session.execute(sql)
    text = "SELECT DISTINCT query FROM waitscope_query_waits WHERE queryid = %s"
    return (reader or cluster).value(text, last_id(cluster, session.pid))


def test_no_form_of_quoting_lets_a_password_through(cluster):
    cluster.execute("CREATE ROLE vault")
    session = cluster.connect(capture="trace")
    for quoted in QUOTINGS:
        for start in ("ALTER ROLE vault PASSWORD", "SELECT"):
            assert stored_text(cluster, session, f"{start} {quoted}") in (
                f"{start} ?",
                f"{start} ? UESCAPE ?",
            )
            assert_no_secret(cluster, start)
    sql = f"SELECT {NUMBER}, -.{NUMBER}e-3, x'{NUMBER}', b'01', n'{SECRET}', 1 AS \"it's\", '{SECRET}'"
    assert stored_text(cluster, session, sql) == 'SELECT ?, -?, ?, ?, ?, ? AS "it\'s", ?'
    session.execute("SELECT %s::text", SECRET)
    session.execute(f"PREPARE it AS SELECT $1, '{SECRET}', 2; EXECUTE it('{SECRET}')")
    session.execute("SET standard_conforming_strings = off")
    assert stored_text(cluster, session, rf"SELECT 'a\' {SECRET} ', '{SECRET}'") == "SELECT ? ..."
    with pytest.raises(psycopg.errors.SyntaxError):
        session.execute(f"ALTER ROLE vault PASSWORD {SECRET}")
    assert_no_secret(cluster, "SELECT ? ...")


def test_each_statement_of_a_message_keeps_its_own_text(cluster):
    cluster.execute("SELECT waitscope_reset_all()")
    session = cluster.connect(capture="stats")
    session.execute(
        f"SELECT 'é;{SECRET}' ; /* ; {SECRET} */ SHOW work_mem;\n VALUES ($$;{SECRET}$$) -- {SECRET}"
    )
    texts = cluster.column("SELECT DISTINCT query FROM waitscope_query_waits ORDER BY 1")
    assert texts == ["SELECT ?", "SHOW work_mem", "VALUES (?)"]


@pytest.mark.one_server
def test_text_that_is_cut_keeps_no_part_of_a_literal(cluster):
    session = cluster.connect(capture="stats")
    assert stored_text(cluster, session, f"SELECT '{SECRET * 20000}' AS far") == "SELECT ? AS far"
    for padding in range(1000, 1020):
        start = f'SELECT 1 AS "{"é" * (padding // 2)}{"x" * (padding % 2)}"'
        text = stored_text(cluster, session, f"{start}, '{SECRET}', $${SECRET}$$")
        assert_fitted(text, f"{start}, ?, ?".replace("1", "?"), 1024)
        assert_no_secret(cluster, "SELECT ? AS")


@pytest.mark.one_server
def test_long_statements_that_differ_at_their_ends_are_told_apart(cluster):
    session = cluster.connect(capture="stats")
    for table in ("pg_am", "pg_class"):
        sql = f"SELECT {COLUMNS} FROM {table} WHERE oid = {NUMBER}"
        text = stored_text(cluster, session, sql)
        assert_fitted(text, stripped(sql), 1024)
        assert text.endswith(f"FROM {table} WHERE oid = ?")
        assert_no_secret(cluster, table)


@pytest.mark.one_server
def test_a_long_statement_that_queues_for_its_table_keeps_its_end(cluster):
    cluster.execute("CREATE TABLE barred ()")
    holder, waiter = cluster.connect(), cluster.connect(capture="stats")
    holder.execute("BEGIN; LOCK barred")
    sql = f"SELECT {COLUMNS} FROM barred LIMIT {NUMBER}"
    waiter.execute("SET waitscope.log_min_duration = 0; SET lock_timeout = 10")
    with pytest.raises(psycopg.errors.LockNotAvailable):
        waiter.execute(sql)
    logged = wait_until(
        lambda: re.search(r"outcome: error .* query: (.*barred.*)", cluster.log()), "the line"
    )
    assert_fitted(logged[1], stripped(sql), 384)


@pytest.mark.parametrize("size", [1024, 100_000])
def test_the_blocker_log_marks_its_own_cuts_and_the_servers(make_cluster, size):
    cluster = make_cluster(track_activity_query_size=size)
    endings = [f"{COLUMNS} FROM pg_am", f"1 -- {SECRET * 300}", f"1 /* {SECRET * 300} */", f'1 "{"é" * 600}"']
    for key, ending in enumerate(endings):
        holder, waiter = cluster.connect(), cluster.connect(capture="stats")
        sql = f"SELECT pg_advisory_lock({key}), {ending}"
        holder.execute(sql)
        block(cluster, waiter, sql)
        (row,) = entries(cluster, waiter)
        for text in (row["query"], row["blocker_query"]):
            assert text.startswith("SELECT pg_advisory_lock(?), ") and "\\x" not in text
            assert text.endswith("...") == (size == 1024)
            if key == 0 and size != 1024:
                assert_fitted(text, stripped(sql).replace("(0)", "(?)"), 384)
    assert_no_secret(cluster, "pg_advisory_lock")


@pytest.mark.parametrize(
    ("encoding", "client", "name"),
    [("LATIN1", "LATIN1", "größe"), ("EUC_JP", "SJIS", "表示"), ("WIN1251", "UTF8", "имя")],
)
def test_other_encodings_are_converted_and_keep_no_literal(cluster, encoding, client, name):
    cluster.execute(f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    session = cluster.connect(capture="stats", dbname=encoding.lower(), client_encoding=client)
    session.execute("CREATE EXTENSION waitscope")
    # In SJIS, the second byte of 表 is a backslash.
    sql = f"SELECT E'{name[0]}' AS {name}, '{name}{SECRET}', ${name}${SECRET}${name}$"
    for reader in (cluster, session):
        assert stored_text(cluster, session, sql, reader) == f"SELECT ? AS {name}, ?, ?"
    assert_no_secret(cluster, name)
    cluster.connect(capture="stats").execute('SELECT true AS "😀"')
    assert any(
        "?" in text for text in session.column("SELECT query FROM waitscope_query_waits WHERE query ~ 'true'")
    )
    # Only so much is converted, but the end is kept either way.
    for repeats, last in ((9_000, name), (150_000, "plain")):
        sql = f"SELECT '{(name + SECRET) * repeats}', 1 AS {last}"
        assert stored_text(cluster, session, sql) == f"SELECT ?, ? AS {last}"
    assert_no_secret(cluster, "SELECT")


def test_bytes_of_no_encoding_keep_no_literal_and_break_no_reader(cluster):
    cluster.execute("CREATE DATABASE raw ENCODING 'SQL_ASCII' TEMPLATE template0")
    session = cluster.connect(capture="stats", dbname="raw")
    sql = b"SELECT '\xe9' AS a, 'hunter2', $\xe9$ $\xe8$ hunter2 $\xe9$ FROM (SELECT) AS \xff\xe9"
    text = stored_text(cluster, session, sql)
    assert text.startswith("SELECT ? AS a, ?, ? FROM (SELECT) AS ")
    assert text in [row["query"] for row in cluster.cli("queries")]
    assert_no_secret(cluster, "SELECT ? AS ")


def test_the_blocker_log_keeps_no_literal_even_of_text_that_the_server_has_cut(cluster):
    holder, waiter = cluster.connect(), cluster.connect(capture="stats")
    holder.execute(f"SELECT pg_advisory_lock(1), /* {SECRET} */ '{SECRET * 300}'")
    waiter.start(f"SELECT pg_advisory_lock(1), $${SECRET * 300}$$")
    sql = "SELECT query, blocker_query FROM waitscope_blockers WHERE pid = %s"
    (row,) = wait_until(lambda: cluster.rows(sql, waiter.pid), "the wait to be logged")
    assert list(row.values()) == ["SELECT pg_advisory_lock(?), ? ..."] * 2
    assert_no_secret(cluster, "pg_advisory_lock")


def test_with_query_text_off_nothing_of_a_statement_is_stored(cluster):
    holder, waiter = (
        cluster.connect(capture="trace", options="-c waitscope.query_text=off") for _ in range(2)
    )
    sql = "SELECT pg_advisory_lock(2) AS unmentionable"
    assert stored_text(cluster, holder, sql) is None
    waiter.start(sql)
    logged = "SELECT query, blocker_query FROM waitscope_blockers WHERE pid = %s"
    (row,) = wait_until(lambda: cluster.rows(logged, waiter.pid), "the wait to be logged")
    assert list(row.values()) == [None, None]
    assert b"unmentionable" not in segment_bytes(cluster)


def test_a_role_sees_only_its_own_queries_unless_it_may_read_all_stats(cluster):
    cluster.execute("""
        CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; CREATE ROLE watcher LOGIN IN ROLE pg_read_all_stats;
        ALTER ROLE ann SET waitscope.capture = stats; ALTER ROLE bob SET waitscope.capture = stats;
        SELECT waitscope_reset_all()""")
    sessions = {role: cluster.connect(user=role) for role in ("ann", "bob", "watcher")}
    for role in ("ann", "bob"):
        sessions[role].execute(f"SELECT 1 AS of_{role}")
    sql = "SELECT DISTINCT query FROM waitscope_query_waits WHERE query LIKE '%of\\_%' ORDER BY 1"
    assert {role: session.column(sql) for role, session in sessions.items()} == {
        "ann": ["SELECT ? AS of_ann"],
        "bob": ["SELECT ? AS of_bob"],
        "watcher": ["SELECT ? AS of_ann", "SELECT ? AS of_bob"],
    }
    assert sessions["ann"].column("SELECT DISTINCT userid::regrole::text FROM waitscope_query_waits") == [
        "ann"
    ]
