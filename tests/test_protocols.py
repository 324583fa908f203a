"""Where executions begin and end, for exact sequences of protocol messages."""

import pytest

from harness.wire import (
    COPY_DONE,
    FLUSH,
    SYNC,
    Wire,
    bind,
    copy_data,
    execute,
    extended,
    message,
    parse,
    query,
)
from statement_support import executions_of, last_id, planned_id, summaries, totals_of, trace_of

SLEEP = "SELECT pg_sleep(0.01)"
READ = "SELECT count(*) FROM items"
INSERT = "INSERT INTO items VALUES (1)"
CLAIM = "INSERT INTO claims VALUES (1)"


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = make_module_cluster(autovacuum="off", wal_writer_delay="10s")
    cluster.execute("""
        CREATE TABLE items AS SELECT 1 AS n;
        CREATE FUNCTION looped() RETURNS int IMMUTABLE LANGUAGE plpgsql AS
            'DECLARE found record; BEGIN FOR found IN SELECT pg_sleep(0.01) LOOP END LOOP; RETURN 1; END';
        CREATE TABLE claims (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)""")
    return cluster


@pytest.fixture
def wire(cluster):
    cluster.execute("SELECT waitscope_reset_all()")
    with Wire(cluster) as opened:
        yield opened


def pause(cluster, wire):
    cluster.wait_for_event(wire.pid, "ClientRead")


def send_simple(wire, statements):
    for sql in statements:
        wire.ask(query(sql))


def send_in_one_message(wire, statements):
    wire.ask(query("; ".join(statements)))


def send_extended(wire, statements):
    for sql in statements:
        wire.ask(extended(sql), SYNC)


def send_pipeline(wire, statements):
    wire.ask(*map(extended, statements), SYNC)


def send_prepared(wire, statements):
    for sql in dict.fromkeys(statements):
        wire.ask(parse(sql, name=sql), SYNC)
    for sql in statements:
        wire.ask(bind(sql), execute(), SYNC)


def send_prepared_pipeline(wire, statements):
    wire.ask(*(parse(sql, name=sql) for sql in dict.fromkeys(statements)), SYNC)
    wire.ask(*(bind(sql) + execute() for sql in statements), SYNC)


@pytest.mark.parametrize(
    "send",
    [send_simple, send_in_one_message, send_extended, send_pipeline, send_prepared, send_prepared_pipeline],
)
def test_every_protocol_gives_the_same_attribution(cluster, wire, send):
    with cluster.connect() as other:
        other.execute("SHOW work_mem")
        ids = {"SHOW work_mem": last_id(cluster, other.pid)}
    ids |= {sql: planned_id(cluster, sql) for sql in (SLEEP, READ, INSERT)}
    statements = [SLEEP, READ, SLEEP, SLEEP, "SHOW work_mem", INSERT]
    send(wire, statements)

    everything = executions_of(cluster, wire.pid)
    ran = [execution for execution in everything if execution.row["outcome"] != "prepared"]
    assert summaries(ran) == [(ids[sql], "ok") for sql in statements]
    assert len(everything) - len(ran) == (4 if "prepared" in send.__name__ else 0)
    assert [bool(execution.waits_in("PgSleep")) for execution in ran] == [sql == SLEEP for sql in statements]
    assert ran[-1].waits_in("WALSync")
    assert not any(entry["depth"] for execution in ran for entry in execution.trace)
    for sql, queryid in ids.items():
        count, times = totals_of(cluster, queryid)
        own = [execution.row["elapsed_ms"] for execution in everything if execution.row["queryid"] == queryid]
        assert (count, times.total()) == (statements.count(sql), pytest.approx(sum(own)))


@pytest.mark.parametrize("send", [send_in_one_message, send_pipeline])
def test_a_shared_commit_belongs_to_the_last_statement(cluster, wire, send):
    send(wire, [INSERT, READ])
    insert, read = executions_of(cluster, wire.pid)
    assert (insert.markers, insert.waits_in("WALSync")) == (["execution_start", "execution_end"], [])
    assert read.markers == ["execution_start", "commit_start", "commit", "execution_end"]
    assert read.waits_in("WALSync")


