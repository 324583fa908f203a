"""The harness of the end-to-end tests: real servers, throw-away clusters, sessions and the command line.

Run tests with `scripts/e2e.sh --server stock --server hooked -k NAME`. A run rebuilds what has changed and
makes a private copy of each server with the extension in it, so later edits and other runs cannot disturb it.

    def test_a_lock_wait_shows_while_it_lasts(make_cluster):
        cluster = make_cluster(capture="stats")
        holder, waiter = cluster.connect(), cluster.connect()
        holder.execute("SELECT pg_advisory_lock(1)")
        locking = waiter.start("SELECT pg_advisory_lock(1)")
        cluster.wait_for_event(waiter.pid, "advisory")
        assert "advisory" in [row["wait_event"] for row in cluster.cli("sessions")]
        holder.close()
        locking.result()

Fixtures, from conftest.py. A test that uses any of the first six runs once for each server.

    server               the `Server`: `.major`, `.hooked`, `.source`, `.bindir`
    make_cluster         makes a started `Cluster` of the test's own; see `Cluster` for the arguments
    cluster              a `Cluster` with default settings, shared by a module's tests. The sessions that a
                         test opened are closed after it; tables, roles and totals stay.
    connect              `cluster.connect`
    module_cluster,      the same as `cluster` and `make_cluster`, for fixtures of module scope
    make_module_cluster
    product              the `Product` under test: `.cli`, `.library`, `.prefix`
    program              builds a program of ctests/, benches/ or examples/ and returns its path

A test fails if a server of its crashed, unless it said so with `Cluster.expect_crash` or caused the crash
through a method of `Cluster`. The report of a failure has the end of each server's log.

Markers. A test is deselected, not skipped, on the servers that it does not apply to.

    @pytest.mark.only(min_major=17)    also source="hooks" or "calls", name="cassert", sanitized=False
    @pytest.mark.one_server            the server makes no difference, so run on the first one only
    @pytest.mark.stress                a long form, for `make stress`
"""

from harness.cluster import Cluster
from harness.postmaster import StartError
from harness.product import Product
from harness.server import Server
from harness.session import Pending, Session
from harness.system import PATIENCE, as_server_user, is_running, memory_kb, need, run, wait_until
from tooling.shell import CHECKOUT

__all__ = [
    "CHECKOUT",
    "PATIENCE",
    "Cluster",
    "Pending",
    "Product",
    "Server",
    "Session",
    "StartError",
    "as_server_user",
    "is_running",
    "memory_kb",
    "need",
    "run",
    "wait_until",
]
