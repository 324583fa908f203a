"""Meson's build folders under build/: one for each server, and one for the programs that need none."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from tooling.shell import CHECKOUT, ToolError, locked, output, run

LIBRARY = "library"
"""The name of the build that has ctests/, benches/ and examples/."""

SANITIZED = "-asan"
"""After a name, this asks for a build of its own in which the C is under AddressSanitizer and UBSan."""
SANITIZER_OPTIONS = ["-Db_sanitize=address,undefined", "-Dc_args=-fno-sanitize-recover=all"]

STAMP = "configured-with"
# Meson lists these only when it configures.
LISTED_FILES = ("postgres/src/*.c", "postgres/sql/waitscope--*.sql", "tests/modules/*.c")


def folder_of(name: str) -> Path:
    """A server that is named by a path gets a short name made from it."""
    if "/" in name:
        name = "server-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return CHECKOUT / "build" / name


def inputs_of(options: list[str]) -> str:
    listed = sorted(str(path) for pattern in LISTED_FILES for path in CHECKOUT.glob(pattern))
    return "\n".join(options + listed)


def is_configured(folder: Path, options: list[str]) -> bool:
    return (folder / STAMP).exists() and (folder / STAMP).read_text() == inputs_of(options)


def configure(folder: Path, options: list[str]) -> None:
    if is_configured(folder, options):
        return
    (folder / STAMP).unlink(missing_ok=True)
    again = ["--reconfigure"] if (folder / "build.ninja").exists() else []
    output("meson", "setup", *again, *options, folder, CHECKOUT)
    (folder / STAMP).write_text(inputs_of(options))


def options_for(pg_config: Path | None, prefix: Path = Path("/usr/local"), libdir: str = "lib") -> list[str]:
    parts = f"-Dpg_config={pg_config}" if pg_config else "-Dcli=disabled"
    return [parts, f"--prefix={prefix}", f"--libdir={libdir}"]


@contextlib.contextmanager
def built(name: str, options: list[str], *targets: str, rebuild: bool = True) -> Iterator[Path]:
    """Bring a build folder up to date, and keep other builders out of it while the caller uses it."""
    folder = folder_of(name)
    with locked(folder):
        if rebuild:
            configure(folder, options + (SANITIZER_OPTIONS if name.endswith(SANITIZED) else []))
            run("ninja", "--quiet", "-C", folder, *targets)
        elif not (folder / "build.ninja").exists():
            raise ToolError(f"there is no earlier build in {folder}. Build it first.")
        yield folder


def install_under(folder: Path, root: Path) -> None:
    output("meson", "install", "-C", folder, "--no-rebuild", "--destdir", root)


def under(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def link_missing(original: Path, copy: Path) -> None:
    """Complete a folder with links to all that it lacks."""
    copy.mkdir(parents=True, exist_ok=True)
    for entry in original.iterdir():
        twin = copy / entry.name
        if twin.is_symlink():
            continue
        if not twin.exists():
            twin.symlink_to(entry)
        elif twin.is_dir():
            link_missing(entry, twin)


def copy_programs(bindir: Path, root: Path, folders: tuple[Path, Path]) -> None:
    """Copy the programs that look for the server's library and share folders, so that they find the copies.

    PostgreSQL looks relative to where a program really is, so a link would lead back to the original.
    """
    copies = under(root, bindir)
    copies.mkdir(parents=True, exist_ok=True)
    programs = [
        Path(shutil.copy(bindir / name, copies)) for name in ("postgres", "initdb", "pg_ctl", "pg_config")
    ]

    def find_the_copies() -> bool:
        found = output(copies / "pg_config", "--pkglibdir", "--sharedir").splitlines()
        return found == [str(under(root.resolve(), folder)) for folder in folders]

    if find_the_copies():
        return
    # Conda writes absolute paths into its programs as it installs them, and leaves room for longer ones.
    for program in programs:
        code = program.read_bytes()
        for folder in folders:
            moved = bytes(under(root.resolve(), folder)) + b"\0"
            code = code.replace(bytes(folder).ljust(len(moved), b"\0"), moved)
        program.write_bytes(code)
    if not find_the_copies():
        raise ToolError(f"the server in {bindir} does not run from a copy in {root}. Try another server.")


def stage(name: str, pg_config: Path, root: Path, rebuild: bool = True) -> Path:
    """Make a private tree of a server with the extension and the test modules, and return its bin folder.

    The command line, the library and the header go under `root`/usr/local. Later builds do not affect it.
    """
    pkglibdir = Path(output(pg_config, "--pkglibdir"))
    with built(name, options_for(pg_config), rebuild=rebuild) as folder:
        install_under(folder, root)
        for module in folder.glob("tests/modules/*.so"):
            shutil.copyfile(module, under(root, pkglibdir) / module.name)
    return copy_server(pg_config, root)


def copy_server(pg_config: Path, root: Path) -> Path:
    """Complete a private tree of a server, and return its bin folder."""
    places = output(pg_config, "--bindir", "--libdir", "--pkglibdir", "--sharedir", "--includedir-server")
    bindir, libdir, pkglibdir, sharedir, headers = map(Path, places.splitlines())
    # As a link, it would lead an installation into the original.
    under(root, sharedir / "extension").mkdir(parents=True, exist_ok=True)
    copy_programs(bindir, root, (pkglibdir, sharedir))
    own_libraries = [libdir] if libdir in pkglibdir.parents else []
    for original in (bindir, pkglibdir, sharedir, headers, *own_libraries):
        link_missing(original, under(root, original))
    return under(root, bindir)