@pytest.mark.parametrize("timeout", [False, True])
@pytest.mark.parametrize("step", ["query", "parse", "bind"])
def test_a_lock_wait_before_the_id_is_known_is_the_statements_own(cluster, wire, step, timeout):
    holder = cluster.connect()
    queryid = planned_id(cluster, READ)
    wire.ask(parse(READ, "read"), bind("read"), execute(), SYNC)
    wire.ask(query(f"SET lock_timeout = {20 if timeout else 0}"))
    holder.execute("BEGIN; LOCK items")
    # It comes straight after another statement, with no wait for the client in between.
    steps = {"query": query(READ), "parse": extended(READ) + SYNC, "bind": bind("read") + execute() + SYNC}
    wire.send(extended(SLEEP), steps[step])
    if not timeout:
        cluster.wait_for_event(wire.pid, "relation")
        holder.execute("COMMIT")
    wire.read()
    holder.close()

    before, queued = executions_of(cluster, wire.pid)[2:]
    assert before.summary == (planned_id(cluster, SLEEP), "ok")
    assert not before.waits_in("relation")
    assert queued.summary == ((None, "error") if timeout else (queryid, "ok"))
    (detail,) = {wait["detail"] for wait in queued.waits_in("relation")}
    assert "AccessShareLock" in detail
    assert f"relation {cluster.value('SELECT %s::regclass::oid', 'items')}" in detail


@pytest.mark.parametrize("sql", [READ, INSERT])
def test_a_lock_wait_in_a_bind_that_is_never_executed_goes_to_its_query(cluster, wire, sql):
    holder = cluster.connect()
    wire.ask(parse(sql, "it"), SYNC)
    holder.execute("BEGIN; LOCK items")
    wire.send(bind("it"), SYNC)
    cluster.wait_for_event(wire.pid, "relation")
    holder.execute("COMMIT")
    wire.read()
    queryid = planned_id(cluster, sql)
    assert summaries(executions_of(cluster, wire.pid)) == [(queryid, "prepared")] * 2
    count, times = totals_of(cluster, queryid)
    assert (count, times["relation"] > 0) == (0, True)


@pytest.mark.parametrize("locked", [READ, INSERT])
def test_portals_that_are_bound_ahead_keep_their_own_waits(cluster, wire, locked):
    holder = cluster.connect()
    wire.ask(parse(SLEEP, "sleep"), parse(locked, "locked"), SYNC)
    holder.execute("BEGIN; LOCK items")
    wire.send(bind("sleep", "one"), bind("locked", "two"), execute("one"), execute("two"), SYNC)
    cluster.wait_for_event(wire.pid, "relation")
    holder.execute("COMMIT")
    wire.read()
    executions_of(cluster, wire.pid)
    for sql, event in ((SLEEP, "pgsleep"), (locked, "relation")):
        count, times = totals_of(cluster, planned_id(cluster, sql))
        assert (count, {"pgsleep", "relation"} & set(times)) == (1, {event})


def test_a_cursor_that_the_planner_opens_in_bind_does_not_name_the_statement(cluster, wire):
    sql = "SELECT looped()"
    send_prepared(wire, [sql])
    queryid, last = last_id(cluster, wire.pid), executions_of(cluster, wire.pid)[-1]
    assert last.summary == (queryid, "ok") == (planned_id(cluster, sql), "ok")
    assert last.waits_in("PgSleep")


def test_a_write_that_is_bound_behind_another_keeps_the_waits_of_its_planning(cluster, wire):
    planned = "INSERT INTO items VALUES (looped())"
    wire.ask(extended(SLEEP), parse(INSERT, "plain"), parse(planned, "planned"), SYNC)
    wire.ask(bind("plain", "one"), bind("planned", "two"), execute("one"), execute("two"), SYNC)
    slept = [totals_of(cluster, planned_id(cluster, sql))[1]["pgsleep"] > 0 for sql in (INSERT, planned)]
    assert slept == [False, True]


def test_a_write_that_waits_in_its_bind_is_one_execution_with_its_text(cluster, wire):
    holder = cluster.connect()
    wire.ask(parse(INSERT, "it"), SYNC)
    cluster.execute("SELECT waitscope_reset_all()")
    holder.execute("BEGIN; LOCK items")
    wire.send(bind("it"), execute(), SYNC)
    cluster.wait_for_event(wire.pid, "relation")
    holder.execute("COMMIT")
    wire.read()
    queryid = planned_id(cluster, INSERT)
    assert summaries(executions_of(cluster, wire.pid)) == [(queryid, "prepared"), (queryid, "ok")]
    texts = cluster.column("SELECT DISTINCT query FROM waitscope_query_waits WHERE queryid = %s", queryid)
    assert texts == ["INSERT INTO items VALUES (?)"]


@pytest.mark.parametrize(
    "sql",
    ["SELECT generate_series(1, 5)", "INSERT INTO items SELECT generate_series(1, 5) RETURNING n"],
    ids=["select", "returning"],
)
def test_each_execute_of_a_suspended_portal_is_an_execution(cluster, wire, sql):
    assert wire.ask(parse(sql), bind(portal="p"), execute("p", 2), FLUSH, until="s") == "12DDs"
    pause(cluster, wire)
    assert wire.ask(extended(SLEEP), execute("p", 2), execute("p", 2), SYNC) == "12DCDDsDCZ"
    own, other = planned_id(cluster, sql), planned_id(cluster, SLEEP)
    found = executions_of(cluster, wire.pid)
    assert summaries(found) == [(own, "suspended"), (other, "ok"), (own, "suspended"), (own, "ok")]
    assert not any(execution.waits_in("ClientRead") for execution in found)
    assert totals_of(cluster, own)[0] == 3


