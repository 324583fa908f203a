"""What the figures were measured on."""

import os
import platform
import re
import time
from pathlib import Path

from suite.lab import Lab
from suite.tables import Table
from tooling import servers
from tooling.shell import output


def describe(lab: Lab) -> Table:
    processor = output("env", "LC_ALL=C", "lscpu")
    facts = dict(re.findall(r"^\s*([^:\n]+):\s+(.*)$", processor, re.MULTILINE))
    hypervisor = f", under {facts['Hypervisor vendor']}" if "Hypervisor vendor" in facts else ""
    clock = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource").read_text().strip()
    table = Table("machine", "Machine", ["Part", "This run"])
    table.add(
        "Processor", f"{facts.get('Model name', platform.machine())}, {os.cpu_count()} cores{hypervisor}"
    )
    table.add("Kernel", f"Linux {platform.release()}, clock source {clock}")
    table.add("Server", output(servers.pg_config("stock"), "--version"))
    table.add(
        "Compilers", f"{output('rustc', '--version').split(' (')[0]}, cc {output('cc', '-dumpversion')}"
    )
    table.add("Run", f"{time.strftime('%Y-%m-%d')}, effort {lab.effort:g}")
    return table
