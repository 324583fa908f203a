"""The PostgreSQL servers that tests and benchmarks run on, by name."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tooling import source
from tooling.builds import SANITIZED
from tooling.shell import CHECKOUT, ToolError, cache_folder, cached, install_dependencies, output, say

STOCK_MAJORS = ("18", "17", "16", "15", "14")
ADD_HOOKS = (sys.executable, CHECKOUT / "postgres/add_hooks.py")
CONFIGURE_FLAGS = ("--without-icu", "--without-readline", "--without-zlib")

# All that tests use, in dependency order. Leaving out ECPG and most of contrib saves a tenth of the time.
BUILT_FOLDERS = (
    "src/common",
    "src/port",
    "src/timezone",
    "src/backend",
    "src/include",
    "src/backend/utils/mb/conversion_procs",
    "src/backend/snowball",
    "src/interfaces/libpq",
    "src/backend/replication/libpqwalreceiver",
    "src/backend/replication/pgoutput",
    "src/fe_utils",
    "src/bin",
    "src/pl/plpgsql",
    "src/makefiles",
    "src/test/regress",
    "contrib/pg_stat_statements",
    "contrib/pg_prewarm",
)


@dataclass(frozen=True)
class Recipe:
    """How a server is built from source."""

    hooks: bool = True
    flags: tuple[str, ...] = ()
    unstable_major: int | None = None
    """The version to take from Debian unstable, in place of the distribution's own."""


RECIPES = {
    "hooked": Recipe(),
    "hooked-18": Recipe(unstable_major=18),
    "unhooked": Recipe(hooks=False),
    "cassert": Recipe(flags=("--enable-cassert",)),
}
NAMES = ("stock", *reversed(STOCK_MAJORS), *RECIPES)


def major_of(pg_config: Path) -> int:
    found = re.match(r"PostgreSQL (\d+)", output(pg_config, "--version"))
    if not found:
        raise ToolError(
            f"{pg_config} is not PostgreSQL's pg_config. Give the one in the server's bin folder."
        )
    return int(found[1])


def is_complete(pg_config: Path) -> bool:
    """Distributions package pg_config, the server and its headers apart."""
    if not pg_config.exists():
        return False
    bindir, headers = output(pg_config, "--bindir", "--includedir-server").splitlines()
    return Path(bindir, "postgres").exists() and Path(headers, "postgres.h").exists()


def installed(majors: tuple[str, ...]) -> Path | None:
    """Find the newest of these versions among the machine's own servers."""
    for major in majors:
        for place in (f"/usr/lib/postgresql/{major}/bin/pg_config", f"/usr/pgsql-{major}/bin/pg_config"):
            if is_complete(Path(place)):
                return Path(place)
    on_path = shutil.which("pg_config")
    if on_path and is_complete(Path(on_path)) and str(major_of(Path(on_path))) in majors:
        return Path(on_path)
    return None


def stock() -> Path:
    if not installed(STOCK_MAJORS):
        install_dependencies("stock")
    if found := installed(STOCK_MAJORS):
        return found
    raise ToolError("found no PostgreSQL 14 to 18 with headers. Install one and put its pg_config on PATH.")


def from_conda(major: str) -> Path:
    def fill(prefix: Path) -> None:
        install_dependencies("conda")
        say(f"installing PostgreSQL {major} from conda-forge into {prefix}")
        output(
            *("micromamba", "create", "--yes", "--quiet", "--prefix", prefix),
            *("--root-prefix", cache_folder() / "micromamba"),
            *("--override-channels", "--channel", "conda-forge", f"postgresql={major}"),
        )

    return cached(f"conda-{major}", fill) / "bin/pg_config"


def compile_tree(tree: Path, prefix: Path, flags: tuple[str, ...]) -> None:
    # PostgreSQL generates its headers only when it takes itself for the outermost make.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    env.pop("DESTDIR", None)
    make = ("make", "--silent", f"--jobs={len(os.sched_getaffinity(0))}")
    output("./configure", f"--prefix={prefix}", "CFLAGS=-O2 -pipe", *flags, cwd=tree, env=env)
    for folder in BUILT_FOLDERS:
        output(*make, "-C", folder, "install", cwd=tree, env=env)
    ignore = shutil.ignore_patterns("*.o", "*.c", "*.h")
    shutil.copytree(tree / "src/test/regress", prefix / "regress", ignore=ignore)


def default_source(name: str) -> Path:
    """Return the tarball that a server is built from when none is given."""
    if major := RECIPES[name].unstable_major:
        return source.tarball(major, unstable=True)
    return source.tarball(major_of(stock()))


def from_source(name: str, given: Path | None) -> Path:
    recipe = RECIPES[name]
    origin = given or default_source(name)
    flags = CONFIGURE_FLAGS + recipe.flags
    if cflags := os.environ.get("WAITSCOPE_SERVER_CFLAGS"):
        flags += (f"CFLAGS={cflags}",)
    added = output(*ADD_HOOKS, "--show") if recipe.hooks else ""
    inputs = repr((source.fingerprint(origin), flags, BUILT_FOLDERS, added))

    def fill(prefix: Path) -> None:
        install_dependencies("source")
        say(f"building {origin.name} into {prefix}; this takes a few minutes, once")
        with tempfile.TemporaryDirectory(prefix="waitscope-source-") as scratch:
            tree = Path(scratch, "postgresql")
            source.unpack(origin, tree)
            if recipe.hooks:
                output(*ADD_HOOKS, tree)
            compile_tree(tree, prefix, flags)

    return cached(f"{name}-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}", fill) / "bin/pg_config"


def pg_config(name: str, given_source: Path | None = None) -> Path:
    """Return a server's pg_config, getting the server first if need be. A path stands for itself."""
    name = name.removesuffix(SANITIZED)
    if name in RECIPES:
        return from_source(name, given_source)
    if given_source:
        raise ToolError(f"{name} is not built from source. Use --source with one of: {', '.join(RECIPES)}.")
    if name == "stock":
        return stock()
    if name in STOCK_MAJORS:
        return installed((name,)) or from_conda(name)
    if "/" in name and Path(name).is_file():
        return Path(name).absolute()
    raise ToolError(
        f"there is no server {name!r}. Give the path of a pg_config, or one of: {', '.join(NAMES)}."
    )


def regress_folder(server: Path) -> Path:
    """Return the folder with pg_regress, regress.so, the schedule and the tests of a source build."""
    folder = server.parents[1] / "regress"
    if not folder.is_dir():
        raise ToolError(f"{server} has no regression suite. Use one of: {', '.join(RECIPES)}.")
    return folder