@pytest.mark.parametrize("sql", [READ, INSERT])
def test_a_pause_in_mid_statement_is_not_idle(cluster, wire, sql):
    wire.ask(parse(sql), FLUSH, until="1")
    pause(cluster, wire)
    wire.ask(bind(), FLUSH, until="2")
    pause(cluster, wire)
    assert cluster.value("SELECT activity FROM waitscope_sessions WHERE pid = %s", wire.pid) == "execution"
    wire.ask(execute(), SYNC)
    (execution,) = executions_of(cluster, wire.pid)
    assert execution.summary == (planned_id(cluster, sql), "ok")
    assert len(execution.waits_in("ClientRead")) >= 2


@pytest.mark.parametrize("is_simple", [True, False])
def test_copy_owns_its_waits_for_the_client_and_its_commit(cluster, wire, is_simple):
    sql = "COPY items FROM STDIN"
    wire.ask(query(sql) if is_simple else extended(sql) + SYNC, until="G")
    pause(cluster, wire)
    queryid = last_id(cluster, wire.pid)
    assert wire.ask(copy_data("7\n"), COPY_DONE, b"" if is_simple else SYNC) == "CZ"
    (execution,) = executions_of(cluster, wire.pid)
    assert execution.summary == (queryid, "ok")
    assert execution.waits_in("ClientRead") and execution.waits_in("WALSync")


def test_a_commit_at_a_late_sync_goes_to_its_query_but_is_not_counted(cluster, wire):
    wire.ask(extended(INSERT), FLUSH, until="C")
    pause(cluster, wire)
    wire.ask(SYNC)
    queryid = planned_id(cluster, INSERT)
    insert, commit = executions_of(cluster, wire.pid)
    assert [insert.summary, commit.summary] == [(queryid, "ok"), (queryid, "commit")]
    assert commit.waits_in("WALSync")
    assert not insert.waits_in("ClientRead") + commit.waits_in("ClientRead")
    count, times = totals_of(cluster, queryid)
    assert (count, times["walsync"] > 0) == (1, True)


def test_a_late_sync_with_nothing_to_commit_is_no_execution(cluster, wire):
    wire.ask(extended(SLEEP), FLUSH, until="C")
    pause(cluster, wire)
    wire.ask(SYNC)
    assert summaries(executions_of(cluster, wire.pid)) == [(planned_id(cluster, SLEEP), "ok")]


def test_a_late_commit_that_never_waits_still_goes_to_its_query_at_stats(cluster):
    with Wire(cluster, "-c waitscope.capture=stats -c synchronous_commit=off") as wire:
        wire.ask(extended(INSERT), FLUSH, until="C")
        pause(cluster, wire)
        queryid = planned_id(cluster, INSERT)
        count, before = totals_of(cluster, queryid)
        wire.ask(SYNC)
        after = totals_of(cluster, queryid)
    assert (after[0], after[1]["cpu*"] > before["cpu*"]) == (count, True)


def test_a_describe_after_the_sync_makes_the_idle_time_that_of_a_transaction(cluster, wire):
    wire.ask(parse(INSERT, "it"), SYNC, message("D", b"Sit\0"), FLUSH, until="n")
    pause(cluster, wire)
    activity = cluster.value("SELECT activity FROM waitscope_sessions WHERE pid = %s", wire.pid)
    assert activity == "idle in transaction"
    wire.ask(SYNC)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("commit", ["simple", "sync", "late sync"])
def test_a_deferred_constraint_waits_and_fails_for_its_statement(cluster, wire, commit, fails):
    rival = cluster.connect()
    rival.execute("DELETE FROM claims")
    rival.execute(f"BEGIN; {CLAIM}")
    if commit == "late sync":
        wire.ask(extended(CLAIM), FLUSH, until="C")
        pause(cluster, wire)
    wire.send({"simple": query(CLAIM), "sync": extended(CLAIM) + SYNC, "late sync": SYNC}[commit])
    cluster.wait_for_event(wire.pid, "transactionid")
    rival.execute("COMMIT" if fails else "ROLLBACK")
    wire.read()
    assert wire.errors == (["23505"] if fails else [])

    queryid = planned_id(cluster, CLAIM)
    outcomes = ["ok", "commit"] if commit == "late sync" else ["error" if fails else "ok"]
    found = executions_of(cluster, wire.pid)
    assert summaries(found) == [(queryid, outcome) for outcome in outcomes]
    assert found[-1].markers[-2] == ("abort" if fails else "commit")
    count, times = totals_of(cluster, queryid)
    assert (count, times["transactionid"] > 0) == (1, True)


