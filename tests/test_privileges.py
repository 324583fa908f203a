"""Who may see, reset and set what."""

from types import SimpleNamespace

import pytest
from psycopg.errors import InsufficientPrivilege, InvalidParameterValue, OperationalError

from emitting import calls, emit, session_row, with_emitter
from harness import wait_until

RESETS = ["waitscope_reset", "pg_stat_reset_wait_event_timing"]
BY_PID = [
    "waitscope_sessions",
    "waitscope_read_sessions()",
    "waitscope_session_waits",
    "waitscope_read_session_waits()",
    "pg_stat_wait_event_timing",
    "pg_stat_wait_event_timing_overflow",
]
CLUSTER_WIDE = ["waitscope_waits", "waitscope_read_waits()", "waitscope_history", "waitscope_read_history()"]


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    cluster = with_emitter(
        make_module_cluster(capture="trace", ring_size="64kB", blockers_after="10ms", fsync="off")
    )
    cluster.execute(
        "CREATE ROLE owner LOGIN; CREATE ROLE stranger LOGIN; CREATE ROLE heir LOGIN IN ROLE owner;"
        "CREATE ROLE aloof LOGIN NOINHERIT IN ROLE owner;"
        "CREATE ROLE monitor LOGIN IN ROLE pg_read_all_stats;"
        "CREATE ROLE configurer LOGIN IN ROLE pg_read_all_settings;"
        "CREATE ROLE signaller LOGIN IN ROLE pg_signal_backend"
    )
    return cluster


@pytest.fixture(scope="module")
def owned(module_cluster):
    """`owner` has a live session that has blocked the stranger, and an orphan that the stranger blocked."""
    cluster = module_cluster
    live, orphan = (cluster.connect(user="owner", application_name="private_name") for _ in range(2))
    with cluster.connect(user="stranger") as stranger:
        for key, (holder, waiter) in enumerate([(live, stranger), (stranger, orphan)]):
            holder.execute(
                f"SELECT pg_advisory_lock({key}) AS {'mine' if holder is stranger else 'private_lock'}"
            )
            waiting = waiter.start(f"SELECT pg_advisory_lock_shared({key})")
            seen = f"SELECT 1 FROM waitscope_blockers WHERE pid = {waiter.pid}"
            wait_until(lambda seen=seen: cluster.rows(seen), "the blocker to be recorded")
            holder.execute("SELECT pg_advisory_unlock_all()")
            waiting.result()
    for session in (live, orphan):
        session.execute("SELECT emit(emitter_event(), 3) AS private_column")
    orphan.close()
    wait_until(lambda: cluster.rows("SELECT 1 FROM waitscope_history"), "a second of history")
    rows = [session_row(cluster, session.pid) for session in (live, orphan)]
    return SimpleNamespace(live=live, orphan=orphan, stranger=stranger, rows=rows, userid=rows[0]["userid"])


@pytest.mark.parametrize(
    ("role", "sees"),
    [
        ("owner", True),
        ("heir", True),
        ("monitor", True),
        ("stranger", False),
        ("aloof", False),
        ("signaller", False),
    ],
)
def test_a_role_sees_a_session_exactly_when_pg_stat_activity_shows_it(owned, connect, role, sees):
    viewer = connect(user=role)
    assert (
        viewer.value("SELECT state IS NOT NULL FROM pg_stat_activity WHERE pid = %s", owned.live.pid) == sees
    )
    for row in owned.rows:
        places = [
            f"{name} WHERE pid = {row['pid']}" for name in BY_PID if row["state"] == "live" or name[0] == "w"
        ]
        places += [f"{name}({row['session_id']})" for name in ("waitscope_trace", "waitscope_executions")]
        for place in places:
            assert bool(viewer.value(f"SELECT count(*) FROM {place}")) == sees, place
    for place in [
        f"pg_get_wait_event_trace({owned.rows[0]['procnumber']}) WHERE owner_pid = {owned.live.pid}",
        f"waitscope_query_waits WHERE userid = {owned.userid} AND query LIKE '%private_column%'",
        f"waitscope_blockers WHERE pid = {owned.orphan.pid}",
    ]:
        assert bool(viewer.value(f"SELECT count(*) FROM {place}")) == sees, place


def test_no_object_shows_a_plain_role_anything_of_another(owned, cluster, connect):
    viewer = connect(user="stranger")
    viewer.execute("SELECT pg_sleep(0.001)")
    userid = viewer.value("SELECT oid FROM pg_roles WHERE rolname = user")
    own_pids = cluster.column("SELECT pid FROM waitscope_sessions WHERE usename = 'stranger'")
    places = cluster.column(
        "SELECT objid::regclass::text FROM pg_depend WHERE deptype = 'e' AND classid = 'pg_class'::regclass"
        " UNION SELECT proname || '()' FROM pg_proc WHERE proname LIKE 'waitscope_read%'"
    )
    assert len(places) >= 18
    for place in [*places, "generate_series(0, 200) n, pg_get_wait_event_trace(n)"]:
        for row in viewer.rows(f"SELECT * FROM {place}"):
            assert "private_" not in str(row), place
            assert {row.get("pid"), row.get("owner_pid"), row.get("blocker_pid")} <= {None, *own_pids}, place
            assert {row.get("userid"), row.get("blocker_userid")} <= {None, userid}, place


def test_another_roles_blocker_is_hidden_but_ones_own_wait_is_not(owned, connect):
    sql = f"SELECT * FROM waitscope_blockers WHERE pid = {owned.stranger.pid}"
    whole, shown = connect(user="monitor").row(sql), connect(user="stranger").row(sql)
    assert (whole["blocker_pid"], whole["blocker_application_name"]) == (owned.live.pid, "private_name")
    assert shown == {name: None if name.startswith("blocker_") else value for name, value in whole.items()}


