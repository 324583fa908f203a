"""The servers and clusters of one run, and the configurations that are compared."""

import contextlib
import functools
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from harness import Cluster, Server
from suite.estimates import FEWEST_PAIRS
from suite.workloads import create_tables
from tooling import servers
from tooling.tables import HEADLINES, Table

T = TypeVar("T")
R = TypeVar("R")

# A disk, a vacuum or a checkpoint would only add noise, and hide the cost that is looked for.
STEADY_SETTINGS = {
    "fsync": "off",
    "autovacuum": "off",
    "full_page_writes": "off",
    "wal_init_zero": "off",
    "checkpoint_timeout": "1d",
    "jit": "off",
}


@dataclass(frozen=True)
class Configuration:
    server: str
    name: str
    preload: str = ""
    capture: str | None = None
    compute_query_id: str = "auto"


def with_waitscope(server: str) -> list[Configuration]:
    return [Configuration(server, level, "waitscope", level) for level in ("off", "stats", "trace")]


def unloaded(server: str) -> Configuration:
    return Configuration(server, "unloaded")


def control(server: str) -> Configuration:
    return Configuration(server, "control")


def with_query_ids(server: str) -> Configuration:
    return Configuration(server, "query ids", compute_query_id="on")


def with_statements(server: str) -> Configuration:
    return Configuration(server, "pg_stat_statements", "pg_stat_statements")


STOCK_SERVERS = ("stock", "18")
"""Those that the headline figures are for. Neither is compiled here."""
SAMPLER = Configuration("stock", "pg_wait_sampling", "pg_wait_sampling")
COMPARED = {
    "stock": [*with_waitscope("stock"), SAMPLER, with_statements("stock")],
    "hooked": [*with_waitscope("hooked"), Configuration("unhooked", "built without hooks")],
}
"""What is compared with each server's unloaded self."""
SOURCES = {"stock": "wrapped calls", "hooked": "hooks"}


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, items))


class Lab:
    def __init__(self, effort: float) -> None:
        self.effort = effort
        self.all_cores = os.sched_getaffinity(0)
        self.cores = sorted(self.all_cores)[-2:]
        self.random = random.Random(1)
        self.folder = Path(tempfile.mkdtemp(prefix="waitscope-bench-"))
        self.folder.chmod(0o755)
        self.server = functools.cache(self._prepare)

    def _prepare(self, name: str) -> Server:
        """Get a server whose clusters start with the workloads' tables."""
        server = Server.prepare(name, self.folder)
        cluster = Cluster(server, STEADY_SETTINGS, preload="")
        try:
            create_tables(cluster)
            cluster.stop()
            settings = (server.template / "postgresql.conf").read_text()
            shutil.rmtree(server.template)
            cluster.datadir.rename(server.template)
            (server.template / "postgresql.conf").write_text(settings)
        finally:
            cluster.destroy()
        return server

    def versions(self) -> list[str]:
        """A column's heading for each of the stock servers."""
        return [f"PostgreSQL {servers.major_of(servers.pg_config(name))}" for name in STOCK_SERVERS]

    def headlines(self) -> Table:
        """An empty table for a part's rows of the manual's first table."""
        return Table(
            HEADLINES, "Headline figures", ["What waitscope adds", *self.versions(), "Target", "Verdict"]
        )

    @contextlib.contextmanager
    def cluster(self, configuration: Configuration, **options: Any) -> Iterator[Cluster]:
        server, preload = self.server(configuration.server), configuration.preload
        settings = STEADY_SETTINGS | {"compute_query_id": configuration.compute_query_id}
        cluster = Cluster(server, settings, preload=preload, capture=configuration.capture, **options)
        try:
            yield cluster
        finally:
            cluster.destroy()

    def rounds(self, seconds: float) -> Iterator[int]:
        """Count rounds for as long as the effort allows, and until there are enough for an interval."""
        deadline, number = time.monotonic() + seconds * self.effort, 0
        while number < FEWEST_PAIRS or time.monotonic() < deadline:
            yield number
            number += 1

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self.random.random())

    def close(self) -> None:
        with contextlib.ExitStack() as steps:
            steps.callback(shutil.rmtree, self.folder)
            for cluster in Cluster.alive:
                steps.callback(cluster.destroy)