@pytest.mark.parametrize(
    "mistake",
    [parse("SELEC"), parse("TABLE missing"), bind("missing"), execute("missing")],
    ids=["syntax", "table", "statement", "portal"],
)
def test_an_error_in_a_pipeline_is_not_blamed_on_the_statement_before(cluster, wire, mistake):
    assert wire.ask(extended(SLEEP), mistake, extended(READ), until="E") == "12DCE"
    pause(cluster, wire)
    wire.ask(SYNC)
    found = executions_of(cluster, wire.pid)
    assert summaries(found) == [(planned_id(cluster, SLEEP), "ok"), (None, "error")]
    assert not found[1].waits_in("ClientRead")


def test_a_bad_parameter_fails_the_statement_that_was_parsed_for_it(cluster, wire):
    assert wire.ask(parse("SELECT $1::int"), bind(values=("x",)), execute(), SYNC) == "1EZ"
    assert summaries(executions_of(cluster, wire.pid)) == [(last_id(cluster, wire.pid), "error")]


def test_an_empty_query_is_an_execution_with_no_id_in_both_protocols(cluster, wire):
    assert wire.ask(query("-- ping")) == "IZ"
    assert wire.ask(extended(""), FLUSH, until="I") == "12I"
    pause(cluster, wire)
    wire.ask(extended(SLEEP), SYNC)
    assert wire.ask(SYNC) == "Z"
    found = executions_of(cluster, wire.pid)
    assert summaries(found) == [(None, "ok"), (None, "ok"), (planned_id(cluster, SLEEP), "ok")]
    assert not any(execution.waits_in("ClientRead") for execution in found)


@pytest.mark.parametrize("send", [send_simple, send_extended, send_in_one_message])
def test_sql_execute_counts_as_what_it_executes(cluster, wire, send):
    send(wire, [f"PREPARE nap AS {SLEEP}", "EXECUTE nap", "EXECUTE nap"])
    queryid = planned_id(cluster, SLEEP)
    prepare, *runs = executions_of(cluster, wire.pid)
    assert prepare.row["queryid"] not in (None, queryid)
    assert summaries(runs) == [(queryid, "ok")] * 2
    assert {wait["depth"] for run in runs for wait in run.waits_in("PgSleep")} == {0}


def test_sql_execute_follows_its_statement_to_another_table(cluster, wire):
    send_simple(wire, ["CREATE SCHEMA tenant CREATE TABLE items (n int)", f"PREPARE it AS {READ}"])
    send_simple(wire, ["SET search_path = tenant", "EXECUTE it", READ])
    executed, direct = executions_of(cluster, wire.pid)[-2:]
    assert executed.summary == direct.summary == (last_id(cluster, wire.pid), "ok")
    assert "nested_start" not in executed.markers


def test_a_statement_with_a_rule_is_one_execution_with_the_same_id_however_it_is_sent(cluster, wire):
    cluster.execute("""
        CREATE TABLE ruled AS SELECT 1 AS n;
        CREATE RULE audit AS ON UPDATE TO ruled DO ALSO INSERT INTO items VALUES (9)""")
    sql = "UPDATE ruled SET n = 2"
    send_simple(wire, [sql])
    queryid = last_id(cluster, wire.pid)
    send_extended(wire, [sql])
    assert summaries(executions_of(cluster, wire.pid)) == [(queryid, "ok")] * 2
    send_prepared(wire, [sql])
    assert summaries(executions_of(cluster, wire.pid))[2:] == [(queryid, "prepared"), (queryid, "ok")]


def test_the_markers_of_a_transaction_are_as_documented(cluster, wire):
    for sql in ("BEGIN", INSERT, "COMMIT", READ, "BEGIN", "COMMIT", "SELECT 1 / 0"):
        pause(cluster, wire)
        wire.ask(query(sql))
    pause(cluster, wire)
    kinds = [entry["kind"] for entry in trace_of(cluster, wire.pid) if entry["kind"] != "wait"]
    assert kinds[kinds.index("idle") :][:-1] == [
        *("idle", "execution_start", "execution_end"),
        *("idle_in_transaction", "execution_start", "execution_end"),
        *("idle_in_transaction", "execution_start", "commit_start", "commit", "execution_end"),
        *("idle", "execution_start", "execution_end"),
        *("idle", "execution_start", "execution_end"),
        *("idle_in_transaction", "execution_start", "commit", "execution_end"),
        *("idle", "execution_start", "abort", "execution_end"),
        "idle",
    ]
    assert kinds[-1] == "unfinished_wait"