def test_cluster_wide_figures_take_pg_read_all_stats(owned, connect):
    for role, sees in [("monitor", True), ("owner", False)]:
        viewer = connect(user=role)
        for place in [*CLUSTER_WIDE, "waitscope_sessions WHERE backend_type = 'checkpointer'"]:
            assert bool(viewer.value(f"SELECT count(*) FROM {place}")) == sees, (role, place)


@pytest.mark.parametrize(("role", "sees"), [("configurer", True), ("monitor", False), ("owner", False)])
def test_a_role_sees_paths_exactly_when_show_gives_them(connect, role, sees):
    viewer = connect(user=role)
    settings = "SELECT count(*) FROM pg_settings WHERE name IN ('data_directory', 'waitscope.directory')"
    assert viewer.value(settings) == 2 * sees
    info = viewer.row("SELECT * FROM waitscope_info")
    assert (info["segment"] is not None, info["data_directory"] is not None) == (sees, sees)
    assert info["memory_bytes"] > 0


def test_why_there_is_no_segment_names_no_path_that_show_refuses(make_cluster):
    cluster = make_cluster(directory="/dev/shm/no_such_private_folder")
    for role, sees in [("pg_read_all_settings", True), ("pg_read_all_stats", False)]:
        reason = cluster.connect().value(f"SET ROLE {role}; SELECT reason FROM waitscope_info")
        assert ("private_folder" in reason, "pg_read_all_settings" in reason) == (sees, not sees)


def test_set_role_changes_what_is_seen(owned, connect):
    session = connect()
    sql = f"SELECT count(*) FROM waitscope_sessions WHERE pid = {owned.live.pid}"
    assert session.value(sql) == 1
    assert session.value(f"SET ROLE stranger; {sql}") == 0


@pytest.mark.parametrize(
    ("role", "target_role", "may"),
    [
        ("owner", "owner", True),
        ("heir", "owner", True),
        ("signaller", "owner", True),
        ("postgres", "postgres", True),
        ("owner", "heir", False),
        ("stranger", "owner", False),
        ("aloof", "owner", False),
        ("monitor", "owner", False),
        ("signaller", "postgres", False),
    ],
)
def test_a_role_resets_the_sessions_that_it_may_signal(cluster, connect, role, target_role, may):
    resetter, target = connect(user=role), connect(user=target_role)
    for function in RESETS:
        emit(target, 1)
        if may:
            resetter.execute(f"SELECT {function}({target.pid})")
        else:
            with pytest.raises(InsufficientPrivilege, match=f"process {target.pid}"):
                resetter.execute(f"SELECT {function}({target.pid})")
    assert calls(cluster, target.pid) == (0 if may else len(RESETS))
    if may:
        assert resetter.value("SELECT pg_cancel_backend(%s)", target.pid)
    else:
        with pytest.raises(InsufficientPrivilege):
            resetter.execute("SELECT pg_cancel_backend(%s)", target.pid)


def background_pid(cluster, backend_type):
    sql = "SELECT max(pid) FROM waitscope_sessions WHERE backend_type = %s AND state = 'live'"
    return wait_until(lambda: cluster.value(sql, backend_type), f"the {backend_type}")


@pytest.mark.parametrize("function", RESETS)
def test_only_a_superuser_resets_a_process_that_has_no_role(cluster, connect, function):
    pid = background_pid(cluster, "autovacuum launcher")
    resets = session_row(cluster, pid)["resets"]
    with pytest.raises(InsufficientPrivilege):
        connect(user="signaller").execute(f"SELECT {function}({pid})")
    assert session_row(cluster, pid)["resets"] == resets
    cluster.execute(f"SELECT {function}({pid})")
    assert session_row(cluster, pid)["resets"] == resets + 1


@pytest.mark.parametrize("role", ["signaller", "postgres"])
def test_nobody_resets_an_auxiliary_process(cluster, connect, role):
    pid = background_pid(cluster, "checkpointer")
    for function in RESETS:
        with pytest.raises(InvalidParameterValue, match="auxiliary process"):
            connect(user=role).execute(f"SELECT {function}({pid})")
    assert session_row(cluster, pid)["resets"] == 0


@pytest.mark.parametrize("function", ["waitscope_sweep", "pg_stat_clear_orphaned_wait_event_rings"])
def test_one_grant_lets_a_role_call_a_superusers_function(cluster, connect, function):
    cluster.execute(f"GRANT EXECUTE ON FUNCTION {function} TO owner")
    try:
        assert connect(user="owner").value(f"SELECT {function}()") >= 0
    finally:
        cluster.execute(f"REVOKE EXECUTE ON FUNCTION {function} FROM owner")


@pytest.mark.parametrize("role", ["owner", "monitor", "signaller"])
def test_what_concerns_the_whole_cluster_is_for_superusers(connect, role):
    session = connect(user=role)
    for statement in [
        "SELECT waitscope_reset_all()",
        "SELECT waitscope_sweep()",
        "SELECT pg_stat_reset_wait_event_timing_all()",
        "SELECT pg_stat_clear_orphaned_wait_event_rings()",
        "SET waitscope.capture = off",
        "SET waitscope.query_text = off",
        "SET waitscope.log_min_duration = 0",
        "SHOW waitscope.directory",
    ]:
        with pytest.raises(InsufficientPrivilege):
            session.execute(statement)


def test_a_plain_role_cannot_set_capture_when_it_connects(connect):
    with pytest.raises(OperationalError, match=r'permission denied to set parameter "waitscope\.capture"'):
        connect(user="owner", capture="off")
