#!/usr/bin/env python3
"""Build under build/NAME, and print that folder.

NAME is a server of scripts/server.py, the path of a pg_config, or `library` for the C tests, benchmarks and
examples, which need no server. NAME-asan is the same under AddressSanitizer and UBSan.
"""

import argparse
from pathlib import Path

from tooling import builds, servers
from tooling.shell import run_main


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument(
        "--stage",
        type=Path,
        metavar="ROOT",
        help="also make a private copy of the server there, with the extension in it and the command line in "
        "ROOT/usr/local/bin, and print the copy's bin folder instead",
    )
    arguments = parser.parse_args()
    for name in arguments.names:
        pg_config = None if name.removesuffix(builds.SANITIZED) == builds.LIBRARY else servers.pg_config(name)
        if not arguments.stage:
            with builds.built(name, builds.options_for(pg_config)) as folder:
                print(folder)
        elif pg_config:
            print(builds.stage(name, pg_config, arguments.stage.absolute()))
        else:
            parser.error("--stage needs a server")


if __name__ == "__main__":
    run_main(main)
