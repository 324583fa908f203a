#!/usr/bin/env python3
"""Shows that the tests need the library's fences and orderings, by taking each away in a copy of the tree.

Every fence, releasing store and acquiring load is found in the source. A model must fail without it, unless
it is excused below. The copy is built once, with a switch at each place; the environment says which is off.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tooling.shell import CHECKOUT

FOLDERS = ["format", "segment", "writer", "reader", "history", "monitor"]

# Why no model fails without these. A key is a prefix of the names that this prints.
NO_MAPPING = "orders the grant of a chunk, against a kill or a reader, and models have no mapping"
NO_MONITOR = "is for a log that no model writes; each entry's stamp, which is modelled, guards it"
COVERED = "another ordering on the same path does its work too: "
EARLY_RESET = "only keeps a maximum exact, not just within its bucket, in the instant of a second reset"
EXCUSED = {
    "segment/store.rs": NO_MAPPING,
    "segment/create.rs set_up": NO_MAPPING,
    "history/": NO_MONITOR,
    "monitor/": NO_MONITOR,
    "reader/blockers.rs": NO_MONITOR,
    "segment/log.rs": NO_MONITOR,
    "writer/request.rs end": NO_MONITOR,
    "format/stats.rs between_waits": "runs only after eight failed attempts, which is past any model's bound",
    "format/stats.rs redirect release": "is the store of `open` again, with more events than a model has",
    "segment/reset.rs reset_all store_then_load": "orders a store against the clock, which is no atomic",
    "segment/reset.rs change_requests": COVERED + "the fence after a reset of everything is published",
    "segment/totals.rs is_in_totals": "matters only after a kill in mid-fold",
    "segment/queries.rs find_query": COVERED + "the row's serial",
    "segment/queries.rs index_query": COVERED + "the row's serial",
    "segment/queries.rs unindex_query": COVERED + "the row's serial",
    "segment/queries.rs add_query release 2": COVERED + "the row's serial",
    "segment/query_row.rs serves acquire 2": COVERED
    + "the index for a new row, and the stamp for a reused one",
    "segment/queries.rs pin_query release 1": COVERED + "the lock",
    "segment/query_row.rs pin release": COVERED + "publishing the progress, just before",
    "segment/query_reading.rs read_others before_recheck": COVERED
    + "the fence of each lane, and reading the full reset",
    "segment/query_reading.rs read_rows before_recheck": COVERED + "reading the evicted, just after",
    "segment/query_reading.rs read_others acquire 2": COVERED + "the fence before the version is read again",
    "segment/counts.rs get": "only orders the times of a warning, which no model reads",
    "writer/execution/kernel.rs give_kernel_time": "unpins a row as an execution does, outside any model",
    "segment/queries.rs evict before_overwrite": COVERED + "the fence before the pins are looked at",
    "segment/reports.rs lanes_in_use": COVERED + "the lane's state",
    "writer/execution/lanes.rs take": COVERED + "the lane's state",
    "segment/pool.rs claim_ring before_overwrite": COVERED + "publishing the level, just after",
    "format/slot.rs ring acquire": COVERED + "reading the latest wait, just after",
    "format/tables.rs pass_to": "matters only if a ring's next two holders are on two threads",
    "format/slot.rs baseline acquire": COVERED + "reading the ledger, just after",
    "writer/waits.rs settle_with_care acquire": COVERED + "reading the full reset, just after",
    "segment/reset.rs reset release": EARLY_RESET,
    "writer/resets.rs apply_resets_before": EARLY_RESET,
    "reader/cursor.rs written": COVERED + "the head's load in `read`",
    "format/stats.rs forget_max release": COVERED + "the sequence",
    "reader/sessions.rs read acquire": COVERED + "reading the ledger, just after",
    "reader/sessions.rs read_since_reset acquire": COVERED + "the sequence",
}

SWITCH = """
pub fn is_off(site: &str) -> bool {
    static OFF: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    OFF.get_or_init(|| std::env::var("WAITSCOPE_OFF").unwrap_or_default()) == site
}

impl Word {
    pub fn acquire_at(&self, site: &str) -> u64 {
        if is_off(site) { self.get() } else { self.acquire() }
    }

