#!/usr/bin/env python3
"""Print the licence notices of the crates that are linked into a package of this workspace."""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

from tooling.shell import CHECKOUT, output, run_main

NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=("waitscope", "waitscope-cli"))
    tree = ("tree", "--edges=normal,no-proc-macro", "--prefix=none", "--package", parser.parse_args().package)
    linked = {tuple(line.split()[:2]) for line in output("cargo", *tree, cwd=CHECKOUT).splitlines()}
    host = output("rustc", "--print", "host-tuple")
    metadata = output("cargo", "metadata", "--format-version=1", f"--filter-platform={host}", cwd=CHECKOUT)

    print("Rust's standard library: MIT OR Apache-2.0, by the Rust Project Developers")
    users = defaultdict(list)
    for crate in json.loads(metadata)["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            authors = ", ".join(crate["authors"]) or crate["repository"]
            print(f"{crate['name']} {crate['version']}: {crate['license']}, by {authors}")
            for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
                if NOTICE.match(path.name) and path.is_file():
                    users[path.read_text().strip()].append(crate["name"])
    for text, names in users.items():
        print(f"\n\n======== {', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    run_main(main)
