"""What the servers are asked to do."""

import itertools
from dataclasses import dataclass

from harness import Cluster

SCALE = 2
LARGE_BUFFERS, TINY_BUFFERS = "128MB", "512kB"
LOOP = 1000
"""The waits, or turns at the lock, in one statement of a loop."""


@dataclass(frozen=True)
class Statement:
    sql: str
    ranges: tuple[int, ...] = ()
    """Each parameter is a random number from 1 to its range."""


@dataclass(frozen=True)
class Workload:
    name: str
    transaction: tuple[Statement, ...]
    clients: int = 1
    shared_buffers: str = LARGE_BUFFERS
    reconnects: bool = False
    warm_up: int = 300
    """Transactions that a new session runs first. A query earns its lane only after some dozens."""
    is_prepared: bool = True
    """Otherwise it uses the simple protocol, with the parameters in the text."""
    limits: tuple[float, float] | None = (1.0, 1.5)
    """The most that stats and trace may cost, in percent."""


ACCOUNTS, TELLERS = 100_000 * SCALE, 10 * SCALE
SELECT_ONE = (Statement("SELECT abalance FROM pgbench_accounts WHERE aid = $1", (ACCOUNTS,)),)
READ_BLOCKS = "SELECT count(pg_prewarm('pgbench_accounts', 'read', 'main', 0, 0)) FROM generate_series(1, {})"
TPC_B = (
    Statement("BEGIN"),
    Statement("UPDATE pgbench_accounts SET abalance = abalance + $1 WHERE aid = $2", (100, ACCOUNTS)),
    *SELECT_ONE,
    Statement("UPDATE pgbench_tellers SET tbalance = tbalance + $1 WHERE tid = $2", (100, TELLERS)),
    Statement("UPDATE pgbench_branches SET bbalance = bbalance + $1 WHERE bid = $2", (100, SCALE)),
    Statement("INSERT INTO pgbench_history VALUES ($1, $2, $3, $4, now())", (TELLERS, SCALE, ACCOUNTS, 100)),
    Statement("END"),
)
# The row stays locked while its client answers, so the others really queue for it.
HOT_ROW = (Statement("BEGIN"), Statement("UPDATE hot SET count = count + 1"), Statement("END"))
# Each has other columns, and so another query id.
MANY_QUERIES = tuple(
    Statement(f"SELECT {', '.join(columns)} FROM pgbench_accounts WHERE aid = $1", (ACCOUNTS,))
    for columns in itertools.islice(itertools.product(("aid", "bid", "abalance"), repeat=6), 500)
)

SELECT_ONLY = Workload("Select-only, large buffers", SELECT_ONE)
SIMPLE_SELECT = Workload("Select-only, simple protocol", SELECT_ONE, is_prepared=False)
ROTATION = Workload("500 queries in rotation", MANY_QUERIES, warm_up=3)
TRANSFERS = Workload("TPC-B", TPC_B, clients=4, warm_up=150)
STORM = Workload(
    "Short-LWLock storm", (Statement(f"SELECT bench_lwlock_storm({LOOP})"),), clients=4, warm_up=8
)
NEW_CONNECTION = Workload(
    "New connection each time", SELECT_ONE, reconnects=True, warm_up=4, limits=(3.0, 3.0)
)
WORKLOADS = (
    Workload("`WaitLatch` loop", (Statement(f"SELECT bench_set_latch({LOOP})"),), warm_up=8, limits=None),
    Workload("Cached-read loop", (Statement(READ_BLOCKS.format(LOOP)),), warm_up=8, limits=None),
    STORM,
    SELECT_ONLY,
    TRANSFERS,
    Workload("One hot row", HOT_ROW, clients=4, warm_up=150),
    NEW_CONNECTION,
    Workload("Select-only, tiny buffers", SELECT_ONE, shared_buffers=TINY_BUFFERS),
)


def create_tables(cluster: Cluster) -> None:
    cluster.pgbench("--initialize", "--quiet", "--scale", SCALE, "--fillfactor", 90)
    cluster.execute("CREATE EXTENSION pg_prewarm; CREATE TABLE hot AS SELECT 0::bigint AS count")
    cluster.create_module_functions("bench_waits")
    cluster.execute("VACUUM (FREEZE, ANALYZE)")
