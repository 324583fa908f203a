#!/usr/bin/env python3
"""Build, install or uninstall: the extension in a server's tree, and the rest under a prefix.

It builds as the user who runs it, and uses sudo only to write where that user cannot.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from tooling import builds
from tooling.shell import ToolError, install_dependencies, locked, output, run, run_main, say


def is_writable(path: Path) -> bool:
    return os.access(next(parent for parent in path.parents if parent.exists()), os.W_OK)


def privilege_for(paths: list[Path]) -> list[str]:
    """Return what to put before a command that changes these paths."""
    refused = [path for path in paths if not is_writable(path)]
    if not refused:
        return []
    if not shutil.which("sudo"):
        raise ToolError(f"cannot write to {refused[0].parent}, and there is no sudo. Run this as root.")
    say(f"using sudo to write to {refused[0].parent}")
    return ["sudo"]


def build(name: str, options: list[str], _: Path) -> None:
    with builds.built(name, options) as folder:
        say(f"built in {folder}. Now run: make install")


def install(name: str, options: list[str], destdir: Path) -> None:
    # Root seldom has Rust, and must not leave files of its own in a user's build.
    folder = builds.folder_of(name)
    is_anothers = builds.is_configured(folder, options) and folder.stat().st_uid != os.geteuid()
    if not is_anothers:
        install_dependencies("build")
    with (
        builds.built(name, options, rebuild=not is_anothers) as folder,
        tempfile.TemporaryDirectory() as scratch,
    ):
        builds.install_under(folder, Path(scratch))
        staged = sorted(path for path in Path(scratch).rglob("*") if not path.is_dir())
        places = {path: destdir / path.relative_to(scratch) for path in staged}
        sudo = privilege_for(list(places.values()))
        # install(1) makes a new file, so a running server keeps the library that it has mapped.
        for path, place in sorted(places.items(), key=lambda item: item[0].is_symlink()):
            if path.is_symlink():
                run(*sudo, "ln", "-sfn", path.readlink(), place)
            else:
                run(*sudo, "install", "-D", "-m", "755" if os.access(path, os.X_OK) else "644", path, place)
            print(f"installed {place}")


def uninstall(name: str, options: list[str], destdir: Path) -> None:
    folder = builds.folder_of(name)
    with locked(folder):
        builds.configure(folder, options)
        listed = json.loads(output("meson", "introspect", "--installed", folder))
    places = [builds.under(destdir, Path(path)) for path in sorted(listed.values())]
    places += [place.with_suffix(".so") for place in places if place.name == "libwaitscope.a"]
    present = [place for place in dict.fromkeys(places) if os.path.lexists(place)]
    sudo = privilege_for(present)
    for place in present:
        run(*sudo, "rm", "--", place)
        print(f"removed {place}")
    if not present:
        say("nothing is installed there. Give the PG_CONFIG and PREFIX that it was installed with.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("build", "install", "uninstall"))
    parser.add_argument("--pg-config", default="pg_config")
    parser.add_argument("--prefix", default="/usr/local")
    parser.add_argument("--libdir", default="lib", help="relative to the prefix")
    parser.add_argument("--destdir", default="")
    arguments = parser.parse_args()

    found = shutil.which(os.path.expanduser(arguments.pg_config))
    if not found:
        raise ToolError(f"cannot run {arguments.pg_config}. Set PG_CONFIG to your server's pg_config.")
    version = output(found, "--version")
    if not re.match(r"PostgreSQL 1[4-8](?!\d)", version):
        raise ToolError(f"{found} is for {version}. This release supports PostgreSQL 14 to 18 only.")
    prefix = Path(arguments.prefix).expanduser().absolute()
    # A newer compiler's new warning must not stop a user's installation.
    options = builds.options_for(Path(found).absolute(), prefix, arguments.libdir)
    options += ["-Dtests=disabled", "-Dwerror=false"]
    # Debian's /usr/bin/pg_config follows the newest server, so the build is named for what it reports.
    name = builds.folder_of(output(found, "--bindir", "--version")).name + "-install"
    action = {"build": build, "install": install, "uninstall": uninstall}[arguments.action]
    action(name, options, Path(arguments.destdir or "/").expanduser().absolute())


if __name__ == "__main__":
    run_main(main)
