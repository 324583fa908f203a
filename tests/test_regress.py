"""PostgreSQL's own regression suite gives its expected output while every process traces."""

import re
import shutil

import pytest

from harness import as_server_user, run

pytestmark = [pytest.mark.only(source="hooks"), pytest.mark.parametrize("source", ["hooks", "calls"])]

QUICK_SCHEDULE = """\
test: test_setup
test: transactions portals_p2 prepare errors advisory_lock async plancache copydml
test: prepared_xacts lock guc psql_crosstab write_parallel
"""
# The expected plans need these tables to be all visible. The suite vacuums each the moment it is filled,
# which any older snapshot spoils, such as a name lookup's. That lasts two seconds at most.
SETTLE = """\
DO $$ BEGIN PERFORM pg_sleep(3); END $$;
VACUUM onek, onek2, tenk1, tenk2;
"""


def run_suite(make_cluster, server, source, schedule):
    cluster = make_cluster(
        capture="trace",
        source=source,
        log_min_duration=100,
        blockers_after=10,
        compute_query_id="regress",  # Computes them, but keeps them out of EXPLAIN's output.
        max_connections=100,
        max_prepared_transactions=2,
        shared_buffers="128MB",
        fsync="off",
    )
    suite = shutil.copytree(server.regress, cluster.folder / "regress")
    (suite / "chosen_schedule").write_text(schedule.replace("test_setup\n", "test_setup\ntest: settle\n"))
    for path in ("sql/settle.sql", "expected/settle.out"):
        (suite / path).write_text(SETTLE)
    output = cluster.folder / "output"
    done = run(
        *(suite / "pg_regress", f"--bindir={server.bindir}", f"--inputdir={suite}", f"--dlpath={suite}"),
        *(f"--outputdir={output}", f"--schedule={suite / 'chosen_schedule'}"),
        env=cluster.client_env,
        check=False,
        **as_server_user(),
    )
    differences = output / "regression.diffs"
    assert done.returncode == 0, differences.read_text()[:20000] if differences.exists() else done
    tests = [name for line in re.findall(r"^test:(.*)", schedule, re.MULTILINE) for name in line.split()]
    assert f"All {len(tests) + 1} tests passed" in done.stdout

    info = cluster.row("SELECT * FROM waitscope_info")
    assert (info["source"], info["sessions_refused"], info["sessions_died"]) == (source, 0, 0)
    traced = "SELECT count(*) FROM waitscope_sessions WHERE has_ring AND datname = 'regression'"
    assert cluster.value(traced) >= min(len(tests), 20)
    waits = cluster.row(
        "SELECT sum(calls) AS calls, count(DISTINCT wait_event) AS events FROM waitscope_waits"
    )
    assert waits["calls"] > 100 * len(tests)
    return f"All {len(tests)} tests, with {waits['calls']:,} waits of {waits['events']} events"


@pytest.mark.one_server
def test_part_of_the_regression_suite_passes(make_cluster, server, source):
    run_suite(make_cluster, server, source, QUICK_SCHEDULE)


@pytest.mark.stress
def test_the_whole_regression_suite_passes(make_cluster, server, source, record_property):
    figures = run_suite(make_cluster, server, source, (server.regress / "parallel_schedule").read_text())
    record_property(f"PostgreSQL's regression suite at trace, with {source}", figures)