    pub fn release_at(&self, site: &str, value: u64) {
        if is_off(site) { self.set(value) } else { self.release(value) }
    }
}
"""
PLACES = re.compile(
    r"\bfn (?P<function>\w+)"
    r"|\b(?P<fence>before_overwrite|before_recheck|store_then_load)\(\);"
    r"|\.(?P<ordering>acquire|release)\("
)
EXACT_STAMP = "before == whole(position)"
STAMP_TEST = "a_writer_held_in_mid_record_gives_no_record_from_another_lap"


@dataclass
class Tests:
    """A test program, which runs in a copy of the tree."""

    program: str

    @classmethod
    def build(cls, tree: Path, *arguments: str, flags: str = "") -> "Tests":
        command = ["cargo", "test", "--package", "waitscope", "--lib", "--no-run", *arguments]
        environment = {**os.environ, "RUSTFLAGS": flags, "CARGO_TARGET_DIR": str(CHECKOUT / "target/mutate")}
        built = subprocess.run(
            command, cwd=tree, env=environment, capture_output=True, text=True, check=False
        )
        found = re.search(r"Executable .*\((.*)\)", built.stderr)
        if not found:
            sys.exit(f"waitscope: the copy does not build:\n{built.stderr}")
        return cls(str(tree / found[1]))

    def names(self, pattern: str) -> list[str]:
        listing = subprocess.run(
            [self.program, "--list", pattern], capture_output=True, text=True, check=True
        )
        return re.findall(r"^(.*): test$", listing.stdout, re.MULTILINE)

    def fails(self, name: str, off: str = "") -> bool:
        environment = {**os.environ, "WAITSCOPE_OFF": off, "RUST_BACKTRACE": "0"}
        run = subprocess.run(
            [self.program, name], env=environment, capture_output=True, text=True, check=False
        )
        if not re.search(r"\b1 (passed|failed)", run.stdout):
            sys.exit(
                f"waitscope: {name} neither passed nor failed without {off!r}:\n{run.stdout}{run.stderr}"
            )
        return run.returncode != 0


def add_switches(path: Path, label: str) -> list[str]:
    """Puts a switch at each place in a file, and returns their names: the file, the function and the kind."""
    sites: list[str] = []
    seen: Counter[str] = Counter()
    function = ""

    def switch(found: re.Match[str]) -> str:
        nonlocal function
        if found["function"]:
            function = found["function"]
            return found[0]
        name = f"{label} {function} {found['fence'] or found['ordering']}"
        seen[name] += 1
        sites.append(f"{name} {seen[name]}")
        if found["fence"]:
            return f'if !crate::sync::is_off("{sites[-1]}") {{ {found[0]} }}'
        return f'.{found["ordering"]}_at("{sites[-1]}", '

    path.write_text(PLACES.sub(switch, path.read_text()))
    return sites


def copy_tree(tree: Path) -> list[str]:
    for name in ["src", "cli", "include", "benches", "docs"]:
        shutil.copytree(CHECKOUT / name, tree / name)
    for name in ["Cargo.toml", "Cargo.lock", "build.rs"]:
        shutil.copy2(CHECKOUT / name, tree / name)
    source = tree / "src"
    paths = [path for folder in FOLDERS for path in sorted((source / folder).rglob("*.rs"))]
    sites = [site for path in paths for site in add_switches(path, str(path.relative_to(source)))]
    with (source / "sync.rs").open("a") as sync:
        sync.write(SWITCH)
    stamped = source / "format/stamped.rs"
    parity = f'(if crate::sync::is_off("exact stamp") {{ before & 1 == 0 }} else {{ {EXACT_STAMP} }})'
    stamped.write_text(stamped.read_text().replace(EXACT_STAMP, parity))
    return sites


def check_fences(models: Tests, sites: list[str]) -> list[str]:
    """Returns the places that nothing needs and nothing excuses."""
    names = models.names("loom")
    cost, broken = {}, []
    for name in names:
        before = os.times().children_user
        if models.fails(name):
            broken.append(name)
        cost[name] = os.times().children_user - before
    if broken:
        sys.exit(f"waitscope: these fail with nothing taken away: {', '.join(broken)}")
    names.sort(key=cost.__getitem__)
    missed = []
    for site in sites:
        if excuse := next((why for prefix, why in EXCUSED.items() if site.startswith(prefix)), None):
            print(f"excused  {site}: {excuse}", flush=True)
        elif failed := next((name for name in names if models.fails(name, site)), None):
            print(f"caught   {site}: {failed.rpartition('::')[2]}", flush=True)
            # It is the likeliest to catch the next.
            names.sort(key=failed.__ne__)
        else:
            print(f"MISSED   {site}", flush=True)
            missed.append(site)
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the places whose names match this")
    parser.add_argument("--summary", type=Path, help="a file for the counts, in JSON")
    arguments = parser.parse_args()
    pattern = arguments.pattern
    with tempfile.TemporaryDirectory(prefix="waitscope-mutate-") as folder:
        tree = Path(folder)
        sites = copy_tree(tree)
        if stale := [prefix for prefix in EXCUSED if not any(site.startswith(prefix) for site in sites)]:
            sys.exit(f"waitscope: these excuses are for nothing; remove them: {', '.join(stale)}")
        models = Tests.build(tree, "--profile", "loom", flags="--cfg loom")
        missed = check_fences(models, [site for site in sites if re.search(pattern, site)])
        if re.search(pattern, "exact stamp"):
            tests = Tests.build(tree)
            if tests.fails(STAMP_TEST, "exact stamp") and not tests.fails(STAMP_TEST):
                print(f"caught   exact stamp: {STAMP_TEST}")
            else:
                missed.append("exact stamp")
    if missed:
        sys.exit(
            f"waitscope: no test needs these; add a model, excuse them or remove them: {', '.join(missed)}"
        )
    if arguments.summary:
        excused = sum(site.startswith(tuple(EXCUSED)) for site in sites)
        counts = {"models": len(models.names("loom")), "caught": len(sites) - excused, "excused": excused}
        arguments.summary.write_text(json.dumps(counts))


if __name__ == "__main__":
    main()
