"""The command line and the library, as one run of the tests installed them."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.system import run


@dataclass(frozen=True)
class Product:
    prefix: Path
    """Has bin/, include/ and lib/. Any user can read it."""

    @property
    def cli(self) -> Path:
        return self.prefix / "bin/waitscope"

    @property
    def library(self) -> Path:
        return self.prefix / "lib/libwaitscope.so.1"

    def run(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run the command line with exactly these arguments. Pass `check=False` to expect a failure."""
        __tracebackhide__ = True
        return run(self.cli, *arguments, **options)

    def rows(self, *arguments: object, **options: Any) -> list[dict[str, Any]]:
        """Run a row command and parse its JSON."""
        __tracebackhide__ = True
        printed = self.run(*arguments, "--format", "json", **options).stdout
        # Not splitlines(), which also splits at separators that a JSON string may contain.
        return [json.loads(line) for line in printed.split("\n") if line]
