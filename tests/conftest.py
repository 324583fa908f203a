"""Options, markers and fixtures of the end-to-end tests. harness/__init__.py describes their use."""

import contextlib
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from harness import Cluster, Product, Server, Session
from tooling import builds
from tooling.shell import ToolError

SERVERS = pytest.StashKey[list[Server]]()
STRESS_TIMEOUT = 3600


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--server",
        action="append",
        metavar="NAME",
        help="a server of scripts/server.py, or the path of a pg_config; may be repeated (default: stock)",
    )
    parser.addoption(
        "--after", metavar="NAME", help="leave out all that a run on this server alone has tested"
    )
    parser.addoption("--no-build", action="store_true", help="test the last build, without rebuilding")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if worker_input := getattr(config, "workerinput", None):
        config.stash[SERVERS] = pickle.loads(worker_input["servers"])
        return

    # No test may reach a cluster of the user's through libpq's variables or PGDATA.
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]
    os.umask(0o022)
    # Not in TMPDIR, which may be closed to the servers' user or too long for a socket's path.
    folder = Path(tempfile.mkdtemp(prefix="waitscope-test-", dir="/tmp"))
    folder.chmod(0o755)
    config.add_cleanup(lambda: shutil.rmtree(folder))

    earlier = [config.getoption("after")] if config.getoption("after") else []
    names = dict.fromkeys(earlier + (config.getoption("server") or ["stock"]))
    rebuild = not config.getoption("no_build")
    try:
        with ThreadPoolExecutor(2) as pool:
            config.stash[SERVERS] = list(pool.map(lambda name: Server.prepare(name, folder, rebuild), names))
    except ToolError as error:
        pytest.exit(str(error), pytest.ExitCode.INTERNAL_ERROR)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Hand the prepared servers to a worker of xdist."""
    node.workerinput["servers"] = pickle.dumps(node.config.stash[SERVERS])


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "server" in metafunc.fixturenames:
        servers = metafunc.config.stash[SERVERS]
        ids = [server.root.name for server in servers]
        metafunc.parametrize("server", servers, ids=ids, indirect=True, scope="session")


def matches(
    server: Server, min_major: int = 0, source: str = "", name: str = "", sanitized: bool | None = None
) -> bool:
    assert source in ("", "hooks", "calls"), f"only(source={source!r}): the sources are hooks and calls"
    return (
        server.major >= min_major
        and source in ("", server.source)
        and name in ("", server.name)
        and sanitized in (None, server.sanitized)
    )


def applies(item: pytest.Item) -> bool:
    own = item.callspec.params.get("server") if hasattr(item, "callspec") else None
    if item.config.getoption("after") and own in (None, item.config.stash[SERVERS][0]):
        return False
    if own is None:
        return True
    marks = list(item.iter_markers("only"))
    fitting = [
        server
        for server in item.config.stash[SERVERS]
        if all(matches(server, **mark.kwargs) for mark in marks)
    ]
    return own in (fitting[:1] if item.get_closest_marker("one_server") else fitting)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
    for item in items:
        if item.get_closest_marker("stress") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(STRESS_TIMEOUT))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for cluster in Cluster.alive:
            report.sections.append(
                (f"log of {cluster.folder.name}", "\n".join(cluster.log().splitlines()[-30:]))
            )
    return report


@pytest.fixture(scope="session")
def server(request: pytest.FixtureRequest) -> Server:
    chosen: Server = request.param
    return chosen


@pytest.fixture(scope="session")
def product(pytestconfig: pytest.Config) -> Product:
    return pytestconfig.stash[SERVERS][0].product


@pytest.fixture(scope="session")
def program(pytestconfig: pytest.Config) -> Callable[[str], Path]:
    def build(target: str) -> Path:
        rebuild = not pytestconfig.getoption("no_build")
        with builds.built(builds.LIBRARY, builds.options_for(None), target, rebuild=rebuild) as folder:
            return folder / target

    return build


def cluster_factory(server: Server) -> Iterator[Callable[..., Cluster]]:
    with contextlib.ExitStack() as made:

        def make(*arguments: Any, **keywords: Any) -> Cluster:
            cluster = Cluster(server, *arguments, **keywords)
            made.callback(cluster.destroy)
            return cluster

        yield make


@pytest.fixture
def make_cluster(server: Server) -> Iterator[Callable[..., Cluster]]:
    yield from cluster_factory(server)


@pytest.fixture(scope="module")
def make_module_cluster(server: Server) -> Iterator[Callable[..., Cluster]]:
    yield from cluster_factory(server)


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster: Callable[..., Cluster]) -> Cluster:
    """A module that defines its own fixture of this name gives `cluster` other settings or tables."""
    return make_module_cluster()


@pytest.fixture
def cluster(module_cluster: Cluster) -> Iterator[Cluster]:
    if not module_cluster.running:
        module_cluster.start()
    earlier_clients = module_cluster.client_counts()
    yield module_cluster
    module_cluster.close_clients(earlier_clients)
    try:
        module_cluster.check_for_crashes()
    except AssertionError:
        # The next test starts it afresh, rather than meet it in mid-recovery.
        module_cluster.stop("immediate")
        raise


@pytest.fixture
def connect(cluster: Cluster) -> Callable[..., Session]:
    return cluster.connect
