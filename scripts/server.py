#!/usr/bin/env python3
"""Print the path of a PostgreSQL server's pg_config, getting and building the server if it is missing.

  stock       the distribution's server
  14 ... 18   that stock version: the distribution's if it is installed, else conda-forge's
  hooked      the distribution's source, with the wait event hooks
  hooked-18   the same from Debian unstable's PostgreSQL 18
  unhooked    built like hooked but without the hooks, for benchmarks
  cassert     hooked, with --enable-cassert

Servers are kept in $WAITSCOPE_CACHE: by default /var/cache/waitscope for root, else ~/.cache/waitscope.
They are compiled with -O2, or with $WAITSCOPE_SERVER_CFLAGS; each choice is kept apart.
"""

import argparse
from pathlib import Path

from tooling import servers
from tooling.shell import run_main


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=servers.NAMES)
    parser.add_argument("--source", type=Path, metavar="TARBALL|FOLDER", help="build from this source")
    arguments = parser.parse_args()
    print(servers.pg_config(arguments.name, arguments.source))


if __name__ == "__main__":
    run_main(main)
